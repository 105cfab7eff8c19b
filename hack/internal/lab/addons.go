package lab

import (
	"context"
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

// CreateNamespace creates a namespace. Nothing on a plane can finish deleting one.
func (c *Client) CreateNamespace(ctx context.Context, name string) error {
	_, err := c.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return err
}

// SetSource creates a ConfigMap of manifests, or replaces its data and keeps its owners.
func (c *Client) SetSource(ctx context.Context, namespace, name string, data map[string]string) error {
	source := corev1apply.ConfigMap(name, namespace).WithData(data)
	_, err := c.CoreV1().ConfigMaps(namespace).Apply(ctx, source, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	return err
}

// NewResourceSet describes a set that delivers ConfigMap sources to the Clusters with these labels.
func NewResourceSet(name string, strategy addonsv1.ClusterResourceSetStrategy, selector map[string]string, sources ...string) *addonsv1.ClusterResourceSet {
	set := &addonsv1.ClusterResourceSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: addonsv1.ClusterResourceSetSpec{
			Strategy:        string(strategy),
			ClusterSelector: metav1.LabelSelector{MatchLabels: selector},
		},
	}
	for _, source := range sources {
		set.Spec.Resources = append(set.Spec.Resources, addonsv1.ResourceRef{Kind: "ConfigMap", Name: source})
	}
	return set
}

// CheckSetCondition returns a set's condition, or an error unless it has this status.
func (c *Client) CheckSetCondition(ctx context.Context, namespace, name, conditionType string, status metav1.ConditionStatus) (*metav1.Condition, error) {
	set, err := c.ResourceSets(namespace).Get(ctx, name)
	if err != nil {
		return nil, err
	}
	switch condition := meta.FindStatusCondition(set.Status.Conditions, conditionType); {
	case condition == nil:
		return nil, fmt.Errorf("%s has no %s condition", name, conditionType)
	case condition.Status != status:
		return nil, fmt.Errorf("%s has %s=%s (%s: %s)", name, conditionType, condition.Status, condition.Reason, condition.Message)
	default:
		return condition, nil
	}
}

// CheckApplied returns an error unless a binding records this content as applied
// for a set's source. The hash is Cluster API's, of a source with a single key.
func CheckApplied(binding *addonsv1.ClusterResourceSetBinding, set, source, content string) error {
	hash := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content)))
	for _, entry := range binding.Spec.Bindings {
		for _, resource := range entry.Resources {
			switch {
			case entry.ClusterResourceSetName != set || resource.Name != source:
			case resource.Applied == nil || !*resource.Applied:
				return fmt.Errorf("binding %s records %s as not applied", binding.Name, source)
			case resource.Hash != hash:
				return fmt.Errorf("binding %s records %s with hash %s, want %s", binding.Name, source, resource.Hash, hash)
			default:
				return nil
			}
		}
	}
	return fmt.Errorf("binding %s has no record of %s for set %s", binding.Name, source, set)
}
