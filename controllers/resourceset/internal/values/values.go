// Package values looks up what the references in a manifest stand for on one cluster.
// They come from the Cluster, and from the ConfigMaps and Secrets that a set names.
package values

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/internal/manifest"
)

// masked stands in for a Secret's value in what a command prints.
const masked = "***"

// Values answers the references of one set on one cluster, and remembers its answers.
type Values struct {
	Cluster *clusterv1.Cluster
	// From is the value of tether/values-from.
	From string
	// Read fetches an object in the Cluster's namespace. It is called only if a reference needs one.
	Read Read
	// Mask hides the values of Secrets.
	Mask bool

	objects []*Object
	used    map[string]manifest.Value
}

// Lookup is a [manifest.Lookup].
func (v *Values) Lookup(reference manifest.Reference) (value manifest.Value, err error) {
	var found bool
	if key, isKey := strings.CutPrefix(reference.Name, "values."); isKey {
		value, found, err = v.fromObjects(key)
		if err != nil {
			return value, fmt.Errorf("%s has no value: %w", reference, err)
		}
	} else {
		value, found = fromCluster(v.Cluster, strings.TrimPrefix(reference.Name, "cluster."))
	}
	if v.used == nil {
		v.used = map[string]manifest.Value{}
	}
	v.used[reference.Name] = value

	switch {
	case reference.HasDefault && value.Text == "": // As in a shell, it replaces an empty value too.
		return defaultOf(reference), nil
	case !found:
		return value, fmt.Errorf("%s has no value: %s", reference, v.whyMissing(reference))
	}
	return value, nil
}

func (v *Values) fromObjects(key string) (value manifest.Value, found bool, err error) {
	if v.objects == nil {
		refs, err := RefsFor(v.From, v.Cluster)
		if err != nil {
			return value, false, err
		}
		for _, ref := range refs {
			v.objects = append(v.objects, v.Read(ref))
		}
	}
	for _, object := range v.objects {
		// Even if another object has the key: this one might have overridden it.
		if object.Err != nil {
			return manifest.Value{}, false, object.Err
		}
		if text, has := object.Data[key]; has {
			value, found = manifest.Value{Text: text, Confidential: object.IsSecret()}, true
		}
	}
	if v.Mask && value.Confidential && value.Text != "" {
		value.Text = masked
	}
	return value, found, nil
}

func (v *Values) whyMissing(reference manifest.Reference) string {
	if name, ofCluster := strings.CutPrefix(reference.Name, "cluster."); ofCluster {
		return "the Cluster has no " + describeField(name)
	}
	if len(v.objects) == 0 {
		return "the set has no tether/values-from"
	}
	var names []string
	for _, object := range v.objects {
		names = append(names, source.Describe(object.Ref))
	}
	return "there is no such key in " + strings.Join(names, " or ")
}

// defaultOf gives a default the type that the value would have had, as far as that can be told.
func defaultOf(reference manifest.Reference) manifest.Value {
	mayHaveType := strings.HasPrefix(reference.Name, "cluster.variables.") || reference.Name == "cluster.endpoint.port"
	var number json.Number
	isNumber := !strings.HasPrefix(reference.Default, `"`) && json.Unmarshal([]byte(reference.Default), &number) == nil && number != ""
	isBool := reference.Default == "true" || reference.Default == "false"
	return manifest.Value{Text: reference.Default, IsJSON: mayHaveType && (isNumber || isBool)}
}

// Digest identifies the answers so far. It is part of stored data: see docs/stored-data.md.
func (v *Values) Digest() string {
	sum := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(v.used)) {
		value := v.used[name]
		fmt.Fprintf(sum, "%s %t %d\n%s", name, value.IsJSON, len(value.Text), value.Text)
	}
	return string(sum.Sum(nil))
}

// Secrets returns all values of the Secrets that have been read.
func (v *Values) Secrets() (texts []string) {
	for _, object := range v.objects {
		if object.IsSecret() {
			texts = slices.AppendSeq(texts, maps.Values(object.Data))
		}
	}
	return texts
}
