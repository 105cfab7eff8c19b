package machinedeployment

import (
	"errors"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	strictjson "sigs.k8s.io/json"

	"github.com/tether/tether/internal/applied"
	"github.com/tether/tether/internal/status"
	"github.com/tether/tether/kube"
)

var (
	deployments = kube.ResourceOf(kube.MachineDeployments.Kind, kube.MachineDeployments.Plural, &deployment{})
	machineSets = kube.ResourceOf(kube.MachineSets.Kind, kube.MachineSets.Plural, &machineSet{})
)

// A deployment is a MachineDeployment, and what decoding it would otherwise lose.
type deployment struct {
	clusterv1.MachineDeployment
	// unknownFields has the paths of the spec's fields that come from a newer API.
	unknownFields []string
}

func (d *deployment) UnmarshalJSON(data []byte) error {
	faults, err := strictjson.UnmarshalStrict(data, &d.MachineDeployment, strictjson.DisallowUnknownFields)
	d.unknownFields = inSpec(faults)
	return err
}

func (d *deployment) DeepCopyObject() runtime.Object {
	return &deployment{*d.DeepCopy(), d.unknownFields}
}

// A machineSet is a MachineSet, and what decoding or caching it would otherwise lose.
type machineSet struct {
	clusterv1.MachineSet
	unknownFields []string
	applied       applied.Record
	// repairedManagedFields is what the managed fields must become before an apply, if not nil.
	repairedManagedFields []metav1.ManagedFieldsEntry
}

func (s *machineSet) UnmarshalJSON(data []byte) error {
	faults, err := strictjson.UnmarshalStrict(data, &s.MachineSet, strictjson.DisallowUnknownFields)
	s.unknownFields = inSpec(faults)
	s.applied = applied.RecordOf(s, fieldManager, clusterv1.GroupVersion.String())
	s.repairedManagedFields = repairManagedFields(s.ManagedFields)
	return err
}

func (s *machineSet) DeepCopyObject() runtime.Object {
	return &machineSet{*s.DeepCopy(), s.unknownFields, s.applied, s.repairedManagedFields}
}

func inSpec(faults []error) (paths []string) {
	for _, fault := range faults {
		if field, ok := errors.AsType[strictjson.FieldError](fault); ok && strings.HasPrefix(field.FieldPath(), "spec.") {
			paths = append(paths, field.FieldPath())
		}
	}
	slices.Sort(paths)
	return paths
}

// trimMachine keeps little, since a fleet has far more Machines than anything else.
func trimMachine(machine *clusterv1.Machine) {
	status.TrimMachine(machine)
	var inPlace map[string]string
	if key := inPlaceAnnotation(machine); key != "" {
		inPlace = map[string]string{key: ""}
	}
	maps.DeleteFunc(machine.Labels, func(key, _ string) bool {
		return key != clusterv1.MachineDeploymentNameLabel && key != clusterv1.MachineDeploymentUniqueLabel
	})
	*machine = clusterv1.Machine{Status: machine.Status, ObjectMeta: metav1.ObjectMeta{
		Namespace: machine.Namespace, Name: machine.Name, ResourceVersion: machine.ResourceVersion, Labels: machine.Labels, Annotations: inPlace,
		CreationTimestamp: machine.CreationTimestamp, DeletionTimestamp: machine.DeletionTimestamp,
	}}
}
