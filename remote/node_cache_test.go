package remote

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tether/tether/kube"
)

var prodKey = kube.Key{Namespace: "fleet", Name: "prod"}

func names(nodes []*corev1.Node) []string {
	var all []string
	for _, node := range nodes {
		all = append(all, node.Name)
	}
	return all
}

func labelled(node *corev1.Node, value string) *corev1.Node {
	node = node.DeepCopy()
	metav1.SetMetaDataLabel(&node.ObjectMeta, "role", value)
	return node
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAllUsersShareOneWatchUntilTheLastLeaves(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.workload.put(newNode("a", "id"))
		var wakeUps atomic.Int32
		first := NewNodes(f.pool, func(kube.Key) { wakeUps.Add(1) })
		second := NewNodes(f.pool, func(kube.Key) {})
		f.nodes(f.prod, "workers")
		for _, own := range []*Nodes{first, second} {
			view, err := own.View(t.Context(), f.prod, "workers")
			if err != nil || view.ByName["a"] == nil {
				t.Fatalf("got %v and %v, want the Node at once", view, err)
			}
		}
		f.workload.put(newNode("b", "other"))
		synctest.Wait()

		// All three use the same name, and none may end another's interest.
		first.Stop()
		f.pool.Nodes().Leave(prodKey, "workers")
		f.workload.put(newNode("c", "third"))
		time.Sleep(time.Minute)
		view, err := second.View(t.Context(), f.prod, "workers")
		if err != nil || len(view.ByName) != 3 {
			t.Errorf("the last user got %v and %v, want 3 Nodes", view, err)
		}
		lists := f.workload.count(listingNodes)
		watches := f.workload.count(watchingNodes)
		if lists != 1 || watches != 1 {
			t.Errorf("got %d lists and %d watches, want one of each", lists, watches)
		}
		if wakeUps.Load() != 1 {
			t.Errorf("got %d wake-ups, want one for the Node that came before Stop", wakeUps.Load())
		}

		second.Leave(prodKey, "workers")
		time.Sleep(idleTimeout)
		if f.openConnections() != 0 {
			t.Error("the connection outlasts the last user")
		}
	})
}

func TestNodesAreFoundByProviderID(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.workload.put(newNode("upper", "azure:///VM-1"))
		f.workload.put(newNode("twin-b", "azure:///vm-1"))
		f.workload.put(newNode("twin-a", "azure:///vm-1"))
		f.workload.put(newNode("new", ""))
		nodes := f.nodes(f.prod, "pool")
		for _, test := range []struct {
			name, id               string
			wantExact, wantAnyCase []string
		}{
			{name: "one match", id: "azure:///VM-1", wantExact: []string{"upper"}, wantAnyCase: []string{"twin-a", "twin-b", "upper"}},
			{name: "two matches", id: "azure:///vm-1", wantExact: []string{"twin-a", "twin-b"}, wantAnyCase: []string{"twin-a", "twin-b", "upper"}},
			{name: "another case only", id: "AZURE:///vm-1", wantAnyCase: []string{"twin-a", "twin-b", "upper"}},
			{name: "an unknown ID", id: "azure:///vm-2"},
			{name: "an empty ID"},
		} {
			exact := names(nodes.ByProviderID(test.id))
			anyCase := names(nodes.ByProviderIDIgnoringCase(test.id))
			if !slices.Equal(exact, test.wantExact) || !slices.Equal(anyCase, test.wantAnyCase) {
				t.Errorf("%s: got %v, and %v ignoring case", test.name, exact, anyCase)
			}
		}
	})
}

func TestAListIsPagedAndAWatchIsResumed(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		for i := range 250 {
			f.workload.put(newNode(fmt.Sprint("node-", i), ""))
		}
		nodes := f.nodes(f.prod, "pool")
		time.Sleep(time.Hour)
		f.workload.remove("node-0")
		synctest.Wait()
		lists := f.workload.count(listingNodes)
		watches := f.workload.count(watchingNodes)
		if len(nodes.List()) != 249 || lists != 3 || watches < 6 {
			t.Errorf("got %d Nodes from %d pages and %d watches, want 249 from 3 and at least 6", len(nodes.List()), lists, watches)
		}
	})
}

func TestWakeUpsNameTheNode(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		setReady := func(status corev1.ConditionStatus) {
			node := f.workload.node("a")
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastHeartbeatTime: metav1.Now()}}
			f.workload.put(node)
		}
		wholeCluster := NodeChange{Cluster: prodKey}
		nodeA := NodeChange{Cluster: prodKey, Name: "a", ProviderID: "id"}
		withoutID := NodeChange{Cluster: prodKey, Name: "a"}
		for _, step := range []struct {
			name string
			do   func()
			want []NodeChange
		}{
			{name: "the first list", do: func() { f.nodes(f.prod, "pool") }, want: []NodeChange{wholeCluster}},
			{name: "a new Node", do: func() { f.workload.put(newNode("a", "")) }, want: []NodeChange{withoutID}},
			{name: "its providerID", do: func() { f.workload.put(newNode("a", "id")) }, want: []NodeChange{withoutID, nodeA}},
			{name: "a condition", do: func() { setReady(corev1.ConditionTrue) }, want: []NodeChange{nodeA}},
			{name: "a heartbeat", do: func() { setReady(corev1.ConditionTrue) }},
			{name: "a deletion", do: func() { f.workload.remove("a") }, want: []NodeChange{nodeA}},
			{name: "a cut, and the next list", do: func() { f.workload.setDown(false) }, want: []NodeChange{wholeCluster, wholeCluster}},
		} {
			time.Sleep(10 * time.Second)
			step.do()
			if got := f.takeNodeChanges(); !slices.Equal(got, step.want) {
				t.Errorf("%s: got %v, want %v", step.name, got, step.want)
			}
		}
	})
}

func TestWritesShowAtOnceAndOlderEventsDoNotUndoThem(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.workload.put(newNode("a", "id"))
		writer := f.nodes(f.prod, "writer")
		reader := f.nodes(f.prod, "reader")
		f.takeNodeChanges()
		f.workload.pauseWatches()

		for _, value := range []string{"1", "2", "3"} {
			must(t, writer.Patch(t.Context(), writer.Get("a"), labelled(writer.Get("a"), value)))
		}
		f.workload.sendEvents(1)
		if changes := f.takeNodeChanges(); len(changes) != 3 {
			t.Errorf("three patches announced %v", changes)
		}
		if got := reader.ByProviderID("id")[0].Labels["role"]; got != "3" {
			t.Errorf("the reader sees patch %q, want 3", got)
		}

		must(t, writer.Delete(t.Context(), writer.Get("a")))
		// The events still to come are two patches and the deletion.
		for range 3 {
			if reader.Get("a") != nil || len(reader.ByProviderID("id")) > 0 {
				t.Fatal("the deleted Node is in the cache")
			}
			f.workload.sendEvents(1)
			synctest.Wait()
		}

		successor := newNode("a", "id")
		successor.UID = "successor"
		f.workload.put(successor)
		f.workload.sendEvents(1)
		synctest.Wait()
		if reader.Get("a") == nil || reader.store.deleted.Len() > 0 {
			t.Errorf("the successor is %v, and deletions %v are remembered", reader.Get("a"), reader.store.deleted)
		}
	})
}

func TestADeletedNodeWithAFinalizerShowsAsTerminating(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		node := newNode("a", "id")
		node.Finalizers = []string{"example.com/hold"}
		f.workload.put(node)
		nodes := f.nodes(f.prod, "pool")
		f.workload.pauseWatches()
		must(t, nodes.Patch(t.Context(), nodes.Get("a"), labelled(nodes.Get("a"), "1")))
		must(t, nodes.Delete(t.Context(), nodes.Get("a")))
		f.workload.sendEvents(1) // The patch, from before the deletion.
		synctest.Wait()
		if got := nodes.Get("a"); got == nil || got.DeletionTimestamp == nil {
			t.Errorf("got %v, want it with a deletionTimestamp", got)
		}
	})
}

func TestAWriteDuringANewListIsNotLost(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.workload.put(newNode("patched", ""))
		f.workload.put(newNode("deleted", ""))
		old := f.nodes(f.prod, "pool")
		answer := make(chan struct{})
		f.workload.override(listingNodes, func(w http.ResponseWriter, r *http.Request) {
			page := f.workload.listPage(r)
			<-answer
			_ = json.NewEncoder(w).Encode(page)
		})
		f.workload.pauseWatches()
		f.workload.setDown(false)
		time.Sleep(time.Second)

		must(t, old.Patch(t.Context(), old.Get("patched"), labelled(old.Get("patched"), "worker")))
		must(t, old.Delete(t.Context(), old.Get("deleted")))
		close(answer)
		nodes := f.nodes(f.prod, "pool")
		if nodes.Get("deleted") != nil || nodes.Get("patched").Labels["role"] != "worker" {
			t.Errorf("the cache has %v", nodes.List())
		}
	})
}

func TestAPatchRemovesOnlyWhatItMeansTo(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		node := newNode("a", "id")
		node.Annotations = map[string]string{"cluster.x-k8s.io/machine": "m", "example.com/other": "kept"}
		node.Status.Images = []corev1.ContainerImage{{Names: []string{"pause"}}}
		f.workload.put(node)
		nodes := f.nodes(f.prod, "pool")
		after := nodes.Get("a").DeepCopy()
		if len(after.Status.Images) > 0 {
			t.Error("the cache keeps the images")
		}
		delete(after.Annotations, "cluster.x-k8s.io/machine")
		must(t, nodes.Patch(t.Context(), nodes.Get("a"), after))
		if got := f.workload.node("a"); len(got.Annotations) != 1 || len(got.Status.Images) != 1 {
			t.Errorf("the cluster has %v", got)
		}
	})
}

func TestNoWriteUsesAReplacedKubeconfig(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.workload.put(newNode("a", "id"))
		nodes := f.nodes(f.prod, "pool")
		f.connect(f.prod) // This holder keeps the old sockets open.
		f.setToken(f.prod, "second")
		synctest.Wait()
		patchErr := nodes.Patch(t.Context(), nodes.Get("a"), labelled(nodes.Get("a"), "worker"))
		deleteErr := nodes.Delete(t.Context(), nodes.Get("a"))
		if patchErr == nil || deleteErr == nil || f.workload.count(writingNode) > 0 {
			t.Errorf("got %v and %v after %d writes, want two errors and none", patchErr, deleteErr, f.workload.count(writingNode))
		}
	})
}

func TestOnlyAddOnsWaitForTheClusterToBeReady(t *testing.T) {
	for _, test := range []struct {
		name, request string
		handler       http.HandlerFunc
	}{
		{name: "no Service", request: getService, handler: http.NotFound},
		{name: "Services are not served", request: getService, handler: answerCode(http.StatusInternalServerError)},
		{name: "reading kube-system fails", request: getNamespace, handler: answerCode(http.StatusInternalServerError)},
	} {
		t.Run(test.name, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				f.workload.override(test.request, test.handler)
				f.nodes(f.prod, "pool")
				for range 10 {
					_ = f.dialError(f.prod)
					time.Sleep(idleTimeout)
				}
				f.nodes(f.prod, "pool")
				if lists := f.workload.count(listingNodes); lists != 1 {
					t.Errorf("the Nodes were listed %d times, want once", lists)
				}
			})
		})
	}
}

func TestAnAddOnsTimeoutEndsTheWatchOnlyIfTheClusterIsGone(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.nodes(f.prod, "pool")
		f.workload.override(otherRequest, hang)
		timeOut := func() {
			connection := f.connect(f.prod)
			defer connection.Release()
			if err := connection.Client.Get().AbsPath("/object").Do(t.Context()).Error(); !Broken(err) {
				t.Fatalf("got %v, want a timeout", err)
			}
			connection.Retire()
		}

		timeOut()
		f.connect(f.prod).Release()
		f.nodes(f.prod, "pool")
		lists := f.workload.count(listingNodes)
		watches := f.workload.count(watchingNodes)
		checks := f.workload.count(getService)
		if lists != 1 || watches != 1 || checks != 2 {
			t.Errorf("got %d lists, %d watches and %d checks, want 1, 1 and 2", lists, watches, checks)
		}

		f.workload.override(getService, hang)
		timeOut()
		_ = f.dialError(f.prod)
		if _, err := f.view(f.prod, "pool"); err == nil {
			t.Error("the Nodes of a cluster that does not answer count as known")
		}
	})
}

func TestNodesThatCannotBeWatchedAreReportedLoggedAndRecover(t *testing.T) {
	for _, test := range []struct {
		name, request string
		handler       http.HandlerFunc
		wantCause     string
	}{
		{name: "the list times out", request: listingNodes, handler: hang, wantCause: "no answer in time"},
		{name: "the list is forbidden", request: listingNodes, handler: answerCode(http.StatusForbidden), wantCause: "403"},
		{name: "the watch gets no answer", request: watchingNodes, handler: hang, wantCause: "no answer in time"},
		{name: "the watch is forbidden", request: watchingNodes, handler: answerCode(http.StatusForbidden), wantCause: "403"},
		{name: "the watch ends at once", request: watchingNodes, handler: answerCode(http.StatusOK), wantCause: errWatchCutOff.Error()},
		{name: "the dial is refused", request: getService, handler: answerCode(http.StatusUnauthorized), wantCause: "401"},
	} {
		t.Run(test.name, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				f.workload.override(test.request, test.handler)
				_, _ = f.view(f.prod, "pool")
				for range 30 {
					time.Sleep(20 * time.Second)
					_, err := f.view(f.prod, "pool")
					if !strings.Contains(fmt.Sprint(errors.Unwrap(err)), test.wantCause) {
						t.Fatalf("got %v, want the cause %q", err, test.wantCause)
					}
				}
				if log := f.log.String(); !strings.Contains(log, test.wantCause) || !strings.Contains(log, "fleet/prod") {
					t.Errorf("the log lacks the cause or the cluster:\n%s", log)
				}
				if attempts := f.workload.count(test.request); attempts > 40 {
					t.Errorf("%d attempts in ten minutes, want a backoff", attempts)
				}
				if len(f.takeNodeChanges()) == 0 {
					t.Error("the subscriber was not told of the failure")
				}

				f.workload.override(test.request, nil)
				time.Sleep(time.Minute)
				if len(f.takeNodeChanges()) == 0 {
					t.Error("the subscriber was not told of the recovery")
				}
				f.nodes(f.prod, "pool")
			})
		})
	}
}

func TestTheCacheAgreesWithTheClusterAfterRandomChanges(t *testing.T) {
	ids := []string{"", "vm-1", "VM-1", "vm-2"}
	for seed := range uint64(20) {
		withPool(t, func(t *testing.T, f *fixture) {
			random := rand.New(rand.NewPCG(seed, 0))
			nodes := f.nodes(f.prod, "pool")
			f.workload.pauseWatches()
			unsent := 0
			for step := range 100 {
				name := fmt.Sprint("node-", random.IntN(4))
				live := f.workload.node(name)
				cached := nodes.Get(name)
				upToDate := live != nil && cached != nil && live.ResourceVersion == cached.ResourceVersion
				action := random.IntN(4)
				switch {
				case live == nil:
					node := newNode(name, ids[random.IntN(len(ids))])
					node.UID = types.UID(fmt.Sprint(step))
					f.workload.put(node)
				case action == 0 && upToDate:
					must(t, nodes.Patch(t.Context(), cached, labelled(cached, fmt.Sprint(step))))
				case action == 1 && upToDate:
					must(t, nodes.Delete(t.Context(), cached))
				case action == 2:
					f.workload.remove(name)
				default:
					f.workload.put(labelled(live, fmt.Sprint(step)))
				}
				unsent++
				sent := random.IntN(unsent + 1)
				f.workload.sendEvents(sent)
				unsent -= sent
				synctest.Wait()
			}
			f.workload.sendEvents(unsent)
			synctest.Wait()

			wantByID := map[string][]string{}
			for i := range 4 {
				name := fmt.Sprint("node-", i)
				live := f.workload.node(name)
				cached := nodes.Get(name)
				if (live == nil) != (cached == nil) || live != nil && live.ResourceVersion != cached.ResourceVersion {
					t.Fatalf("seed %d: the cluster has %v, and the cache %v", seed, live, cached)
				}
				if live != nil {
					wantByID[live.Spec.ProviderID] = append(wantByID[live.Spec.ProviderID], name)
				}
			}
			for _, id := range ids[1:] {
				if got := names(nodes.ByProviderID(id)); !slices.Equal(got, wantByID[id]) {
					t.Errorf("seed %d: %s is on %v, want %v", seed, id, got, wantByID[id])
				}
			}
		})
	}
}
