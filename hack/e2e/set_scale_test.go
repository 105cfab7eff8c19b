package e2e

import (
	"encoding/json"
	"fmt"
	"net/url"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
)

func TestWhatIsStoredGrowsLinearlyWithTheSetsThatShareAnObject(t *testing.T) {
	shareOneNamespace(withoutStock(t))
}

// shareOneNamespace has 99 sets ship the same Namespace to one cluster.
func shareOneNamespace(w *world) {
	w.addCluster("a")
	w.start()
	sets := 0
	annotationBytesWith := func(count int) int {
		w.Helper()
		for ; sets < count; sets++ {
			name := fmt.Sprintf("add-on-%02d-of-the-platform-engineering-team-in-production", sets)
			w.writeSource(name, "{apiVersion: v1, kind: Namespace, metadata: {name: platform}}\n", setting(name, "1"))
			w.addSetWith(name)
		}
		w.awaitAllApplied()
		annotations, err := json.Marshal(w.awaitClusterUIDRecorded("a").Annotations)
		w.must(err)
		return len(annotations)
	}
	third := annotationBytesWith(33)
	all := annotationBytesWith(99)
	w.Logf("The binding's annotations have %d bytes with 33 sets, and %d with 99", third, all)
	if all > 4*third {
		w.Error("three times the sets take more than four times the room")
	}
}

// listsOfAllBindings counts a user's requests for every binding of the world.
func (w *world) listsOfAllBindings(user plane.User) (count int) {
	w.Helper()
	requests, err := w.Requests()
	w.must(err)
	for _, r := range requests {
		listsBindings := r.User == user && r.Verb == "list" && r.Resource == "clusterresourcesetbindings" && r.Namespace == w.namespace
		if !listsBindings {
			continue
		}
		uri, err := url.Parse(r.URI)
		w.must(err)
		query := uri.Query()
		narrowed := query.Has("fieldSelector") || query.Has("labelSelector") || query.Get("limit") == "1"
		if !narrowed {
			count++
		}
	}
	return count
}

func TestTakingOrDeletingTheSetOfOneClusterDoesNotListEveryBinding(t *testing.T) {
	const count = 6
	w := besideStock(t)
	w.start()
	taken := data{}
	for i := range count {
		name := fmt.Sprint("c", i)
		own := data{"cluster": name}
		w.done(w.client.CreateCluster(w.ctx, lab.Cluster{Namespace: w.namespace, Name: name, Labels: own, Kubeconfig: w.simulate(name).Kubeconfig()}))
		w.writeSource(name, setting("name", name))
		w.createSet(lab.NewResourceSet(name, reconcile, own, name))
		taken[name] = "taken"
	}
	w.awaitAllApplied()
	atStart := w.listsOfAllBindings(plane.Deployed)

	w.handOver(0, taken, "take", "--all")
	for name := range taken {
		w.awaitClusterUIDRecorded(name)
	}
	afterTaking := w.listsOfAllBindings(plane.Deployed)
	for name := range taken {
		w.deleteSet(name, metav1.DeletePropagationBackground)
	}
	afterDeleting := w.listsOfAllBindings(plane.Deployed)

	for step, lists := range map[string]int{
		"the take command":      w.listsOfAllBindings(plane.Tether),
		"starting on the sets":  afterTaking - atStart,
		"deleting them in turn": afterDeleting - afterTaking,
	} {
		if lists > 1 {
			t.Errorf("with %d sets, %s listed every binding %d times", count, step, lists)
		}
	}
}
