package ownership

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/lifecycle"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// newObjectGrace is how long stock gets to reach a new object, since it may have a
// whole fleet of them in its queue.
const newObjectGrace = 15 * time.Second

// ownWorkerGrace is how long a missing reference is left to the object's own worker.
// That worker may never add it, as when it waits for a stock manager that is down.
const ownWorkerGrace = time.Minute

var faultsThatTheWorkerRepairs = []Fault{MissingOwner, OldVersion, UnservedVersion}

func (w *Worker) reconcile(ctx context.Context, key objectID) (queue.Outcome, error) {
	if key.namespace == "" {
		for _, root := range w.rootsUsingKind(ctx, key.kind) {
			w.enqueue(root)
		}
		return queue.Done(), nil
	}
	root := w.get(key)
	if root == nil || w.config.OtherWorkers != nil && w.config.OtherWorkers.Mode.FiltersOut(root) {
		w.deferredSince.Delete(key)
		return queue.Done(), nil
	}
	children, related := w.collect(ctx, root)
	if slices.ContainsFunc(children, awaitsFirstReconcile) {
		return queue.After(reconcileDelay), nil
	}

	g := newGraph(w.versions, slices.Concat([]*object{root}, children, related)...)
	var all [][]Finding
	for _, child := range children {
		all = append(all, slices.DeleteFunc(g.audit(child, nil), func(f Finding) bool { return !shouldRepair(f) }))
	}
	deferred := func(f Finding) bool { return belongsToOwnWorker(g, f, w.hasRunningWorker) }
	graceLeft := w.graceLeft(key, slices.ContainsFunc(slices.Concat(all...), deferred))

	var failures, lostRaces []error
	for i, child := range children {
		findings := all[i]
		if graceLeft > 0 {
			findings = slices.DeleteFunc(findings, deferred)
		}
		for _, err := range []error{w.repair(ctx, findings), w.upgradeSpecReferences(ctx, g, child)} {
			if guard.IsLostRace(err) {
				lostRaces = append(lostRaces, err)
			} else if err != nil {
				failures = append(failures, err)
			}
		}
	}
	if len(failures) > 0 {
		return queue.Done(), errors.Join(failures...)
	}
	outcome := queue.Done()
	if graceLeft > 0 {
		outcome = queue.After(graceLeft)
	}
	return lifecycle.RequeueLostRace(outcome, errors.Join(lostRaces...))
}

// graceLeft returns how much longer a root's deferred findings are left to other workers.
func (w *Worker) graceLeft(root objectID, hasDeferredFindings bool) time.Duration {
	if !hasDeferredFindings {
		w.deferredSince.Delete(root)
		return 0
	}
	since, _ := w.deferredSince.LoadOrStore(root, time.Now())
	return ownWorkerGrace - time.Since(since.(time.Time))
}

// rootsUsingKind returns the roots that a change to a kind's CRD or watch concerns.
func (w *Worker) rootsUsingKind(ctx context.Context, kind schema.GroupKind) (roots []objectID) {
	if w.stores[kind] != nil {
		return w.allRoots() // Anything may be owned by one of Cluster API's own kinds.
	}
	isOfKind := func(reference specReference) bool { return reference.to.kind == kind }
	for _, referringKind := range referringKinds {
		store := w.stores[referringKind]
		for _, key := range store.keys() {
			if obj := store.get(key); obj != nil && slices.ContainsFunc(obj.references, isOfKind) {
				roots = append(roots, rootOf(obj))
			}
		}
	}
	if objects, watched := w.topologyPoolObjects(ctx, kind); watched {
		for _, key := range objects.Keys() {
			if cluster, found := clusterOfPoolObject(kind, objects.Get(key)); found {
				roots = append(roots, cluster)
			}
		}
	}
	return roots
}

// awaitsFirstReconcile is true of a new object that no controller has given its finalizer yet.
func awaitsFirstReconcile(obj *object) bool {
	expectsFinalizer := finalizers[obj.kind] != "" && obj.kind != machineSetKind
	return expectsFinalizer && len(obj.Finalizers) == 0 && time.Since(obj.CreationTimestamp.Time).Abs() < newObjectGrace
}

// hasRunningWorker reports whether another of tether's workers runs obj.
func (w *Worker) hasRunningWorker(obj *object) bool {
	others := w.config.OtherWorkers
	if others == nil || !slices.Contains(others.Kinds, obj.kind) {
		return false
	}
	return lifecycle.Decide(lifecycle.Facts{Mode: others.Mode, Object: obj}) == lifecycle.Run
}

// shouldRepair decides whether a finding is one that the worker repairs.
func shouldRepair(f Finding) bool {
	if f.Fault == MissingOwner && f.child.DeletionTimestamp != nil {
		return false
	}
	return f.Repairable && !f.Paused && slices.Contains(faultsThatTheWorkerRepairs, f.Fault)
}

// belongsToOwnWorker reports whether another worker is about to repair a finding. An
// object's own worker adds its owners, adopts its children, and owns what its spec
// names. If this worker did too, one of every two patches would conflict.
func belongsToOwnWorker(g *graph, f Finding, hasRunningWorker func(*object) bool) bool {
	candidates := append([]*object{f.child, f.owner}, g.referrers(f.child, deploymentKind, poolKind)...)
	return f.Fault == MissingOwner && slices.ContainsFunc(candidates, hasRunningWorker)
}

// repair makes one write for the findings of one object.
func (w *Worker) repair(ctx context.Context, findings []Finding) error {
	if len(findings) == 0 {
		return nil
	}
	child := findings[0].child
	if isSource, err := w.confirmSourceType(ctx, child); !isSource {
		return err
	}
	if err := repair(ctx, w.config.API, w.versions, findings, w.edit); err != nil {
		return fmt.Errorf("repairing the owner references of %s: %w", child.id(), err)
	}
	for _, f := range findings {
		w.repairs.WithLabelValues(string(f.Fault)).Inc()
		klog.FromContext(ctx).Info("Repaired an owner reference", "object", child.id().String(), "fault", f.Fault, "detail", f.Detail)
	}
	return nil
}

// confirmSourceType is false for a Secret without the resource-set type: naming one in
// a set must not be a way to get it deleted. The server can select by type, so the
// Secret's body is not read.
func (w *Worker) confirmSourceType(ctx context.Context, obj *object) (bool, error) {
	if obj.kind != secretKind {
		return true, nil
	}
	selector := fields.Set{"metadata.name": obj.Name, "type": string(addonsv1.ClusterResourceSetSecretType)}
	found, err := kube.NewClient(w.config.API, kube.Secrets.Metadata()).List(ctx, obj.Namespace, metav1.ListOptions{FieldSelector: selector.String()})
	return err == nil && len(found) == 1 && found[0].UID == obj.UID, err
}

// edit is the worker's metadataEditor.
func (w *Worker) edit(ctx context.Context, obj *object, change func(metav1.Object)) error {
	if store := w.stores[obj.kind]; store != nil {
		return store.edit(ctx, kube.KeyOf(obj), change)
	}
	// collect has started a watch that holds obj, and this selector never narrows one.
	objects, err := w.providers.KindMatching(ctx, obj.kind, clusterv1.ClusterTopologyMachinePoolNameLabel)
	if err != nil {
		return err
	}
	return editInStore(ctx, objects.Store, kube.KeyOf(obj), change)
}

// collect returns the objects whose references a reconcile of root repairs, and the
// related ones that the rules need to see. Some of the latter may be nil.
func (w *Worker) collect(ctx context.Context, root *object) (children, related []*object) {
	switch root.kind {
	case bindingKind:
		for _, reference := range root.references {
			related = append(related, w.get(reference.to))
		}
		return []*object{root}, append(related, w.get(clusterID(root)))
	case resourceSetKind:
		return w.collectForResourceSet(root)
	}
	return w.collectForCluster(ctx, root)
}

func (w *Worker) collectForResourceSet(set *object) (sources, related []*object) {
	for _, reference := range set.references {
		if source := w.get(reference.to); source != nil {
			sources = append(sources, source)
		}
		for _, other := range w.stores[resourceSetKind].byReference(set.Namespace, referenceKey(reference.to)) {
			if handover.KeepsSources(other) {
				related = append(related, other)
			}
		}
	}
	// The rules only ask whether any Cluster matches.
	for _, cluster := range w.stores[clusterKind].inNamespace(set.Namespace) {
		if cluster.DeletionTimestamp == nil && set.selects(cluster) {
			return sources, append(related, cluster)
		}
	}
	return sources, related
}

func (w *Worker) collectForCluster(ctx context.Context, cluster *object) (children, related []*object) {
	for _, kind := range []schema.GroupKind{deploymentKind, machineSetKind, poolKind} {
		children = append(children, w.stores[kind].byCluster(cluster.Namespace, cluster.Name)...)
	}

	providerObjects := map[objectID]*object{}
	add := func(kind schema.GroupKind, obj *caches.ProviderObject) {
		if obj != nil {
			providerObjects[objectID{kind, obj.Namespace, obj.Name}] = objectFromMetadata(kind, &obj.ObjectMeta)
		}
	}
	for _, parent := range children {
		for _, reference := range parent.references {
			// A kind that cannot be read is for the parent's own controller to report.
			if objects, err := w.providers.Kind(ctx, reference.to.kind); err == nil {
				add(reference.to.kind, objects.Get(reference.to.key()))
			}
			// A pool of another Cluster may name the same object, which is then ambiguous.
			if parent.kind == poolKind {
				related = append(related, w.stores[poolKind].byReference(cluster.Namespace, referenceKey(reference.to))...)
			}
		}
	}
	for _, kind := range w.config.Definitions.Contracted() {
		objects, watched := w.topologyPoolObjects(ctx, kind)
		if !watched {
			continue
		}
		for _, obj := range objects.Lookup(cluster.Namespace, cluster.Name) {
			if obj.Labels[clusterv1.ClusterTopologyMachinePoolNameLabel] != "" {
				add(kind, obj)
			}
		}
	}
	return slices.AppendSeq(children, maps.Values(providerObjects)), related
}

// topologyPoolObjects returns a cache with at least those objects of a kind that a
// topology has created for a MachinePool, if the kind can have any and can be read.
func (w *Worker) topologyPoolObjects(ctx context.Context, kind schema.GroupKind) (objects kube.ProviderKind[*caches.ProviderObject], watched bool) {
	if !mayBePoolPart(kind) || !slices.Contains(w.config.Definitions.Contracted(), kind) {
		return objects, false
	}
	objects, err := w.providers.KindMatching(ctx, kind, clusterv1.ClusterTopologyMachinePoolNameLabel)
	return objects, err == nil
}
