package applier

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// maxProbes bounds the reads that a cluster which is new to a set costs.
const maxProbes = 10

// Probe looks for the objects of the sets that the binding has no trace of: see
// plan.SetPlan.Probe. It returns the sets that the cluster has had before.
// If the answer is not complete, nothing may be sent, and result says why.
func (a *Applier) Probe(ctx context.Context, result *Result) (found []string, complete bool) {
	r := a.newRun(result)
	for _, set := range result.Sets {
		if !set.Plan.Probe {
			continue
		}
		var attempt Attempt
		r.try(ctx, set, &attempt, func(ctx context.Context) error {
			delivered, err := wasDelivered(ctx, a.Connection, set.Plan.SetState)
			if delivered {
				found = append(found, set.Plan.Name())
			}
			return err
		})
		if !attempt.Done {
			result.ProbeErr = attempt.Err
			return nil, false
		}
	}
	return found, true
}

// wasDelivered fails only if no object could be read. One kind may stay unreadable until the set itself is applied.
func wasDelivered(ctx context.Context, connection *remote.Connection, set *desired.SetState) (bool, error) {
	var firstErr error
	answered := false
	for _, m := range objectsToProbe(set) {
		var live *metav1.PartialObjectMetadata
		client, err := object.Find(ctx, connection, m)
		if err == nil {
			live, err = client.Metadata(ctx)
		}
		switch {
		case err == nil && mayComeFromASet(live):
			return true, nil
		case err == nil, apierrors.IsNotFound(err), meta.IsNoMatchError(err):
			answered = true
		case endsPass(err), ctx.Err() != nil:
			return false, err
		default:
			firstErr = cmp.Or(firstErr, err)
		}
	}
	if answered {
		return false, nil
	}
	return false, firstErr
}

// objectsToProbe begins with what an edit is least likely to have renamed: the inventory,
// and then the workloads. A shared object may be another set's, and so is the last resort.
func objectsToProbe(set *desired.SetState) []*manifest.Object {
	var inventory, workloads, others, shared []*manifest.Object
	if id := set.Inventory(); id.Name != "" {
		inventory = append(inventory, parentOf(id, nil))
	}
	for o := range set.Objects() {
		switch {
		case o.Err != nil:
		case o.IsShared():
			shared = append(shared, o.Manifest)
		case rollout.IsWorkload(o.ID.Kind):
			workloads = append(workloads, o.Manifest)
		default:
			others = append(others, o.Manifest)
		}
	}
	all := slices.Concat(inventory, workloads, others)
	if len(all) == 0 {
		all = shared
	}
	return all[:min(len(all), maxProbes)]
}

// mayComeFromASet is false for an object that every new cluster has, such as kubeadm's CoreDNS.
func mayComeFromASet(live *metav1.PartialObjectMetadata) bool {
	return len(live.ManagedFields) == 0 || slices.ContainsFunc(live.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == kube.FieldManager || entry.Manager == object.StockFieldManager
	})
}
