package resourceset

import (
	"slices"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/manifest"
)

// An edition is one version of a set together with one version of each source:
// all that a pass needs, with no request. An edit makes a new edition.
type edition struct {
	set      *addonsv1.ClusterResourceSet
	selector labels.Selector
	sources  []*source
	objects  map[objectID][]*manifest.Object
	// faults are those of the set and its sources, whatever the cluster.
	faults []fault

	ledger ledger
	// retired tells the passes in flight to send no more of this edition.
	retired atomic.Bool
}

func newEdition(set *addonsv1.ClusterResourceSet, sources []*source) *edition {
	e := &edition{set: set, selector: labels.Nothing(), sources: sources, objects: indexObjects(sources)}
	switch selector, err := metav1.LabelSelectorAsSelector(&set.Spec.ClusterSelector); {
	case err != nil:
		e.faults = append(e.faults, faultf(badSelector, "clusterSelector is not valid: %s", excerpt(err.Error())))
	case !selector.Empty():
		e.selector = selector
	}
	for _, source := range sources {
		if source.fault.cause != noCause {
			e.faults = append(e.faults, source.fault)
		}
	}
	return e
}

func (e *edition) matches(cluster *clusterv1.Cluster) bool {
	return cluster != nil && cluster.DeletionTimestamp == nil && e.selector.Matches(labels.Set(cluster.Labels))
}

// reconciles is false for an empty strategy too, which only a webhook defaults.
func (e *edition) reconciles() bool {
	return e.set.Spec.Strategy == string(addonsv1.ClusterResourceSetStrategyReconcile)
}

// deliverable returns the sources that may be applied.
func (e *edition) deliverable() []*source {
	if len(e.faults) == 0 {
		return e.sources
	}
	if slices.ContainsFunc(e.faults, func(f fault) bool { return f.cause.blocksSet() }) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(e.sources), func(s *source) bool { return s.fault.cause != noCause })
}

func (e *edition) sameAs(other *edition) bool {
	return other != nil && e.set.UID == other.set.UID && e.set.Generation == other.set.Generation &&
		slices.EqualFunc(e.sources, other.sources, func(a, b *source) bool { return a.hash == b.hash && a.fault == b.fault })
}

// editedSince lists the sources whose content differs from an earlier edition's.
func (e *edition) editedSince(earlier *edition) (edited []*source) {
	for _, now := range e.deliverable() {
		if slices.ContainsFunc(earlier.deliverable(), func(then *source) bool { return then.ref == now.ref && then.hash != now.hash }) {
			edited = append(edited, now)
		}
	}
	return edited
}
