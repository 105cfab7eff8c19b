package selector

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

func update(t *testing.T, index *SetIndex, name, text string) labels.Selector {
	t.Helper()
	selector, err := labels.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	index.Update(kube.Key{Namespace: "fleet", Name: name}, func() labels.Selector { return selector })
	return selector
}

func TestTheIndexAgreesWithTryingEverySelector(t *testing.T) {
	requirements := []string{"a=1", "a=2", "b=1", "b in (1,2)", "c!=1", "c", "!b", "c notin (2)", "a="}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var index SetIndex
		selectors := map[string]labels.Selector{}
		for range 40 {
			name := fmt.Sprint("set-", random.IntN(6))
			var picked []string
			for range random.IntN(3) {
				picked = append(picked, requirements[random.IntN(len(requirements))])
			}
			if len(picked) > 0 {
				selectors[name] = update(t, &index, name, strings.Join(picked, ","))
			} else {
				index.Update(kube.Key{Namespace: "fleet", Name: name}, func() labels.Selector { return nil })
				delete(selectors, name)
			}

			cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Labels: map[string]string{}}}
			for range 3 {
				cluster.Labels[[]string{"a", "b", "c"}[random.IntN(3)]] = []string{"", "1", "2"}[random.IntN(3)]
			}
			want := slices.DeleteFunc(slices.Sorted(maps.Keys(selectors)), func(name string) bool { return !selectors[name].Matches(labels.Set(cluster.Labels)) })
			if got := index.Selecting(cluster); !slices.Equal(got, want) {
				t.Fatalf("seed %d: %v is selected by %v, want %v", seed, cluster.Labels, got, want)
			}
		}
	}
}

func TestSetsOfOneClusterEachAreNotFiledTogether(t *testing.T) {
	var index SetIndex
	for i := range 1000 {
		update(t, &index, fmt.Sprint("set-", i), fmt.Sprint("env=prod,name=c", i))
	}
	for b, selectors := range index.buckets {
		if len(selectors) > 1 {
			t.Errorf("%d selectors are tried on each Cluster with %s", len(selectors), b.label)
		}
	}
}
