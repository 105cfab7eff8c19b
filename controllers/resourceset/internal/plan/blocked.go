package plan

import (
	"fmt"
	"slices"

	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
)

// Blocked says why nothing of a set may be sent to a cluster.
type Blocked struct {
	Reason  BlockedReason
	Message string
}

// A BlockedReason is the kind of a Blocked.
type BlockedReason string

// The reasons.
const (
	NotBlocked      BlockedReason = ""
	ClusterPaused   BlockedReason = "ClusterPaused"
	RolloutHalted   BlockedReason = "RolloutHalted"
	WaveNotReleased BlockedReason = "WaveNotReleased"
	// SharesObject means that a merged object would carry another set's change, which must not go out yet.
	SharesObject BlockedReason = "SharesObject"
	// ComesAfter means that a set named in tether/after is not applied.
	ComesAfter BlockedReason = "ComesAfter"
)

// hasHeldEdit reports whether the cluster is to keep an earlier revision of the set for now.
// A paused set counts, or pausing a halted set would release its edit.
func (s *SetPlan) hasHeldEdit() bool {
	return s.edited && (s.Role == binding.Stopped || s.isHeldByRollout())
}

func (s *SetPlan) isHeldByRollout() bool {
	return s.Blocked.Reason == RolloutHalted || s.Blocked.Reason == WaveNotReleased
}

// mustNotMergeReason is empty unless the set's present manifests must not reach the
// cluster, not even as part of an object that another set ships too.
func (s *SetPlan) mustNotMergeReason() string {
	// If the cluster has nothing of the set and the manifests are alike, the merge carries nothing of it.
	addsToMerge := s.New && s.Group != nil && s.Group.Disagrees
	switch {
	case !s.Reconciles():
		return ""
	case s.partlyUnknown:
		return "which has a faulty source" // The merge would lack that source's fields.
	case s.Role == binding.RunByStock:
		return ""
	case s.isHeldByRollout() && (s.edited || addsToMerge):
		return "whose edit is held back"
	case s.hasHeldEdit():
		return "which is paused or has not started, and has an edit that is not delivered"
	case s.Role == binding.Stopped && addsToMerge && s.isUnproven():
		return "which is paused or has not started, and whose revision has not passed a rollout"
	}
	return ""
}

// A sharing is the sets that share objects now, or may still do so for all that is known.
type sharing struct {
	// id is the lowest of their names.
	id string
	// mustNotMerge has those with a mustNotMergeReason.
	mustNotMerge []*SetPlan
}

// findSharing returns the sharing of each set that is in one. What a set that must not be
// merged ships now does not show what it shares on the cluster, so its note counts too.
func findSharing(sets []*SetPlan) map[*SetPlan]*sharing {
	found := map[*SetPlan]*sharing{}
	link := func(a, b *SetPlan) {
		for _, set := range []*SetPlan{a, b} {
			if found[set] == nil {
				found[set] = &sharing{id: set.Name()}
			}
		}
		kept, dropped := found[a], found[b]
		if kept == dropped {
			return
		}
		kept.id = min(kept.id, dropped.id)
		for set := range found {
			if found[set] == dropped {
				found[set] = kept
			}
		}
	}
	for _, set := range sets {
		goesByNote := set.mustNotMergeReason() != ""
		if set.Group == nil && !goesByNote {
			continue
		}
		for _, other := range sets {
			sharesNow := set.Group != nil && other.SetState == set.Group.Sets[0]
			if sharesNow || goesByNote && other.Reconciles() && recordedAsSharing(set, other) {
				link(set, other)
			}
		}
	}
	for _, set := range sets {
		if its := found[set]; its != nil && set.mustNotMergeReason() != "" {
			its.mustNotMerge = append(its.mustNotMerge, set)
		}
	}
	return found
}

func recordedAsSharing(a, b *SetPlan) bool {
	return a.Note.Group != "" && a.Note.Group == b.Note.Group ||
		slices.Contains(a.Note.SharedWith(), b.Name()) || slices.Contains(b.Note.SharedWith(), a.Name())
}

func blockedByPause(in Input) Blocked {
	if in.PausedReason == "" {
		return Blocked{}
	}
	return Blocked{Reason: ClusterPaused, Message: in.PausedReason}
}

// blockedBySharing lets a set go on beside one that must not be merged only while the
// merged objects are known to be those that it has already sent. its may be nil.
func blockedBySharing(set *SetPlan, its *sharing) Blocked {
	mergeIsUnchanged := set.Note.KnowsExternal() && set.Note.External == set.External
	if its == nil || len(its.mustNotMerge) == 0 || mergeIsUnchanged {
		return Blocked{}
	}
	for _, other := range its.mustNotMerge {
		if other != set {
			return Blocked{Reason: SharesObject, Message: fmt.Sprintf("it shares an object, directly or through other sets, with the set %s, %s", other.Name(), other.mustNotMergeReason())}
		}
	}
	if !set.partlyUnknown {
		return Blocked{}
	}
	return Blocked{Reason: SharesObject, Message: "a shared object may need fields from a source that cannot be used: " + set.Problems[0].Message}
}

// blockedByOrder waits for the sets named in tether/after. They may be stock's, or may no
// longer select the cluster, so their records count as well as their plans.
func blockedByOrder(set *SetPlan, p *Plan, in Input) Blocked {
	for _, name := range set.After(in.Cluster.Namespace) {
		isUnapplied := func(ref addonsv1.ResourceRef) bool { return !in.Binding.Record(name, ref).Applied }
		dependency, its := in.Lookup(name), p.Set(name)
		var state string
		switch {
		case dependency == nil:
			state = "does not exist"
		case !in.Binding.HasEntry(name):
			state = "does not serve this cluster"
		case its != nil && its.IsOnLastGood() && !set.edited && !its.OutOfDate && !its.HasProblems():
			continue // A new cluster needs both sets now. Only an edit may need the other's edit.
		case its != nil && its.IsOnLastGood(), slices.ContainsFunc(dependency.Spec.Resources, isUnapplied), its != nil && its.OutOfDate:
			state = "is not applied yet"
		default:
			continue
		}
		if its != nil && its.Role == binding.Stopped {
			state = "is paused or has not started, and " + state
		}
		return Blocked{Reason: ComesAfter, Message: fmt.Sprintf("it comes after the set %s, which %s", name, state)}
	}
	return Blocked{}
}
