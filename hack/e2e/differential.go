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

// A comparison has two worlds that get the same changes: stock runs one, and tether the other.
//
// Their snapshots leave out names, UIDs and times, and what docs/differences.md lists.
type comparison struct {
	stock, tether *world
	snapshot      func(*world) string
}

func newComparison(t *testing.T, snapshot func(*world) string) comparison {
	c := comparison{stock: besideStock(t).withWorkers(), tether: newWorld(t, withStock).withWorkers(), snapshot: snapshot}
	c.tether.start()
	return c
}

func (c comparison) both(do func(*world)) {
	c.stock.Helper()
	do(c.stock)
	do(c.tether)
}

// step makes a change in both, waits for both to settle, and requires them to come to look the same.
func (c comparison) step(name string, change, settle func(*world)) {
	c.stock.Helper()
	c.stock.Log(name)
	c.both(change)
	c.both(settle)
	c.stock.eventually(func() error {
		if stock, tether := c.snapshot(c.stock), c.snapshot(c.tether); stock != tether {
			return fmt.Errorf("after %q, stock (-) and tether (+) differ:\n%s", name, diff.Diff(strings.Split(stock, "\n"), strings.Split(tether, "\n")))
		}
		return nil
	})
}

// renderForComparison renders objects without their namespace's name.
func (w *world) renderForComparison(objects ...metav1.Object) string {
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

// withoutMessages keeps what programs read of conditions. Paused is the hand-over's.
func withoutMessages(conditions []metav1.Condition) []metav1.Condition {
	for i := range conditions {
		conditions[i].Message = ""
		conditions[i].LastTransitionTime = metav1.Time{}
	}
	return slices.DeleteFunc(conditions, func(c metav1.Condition) bool { return c.Type == clusterv1.PausedCondition })
}

func clearDeprecatedMessages(conditions clusterv1.Conditions) {
	for i := range conditions {
		conditions[i].Message = ""
		conditions[i].LastTransitionTime = metav1.Time{}
	}
}
