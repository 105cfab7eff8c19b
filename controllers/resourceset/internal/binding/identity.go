package binding

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/tether/tether/internal/handover"
)

const (
	clusterUIDAnnotation  = handover.Prefix + "cluster-uid"
	workloadUIDAnnotation = handover.Prefix + "workload-uid"
)

// An Identity ties a binding's records to one Cluster object and to the workload cluster behind it.
type Identity struct {
	Cluster types.UID
	// Workload is the UID of kube-system. It is empty if the cluster does not tell it.
	Workload types.UID
}

// Identity is zero for a binding that only stock has written.
func (b *Binding) Identity() Identity {
	return Identity{Cluster: types.UID(b.annotation(clusterUIDAnnotation)), Workload: types.UID(b.annotation(workloadUIDAnnotation))}
}

// IsReplacedBy reports whether now is known to be another workload cluster. A move or a
// restore changes the Cluster's UID too, so that decides only if nothing better is known.
func (i Identity) IsReplacedBy(now Identity) bool {
	if i.Workload != "" && now.Workload != "" {
		return i.Workload != now.Workload
	}
	return i.Cluster != "" && i.Cluster != now.Cluster
}

// Identify stores which cluster the binding describes. If that is another workload
// cluster than before, the records are void, and all but stock's are dropped.
func (b *Binding) Identify(now Identity, members Members) {
	before := b.Identity()
	if before.IsReplacedBy(now) {
		for i, entry := range b.object.Spec.Bindings {
			if members(entry.ClusterResourceSetName).Role != RunByStock {
				b.object.Spec.Bindings[i].Resources = nil
			}
		}
		clear(b.notes)
		b.edited = true
		b.setAnnotation(clusterScopedAnnotation, "")
	} else if now.Workload == "" {
		now.Workload = before.Workload // The cluster may be refusing to tell for a moment only.
	}
	b.setAnnotation(clusterUIDAnnotation, string(now.Cluster))
	b.setAnnotation(workloadUIDAnnotation, string(now.Workload))
}
