package kube

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/flowcontrol"
)

// FieldManager is the name under which tether writes, in every cluster.
const FieldManager = "tether"

// requestTimeout bounds every request but a watch.
const requestTimeout = 30 * time.Second

// Key names an object of a known kind.
type Key = cache.ObjectName

// KeyOf returns the key of obj.
func KeyOf(obj metav1.Object) Key { return cache.MetaObjectToName(obj) }

// API is a connection to one API server, and the caches that are fed from it.
// Set up caches, indexes and handlers from one goroutine, before Run.
type API struct {
	config     *rest.Config
	http       *http.Client
	namespaces []string

	informers []*informer
	// shared has what Shared and its like have made, by name.
	shared map[string]any
	// onStop is called when Run ends.
	onStop []func()
	// onListError replaces client-go's logging of a failed list, if it is set.
	onListError cache.WatchErrorHandlerWithContext
}

// NewAPI prepares a connection whose caches cover the given namespaces, or all
// if there are none. Requests are limited only if config.QPS is positive.
func NewAPI(config *rest.Config, namespaces ...string) (*API, error) {
	config = rest.CopyConfig(config)
	if config.QPS > 0 {
		// Left to client-go, each kind would get a limiter of its own.
		config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(config.QPS, max(config.Burst, 1))
	} else {
		config.QPS = -1
	}
	if _, _, err := rest.DefaultServerUrlFor(config); err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("setting up the client for %s: %w", config.Host, err)
	}
	if len(namespaces) == 0 || slices.Contains(namespaces, metav1.NamespaceAll) {
		namespaces = []string{metav1.NamespaceAll}
	}
	return &API{config: config, http: client, namespaces: slices.Compact(slices.Sorted(slices.Values(namespaces)))}, nil
}

// NewAPIOver is NewAPI for all namespaces, over a client that the caller has
// set up from config, and will close.
func NewAPIOver(config *rest.Config, client *http.Client) *API {
	return &API{config: config, http: client, namespaces: []string{metav1.NamespaceAll}}
}

// Host is the address of the API server.
func (a *API) Host() string { return a.config.Host }

// Namespaces lists what the caches cover. A single empty name stands for all.
func (a *API) Namespaces() []string { return slices.Clone(a.namespaces) }

// Run feeds the caches until ctx ends.
func (a *API) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, informer := range a.informers {
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	running.Wait()
	for _, stop := range a.onStop {
		stop()
	}
}

// WaitForCaches returns once every cache is filled and every handler has seen
// the initial state. If ctx ends first, the error names each cache that is not
// filled, with the reason why its last request failed.
func (a *API) WaitForCaches(ctx context.Context) error {
	var unsynced []string
	for _, informer := range a.informers {
		if informer.waitForSync(ctx) {
			continue
		}
		description := informer.description
		if err := informer.lastError(); err != nil {
			description += " (" + err.Error() + ")"
		}
		unsynced = append(unsynced, description)
	}
	if len(unsynced) > 0 {
		return fmt.Errorf("waiting for the caches of %s: %w", strings.Join(unsynced, ", "), context.Cause(ctx))
	}
	return nil
}
