// Package pack turns manifests into a ClusterResourceSet and its sources.
package pack

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
)

const (
	// SetLabel names the set on its sources, so that those of earlier versions can be found and deleted.
	SetLabel = handover.Prefix + "pack"
	key      = "manifests.yaml" + manifest.CompressedSuffix

	// applyLimit is what fits, in base64, in the annotation in which "kubectl apply" keeps a copy
	// of the object. Annotations may have 256 KiB.
	applyLimit = 185 << 10
	// maxSources is the CRD's limit.
	maxSources = 100
)

// A File is one input.
type File struct {
	Name    string
	Content []byte
}

// Options describe the set.
type Options struct {
	Name string
	// Namespace is that of the set and its sources, and may be empty.
	Namespace   string
	Selector    metav1.LabelSelector
	Annotations map[string]string
	// TargetNamespace is for the objects that name none, and CreateNamespace adds it to them.
	TargetNamespace string
	CreateNamespace bool
}

// A Result is what to print.
type Result struct {
	// Objects are in JSON. The set comes last, so that it changes only once its sources exist.
	Objects []json.RawMessage
	// Remarks say what is left out, and what needs care.
	Remarks []string
}

// Pack gives the same result for the same input.
//
// A source is named after its content. An edit therefore takes effect in one step, when the
// set's list changes, and no cluster is sent half of one version and half of another.
func Pack(files []File, options Options) (Result, error) {
	var result Result
	documents, err := result.read(files)
	if err != nil {
		return Result{}, err
	}
	documents = result.withTargetNamespace(documents, options)
	manifest.SortDocuments(documents)

	// Whoever may read ConfigMaps may not read Secrets.
	var public, confidential []manifest.Document
	for _, document := range documents {
		if slices.ContainsFunc(document.Objects, manifest.Object.IsSecret) {
			confidential = append(confidential, document)
		} else {
			public = append(public, document)
		}
	}

	set := options.Set()
	// The Secrets go first, since Pods need them.
	for _, group := range []struct {
		kind      string
		documents []manifest.Document
	}{{kube.Secrets.Kind.Kind, confidential}, {kube.ConfigMaps.Kind.Kind, public}} {
		values, err := result.compress(group.documents)
		if err != nil {
			return Result{}, err
		}
		for _, value := range values {
			result.addSource(set, group.kind, value)
		}
	}
	if len(set.Spec.Resources) > maxSources {
		return Result{}, fmt.Errorf("the manifests need %d sources, and a set may have %d; pack them as several sets", len(set.Spec.Resources), maxSources)
	}
	if len(confidential) > 0 {
		result.Remarks = append(result.Remarks, "The output holds a Secret; encrypt it before you put it in Git")
	}
	result.add(set)
	return result, nil
}

func (r *Result) read(files []File) (kept []manifest.Document, err error) {
	for _, file := range files {
		documents, err := manifest.Split(file.Name, file.Content)
		if fault, isFault := errors.AsType[*manifest.Error](err); isFault {
			return nil, errors.New(strings.TrimPrefix(fault.Error(), "key ") + hintAbout(file))
		}
		// A helm or kustomize that failed leaves no output. Packing the rest would prune its objects.
		if len(documents) == 0 {
			return nil, fmt.Errorf("%s has no objects", file.Name)
		}
		for _, document := range documents {
			remaining, err := r.withoutHooks(document)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", file.Name, err)
			}
			kept = append(kept, remaining...)
		}
	}
	if len(kept) == 0 {
		return nil, errors.New("the manifests have nothing but Helm's test, delete and rollback hooks")
	}
	return kept, nil
}

// hintAbout is for input from Helm that is not a manifest.
func hintAbout(file File) string {
	switch name := filepath.Base(file.Name); {
	case bytes.HasPrefix(file.Content, []byte("Pulled: ")):
		return "; remove the lines 'Pulled:' and 'Digest:' that helm prints for a chart from a registry"
	case name == "Chart.yaml" || name == "values.yaml":
		return "; for a chart, pipe in the output of 'helm template'"
	}
	return ""
}

// withoutHooks takes a List apart only if it must, since JSON has no unquoted references.
func (r *Result) withoutHooks(document manifest.Document) (kept []manifest.Document, err error) {
	for _, object := range document.Objects {
		if object.StrayHook != "" {
			r.Remarks = append(r.Remarks, fmt.Sprintf("%s is left out: it is a Helm %s hook", object, object.StrayHook))
		} else {
			kept = append(kept, manifest.Document{Text: append(bytes.Clone(object.Written()), '\n'), Objects: []manifest.Object{object}})
		}
	}
	if len(kept) == len(document.Objects) && (len(kept) == 1 || len(document.Text) < applyLimit || hasTemplate(document)) {
		return []manifest.Document{document}, nil
	}
	for _, part := range kept {
		if object := part.Objects[0]; object.Template != nil && object.Template.HasUnquotedReferences() {
			return nil, fmt.Errorf("%s has an unquoted reference, and is in one List with a Helm hook; give each its own document", object)
		}
	}
	return kept, nil
}

func hasTemplate(document manifest.Document) bool {
	return slices.ContainsFunc(document.Objects, func(o manifest.Object) bool { return o.Template != nil })
}

func (r *Result) withTargetNamespace(documents []manifest.Document, options Options) []manifest.Document {
	name := options.TargetNamespace
	isIt := func(o manifest.Object) bool { return o.Foundation() && o.Defines == nil && o.Name == name }
	isShipped := slices.ContainsFunc(documents, func(d manifest.Document) bool { return slices.ContainsFunc(d.Objects, isIt) })
	switch {
	case name == "" || isShipped || name == metav1.NamespaceDefault || name == metav1.NamespaceSystem:
		return documents
	case !options.CreateNamespace:
		r.Remarks = append(r.Remarks, fmt.Sprintf("The manifests do not create the namespace %s; --create-namespace adds it", name))
		return documents
	}
	namespace, _ := manifest.Split("", fmt.Appendf(nil, "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: %q\n", name)) // The name is valid.
	return append(namespace, documents...)
}

// compress halves the documents until each part is small enough, and is within the limits on a source.
func (r *Result) compress(documents []manifest.Document) (values [][]byte, err error) {
	if len(documents) == 0 {
		return nil, nil
	}
	var compressed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&compressed, gzip.BestCompression) // The level is valid, and a Buffer takes everything.
	for i, document := range documents {
		if i > 0 {
			_, _ = writer.Write([]byte("---\n"))
		}
		_, _ = writer.Write(document.Text)
	}
	_ = writer.Close()
	value := compressed.Bytes()

	if len(value) <= applyLimit || len(documents) == 1 {
		_, err = manifest.Parse(map[string][]byte{key: value})
	}
	switch first := documents[0].Objects[0]; {
	case len(value) <= applyLimit && err == nil:
		return [][]byte{value}, nil
	case len(documents) > 1:
	case err != nil:
		return nil, fmt.Errorf("%s does not fit in a source: %w", first, err)
	case len(value) > corev1.MaxSecretSize:
		return nil, fmt.Errorf("%s is larger than the 1 MiB of a source, even compressed", first)
	default:
		r.Remarks = append(r.Remarks, fmt.Sprintf("%s is so large that the output needs 'kubectl apply --server-side'", first))
		return [][]byte{value}, nil
	}

	for half := range slices.Chunk(documents, (len(documents)+1)/2) {
		parts, err := r.compress(half)
		if err != nil {
			return nil, err
		}
		values = append(values, parts...)
	}
	return values, nil
}

// Set returns the ClusterResourceSet, without its sources.
func (options Options) Set() *addonsv1.ClusterResourceSet {
	set := &addonsv1.ClusterResourceSet{
		TypeMeta:   typeOf(kube.ResourceSets.Kind),
		ObjectMeta: metav1.ObjectMeta{Namespace: options.Namespace, Name: options.Name, Annotations: maps.Clone(options.Annotations)},
		Spec:       addonsv1.ClusterResourceSetSpec{Strategy: string(addonsv1.ClusterResourceSetStrategyReconcile), ClusterSelector: options.Selector},
	}
	handover.Take(set) // Stock cannot read compressed sources.
	if options.TargetNamespace != "" {
		set.Annotations[handover.Prefix+"namespace"] = options.TargetNamespace
	}
	return set
}

func (r *Result) addSource(set *addonsv1.ClusterResourceSet, kind string, value []byte) {
	sum := sha256.Sum256(value)
	ref := addonsv1.ResourceRef{Kind: kind, Name: fmt.Sprintf("%s-%x", set.Name, sum[:5])}
	if slices.Contains(set.Spec.Resources, ref) {
		return
	}
	set.Spec.Resources = append(set.Spec.Resources, ref)
	metadata := metav1.ObjectMeta{Namespace: set.Namespace, Name: ref.Name, Labels: map[string]string{SetLabel: set.Name}}
	data := map[string][]byte{key: value}
	if kind == kube.Secrets.Kind.Kind {
		r.add(&corev1.Secret{TypeMeta: typeOf(kube.Secrets.Kind), ObjectMeta: metadata, Type: addonsv1.ClusterResourceSetSecretType, Data: data})
	} else {
		r.add(&corev1.ConfigMap{TypeMeta: typeOf(kube.ConfigMaps.Kind), ObjectMeta: metadata, BinaryData: data})
	}
}

func (r *Result) add(object runtime.Object) {
	encoded, _ := json.Marshal(object) // API types always encode.
	r.Objects = append(r.Objects, encoded)
}

func typeOf(kind schema.GroupVersionKind) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind}
}
