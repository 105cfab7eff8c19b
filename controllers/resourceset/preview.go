package resourceset

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// previewConcurrency is how many clusters a preview talks to at once.
const previewConcurrency = 32

// A Preview asks what a set would change, by server-side dry run.
type Preview struct {
	Set kube.Key
	// Cluster, if set, is the only one to ask.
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
}

// Run returns one Forecast for each distinct result, and what a user should know about them.
func (p Preview) Run(ctx context.Context, api *kube.API) (forecasts []Forecast, remarks []string, err error) {
	s, err := takeSnapshot(ctx, api, p.Set.Namespace)
	if err != nil {
		return nil, nil, err
	}
	if p.Edit != nil {
		if remarks, err = s.edit(p.Set, p.Edit); err != nil {
			return nil, nil, err
		}
	}
	if s.sets[p.Set.Name] == nil {
		return nil, nil, noSuchSet(p.Set)
	}
	if err := s.readEditions(ctx, api); err != nil {
		return nil, nil, err
	}
	e := s.editions[slices.IndexFunc(s.editions, func(e *edition) bool { return e.set.Name == p.Set.Name })]
	if len(e.faults) > 0 {
		return nil, nil, errors.New(e.faults[0].text)
	}
	remarks = append(remarks, e.problems...)
	if held := describePruning(e); held != nil {
		remarks = append(remarks, held.Message)
	}

	clusters := slices.DeleteFunc(slices.Clone(s.clusters), func(cluster *clusterv1.Cluster) bool {
		return !e.matches(cluster) || p.Cluster != "" && cluster.Name != p.Cluster
	})
	if p.Cluster != "" && len(clusters) == 0 {
		return nil, nil, fmt.Errorf("the set selects no Cluster named %s; 'tether status %s' lists those that it does", p.Cluster, p.Set.Name)
	}
	each := make([]Forecast, len(clusters))
	var asking errgroup.Group
	asking.SetLimit(previewConcurrency)
	for i, cluster := range clusters {
		asking.Go(func() error {
			changes, err := p.ask(ctx, api, s, e, cluster)
			if each[i] = (Forecast{Clusters: []string{cluster.Name}, Changes: append([]Change{}, changes...)}); err != nil {
				each[i].Error = excerpt(err.Error())
			}
			return ctx.Err()
		})
	}
	if err := asking.Wait(); err != nil {
		return nil, nil, err
	}
	return groupAlike(each), remarks, nil
}

func (p Preview) ask(ctx context.Context, api *kube.API, s *snapshot, e *edition, cluster *clusterv1.Cluster) (changes []Change, err error) {
	connection, err := remote.Dial(ctx, api, kube.KeyOf(cluster), p.Remote)
	if err != nil {
		return nil, fmt.Errorf("cannot connect: %w", err)
	}
	defer connection.Release()
	c := &courier{connection: connection, matching: s.matching(cluster)}
	binding := s.bindings[cluster.Name]
	if known := identityOf(binding).workload; known != "" && known != connection.Identity {
		binding = nil
	}

	for _, source := range e.sources {
		if !e.reconciles() && !isDue(recordOf(binding, e.set.Name, source.ref), source.hash, false) {
			continue
		}
		for i := range source.bundle.Objects {
			object := &source.bundle.Objects[i]
			change, err := c.forecast(ctx, e, object)
			if remote.Broken(err) {
				return nil, errors.New(remote.Explain(err))
			} else if err != nil {
				change = Change{Action: "refused", Cause: explain(err, isConfidential(object, c.matching))}
			}
			if change.Object = object.String(); change.Action != "" {
				changes = append(changes, change)
			}
		}
	}
	if !e.prunes() {
		return changes, nil
	}
	pruned, err := c.forecastPruning(ctx, e)
	if err != nil {
		return nil, errors.New("cannot prune: " + explain(err, false))
	}
	return append(changes, pruned...), nil
}

// forecast returns the zero Change if the object would stay as it is.
func (c *courier) forecast(ctx context.Context, e *edition, desired *manifest.Object) (Change, error) {
	confidential := isConfidential(desired, c.matching)
	options := object.ApplyOptions{Recreate: e.recreate}
	if e.reconciles() {
		desired, options.KeepCreated = combine(desired, c.matching)
	}
	var prediction object.Prediction
	client, err := object.Find(ctx, c.connection, desired)
	if err == nil && e.reconciles() {
		prediction, err = client.PredictApply(ctx, options)
	} else if err == nil {
		prediction, err = client.PredictCreate(ctx)
	}
	definesKind := func(o *manifest.Object) bool { return o.Defines != nil && o.Defines.Kind == desired.Kind.GroupKind() }
	isNamespace := func(o *manifest.Object) bool { return o.Foundation() && o.Name == desired.Namespace }
	switch {
	case meta.IsNoMatchError(err) && c.awaitsFoundation(definesKind), apierrors.IsNotFound(err) && c.awaitsFoundation(isNamespace):
		return describeChange("create", nil, desired.JSON, confidential)
	case err != nil, prediction.Action == object.ActionNone:
		return Change{}, err
	case prediction.Action == object.ActionRecreate:
		return Change{Action: "recreate", Cause: explain(prediction.Refusal, confidential)}, nil
	}
	return describeChange(string(prediction.Action), prediction.Before, prediction.After, confidential)
}

// awaitsFoundation reports whether a set ships the Namespace or CRD that a dry run cannot put in place.
func (c *courier) awaitsFoundation(is func(*manifest.Object) bool) bool {
	return slices.ContainsFunc(c.matching, func(e *edition) bool { return slices.ContainsFunc(slices.Collect(e.allObjects()), is) })
}

func (c *courier) forecastPruning(ctx context.Context, e *edition) (changes []Change, err error) {
	inv, err := readInventory(ctx, c.connection, e.set.Name)
	if err != nil {
		return nil, err
	}
	leavers, err := c.leavers(ctx, inv, e)
	if len(leavers) > 0 {
		err = checkHeirs(c.matching)
	}
	for _, l := range leavers {
		if c.fateOf(ctx, l, c.matching).doomed {
			changes = append(changes, Change{Action: "prune", Object: l.object.String()})
		}
	}
	return changes, err
}
