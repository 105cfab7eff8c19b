package machinedeployment

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// An intent is a MachineDeployment's spec as stock's webhook would have
// completed it. There may be no webhook.
type intent struct {
	*deployment
	bounds
	selector       *metav1.LabelSelector
	templateLabels labels.Set
}

// bounds are all that the sizing of sets needs from a spec.
type bounds struct {
	replicas, surge, unavailable int
	onDelete, paused             bool
}

// floor is how many Machines must stay available.
func (b bounds) floor() int { return b.replicas - b.unavailable }

var errNoReplicas = errors.New("spec.replicas is not set, and a default could delete Machines")

// intentOf returns as much of the intent as it can, even with an error.
func intentOf(d *deployment) (intent, error) {
	in := intent{deployment: d}
	in.selector, in.templateLabels = selectorOf(d)
	var boundsErr error
	in.bounds, boundsErr = boundsOf(&d.Spec)
	return in, cmp.Or(boundsErr, in.validate())
}

// selectorOf always includes the Cluster's name. The MachineSet controller adds
// it to a set's selector, so leaving it out would start a fight.
func selectorOf(d *deployment) (*metav1.LabelSelector, labels.Set) {
	selector := d.Spec.Selector.DeepCopy()
	implied := labels.Set{clusterv1.ClusterNameLabel: d.Spec.ClusterName}
	if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		implied[clusterv1.MachineDeploymentNameLabel] = d.Name
	}
	selector.MatchLabels = labels.Merge(selector.MatchLabels, implied)
	return selector, labels.Merge(d.Spec.Template.Labels, implied)
}

// selects is false for a selector that is not valid.
func selects(d *deployment, set *machineSet) bool {
	selector, _ := selectorOf(d)
	required, err := metav1.LabelSelectorAsMap(selector)
	return err == nil && labels.SelectorFromSet(required).Matches(labels.Set(set.Labels))
}

func boundsOf(spec *clusterv1.MachineDeploymentSpec) (b bounds, err error) {
	strategy := spec.Rollout.Strategy
	b = bounds{
		replicas: int(ptr.Deref(spec.Replicas, 0)), paused: ptr.Deref(spec.Paused, false),
		onDelete: strategy.Type == clusterv1.OnDeleteMachineDeploymentStrategyType,
	}
	switch {
	case spec.Replicas == nil:
		return b, errNoReplicas
	case b.replicas < 0:
		return b, errors.New("spec.replicas is negative")
	case b.onDelete:
		return b, nil
	}

	surge := intstr.ValueOrDefault(strategy.RollingUpdate.MaxSurge, intstr.FromInt32(1))
	unavailable := intstr.ValueOrDefault(strategy.RollingUpdate.MaxUnavailable, intstr.FromInt32(0))
	if b.surge, err = intstr.GetScaledValueFromIntOrPercent(surge, b.replicas, true); err != nil || isNegative(surge) {
		return b, fmt.Errorf("maxSurge is %q; use a count or a percentage, from 0 up", surge)
	}
	if b.unavailable, err = intstr.GetScaledValueFromIntOrPercent(unavailable, b.replicas, false); err != nil || isNegative(unavailable) {
		return b, fmt.Errorf("maxUnavailable is %q; use a count or a percentage, from 0 up", unavailable)
	}
	if *surge == intstr.FromInt32(0) && *unavailable == intstr.FromInt32(0) {
		return b, errors.New("maxSurge and maxUnavailable are both 0, so no rollout could start")
	}
	if b.surge == 0 && b.unavailable == 0 {
		b.unavailable = 1 // Percentages came to this by rounding.
	}
	b.surge, b.unavailable = min(b.surge, math.MaxInt32-b.replicas), min(b.unavailable, b.replicas)
	return b, nil
}

func isNegative(limit *intstr.IntOrString) bool { return strings.HasPrefix(limit.String(), "-") }

func (in intent) validate() error {
	machine := in.Spec.Template.Spec
	required, selectorErr := metav1.LabelSelectorAsMap(in.selector)
	_, versionErr := version.ParseSemantic(machine.Version)
	switch {
	case len(validation.IsValidLabelValue(in.Name)) > 0:
		return errors.New("the name is not a valid label value, so MachineSets could not refer to it")
	case selectorErr != nil:
		return fmt.Errorf("spec.selector is not made of plain equalities: %w", selectorErr)
	case !labels.SelectorFromSet(required).Matches(in.templateLabels):
		return errors.New("spec.selector does not match the labels of spec.template")
	case machine.ClusterName != in.Spec.ClusterName:
		return errors.New("spec.template.spec.clusterName differs from spec.clusterName")
	case !machine.Bootstrap.ConfigRef.IsDefined() && machine.Bootstrap.DataSecretName == nil:
		return errors.New("spec.template.spec.bootstrap has neither a configRef nor a dataSecretName")
	case machine.Version != "" && versionErr != nil:
		return fmt.Errorf("spec.template.spec.version is %q; use a semantic version, such as v1.34.3", machine.Version)
	}
	return nil
}

// defaultReplicas is for a MachineDeployment that has no sets yet.
func defaultReplicas(d *deployment) int32 {
	least, err := strconv.ParseInt(d.Annotations[clusterv1.AutoscalerMinSizeAnnotation], 10, 32)
	if err != nil || !metav1.HasAnnotation(d.ObjectMeta, clusterv1.AutoscalerMaxSizeAnnotation) {
		return 1
	}
	return int32(least)
}
