package resourceset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/diff"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/snapshot"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// dryRunConcurrency is how many clusters a command talks to at once.
const dryRunConcurrency = 32

// A Preview asks what a set would change, by server-side dry run.
type Preview struct {
	Set kube.Key
	// Cluster, if set, is the only one to ask. One of another namespace is NAMESPACE/NAME.
	Cluster string
	// Edit, if set, is a file with new versions of the set or its sources.
	Edit   []byte
	Remote remote.Config
}

// A Forecast is what would change on some clusters. It is the JSON of "tether diff".
type Forecast struct {
	Clusters []string `json:"clusters"`
	Changes  []Change `json:"changes"`
	// Error says why these clusters could not be asked.
	Error string `json:"error,omitempty"`
}

// A Change is what would become of one object.
type Change struct {
	// Action is create, update, recreate, prune or refused.
	Action string `json:"action"`
	Object string `json:"object"`
	// Diff is unified, and has the context of the forecast's first cluster.
	Diff  string `json:"diff,omitempty"`
	Cause string `json:"cause,omitempty"`
	// Note says what the server could not check.
	Note string `json:"note,omitempty"`
}

// A loadedSet is the set of a Preview, with the Clusters to look at.
type loadedSet struct {
	snapshot *snapshot.Snapshot
	set      *desired.ResolvedSet
	clusters []*clusterv1.Cluster
	remarks  []string
}

func (p Preview) load(ctx context.Context, api *kube.API, maskSecrets bool) (*loadedSet, error) {
	s, err := snapshot.Take(ctx, api, p.Set.Namespace)
	if err != nil {
		return nil, err
	}
	l := &loadedSet{snapshot: s}
	if p.Edit != nil {
		if l.remarks, err = s.Edit(p.Set.Name, p.Edit); err != nil {
			return nil, err
		}
	}
	if s.Lookup(p.Set.Name) == nil {
		return nil, snapshot.NoSuchSet(p.Set)
	}
	s.AsIfTaken, s.MaskSecrets = true, maskSecrets
	if err := s.ReadSources(ctx, func(name string) bool { return name == p.Set.Name }); err != nil {
		return nil, err
	}
	set := s.Resolved(p.Set.Name)
	if set.HasProblems() {
		return nil, errors.New(set.Problems[0].Message)
	}
	l.remarks = append(l.remarks, slices.Concat(set.Options.Ignored, set.Warnings())...)
	if held := fleet.PruningHeldMessage(set); held != "" {
		l.remarks = append(l.remarks, held)
	}

	clusters := s.ClustersOf(set.Name())
	if p.Cluster != "" {
		clusters = slices.DeleteFunc(slices.Clone(clusters), func(cluster *clusterv1.Cluster) bool { return s.NameOf(cluster) != p.Cluster })
		if len(clusters) == 0 {
			return nil, fmt.Errorf("the set selects no Cluster named %s; 'tether status %s -n %s' lists those that it does, with NAMESPACE/NAME for other namespaces",
				p.Cluster, p.Set.Name, p.Set.Namespace)
		}
	}
	l.set, l.clusters = set, clusters
	return l, nil
}

// Run returns one Forecast for each distinct result, and what a user should know about them.
func (p Preview) Run(ctx context.Context, api *kube.API) (forecasts []Forecast, remarks []string, err error) {
	l, err := p.load(ctx, api, false)
	if err != nil {
		return nil, nil, err
	}
	s, set, clusters, remarks := l.snapshot, l.set, l.clusters, l.remarks
	remarks = append(remarks, ignoredEdits(s, set, clusters)...)
	if slices.ContainsFunc(clusters, func(cluster *clusterv1.Cluster) bool { return s.BindingOf(cluster).HasSentSecretValues() }) {
		remarks = append(remarks, "On clusters that have been sent values from a Secret, the values that would be replaced are masked")
	}
	each := make([]Forecast, len(clusters))
	var asking errgroup.Group
	asking.SetLimit(dryRunConcurrency)
	for i, cluster := range clusters {
		asking.Go(func() error {
			changes, err := p.changesOn(ctx, s, set, cluster)
			each[i] = Forecast{Clusters: []string{s.NameOf(cluster)}, Changes: append([]Change{}, changes...)}
			if err != nil {
				each[i].Error = problem.Excerpt(err.Error())
			}
			return ctx.Err()
		})
	}
	if err := asking.Wait(); err != nil {
		return nil, nil, err
	}
	return groupAlike(each), remarks, nil
}

func (p Preview) changesOn(ctx context.Context, s *snapshot.Snapshot, set *desired.ResolvedSet, cluster *clusterv1.Cluster) (changes []Change, err error) {
	run, err := s.DryRun(ctx, set, cluster, p.Remote)
	if err != nil {
		return nil, err
	}
	defer run.Connection.Release()

	for _, prediction := range run.Predictions {
		masking := diff.MaskNothing
		if prediction.Object.Confidential || run.Set.HoldsSecretValue(prediction.Before) {
			masking = diff.MaskAll
		} else if s.BindingOf(cluster).HasSentSecretValues() {
			masking = diff.MaskReplaced
		}
		if change := changeOf(prediction, masking); change.Action != "" {
			changes = append(changes, change)
		}
	}
	if !set.Prunes() {
		return changes, nil
	}
	pruned, err := applier.PredictPruning(ctx, run.Connection, run.State, run.Set)
	if err != nil {
		return changes, errors.New("cannot prune: " + problem.Explain(err, false))
	}
	for _, prediction := range pruned {
		change := Change{Action: "prune", Object: prediction.Object.String()}
		if prediction.Err != nil {
			change.Action = "refused"
			change.Cause = "cannot prune: " + problem.Explain(prediction.Err, false)
		}
		changes = append(changes, change)
	}
	return changes, nil
}

// ignoredEdits explains why an edit to a source of an ApplyOnce set shows no change.
func ignoredEdits(s *snapshot.Snapshot, set *desired.ResolvedSet, clusters []*clusterv1.Cluster) (remarks []string) {
	if set.Reconciles() {
		return nil
	}
	for _, src := range set.Sources {
		hasOtherVersion := func(cluster *clusterv1.Cluster) bool {
			record := s.BindingOf(cluster).Record(set.SeenFrom(cluster.Namespace).Name(), src.Ref)
			return record.Applied && record.Hash != src.Hash
		}
		if slices.ContainsFunc(clusters, hasOtherVersion) {
			remarks = append(remarks, fmt.Sprintf("The strategy is ApplyOnce, so the edit of %s does not go to clusters that have an earlier version", src))
		}
	}
	return remarks
}

// changeOf returns the zero Change if the object would stay as it is.
func changeOf(prediction applier.Prediction, masking diff.Masking) Change {
	confidential := masking != diff.MaskNothing
	change := Change{Action: string(prediction.Action), Object: prediction.Object.Manifest.String(), Note: prediction.Note}
	err := prediction.Err
	switch {
	case err != nil:
	case prediction.Action == object.ActionNone:
		return Change{}
	case prediction.Action == object.ActionRecreate:
		change.Cause = problem.Explain(prediction.Refusal, confidential)
	default:
		change.Diff, err = diff.Unified(prediction.Before, prediction.After, masking)
		if err == nil && change.Diff == "" {
			return Change{}
		}
	}
	if err != nil {
		return Change{Action: "refused", Object: change.Object, Cause: problem.Explain(err, confidential)}
	}
	return change
}

// groupAlike merges forecasts that change the same lines, the largest group
// first. The lines around those may differ, as a Service's address does.
func groupAlike(each []Forecast) (groups []Forecast) {
	index := map[string]int{}
	for _, forecast := range each {
		var key strings.Builder
		key.WriteString(forecast.Error)
		for _, change := range forecast.Changes {
			fmt.Fprintf(&key, "%q %q %q %q\n", change.Action, change.Object, change.Cause, change.Note)
			for line := range strings.Lines(change.Diff) {
				if line[0] == '+' || line[0] == '-' {
					key.WriteString(line)
				}
			}
		}
		if at, seen := index[key.String()]; seen {
			groups[at].Clusters = append(groups[at].Clusters, forecast.Clusters...)
		} else {
			index[key.String()] = len(groups)
			groups = append(groups, forecast)
		}
	}
	slices.SortStableFunc(groups, func(a, b Forecast) int { return cmp.Compare(len(b.Clusters), len(a.Clusters)) })
	return groups
}
