package machinepool

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/applied"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/labelvalue"
	"github.com/tether/tether/internal/status"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
	"github.com/tether/tether/remote"
)

var machines = kube.ResourceOf(kube.Machines.Kind, kube.Machines.Plural, &machine{})

// A machine is a pool's Machine, and the record of what was applied to it.
type machine struct {
	clusterv1.Machine
	applied applied.Record
}

func (m *machine) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, &m.Machine)
	m.applied = applied.RecordOf(m, Component, clusterv1.GroupVersion.String())
	return err
}

func (m *machine) DeepCopyObject() runtime.Object { return &machine{*m.DeepCopy(), m.applied} }

// keepMachines gives each InfraMachine a Machine. Deleting them is the provider's job.
func (p *pass) keepMachines(ctx context.Context, f *findings, view *remote.NodeView) (firstErr error) {
	if !f.infra.usable() || f.infra.object.Status.InfrastructureMachineKind == "" {
		return nil
	}
	kind := schema.GroupKind{Group: f.infra.ref.APIGroup, Kind: f.infra.object.Status.InfrastructureMachineKind}
	instances, err := p.instances.Kind(ctx, kind)
	if err != nil {
		f.machinesFault = err.Error()
		return ctx.Err()
	}

	existing := map[string]*machine{}
	for _, m := range p.machinesByPool(p.pool.Namespace, membersKey(p.pool)) {
		existing[m.Spec.InfrastructureRef.Name] = m
	}
	var nodes map[string]*corev1.Node
	if view != nil && view.ByName != nil {
		nodes = byProviderID(view.ByName)
	}
	for _, instance := range instances.Lookup(p.pool.Namespace, membersKey(p.pool)) {
		before := existing[instance.Name]
		after := shapeMachine(p.pool, reference{APIGroup: kind.Group, Kind: kind.Kind, Name: instance.Name}, before, nodes, instance.Spec.ProviderID)
		if before == nil {
			firstErr = cmp.Or(firstErr, p.createMachine(ctx, after, instances.Store))
		} else if !handover.IsMoving(before) && differs(before, after) {
			firstErr = cmp.Or(firstErr, p.applyMachine(ctx, after))
		}
	}

	for _, m := range p.machinesByPool(p.pool.Namespace, membersKey(p.pool)) {
		marked := kube.Copy(m)
		status.Set(&marked.Status.Conditions, m.Generation, metav1.NewTime(p.now), status.Flag(clusterv1.MachineUpToDateCondition, m.DeletionTimestamp == nil, ""))
		if !handover.IsMoving(m) && !sameUpToDate(m, marked) {
			_, err := p.machines.PatchStatus(ctx, m, marked)
			firstErr = cmp.Or(firstErr, err)
		}
		f.machines = append(f.machines, &marked.Machine)
	}
	f.hasMachines = true
	return firstErr
}

// shapeMachine returns all that a pool applies to a Machine. before may be nil,
// and so may nodes, if they are not known.
func shapeMachine(p *pool, instance reference, before *machine, nodes map[string]*corev1.Node, providerID string) *machine {
	m := &machine{}
	m.ObjectMeta = metav1.ObjectMeta{
		Namespace: p.Namespace, Name: instance.Name, Annotations: handover.Unmarked(p.Spec.Template.Annotations),
		Labels: labels.Merge(p.Spec.Template.Labels, labels.Set{
			clusterv1.ClusterNameLabel: p.Spec.ClusterName, clusterv1.MachinePoolNameLabel: labelvalue.Of(p.Name),
		}),
	}
	m.Spec = clusterv1.MachineSpec{ClusterName: p.Spec.ClusterName, InfrastructureRef: instance, Bootstrap: clusterv1.Bootstrap{DataSecretName: new("")}}
	if before != nil {
		m.Name, m.UID, m.ResourceVersion = before.Name, before.UID, before.ResourceVersion
	}
	if node := nodes[providerID]; node != nil {
		m.Spec.Version = node.Status.NodeInfo.KubeletVersion
	} else if before != nil {
		m.Spec.Version = before.Spec.Version
	}
	_, _ = ownerref.SetController(m, asOwner(p)) // It has no other owner, and they share a namespace.
	return m
}

// differs reports whether applying after would change before.
func differs(before, after *machine) bool {
	held := before.applied.Fields().At("metadata")
	return before.Spec.Version != after.Spec.Version ||
		!maps.Equal(held.At("labels").Of(before.Labels), after.Labels) ||
		!maps.Equal(held.At("annotations").Of(before.Annotations), after.Annotations) ||
		!equality.Semantic.DeepEqual(metav1.GetControllerOf(before), metav1.GetControllerOf(after))
}

func sameUpToDate(a, b *machine) bool {
	return equality.Semantic.DeepEqual(meta.FindStatusCondition(a.Status.Conditions, clusterv1.MachineUpToDateCondition),
		meta.FindStatusCondition(b.Status.Conditions, clusterv1.MachineUpToDateCondition))
}

// createMachine reads the InfraMachine live: a Machine goes just after its
// InfraMachine, and a cache that still has that would bring the Machine back.
func (p *pass) createMachine(ctx context.Context, m *machine, instances *kube.Store[*provided]) error {
	if live, err := instances.Live(ctx, kube.KeyOf(m)); live == nil || live.DeletionTimestamp != nil {
		return err
	}
	err := p.applyMachine(ctx, m)
	if kube.LostRace(err) {
		if other, _ := kube.NewClient(p.config.API, kube.Machines).Get(ctx, kube.KeyOf(m)); other != nil && !slices.Equal(membership(other), membership(m)) {
			return fmt.Errorf("a Machine %s exists, and is not labelled as this pool's", m.Name)
		}
	}
	return err
}

func (p *pass) applyMachine(ctx context.Context, m *machine) error {
	if err := p.Confirm(ctx); err != nil {
		return err
	}
	_, err := p.machines.Apply(ctx, m, Component)
	return err
}
