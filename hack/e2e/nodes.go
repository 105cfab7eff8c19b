package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/provider"
)

func (w *world) node(name string) (*corev1.Node, error) {
	return w.workload().client.CoreV1().Nodes().Get(w.ctx, name, metav1.GetOptions{})
}

// nodes are those of the world's provider.
func (w *world) nodes() []corev1.Node {
	w.Helper()
	list, err := w.workload().client.CoreV1().Nodes().List(w.ctx, metav1.ListOptions{})
	w.must(err)
	prefix := provider.InstanceID(w.namespace, "")
	return slices.DeleteFunc(list.Items, func(node corev1.Node) bool { return !strings.HasPrefix(node.Spec.ProviderID, prefix) })
}

func (w *world) awaitNodes(count int) {
	w.Helper()
	w.eventually(func() error {
		if nodes := w.nodes(); len(nodes) != count {
			return fmt.Errorf("there are %d Nodes, want %d", len(nodes), count)
		}
		return nil
	})
}

func (w *world) setNodeReady(name string, status corev1.ConditionStatus) {
	w.Helper()
	w.done(w.workload().client.CoreV1().Nodes().PatchStatus(w.ctx, name, fmt.Appendf(nil,
		`{"status":{"conditions":[{"type":"Ready","status":%q,"lastTransitionTime":%q}]}}`, status, time.Now().Format(time.RFC3339))))
}

func (w *world) recreateNode(instance, providerID string) *corev1.Node {
	w.Helper()
	node := provider.NewNode(provider.InstanceID(w.namespace, instance))
	node.Spec.ProviderID = providerID
	w.must(w.workload().client.CoreV1().Nodes().Delete(w.ctx, node.Name, metav1.DeleteOptions{}))
	node, err := w.workload().client.CoreV1().Nodes().Create(w.ctx, node, metav1.CreateOptions{})
	w.must(err)
	return node
}

func (w *world) setKubeletVersion(name, version string) {
	w.Helper()
	patch := fmt.Appendf(nil, `{"status":{"nodeInfo":{"kubeletVersion":%q}}}`, version)
	w.done(w.workload().client.CoreV1().Nodes().PatchStatus(w.ctx, name, patch))
}
