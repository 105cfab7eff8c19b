package applier

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/remote"
)

// inspect reads a set's workloads, Jobs and custom resources. A failure outweighs one that is not ready yet.
func (r *run) inspect(ctx context.Context, set *SetResult) {
	r.try(ctx, set, &Attempt{}, func(ctx context.Context) error {
		set.Inspection = rollout.Health{Result: rollout.Passed}
		for workload := range set.Plan.Objects() {
			check := rollout.HealthCheckFor(workload.ID.Kind)
			if check == nil {
				continue
			}
			var health rollout.Health
			live, err := read(ctx, r.applier.Connection, workload)
			switch {
			case err == nil:
				health = check(live, set.Plan.WaveStart())
			case apierrors.IsNotFound(err) && rollout.IsJob(workload.ID.Kind):
				continue
			default:
				health.Message = "cannot be read: " + problem.Explain(err, true)
			}
			health.Message = problem.Excerpt(workload.Manifest.String()) + " " + health.Message

			if health.Result == rollout.Failed || endsPass(err) {
				set.Inspection = health
				return err
			}
			if health.Result == rollout.Pending && set.Inspection.Result == rollout.Passed {
				set.Inspection = health
			}
		}
		return nil
	})
}

func read(ctx context.Context, connection *remote.Connection, o *desired.Object) ([]byte, error) {
	client, err := object.Find(ctx, connection, o.Manifest)
	if err != nil {
		return nil, err
	}
	return client.Read(ctx)
}

// endsPass reports whether an error says that further requests would fail too.
func endsPass(err error) bool { return remote.Broken(err) || apierrors.IsTooManyRequests(err) }
