package machinedeployment

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// extensionRecheck paces the look for in-place update extensions, which are not watched.
const extensionRecheck = time.Minute

// run is the pass over a MachineDeployment that is tether's, unpaused and not being deleted.
func (p *pass) run(ctx context.Context) (queue.Outcome, error) {
	// A set that the cache lacks would be made a second time. There can be none if
	// no manager has put its finalizer on yet.
	p.machinesSeen = p.machinesByDeployment(p.md.Namespace, p.md.Name)
	mayLackSet := currentSet(p.md, p.claim(p.md).owned, p.now) == nil && slices.Contains(p.md.Finalizers, clusterv1.MachineDeploymentFinalizer)
	if !p.setsListed || mayLackSet {
		if err := p.listSets(ctx); err != nil {
			return queue.Done(), err
		}
	}
	claimed := p.claim(p.md)

	obstacle, err := p.whyUnfaithful(ctx, slices.Concat(claimed.owned, claimed.orphans))
	if err != nil {
		return queue.Done(), err
	}
	if obstacle != "" {
		p.warn("NotSupported", "tether leaves this MachineDeployment untouched, since "+obstacle+". Hand it back to stock Cluster API")
		return queue.After(extensionRecheck), nil
	}
	p.warn("NotSupported", "")
	if handover.IsHandedOver(p.md) {
		p.warn("AutoscalerIgnores", handover.AutoscalerWarning(p.md))
	}

	err = p.converge(ctx, claimed)
	if guard.Raced(err) {
		return queue.Done(), err
	}
	p.owned, p.converged = p.claim(p.md).owned, err == nil && p.stall == stall{}
	return p.report(ctx, err)
}

// converge makes every write but the status.
func (p *pass) converge(ctx context.Context, claimed claim) error {
	p.owned = claimed.owned
	if claimed.doubt != "" {
		p.stall, p.setsInDoubt = stall{"AmbiguousOwnership", claimed.doubt}, true
		p.warn("FailedAdopt", claimed.doubt)
		return p.writeMetadata(ctx, "")
	}
	p.warn("FailedAdopt", "")
	if len(claimed.orphans) > 0 {
		err := p.adopt(ctx, claimed.orphans)
		if p.owned, p.setsInDoubt = p.claim(p.md).owned, err != nil; err != nil {
			return err
		}
	}
	if p.md.Spec.Replicas == nil && len(p.owned) == 0 {
		if err := p.Edit(ctx, func(d *deployment) { d.Spec.Replicas = new(defaultReplicas(d)) }); err != nil {
			return err
		}
	}

	templateErr := p.ownTemplates(ctx)
	in, invalid := intentOf(p.md)
	if invalid != nil {
		p.stall = stall{"InvalidSpec", invalid.Error()}
		p.warn("InvalidSpec", invalid.Error())
		return cmp.Or(p.writeMetadata(ctx, ""), templateErr)
	}
	p.warn("InvalidSpec", "")
	return cmp.Or(p.roll(ctx, in, templateErr == nil), templateErr)
}

func (p *pass) roll(ctx context.Context, in intent, templatesRead bool) error {
	steps := plan(in, observation{
		sets: p.owned, machines: p.machinesSeen, now: p.now, mayCreate: templatesRead && len(p.missing) == 0,
		holderOf: func(name string) types.UID {
			// One that came after the sets were read may be this very rollout's.
			if set := p.sets.Get(kube.Key{Namespace: in.Namespace, Name: name}); set != nil &&
				(claimantOf(set) != in.Name || set.DeletionTimestamp != nil && metav1.GetControllerOfNoCopy(set) == nil ||
					slices.ContainsFunc(p.owned, func(owned *machineSet) bool { return owned.UID == set.UID })) {
				return set.UID
			}
			return ""
		},
	})
	var revision string
	if len(steps) > 0 && steps[0].current {
		revision = steps[0].after.Annotations[clusterv1.RevisionAnnotation]
	} else if !in.paused && len(p.missing) > 0 {
		p.stall = stall{"TemplateMissing", strings.Join(p.missing, "; ")}
	}

	// While a set's revision is below the MachineDeployment's, its Machines get no
	// remediation. So the revision follows the sets, unless there are none yet.
	early := revision
	if len(p.owned) > 0 {
		early = ""
	}
	if err := p.writeMetadata(ctx, early); err != nil {
		return err
	}
	for _, step := range steps {
		if err := p.take(ctx, step); err != nil {
			return err
		}
	}
	return p.writeMetadata(ctx, revision)
}

// writeMetadata leaves the revision as it is if the one given is empty.
func (p *pass) writeMetadata(ctx context.Context, revision string) error {
	owners := p.md.ObjectMeta
	if err := p.clusterOwner.Own(ctx, &owners, len(p.owned) > 0); err != nil {
		return err
	}
	return p.Edit(ctx, func(d *deployment) {
		addFinalizer(d)
		d.OwnerReferences = owners.OwnerReferences
		metav1.SetMetaDataLabel(&d.ObjectMeta, clusterv1.ClusterNameLabel, d.Spec.ClusterName)
		if revision != "" {
			metav1.SetMetaDataAnnotation(&d.ObjectMeta, clusterv1.RevisionAnnotation, revision)
		}
	})
}

func (p *pass) take(ctx context.Context, s step) error {
	switch {
	case s.before == nil:
		return p.create(ctx, s)
	case s.after == nil:
		return p.remove(ctx, s.before, metav1.DeletePropagationBackground, s.why)
	case !differs(s.before, s.after):
		return nil
	}
	from, to := replicasOf(s.before), replicasOf(s.after)
	if from == to {
		if err := p.apply(ctx, s); err != nil {
			return p.failed("FailedUpdate", err)
		}
		return nil
	}
	if err := p.Confirm(ctx); err != nil {
		return err
	}
	if err := p.apply(ctx, s); err != nil {
		return p.failed("FailedScale", err)
	}
	p.did(ctx, "SuccessfulScale", fmt.Sprintf("Scaled MachineSet %s from %d to %d: %s", s.after.Name, from, to, s.why))
	return nil
}

func (p *pass) apply(ctx context.Context, s step) error {
	if s.before.mendedFields != nil {
		mended := kube.Copy(s.before)
		mended.ManagedFields = s.before.mendedFields
		written, err := p.sets.Patch(ctx, s.before, mended)
		if err != nil {
			return err
		}
		s.after.ResourceVersion = written.ResourceVersion
	}
	_, err := p.sets.Apply(ctx, s.after, fieldManager)
	return err
}

func (p *pass) create(ctx context.Context, s step) error {
	// If this machine's clock is ahead, the server would date the set before
	// spec.rollout.after, and it would be replaced at once.
	if after := cutoff(p.md, p.now); !after.IsZero() {
		trial, err := kube.NewClient(p.config.API, machineSets).Apply(ctx, s.after, metav1.ApplyOptions{FieldManager: fieldManager, DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return p.failed("FailedCreate", err)
		} else if trial.CreationTimestamp.Time.Before(after) {
			return guard.ErrOvertaken
		}
	}
	if err := p.Confirm(ctx); err != nil {
		return err
	}
	if _, err := p.sets.Apply(ctx, s.after, fieldManager); err != nil {
		return p.failed("FailedCreate", err)
	}
	p.did(ctx, "SuccessfulCreate", fmt.Sprintf("Created MachineSet %s with %d replicas: %s", s.after.Name, replicasOf(s.after), s.why))
	return nil
}

func (p *pass) remove(ctx context.Context, set *machineSet, propagation metav1.DeletionPropagation, why string) error {
	if set.DeletionTimestamp != nil {
		return nil
	}
	if err := p.Confirm(ctx); err != nil {
		return err
	}
	if err := p.sets.Delete(ctx, set, propagation); err != nil {
		return p.failed("FailedDelete", err)
	}
	p.did(ctx, "SuccessfulDelete", fmt.Sprintf("Deleted MachineSet %s: %s", set.Name, why))
	return nil
}

func (p *pass) did(ctx context.Context, reason, message string) {
	klog.FromContext(ctx).Info(message)
	p.event(corev1.EventTypeNormal, reason, message)
}
