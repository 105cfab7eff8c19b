package plan

import (
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
)

// StaysOnLastGood returns why a cluster is to have a set's last good revision in place of the
// present one, or "". That revision then takes the set's place in the desired state.
// So it is resynced, goes to new clusters, and blocks no set that it shares an object with.
//
// current is named as in the Cluster's binding. lastGood and state may be nil.
func StaysOnLastGood(cluster *clusterv1.Cluster, b *binding.Binding, current, lastGood *desired.ResolvedSet, state *rollout.State) (reason string) {
	if lastGood == nil || state == nil || state.Done || state.LastGood != lastGood.Revision {
		return ""
	}
	// A cluster with some third revision keeps it. Nobody has asked for it to go back.
	hasOrNeedsIt := b.Note(current.Name()).Revision == lastGood.Revision || !b.HasHistory(current.Name())
	// Until its wave, the binding has the records of both revisions' sources.
	recordsFit := len(sets.New(current.Set.Spec.Resources...).Insert(lastGood.Refs()...)) <= binding.MaxEntries
	switch {
	case !hasOrNeedsIt || !recordsFit:
		return ""
	case state.Halted():
		return haltedMessage + keepsLastGood
	case current.HasProblems():
		return current.Problems[0].Message + keepsLastGood
	case !state.Released(current.RankOf(cluster)):
		return notReleasedMessage + keepsLastGood
	}
	return ""
}

const (
	haltedMessage      = "the rollout is halted"
	notReleasedMessage = "the rollout has not reached this cluster"
	keepsLastGood      = ", so it has the last good revision"
)
