// Package rollout decides how an edit goes out in waves. It sends no request.
package rollout

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/handover"
)

// StateAnnotation holds a set's State. It is stored data: see docs/stored-data.md. It
// is not in the status, which a move or a restore drops.
const StateAnnotation = handover.Prefix + "rollout-state"

// RestartDelay is how long a rollout that could try no cluster waits before its first wave comes again.
const RestartDelay = time.Minute

// A State is how far one revision of a set has got. A wave is a range of ranks, so
// clusters that come and go move no other into or out of it.
type State struct {
	Revision string `json:"revision"`
	Done     bool   `json:"done,omitempty"`
	// Untested is set if the rollout is done only because no cluster had another
	// revision. It starts again if one turns up, as after the set was deleted and created again.
	Untested bool `json:"untested,omitempty"`
	// Wave counts from 1. It holds the ranks above After, up to Through.
	Wave    int         `json:"wave,omitempty"`
	After   string      `json:"after,omitempty"`
	Through string      `json:"through,omitempty"`
	Since   metav1.Time `json:"since,omitzero"`
	// Proven is set once some cluster has passed. Until then the waves that were
	// skipped stay closed, or an outage would release the whole fleet.
	Proven bool `json:"proven,omitempty"`
	Halt   Halt `json:"halt,omitzero"`
}

// A Halt names the cluster on which a revision failed.
type Halt struct {
	Cluster string `json:"cluster"`
	Cause   string `json:"cause"`
}

func (h Halt) String() string {
	return fmt.Sprintf("The rollout is halted at Cluster %s: %s", h.Cluster, h.Cause)
}

// Parse reads the value of StateAnnotation.
func Parse(value string) (State, error) {
	var state State
	if json.Unmarshal([]byte(value), &state) != nil || state.Revision == "" {
		return State{}, errors.New("tether did not write this; edits wait until you remove it")
	}
	return state, nil
}

// String is the value of StateAnnotation.
func (s State) String() string {
	encoded, _ := json.Marshal(s) // Strings and times always encode.
	return string(encoded)
}

// A Rank is a cluster's place in the order of every rollout.
type Rank string

// RankOf depends on the Cluster's name alone.
func RankOf(cluster string) Rank {
	sum := sha256.Sum256([]byte(cluster))
	return Rank(hex.EncodeToString(sum[:8]))
}

// Halted reports whether the revision has failed on some cluster.
func (s State) Halted() bool { return s.Halt != Halt{} }

// InWave reports whether a cluster is in the current wave.
func (s State) InWave(rank Rank) bool {
	return !s.Done && Rank(s.After) < rank && rank <= Rank(s.Through)
}

// Released reports whether a cluster that has another revision may be sent this one.
func (s State) Released(rank Rank) bool {
	if s.Done {
		return !s.Untested
	}
	return s.InWave(rank) || s.Proven && rank <= Rank(s.Through)
}

// A Cluster is a selected cluster, as a rollout sees it.
type Cluster struct {
	Name string
	Rank Rank
	// Behind is set if it has another revision.
	Behind bool
	// Unseen is set if its binding has nothing of the set. It may yet turn out to be behind.
	Unseen bool
	Paused bool
	Health Health
}

// SortByRank puts a fleet in the order that Advance needs.
func SortByRank(fleet []Cluster) {
	slices.SortFunc(fleet, func(a, b Cluster) int { return cmp.Compare(a.Rank, b.Rank) })
}

// Advance returns the next state of the rollout of a revision. The fleet is in order of rank.
func (s State) Advance(revision string, fleet []Cluster, percent int, now metav1.Time) State {
	anyBehind := slices.ContainsFunc(fleet, func(c Cluster) bool { return c.Behind })
	notStarted := s.Revision != revision || s.Untested
	switch {
	case notStarted && !anyBehind:
		return State{Revision: revision, Done: true, Untested: true}
	case notStarted:
		return State{Revision: revision}.nextWave(fleet, percent, now)
	case s.Done || s.Halted():
		return s
	case !slices.ContainsFunc(fleet, func(c Cluster) bool { return !c.Paused }):
		return s // A move or a restore is under way.
	}

	waveIsOver, proven := true, s.Proven
	for _, c := range fleet {
		if c.Health.Result == Failed && s.Released(c.Rank) {
			s.Halt = Halt{Cluster: c.Name, Cause: c.Health.Message}
			return s
		}
		if s.InWave(c.Rank) {
			waveIsOver = waveIsOver && c.Health.Result != Pending
			proven = proven || c.Health.Result == Passed
		}
	}
	laterWaveHasWork := slices.ContainsFunc(fleet, func(c Cluster) bool { return (c.Behind || c.Unseen) && c.Rank > Rank(s.Through) })
	switch {
	case !waveIsOver:
		return s
	case laterWaveHasWork:
		s.Proven = proven
		return s.nextWave(fleet, percent, now)
	case proven || !anyBehind:
		return State{Revision: revision, Done: true, Untested: !proven}
	case s.Wave > 1 && now.Sub(s.Since.Time) >= RestartDelay:
		return State{Revision: revision}.nextWave(fleet, percent, now)
	}
	return s
}

func (s State) nextWave(fleet []Cluster, percent int, now metav1.Time) State {
	first := slices.IndexFunc(fleet, func(c Cluster) bool { return c.Rank > Rank(s.Through) })
	last := min(first+waveSize(len(fleet), percent), len(fleet)) - 1
	s.Wave++
	s.After = s.Through
	s.Through = string(fleet[last].Rank)
	s.Since = now
	return s
}

func waveSize(clusters, percent int) int { return (clusters*percent + 99) / 100 }
