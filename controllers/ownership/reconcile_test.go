package ownership

import (
	"maps"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/apitest"
	"github.com/tether/tether/kube"
)

func TestAMissingOwnerIsLeftToTheObjectsOwnWorker(t *testing.T) {
	for name, test := range map[string]struct {
		// child loses its owners, or with oldVersion gets an old apiVersion in them.
		child      string
		oldVersion bool
		// running is the object that another of tether's workers runs.
		running    string
		wantRepair bool
	}{
		"a MachineDeployment of stock's":          {child: "MachineDeployment/md", wantRepair: true},
		"a MachineDeployment of tether's":         {child: "MachineDeployment/md", running: "MachineDeployment/md"},
		"its MachineSet":                          {child: "MachineSet/set", running: "MachineDeployment/md"},
		"its template":                            {child: "InfraMachineTemplate/md", running: "MachineDeployment/md"},
		"a template while only a pool is run":     {child: "InfraMachineTemplate/md", running: "MachinePool/pool", wantRepair: true},
		"the InfraMachinePool of tether's pool":   {child: "InfraMachinePool/pool", running: "MachinePool/pool"},
		"the source of tether's set":              {child: "ConfigMap/cni", running: "ClusterResourceSet/cni"},
		"the binding of tether's set":             {child: "ClusterResourceSetBinding/c", running: "ClusterResourceSet/cni"},
		"an old version on an object of tether's": {child: "MachineSet/set", oldVersion: true, running: "MachineDeployment/md", wantRepair: true},
	} {
		t.Run(name, func(t *testing.T) {
			objects := newFleet(t)
			child := objects[test.child]
			if test.oldVersion {
				child.OwnerReferences[0].APIVersion = "cluster.x-k8s.io/v1beta1"
			} else {
				child.OwnerReferences = nil
			}
			g := newGraph(servingBoth, slices.Collect(maps.Values(objects))...)
			findings := g.audit(child, nil)
			if len(findings) == 0 {
				t.Fatal("there is no finding to decide on")
			}
			for _, f := range findings {
				got := shouldRepair(f) && !belongsToOwnWorker(g, f, func(obj *object) bool { return obj == objects[test.running] })
				if got != test.wantRepair {
					t.Errorf("%s (%s): repaired is %t, want %t", f.Fault, f.Detail, got, test.wantRepair)
				}
			}
		})
	}
}

func TestNothingIsRepairedOnOrBelowAnObjectWithTetherPaused(t *testing.T) {
	objects := newFleet(t)
	objects["MachineDeployment/md"].Annotations = map[string]string{"tether/paused": "true"}
	objects["MachineDeployment/md"].OwnerReferences = nil
	objects["MachineSet/set"].OwnerReferences = nil
	findings := objects.audit()
	if len(findings) != 2 {
		t.Fatalf("got the findings %s, want two", describe(findings))
	}
	for _, f := range findings {
		if !f.Paused || shouldRepair(f) {
			t.Errorf("%s/%s is not left alone", f.Kind, f.Name)
		}
	}
}

func TestAPendingReleaseDoesNotLookLikeAChangeSinceTheAudit(t *testing.T) {
	live := &metav1.ObjectMeta{Annotations: map[string]string{clusterv1.PausedAnnotation: "tether", "tether/releasing": "true"}}
	if !unchangedSinceAudit(live, objectFromMetadata(deploymentKind, live)) {
		t.Error("an object differs from its own audited copy")
	}
}

func TestAChangedCRDConcernsOnlyTheClustersThatUseItsKind(t *testing.T) {
	server := apitest.NewServer(t)
	for plural, kind := range map[string]schema.GroupVersionKind{
		kube.Clusters.Plural: kube.Clusters.Kind, kube.MachineDeployments.Plural: kube.MachineDeployments.Kind,
		kube.MachineSets.Plural: kube.MachineSets.Kind, kube.MachinePools.Plural: kube.MachinePools.Kind,
		kube.ResourceSets.Plural: kube.ResourceSets.Kind, kube.Bindings.Plural: kube.Bindings.Kind,
		kube.ConfigMaps.Plural: kube.ConfigMaps.Kind, kube.Secrets.Plural: kube.Secrets.Kind, kube.Definitions.Plural: kube.Definitions.Kind,
	} {
		server.Serve(kind, plural)
	}
	api, err := kube.NewAPI(server.Config())
	apitest.Must(t, err)
	for cluster, templateKind := range map[string]string{"aws": "AWSMachineTemplate", "azure": "AzureMachineTemplate"} {
		metadata := metav1.ObjectMeta{Namespace: "ns", Name: cluster}
		_, err = kube.NewClient(api, kube.Clusters).Create(t.Context(), &clusterv1.Cluster{ObjectMeta: metadata})
		apitest.Must(t, err)
		md := &clusterv1.MachineDeployment{ObjectMeta: metadata}
		md.Spec.ClusterName = cluster
		md.Spec.Template.Spec.InfrastructureRef = clusterv1.ContractVersionedObjectReference{APIGroup: "example.com", Kind: templateKind, Name: "a"}
		_, err = kube.NewClient(api, kube.MachineDeployments).Create(t.Context(), md)
		apitest.Must(t, err)
	}
	w := New(Config{API: api, Definitions: kube.NewDefinitionCache(api), Version: "v1beta2"})
	go api.Run(t.Context())
	apitest.Must(t, api.WaitForCaches(t.Context()))

	for kind, want := range map[schema.GroupKind][]string{
		{Group: "example.com", Kind: "AWSMachineTemplate"}: {"aws"},
		{Group: "cert-manager.io", Kind: "Certificate"}:    nil,
		clusterKind: {"aws", "azure"},
	} {
		var got []string
		for _, root := range w.rootsUsingKind(t.Context(), kind) {
			got = append(got, root.name)
		}
		if !slices.Equal(slices.Sorted(slices.Values(got)), want) {
			t.Errorf("%s concerns %v, want %v", kind, got, want)
		}
	}
}
