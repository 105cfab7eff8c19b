package resourceset

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/handover"
)

// rolloutStateAnnotation is stored data: see docs/stored-data.md. It is not in
// the status, which a move or a restore drops.
const rolloutStateAnnotation = handover.Prefix + "rollout-state"

// lapPause spaces out the laps of a rollout that finds no cluster to try.
const lapPause = time.Minute

// A rollout is how far one revision of a set has got. A wave is a range of
// ranks, so clusters that come and go move no other into or out of it.
type rollout struct {
	Revision string `json:"revision"`
	Done     bool   `json:"done,omitempty"`
	// Wave counts from 1. It holds the ranks above After, up to Through.
	Wave    int         `json:"wave,omitempty"`
	After   string      `json:"after,omitempty"`
	Through string      `json:"through,omitempty"`
	Since   metav1.Time `json:"since,omitzero"`
	// Proven is set once some cluster has passed. Until then the waves that were
	// passed over stay closed, or an outage would release the whole fleet.
	Proven bool `json:"proven,omitempty"`
	Halt   halt `json:"halt,omitzero"`
}

type halt struct {
	Cluster string `json:"cluster"`
	Cause   string `json:"cause"`
}

func parseRollout(value string) (r rollout, err error) {
	if json.Unmarshal([]byte(value), &r) != nil || r.Revision == "" {
		return rollout{}, errors.New("tether did not write this; edits wait until you remove it")
	}
	return r, nil
}

func (r rollout) String() string {
	encoded, _ := json.Marshal(r) // Strings and times always encode.
	return string(encoded)
}

// rankOf is a cluster's place in the order of every rollout.
func rankOf(cluster string) string {
	sum := sha256.Sum256([]byte(cluster))
	return hex.EncodeToString(sum[:8])
}

func (r rollout) halted() bool { return r.Halt != halt{} }

func (r rollout) inWave(rank string) bool { return !r.Done && r.After < rank && rank <= r.Through }

func (r rollout) released(rank string) bool {
	return r.Done || r.inWave(rank) || r.Proven && rank <= r.Through
}

// A candidate is a matching cluster, as a rollout sees it.
type candidate struct {
	name, rank string
	// behind is set if it has an earlier revision.
	behind bool
	paused bool
	trial  trial
}

// advance returns the next state of the rollout of a revision. The fleet is in order of rank.
func (r rollout) advance(revision string, fleet []candidate, percent int, now metav1.Time) rollout {
	behindAfter := func(rank string) bool {
		return slices.ContainsFunc(fleet, func(c candidate) bool { return c.behind && c.rank > rank })
	}
	switch {
	case r.Revision != revision && !behindAfter(""):
		return rollout{Revision: revision, Done: true}
	case r.Revision != revision:
		return rollout{Revision: revision}.nextWave(fleet, percent, now)
	case r.Done || r.halted():
		return r
	case !slices.ContainsFunc(fleet, func(c candidate) bool { return !c.paused }):
		return r // A move or a restore is under way.
	}

	over, proven := true, r.Proven
	for _, c := range fleet {
		if c.trial.result == trialFailed && r.released(c.rank) {
			r.Halt = halt{Cluster: c.name, Cause: c.trial.why}
			return r
		}
		if r.inWave(c.rank) {
			over = over && c.trial.result != trialPending
			proven = proven || c.trial.result == trialPassed
		}
	}
	switch {
	case !over:
		return r
	case behindAfter(r.Through):
		r.Proven = proven
		return r.nextWave(fleet, percent, now)
	case proven || !behindAfter(""):
		return rollout{Revision: revision, Done: true}
	case r.Wave > 1 && now.Sub(r.Since.Time) >= lapPause:
		return rollout{Revision: revision}.nextWave(fleet, percent, now)
	}
	return r
}

func (r rollout) nextWave(fleet []candidate, percent int, now metav1.Time) rollout {
	first := slices.IndexFunc(fleet, func(c candidate) bool { return c.rank > r.Through })
	last := min(first+waveSize(len(fleet), percent), len(fleet)) - 1
	r.Wave, r.After, r.Through, r.Since = r.Wave+1, r.Through, fleet[last].rank, now
	return r
}

func waveSize(clusters, percent int) int { return (clusters*percent + 99) / 100 }

func sortByRank(fleet []candidate) {
	slices.SortFunc(fleet, func(a, b candidate) int { return cmp.Compare(a.rank, b.rank) })
}
