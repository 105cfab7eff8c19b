package e2e

import (
	"fmt"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/provider"
)

func TestGuarantee3ObjectsOfAPoolThatNeverAppearedGoWithTheirCluster(t *testing.T) {
	w := withoutStock(t)
	w.addCluster("a")
	w.start(onlyOwnership)
	kinds := []provider.Kind{provider.MachinePool, provider.OldConfig}
	for _, kind := range kinds {
		w.done(w.client.Provided(kind).Create(w.ctx, &provider.Object{ObjectMeta: metav1.ObjectMeta{
			Namespace: w.namespace, Name: "left", Labels: data{clusterv1.ClusterNameLabel: "a", clusterv1.ClusterTopologyMachinePoolNameLabel: "pool"},
		}}))
	}
	for _, kind := range kinds {
		w.eventually(func() error { return checkOwners("Cluster/a")(w.provided(kind, "left")) })
	}
	w.must(mentions(w.findings(), "LabMachinePool/left Leftover false", "OldConfig/left Leftover false"))
	w.deleteCluster("a")
	for _, kind := range kinds {
		w.eventually(func() error { return gone(w.provided(kind, "left")) })
	}
}

func TestGuarantee4TheWorkerTendsStocksObjectsAndChangesNoLifetime(t *testing.T) {
	w := withoutStock(t).withWorkers()
	cluster, err := w.client.Clusters(w.namespace).Get(w.ctx, realName)
	w.must(err)
	old := metav1.OwnerReference{APIVersion: oldVersion, Kind: "Cluster", Name: realName, UID: cluster.UID}
	dead := old
	dead.UID = "dead"
	w.addDeployment(1, func(md *deployment) { md.OwnerReferences = []metav1.OwnerReference{old} })
	w.addDeployment(1, named("dead"), func(md *deployment) { md.OwnerReferences = []metav1.OwnerReference{dead} })
	w.addDeployment(1, named("paused"), func(md *deployment) { md.Annotations = data{clusterv1.PausedAnnotation: ""} })
	w.addPool(heldPool, 1)
	w.writeSource("used", setting("a", "1"))
	w.writeSource("unused", setting("a", "1"))
	matching := w.addPlainSet("matching", applyOnce, "used")
	w.createSet(lab.NewResourceSet("idle", applyOnce, data{"fleet": "other"}, "unused"))

	w.start(onlyOwnership, resyncOften)
	w.eventually(func() error { return checkOwners("Cluster/real")(w.deployments().Get(w.ctx, workers)) })
	w.eventually(func() error {
		return checkOwners("Cluster/real")(w.provided(provider.Machine.Template(), firstTemplate))
	})
	w.eventually(func() error { return checkOwners("MachinePool/workers!")(w.provided(provider.MachinePool, workers)) })
	w.eventually(func() error { return ownedBy(matching)(w.source("used")) })
	w.awaitSyncs("ownership", 6)
	w.must(checkOwners("Cluster/real@" + oldVersion)(w.deployments().Get(w.ctx, "dead")))
	w.must(checkOwners()(w.deployments().Get(w.ctx, "paused")))
	w.must(checkOwners()(w.source("unused")))
}

// The workload server stands in for a management cluster from before v1beta2.
func TestGuarantee4SpecReferencesMoveOnV1Beta1(t *testing.T) {
	t.Parallel()
	w := newWorld(t, workload)
	w.must(w.InstallOldClusterAPI(w.ctx))
	infra, config := provider.NewKind(w.namespace+".example.com", "InfraTemplate", "v1beta1"), provider.NewKind(w.namespace+".example.com", "ConfigTemplate", "v1beta1")
	w.grantOwnGroup()
	w.must(w.InstallCRDs(w.ctx, infra.Definition(), config.Definition()))
	spec := func(version string) string {
		return fmt.Sprintf(`{clusterName: a, replicas: 2, template: {spec: {clusterName: a, version: v1.30.0,
			infrastructureRef: {apiVersion: %s.example.com/%s, kind: InfraTemplate, name: infra, namespace: %[1]s, uid: kept},
			bootstrap: {configRef: {apiVersion: %[1]s.example.com/%[2]s, kind: ConfigTemplate, name: config}}}}`, w.namespace, version)
	}
	resource := func(kind string) schema.GroupVersionResource {
		return provider.NewKind("cluster.x-k8s.io", kind, "").GroupVersionResource().GroupResource().WithVersion("v1beta1")
	}
	create := func(kind, spec string) *unstructured.Unstructured {
		var obj unstructured.Unstructured
		w.must(yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: cluster.x-k8s.io/v1beta1, kind: %s, metadata: {name: a}, spec: %s}", kind, spec), &obj))
		created, err := w.anyKind(resource(kind)).Create(w.ctx, &obj, metav1.CreateOptions{})
		w.must(err)
		return created
	}
	create("Cluster", "{}")
	before := []*unstructured.Unstructured{
		create("MachineDeployment", spec("v1")+", selector: {matchLabels: {a: b}}}"),
		create("MachineSet", spec("v1")+", selector: {}}"), create("MachinePool", spec("v1")+"}"),
	}

	w.must(mentions(w.command(2, "run").Stderr, "only at v1beta1", onlyOwnership))
	w.start(onlyOwnership)
	for _, kind := range []provider.Kind{infra, config} {
		w.must(w.EditCRD(w.ctx, kind.Definition().Name, func(crd *apiextensionsv1.CustomResourceDefinition) {
			next := crd.Spec.Versions[0]
			next.Name, next.Storage = "v2", false
			crd.Spec.Versions, crd.Labels["cluster.x-k8s.io/v1beta1"] = append(crd.Spec.Versions, next), "v1_v2"
		}))
	}
	for _, obj := range before {
		want := strings.ReplaceAll(fmt.Sprint(obj.Object["spec"]), ".example.com/v1", ".example.com/v2")
		w.eventually(func() error {
			after, err := w.anyKind(resource(obj.GetKind())).Get(w.ctx, "a", metav1.GetOptions{})
			if w.must(err); fmt.Sprint(after.Object["spec"]) != want {
				return fmt.Errorf("the %s has\n%v, want\n%s", obj.GetKind(), after.Object["spec"], want)
			}
			return checkOwners("Cluster/a@cluster.x-k8s.io/v1beta1")(after, nil)
		})
	}
}
