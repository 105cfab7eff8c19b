package object

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// A workload describes a kind whose Pod template can change.
type workload struct {
	// template is the path of the Pod template.
	template []string
	// fixed is the path of a required field that edits leave alone. Whoever owns
	// it created the object, and a manifest without it is only a patch.
	fixed []string
}

var (
	appsWorkload = workload{template: []string{"spec", "template"}, fixed: []string{"spec", "selector"}}

	workloads = map[schema.GroupKind]workload{
		{Group: "apps", Kind: "Deployment"}:  appsWorkload,
		{Group: "apps", Kind: "DaemonSet"}:   appsWorkload,
		{Group: "apps", Kind: "StatefulSet"}: appsWorkload,
		{Group: "apps", Kind: "ReplicaSet"}:  appsWorkload,
		{Group: "batch", Kind: "CronJob"}: {
			template: []string{"spec", "jobTemplate", "spec", "template"},
			fixed:    []string{"spec", "jobTemplate", "spec", "template", "spec", "restartPolicy"},
		},
	}
)

func (w workload) wasCreatedBy(owned *fieldpath.Set) bool {
	return position{below: owned}.fields(w.fixed...).isOwned()
}

// isComplete reports whether a manifest could create the workload by itself.
func (w workload) isComplete(body []byte) bool {
	content, err := decode(body)
	if err != nil {
		return false
	}
	fixed, _, _ := unstructured.NestedFieldNoCopy(content, w.fixed...)
	containers, _, _ := unstructured.NestedSlice(content, slices.Concat(w.template, []string{"spec", "containers"})...)
	lacksImage := func(item any) bool {
		container, _ := item.(map[string]any)
		return container["image"] == nil
	}
	return fixed != nil && len(containers) > 0 && !slices.ContainsFunc(containers, lacksImage)
}

// declaredFields leaves out the fields that controllers set on workloads that
// are not their own: metadata, and those that scale, pause or restart one.
func (w workload) declaredFields(owned *fieldpath.Set) *fieldpath.Set {
	return owned.RecursiveDifference(fieldpath.NewSet(
		pathOf("metadata"),
		pathOf("status"),
		pathOf("spec", "replicas"),
		pathOf("spec", "paused"),
		pathOf("spec", "suspend"),
		pathOf(slices.Concat(w.template, []string{"metadata", "annotations"})...),
	))
}
