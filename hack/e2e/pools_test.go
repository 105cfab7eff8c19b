package e2e

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/provider"
)

const poolQueue = "machinepool"

type pool = clusterv1.MachinePool

// A poolKind is the provider objects of a pool.
type poolKind struct {
	infra, config provider.Kind
	spec          provider.Spec
}

var (
	plainPool = poolKind{provider.MachinePool, provider.Config, provider.Spec{}}
	// heldPool gets no help from the provider, so that a test can play it.
	heldPool = poolKind{provider.MachinePool, provider.Config, provider.Spec{Held: true}}
)

func tethersPool(p *pool) {
	metav1.SetMetaDataAnnotation(&p.ObjectMeta, clusterv1.PausedAnnotation, "tether")
}

func (w *world) pools() lab.Resource[*pool, *clusterv1.MachinePoolList] {
	return w.client.Pools(w.namespace)
}

func (w *world) addPool(kind poolKind, replicas int32, edits ...func(*pool)) {
	w.Helper()
	w.done(w.client.CreateProvided(w.ctx, kind.config, w.namespace, workers, provider.Spec{}))
	w.done(w.client.CreateProvided(w.ctx, kind.infra, w.namespace, workers, kind.spec))
	p := lab.NewPool(workers, realName, kind.infra, kind.config, replicas)
	for _, edit := range edits {
		edit(p)
	}
	w.done(w.pools().Create(w.ctx, p))
}

func (w *world) getPool(name string) *pool {
	w.Helper()
	p, err := w.pools().Get(w.ctx, name)
	w.must(err)
	return p
}

func (w *world) editPool(edit func(*pool)) {
	w.Helper()
	w.done(w.pools().Update(w.ctx, workers, edit))
}

func (w *world) awaitPool(name string, check func(*pool) error) (p *pool) {
	w.Helper()
	w.eventually(func() error {
		p = w.getPool(name)
		return check(p)
	})
	return p
}

func (w *world) awaitRunning(name string) *pool {
	w.Helper()
	return w.awaitPool(name, func(p *pool) error {
		w.remindStock(p)
		return lab.CheckRunning(p)
	})
}

// remindStock has stock look again at a pool of its own whose counts lag behind
// its Machines. It does not watch those, and would wait for the next resync.
func (w *world) remindStock(p *pool) {
	w.Helper()
	if w.server != withStock || metav1.HasAnnotation(p.ObjectMeta, clusterv1.PausedAnnotation) {
		return
	}
	machines := slices.DeleteFunc(w.machines(), func(m clusterv1.Machine) bool { return !metav1.IsControlledBy(&m, p) })
	lags := func(count *int32, condition string) bool {
		having := slices.DeleteFunc(slices.Clone(machines), func(m clusterv1.Machine) bool {
			return !meta.IsStatusConditionTrue(m.Status.Conditions, condition)
		})
		return len(machines) > 0 && int(ptr.Deref(count, 0)) != len(having)
	}
	if s := p.Status; lags(s.ReadyReplicas, clusterv1.MachineReadyCondition) ||
		lags(s.AvailableReplicas, clusterv1.MachineAvailableCondition) || lags(s.UpToDateReplicas, clusterv1.MachineUpToDateCondition) {
		w.done(w.pools().Update(w.ctx, p.Name, func(p *pool) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, "reminder", "") }))
		w.done(w.pools().Update(w.ctx, p.Name, func(p *pool) { delete(p.Annotations, "reminder") }))
	}
}

func (w *world) awaitPoolCondition(conditionType string, status metav1.ConditionStatus, parts ...string) *pool {
	w.Helper()
	return w.awaitPool(workers, func(p *pool) error { return checkCondition(p.Status.Conditions, conditionType, status, parts...) })
}

func counts(ready, available int32) func(*pool) error {
	return func(p *pool) error {
		if s := p.Status; ptr.Deref(s.ReadyReplicas, -1) != ready || ptr.Deref(s.AvailableReplicas, -1) != available {
			return fmt.Errorf("want %d ready and %d available, got %d and %d", ready, available, ptr.Deref(s.ReadyReplicas, -1), ptr.Deref(s.AvailableReplicas, -1))
		}
		return nil
	}
}

func (w *world) node(name string) (*corev1.Node, error) {
	return workload.client.CoreV1().Nodes().Get(w.ctx, name, metav1.GetOptions{})
}

// nodes are those of the world's provider.
func (w *world) nodes() []corev1.Node {
	w.Helper()
	list, err := workload.client.CoreV1().Nodes().List(w.ctx, metav1.ListOptions{})
	w.must(err)
	prefix := provider.InstanceID(w.namespace, "")
	return slices.DeleteFunc(list.Items, func(node corev1.Node) bool { return !strings.HasPrefix(node.Spec.ProviderID, prefix) })
}

func (w *world) awaitNodes(count int) {
	w.Helper()
	w.eventually(func() error {
		if nodes := w.nodes(); len(nodes) != count {
			return fmt.Errorf("there are %d Nodes, want %d", len(nodes), count)
		}
		return nil
	})
}

// list plays the provider of a heldPool: it lists these instances, and makes their Nodes.
func (w *world) list(instances ...string) {
	w.Helper()
	var ids []string
	for _, instance := range instances {
		ids = append(ids, provider.InstanceID(w.namespace, instance))
		if node := provider.NewNode(ids[len(ids)-1]); gone(w.node(node.Name)) == nil {
			w.done(workload.client.CoreV1().Nodes().Create(w.ctx, node, metav1.CreateOptions{}))
		}
	}
	w.editProvided(provider.MachinePool, workers, func(infra *provider.Object) {
		infra.Spec.ProviderIDList, infra.Status.Replicas, infra.Status.Ready = ids, new(int32(len(ids))), true
	})
}

func (w *world) deletePool(name string, propagation metav1.DeletionPropagation) {
	w.Helper()
	w.must(w.pools().Delete(w.ctx, name, metav1.DeleteOptions{PropagationPolicy: &propagation}))
	w.eventually(func() error { return gone(w.pools().Get(w.ctx, name)) })
}
