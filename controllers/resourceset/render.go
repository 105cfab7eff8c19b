package resourceset

import (
	"context"
	"encoding/json"
	"errors"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/diff"
	"github.com/tether/tether/controllers/resourceset/internal/snapshot"
	"github.com/tether/tether/kube"
)

// Render returns, in JSON, the objects that the set wants p.Cluster to hold, with whatever
// comes from a Secret masked. It asks no workload cluster.
func (p Preview) Render(ctx context.Context, api *kube.API) (objects []json.RawMessage, remarks []string, err error) {
	l, err := p.load(ctx, api, true)
	if err != nil {
		return nil, nil, err
	}
	if len(l.clusters) != 1 {
		return nil, nil, errors.New("name one Cluster")
	}
	cluster := l.clusters[0]
	set := l.snapshot.Plan(cluster, l.snapshot.BindingOf(cluster)).Set(l.set.SeenFrom(cluster.Namespace).Name())
	if set.HasProblems() {
		return nil, nil, errors.New(set.Problems[0].Message)
	}

	seen := sets.New[*desired.Object]()
	for o := range set.Objects() {
		if seen.Has(o) {
			continue
		}
		seen.Insert(o)
		body := o.Body().JSON
		// The values that references took from a Secret are masked already, one by one.
		if o.Manifest.IsSecret() || o.FromSecretSource {
			body = diff.Masked(body)
		}
		objects = append(objects, body)
	}
	if state := snapshot.FactsOf(l.set).Rollout; state != nil && !state.Released(l.set.RankOf(cluster)) && !state.Done {
		l.remarks = append(l.remarks, "This is the set's latest revision, which its rollout has not released to this cluster")
	}
	return objects, l.remarks, nil
}
