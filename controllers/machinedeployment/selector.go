package machinedeployment

import (
	"maps"
	"slices"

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

// validateSelector makes sure that a MachineSet will select the Machines that it
// creates. One that does not sees too few, and creates more without end.
//
// It is not enough that the selector matches the template's labels, which is all
// that stock's webhook checks. Four labels of a Machine do not come from the template:
//
//	cluster.x-k8s.io/cluster-name     is spec.clusterName (see defaultLabels)
//	cluster.x-k8s.io/deployment-name  is the MachineDeployment's name
//	cluster.x-k8s.io/set-name         is the MachineSet's name
//	machine-template-hash             is the MachineSet's hash
func validateSelector(desired desiredState) error {
	const field = "spec.selector"
	required, err := metav1.LabelSelectorAsMap(desired.selector)
	if err != nil {
		return invalidField(field, "can only require labels to equal a value (%v). Use matchLabels", err)
	}
	// Unlike the map, this keeps both requirements if there are two for one key.
	selector, err := metav1.LabelSelectorAsSelector(desired.selector)
	if err != nil {
		return invalidField(field, "is not a valid label selector: %v", err)
	}
	if !selector.Matches(desired.templateLabels) {
		return invalidField(field, "does not match spec.template.metadata.labels. Add the selector's labels to the template")
	}

	if name, ok := required[clusterv1.MachineDeploymentNameLabel]; ok && name != desired.md.Name {
		return invalidField(field, "requires %s=%s, but the Machines of this MachineDeployment always get %[1]s=%[3]s, so its MachineSets would create Machines without end. "+
			"Change the label to %[3]q in the selector and in the template", clusterv1.MachineDeploymentNameLabel, name, desired.md.Name)
	}
	const differsPerSet = "requires the label %s, which differs for each MachineSet, so a MachineSet would not find its own Machines. Remove it from the selector"
	if _, ok := required[clusterv1.MachineSetNameLabel]; ok {
		return invalidField(field, differsPerSet, clusterv1.MachineSetNameLabel)
	}
	// A hash in matchLabels is harmless, because machineSetSelector replaces it.
	for _, expression := range desired.selector.MatchExpressions {
		if expression.Key == clusterv1.MachineDeploymentUniqueLabel {
			return invalidField(field, differsPerSet, expression.Key)
		}
	}
	return nil
}

// machineSetSelector is the MachineDeployment's selector, narrowed to one
// MachineSet by its hash.
//
// A MachineSet that exists never gains a requirement. Say that the selector and
// the template's labels both change from tier=a to tier=b. The Machines still
// have tier=a, and the MachineSet relabels only those that it selects. With
// tier=b in its selector it would replace them all at once, and never delete the
// originals. So it drops tier=a and does not add tier=b. The hash alone is
// enough to tell its Machines from all others.
func machineSetSelector(desired desiredState, set *machineSet) metav1.LabelSelector {
	selector := desired.selector.DeepCopy()
	if exists := set.UID != ""; exists {
		// If the existing selector is invalid, this has only some of its requirements.
		existing, _ := metav1.LabelSelectorAsMap(&set.Spec.Selector)
		isNew := func(key, value string) bool {
			existingValue, ok := existing[key]
			return !ok || existingValue != value
		}
		maps.DeleteFunc(selector.MatchLabels, isNew)
		// validateSelector allows only "In" with one value.
		selector.MatchExpressions = slices.DeleteFunc(selector.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool {
			return isNew(e.Key, e.Values[0])
		})
	}
	selector.MatchLabels[clusterv1.ClusterNameLabel] = desired.md.Spec.ClusterName
	selector.MatchLabels[clusterv1.MachineDeploymentUniqueLabel] = templateHash(set)
	return *selector
}
