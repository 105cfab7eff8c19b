package machinedeployment

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// machinePace gathers a burst of Machine events into one write of the status.
const machinePace = 250 * time.Millisecond

// watch maps every event to the keys that it concerns.
func (w *Worker) watch() {
	w.deploymentsByCluster = w.deployments.Index("cluster", func(d *deployment) []string { return []string{d.Spec.ClusterName} })
	w.deploymentsByTemplate = w.deployments.Index("template", func(d *deployment) (keys []string) {
		for _, ref := range templatesOf(d) {
			keys = append(keys, ref.GroupKind().String()+"/"+ref.Name)
		}
		return keys
	})
	w.setsByClaimant = w.sets.Index("claimant", func(set *machineSet) []string { return []string{claimantOf(set)} })
	w.machinesByDeployment = w.machines.Index("deployment", func(machine *clusterv1.Machine) []string {
		return []string{machine.Labels[clusterv1.MachineDeploymentNameLabel]}
	})

	w.deployments.OnChange(w.deploymentChanged)
	w.sets.OnChange(w.setChanged)
	w.machines.OnChange(w.machineChanged)
	w.config.Clusters.OnChange(func(change kube.Change[*clusterv1.Cluster]) {
		if !change.Initial && handover.StandsDifferently(change.Old, change.New) {
			w.enqueue(w.deploymentsByCluster(change.Key.Namespace, change.Key.Name))
		}
	})
	w.templates = kube.NewProviders(w.config.API, w.config.Definitions, kube.ProviderOptions[*metav1.PartialObjectMetadata]{
		Empty: &metav1.PartialObjectMetadata{},
		OnChange: func(kind schema.GroupKind, change kube.Change[*metav1.PartialObjectMetadata]) {
			w.enqueue(w.deploymentsByTemplate(change.Key.Namespace, kind.String()+"/"+change.Key.Name))
		},
		OnKindChange: w.kindChanged,
	})
}

func (w *Worker) enqueue(concerned []*deployment) {
	for _, d := range concerned {
		w.queue.Add(kube.KeyOf(d), queue.Urgent)
	}
}

func (w *Worker) deploymentChanged(change kube.Change[*deployment]) {
	if change.Initial {
		w.queue.Add(change.Key, queue.Bulk)
		return
	}
	w.queue.Add(change.Key, queue.Urgent)
	// It may have been another's rival for a set that names no MachineDeployment.
	if old := change.Old; old != nil && (change.New == nil || change.New.Generation != old.Generation) && len(w.setsByClaimant(old.Namespace, nobody)) > 0 {
		w.enqueue(w.deploymentsByCluster(old.Namespace, old.Spec.ClusterName))
	}
}

func (w *Worker) setChanged(change kube.Change[*machineSet]) {
	for _, set := range []*machineSet{change.Old, change.New} {
		switch {
		case set == nil || change.Initial || claimantOf(set) == anotherKind:
		case claimantOf(set) == nobody:
			w.enqueue(w.deploymentsByCluster(set.Namespace, set.Spec.ClusterName))
		default:
			w.queue.Add(kube.Key{Namespace: set.Namespace, Name: claimantOf(set)}, queue.Urgent)
		}
	}
}

func (w *Worker) machineChanged(change kube.Change[*clusterv1.Machine]) {
	old, now := change.Old, change.New
	if change.Initial || old != nil && now != nil && old.DeletionTimestamp.Equal(now.DeletionTimestamp) &&
		equality.Semantic.DeepEqual(old.Status, now.Status) && equality.Semantic.DeepEqual(old.Labels, now.Labels) && len(old.Annotations) == len(now.Annotations) {
		return
	}
	for _, machine := range []*clusterv1.Machine{old, now} {
		if machine != nil {
			w.queue.AddAfter(kube.Key{Namespace: machine.Namespace, Name: machine.Labels[clusterv1.MachineDeploymentNameLabel]}, queue.Bulk, machinePace)
		}
	}
}

func (w *Worker) kindChanged(kind schema.GroupKind) {
	for _, key := range w.deployments.Keys() {
		if d := w.deployments.Get(key); d != nil && slices.ContainsFunc(templatesOf(d), func(ref reference) bool { return ref.GroupKind() == kind }) {
			w.queue.Add(key, queue.Bulk)
		}
	}
}
