// Package rollout decides how an edit goes out in waves. It sends no request.
package rollout

import (
	"encoding/json"
	"errors"
	"fmt"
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
	// LastGood is the latest revision that completed.
	LastGood string `json:"lastGood,omitempty"`
	// Order is the [Policy.Order] of the ranks.
	Order string `json:"order,omitempty"`
	// Wave counts from 1 in each stage. It holds the ranks above After, up to Through.
	Wave    int         `json:"wave,omitempty"`
	After   string      `json:"after,omitempty"`
	Through string      `json:"through,omitempty"`
	Since   metav1.Time `json:"since,omitzero"`
	// Proven is set once some cluster of the stage has passed. Until then the waves that were
	// skipped stay closed, or an outage would release the whole fleet.
	Proven bool `json:"proven,omitempty"`
	// Untried is set while a rollout with stages waits because no cluster of this one can be tried.
	Untried bool `json:"untried,omitempty"`
	// Soaking is set between the last wave of a stage and the end of the wait, which began at Since.
	Soaking bool `json:"soaking,omitempty"`
	// Rechecking is set after that. The wave is then the whole stage, which must still be healthy.
	Rechecking bool `json:"rechecking,omitempty"`
	// Promoted is set by a person, and ends Soaking or Untried.
	Promoted bool `json:"promoted,omitempty"`
	Halt     Halt `json:"halt,omitzero"`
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

// Halted reports whether the revision has failed on some cluster.
func (s State) Halted() bool { return s.Halt != Halt{} }

// InWave reports whether a cluster is in the current wave.
func (s State) InWave(rank Rank) bool {
	return !s.Done && !s.Soaking && Rank(s.After) < rank && rank <= Rank(s.Through)
}

// Released reports whether a cluster that has another revision may be sent this one.
func (s State) Released(rank Rank) bool {
	if s.Done {
		return !s.Untested
	}
	return s.InWave(rank) || s.Proven && rank <= Rank(s.Through) || rank.Stage() < s.Stage()
}

// Stage counts from 0.
func (s State) Stage() int { return Rank(s.Through).Stage() }

// SameStep reports whether two states ask the same of every cluster.
func (s State) SameStep(other State) bool {
	return s.Wave == other.Wave && s.After == other.After && s.Through == other.Through && s.Since.Equal(&other.Since) &&
		s.Done == other.Done && s.Untested == other.Untested && s.Soaking == other.Soaking && s.Untried == other.Untried && s.Halt == other.Halt
}

// For returns what a stored state means for the present revision and stages. If it is about
// others, the result has no wave, and so releases no cluster until Advance has started over.
func (s State) For(revision string, policy Policy) State {
	if s.Done && !s.Untested {
		s.LastGood = s.Revision // Format version 2 did not store it.
	}
	switch {
	case s.Revision != revision:
		return State{Halt: s.Halt, LastGood: s.LastGood}
	case !s.Done && s.Order != policy.Order():
		return State{Revision: revision, Halt: s.Halt, LastGood: s.LastGood, Order: policy.Order()}
	}
	return s
}

// Promote lets the next stage begin. The error says why there is nothing to promote.
func (s State) Promote() (State, error) {
	switch {
	case s.Halted():
		return s, errors.New("it is halted; revert the edit, or use 'tether rollout retry'")
	case s.Done || s.Wave == 0:
		return s, errors.New("no edit is rolling out")
	case !s.Soaking && !s.Untried:
		return s, errors.New("it is not waiting between two stages")
	}
	s.Promoted = true
	return s, nil
}

// Retry clears a halt. The wave starts again, with its whole timeout.
func (s State) Retry(now metav1.Time) (State, error) {
	if !s.Halted() {
		return s, errors.New("it is not halted")
	}
	s.Halt = Halt{}
	s.Since = now
	return s, nil
}
