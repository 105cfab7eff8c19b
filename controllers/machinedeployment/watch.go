package machinedeployment

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/internal/lifecycle"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// machineEventDelay lets one reconcile handle a burst of changes to Machines.
const machineEventDelay = 250 * time.Millisecond

// addEventHandlers maps each watch event to the MachineDeployments that it affects.
// At start-up every MachineDeployment is enqueued, so the handlers for other kinds
// skip the objects of their initial list.
func (w *Worker) addEventHandlers() {
	w.stores.deployments.OnChange(w.deploymentChanged)
	w.stores.sets.OnChange(w.machineSetChanged)
	w.stores.machines.OnChange(w.machineChanged)
	w.config.Clusters.OnChange(w.clusterChanged)
}

func (w *Worker) enqueue(mds []*deployment) {
	for _, md := range mds {
		w.queue.Add(kube.KeyOf(md), queue.Urgent)
	}
}

func (w *Worker) deploymentChanged(change kube.Change[*deployment]) {
	if change.Initial {
		w.queue.Add(change.Key, queue.Bulk)
		return
	}
	w.queue.Add(change.Key, queue.Urgent)

	old := change.Old
	if old == nil {
		return
	}
	// If this MachineDeployment and another both selected a MachineSet that has no
	// owner, neither adopted it. The other one may be able to now.
	selectorMayHaveChanged := change.New == nil || change.New.Generation != old.Generation
	if selectorMayHaveChanged && len(w.stores.setsByOwner(old.Namespace, noOwner)) > 0 {
		w.enqueue(w.stores.deploymentsByCluster(old.Namespace, old.Spec.ClusterName))
	}
}

func (w *Worker) machineSetChanged(change kube.Change[*machineSet]) {
	if change.Initial {
		return
	}
	for _, set := range []*machineSet{change.Old, change.New} {
		if set == nil {
			continue
		}
		switch owner := ownerName(set); owner {
		case ownerOfOtherKind:
		case noOwner:
			w.enqueue(w.stores.deploymentsByCluster(set.Namespace, set.Spec.ClusterName))
		default:
			w.queue.Add(kube.Key{Namespace: set.Namespace, Name: owner}, queue.Urgent)
		}
	}
}

func (w *Worker) machineChanged(change kube.Change[*caches.Machine]) {
	if change.Initial || !machineChangeMatters(change.Old, change.New) {
		return
	}
	for _, machine := range []*caches.Machine{change.Old, change.New} {
		if machine == nil {
			continue
		}
		if owner := machine.Labels[clusterv1.MachineDeploymentNameLabel]; owner != "" {
			w.queue.AddAfter(kube.Key{Namespace: machine.Namespace, Name: owner}, queue.Bulk, machineEventDelay)
		}
	}
}

func machineChangeMatters(before, after *caches.Machine) bool {
	if before == nil || after == nil {
		return true
	}
	return !before.DeletionTimestamp.Equal(after.DeletionTimestamp) ||
		!equality.Semantic.DeepEqual(before.Status.Conditions, after.Status.Conditions) ||
		!maps.Equal(before.Labels, after.Labels) ||
		(inPlaceAnnotation(before) == "") != (inPlaceAnnotation(after) == "")
}

func (w *Worker) clusterChanged(change kube.Change[*clusterv1.Cluster]) {
	if !change.Initial && lifecycle.ClusterChanged(change.Old, change.New) {
		w.enqueue(w.stores.deploymentsByCluster(change.Key.Namespace, change.Key.Name))
	}
}

func (w *Worker) templateChanged(kind schema.GroupKind, change kube.Change[*caches.ProviderObject]) {
	w.enqueue(w.stores.deploymentsByTemplate(change.Key.Namespace, templateKey(kind, change.Key.Name)))
}

// templateKindChanged is called when a kind's CRD changes, or the kind becomes readable.
func (w *Worker) templateKindChanged(kind schema.GroupKind) {
	hasKind := func(ref reference) bool { return ref.GroupKind() == kind }
	for _, key := range w.stores.deployments.Keys() {
		md := w.stores.deployments.Get(key)
		if md != nil && slices.ContainsFunc(templateRefs(md), hasKind) {
			w.queue.Add(key, queue.Bulk)
		}
	}
}
