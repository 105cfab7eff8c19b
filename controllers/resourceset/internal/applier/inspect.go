package applier

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// maxProbes bounds the reads that a cluster which is new to a set costs.
const maxProbes = 10

// inspect reads a set's workloads. A failure outweighs one that is not ready yet.
func (p *pass) inspect(ctx context.Context, set *SetResult) {
	p.try(ctx, set, &Attempt{}, func(ctx context.Context) error {
		set.Inspection = rollout.Health{Result: rollout.Passed}
		for workload := range set.Plan.Objects() {
			check := rollout.HealthCheckFor(workload.ID.Kind)
			if check == nil {
				continue
			}
			var health rollout.Health
			live, err := read(ctx, p.applier.Connection, workload)
			if err == nil {
				health = check(live, set.Plan.WaveStart())
			} else {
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

// Probe looks for the objects of the sets that the binding has no trace of: see
// plan.SetPlan.Probe. It returns the sets that the cluster has, or may have, had before.
// If the answer is not complete, nothing may be sent, and result says why.
func (a *Applier) Probe(ctx context.Context, result *Result) (found []string, complete bool) {
	p := a.newPass(result)
	for _, set := range result.Sets {
		if !set.Plan.Probe {
			continue
		}
		var attempt Attempt
		p.try(ctx, set, &attempt, func(ctx context.Context) error {
			delivered, err := wasDelivered(ctx, a.Connection, set.Plan.SetState)
			if delivered {
				found = append(found, set.Plan.Name())
			}
			return err
		})
		if !attempt.Done {
			return nil, false
		}
	}
	return found, true
}

func wasDelivered(ctx context.Context, connection *remote.Connection, set *desired.SetState) (bool, error) {
	for _, o := range objectsToProbe(set) {
		var live *metav1.PartialObjectMetadata
		client, err := object.Find(ctx, connection, o.Manifest)
		if err == nil {
			live, err = client.Metadata(ctx)
		}
		switch {
		case apierrors.IsNotFound(err), meta.IsNoMatchError(err):
		case endsPass(err):
			return false, err
		case err != nil, mayComeFromASet(live):
			return true, nil // In doubt, the cluster waits for its wave.
		}
	}
	return false, nil
}

// objectsToProbe has the workloads first, since an edit is least likely to have renamed those.
func objectsToProbe(set *desired.SetState) []*desired.Object {
	var workloads, others []*desired.Object
	for o := range set.Objects() {
		switch {
		case o.IsShared() || o.Manifest.Name == "":
		case rollout.HealthCheckFor(o.ID.Kind) != nil:
			workloads = append(workloads, o)
		default:
			others = append(others, o)
		}
	}
	all := slices.Concat(workloads, others)
	return all[:min(len(all), maxProbes)]
}

// mayComeFromASet is false for an object that every new cluster has, such as kubeadm's CoreDNS.
func mayComeFromASet(live *metav1.PartialObjectMetadata) bool {
	return len(live.ManagedFields) == 0 || slices.ContainsFunc(live.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == kube.FieldManager || entry.Manager == object.StockFieldManager
	})
}
