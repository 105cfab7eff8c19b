package lifecycle

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/apitest"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

const (
	finalizer      = "example.com/worker"
	stockFinalizer = "example.com/stock"
	ownCondition   = "Stalled"
)

var must = apitest.Must

type pool = clusterv1.MachinePool

// A worker runs one MachinePool through the lifecycle, and counts what it is asked to do.
// Its cache shows only its own writes, and those made with edit.
type worker struct {
	t      *testing.T
	server *apitest.Server
	client *kube.Client[*pool]
	hooks  *Hooks[*pool]
	key    kube.Key

	runs, deletes int
	// busy makes Stop report work in flight, and makes Delete not finish.
	busy bool
}

func newWorker(t *testing.T, mode handover.Mode, initial annotations) *worker {
	t.Parallel()
	server := apitest.NewServer(t)
	server.Serve(kube.MachinePools.Kind, kube.MachinePools.Plural)
	api, err := kube.NewAPI(server.Config())
	must(t, err)
	w := &worker{t: t, server: server, client: kube.NewClient(api, kube.MachinePools), key: kube.Key{Namespace: "fleet", Name: "a"}}
	w.hooks = &Hooks[*pool]{
		Kind: "MachinePool", Store: kube.Shared(api, kube.MachinePools, nil), Mode: mode,
		Finalizer: finalizer, StockFinalizer: stockFinalizer,
		Run: func(ctx context.Context, r *Request[*pool]) (queue.Outcome, error) {
			w.runs++
			if err := r.Confirm(ctx); err != nil {
				return queue.Done(), err
			}
			return queue.Done(), r.EditStatus(ctx, func(p *pool) {
				meta.SetStatusCondition(&p.Status.Conditions, metav1.Condition{Type: ownCondition, Status: metav1.ConditionTrue})
			})
		},
		Delete: func(context.Context, *Request[*pool]) (bool, queue.Outcome, error) {
			w.deletes++
			return !w.busy, queue.Done(), nil
		},
		Stop:        func(kube.Key) bool { return !w.busy },
		ClearStatus: func(p *pool) { meta.RemoveStatusCondition(&p.Status.Conditions, ownCondition) },
	}
	_, err = w.client.Create(t.Context(), &pool{ObjectMeta: metav1.ObjectMeta{Namespace: w.key.Namespace, Name: w.key.Name, Annotations: initial}})
	must(t, err)
	go api.Run(t.Context())
	must(t, api.WaitForCaches(t.Context()))
	server.HoldWatches()
	return w
}

// reconcile returns how many writes it took.
func (w *worker) reconcile() int {
	w.t.Helper()
	isWrite := func(r apitest.Request) bool { return r.Method != http.MethodGet }
	before := len(w.server.Requests(isWrite))
	outcome, err := Reconcile(w.t.Context(), w.hooks, w.key)
	if err != nil || outcome != queue.Done() {
		w.t.Fatalf("the reconcile ended with %v, %v", outcome, err)
	}
	return len(w.server.Requests(isWrite)) - before
}

func (w *worker) live() *pool {
	live, err := w.client.Get(w.t.Context(), w.key)
	must(w.t, err)
	return live
}

func (w *worker) edit(change func(metav1.Object)) {
	_, err := w.hooks.Store.Edit(w.t.Context(), w.live(), func(p *pool) { change(p) })
	must(w.t, err)
}

func (w *worker) delete() {
	must(w.t, w.hooks.Store.Delete(w.t.Context(), w.live(), metav1.DeletePropagationBackground))
}

// expectConditions takes each condition as Type=Status, in any order.
func (w *worker) expectConditions(want ...string) {
	w.t.Helper()
	var got []string
	for _, condition := range w.live().Status.Conditions {
		got = append(got, condition.Type+"="+string(condition.Status))
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		w.t.Fatalf("the conditions are %v, want %v", got, want)
	}
}

func TestStocksObjectGetsNoWrite(t *testing.T) {
	w := newWorker(t, handover.OnlyHandedOver, nil)
	if writes := w.reconcile(); writes > 0 || w.runs > 0 {
		t.Errorf("there were %d writes and %d runs", writes, w.runs)
	}
}

func TestTheFinalizerStaysUntilDeleteHasFinished(t *testing.T) {
	w := newWorker(t, handover.OnlyHandedOver, handedOver)
	w.reconcile()
	if !slices.Contains(w.live().Finalizers, finalizer) {
		t.Fatal("Confirm did not add the finalizer")
	}
	w.expectConditions("Stalled=True") // Beside stock, the Paused condition is stock's.
	if writes := w.reconcile(); writes > 0 {
		t.Fatalf("a settled object got %d writes", writes)
	}

	w.delete()
	w.busy = true
	w.reconcile()
	if w.live() == nil {
		t.Fatal("the object went before its clean-up had finished")
	}
	w.busy = false
	w.reconcile()
	w.reconcile()
	if w.live() != nil || w.deletes != 2 {
		t.Errorf("after %d calls of Delete, want 2, the object is %v", w.deletes, w.live())
	}
}

func TestAnObjectWithStocksFinalizerGoesBackAfterDelete(t *testing.T) {
	w := newWorker(t, handover.OnlyHandedOver, handedOver)
	w.edit(func(obj metav1.Object) { obj.SetFinalizers([]string{stockFinalizer}) })
	w.reconcile()
	w.delete()
	w.reconcile()
	if live := w.live(); handover.IsHandedOver(live) || !slices.Equal(live.Finalizers, []string{stockFinalizer}) {
		t.Errorf("the object has the annotations %v and the finalizers %v", live.Annotations, live.Finalizers)
	}
}

func TestAPauseIsConfirmedOnlyOnceTheWorkHasStopped(t *testing.T) {
	w := newWorker(t, handover.OnlyHandedOver, handedOver)
	w.edit(handover.Pause)
	w.busy = true
	w.reconcile()
	w.expectConditions()

	w.busy = false
	w.reconcile()
	w.expectConditions("PausedByTether=True")
	if live := w.live(); w.runs > 0 || !handover.IsHandedOver(live) || !slices.Contains(live.Finalizers, finalizer) {
		t.Fatalf("after %d runs, the paused object is %+v", w.runs, live.ObjectMeta)
	}

	// The confirmation goes even if the worker writes no status.
	w.hooks.Run = func(context.Context, *Request[*pool]) (queue.Outcome, error) { return queue.Done(), nil }
	w.edit(handover.Resume)
	w.reconcile()
	w.expectConditions()
}

func TestWithoutStockTetherWritesThePausedCondition(t *testing.T) {
	w := newWorker(t, handover.All, nil)
	cluster := &clusterv1.Cluster{Spec: clusterv1.ClusterSpec{Paused: new(true)}}
	w.hooks.Cluster = func(*pool) *clusterv1.Cluster { return cluster }
	w.reconcile()
	w.expectConditions("Paused=True")

	cluster.Spec.Paused = nil
	w.reconcile()
	w.expectConditions("Paused=False", "Stalled=True")

	w.edit(handover.Pause)
	w.reconcile()
	w.expectConditions("Paused=True", "PausedByTether=True", "Stalled=True")
	if w.runs != 1 {
		t.Errorf("there were %d runs, want 1", w.runs)
	}
}

func TestAReleaseWaitsForTheWorkerAndLeavesNothingBehind(t *testing.T) {
	w := newWorker(t, handover.OnlyHandedOver, handedOver)
	ready := false
	w.hooks.ReadyToRelease = func(context.Context, *Request[*pool]) (bool, error) { return ready, nil }
	w.reconcile()
	w.edit(handover.Pause)
	w.reconcile()
	w.edit(func(obj metav1.Object) { handover.RequestRelease(obj, true) })

	if writes := w.reconcile(); writes > 0 {
		t.Fatal("the object was written before the worker was ready")
	}
	ready = true
	w.busy = true
	if writes := w.reconcile(); writes > 0 {
		t.Fatal("the object was written while work was in flight")
	}
	w.busy = false
	w.reconcile()
	w.expectConditions()
	if left := w.live().Annotations; len(left) > 0 {
		t.Errorf("the annotations %v are left", left)
	}
}

func TestRemovingTheHandOverClearsOnlyTethersConditions(t *testing.T) {
	w := newWorker(t, handover.OnlyHandedOver, handedOver)
	w.reconcile()
	w.edit(func(obj metav1.Object) {
		obj.SetAnnotations(annotations{handover.ReleasingAnnotation: "true"})
		meta.SetStatusCondition(&obj.(*pool).Status.Conditions, metav1.Condition{Type: "Available", Status: metav1.ConditionTrue})
	})
	w.reconcile()
	w.expectConditions("Available=True")
	if left := w.live().Annotations; len(left) > 0 {
		t.Errorf("the annotations %v are left", left)
	}
}

func TestALostRaceIsRequeuedAndIsNoError(t *testing.T) {
	w := newWorker(t, handover.OnlyHandedOver, handedOver)
	_, err := w.client.Edit(t.Context(), w.live(), func(p *pool) { handover.Pause(p) })
	must(t, err)

	outcome, err := Reconcile(t.Context(), w.hooks, w.key)
	if err != nil || outcome == queue.Done() {
		t.Fatalf("a reconcile from a stale cache ended with %v, %v", outcome, err)
	}
	w.reconcile()
	w.expectConditions("PausedByTether=True")

	failure := errors.New("refused")
	if _, err := RequeueLostRace(queue.Done(), failure); !errors.Is(err, failure) {
		t.Errorf("another error became %v", err)
	}
}

func TestAnAuxiliaryWorkerLeavesNoTraceOfTheLifecycle(t *testing.T) {
	w := newWorker(t, handover.All, releasing)
	w.hooks.Auxiliary = true
	w.reconcile()
	w.expectConditions("Stalled=True")
	if live := w.live(); len(live.Finalizers) > 0 || !maps.Equal(live.Annotations, releasing) {
		t.Fatalf("the object is %+v", live.ObjectMeta)
	}

	w.edit(handover.Pause)
	if writes := w.reconcile(); writes > 0 || w.runs != 1 {
		t.Errorf("a paused object got %d writes, after %d runs", writes, w.runs)
	}
}
