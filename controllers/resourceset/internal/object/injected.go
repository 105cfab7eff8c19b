package object

import (
	"bytes"
	"encoding/base64"
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/tether/tether/internal/manifest"
)

var (
	clusterRoleKind       = schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "ClusterRole"}
	validatingWebhookKind = schema.GroupKind{Group: "admissionregistration.k8s.io", Kind: "ValidatingWebhookConfiguration"}
	mutatingWebhookKind   = schema.GroupKind{Group: "admissionregistration.k8s.io", Kind: "MutatingWebhookConfiguration"}
	definitionKind        = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	apiServiceKind        = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
)

// withoutInjectedFields returns a manifest without the fields that it leaves to
// a controller, and their paths, which are nil if there are none. A forced
// apply would overwrite the controller's value each time.
func withoutInjectedFields(o *manifest.Object) (body []byte, injected *fieldpath.Set) {
	remove := removerFor(o)
	if remove == nil {
		return o.JSON, nil
	}
	content, err := decode(o.JSON)
	if err != nil {
		return o.JSON, nil // The server will say what is wrong with it.
	}
	paths := remove(content)
	if len(paths) == 0 {
		return o.JSON, nil
	}
	body, err = encodeManifest(content)
	if err != nil {
		return o.JSON, nil
	}
	return body, fieldpath.NewSet(paths...)
}

// encodeManifest returns canonical JSON. The server reads an apply request as
// YAML, and would misread some characters in what encoding/json writes.
func encodeManifest(content map[string]any) ([]byte, error) {
	plain, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	bundle, err := manifest.Parse(map[string][]byte{"object": plain})
	if err != nil {
		return nil, err
	}
	return bundle.Objects[0].JSON, nil
}

// removerFor spares nearly every manifest from being decoded, by returning nil.
func removerFor(o *manifest.Object) func(content map[string]any) []fieldpath.Path {
	has := func(text string) bool { return bytes.Contains(o.JSON, []byte(text)) }
	// In a CRD's schema, a property of this name is followed by a brace.
	hasBundle := func() bool { return has(`"caBundle":"`) || has(`"caBundle":null`) }
	switch kind := o.Kind.GroupKind(); {
	case kind == clusterRoleKind && has(`"aggregationRule":{`):
		return removeAggregatedRules
	case (kind == validatingWebhookKind || kind == mutatingWebhookKind) && hasBundle():
		return removeWebhookPlaceholders
	case kind == definitionKind && hasBundle():
		return removeConversionPlaceholder
	case kind == apiServiceKind && hasBundle():
		return removeAPIServicePlaceholder
	}
	return nil
}

func removeAggregatedRules(role map[string]any) []fieldpath.Path {
	if role["aggregationRule"] == nil {
		return nil
	}
	delete(role, "rules")
	return []fieldpath.Path{pathOf("rules")}
}

func removeWebhookPlaceholders(configuration map[string]any) (paths []fieldpath.Path) {
	webhooks, _ := configuration["webhooks"].([]any)
	for _, item := range webhooks {
		webhook, _ := item.(map[string]any)
		name, named := webhook["name"].(string)
		if named && removePlaceholder(webhook, "clientConfig", "caBundle") {
			paths = append(paths, fieldpath.MakePathOrDie("webhooks", fieldpath.KeyByFields("name", name), "clientConfig", "caBundle"))
		}
	}
	return paths
}

func removeConversionPlaceholder(definition map[string]any) []fieldpath.Path {
	if !removePlaceholder(definition, "spec", "conversion", "webhook", "clientConfig", "caBundle") {
		return nil
	}
	return []fieldpath.Path{pathOf("spec", "conversion", "webhook", "clientConfig", "caBundle")}
}

func removeAPIServicePlaceholder(service map[string]any) []fieldpath.Path {
	if !removePlaceholder(service, "spec", "caBundle") {
		return nil
	}
	return []fieldpath.Path{pathOf("spec", "caBundle")}
}

func removePlaceholder(content map[string]any, path ...string) (removed bool) {
	bundle, found, _ := unstructured.NestedFieldNoCopy(content, path...)
	if !found || !isPlaceholder(bundle) {
		return false
	}
	unstructured.RemoveNestedField(content, path...)
	return true
}

// isPlaceholder is false for text that is not base64, such as a variable that
// nobody substituted, so that the server reports it.
func isPlaceholder(bundle any) bool {
	text, isText := bundle.(string)
	if !isText {
		return bundle == nil
	}
	decoded, err := base64.StdEncoding.DecodeString(text)
	return err == nil && !bytes.Contains(decoded, []byte("-----BEGIN"))
}
