package remote

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestAKubeconfigWithTheSameVersionIsFetchedInANewEpoch(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.connect(f.prod).Release()
		f.mu.Lock()
		f.version--
		f.epoch++
		f.mu.Unlock()
		f.setToken(f.prod, "restored")
		synctest.Wait()
		if token := f.connect(f.prod).Identity; token != "restored" {
			t.Errorf("connected with the token %q", token)
		}
	})
}

func TestNodesFollowARestoreOfTheWorkloadCluster(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.workload.put(newNode("patched", "saved"))
		f.workload.put(newNode("deleted", "saved"))
		nodes := f.nodes(f.prod, "pool")
		f.workload.pauseWatches()
		patched := nodes.Get("patched").DeepCopy()
		patched.Spec.ProviderID = "discarded"
		if err := nodes.Patch(t.Context(), nodes.Get("patched"), patched); err != nil {
			t.Fatal(err)
		}
		if err := nodes.Delete(t.Context(), nodes.Get("deleted")); err != nil {
			t.Fatal(err)
		}

		f.workload.setDown(true)
		f.workload.mu.Lock()
		f.workload.events = f.workload.events[:2]
		f.workload.nodes = map[string]*corev1.Node{"patched": f.workload.events[0].Object, "deleted": f.workload.events[1].Object}
		f.workload.paused = false
		f.workload.mu.Unlock()
		f.workload.setDown(false)
		time.Sleep(time.Second)

		nodes = f.nodes(f.prod, "pool")
		if saved := nodes.ByProviderID("saved"); len(saved) != 2 {
			t.Errorf("got %d Nodes as they were saved, want 2", len(saved))
		}
		f.workload.put(newNode("patched", "edited"))
		synctest.Wait()
		if got := nodes.Get("patched").Spec.ProviderID; got != "edited" {
			t.Errorf("after an edit with the version of the discarded patch, got %q", got)
		}
	})
}
