// Package base starts a manager from stock Cluster API's public packages.
package base

import (
	"context"
	"flag"
	"time"

	"github.com/spf13/pflag"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/core/setup"
	"sigs.k8s.io/cluster-api/feature"
	"sigs.k8s.io/cluster-api/util/index"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// These are stock's defaults.
const (
	SyncPeriod    = 10 * time.Minute
	burst         = 200
	workloadBurst = 30
)

// The flags have stock's names and defaults.
var (
	healthAddress = pflag.String("health-addr", ":9440", "address of /readyz")
	qps           = pflag.Float32("kube-api-qps", 100, "requests per second to the management cluster; negative for no limit")
	workloadQPS   = pflag.Float32("clustercache-client-qps", 20, "requests per second to each workload cluster; negative for no limit")
)

// Concurrency returns the options of a controller that reconciles so many objects at once.
func Concurrency(count int) controller.Options {
	return controller.Options{MaxConcurrentReconciles: count}
}

// SetupFunc adds a program's reconcilers to the manager.
type SetupFunc func(context.Context, ctrl.Manager, clustercache.ClusterCache) error

// Main parses the flags, and runs a manager until SIGTERM.
func Main(name string, addToManager SetupFunc) {
	pflag.CommandLine.AddGoFlagSet(flag.CommandLine)
	feature.MutableGates.AddFlag(pflag.CommandLine)
	pflag.Parse()
	ctrl.SetLogger(klog.Background())
	if err := run(ctrl.SetupSignalHandler(), name, addToManager); err != nil {
		klog.Exit(err)
	}
}

func run(ctx context.Context, name string, addToManager SetupFunc) error {
	manager, err := newManager(name)
	if err != nil {
		return err
	}
	secrets, err := setup.CreateSecretCachingClient(manager)
	if err != nil {
		return err
	}
	clusterCache, err := clustercache.SetupWithManager(ctx, manager, clustercache.Options{
		SecretClient: secrets,
		Cache:        setup.ClusterCacheCacheOptions(),
		Client:       setup.ClusterCacheClientOptions(name, *workloadQPS, workloadBurst),
	}, Concurrency(100))
	if err != nil {
		return err
	}
	if err := index.AddDefaultIndexes(ctx, manager); err != nil {
		return err
	}
	if err := manager.AddReadyzCheck("up", healthz.Ping); err != nil {
		return err
	}
	if err := addToManager(ctx, manager, clusterCache); err != nil {
		return err
	}
	return manager.Start(ctx)
}

func newManager(name string) (ctrl.Manager, error) {
	types := runtime.NewSchemeBuilder(
		clientgoscheme.AddToScheme, apiextensionsv1.AddToScheme,
		clusterv1.AddToScheme,
		addonsv1.AddToScheme,
		ipamv1.AddToScheme,
		runtimev1.AddToScheme,
	)
	scheme := runtime.NewScheme()
	if err := types.AddToScheme(scheme); err != nil {
		return nil, err
	}
	management := ctrl.GetConfigOrDie()
	management.QPS = *qps
	management.Burst = burst
	return ctrl.NewManager(management, ctrl.Options{
		Scheme:                 scheme,
		HealthProbeBindAddress: *healthAddress,
		Metrics:                server.Options{BindAddress: "0"},
		Cache:                  setup.ManagerCacheOptions(scheme, name, metav1.NamespaceAll, SyncPeriod),
		Client:                 setup.ManagerClientOptions(),
		Controller:             config.Controller{UsePriorityQueue: new(feature.Gates.Enabled(feature.PriorityQueue))},
	})
}
