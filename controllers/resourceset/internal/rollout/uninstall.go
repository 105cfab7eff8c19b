package rollout

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/handover"
)

// UninstallStateAnnotation holds a set's UninstallState. It is stored data: see docs/stored-data.md.
const UninstallStateAnnotation = handover.Prefix + "uninstall-state"

// An UninstallState is the stage that the waves of an uninstall have reached. The bindings
// say which clusters are in the present wave. The zero UninstallState has not begun.
type UninstallState struct {
	Stage int `json:"stage,omitempty"`
	// Clusters is the size of the stage, which shrinks as the set leaves it.
	Clusters int `json:"clusters"`
	// WaitingSince is set once the stage has nothing left that can be done, and a later one waits.
	WaitingSince metav1.Time `json:"waitingSince,omitzero"`
	// Promoted is set by a person, and ends that wait.
	Promoted bool `json:"promoted,omitempty"`
}

// ParseUninstall takes a value that does not parse for none. The waves then begin with the first stage.
func ParseUninstall(value string) UninstallState {
	var state UninstallState
	if json.Unmarshal([]byte(value), &state) != nil {
		return UninstallState{}
	}
	return state
}

// String is the value of UninstallStateAnnotation, and is empty for the zero UninstallState.
func (s UninstallState) String() string {
	if s == (UninstallState{}) {
		return ""
	}
	encoded, _ := json.Marshal(s) // Numbers and times always encode.
	return string(encoded)
}

// IsWaiting reports whether a promotion would let the next stage begin.
func (s UninstallState) IsWaiting() bool { return !s.WaitingSince.IsZero() }

// An UninstallCluster is one that a set is to be uninstalled from.
type UninstallCluster struct {
	Name string
	Rank Rank
	// Held is set if nothing may be removed there, as while it is paused.
	Held bool
	// Delayed is set until it has been leaving for long enough to rule out a label that flaps.
	Delayed bool
	// Released is set once its wave has come, and Begun once its binding says that objects may be gone.
	Released, Begun bool
	Unreachable     bool
}

// holdsWave is false for a cluster that could not be reached in the first place. One that
// stops answering halfway may do so because of the uninstall.
func (c UninstallCluster) holdsWave() bool {
	return !c.Held && (c.Begun || c.Released && !c.Unreachable)
}

func (c UninstallCluster) awaitsWave() bool { return !c.Held && !c.Released && !c.Begun }

// Advance returns the next state, and the clusters to release. leaving is in order of rank.
// staying counts, by stage, the clusters that keep the set. The first case that applies decides:
//
//	When                                             Released
//	the set has no waves                             each cluster whose delay is over
//	a cluster of the present wave is not done        only those that had begun before a restart
//	an earlier stage has a cluster left, or soaks    none, until the soak ends or a person promotes
//	otherwise                                        the next wave of the first stage that awaits one
func (s UninstallState) Advance(leaving []UninstallCluster, staying map[int]int, policy Policy, now metav1.Time) (next UninstallState, release []string) {
	for _, c := range leaving {
		// A cluster is Begun and not Released after a restart.
		if !c.Held && !c.Delayed && !c.Released && (c.Begun || !policy.HasWaves()) {
			release = append(release, c.Name)
		}
	}
	if len(leaving) == 0 || !policy.HasWaves() {
		return UninstallState{}, release
	}
	first := slices.IndexFunc(leaving, UninstallCluster.awaitsWave)
	if first < 0 || slices.ContainsFunc(leaving, UninstallCluster.holdsWave) {
		return s, release
	}

	stage := leaving[first].Rank.Stage()
	hasBegun := s.Clusters > 0
	if !hasBegun && leaving[first].Delayed {
		return s, nil
	}
	earlierIsLeft := leaving[0].Rank.Stage() < stage
	if isNextStage := stage > s.Stage && (hasBegun || earlierIsLeft); isNextStage && !s.Promoted && (earlierIsLeft || policy.Soaks()) {
		if !s.IsWaiting() {
			s.WaitingSince = now
		}
		if earlierIsLeft || !policy.SoakIsOver(s.WaitingSince.Time, now.Time) {
			return s, nil
		}
	}

	clusters := staying[stage]
	var ready []string
	for _, c := range leaving {
		if c.Rank.Stage() == stage {
			clusters++
			if c.awaitsWave() && !c.Delayed {
				ready = append(ready, c.Name)
			}
		}
	}
	if stage == s.Stage {
		clusters = max(clusters, s.Clusters)
	}
	return UninstallState{Stage: stage, Clusters: clusters}, ready[:min(len(ready), policy.WaveSize(clusters))]
}
