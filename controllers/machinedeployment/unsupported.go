package machinedeployment

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"

	"github.com/tether/tether/kube"
)

const (
	inPlacePrefix = "in-place-updates.internal.cluster.x-k8s.io/"
	inPlaceHook   = "CanUpdateMachineSet"
)

var (
	extensions = kube.ResourceOf(runtimev1.GroupVersion.WithKind("ExtensionConfig"), "extensionconfigs", &runtimev1.ExtensionConfig{})
	namespaces = kube.ResourceOf(corev1.SchemeGroupVersion.WithKind("Namespace"), "namespaces", &metav1.PartialObjectMetadata{})
)

// whyUnfaithful says why tether would do something else than stock, if it would.
func (p *pass) whyUnfaithful(ctx context.Context, sets []*machineSet) (string, error) {
	if why := beyondTether(p.md, sets, p.machinesSeen); why != "" || len(sets) == 0 || currentSet(p.md, sets, p.now) != nil {
		return why, nil
	}
	// A rollout is about to start, and stock might keep the Machines.
	return inPlaceExtension(ctx, p.config.API, p.md.Namespace)
}

// beyondTether looks for what the objects themselves show.
func beyondTether(d *deployment, sets []*machineSet, machines []*clusterv1.Machine) string {
	const newer = "%s has fields from a newer Cluster API than tether knows (%s)"
	if len(d.unknown) > 0 {
		return fmt.Sprintf(newer, "it", strings.Join(d.unknown, ", "))
	}
	for _, set := range sets {
		if len(set.unknown) > 0 {
			return fmt.Sprintf(newer, "MachineSet "+set.Name, strings.Join(set.unknown, ", "))
		}
		if inPlaceAnnotation(set) != "" {
			return "MachineSet " + set.Name + " takes part in an in-place update"
		}
	}
	if slices.ContainsFunc(machines, func(machine *clusterv1.Machine) bool { return inPlaceAnnotation(machine) != "" }) {
		return "its Machines are being updated in place"
	}
	return ""
}

func inPlaceAnnotation(obj metav1.Object) string {
	for key := range obj.GetAnnotations() {
		if strings.HasPrefix(key, inPlacePrefix) {
			return key
		}
	}
	return ""
}

// inPlaceExtension describes an extension that offers in-place updates in a
// namespace. It finds none if tether may not look.
func inPlaceExtension(ctx context.Context, api *kube.API, namespace string) (string, error) {
	configs, err := kube.NewClient(api, extensions).List(ctx, metav1.NamespaceAll, metav1.ListOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return "", nil
	}
	for _, config := range configs {
		offers := slices.ContainsFunc(config.Status.Handlers, func(h runtimev1.ExtensionHandler) bool { return h.RequestHook.Hook == inPlaceHook })
		if offers && mayCover(ctx, api, config.Spec.NamespaceSelector, namespace) {
			return "the ExtensionConfig " + config.Name + " offers in-place updates", nil
		}
	}
	return "", err
}

// mayCover is true unless the selector is known not to match the namespace.
func mayCover(ctx context.Context, api *kube.API, namespaceSelector *metav1.LabelSelector, name string) bool {
	selector, err := metav1.LabelSelectorAsSelector(namespaceSelector)
	if namespaceSelector == nil || err != nil {
		return true
	}
	namespace, _ := kube.NewClient(api, namespaces).Get(ctx, kube.Key{Name: name})
	return namespace == nil || selector.Matches(labels.Set(namespace.Labels))
}
