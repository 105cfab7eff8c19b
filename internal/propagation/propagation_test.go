package propagation

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

func TestTracker(t *testing.T) {
	const (
		none       = ""
		orphan     = metav1.FinalizerOrphanDependents
		foreground = metav1.FinalizerDeleteDependents
	)
	tests := []struct {
		name string
		// finalizers has the garbage collector's finalizer in each event of the terminating pool.
		finalizers []string
		// atStartUp and afterRelist say how the first of those events came, if not from the watch.
		atStartUp, afterRelist bool
		want                   metav1.DeletionPropagation
	}{
		{name: "background", finalizers: []string{none, none}, want: "Background"},
		{name: "orphan", finalizers: []string{orphan, none}, want: "Orphan"},
		{name: "foreground", finalizers: []string{foreground, none}, want: "Foreground"},
		{name: "deleted again with orphan", finalizers: []string{none, orphan, none}, want: "Orphan"},
		{name: "found at start-up", finalizers: []string{none, none}, atStartUp: true, want: ""},
		{name: "found by a new list", finalizers: []string{none, none}, afterRelist: true, want: ""},
		{name: "deleted again after orphan", finalizers: []string{orphan, foreground, none}, want: "Orphan"},
		{name: "found by a new list with the finalizer", finalizers: []string{foreground, none}, afterRelist: true, want: "Foreground"},
		{name: "found at start-up with the finalizer", finalizers: []string{orphan, none}, atStartUp: true, want: "Orphan"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			var tracker Tracker[*clusterv1.MachinePool]
			var last *clusterv1.MachinePool
			if !test.atStartUp {
				last = newPool("pool")
			}
			for i, finalizer := range test.finalizers {
				pool := newPool("pool")
				pool.DeletionTimestamp = new(metav1.Now())
				pool.Finalizers = []string{finalizer}
				tracker.Observe(kube.Change[*clusterv1.MachinePool]{Key: kube.KeyOf(pool), Old: last, New: pool, Relisted: test.afterRelist && i == 0})
				last = pool
			}
			got, observed := tracker.PolicyOf(last)
			if got != test.want || !observed {
				t.Errorf("got %q and %v, want %q", got, observed, test.want)
			}
		})
	}
}

func TestRecordPolicy(t *testing.T) {
	tests := []struct {
		name       string
		annotation string
		finalizer  string
		seen       metav1.DeletionPropagation
		want       metav1.DeletionPropagation
	}{
		{name: "nothing is known", want: ""},
		{name: "seen in an event", seen: "Background", want: "Background"},
		{name: "recorded before a restart", annotation: "Foreground/pool", want: "Foreground"},
		{name: "recorded for the pool that this one was restored from", annotation: "Background/another-uid", want: ""},
		{name: "not a policy", annotation: "Everything/pool", want: ""},
		{name: "the finalizer is ahead of the events", finalizer: "orphan", seen: "Background", want: "Orphan"},
		{name: "deleted again with orphan", annotation: "Background/pool", seen: "Orphan", want: "Orphan"},
		{name: "the events are behind the record", annotation: "Orphan/pool", seen: "Background", want: "Orphan"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			pool := newPool("pool")
			pool.Annotations = map[string]string{"tether/deletion-propagation": test.annotation}
			pool.Finalizers = []string{test.finalizer}
			Record(pool, test.seen)
			if got := Recorded(pool); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func newPool(name string) *clusterv1.MachinePool {
	return &clusterv1.MachinePool{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}
}
