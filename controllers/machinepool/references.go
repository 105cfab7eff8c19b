package machinepool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

// generationAnnotation copies a handed-over pool's generation to its
// InfraMachinePool. Some providers ignore the events of a pool with the paused
// annotation, and would miss a change to its spec if their own object did not change too.
const generationAnnotation = handover.Prefix + "pool-generation"

// The condition reasons for a provider's object that cannot be used.
const (
	reasonDoesNotExist        = clusterv1.ObjectDoesNotExistReason
	reasonCRDNotInstalled     = "CRDNotInstalled"
	reasonCRDNotUsable        = "CRDNotUsable"
	reasonForbidden           = "Forbidden"
	reasonControlledByAnother = "ControlledByAnother"
)

// A resolvedRef is the result of looking up a pool's bootstrap config or InfraMachinePool.
type resolvedRef struct {
	ref   clusterv1.ContractVersionedObjectReference
	store *kube.Store[*caches.ProviderObject]
	// object is nil if the reference is empty, or if the pool cannot use the object.
	object *caches.ProviderObject
	// reason and message say why the pool cannot use the object.
	reason, message string
}

// understood reports whether the reference is empty, or leads to an object that follows the provider contract.
func (r resolvedRef) understood() bool {
	return r.reason == "" && !r.breaksContract()
}

// breaksContract reports whether a field has the wrong type, so that only the object's metadata is known.
func (r resolvedRef) breaksContract() bool {
	return r.object != nil && r.object.ContractError != nil
}

// active reports whether the object exists and is not being deleted.
func (r resolvedRef) active() bool {
	return r.object != nil && r.object.DeletionTimestamp == nil
}

// reporting reports whether the object's status can be relied on. A provider
// stops updating the status of an object that is being deleted.
func (r resolvedRef) reporting() bool {
	return r.active() && r.understood()
}

func (r resolvedRef) ready() bool {
	return r.reporting() && r.object.IsReady()
}

// copyable reports whether the object is ready, and what it reports fits in the pool's spec.
func (r resolvedRef) copyable() bool {
	return r.ready() && invalidField(r.object) == ""
}

// unreadable reports whether the object may exist although it cannot be read.
func (r resolvedRef) unreadable() bool {
	return r.reason == reasonCRDNotUsable || r.reason == reasonForbidden
}

// String names the object in messages.
func (r resolvedRef) String() string {
	return r.ref.Kind + " " + r.ref.Name
}

// providerRefs returns the pool's references to its bootstrap config, if it has one, and its InfraMachinePool.
func providerRefs(pool *clusterv1.MachinePool) []clusterv1.ContractVersionedObjectReference {
	spec := pool.Spec.Template.Spec
	refs := []clusterv1.ContractVersionedObjectReference{spec.Bootstrap.ConfigRef, spec.InfrastructureRef}
	return slices.DeleteFunc(refs, func(ref clusterv1.ContractVersionedObjectReference) bool { return !ref.IsDefined() })
}

func asOwner(pool *clusterv1.MachinePool) ownerref.Owner {
	return ownerref.Of(pool, kube.MachinePools.Kind)
}

// A readSource says where resolve reads an object.
type readSource int

const (
	fromCache readSource = iota
	fromServer
)

// resolve looks up a reference. What the user has to put right is part of the
// result. An error is a failure that a retry may cure.
func (r *reconciler) resolve(ctx context.Context, ref clusterv1.ContractVersionedObjectReference, source readSource) (resolvedRef, error) {
	resolved := resolvedRef{ref: ref}
	if !ref.IsDefined() {
		return resolved, nil
	}
	kind, err := r.worker.providers.Kind(ctx, ref.GroupKind())
	if err != nil {
		resolved.reason, resolved.message = explainUnreadable(ref.GroupKind(), err)
		return resolved, ctx.Err()
	}
	resolved.store = kind.Store

	get := kind.Latest
	if source == fromServer {
		get = kind.Live
	}
	object, err := get(ctx, kube.Key{Namespace: r.pool().Namespace, Name: ref.Name})
	if err != nil {
		return resolved, err
	}
	if object == nil {
		resolved.reason = reasonDoesNotExist
		resolved.message = fmt.Sprintf("%s does not exist. Create it, or correct the reference in spec.template.spec", resolved)
		return resolved, nil
	}
	controller := metav1.GetControllerOfNoCopy(object)
	if controller != nil && !asOwner(r.pool()).Matches(*controller) {
		resolved.reason = reasonControlledByAnother
		resolved.message = fmt.Sprintf("%s is controlled by %s %s. Give this pool a %s of its own", resolved, controller.Kind, controller.Name, ref.Kind)
		return resolved, nil
	}
	resolved.object = object
	return resolved, nil
}

// explainUnreadable turns the error of a provider's kind that cannot be watched into a condition's reason and message.
func explainUnreadable(kind schema.GroupKind, err error) (reason, message string) {
	switch {
	case errors.Is(err, kube.ErrNotInstalled):
		return reasonCRDNotInstalled, fmt.Sprintf("The CRD of %s is not installed. Install its provider, or correct the kind", kind)
	case apierrors.IsForbidden(err):
		return reasonForbidden, fmt.Sprintf("tether is not allowed to read %s. Grant its ServiceAccount get, list, watch, patch and delete on that kind", kind)
	}
	return reasonCRDNotUsable, err.Error()
}

// copyProviderFields copies the name of the bootstrap data Secret and the list
// of providerIDs into the pool's spec, each once its object is ready.
func copyProviderFields(pool *clusterv1.MachinePool, config, infra resolvedRef) {
	if config.copyable() && config.object.Status.DataSecretName != "" {
		pool.Spec.Template.Spec.Bootstrap.DataSecretName = new(config.object.Status.DataSecretName)
	}
	if !infra.copyable() {
		return
	}
	// A provider that reports replicas but no providerIDs has not listed its
	// instances yet. Copying the empty list would have every Node deleted.
	notListedYet := len(infra.object.Spec.ProviderIDList) == 0 && ptr.Deref(reportedReplicas(pool, infra), 0) != 0
	if !notListedYet {
		pool.Spec.ProviderIDList = slices.Clone(infra.object.Spec.ProviderIDList)
	}
}

// reportedReplicas is the provider's count of instances, or the last one that it reported.
func reportedReplicas(pool *clusterv1.MachinePool, infra resolvedRef) *int32 {
	if infra.ready() && infra.object.Status.Replicas != nil {
		return infra.object.Status.Replicas
	}
	return pool.Status.Replicas
}

// adopt makes the pool the controller of its bootstrap config or
// InfraMachinePool. Providers wait for that owner reference before they start.
func (r *reconciler) adopt(ctx context.Context, resolved resolvedRef) error {
	if !resolved.active() || handover.IsMoving(resolved.object) {
		return nil
	}
	desired := kube.Copy(resolved.object)
	metav1.SetMetaDataLabel(&desired.ObjectMeta, clusterv1.ClusterNameLabel, r.pool().Spec.ClusterName)
	if handover.IsHandedOver(r.pool()) && resolved.ref == r.pool().Spec.Template.Spec.InfrastructureRef {
		metav1.SetMetaDataAnnotation(&desired.ObjectMeta, generationAnnotation, strconv.FormatInt(r.pool().Generation, 10))
	}

	changed, err := ownerref.SetController(desired, asOwner(r.pool()))
	if err != nil {
		return err
	}
	if changed {
		// The garbage collector may just have removed the reference, for an orphan
		// deletion that the cache does not show yet. Putting it back would get the object deleted.
		if err := r.request.Confirm(ctx); err != nil {
			return err
		}
	}

	if r.request.Cluster.Spec.Topology.IsDefined() && r.request.Cluster.DeletionTimestamp == nil {
		if err := r.clusterOwner.Own(ctx, desired, true); err != nil {
			return err
		}
	}
	ownerref.MoveVersion(desired, ownerref.Of(r.request.Cluster, kube.Clusters.Kind))
	_, err = resolved.store.Patch(ctx, resolved.object, desired)
	return err
}
