// Command remainder is a Cluster API core manager for use with
// "tether run --manage=all". It has stock's webhooks, and all of stock's
// reconcilers except those of ClusterResourceSets, MachineDeployments and MachinePools.
package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/version"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/core/reconcilers/cluster"
	"sigs.k8s.io/cluster-api/core/reconcilers/clusterclass"
	"sigs.k8s.io/cluster-api/core/reconcilers/machine"
	"sigs.k8s.io/cluster-api/core/reconcilers/machinehealthcheck"
	"sigs.k8s.io/cluster-api/core/reconcilers/machineset"
	topologycluster "sigs.k8s.io/cluster-api/core/reconcilers/topology/cluster"
	topologydeployment "sigs.k8s.io/cluster-api/core/reconcilers/topology/machinedeployment"
	topologyset "sigs.k8s.io/cluster-api/core/reconcilers/topology/machineset"
	"sigs.k8s.io/cluster-api/core/webhooks/admission"
	"sigs.k8s.io/cluster-api/core/webhooks/conversion"
	"sigs.k8s.io/cluster-api/tether-lab/internal/base"
	"sigs.k8s.io/cluster-api/util/contract"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
)

type reconciler interface {
	SetupWithManager(context.Context, ctrl.Manager, controller.Options) error
}

type webhook interface {
	SetupWebhookWithManager(ctrl.Manager) error
}

func main() {
	pflag.StringVar(&base.Webhooks.Host, "webhook-host", "", "interface of the webhooks (default all)")
	pflag.IntVar(&base.Webhooks.Port, "webhook-port", 9443, "port of the webhooks")
	pflag.StringVar(&base.Webhooks.CertDir, "webhook-cert-dir", "", "folder with tls.crt and tls.key")
	base.Main("remainder", func(ctx context.Context, manager ctrl.Manager, clusterCache clustercache.ClusterCache) error {
		if err := addReconcilers(ctx, manager, clusterCache); err != nil {
			return err
		}
		return addWebhooks(manager, clusterCache)
	})
}

func addReconcilers(ctx context.Context, manager ctrl.Manager, clusterCache clustercache.ClusterCache) error {
	cached := manager.GetClient()
	live := manager.GetAPIReader()
	reconcilers := []reconciler{
		&cluster.Reconciler{Client: cached, APIReader: live, ClusterCache: clusterCache, RemoteConnectionGracePeriod: 50 * time.Second},
		&machine.Reconciler{Client: cached, APIReader: live, ClusterCache: clusterCache, RemoteConditionsGracePeriod: 5 * time.Minute},
		&machineset.Reconciler{Client: cached, APIReader: live, ClusterCache: clusterCache, PreflightChecks: sets.New(clusterv1.MachineSetPreflightCheckAll)},
		&machinehealthcheck.Reconciler{Client: cached, ClusterCache: clusterCache},
		&clusterclass.Reconciler{Client: cached},
		&topologycluster.Reconciler{Client: cached, APIReader: live, ClusterCache: clusterCache},
		&topologydeployment.Reconciler{Client: cached, APIReader: live},
		&topologyset.Reconciler{Client: cached, APIReader: live},
	}
	for _, r := range reconcilers {
		if err := r.SetupWithManager(ctx, manager, base.Concurrency(50)); err != nil {
			return fmt.Errorf("setting up %T: %w", r, err)
		}
	}
	return nil
}

func addWebhooks(manager ctrl.Manager, clusterCache clustercache.ClusterCache) error {
	cached := manager.GetClient()
	conversion.SetAPIVersionGetter(func(ctx context.Context, kind schema.GroupKind) (string, error) {
		return contractVersion(ctx, cached, kind)
	})
	webhooks := []webhook{
		&admission.Cluster{Client: cached, ClusterCacheReader: clusterCache},
		&admission.ClusterClass{Client: cached},
		&admission.ClusterResourceSet{},
		&admission.ClusterResourceSetBinding{},
		&admission.ExtensionConfig{},
		&admission.IPAddress{Client: manager.GetAPIReader()},
		&admission.IPAddressClaim{},
		&admission.Machine{},
		&admission.MachineDeployment{},
		&admission.MachineDrainRule{},
		&admission.MachineHealthCheck{},
		&admission.MachinePool{},
		&admission.MachineSet{},
	}
	for _, w := range webhooks {
		if err := w.SetupWebhookWithManager(manager); err != nil {
			return fmt.Errorf("setting up %T: %w", w, err)
		}
	}
	return manager.AddReadyzCheck("webhooks", manager.GetWebhookServer().StartedChecker())
}

// contractVersion gives a reference its apiVersion when an object is read as v1beta1.
func contractVersion(ctx context.Context, reader client.Reader, kind schema.GroupKind) (string, error) {
	crd := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"}}
	if err := reader.Get(ctx, client.ObjectKey{Name: contract.CalculateCRDName(kind.Group, kind.Kind)}, crd); err != nil {
		return "", err
	}
	versions := cmp.Or(crd.Labels["cluster.x-k8s.io/v1beta2"], crd.Labels["cluster.x-k8s.io/v1beta1"])
	if versions == "" {
		return "", fmt.Errorf("the CRD %s has no contract label", crd.Name)
	}
	return kind.Group + "/" + slices.MaxFunc(strings.Split(versions, "_"), version.CompareKubeAwareVersionStrings), nil
}
