package manifest

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
)

// serverFields are in every exported manifest, and fail a create or an apply.
var serverFields = []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"}

// kindPattern has the characters that the API server allows in the kind of a CRD.
// A kind with any other would wait for ever to be served.
var kindPattern = regexp.MustCompile(`^[A-Za-z0-9-]+$`)

// addDocument adds the objects in a document: one object, a List or an array.
func (p *parser) addDocument(document *node) error {
	if document.is == listNode {
		return p.addItems(document, nil, 0)
	}
	return p.addObject(document, nil, 0)
}

// addItems adds the objects in an array. Those of a typed list, such as a
// ConfigMapList, take the type that they lack from defaults.
func (p *parser) addItems(items *node, defaults []*node, depth int) error {
	if depth == maxListDepth {
		return fmt.Errorf("lists are nested more than %d deep", maxListDepth)
	}
	if items.is != listNode && !items.isNull() {
		return errors.New("items is not a list")
	}
	for i, item := range items.children {
		if err := p.addObject(item, defaults, depth+1); err != nil {
			return fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return nil
}

func (p *parser) addObject(body *node, defaults []*node, depth int) error {
	if !body.isMapping() {
		return errors.New("not a Kubernetes object: expected apiVersion, kind and metadata")
	}
	for _, fallback := range defaults {
		if body.get(fallback.key) == nil {
			body.set(fallback)
		}
	}
	kind, err := requiredString(body, "kind")
	if err != nil {
		return err
	}

	if itemKind, isList := strings.CutSuffix(kind, "List"); isList && body.get("items") != nil {
		p.beyondStock("has a List")
		defaults = nil
		if itemKind != "" && body.get("apiVersion") != nil {
			defaults = []*node{body.get("apiVersion"), newString("kind", itemKind)}
		}
		return p.addItems(body.get("items"), defaults, depth)
	}

	if len(p.bundle.Objects) == MaxObjects {
		return errTooManyObjects
	}
	if len(kind) > maxKindLength {
		return fmt.Errorf("kind is longer than %d characters", maxKindLength)
	}
	if !kindPattern.MatchString(kind) {
		return errors.New("kind has a space, or another character that is not an ASCII letter, a digit or a hyphen")
	}
	version, err := groupVersionOf(body)
	if err != nil {
		return err
	}
	// The key of a label in a reference may have a slash.
	checkName := func(name string) []string { return rest.IsValidPathSegmentName(withoutReferences(name)) }
	if err := validateMetadata(body.get("metadata"), checkName); err != nil {
		return err
	}

	for _, name := range serverFields {
		body.get("metadata").remove(name)
	}
	template := templateOf(body)
	if p.bundle.Lookalike == "" {
		p.bundle.Lookalike = lookalikeIn(body)
	}
	if version.WithKind(kind).GroupKind() == secretKind {
		foldStringData(body)
	}
	if hasLongKey(body) {
		return errKeyTooLong
	}
	object := newObject(version.WithKind(kind), body)
	object.Template = template
	if template != nil && bytes.Equal(template.json, object.JSON) {
		template.json = object.JSON // One copy is enough.
	}
	p.bundle.Objects = append(p.bundle.Objects, object)
	return nil
}

// optionalString returns a string field, which is empty if absent.
func optionalString(mapping *node, key string) (string, error) {
	if value := mapping.get(key); !value.isNull() && value.is != stringNode {
		return "", fmt.Errorf("%s is not a string; put it in quotes", key)
	}
	return mapping.getString(key), nil
}

func requiredString(mapping *node, key string) (string, error) {
	value, err := optionalString(mapping, key)
	if err == nil && value == "" {
		err = fmt.Errorf("%s is missing", key)
	}
	return value, err
}

// groupVersionOf is strict, because the group and the version become parts of a URL.
func groupVersionOf(body *node) (schema.GroupVersion, error) {
	apiVersion, err := requiredString(body, "apiVersion")
	if err != nil {
		return schema.GroupVersion{}, err
	}
	parsed, err := schema.ParseGroupVersion(apiVersion)
	validGroup := parsed.Group == "" || len(validation.IsDNS1123Subdomain(parsed.Group)) == 0
	validVersion := len(validation.IsDNS1123Label(parsed.Version)) == 0
	if err != nil || !validGroup || !validVersion {
		return schema.GroupVersion{}, errors.New("apiVersion is not of the form VERSION or GROUP/VERSION")
	}
	return parsed, nil
}

// validateMetadata checks the names, which become parts of a URL too.
func validateMetadata(metadata *node, checkName func(string) []string) error {
	if !metadata.isMapping() {
		return errors.New("metadata is missing, or is not a mapping")
	}
	nameKey := "name"
	if metadata.getString("name") == "" && !metadata.get("generateName").isNull() {
		nameKey = "generateName"
	}
	for _, key := range []string{"name", nameKey, "namespace"} {
		value, err := optionalString(metadata, key)
		if err != nil {
			return fmt.Errorf("metadata.%w", err)
		}
		if len(checkName(value)) > 0 {
			return fmt.Errorf("metadata.%s is only dots, or holds / or %%", key)
		}
	}
	if metadata.getString(nameKey) == "" {
		return errors.New("metadata.name is missing")
	}
	return nil
}

// foldStringData moves a Secret's stringData into data, as the server would.
// Server-side apply could otherwise never remove a key that was dropped from it.
// A Secret with a value of the wrong type is left for the server to refuse.
func foldStringData(secret *node) {
	stringData := secret.get("stringData")
	data := secret.get("data")
	hasStrings := stringData.isMapping() && len(stringData.children) > 0
	if !hasStrings || (!data.isNull() && !data.isMapping()) {
		return
	}
	encoded := &node{is: mappingNode, key: "data"}
	for _, entry := range stringData.children {
		text, err := optionalString(stringData, entry.key)
		if err != nil {
			return
		}
		encoded.children = append(encoded.children, newString(entry.key, base64.StdEncoding.EncodeToString([]byte(text))))
	}
	secret.set(mergeNodes(data, encoded))
	secret.remove("stringData")
}
