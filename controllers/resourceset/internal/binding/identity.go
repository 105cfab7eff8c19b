package binding

import (
	"cmp"
	"slices"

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
func (b *Binding) Identity() Identity { return cmp.Or(b.local.identity(), b.fleet.identity()) }

// IdentityOf is the Identity that one set's records refer to. The two objects differ
// while only one of them has been written.
func (b *Binding) IdentityOf(set string) Identity { return b.partOf(set).identity() }

// Describes reports whether all records are known to be about a Cluster object.
func (b *Binding) Describes(cluster types.UID) bool {
	return b.Exists() && !slices.ContainsFunc(b.existingParts(), func(p *part) bool { return p.identity().Cluster != cluster })
}

func (p *part) identity() Identity {
	return Identity{Cluster: types.UID(p.annotation(clusterUIDAnnotation)), Workload: types.UID(p.annotation(workloadUIDAnnotation))}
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
	for _, p := range b.existingParts() {
		p.identify(now, members)
	}
}

func (p *part) identify(now Identity, members Members) {
	before := p.identity()
	if before.IsReplacedBy(now) {
		for i, entry := range p.object.Spec.Bindings {
			if members(entry.ClusterResourceSetName).Role != RunByStock {
				p.object.Spec.Bindings[i].Resources = nil
			}
		}
		clear(p.notes)
		p.edited = true
		p.setAnnotation(clusterScopedAnnotation, "")
	} else if now.Workload == "" {
		now.Workload = before.Workload // The cluster may be refusing to tell for a moment only.
	}
	p.setAnnotation(clusterUIDAnnotation, string(now.Cluster))
	p.setAnnotation(workloadUIDAnnotation, string(now.Workload))
}
