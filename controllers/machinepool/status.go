package machinepool

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/status"
)

// managedCondition marks the others as tether's, since a later stock may set them too.
const managedCondition = "RunByTether"

// ownConditions are declared by the API, but stock never sets them.
var ownConditions = []string{
	managedCondition,
	clusterv1.AvailableCondition, clusterv1.BootstrapConfigReadyCondition, clusterv1.InfrastructureReadyCondition,
	clusterv1.MachinesReadyCondition, clusterv1.MachinesUpToDateCondition, clusterv1.ScalingUpCondition, clusterv1.ScalingDownCondition,
	clusterv1.RemediatingCondition, clusterv1.DeletingCondition,
}

// ClearStatus removes from a released pool what stock would leave stale.
func ClearStatus(p *clusterv1.MachinePool) {
	if hasOwnStatus(p) {
		p.Status.Conditions = slices.DeleteFunc(p.Status.Conditions, func(c metav1.Condition) bool { return slices.Contains(ownConditions, c.Type) })
	}
}

func hasOwnStatus(p *pool) bool {
	return meta.FindStatusCondition(p.Status.Conditions, managedCondition) != nil
}

// findings are what a pass has learnt, and all that the status is made from.
type findings struct {
	config, infra part
	// census is nil if the Nodes are not known. disconnected says why, once that is a fault.
	census       *census
	disconnected string
	// machines count only if the pool hasMachines. machinesFault is why that cannot be told.
	hasMachines   bool
	machines      []*clusterv1.Machine
	machinesFault string
	converged     bool
}

// writeTo sets all of the status but the Paused condition. What depends on
// Nodes that are not known stays as it is.
func (f findings) writeTo(p *pool, now time.Time) {
	s, wanted := &p.Status, ptr.Deref(p.Spec.Replicas, 1)
	lost := f.infra.reason == doesNotExist && ptr.Deref(s.Initialization.InfrastructureProvisioned, false)
	if f.config.usable() {
		s.Initialization.BootstrapDataSecretCreated = new(f.config.ready() && f.config.object.Status.DataSecretName != "")
	} else if !f.config.ref.IsDefined() {
		s.Initialization.BootstrapDataSecretCreated = new(p.Spec.Template.Spec.Bootstrap.DataSecretName != nil)
	}
	if f.infra.usable() {
		s.Initialization.InfrastructureProvisioned = new(f.infra.ready())
	}
	s.Replicas = replicasOf(p, f.infra)
	// With no refs at all, a ClusterClass topology would take the pool for upgraded.
	if f.census != nil && (len(f.census.members) > 0 || len(p.Spec.ProviderIDList) == 0) {
		s.NodeRefs = f.census.refs()
	}
	if f.converged {
		s.ObservedGeneration = p.Generation
	}
	f.writeDeprecated(p, lost, now)
	f.writeCounts(p, wanted)
	s.Phase = string(phaseOf(p, wanted))

	infra := f.infra.condition(clusterv1.InfrastructureReadyCondition)
	up, down := status.Scaling(ptr.Deref(s.Replicas, 0), wanted)
	conditions := []metav1.Condition{infra, f.bootstrapCondition(p), up, down, status.Flag(clusterv1.DeletingCondition, false, ""), status.Flag(managedCondition, true, "")}
	status.Set(&s.Conditions, p.Generation, metav1.NewTime(now), append(conditions, f.memberConditions(p, wanted, now)...)...)
}

func (f findings) writeCounts(p *pool, wanted int32) {
	s, versions := &p.Status, map[string]int32{}
	switch {
	case f.machinesFault != "":
		return
	case f.hasMachines:
		count := func(conditionType string) *int32 {
			return new(int32(len(status.Having(f.machines, conditionType, metav1.ConditionTrue))))
		}
		s.ReadyReplicas, s.AvailableReplicas = count(clusterv1.MachineReadyCondition), count(clusterv1.MachineAvailableCondition)
		s.UpToDateReplicas = count(clusterv1.MachineUpToDateCondition)
		for _, machine := range f.machines {
			versions[machine.Spec.Version]++
		}
	default:
		nodes := s.Deprecated.V1Beta1
		s.ReadyReplicas, s.AvailableReplicas, s.UpToDateReplicas = new(nodes.ReadyReplicas), new(nodes.AvailableReplicas), &wanted
		if f.census == nil && len(p.Spec.ProviderIDList) > 0 {
			return
		}
		for _, node := range cmp.Or(f.census, &census{}).members {
			versions[node.Status.NodeInfo.KubeletVersion]++
		}
	}
	s.Versions = status.Versions(versions)
}

func phaseOf(p *pool, wanted int32) clusterv1.MachinePoolPhase {
	s := p.Status
	provisioned, ready := ptr.Deref(s.Initialization.InfrastructureProvisioned, false), s.Deprecated.V1Beta1.ReadyReplicas
	manager, external := p.Annotations[clusterv1.ReplicasManagedByAnnotation]
	switch {
	case provisioned && ready == wanted:
		return clusterv1.MachinePoolPhaseRunning
	case provisioned && external && manager != "false":
		return clusterv1.MachinePoolPhaseScaling
	case provisioned && ready < wanted:
		return clusterv1.MachinePoolPhaseScalingUp
	case provisioned:
		return clusterv1.MachinePoolPhaseScalingDown
	case len(s.NodeRefs) > 0:
		return clusterv1.MachinePoolPhaseProvisioned
	case ptr.Deref(s.Initialization.BootstrapDataSecretCreated, false):
		return clusterv1.MachinePoolPhaseProvisioning
	}
	return cmp.Or(clusterv1.MachinePoolPhase(s.Phase), clusterv1.MachinePoolPhasePending)
}

// condition says how a part stands. The provider's own word outranks its flag.
func (pt part) condition(conditionType string) metav1.Condition {
	c := metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: pt.reason, Message: pt.message}
	if pt.object == nil {
		return c
	}
	name := pt.ref.Kind + " " + pt.ref.Name
	reason, message := pt.object.failure()
	switch own := pt.object.readyCondition(); {
	case reason+message != "":
		c.Reason, c.Message = "ProviderFailure", name+": "+cmp.Or(message, reason)
	case !pt.usable():
		c.Reason, c.Message = clusterv1.DeletingReason, name+" is being deleted"
	case own != nil && own.Status != corev1.ConditionTrue:
		c.Reason, c.Message = clusterv1.NotReadyReason, name+": "+cmp.Or(own.Message, own.Reason)
	case !pt.ready():
		c.Reason, c.Message = clusterv1.NotReadyReason, "Waiting for "+name
	default:
		c.Status, c.Reason = metav1.ConditionTrue, clusterv1.ReadyReason
	}
	return c
}

func (f findings) bootstrapCondition(p *pool) metav1.Condition {
	c := metav1.Condition{Type: clusterv1.BootstrapConfigReadyCondition, Status: metav1.ConditionTrue, Reason: clusterv1.MachineBootstrapDataSecretProvidedReason}
	if f.config.ref.IsDefined() {
		c = f.config.condition(c.Type)
	} else if p.Spec.Template.Spec.Bootstrap.DataSecretName == nil {
		c.Status, c.Reason, c.Message = metav1.ConditionFalse, "InvalidSpec", "spec.template.spec.bootstrap has neither a configRef nor a dataSecretName"
	}
	return c
}

// memberConditions are Available, MachinesReady, MachinesUpToDate and Remediating.
// A pool without Machines is judged by its Nodes.
func (f findings) memberConditions(p *pool, wanted int32, now time.Time) []metav1.Condition {
	have, ready := ptr.Deref(p.Status.AvailableReplicas, 0), ptr.Deref(p.Status.ReadyReplicas, 0)
	available := status.Flag(clusterv1.AvailableCondition, f.infra.ready() && have >= wanted, "")
	if available.Status == metav1.ConditionFalse {
		available.Message = fmt.Sprintf("%d of %d replicas are available", have, wanted)
		if !f.infra.ready() {
			available.Message = "The infrastructure is not ready"
		}
	}
	conditions := append(status.OfMachines(f.machines, now), available)
	machinesReady, upToDate := &conditions[0], &conditions[1]
	if replicas := ptr.Deref(p.Status.Replicas, 0); !f.hasMachines && replicas > 0 {
		machinesReady.Reason, upToDate.Reason = clusterv1.ReadyReason, clusterv1.UpToDateReason
		if ready < replicas {
			machinesReady.Status, machinesReady.Reason = metav1.ConditionFalse, clusterv1.NotReadyReason
			machinesReady.Message = fmt.Sprintf("%d of %d Nodes are ready", ready, replicas)
		}
	}

	reason, doubt := clusterv1.ConnectionDownReason, f.disconnected
	switch {
	case f.machinesFault != "":
		reason, doubt = unreadable, f.machinesFault
	case f.hasMachines:
		doubt = ""
	case f.census == nil && doubt == "" && meta.IsStatusConditionPresentAndEqual(p.Status.Conditions, available.Type, metav1.ConditionUnknown):
		return conditions[1:3] // Another attempt to connect is no news yet.
	}
	if doubt != "" {
		conditions[0], conditions[3] = status.Unknown(machinesReady.Type, reason, doubt), status.Unknown(available.Type, reason, doubt)
	}
	return conditions
}
