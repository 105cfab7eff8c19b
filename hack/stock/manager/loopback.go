// Command manager is the stock Cluster API manager, made fit to run outside a Pod.
//
// Its main.go is stock's own, unchanged: the toolchain package overlays it on
// this directory from the module cache. This file sets the only two options
// that the lab needs and that stock has no flag for.
package main

import (
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

func init() {
	newManager := ctrl.NewManager
	ctrl.NewManager = func(config *rest.Config, options ctrl.Options) (ctrl.Manager, error) {
		// Otherwise the webhooks listen on every interface.
		options.WebhookServer.(*webhook.DefaultServer).Options.Host = "127.0.0.1"
		// Otherwise it is read from the Pod's service account mount.
		options.LeaderElectionNamespace = "capi-system"
		return newManager(config, options)
	}
}
