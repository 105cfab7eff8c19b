package snapshot

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// A DryRun is what applying one set would do to the objects of one cluster.
type DryRun struct {
	// Connection is there for further questions. The caller must release it.
	Connection  *remote.Connection
	State       *desired.State
	Set         *plan.SetPlan
	Predictions []applier.Prediction
}

// DryRun asks one of a set's clusters. It needs [Snapshot.AsIfTaken], so that nothing holds the set back.
// An error means that the cluster could not be asked, and is safe to show.
func (s *Snapshot) DryRun(ctx context.Context, set *desired.ResolvedSet, cluster *clusterv1.Cluster, config remote.Config) (*DryRun, error) {
	connection, err := remote.Dial(ctx, s.api, kube.KeyOf(cluster), config)
	if err != nil {
		return nil, fmt.Errorf("cannot connect: %w", err)
	}
	b := s.BindingOf(cluster)
	if b.Identity().IsReplacedBy(binding.Identity{Cluster: cluster.UID, Workload: connection.Identity}) {
		b = binding.Read()
	}
	name := set.SeenFrom(cluster.Namespace).Name()

	var clusterScoped []schema.GroupKind
	for {
		planned := s.Plan(cluster, b, clusterScoped...)
		if variant := planned.Set(name); variant.LacksValues() {
			connection.Release()
			return nil, errors.New(variant.ValueProblem.Message)
		}
		predictions, err := applier.Predict(ctx, connection, planned.Desired, planned.Set(name))
		if scope, mustResolve := errors.AsType[*applier.ScopeError](err); mustResolve {
			clusterScoped = append(clusterScoped, scope.Kind) // That kind is not in doubt again.
			continue
		}
		if err != nil {
			connection.Release()
			return nil, errors.New(remote.Explain(err))
		}
		return &DryRun{Connection: connection, State: planned.Desired, Set: planned.Set(name), Predictions: predictions}, nil
	}
}
