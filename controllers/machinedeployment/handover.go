package machinedeployment

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// awaitStock lets a pass of stock's end. Its sets have random names, so the
// server would not refuse a second one.
func (p *pass) awaitStock() queue.Outcome {
	p.setsListed = false
	if left := handover.StockPatience - p.now.Sub(p.since); left > 0 {
		return queue.After(left)
	}
	p.warn("WaitingForStock", handover.WaitingForStock)
	return queue.Done()
}

// release hands back once stock's own cache has every write to the sets, as its
// MachineSet controller shows. Before that, stock might make a set again.
func (p *pass) release(ctx context.Context) error {
	if p.recall(); p.config.Mode != handover.All {
		if err := p.listSets(ctx); err != nil {
			return err
		}
		if slices.ContainsFunc(p.claim(p.md).owned, func(set *machineSet) bool {
			return !slices.ContainsFunc(set.Status.Conditions, func(c metav1.Condition) bool { return c.ObservedGeneration >= set.Generation })
		}) && p.cluster != nil {
			return nil
		}
	}
	if err := p.editStatus(ctx, clearOwnStatus); err != nil {
		return err
	}
	return p.Edit(ctx, func(d *deployment) { handover.Release(d) })
}

// tidyAfterRelease covers an annotation that was simply removed.
func (p *pass) tidyAfterRelease(ctx context.Context) error {
	p.memos.Delete(kube.KeyOf(p.md))
	if meta.FindStatusCondition(p.md.Status.Conditions, stalledCondition) == nil {
		return nil
	}
	return p.EditStatus(ctx, clearOwnStatus)
}

func clearOwnStatus(d *deployment) { ClearStatus(&d.MachineDeployment) }

// ClearStatus removes from a released MachineDeployment what stock would leave stale.
func ClearStatus(md *clusterv1.MachineDeployment) {
	meta.RemoveStatusCondition(&md.Status.Conditions, stalledCondition)
}

// WhyUnsupported says why tether could not run a MachineDeployment as stock does, if it could not.
func WhyUnsupported(ctx context.Context, api *kube.API, md *clusterv1.MachineDeployment) (string, error) {
	d, err := kube.NewClient(api, deployments).Get(ctx, kube.KeyOf(md))
	if d == nil {
		return "", err
	}
	labelled := metav1.ListOptions{LabelSelector: labels.Set{clusterv1.MachineDeploymentNameLabel: md.Name}.String()}
	sets, err := kube.NewClient(api, machineSets).List(ctx, md.Namespace, labelled)
	if err != nil {
		return "", err
	}
	machines, err := kube.NewClient(api, kube.Machines).List(ctx, md.Namespace, labelled)
	if why := beyondTether(d, sets, machines); why != "" || err != nil {
		return why, err
	}
	return inPlaceExtension(ctx, api, md.Namespace)
}
