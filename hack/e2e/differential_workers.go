package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/provider"
)

func deploymentSnapshot(w *world) string {
	md := w.getDeployment(workers)
	sets := w.machineSets()
	md.Status.Conditions = withoutMessages(md.Status.Conditions)
	clearDeprecatedMessages(md.GetV1Beta1Conditions())
	objects := []metav1.Object{md}
	// names has pairs of a generated name and the placeholder that replaces it.
	var names []string
	for i := range sets {
		sets[i].Status = clusterv1.MachineSetStatus{}
		objects = append(objects, &sets[i])
		names = append(names, sets[i].Labels[clusterv1.MachineDeploymentUniqueLabel], fmt.Sprint("HASH-", i), sets[i].Name, fmt.Sprint("SET-", i))
	}
	for _, kind := range []provider.Kind{provider.Machine, provider.Config} {
		templates, err := w.client.Provided(kind.Template()).List(w.ctx, w.namespace, metav1.ListOptions{})
		w.must(err)
		for _, template := range templates {
			objects = append(objects, template)
		}
	}
	cluster, err := w.client.Clusters(w.namespace).Get(w.ctx, realName)
	w.must(err)
	objects = append(objects, &clusterv1.Cluster{Status: clusterv1.ClusterStatus{Workers: cluster.Status.Workers}})
	return strings.NewReplacer(names...).Replace(w.renderForComparison(objects...))
}

func compareDeployments(t *testing.T, replicas int32, edits ...func(*deployment)) comparison {
	c := newComparison(t, deploymentSnapshot)
	c.step("create", func(w *world) {
		if w == c.tether {
			edits = append(edits, handOverDeployment)
		}
		w.addDeployment(replicas, edits...)
	}, rolledOut)
	c.both(func(w *world) { w.machineCounter.Reset() })
	return c
}

func edit(edits ...func(*deployment)) func(*world) {
	return func(w *world) { w.editDeployment(edits...) }
}

func rolledOut(w *world) { w.awaitRolledOut(workers) }

func sizes(want ...string) func(*world) { return func(w *world) { w.awaitSizes(want...) } }

func (kind poolKind) snapshot(w *world) string {
	p := w.getPool(workers)
	w.requeueStockPool(p)
	p.Status.Conditions = nil
	p.Status.ObservedGeneration = p.Generation - p.Status.ObservedGeneration
	clearDeprecatedMessages(p.GetV1Beta1Conditions())
	objects := []metav1.Object{p}
	for _, node := range w.nodes() {
		for i, ref := range p.Status.NodeRefs {
			if ref.UID == node.UID {
				p.Status.NodeRefs[i].UID = "CURRENT"
			}
		}
		objects = append(objects, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, Annotations: node.Annotations}, Spec: corev1.NodeSpec{
			Taints: slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key != clusterv1.NodeUninitializedTaint.Key }),
		}})
	}
	for _, each := range []provider.Kind{kind.infra, kind.config} {
		all, err := w.client.Provided(each).List(w.ctx, w.namespace, metav1.ListOptions{})
		w.must(err)
		for _, obj := range all {
			delete(obj.Annotations, "tether/pool-generation")
			objects = append(objects, obj)
		}
	}
	for _, machine := range w.machines() {
		machine.Status = clusterv1.MachineStatus{Conditions: withoutMessages(machine.Status.Conditions)}
		// A Machine that is made before its Node is seen gets its version a generation later.
		for i := range machine.Status.Conditions {
			machine.Status.Conditions[i].ObservedGeneration = 0
		}
		objects = append(objects, &machine)
	}
	return w.renderForComparison(objects...)
}
