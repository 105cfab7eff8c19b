package handover_test

import (
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/handover"
)

const (
	paused       = "cluster.x-k8s.io/paused"
	releasing    = "tether/releasing"
	tetherPaused = "tether/paused"
	moving       = "clusterctl.cluster.x-k8s.io/delete-for-move"
)

type annotations = map[string]string

func TestStateOf(t *testing.T) {
	for name, test := range map[string]struct {
		annotations            annotations
		besideStock, manageAll handover.State
	}{
		"no annotation":                 {besideStock: handover.ManagedByStock, manageAll: handover.Managed},
		"handed over":                   {annotations: annotations{paused: "tether"}, besideStock: handover.Managed, manageAll: handover.Managed},
		"paused with no value":          {annotations: annotations{paused: ""}, besideStock: handover.PausedByClusterAPI, manageAll: handover.PausedByClusterAPI},
		"paused with the value false":   {annotations: annotations{paused: "false"}, besideStock: handover.PausedByClusterAPI, manageAll: handover.PausedByClusterAPI},
		"a misspelt hand-over":          {annotations: annotations{paused: "Tether"}, besideStock: handover.PausedByClusterAPI, manageAll: handover.PausedByClusterAPI},
		"a pending release":             {annotations: annotations{paused: "tether", releasing: "true"}, besideStock: handover.Releasing, manageAll: handover.Releasing},
		"paused during a release":       {annotations: annotations{paused: "true", releasing: "true"}, besideStock: handover.PausedByClusterAPI, manageAll: handover.PausedByClusterAPI},
		"a release with no hand-over":   {annotations: annotations{releasing: "true"}, besideStock: handover.ManagedByStock, manageAll: handover.Managed},
		"marked by clusterctl move":     {annotations: annotations{paused: "tether", moving: ""}, besideStock: handover.Moving, manageAll: handover.Moving},
		"tether/paused":                 {annotations: annotations{paused: "tether", tetherPaused: "true"}, besideStock: handover.PausedByTether, manageAll: handover.PausedByTether},
		"tether/paused with a typo":     {annotations: annotations{paused: "tether", tetherPaused: "ture"}, besideStock: handover.PausedByTether, manageAll: handover.PausedByTether},
		"tether/paused with no value":   {annotations: annotations{paused: "tether", tetherPaused: ""}, besideStock: handover.PausedByTether, manageAll: handover.PausedByTether},
		"tether/paused set to false":    {annotations: annotations{paused: "tether", tetherPaused: " False "}, besideStock: handover.Managed, manageAll: handover.Managed},
		"tether/paused, no hand-over":   {annotations: annotations{tetherPaused: "true"}, besideStock: handover.ManagedByStock, manageAll: handover.PausedByTether},
		"tether/paused holds a release": {annotations: annotations{paused: "tether", tetherPaused: "true", releasing: "true"}, besideStock: handover.PausedByTether, manageAll: handover.PausedByTether},
		"a forced release":              {annotations: annotations{paused: "tether", tetherPaused: "true", releasing: "forced"}, besideStock: handover.Releasing, manageAll: handover.Releasing},
	} {
		t.Run(name, func(t *testing.T) {
			obj := &metav1.ObjectMeta{Annotations: test.annotations}
			if got := handover.StateOf(handover.OnlyHandedOver, obj); got != test.besideStock {
				t.Errorf("beside stock: got %s, want %s", got, test.besideStock)
			}
			if got := handover.StateOf(handover.All, obj); got != test.manageAll {
				t.Errorf("with --manage=all: got %s, want %s", got, test.manageAll)
			}
		})
	}
}

func TestARoundTripLeavesNoAnnotation(t *testing.T) {
	requestRelease := func(obj metav1.Object) { handover.RequestRelease(obj, false) }
	forceRelease := func(obj metav1.Object) { handover.RequestRelease(obj, true) }
	obj := &metav1.ObjectMeta{Annotations: annotations{"team": "blue"}}
	for _, step := range []struct {
		name string
		do   func(metav1.Object)
		want handover.State
	}{
		{name: "take", do: handover.Take, want: handover.Managed},
		{name: "request a release", do: requestRelease, want: handover.Releasing},
		{name: "cancel it by taking", do: handover.Take, want: handover.Managed},
		{name: "request it again", do: requestRelease, want: handover.Releasing},
		{name: "cancel it by pausing", do: handover.Pause, want: handover.PausedByTether},
		{name: "resume", do: handover.Resume, want: handover.Managed},
		{name: "pause", do: handover.Pause, want: handover.PausedByTether},
		{name: "force a release", do: forceRelease, want: handover.Releasing},
		{name: "cancel it, and keep the pause", do: handover.Take, want: handover.PausedByTether},
		{name: "release", do: handover.Release, want: handover.ManagedByStock},
	} {
		step.do(obj)
		if got := handover.StateOf(handover.OnlyHandedOver, obj); got != step.want {
			t.Errorf("%s: got %s, want %s", step.name, got, step.want)
		}
	}
	if !maps.Equal(obj.Annotations, annotations{"team": "blue"}) {
		t.Errorf("left %v", obj.Annotations)
	}
}

func TestChildrenInheritNeitherTheHandOverNorThePause(t *testing.T) {
	parent := annotations{paused: "tether", releasing: "true", tetherPaused: "true", "team": "blue"}
	if got := handover.Inheritable(parent); !maps.Equal(got, annotations{"team": "blue"}) || len(parent) != 4 {
		t.Errorf("the child gets %v, and the parent keeps %v", got, parent)
	}
	if got := handover.Inheritable(annotations{paused: "true"}); got[paused] != "true" {
		t.Errorf("Cluster API's own pause was dropped: %v", got)
	}
}

func writtenBy(manager string, operation metav1.ManagedFieldsOperationType, annotation string, at time.Time) metav1.ManagedFieldsEntry {
	return metav1.ManagedFieldsEntry{
		Manager: manager, Operation: operation, Time: &metav1.Time{Time: at},
		FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{"f:annotations":{".":{},"f:` + annotation + `":{}}}}`),
	}
}

func TestDeclaredBy(t *testing.T) {
	fields := func(manager string, operation metav1.ManagedFieldsOperationType, annotation string) metav1.ObjectMeta {
		return metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{writtenBy(manager, operation, annotation, time.Time{})}}
	}
	applied := func(manifest string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Annotations: annotations{paused: "tether", corev1.LastAppliedConfigAnnotation: manifest}}
	}
	for name, test := range map[string]struct {
		obj  metav1.ObjectMeta
		want string
	}{
		"tether take":            {fields("tether", "Update", paused), ""},
		"kubectl annotate":       {fields("kubectl-annotate", "Update", paused), ""},
		"Flux":                   {fields("kustomize-controller", "Apply", paused), "kustomize-controller"},
		"Flux, another key":      {fields("kustomize-controller", "Apply", "team"), ""},
		"Helm":                   {fields("helm", "Update", paused), "helm"},
		"kubectl apply":          {applied(`{"metadata":{"annotations":{"` + paused + `":"tether"}}}`), "kubectl apply"},
		"kubectl apply, without": {applied(`{"metadata":{"annotations":{}}}`), ""},
	} {
		if got := handover.DeclaredBy(&test.obj, paused); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestTakenAtIgnoresOtherWrites(t *testing.T) {
	taken := time.Unix(1000, 0)
	obj := &metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{
		writtenBy("kubectl", "Update", "team", taken.Add(time.Hour)), writtenBy("tether", "Update", paused, taken),
	}}
	if got := handover.TakenAt(obj); !got.Equal(taken) {
		t.Errorf("got %s, want %s", got, taken)
	}
}
