package main

import (
	"context"
	"fmt"

	runtimecatalog "sigs.k8s.io/cluster-api/api/runtime/catalog"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	runtimeclient "sigs.k8s.io/cluster-api/exp/runtime/client"
	hookclient "sigs.k8s.io/cluster-api/internal/runtime/client"
	"sigs.k8s.io/cluster-api/internal/runtime/registry"
)

// newExtensionClient calls runtime extensions. The ExtensionConfig controller fills its registry.
func (c *companion) newExtensionClient(ctx context.Context) (runtimeclient.Client, error) {
	hooks := runtimecatalog.New()
	if err := runtimehooksv1.AddToCatalog(hooks); err != nil {
		return nil, err
	}
	extensions, certificateWatcher, err := hookclient.New(ctx, hookclient.Options{
		Client: c.manager.GetClient(), Catalog: hooks, Registry: registry.New(),
		CertFile: c.options.ExtensionCertFile, KeyFile: c.options.ExtensionKeyFile,
	})
	if err != nil {
		return nil, fmt.Errorf("setting up the client for runtime extensions: %w", err)
	}
	if certificateWatcher != nil {
		err = c.manager.Add(certificateWatcher)
	}
	return extensions, err
}
