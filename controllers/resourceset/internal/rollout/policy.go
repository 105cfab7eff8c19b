package rollout

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
)

// MaxStages counts the selectors. The remaining clusters are one more stage.
const MaxStages = 20

// A Policy is how a set wants its edits to go out. The zero Policy sends them to all clusters at once.
type Policy struct {
	// Stages are in order. A cluster is in the first that matches it, or else comes last.
	Stages []labels.Selector
	// A wave has Percent of a stage's clusters, or Count of them. With neither it has the whole stage.
	Percent, Count int
	// Between two stages the rollout waits for Soak, or for a promotion if Manual is set.
	Soak   time.Duration
	Manual bool
}

// HasWaves is false for the zero Policy.
func (p Policy) HasWaves() bool { return len(p.Stages) > 0 || p.Percent > 0 || p.Count > 0 }

// MatchesNone reports whether all clusters of a fleet, in order of rank, are among the remaining ones.
// That is more likely a typo in the selectors than a wish to send edits to everyone at once.
func (p Policy) MatchesNone(fleet []Cluster) bool {
	return len(p.Stages) > 0 && len(fleet) > 0 && fleet[0].Rank.Stage() == len(p.Stages)
}

// Soaks reports whether there is a wait between stages.
func (p Policy) Soaks() bool { return p.Soak > 0 || p.Manual }

// SoakIsOver is for a soak that began at since.
func (p Policy) SoakIsOver(since, now time.Time) bool { return !p.Manual && now.Sub(since) >= p.Soak }

// WaveSize is for a stage with so many clusters.
func (p Policy) WaveSize(clusters int) int {
	switch {
	case p.Count > 0:
		return p.Count
	case p.Percent > 0:
		return (clusters*p.Percent + 99) / 100
	}
	return clusters
}

// StageName is the selector of a stage, which counts from 0.
func (p Policy) StageName(stage int) string {
	switch {
	case len(p.Stages) == 0:
		return "all clusters"
	case stage >= len(p.Stages):
		return "the remaining clusters"
	}
	return p.Stages[stage].String()
}

// DescribeStage names a stage for a message.
func (p Policy) DescribeStage(stage int) string {
	return fmt.Sprintf("stage %d of %d (%s)", stage+1, len(p.Stages)+1, problem.Excerpt(p.StageName(stage)))
}

// Order identifies the stages. Ranks can be compared only within one Order. It is empty without stages.
func (p Policy) Order() string {
	if len(p.Stages) == 0 {
		return ""
	}
	sum := sha256.New()
	for _, stage := range p.Stages {
		fmt.Fprintln(sum, stage)
	}
	return hex.EncodeToString(sum.Sum(nil)[:4])
}

// A Rank is a cluster's place in a rollout: a hash of its name, after "STAGE-" if there are stages.
type Rank string

// RankOf depends on nothing but the one Cluster, so clusters that come and go move no other.
func (p Policy) RankOf(name string, clusterLabels labels.Set) Rank {
	sum := sha256.Sum256([]byte(name))
	hash := hex.EncodeToString(sum[:8])
	if len(p.Stages) == 0 {
		return Rank(hash)
	}
	stage := slices.IndexFunc(p.Stages, func(selector labels.Selector) bool { return selector.Matches(clusterLabels) })
	if stage < 0 {
		stage = len(p.Stages)
	}
	return Rank(stageStartOf(stage) + hash)
}

func stageStartOf(stage int) string { return fmt.Sprintf("%02d-", stage) }

// Stage counts from 0.
func (r Rank) Stage() int {
	stage, _ := strconv.Atoi(strings.TrimSuffix(r.stageStart(), "-"))
	return stage
}

// stageStart is below each rank of the stage, and above those of earlier ones.
func (r Rank) stageStart() string { return string(r[:strings.IndexByte(string(r), '-')+1]) }

// stageEnd is above each rank of the stage, and below those of later ones.
func (r Rank) stageEnd() string { return r.stageStart() + "z" }

// Waves returns the wave of each cluster within its stage, from 1, if no cluster comes or goes.
// The fleet is in order of rank.
func (p Policy) Waves(fleet []Cluster) (waves []int) {
	for len(waves) < len(fleet) {
		stage := inStage(fleet, fleet[len(waves)].Rank.Stage())
		for i := range stage {
			waves = append(waves, i/p.WaveSize(len(stage))+1)
		}
	}
	return waves
}

func inStage(fleet []Cluster, stage int) []Cluster {
	return slices.DeleteFunc(slices.Clone(fleet), func(c Cluster) bool { return c.Rank.Stage() != stage })
}
