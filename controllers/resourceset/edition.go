package resourceset

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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
	behaviours
	// revision names the content of the sources.
	revision string
	objects  func() map[objectID][]*manifest.Object
	// faults are those of the set and its sources, whatever the cluster.
	faults []fault
	born   time.Time

	ledger ledger
	// rollout is nil if edits go to the whole fleet at once.
	rollout atomic.Pointer[rollout]
	// retired tells the passes in flight to send no more of this edition.
	retired atomic.Bool
}

func newEdition(set *addonsv1.ClusterResourceSet, sources []*source) *edition {
	e := &edition{set: set, selector: labels.Nothing(), sources: sources, behaviours: behavioursOf(set), revision: revisionOf(sources), born: time.Now()}
	e.objects = sync.OnceValue(e.indexObjects)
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

func revisionOf(sources []*source) string {
	sum := sha256.New()
	for _, source := range sources {
		fmt.Fprintf(sum, "%s/%s/%s\n", source.ref.Kind, source.ref.Name, source.hash)
	}
	return hex.EncodeToString(sum.Sum(nil)[:8])
}

// allObjects yields the manifests in the order of the sources.
func (e *edition) allObjects() iter.Seq[*manifest.Object] {
	return func(yield func(*manifest.Object) bool) {
		for _, source := range e.sources {
			for i := range source.bundle.Objects {
				if !yield(&source.bundle.Objects[i]) {
					return
				}
			}
		}
	}
}

func (e *edition) matches(cluster *clusterv1.Cluster) bool {
	return cluster != nil && cluster.DeletionTimestamp == nil && e.selector.Matches(labels.Set(cluster.Labels))
}

// reconciles is false for an empty strategy too, which only a webhook defaults.
func reconciles(set *addonsv1.ClusterResourceSet) bool {
	return set.Spec.Strategy == string(addonsv1.ClusterResourceSetStrategyReconcile)
}

func (e *edition) reconciles() bool { return reconciles(e.set) }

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
		e.equal(&other.behaviours) && e.set.Annotations[rolloutAnnotation] == other.set.Annotations[rolloutAnnotation] &&
		slices.EqualFunc(e.sources, other.sources, func(a, b *source) bool { return a.hash == b.hash && a.fault == b.fault && a.blankKey == b.blankKey })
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
