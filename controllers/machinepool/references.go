package machinepool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

// generationAnnotation changes on an InfraMachinePool when its pool does. Some
// providers ignore the events of a pool that is handed over, but not their own.
const generationAnnotation = handover.Prefix + "pool-generation"

// The reasons why a part cannot be used.
const (
	doesNotExist      = clusterv1.ObjectDoesNotExistReason
	notInstalled      = "CRDNotInstalled"
	unreadable        = "CRDNotUsable"
	controlledByOther = "ControlledByAnother"
)

type reference = clusterv1.ContractVersionedObjectReference

// A part is a pool's bootstrap config or its InfraMachinePool.
type part struct {
	ref   reference
	store *kube.Store[*provided]
	// object is nil if there is a reason, or if the pool has no such part.
	object          *provided
	reason, message string
}

func partsOf(p *pool) []reference {
	return slices.DeleteFunc([]reference{p.Spec.Template.Spec.Bootstrap.ConfigRef, p.Spec.Template.Spec.InfrastructureRef},
		func(ref reference) bool { return !ref.IsDefined() })
}

func asOwner(p *pool) ownerref.Owner { return ownerref.Of(p, kube.MachinePools.Kind) }

// usable is false for a terminating object too, whose readiness says nothing.
func (pt part) usable() bool { return pt.object != nil && pt.object.DeletionTimestamp == nil }

func (pt part) ready() bool { return pt.usable() && pt.object.isReady() }

// read returns a part, from the cache unless live is set.
func (p *pass) read(ctx context.Context, ref reference, live bool) (part, error) {
	pt := part{ref: ref}
	if !ref.IsDefined() {
		return pt, nil
	}
	kind, err := p.parts.Kind(ctx, ref.GroupKind())
	if err != nil {
		if pt.reason, pt.message = unreadable, err.Error(); errors.Is(err, kube.ErrNotInstalled) {
			pt.reason = notInstalled
		}
		return pt, ctx.Err()
	}
	get := kind.Latest
	if live {
		get = kind.Live
	}
	object, err := get(ctx, kube.Key{Namespace: p.pool.Namespace, Name: ref.Name})
	if pt.store = kind.Store; object == nil {
		pt.reason, pt.message = doesNotExist, fmt.Sprintf("%s %s does not exist", ref.Kind, ref.Name)
	} else if controller := metav1.GetControllerOfNoCopy(object); controller != nil && !asOwner(p.pool).Matches(*controller) {
		pt.reason, pt.message = controlledByOther, fmt.Sprintf("%s %s is controlled by %s %s", ref.Kind, ref.Name, controller.Kind, controller.Name)
	} else {
		pt.object = object
	}
	return pt, err
}

// follow copies into a pool's spec what its ready parts say.
func follow(p *pool, config, infra part) {
	if config.ready() && config.object.Status.DataSecretName != "" {
		p.Spec.Template.Spec.Bootstrap.DataSecretName = new(config.object.Status.DataSecretName)
	}
	// A provider that has replicas but lists none has not looked yet.
	if infra.ready() && (len(infra.object.Spec.ProviderIDList) > 0 || ptr.Deref(replicasOf(p, infra), 0) == 0) {
		p.Spec.ProviderIDList = slices.Clone(infra.object.Spec.ProviderIDList)
	}
}

// replicasOf is what status.replicas should be.
func replicasOf(p *pool, infra part) *int32 {
	if infra.ready() && infra.object.Status.Replicas != nil {
		return infra.object.Status.Replicas
	}
	return p.Status.Replicas
}

// own makes the pool the controller of a part, which is its provider's signal to start.
func (p *pass) own(ctx context.Context, pt part) error {
	if !pt.usable() || handover.IsMoving(pt.object) {
		return nil
	}
	owned := kube.Copy(pt.object)
	metav1.SetMetaDataLabel(&owned.ObjectMeta, clusterv1.ClusterNameLabel, p.pool.Spec.ClusterName)
	if handover.IsHandedOver(p.pool) && pt.ref == p.pool.Spec.Template.Spec.InfrastructureRef {
		metav1.SetMetaDataAnnotation(&owned.ObjectMeta, generationAnnotation, strconv.FormatInt(p.pool.Generation, 10))
	}
	if changed, _ := ownerref.SetController(owned, asOwner(p.pool)); changed { // read has ruled out another controller.
		if err := p.Confirm(ctx); err != nil {
			return err
		}
	}
	if p.cluster.Spec.Topology.IsDefined() && p.cluster.DeletionTimestamp == nil {
		if err := p.clusterOwner.Own(ctx, owned, true); err != nil {
			return err
		}
	}
	ownerref.MoveVersion(owned, ownerref.Of(p.cluster, kube.Clusters.Kind))
	_, err := pt.store.Patch(ctx, pt.object, owned)
	return err
}
