package kube

import (
	"math/rand/v2"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestNewerVersion(t *testing.T) {
	for _, test := range []struct {
		a, b string
		want bool
	}{{"10", "9", true}, {"9", "10", false}, {"9", "9", false}, {"x", "9", false}, {"9", "", false}} {
		if got := NewerVersion(test.a, test.b); got != test.want {
			t.Errorf("NewerVersion(%q, %q) is %t", test.a, test.b, got)
		}
	}
}

// One key is created, updated and deleted again and again. Replies reach the overlay
// in any order, and the watch follows at any distance. A read must always give the
// later of what the watch has reached and the latest write that was replied to.
func TestAReadIsNeverOlderThanAWriteOrADelete(t *testing.T) {
	key := Key{Namespace: "ns", Name: "a"}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		// history has the object at each resourceVersion, or nil while there is none.
		history := []*corev1.ConfigMap{nil, nil}
		for version := len(history); version < 30; version++ {
			if history[version-1] != nil && random.IntN(3) == 0 {
				history = append(history, nil)
				continue
			}
			history = append(history, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, ResourceVersion: strconv.Itoa(version)}})
		}

		watched, replied := 1, 1
		o := overlay[*corev1.ConfigMap]{
			watchedPosition: func(string) position { return position{version: strconv.Itoa(watched)} },
			watchedObject:   func(Key) *corev1.ConfigMap { return history[watched] },
		}
		for range 40 {
			version := min(max(2, watched-3+random.IntN(10)), len(history)-1)
			switch {
			case random.IntN(2) == 0:
				watched = min(watched+random.IntN(3), len(history)-1)
			case history[version] != nil:
				o.put(history[version])
				replied = max(replied, version)
			default:
				o.putDeleted(history[version-1])
				replied = max(replied, version)
			}

			got, ahead := o.get(key)
			if ahead != (replied > watched) || ahead && got != history[replied] {
				t.Fatalf("seed %d: with the watch at %d and a reply at %d, got %v (ahead: %t)", seed, watched, replied, got, ahead)
			}
			listed, isListed := o.list(func(Key) bool { return true })[key]
			if listed != got || isListed != ahead {
				t.Fatalf("seed %d: list disagrees with get", seed)
			}
		}
	}
}
