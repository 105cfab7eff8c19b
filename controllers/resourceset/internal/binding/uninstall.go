package binding

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/internal/propagation"
	"github.com/tether/tether/kube"
)

// MatchOf ties an uninstall to the very objects that once matched. A move or a restore gives
// them new UIDs, and may bring their labels late or never: clusterctl creates a Namespace
// with none. That must not look as if the Cluster had stopped matching.
func MatchOf(set *addonsv1.ClusterResourceSet, cluster *clusterv1.Cluster) string {
	return shortDigest([]byte(set.UID + "/" + cluster.UID))
}

// IsToBeUninstalled reports whether a set's objects are to be removed from a Cluster, which may
// be nil. set is named as in the binding, and selects says whether its selectors match.
func (b *Binding) IsToBeUninstalled(set *desired.ResolvedSet, cluster *clusterv1.Cluster, selects bool) bool {
	if !set.Options.Uninstall || cluster == nil || cluster.DeletionTimestamp != nil ||
		slices.Contains(set.Options.UninstallSkip, set.ClusterName(kube.KeyOf(cluster))) {
		return false
	}
	isDeleted, policy := set.Set.DeletionTimestamp != nil, propagation.Recorded(set.Set)
	isOrphaned := isDeleted && policy == metav1.DeletePropagationOrphan
	isStillWanted := selects && !isDeleted
	if isOrphaned || isStillWanted {
		return false
	}
	if !b.HasEntry(set.Name()) {
		// In a foreground deletion, the garbage collector deletes the bindings that no other set owns.
		return selects && policy == metav1.DeletePropagationForeground && ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false)
	}
	note := b.Note(set.Name())
	hasMatched := selects || note.Matched == MatchOf(set.Set, cluster)
	return note.Uninstalling || b.HasHistory(set.Name()) && hasMatched
}

// MarkUninstalling stores that the cluster may lack any of a set's objects, so that all are
// applied again if it matches once more. match is from [MatchOf], and selecting are the sets that select the Cluster.
func (b *Binding) MarkUninstalling(set, match string, selecting []string) {
	p := b.partOf(set)
	if entry := p.entry(set); entry != nil && !p.notes[set].Uninstalling {
		entry.Resources = nil
		b.SetNote(set, Note{Uninstalling: true, Matched: match, Inventories: p.notes[set].Inventories, SecretValues: p.notes[set].SecretValues})
	}
	// What a set that does not select the Cluster has there is not known, and may be removed too.
	b.MarkStale(slices.DeleteFunc(b.SetNames(), func(name string) bool { return slices.Contains(selecting, name) }))
}
