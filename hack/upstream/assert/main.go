// Command assert runs one of the assertions of Cluster API's own end-to-end
// framework on a ClusterClass Cluster, and exits with 1 if it fails.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	clusterctl "sigs.k8s.io/cluster-api/cmd/clusterctl/client/cluster"
	"sigs.k8s.io/cluster-api/test/framework"
	ctrl "sigs.k8s.io/controller-runtime"
)

const (
	exitFailed = 1
	exitUsage  = 2

	topologyManaged = true
)

// expectedOwners and expectedFinalizers are upstream's tables for a ClusterClass Cluster.
var (
	expectedOwners = []map[string]func(types.NamespacedName, []metav1.OwnerReference) error{
		framework.CoreOwnerReferenceAssertion,
		framework.DevInfraOwnerReferenceAssertions(topologyManaged),
		framework.ExpOwnerReferenceAssertions,
		framework.KubeadmBootstrapOwnerReferenceAssertions,
		framework.KubeadmControlPlaneOwnerReferenceAssertions(topologyManaged),
		framework.KubernetesReferenceAssertions,
	}
	expectedFinalizers = []map[string]func(types.NamespacedName) []string{
		framework.CoreFinalizersAssertionWithClassyClusters,
		framework.DevInfraFinalizersAssertion,
		framework.ExpFinalizersAssertion,
		framework.KubeadmControlPlaneFinalizersAssertion,
	}
)

// target is the Cluster under test. It must be the only one in its namespace.
type target struct {
	proxy           framework.ClusterProxy
	namespace, name string
	filter          clusterctl.GetOwnerGraphFilterFunction
}

var assertions = map[string]func(context.Context, target){
	"AssertOwnerReferences": func(_ context.Context, t target) {
		framework.AssertOwnerReferences(t.namespace, t.proxy.GetKubeconfigPath(), t.filter, expectedOwners...)
	},
	"ValidateOwnerReferencesResilience": func(ctx context.Context, t target) {
		framework.ValidateOwnerReferencesResilience(ctx, t.proxy, t.namespace, t.name, t.filter, expectedOwners...)
	},
	"ValidateOwnerReferencesOnUpdate": func(ctx context.Context, t target) {
		framework.ValidateOwnerReferencesOnUpdate(ctx, t.proxy, t.namespace, t.name, t.filter, expectedOwners...)
	},
	"ValidateFinalizersResilience": func(ctx context.Context, t target) {
		framework.ValidateFinalizersResilience(ctx, t.proxy, t.namespace, t.name, t.filter, expectedFinalizers...)
	},
	"ValidateResourceVersionStable": func(ctx context.Context, t target) {
		framework.ValidateResourceVersionStable(ctx, framework.ValidateResourceVersionStableInput{
			ClusterProxy:             t.proxy,
			Namespace:                t.namespace,
			OwnerGraphFilterFunction: t.filter,
		})
	},
}

// graphKinds must be in the owner graph. The graph holds only kinds whose CRD
// has clusterctl's label, and the assertions pass on whatever it leaves out.
var graphKinds = []string{
	"Cluster", "ClusterClass", "MachineDeployment", "MachineSet", "Machine", "MachineHealthCheck",
	"ClusterResourceSet", "ClusterResourceSetBinding", "ConfigMap", "Secret",
	"KubeadmControlPlane", "KubeadmConfig", "DevCluster", "DevMachine",
}

func main() {
	// The global flag set belongs to Ginkgo and controller-runtime.
	flags := flag.NewFlagSet("assert", flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "kubeconfig of the management cluster")
	namespace := flags.String("namespace", "", "namespace of the Cluster")
	name := flags.String("cluster", "", "name of the Cluster")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.

	assertion, known := assertions[flags.Arg(0)]
	if !known || *kubeconfig == "" || *namespace == "" || *name == "" {
		fmt.Fprintln(os.Stderr, "usage: assert --kubeconfig=FILE --namespace=NAME --cluster=NAME ASSERTION")
		os.Exit(exitUsage)
	}
	ctrl.SetLogger(klog.Background())

	// The framework reports through Ginkgo, so it works only inside a spec.
	ginkgo.It(flags.Arg(0), func(ctx context.Context) {
		scheme := runtime.NewScheme()
		framework.TryAddDefaultSchemes(scheme)
		t := target{
			proxy:     framework.NewClusterProxy("management", *kubeconfig, scheme),
			namespace: *namespace,
			name:      *name,
			filter:    clusterctl.FilterClusterObjectsWithNameFilter(*name),
		}
		expectCompleteGraph(ctx, t)
		assertion(ctx, t)
	})
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	reporter.NoColor = true
	ginkgo.RunSpecs(exitOnFailure{}, "Cluster API", suite, reporter)
}

func expectCompleteGraph(ctx context.Context, t target) {
	graph, err := clusterctl.GetOwnerGraph(ctx, t.namespace, t.proxy.GetKubeconfigPath(), t.filter)
	gomega.Expect(err).NotTo(gomega.HaveOccurred())
	var kinds []string
	for _, node := range graph {
		kinds = append(kinds, node.Object.Kind)
	}
	gomega.Expect(kinds).To(gomega.ContainElements(graphKinds), "the owner graph lacks a kind")
}

// exitOnFailure takes the place of a testing.T.
type exitOnFailure struct{}

func (exitOnFailure) Fail() { os.Exit(exitFailed) }
