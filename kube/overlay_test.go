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

// Replies come in any order, and the watch follows at any distance.
func TestTheOverlayHoldsTheNewestReplyUntilTheWatchPassesIt(t *testing.T) {
	key := Key{Namespace: "ns", Name: "a"}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		watched, newest := 1, 0
		o := overlay[*corev1.ConfigMap]{objects: map[Key]*corev1.ConfigMap{}, seen: func(string) string { return strconv.Itoa(watched) }}
		for range 30 {
			if random.IntN(2) == 0 {
				version := max(1, watched-3+random.IntN(10))
				o.put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, ResourceVersion: strconv.Itoa(version)}})
				newest = max(newest, version)
			} else {
				watched += random.IntN(4)
			}
			got := o.get(key)
			if ahead := newest > watched; ahead != (got != nil) || ahead && got.ResourceVersion != strconv.Itoa(newest) {
				t.Fatalf("seed %d: with the watch at %d and a reply at %d, got %v", seed, watched, newest, got)
			}
			if o.inNamespace(key.Namespace)[key.Name] != got || len(o.inNamespace("other")) > 0 {
				t.Fatalf("seed %d: the namespace's objects disagree with get", seed)
			}
		}
	}
}
