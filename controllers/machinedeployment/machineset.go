package machinedeployment

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

const (
	historyAnnotation = "machinedeployment.clusters.x-k8s.io/revision-history"
	// With these two, a set's name fits in a label.
	maxNamePrefix, nameSuffixLength = 58, 5
)

// privateAnnotations are not passed on from a MachineDeployment to its sets.
var privateAnnotations = []string{
	clusterv1.RevisionAnnotation, historyAnnotation, corev1.LastAppliedConfigAnnotation, "cluster.x-k8s.io/conversion-data",
}

// newSet has what is fixed when a set is made: its name, its hash and its mould.
//
// The name follows from what causes the rollout, so that the API server refuses
// a second set for it, whoever asks. If some set has that name and yet is not
// current, its UID leads to the next name.
func newSet(in intent, seen observation) *machineSet {
	m := mouldOf(&in.Spec.Template)
	cause := strings.Join([]string{
		in.Name, m.Version, m.FailureDomain, m.DataSecret,
		m.Infrastructure.APIGroup, m.Infrastructure.Kind, m.Infrastructure.Name,
		m.Bootstrap.APIGroup, m.Bootstrap.Kind, m.Bootstrap.Name,
		strconv.FormatInt(in.Spec.Rollout.After.Unix(), 10),
	}, "\n")
	prefix := in.Name + "-"
	set := &machineSet{}
	for {
		sum := sha256.Sum256([]byte(cause))
		suffix := rand.SafeEncodeString(base32.StdEncoding.EncodeToString(sum[4:])[:nameSuffixLength])
		set.Name = prefix[:min(len(prefix), maxNamePrefix)] + suffix
		set.Labels = labels.Set{clusterv1.MachineDeploymentUniqueLabel: fmt.Sprintf("%d-%s", binary.BigEndian.Uint32(sum[:4]), suffix)}
		holder := seen.holderOf(set.Name)
		if holder == "" {
			break
		}
		cause += "\n" + string(holder)
	}
	in.Spec.Template.Spec.DeepCopyInto(&set.Spec.Template.Spec)
	return set
}

// shape returns all that the MachineDeployment applies to a set. Only the
// identity, the mould and the revision come from base.
func shape(in intent, base *machineSet, replicas int, current bool) *machineSet {
	hash := labels.Set{clusterv1.MachineDeploymentUniqueLabel: base.Labels[clusterv1.MachineDeploymentUniqueLabel]}
	templateLabels := labels.Merge(in.templateLabels, hash)
	selector := in.selector.DeepCopy()
	selector.MatchLabels = labels.Merge(selector.MatchLabels, hash)

	machine, wanted := *base.Spec.Template.Spec.DeepCopy(), in.Spec.Template.Spec.DeepCopy()
	machine.MinReadySeconds, machine.ReadinessGates, machine.Taints, machine.Deletion = wanted.MinReadySeconds, wanted.ReadinessGates, wanted.Taints, wanted.Deletion

	set := &machineSet{MachineSet: clusterv1.MachineSet{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: in.Namespace, Name: base.Name, UID: base.UID, ResourceVersion: base.ResourceVersion,
			// The field manager may be the only holder of these, so leaving them out would remove them.
			Finalizers:  base.Finalizers,
			Labels:      labels.Merge(templateLabels, labels.Set{clusterv1.MachineDeploymentNameLabel: in.Name}),
			Annotations: annotationsFor(in, base, current),
		},
		Spec: clusterv1.MachineSetSpec{
			ClusterName: in.Spec.ClusterName, Replicas: new(int32(replicas)), Selector: *selector,
			MachineNaming: in.Spec.MachineNaming, Deletion: clusterv1.MachineSetDeletionSpec{Order: in.Spec.Deletion.Order},
			Template: clusterv1.MachineTemplateSpec{
				ObjectMeta: clusterv1.ObjectMeta{Labels: templateLabels, Annotations: handover.Unmarked(in.Spec.Template.Annotations)},
				Spec:       machine,
			},
		},
	}}
	_, _ = ownerref.SetController(set, asOwner(in.deployment)) // It has no other owner, and they share a namespace.
	return set
}

func asOwner(d *deployment) ownerref.Owner { return ownerref.Of(d, kube.MachineDeployments.Kind) }

func annotationsFor(in intent, base *machineSet, current bool) map[string]string {
	annotations := labels.Merge(handover.Unmarked(in.Annotations), labels.Set{
		clusterv1.DesiredReplicasAnnotation:      strconv.Itoa(in.replicas),
		clusterv1.MaxReplicasAnnotation:          strconv.Itoa(in.replicas + in.surge),
		clusterv1.DisableMachineCreateAnnotation: strconv.FormatBool(in.onDelete && !current),
	})
	for _, key := range privateAnnotations {
		delete(annotations, key)
	}
	for _, key := range []string{clusterv1.RevisionAnnotation, historyAnnotation} {
		if value, ok := base.Annotations[key]; ok {
			annotations[key] = value
		}
	}
	return annotations
}

// revise puts the current set's revision above the old ones'.
func revise(current *machineSet, old []*machineSet) {
	next := int64(1)
	for _, set := range old {
		next = max(next, revisionOf(set)+1)
	}
	former := revisionOf(current)
	if former >= next {
		return
	}
	if former > 0 {
		current.Annotations[historyAnnotation] = strings.TrimPrefix(fmt.Sprintf("%s,%d", current.Annotations[historyAnnotation], former), ",")
	}
	current.Annotations[clusterv1.RevisionAnnotation] = strconv.FormatInt(next, 10)
}

// revisionOf is 0 for a revision that is missing or is no number.
func revisionOf(set *machineSet) int64 {
	revision, _ := strconv.ParseInt(set.Annotations[clusterv1.RevisionAnnotation], 10, 32)
	return revision
}
