package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/process"
	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/kube"
)

// restoreOrder is Velero's: Secrets and ConfigMaps, most kinds by name, then Clusters and their sets.
func restoreOrder() []schema.GroupVersionResource {
	core := kube.Clusters.Kind.GroupVersion()
	middle := []schema.GroupVersionResource{
		kube.Bindings.GroupVersionResource(), core.WithResource("machinedeployments"), core.WithResource("machinepools"),
		core.WithResource("machines"), core.WithResource("machinesets"),
	}
	for _, crd := range provider.Definitions() {
		middle = append(middle, schema.GroupVersionResource{Group: crd.Spec.Group, Version: "v1", Resource: crd.Spec.Names.Plural})
	}
	slices.SortFunc(middle, func(a, b schema.GroupVersionResource) int { return strings.Compare(a.Resource, b.Resource) })
	return slices.Concat(
		[]schema.GroupVersionResource{kube.Secrets.GroupVersionResource(), kube.ConfigMaps.GroupVersionResource(), core.WithResource("clusterclasses")},
		middle, []schema.GroupVersionResource{kube.Clusters.GroupVersionResource(), kube.ResourceSets.GroupVersionResource()})
}

// A saved object is of any kind, as in a backup.
type saved struct {
	*unstructured.Unstructured
	resource schema.GroupVersionResource
}

func (w *world) anyKind(resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(w.Config(plane.Admin)).Resource(resource).Namespace(w.namespace)
}

func (w *world) backUp() (all []saved) {
	w.Helper()
	for _, resource := range restoreOrder() {
		list, err := w.anyKind(resource).List(w.ctx, metav1.ListOptions{})
		w.must(err)
		for i := range list.Items {
			all = append(all, saved{&list.Items[i], resource})
		}
	}
	return all
}

// restore gives each object a new UID, and neither owners nor a status.
func (w *world) restore(backup []saved) {
	w.Helper()
	for _, obj := range backup {
		obj.SetUID("")
		obj.SetResourceVersion("")
		obj.SetOwnerReferences(nil)
		delete(obj.Object, "status")
		w.done(w.anyKind(obj.resource).Create(w.ctx, obj.Unstructured, metav1.CreateOptions{}))
	}
}

// ownerGraph has a line for each object, with all that its references say.
func (w *world) ownerGraph() string {
	var lines []string
	for _, obj := range w.backUp() {
		var owners []string
		for _, ref := range obj.GetOwnerReferences() {
			owners = append(owners, ref.String())
		}
		lines = append(lines, fmt.Sprint(obj.GetKind(), "/", obj.GetName(), " ", obj.GetUID(), slices.Sorted(slices.Values(owners))))
	}
	return strings.Join(lines, "\n")
}

func (w *world) editAllOwners(edit func([]metav1.OwnerReference) []metav1.OwnerReference) {
	w.Helper()
	for _, obj := range w.backUp() {
		client := w.anyKind(obj.resource)
		w.must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			live, err := client.Get(w.ctx, obj.GetName(), metav1.GetOptions{})
			if err == nil && len(live.GetOwnerReferences()) > 0 {
				live.SetOwnerReferences(edit(live.GetOwnerReferences()))
				_, err = client.Update(w.ctx, live, metav1.UpdateOptions{})
			}
			return err
		}))
	}
}

// moveTo runs clusterctl move on the world's namespace.
func (w *world) moveTo(to *world) {
	w.Helper()
	ctx, cancel := process.WithCommandTimeout(w.ctx)
	defer cancel()
	move := exec.CommandContext(ctx, clusterctl, "move", "-n", w.namespace,
		"--kubeconfig", w.KubeconfigFile(plane.Admin), "--to-kubeconfig", to.KubeconfigFile(plane.Admin))
	move.Env = append(os.Environ(), "CLUSTERCTL_DISABLE_VERSIONCHECK=true", "XDG_CONFIG_HOME="+w.TempDir())
	if output, err := move.CombinedOutput(); err != nil {
		w.Fatalf("%v\n%s", err, output)
	}
}
