package snapshot

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
)

const editKey = "-f"

// Edit puts what a file has of a set and its sources in place of the server's.
// A file with neither is the new content of the set's only source. Call it before ReadSources.
func (s *Snapshot) Edit(name string, file []byte) (remarks []string, err error) {
	key := kube.Key{Namespace: s.namespace, Name: name}
	bundle, err := parseFile(file)
	if err != nil {
		return nil, err
	}
	objects := slices.DeleteFunc(slices.Clone(bundle.Objects), func(o manifest.Object) bool { return cmp.Or(o.Namespace, key.Namespace) != key.Namespace })

	used := 0
	for _, object := range objects {
		if object.Kind.GroupKind() == kube.ResourceSets.Kind.GroupKind() && object.Name == key.Name {
			edited := &addonsv1.ClusterResourceSet{}
			if err := json.Unmarshal(object.JSON, edited); err != nil {
				return nil, fmt.Errorf("cannot read %s in the file: %w", object, err)
			}
			edited.Namespace = key.Namespace
			edited.CreationTimestamp = metav1.Now()
			if stored := s.sets[key.Name]; stored != nil {
				edited.UID = stored.UID
				edited.CreationTimestamp = stored.CreationTimestamp
				edited.Status = stored.Status
				remarks = describeSetEdit(stored, edited)
			}
			s.sets[key.Name] = edited
			used++
		}
	}
	set := s.sets[key.Name]
	if set == nil {
		return nil, NoSuchSet(key)
	}
	refs := source.Refs(set)
	for _, object := range objects {
		if ref := (addonsv1.ResourceRef{Kind: object.Kind.Kind, Name: object.Name}); object.Kind.Group == "" && slices.Contains(refs, ref) {
			if s.sources[sourceKey{s.namespace, ref}], err = decodeSource(object); err != nil {
				return nil, err
			}
			used++
		}
	}

	elsewhere := slices.IndexFunc(bundle.Objects, func(o manifest.Object) bool {
		return slices.Contains(refs, addonsv1.ResourceRef{Kind: o.Kind.Kind, Name: o.Name})
	})
	switch {
	case used == 0 && elsewhere >= 0 && len(bundle.Objects) == 1:
		return nil, fmt.Errorf("the file has %s, but the set and its sources are in namespace %s", bundle.Objects[elsewhere], key.Namespace)
	case used == 0 && len(refs) == 1:
		s.sources[sourceKey{s.namespace, refs[0]}] = source.FromValues(refs[0], map[string][]byte{editKey: file})
		return []string{"The file is taken as the new content of " + source.Describe(refs[0])}, nil
	case used == 0:
		return nil, fmt.Errorf("the file has neither the set %s nor any of its %d sources in namespace %s; "+
			"wrap manifests with 'kubectl create configmap NAME --from-file=FILE --dry-run=client -o yaml'", key.Name, len(refs), key.Namespace)
	case used < len(bundle.Objects):
		return append(remarks, fmt.Sprintf("%d of the file's %d objects are neither the set nor its sources, and are left out", len(bundle.Objects)-used, len(bundle.Objects))), nil
	}
	return remarks, nil
}

// describeSetEdit names the changes to a set that no diff of objects shows.
func describeSetEdit(stored, edited *addonsv1.ClusterResourceSet) (remarks []string) {
	if !equality.Semantic.DeepEqual(stored.Spec.ClusterSelector, edited.Spec.ClusterSelector) {
		remarks = append(remarks, "The file changes clusterSelector, which Cluster API's webhook refuses for a set that exists")
	}
	for _, key := range desired.OptionKeys {
		if metav1.HasAnnotation(stored.ObjectMeta, key) && !metav1.HasAnnotation(edited.ObjectMeta, key) {
			remarks = append(remarks, "The file lacks the annotation "+key+", which the set has")
		}
	}
	return remarks
}

// parseFile leaves out the parser's detail, since the file may hold a Secret.
func parseFile(file []byte) (manifest.Bundle, error) {
	bundle, err := manifest.Parse(map[string][]byte{editKey: file})
	syntax, isSyntaxError := errors.AsType[*manifest.Error](err)
	switch {
	case isSyntaxError && syntax.Document == 0:
		return bundle, fmt.Errorf("cannot read the file: %s", syntax.Problem)
	case isSyntaxError:
		return bundle, fmt.Errorf("cannot read the file, at document %d, line %d: %s", syntax.Document, syntax.Line, syntax.Problem)
	case len(bundle.Objects) == 0:
		return bundle, errors.New("the file has no objects")
	}
	return bundle, nil
}

func decodeSource(object manifest.Object) (*source.Source, error) {
	var configMap corev1.ConfigMap
	var secret corev1.Secret
	switch {
	case object.IsSecret() && json.Unmarshal(object.JSON, &secret) == nil:
		return source.FromSecret(&secret), nil
	case !object.IsSecret() && json.Unmarshal(object.JSON, &configMap) == nil:
		return source.FromConfigMap(&configMap), nil
	}
	// The decoder's own error could quote a Secret.
	return nil, fmt.Errorf("cannot read %s in the file: each value in its data must be a string, and base64 in a Secret", object)
}
