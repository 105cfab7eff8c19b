package object

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// A creationRule says, for one kind, how to recognize the fields that came from
// the manifest that created an object. There is one for each built-in kind whose
// main list server-side apply merges by key, where a merge patch replaces it.
type creationRule struct {
	// fixed is the path of a field that edits leave alone. Whoever owns it
	// created the object, and a manifest without it is only a patch.
	fixed []string
	// list is the path of the main list. A manifest is also only a patch if an
	// item lacks the field required.
	list     []string
	required string
	// declared leaves out the fields that controllers set on objects that are not their own.
	declared func(owned *fieldpath.Set) *fieldpath.Set
}

var (
	appsRule = workloadRule([]string{"spec", "template"}, []string{"spec", "selector"})
	cronRule = workloadRule(
		[]string{"spec", "jobTemplate", "spec", "template"},
		[]string{"spec", "jobTemplate", "spec", "template", "spec", "restartPolicy"},
	)
	serviceRule = creationRule{fixed: []string{"spec", "selector"}, list: []string{"spec", "ports"}, required: "port", declared: declaredPorts}
	webhookRule = creationRule{fixed: []string{"webhooks"}, list: []string{"webhooks"}, required: "sideEffects", declared: declaredWebhooks}

	creationRules = map[schema.GroupKind]creationRule{
		{Group: "apps", Kind: "Deployment"}:  appsRule,
		{Group: "apps", Kind: "DaemonSet"}:   appsRule,
		{Group: "apps", Kind: "StatefulSet"}: appsRule,
		{Group: "apps", Kind: "ReplicaSet"}:  appsRule,
		{Group: "batch", Kind: "CronJob"}:    cronRule,
		serviceKind:                          serviceRule,
		validatingWebhookKind:                webhookRule,
		mutatingWebhookKind:                  webhookRule,
	}
)

func (r creationRule) wasCreatedBy(owned *fieldpath.Set) bool {
	return owned.Has(pathOf(r.fixed...))
}

// isComplete reports whether a manifest could create the object by itself.
func (r creationRule) isComplete(body []byte) bool {
	content, err := decode(body)
	if err != nil {
		return false
	}
	fixed, _, _ := unstructured.NestedFieldNoCopy(content, r.fixed...)
	items, _, _ := unstructured.NestedSlice(content, r.list...)
	isPartial := func(item any) bool {
		fields, _ := item.(map[string]any)
		return fields[r.required] == nil
	}
	return fixed != nil && len(items) > 0 && !slices.ContainsFunc(items, isPartial)
}

// workloadRule is for a kind with a Pod template. Controllers set its metadata,
// and the fields that scale, pause or restart it.
func workloadRule(template, fixed []string) creationRule {
	setByControllers := fieldpath.NewSet(
		pathOf("metadata"),
		pathOf("status"),
		pathOf("spec", "replicas"),
		pathOf("spec", "paused"),
		pathOf("spec", "suspend"),
		pathOf(slices.Concat(template, []string{"metadata", "annotations"})...),
	)
	return creationRule{
		fixed:    fixed,
		list:     slices.Concat(template, []string{"spec", "containers"}),
		required: "image",
		declared: func(owned *fieldpath.Set) *fieldpath.Set { return owned.RecursiveDifference(setByControllers) },
	}
}

func declaredPorts(owned *fieldpath.Set) *fieldpath.Set {
	return fieldsUnder(owned, "spec", "ports")
}

// declaredWebhooks leaves out each caBundle, which many webhook servers inject themselves.
func declaredWebhooks(owned *fieldpath.Set) *fieldpath.Set {
	declared := fieldpath.NewSet()
	for path := range fieldsUnder(owned, "webhooks").All() {
		if !path[len(path)-1].Equals(fieldpath.FieldNameElement("caBundle")) {
			declared.Insert(path)
		}
	}
	return declared
}

// fieldsUnder returns the fields at a path and below it.
func fieldsUnder(fields *fieldpath.Set, names ...string) *fieldpath.Set {
	return fields.Difference(fields.RecursiveDifference(fieldpath.NewSet(pathOf(names...))))
}
