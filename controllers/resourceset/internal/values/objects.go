package values

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
)

// maxObjects bounds the reads that one set costs for each cluster.
const maxObjects = 10

var errSyntax = fmt.Errorf("use 1 to %d of configmap/NAME and secret/NAME, separated by commas; a name may hold ${cluster.…}", maxObjects)

// An Object is a ConfigMap or Secret with values. It never changes.
type Object struct {
	Ref  addonsv1.ResourceRef
	Data map[string]string
	// Err says why the object cannot be used. It quotes none of its values.
	Err error
	// ReadErr is set, and Err too, if the server could not be asked.
	ReadErr error
}

// IsSecret reports whether the values are confidential.
func (o *Object) IsSecret() bool { return o.Ref.Kind == source.SecretKind }

// A Read returns an Object even if there is none: its Err then says so.
type Read func(addonsv1.ResourceRef) *Object

// CheckFrom validates a value of tether/values-from, as far as that needs no Cluster.
func CheckFrom(from string) error {
	_, err := parseFrom(from, func(reference manifest.Reference) (string, error) {
		if !strings.HasPrefix(reference.Name, "cluster.") {
			return "", errSyntax
		}
		return "x", nil
	})
	return err
}

// RefsFor returns the objects that tether/values-from names for a Cluster.
func RefsFor(from string, cluster *clusterv1.Cluster) ([]addonsv1.ResourceRef, error) {
	if from == "" {
		return nil, nil
	}
	ofCluster := Values{Cluster: cluster}
	return parseFrom(from, func(reference manifest.Reference) (string, error) {
		value, err := ofCluster.Lookup(reference)
		return value.Text, err
	})
}

func parseFrom(from string, replace func(manifest.Reference) (string, error)) (refs []addonsv1.ResourceRef, err error) {
	kinds := map[string]string{"configmap": source.ConfigMapKind, "secret": source.SecretKind}
	for item := range strings.SplitSeq(from, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		kind, name, _ := strings.Cut(strings.TrimSpace(item), "/")
		ref := addonsv1.ResourceRef{Kind: kinds[strings.ToLower(kind)]}
		if ref.Kind == "" {
			return nil, errSyntax
		}
		if ref.Name, err = manifest.Expand(name, replace); err != nil {
			return nil, err
		}
		if len(validation.IsDNS1123Subdomain(ref.Name)) > 0 {
			return nil, fmt.Errorf("%q is not the name of a %s", problem.Excerpt(ref.Name), ref.Kind)
		}
		refs = append(refs, ref)
	}
	if len(refs) == 0 || len(refs) > maxObjects {
		return nil, errSyntax
	}
	return refs, nil
}

// A Reader fetches objects from the management cluster.
type Reader struct {
	configMaps *kube.Client[*corev1.ConfigMap]
	secrets    *kube.Client[*corev1.Secret]
}

// NewReader returns a Reader that caches nothing.
func NewReader(api *kube.API) Reader {
	return Reader{configMaps: kube.NewClient(api, kube.ConfigMaps), secrets: kube.NewClient(api, kube.Secrets)}
}

// Read fetches one object.
func (r Reader) Read(ctx context.Context, namespace string, ref addonsv1.ResourceRef) *Object {
	object := &Object{Ref: ref, Data: map[string]string{}}
	key := kube.Key{Namespace: namespace, Name: ref.Name}
	var fault string
	if object.IsSecret() {
		fault, object.ReadErr = r.readSecret(ctx, key, object.Data)
	} else {
		fault, object.ReadErr = r.readConfigMap(ctx, key, object.Data)
	}
	if object.ReadErr != nil {
		fault = "cannot be read: " + problem.Explain(object.ReadErr, false)
	}
	if fault != "" {
		object.Err = errors.New(source.Describe(ref) + " " + fault)
	}
	return object
}

const doesNotExist = "does not exist"

func (r Reader) readSecret(ctx context.Context, key kube.Key, data map[string]string) (fault string, err error) {
	secret, err := r.secrets.Get(ctx, key)
	switch {
	case secret == nil:
		return doesNotExist, err
	case secret.Type != addonsv1.ClusterResourceSetSecretType:
		// Otherwise a set could send a kubeconfig or a CA's key to a cluster.
		return "does not have the type " + string(addonsv1.ClusterResourceSetSecretType), nil
	}
	for name, value := range secret.Data {
		data[name] = string(value)
	}
	return "", nil
}

func (r Reader) readConfigMap(ctx context.Context, key kube.Key, data map[string]string) (fault string, err error) {
	configMap, err := r.configMaps.Get(ctx, key)
	if configMap == nil {
		return doesNotExist, err
	}
	maps.Copy(data, configMap.Data)
	for name, value := range configMap.BinaryData {
		data[name] = string(value)
	}
	return "", nil
}
