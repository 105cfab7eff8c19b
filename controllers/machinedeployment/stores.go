package machinedeployment

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/internal/status"
	"github.com/tether/tether/kube"
)

type (
	deployment = caches.MachineDeployment
	machineSet = caches.MachineSet
)

// stores are the shared caches that the worker reads and writes through, and its indexes on them.
type stores struct {
	deployments *kube.Store[*deployment]
	sets        *kube.Store[*machineSet]
	machines    *kube.Store[*caches.Machine]
	templates   *kube.Providers[*caches.ProviderObject]

	deploymentsByCluster  kube.Index[*deployment]
	deploymentsByTemplate kube.Index[*deployment]
	// setsByOwner is keyed by ownerName.
	setsByOwner          kube.Index[*machineSet]
	machinesByDeployment kube.Index[*caches.Machine]
}

func newStores(api *kube.API, definitions *kube.DefinitionCache, templateHandlers caches.ProviderHandlers) *stores {
	s := &stores{
		deployments: caches.MachineDeployments(api, nil),
		sets:        caches.MachineSets(api, nil),
		machines:    caches.Machines(api, keepMachine),
		templates:   caches.Providers(api, definitions, templateHandlers),
	}
	// Other workers index the same stores, so the names of the indexes have a prefix.
	s.deploymentsByCluster = s.deployments.Index("machinedeployment/cluster", func(md *deployment) []string {
		return []string{md.Spec.ClusterName}
	})
	s.deploymentsByTemplate = s.deployments.Index("machinedeployment/template", func(md *deployment) []string {
		var keys []string
		for _, ref := range templateRefs(md) {
			keys = append(keys, templateKey(ref.GroupKind(), ref.Name))
		}
		return keys
	})
	s.setsByOwner = s.sets.Index("machinedeployment/owner", func(set *machineSet) []string {
		return []string{ownerName(set)}
	})
	s.machinesByDeployment = s.machines.Index("machinedeployment/name", func(machine *caches.Machine) []string {
		if name := machine.Labels[clusterv1.MachineDeploymentNameLabel]; name != "" {
			return []string{name}
		}
		return nil
	})
	return s
}

// machinesOf returns the Machines that are labelled with md's name. They have
// only the fields that keepMachine copies.
func (s *stores) machinesOf(md *deployment) []*clusterv1.Machine {
	var machines []*clusterv1.Machine
	for _, machine := range s.machinesByDeployment(md.Namespace, md.Name) {
		machines = append(machines, &machine.Machine)
	}
	return machines
}

// keepMachine caches as little as it can, because a fleet has far more Machines than anything else.
func keepMachine(kept, whole *caches.Machine) {
	if whole.Labels[clusterv1.MachineDeploymentNameLabel] == "" {
		return
	}
	for _, key := range []string{clusterv1.MachineDeploymentNameLabel, clusterv1.MachineDeploymentUniqueLabel} {
		if kept.Labels[key] != whole.Labels[key] {
			metav1.SetMetaDataLabel(&kept.ObjectMeta, key, whole.Labels[key])
		}
	}
	if key := inPlaceAnnotation(whole); key != "" && inPlaceAnnotation(kept) == "" {
		metav1.SetMetaDataAnnotation(&kept.ObjectMeta, key, whole.Annotations[key])
	}
	if len(kept.Status.Conditions) == 0 {
		trimmed := &clusterv1.Machine{Status: whole.Status}
		status.TrimMachine(trimmed)
		kept.Status.Conditions = trimmed.Status.Conditions
	}
}
