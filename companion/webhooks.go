package main

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/cluster-api/core/webhooks/admission"
	"sigs.k8s.io/cluster-api/core/webhooks/conversion"
	"sigs.k8s.io/cluster-api/internal/contract"
	ctrl "sigs.k8s.io/controller-runtime"
)

type admissionWebhook interface {
	SetupWebhookWithManager(ctrl.Manager) error
}

// addWebhooks serves every kind, whoever runs it and whatever the feature gates say. Conversion comes with them.
func (c *companion) addWebhooks() error {
	cached := c.manager.GetClient()
	// A reference has an apiVersion in v1beta1, and only a group in v1beta2.
	conversion.SetAPIVersionGetter(func(ctx context.Context, kind schema.GroupKind) (string, error) {
		return contract.GetAPIVersion(ctx, cached, kind)
	})
	for _, webhook := range []admissionWebhook{
		&admission.Cluster{Client: cached, ClusterCacheReader: c.workloads},
		&admission.ClusterClass{Client: cached},
		&admission.ClusterResourceSet{},
		&admission.ClusterResourceSetBinding{},
		&admission.ExtensionConfig{},
		&admission.IPAddress{Client: c.manager.GetAPIReader()}, // Its claim may be too new for the cache.
		&admission.IPAddressClaim{},
		&admission.Machine{},
		&admission.MachineDeployment{},
		&admission.MachineDrainRule{},
		&admission.MachineHealthCheck{},
		&admission.MachinePool{},
		&admission.MachineSet{},
	} {
		if err := webhook.SetupWebhookWithManager(c.manager); err != nil {
			return fmt.Errorf("setting up the webhook %T: %w", webhook, err)
		}
	}
	return nil
}
