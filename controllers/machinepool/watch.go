package machinepool

import (
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/labelvalue"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
	"github.com/tether/tether/remote"
)

// memberPace gathers a burst of Node or Machine events into one pass.
const memberPace = 100 * time.Millisecond

// watch maps every event to the keys that it concerns.
func (w *Worker) watch() {
	w.poolsByCluster = w.pools.Index("cluster", func(p *pool) []string { return []string{p.Spec.ClusterName} })
	w.poolsByLabel = w.pools.Index("label", func(p *pool) []string { return []string{labelvalue.Of(p.Name)} })
	w.poolsByPart = w.pools.Index("part", func(p *pool) (keys []string) {
		for _, ref := range partsOf(p) {
			keys = append(keys, partKey(ref.GroupKind(), ref.Name))
		}
		return keys
	})
	w.machinesByPool = w.machines.Index("pool", func(m *machine) []string { return membership(m) })

	w.pools.OnChange(w.poolChanged)
	w.machines.OnChange(func(change kube.Change[*machine]) { memberChanged(w, change) })
	w.config.Clusters.OnChange(func(change kube.Change[*clusterv1.Cluster]) {
		old, now := change.Old, change.New
		if !change.Initial && (handover.StandsDifferently(old, now) || old.Spec.Topology.IsDefined() != now.Spec.Topology.IsDefined() ||
			!equality.Semantic.DeepEqual(old.Status.Initialization, now.Status.Initialization)) {
			w.wakeCluster(change.Key, queue.Urgent, 0)
		}
	})
	w.config.Connections.Subscribe(func(cluster kube.Key, priority queue.Priority) { w.wakeCluster(cluster, priority, 0) })
	w.nodes = remote.NewNodes(w.config.Connections, func(cluster kube.Key) { w.wakeCluster(cluster, queue.Resumed, memberPace) })

	w.parts = kube.NewProviders(w.config.API, w.config.Definitions, kube.ProviderOptions[*provided]{
		Empty: &provided{}, OnKindChange: w.kindChanged,
		OnChange: func(kind schema.GroupKind, change kube.Change[*provided]) {
			for _, p := range w.poolsByPart(change.Key.Namespace, partKey(kind, change.Key.Name)) {
				w.queue.Add(kube.KeyOf(p), queue.Urgent)
			}
		},
	})
	w.instances = kube.NewProviders(w.config.API, w.config.Definitions, kube.ProviderOptions[*provided]{
		CacheOptions: kube.CacheOptions[*provided]{LabelSelector: clusterv1.MachinePoolNameLabel},
		Empty:        &provided{}, OnKindChange: w.kindChanged,
		IndexBy:  func(instance *provided) []string { return membership(instance) },
		OnChange: func(_ schema.GroupKind, change kube.Change[*provided]) { memberChanged(w, change) },
	})
}

func partKey(kind schema.GroupKind, name string) string { return kind.String() + "/" + name }

// membership is the index key of a Machine or an InfraMachine.
func membership(obj metav1.Object) []string {
	return []string{obj.GetLabels()[clusterv1.ClusterNameLabel] + "/" + obj.GetLabels()[clusterv1.MachinePoolNameLabel]}
}

func membersKey(p *pool) string { return p.Spec.ClusterName + "/" + labelvalue.Of(p.Name) }

func (w *Worker) poolChanged(change kube.Change[*pool]) {
	if change.New == nil || change.New.DeletionTimestamp == nil {
		w.deletions.Delete(change.Key)
	} else {
		w.deletions.Store(change.Key, witness(w.deletionOf(change.New), change.Old, change.New, time.Now()))
	}
	if change.Initial {
		w.queue.Add(change.Key, queue.Bulk)
	} else {
		w.queue.Add(change.Key, queue.Urgent)
	}
}

func memberChanged[T kube.Object](w *Worker, change kube.Change[T]) {
	var none T
	for _, member := range []T{change.Old, change.New} {
		if member == none || change.Initial {
			continue
		}
		for _, p := range w.poolsByLabel(member.GetNamespace(), member.GetLabels()[clusterv1.MachinePoolNameLabel]) {
			w.queue.AddAfter(kube.KeyOf(p), queue.Bulk, memberPace)
		}
	}
}

func (w *Worker) wakeCluster(cluster kube.Key, priority queue.Priority, after time.Duration) {
	for _, p := range w.poolsByCluster(cluster.Namespace, cluster.Name) {
		w.queue.AddAfter(kube.KeyOf(p), priority, after)
	}
}

// kindChanged goes by group, since only an InfraMachinePool says which kind its InfraMachines are.
func (w *Worker) kindChanged(kind schema.GroupKind) {
	for _, key := range w.pools.Keys() {
		if p := w.pools.Get(key); p != nil {
			if spec := p.Spec.Template.Spec; spec.InfrastructureRef.APIGroup == kind.Group || spec.Bootstrap.ConfigRef.APIGroup == kind.Group {
				w.queue.Add(key, queue.Bulk)
			}
		}
	}
}
