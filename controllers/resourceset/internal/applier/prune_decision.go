package applier

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
)

// A pruneCandidate is a member of an inventory that its set no longer ships.
type pruneCandidate struct {
	endpoint kube.Endpoint
	// object has the kind, namespace and name only.
	object *manifest.Object
	live   *metav1.ObjectMeta
}

func (c pruneCandidate) id() desired.ObjectID {
	return desired.LiveID(c.object.Kind.GroupKind(), c.object.Namespace, c.object.Name)
}

// Needs are what the sets that select a cluster want it to hold.
type Needs struct {
	Now *desired.State
	// Upcoming is nil unless the cluster has a set's last good revision. It has the present one
	// in its place, whose objects must not be pruned just before their wave brings them back.
	Upcoming *desired.State
}

// A pruneAction is what becomes of a pruneCandidate.
type pruneAction int8

const (
	// keepMember leaves the object in the cluster, and in the inventory.
	keepMember pruneAction = iota
	// transferMember moves it to the inventory of another set that ships it, or out of any.
	transferMember
	deleteMember
)

// pruneFacts are what decides on a candidate, besides the candidate itself.
type pruneFacts struct {
	state *desired.State
	// crdName returns the name of the CRD that would define a kind. It returns false if that is in doubt.
	crdName func(schema.GroupKind) (name string, known bool)
}

// decidePrune returns the desired object too if the action is transferMember.
func decidePrune(c pruneCandidate, facts pruneFacts) (pruneAction, *desired.Object) {
	if !isLabelledByTether(c.live) || c.live.DeletionTimestamp != nil {
		return keepMember, nil
	}
	if shipped := facts.state.Find(c.id()); shipped != nil {
		return transferMember, shipped
	}
	switch {
	case optsOutOfPruning(c.live):
		return keepMember, nil
	case c.object.Foundation() && (!optsInToPruning(c.live) || holdsDesiredObjects(c, facts)):
		return keepMember, nil
	}
	return deleteMember, nil
}

func optsInToPruning(live *metav1.ObjectMeta) bool {
	optedIn, _ := strconv.ParseBool(strings.TrimSpace(live.Annotations[desired.PruneAnnotation]))
	return optedIn
}

// optsOutOfPruning is true of a value that does not parse, too. Charts mark their volumes and keys in Helm's way.
func optsOutOfPruning(live *metav1.ObjectMeta) bool {
	isKeptByHelm := strings.EqualFold(strings.TrimSpace(live.Annotations["helm.sh/resource-policy"]), "keep")
	return (isKeptByHelm || metav1.HasAnnotation(*live, desired.PruneAnnotation)) && !optsInToPruning(live)
}

// isLabelledByTether is false for a copy of the label. Endpoints, for one, get the labels of their Service.
func isLabelledByTether(live *metav1.ObjectMeta) bool {
	return slices.ContainsFunc(live.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == kube.FieldManager && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(desired.PartOfLabel))
	})
}

// holdsDesiredObjects reports whether deleting a Namespace or CRD may take along something that is still needed.
func holdsDesiredObjects(foundation pruneCandidate, facts pruneFacts) bool {
	name := foundation.object.Name
	isInside := func(id desired.ObjectID) bool {
		if !strings.HasSuffix(name, "."+id.Kind.Group) {
			return false
		}
		definedBy, known := facts.crdName(id.Kind)
		return !known || definedBy == name
	}
	if isNamespace(foundation.id(), name) {
		if slices.ContainsFunc(facts.state.Sets, func(set *desired.SetState) bool { return set.Inventory().Namespace == name }) {
			return true
		}
		isInside = func(id desired.ObjectID) bool { return id.Namespace == name }
	}
	for o := range facts.state.Objects() {
		if isInside(o.ID) {
			return true
		}
	}
	return false
}

// errPruneBlocked means that it is not known whether another set needs what would be pruned.
var errPruneBlocked = errors.New("tether cannot tell whether another set needs the objects")

// IsPruneBlocked reports whether pruning waits for another set.
func IsPruneBlocked(err error) bool { return errors.Is(err, errPruneBlocked) }

func (n Needs) states() []*desired.State {
	if n.Upcoming == nil {
		return []*desired.State{n.Now}
	}
	return []*desired.State{n.Now, n.Upcoming}
}

// checkAreKnown fails if a set may need more on the cluster than its sources say.
// heldSet names a set of which the cluster keeps an unknown earlier revision, if there is one.
func (n Needs) checkAreKnown(heldSet string) error {
	for _, state := range n.states() {
		for _, set := range state.Sets {
			reason := set.PruningHeldReason()
			if set.HasProblems() {
				reason = set.Problems[0].Message
			}
			if reason != "" {
				return fmt.Errorf("%w: the set %s also selects this cluster, and is incomplete (%s); fix or delete that set", errPruneBlocked, set.Name(), reason)
			}
		}
	}
	if heldSet != "" {
		return fmt.Errorf("%w: the cluster still has an earlier revision of the set %s; deliver or revert that set's edit", errPruneBlocked, heldSet)
	}
	return nil
}
