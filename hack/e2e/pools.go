package e2e

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/hack/internal/proxy"
)

const poolQueue = "machinepool"

type pool = clusterv1.MachinePool

// A poolKind is the provider objects of a pool.
type poolKind struct {
	infra, config provider.Kind
	spec          provider.Spec
}

var (
	plainPool        = poolKind{provider.MachinePool, provider.Config, provider.Spec{}}
	poolWithMachines = poolKind{provider.MachinePool, provider.Config, provider.Spec{WithMachines: true}}
	// heldPool gets no help from the provider, so that a test can play it.
	heldPool = poolKind{provider.MachinePool, provider.Config, provider.Spec{Held: true}}
)

func handOverPool(p *pool) {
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
		w.requeueStockPool(p)
		return lab.CheckRunning(p)
	})
}

// requeueStockPool has stock look again at a pool of its own whose counts lag behind
// its Machines. It does not watch those, and would wait for the next resync.
func (w *world) requeueStockPool(p *pool) {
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

// list plays the provider of a heldPool: it lists these instances, and makes their Nodes.
func (w *world) list(instances ...string) {
	w.Helper()
	var ids []string
	for _, instance := range instances {
		ids = append(ids, provider.InstanceID(w.namespace, instance))
		if node := provider.NewNode(ids[len(ids)-1]); gone(w.node(node.Name)) == nil {
			w.done(w.workload().client.CoreV1().Nodes().Create(w.ctx, node, metav1.CreateOptions{}))
		}
	}
	w.editProvided(provider.MachinePool, workers, func(infra *provider.Object) {
		infra.Spec.ProviderIDList = ids
		infra.Status.Replicas = new(int32(len(ids)))
		infra.Status.Ready = true
	})
}

func (w *world) deletePool(name string, propagation metav1.DeletionPropagation) {
	w.Helper()
	w.must(w.pools().Delete(w.ctx, name, metav1.DeleteOptions{PropagationPolicy: &propagation}))
	w.eventually(func() error { return gone(w.pools().Get(w.ctx, name)) })
}

func (w *world) expectNoPoolObjects() {
	w.Helper()
	for _, kind := range []provider.Kind{provider.MachinePool, provider.Config} {
		left, err := w.client.Provided(kind).List(w.ctx, w.namespace, metav1.ListOptions{})
		w.must(err)
		if len(left) > 0 {
			w.Errorf("%s %s is left", kind.Kind.Kind, left[0].Name)
		}
	}
}

// withPool runs a pool of one Node under --manage=all.
func (w *world) withPool(edits ...func(*pool)) *world {
	w.Helper()
	w.withWorkers().start("--manage=all")
	w.addPool(plainPool, 1, edits...)
	w.awaitRunning(workers)
	return w
}

// proxyWorkloadCluster puts a proxy between tether and the real Cluster.
func (w *world) proxyWorkloadCluster() *proxy.Proxy {
	w.Helper()
	config := w.workload().Config(plane.Tether)
	link, err := proxy.Start(config)
	w.must(err)
	w.Cleanup(link.Close)
	w.must(w.client.SetKubeconfig(w.ctx, w.namespace, realName, link.Kubeconfig(config.BearerToken)))
	return link
}

// withListedPool runs a heldPool of the instances a and b, whose cluster is behind a proxy.
func (w *world) withListedPool(edits ...func(*pool)) *proxy.Proxy {
	w.Helper()
	link := w.withWorkers().proxyWorkloadCluster()
	w.start("--manage=all")
	w.addPool(heldPool, 2, edits...)
	w.list("a", "b")
	w.awaitRunning(workers)
	return link
}

// awaitPoolMachineVersion waits for a pool's only Machine to take the version of its Node.
func (w *world) awaitPoolMachineVersion(version string) {
	w.Helper()
	w.eventually(func() error {
		if machines := w.machines(); len(machines) != 1 || machines[0].Spec.Version != version {
			return fmt.Errorf("want one Machine of %s, got %v", version, machines)
		}
		return nil
	})
}

// failRequestsFor answers every request for a resource, given by its plural, with an HTTP status code.
func failRequestsFor(resource string, code int) proxy.Rule {
	return func(request proxy.Request) proxy.Fault {
		if request.Concerns(resource) {
			return proxy.Fault{Code: code}
		}
		return proxy.Fault{}
	}
}
