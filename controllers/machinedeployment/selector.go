package machinedeployment

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// defaultLabels are what stock's webhook adds to both the selector and the
// template's labels. The MachineSet controller also adds the Cluster's name to a
// MachineSet's selector, so without it the two would overwrite each other for ever.
func defaultLabels(md *deployment) labels.Set {
	defaults := labels.Set{clusterv1.ClusterNameLabel: md.Spec.ClusterName}
	if len(md.Spec.Selector.MatchLabels) == 0 && len(md.Spec.Selector.MatchExpressions) == 0 {
		defaults[clusterv1.MachineDeploymentNameLabel] = md.Name
	}
	return defaults
}

func defaultedSelector(md *deployment) *metav1.LabelSelector {
	selector := md.Spec.Selector.DeepCopy()
	selector.MatchLabels = labels.Merge(selector.MatchLabels, defaultLabels(md))
	return selector
}

func defaultedTemplateLabels(md *deployment) labels.Set {
	return labels.Merge(md.Spec.Template.Labels, defaultLabels(md))
}

// selects reports whether md's selector matches a MachineSet. An invalid selector matches nothing.
func selects(md *deployment, set *machineSet) bool {
	required, err := metav1.LabelSelectorAsMap(defaultedSelector(md))
	return err == nil && labels.SelectorFromSet(required).Matches(labels.Set(set.Labels))
}

func validateSelector(desired desiredState) error {
	required, err := metav1.LabelSelectorAsMap(desired.selector)
	if err != nil {
		return invalidField("spec.selector", "can only require labels to equal a value (%v). Use matchLabels", err)
	}
	if !labels.SelectorFromSet(required).Matches(desired.templateLabels) {
		return invalidField("spec.selector", "does not match spec.template.metadata.labels. Add the selector's labels to the template")
	}
	return nil
}

// machineSetSelector is the MachineDeployment's selector, narrowed to one MachineSet by its hash.
func machineSetSelector(desired desiredState, set *machineSet) metav1.LabelSelector {
	selector := desired.selector.DeepCopy()
	selector.MatchLabels[clusterv1.MachineDeploymentUniqueLabel] = templateHash(set)
	return *selector
}
