package resourceset

import (
	"cmp"
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/controllers/resourceset/internal/snapshot"
	"github.com/tether/tether/kube"
)

// A RolloutReport has the order in which a set's edits go out, and how far the present one
// has got. It is the JSON of "tether rollout status".
type RolloutReport struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Revision  string `json:"revision"`
	// LastGood is the latest revision that completed, if that is known.
	LastGood string `json:"lastGood,omitempty"`
	Halted   bool   `json:"halted,omitempty"`
	// Summary says what the rollout is doing, or waits for.
	Summary  string         `json:"summary"`
	Problems []string       `json:"problems"`
	Warnings []string       `json:"warnings,omitempty"`
	Stages   []RolloutStage `json:"stages"`
}

// A RolloutStage has its clusters in the order of their waves.
type RolloutStage struct {
	// Selector is a label selector, or says that the stage has all clusters or the remaining ones.
	Selector string           `json:"selector"`
	Clusters []RolloutCluster `json:"clusters"`
}

// A RolloutCluster is one cluster's place in a rollout.
type RolloutCluster struct {
	Delivery
	// Wave counts from 1 in each stage.
	Wave int `json:"wave"`
	// Revision is the last that the cluster was sent. It is empty if there is no record of one.
	Revision string `json:"revision,omitempty"`
}

// RolloutOf reads from the management cluster alone.
func RolloutOf(ctx context.Context, api *kube.API, key kube.Key) (RolloutReport, error) {
	s, err := snapshot.Take(ctx, api, key.Namespace)
	if err != nil {
		return RolloutReport{}, err
	}
	if s.Lookup(key.Name) == nil {
		return RolloutReport{}, snapshot.NoSuchSet(key)
	}
	if err := s.ReadSources(ctx, func(name string) bool { return name == key.Name }); err != nil {
		return RolloutReport{}, err
	}
	set := s.Resolved(key.Name)
	progress := progressOf(s, set, deliveriesIn(s)[key.Name])
	report := RolloutReport{
		Namespace: key.Namespace, Name: key.Name, Revision: set.Revision, Halted: progress.Halted,
		Summary: summarizeRollout(set, progress), Problems: progress.Problems, Warnings: progress.Warnings,
		Stages: stagesOf(s, set, progress.Clusters),
	}
	if state := snapshot.FactsOf(set).Rollout; state != nil {
		report.LastGood = state.LastGood
	}
	for i, stage := range report.Stages[:len(report.Stages)-1] {
		if len(stage.Clusters) == 0 && progress.Uninstall == "" {
			report.Warnings = append(report.Warnings, "No cluster is in "+set.Options.Waves.DescribeStage(i)+", so it is skipped")
		}
	}
	return report, nil
}

func summarizeRollout(set *desired.ResolvedSet, progress Progress) string {
	switch state := snapshot.FactsOf(set).Rollout; {
	case progress.Paused:
		return "The set is paused; 'tether resume' continues it"
	case state == nil:
		return "An edit goes to all clusters at once"
	case progress.Halted:
		return "The rollout is halted; revert the edit, or use 'tether rollout retry'"
	case state.Done && progress.Uninstall != "":
		return progress.Uninstall
	case state.Done:
		return "No edit is rolling out; the next one goes in this order"
	}
	return cmp.Or(progress.Rollout, "The rollout of this revision has not begun")
}

func stagesOf(s *snapshot.Snapshot, set *desired.ResolvedSet, deliveries []Delivery) []RolloutStage {
	policy := set.Options.Waves
	stages := make([]RolloutStage, len(policy.Stages)+1)
	for i := range stages {
		stages[i] = RolloutStage{Selector: policy.StageName(i), Clusters: []RolloutCluster{}}
	}
	byName := map[string]Delivery{}
	var ranked []rollout.Cluster
	for _, d := range deliveries {
		byName[d.Cluster] = d
		ranked = append(ranked, rollout.Cluster{Name: d.Cluster, Rank: set.RankOf(s.Clusters[d.Cluster])})
	}
	rollout.SortByRank(ranked)
	for i, wave := range policy.Waves(ranked) {
		cluster, stage := s.Clusters[ranked[i].Name], &stages[ranked[i].Rank.Stage()]
		note := s.BindingOf(cluster).Note(set.SeenFrom(cluster.Namespace).Name())
		stage.Clusters = append(stage.Clusters, RolloutCluster{Delivery: byName[ranked[i].Name], Wave: wave, Revision: note.Revision})
	}
	return stages
}

// PromoteRollout ends the wait between two stages of an edit or, if there is none, of an uninstall.
// refusal says why there is nothing to promote.
func PromoteRollout(ctx context.Context, api *kube.API, key kube.Key) (refusal string, err error) {
	return editRollout(ctx, api, key, func(set *addonsv1.ClusterResourceSet, state rollout.State) error {
		promoted, err := state.Promote()
		uninstall := rollout.ParseUninstall(set.Annotations[rollout.UninstallStateAnnotation])
		switch {
		case err == nil && set.DeletionTimestamp == nil:
			setAnnotation(set, rollout.StateAnnotation, promoted.String())
		case uninstall.IsWaiting():
			uninstall.Promoted = true
			setAnnotation(set, rollout.UninstallStateAnnotation, uninstall.String())
		case set.DeletionTimestamp != nil:
			return errors.New("it is being deleted, and is not waiting between two stages")
		default:
			return err
		}
		return nil
	})
}

// RetryRollout clears a halt, so that the same edit is tried again. refusal says why it did not.
func RetryRollout(ctx context.Context, api *kube.API, key kube.Key) (refusal string, err error) {
	return editRollout(ctx, api, key, func(set *addonsv1.ClusterResourceSet, state rollout.State) error {
		retried, err := state.Retry(metav1.Now())
		if err == nil {
			setAnnotation(set, rollout.StateAnnotation, retried.String())
		}
		return err
	})
}

func editRollout(ctx context.Context, api *kube.API, key kube.Key, edit func(*addonsv1.ClusterResourceSet, rollout.State) error) (refusal string, err error) {
	client := kube.NewClient(api, kube.ResourceSets)
	set, err := client.Get(ctx, key)
	if set == nil {
		return "", cmp.Or(err, snapshot.NoSuchSet(key))
	}
	_, err = client.Edit(ctx, set, func(set *addonsv1.ClusterResourceSet) {
		refusal = ""
		state, _ := rollout.Parse(set.Annotations[rollout.StateAnnotation]) // What does not parse has no wave and no halt.
		if snapshot.FactsOf(desired.NewResolvedSet(set, nil)).Role == binding.RunByStock {
			refusal = "stock runs it, and has no rollouts"
		} else if err := edit(set, state); err != nil {
			refusal = err.Error()
		}
	})
	return refusal, err
}
