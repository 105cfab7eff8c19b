package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
)

// An Object is one manifest, ready to send.
type Object struct {
	Kind schema.GroupVersionKind
	// Namespace is empty if the manifest names none.
	Namespace string
	Name      string
	// Defines is set for a CustomResourceDefinition.
	Defines *Definition
	JSON    []byte
}

// Definition is the kind that a CustomResourceDefinition adds.
type Definition struct {
	Kind       schema.GroupKind
	Namespaced bool
}

func (o Object) String() string {
	if o.Namespace == "" {
		return o.Kind.Kind + " " + o.Name
	}
	return o.Kind.Kind + " " + o.Namespace + "/" + o.Name
}

var (
	namespaceKind  = schema.GroupKind{Kind: "Namespace"}
	secretKind     = schema.GroupKind{Kind: "Secret"}
	definitionKind = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}

	// earlyKinds are what other objects need in place when they are admitted or start.
	earlyKinds = []schema.GroupKind{
		namespaceKind, definitionKind,
		{Group: "storage.k8s.io", Kind: "StorageClass"}, {Kind: "PersistentVolume"}, {Kind: "PersistentVolumeClaim"},
		{Kind: "ServiceAccount"}, secretKind, {Kind: "ConfigMap"}, {Kind: "LimitRange"},
	}

	// serverFields are in every exported manifest, and fail a create or an apply.
	serverFields = []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"}
)

// Foundation reports whether the object makes room for others: a Namespace or a CRD.
func (o Object) Foundation() bool {
	return o.Kind.GroupKind() == namespaceKind || o.Kind.GroupKind() == definitionKind
}

// IsSecret reports whether the object's values must not be shown.
func (o Object) IsSecret() bool { return o.Kind.GroupKind() == secretKind }

func (o Object) rank() int {
	if at := slices.Index(earlyKinds, o.Kind.GroupKind()); at >= 0 {
		return at
	}
	return len(earlyKinds)
}

// fields is a JSON object whose values stay as they were written.
type fields map[string]json.RawMessage

// text returns a string field, which is empty if absent.
func (f fields) text(name string) (value string, err error) {
	if raw, ok := f[name]; ok && json.Unmarshal(raw, &value) != nil {
		return "", fmt.Errorf("%s is not a string; put it in quotes", name)
	}
	return value, nil
}

func (f fields) requiredText(name string) (string, error) {
	value, err := f.text(name)
	if err == nil && value == "" {
		err = fmt.Errorf("%s is missing", name)
	}
	return value, err
}

// addValue adds the objects in a JSON object, List or array.
func (p *parser) addValue(value json.RawMessage, depth int) error {
	if value[0] == '[' {
		return p.addItems(value, nil, depth)
	}
	return p.addObject(value, nil, depth)
}

// addItems adds the objects in an array. Those of a typed list, such as a
// ConfigMapList, take the type that they lack from defaults.
func (p *parser) addItems(array json.RawMessage, defaults fields, depth int) error {
	if depth == maxListDepth {
		return fmt.Errorf("lists are nested more than %d deep", maxListDepth)
	}
	var items []json.RawMessage
	if json.Unmarshal(array, &items) != nil {
		return errors.New("items is not a list")
	}
	for i, item := range items {
		if err := p.addObject(item, defaults, depth+1); err != nil {
			return fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return nil
}

func (p *parser) addObject(value json.RawMessage, defaults fields, depth int) error {
	var body fields
	if json.Unmarshal(value, &body) != nil || body == nil {
		return errors.New("not a Kubernetes object: expected apiVersion, kind and metadata")
	}
	for name, fallback := range defaults {
		if _, given := body[name]; !given {
			body[name] = fallback
		}
	}
	kind, err := body.requiredText("kind")
	if err != nil {
		return err
	}

	if itemKind, isList := strings.CutSuffix(kind, "List"); isList && body["items"] != nil {
		p.beyondStock("has a List")
		defaults = nil
		if itemKind != "" && body["apiVersion"] != nil {
			quoted, _ := json.Marshal(itemKind)
			defaults = fields{"apiVersion": body["apiVersion"], "kind": quoted}
		}
		return p.addItems(body["items"], defaults, depth)
	}

	if len(p.bundle.Objects) == MaxObjects {
		return fmt.Errorf("more than the limit of %d objects per source", MaxObjects)
	}
	object, err := newObject(kind, body)
	p.bundle.Objects = append(p.bundle.Objects, object)
	return err
}

func newObject(kind string, body fields) (Object, error) {
	apiVersion, err := body.requiredText("apiVersion")
	if err != nil {
		return Object{}, err
	}
	// These strings become parts of a URL.
	gv, err := schema.ParseGroupVersion(apiVersion)
	if err != nil || len(validation.IsDNS1123Label(gv.Version)) > 0 || gv.Group != "" && len(validation.IsDNS1123Subdomain(gv.Group)) > 0 {
		return Object{}, errors.New("apiVersion is not of the form VERSION or GROUP/VERSION")
	}
	object := Object{Kind: gv.WithKind(kind)}

	var metadata fields
	if json.Unmarshal(body["metadata"], &metadata) != nil {
		return Object{}, errors.New("metadata is missing, or is not a mapping")
	}
	if object.Name, err = metadata.requiredText("name"); err != nil {
		return Object{}, fmt.Errorf("metadata.%w", err)
	}
	if object.Namespace, err = metadata.text("namespace"); err != nil {
		return Object{}, fmt.Errorf("metadata.%w", err)
	}
	if len(rest.IsValidPathSegmentName(object.Name)) > 0 || len(rest.IsValidPathSegmentName(object.Namespace)) > 0 {
		return Object{}, errors.New("metadata.name or metadata.namespace is only dots, or holds / or %")
	}
	if object.Kind.GroupKind() == definitionKind {
		object.Defines = definitionIn(body["spec"])
	}
	if object.IsSecret() {
		foldStringData(body)
	}

	for _, name := range serverFields {
		delete(metadata, name)
	}
	if body["metadata"], err = json.Marshal(metadata); err != nil {
		return Object{}, err
	}
	object.JSON, err = json.Marshal(body)
	return object, err
}

// foldStringData moves a Secret's stringData into data, as the server would.
// Server-side apply could otherwise never remove a key that was dropped from it.
func foldStringData(secret fields) {
	var text map[string]string
	if json.Unmarshal(secret["stringData"], &text) != nil || len(text) == 0 {
		return
	}
	var data map[string][]byte
	if raw, ok := secret["data"]; ok && json.Unmarshal(raw, &data) != nil {
		return // The server will say what is wrong with it.
	}
	if data == nil {
		data = map[string][]byte{}
	}
	for key, value := range text {
		data[key] = []byte(value)
	}
	secret["data"], _ = json.Marshal(data)
	delete(secret, "stringData")
}

func definitionIn(rawSpec json.RawMessage) *Definition {
	var spec struct {
		Group string `json:"group"`
		Scope string `json:"scope"`
		Names struct {
			Kind string `json:"kind"`
		} `json:"names"`
	}
	if json.Unmarshal(rawSpec, &spec) != nil {
		return nil // The server will say what is wrong with it.
	}
	return &Definition{Kind: schema.GroupKind{Group: spec.Group, Kind: spec.Names.Kind}, Namespaced: spec.Scope == "Namespaced"}
}
