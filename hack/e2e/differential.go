package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/diff"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"
)

// Twins are two worlds that get the same changes: one is stock's and one tether's.
//
// Their portraits leave out names, UIDs and times, and what docs/differences.md lists.
type twins struct {
	stock, tether *world
	portrait      func(*world) string
}

func newTwins(t *testing.T, portrait func(*world) string) twins {
	tw := twins{stock: besideStock(t).withWorkers(), tether: newWorld(t, withStock).withWorkers(), portrait: portrait}
	tw.tether.start()
	return tw
}

func (tw twins) both(do func(*world)) {
	tw.stock.Helper()
	do(tw.stock)
	do(tw.tether)
}

// step makes a change in both, waits for both to settle, and requires them to come to look the same.
func (tw twins) step(name string, change, settle func(*world)) {
	tw.stock.Helper()
	tw.stock.Log(name)
	tw.both(change)
	tw.both(settle)
	tw.stock.eventually(func() error {
		if stock, tether := tw.portrait(tw.stock), tw.portrait(tw.tether); stock != tether {
			return fmt.Errorf("after %q, stock (-) and tether (+) differ:\n%s", name, diff.Diff(strings.Split(stock, "\n"), strings.Split(tether, "\n")))
		}
		return nil
	})
}

// sketch renders objects without their namespace's name.
func (w *world) sketch(objects ...metav1.Object) string {
	w.Helper()
	var text []byte
	for _, obj := range objects {
		owners := obj.GetOwnerReferences()
		for i := range owners {
			owners[i].UID = ""
		}
		delete(obj.GetAnnotations(), clusterv1.PausedAnnotation)
		obj.SetUID("")
		obj.SetResourceVersion("")
		obj.SetGeneration(0)
		obj.SetManagedFields(nil)
		obj.SetCreationTimestamp(metav1.Time{})
		if obj.GetDeletionTimestamp() != nil {
			obj.SetDeletionTimestamp(new(metav1.Unix(1, 0)))
		}
		document, err := yaml.Marshal(obj)
		w.must(err)
		text = append(append(text, "---\n"...), document...)
	}
	return strings.ReplaceAll(string(text), w.namespace, "NAMESPACE")
}

// withoutWords keeps what programs read of conditions. Paused is the hand-over's.
func withoutWords(conditions []metav1.Condition) []metav1.Condition {
	for i := range conditions {
		conditions[i].Message = ""
		conditions[i].LastTransitionTime = metav1.Time{}
	}
	return slices.DeleteFunc(conditions, func(c metav1.Condition) bool { return c.Type == clusterv1.PausedCondition })
}

func deprecatedWithoutWords(conditions clusterv1.Conditions) {
	for i := range conditions {
		conditions[i].Message = ""
		conditions[i].LastTransitionTime = metav1.Time{}
	}
}
