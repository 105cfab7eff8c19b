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

// unsettledReason is empty unless the set's present manifests must not reach the cluster,
// not even as part of an object that another set ships too.
func (s *SetPlan) unsettledReason() string {
	switch {
	case !s.Reconciles():
		return ""
	case s.partlyUnknown:
		return "which has a faulty source" // The merge would lack that source's fields.
	case s.Role == binding.RunByStock:
		return ""
	case s.Blocked.Reason == RolloutHalted || s.Blocked.Reason == WaveNotReleased:
		return "whose edit is held back"
	case s.Role == binding.Stopped && (s.edited || s.New && s.HasRolloutAnnotation()):
		// Otherwise pausing a halted set would release its edit.
		return "which is paused or has not started, and has an edit that is not delivered"
	}
	return ""
}

// A group is the sets that share objects now, or may still do so for all that is known.
type group struct {
	// id is the lowest of their names.
	id        string
	unsettled []*SetPlan
}

// sharingGroups returns the group of each set that is in one. What an unsettled set ships
// now does not show what it shares on the cluster, so its recorded group counts too.
func sharingGroups(sets []*SetPlan) map[*SetPlan]*group {
	groups := map[*SetPlan]*group{}
	link := func(a, b *SetPlan) {
		for _, set := range []*SetPlan{a, b} {
			if groups[set] == nil {
				groups[set] = &group{id: set.Name()}
			}
		}
		kept, dropped := groups[a], groups[b]
		if kept == dropped {
			return
		}
		kept.id = min(kept.id, dropped.id)
		for set := range groups {
			if groups[set] == dropped {
				groups[set] = kept
			}
		}
	}
	for _, set := range sets {
		isUnsettled := set.unsettledReason() != ""
		if set.Group == nil && !isUnsettled {
			continue
		}
		for _, other := range sets {
			sharesNow := set.Group != nil && other.SetState == set.Group.Sets[0]
			if sharesNow || isUnsettled && other.Reconciles() && recordedAsSharing(set, other) {
				link(set, other)
			}
		}
	}
	for _, set := range sets {
		if g := groups[set]; g != nil && set.unsettledReason() != "" {
			g.unsettled = append(g.unsettled, set)
		}
	}
	return groups
}

func recordedAsSharing(a, b *SetPlan) bool {
	return a.Note.Group != "" && a.Note.Group == b.Note.Group ||
		slices.Contains(a.Note.SharedWith(), b.Name()) || slices.Contains(b.Note.SharedWith(), a.Name())
}

// blockedBySharing lets a set go on beside an unsettled one only while the merged objects
// are known to be those that it has already sent.
func blockedBySharing(set *SetPlan, g *group) Blocked {
	mergeIsUnchanged := set.Note.KnowsExternal() && !set.externalChanged
	if g == nil || len(g.unsettled) == 0 || mergeIsUnchanged {
		return Blocked{}
	}
	for _, other := range g.unsettled {
		if other != set {
			return Blocked{Reason: SharesObject, Message: fmt.Sprintf("it shares an object with the set %s, %s", other.Name(), other.unsettledReason())}
		}
	}
	if !set.partlyUnknown {
		return Blocked{}
	}
	return Blocked{Reason: SharesObject, Message: "its faulty source may share an object with its other sources: " + set.Problems[0].Message}
}

// blockedByOrder waits for the sets named in tether/after. They may be stock's, or may no
// longer select the cluster, so their records count as well as their plans.
func blockedByOrder(set *SetPlan, p *Plan, in Input) Blocked {
	for _, name := range set.Options.After {
		isUnapplied := func(ref addonsv1.ResourceRef) bool { return !in.Binding.Record(name, ref).Applied }
		dependency, its := in.Lookup(name), p.Set(name)
		var state string
		switch {
		case dependency == nil:
			state = "does not exist"
		case !in.Binding.HasEntry(name):
			state = "does not serve this cluster"
		case slices.ContainsFunc(dependency.Spec.Resources, isUnapplied), its != nil && its.OutOfDate:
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
