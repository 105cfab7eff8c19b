package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ErrNotInstalled means that a provider's kind has no CRD, and so no objects.
var ErrNotInstalled = errors.New("its CRD is not installed")

// ProviderOptions sets up Providers.
type ProviderOptions[T Object] struct {
	CacheOptions[T]
	// Empty is a value of the type that objects of every kind are read into.
	Empty T
	// IndexBy feeds ProviderKind.Lookup. It may be nil.
	IndexBy func(T) []string
	// OnChange gets the events of every watched kind, but not its initial objects.
	OnChange func(schema.GroupKind, Change[T])
	// OnKindChange is called when Kind may answer differently: a kind's cache has
	// been filled, or its CRD has appeared, gone or moved to another version.
	OnKindChange func(schema.GroupKind)
}

// Providers watches the kinds of infrastructure and bootstrap providers. It starts
// watching a kind when it is first asked for it, at the version that the CRD's
// contract label names, and moves to another version when that label changes.
type Providers[T Object] struct {
	api         *API
	definitions *DefinitionCache
	options     ProviderOptions[T]
	// subscribers has the options of each user, for their handlers.
	subscribers []ProviderOptions[T]

	mu      sync.Mutex
	watches map[schema.GroupKind]*providerWatch[T]
}

// A ProviderKind is the objects of one kind. Ask for it anew in each reconcile,
// because its watch may have been replaced.
type ProviderKind[T Object] struct {
	*Store[T]
	Contract Contract
	Lookup   Index[T]
}

// NewProviders returns Providers that watch nothing yet. Call it before the API
// runs. The watches end with the API, or with Stop.
func NewProviders[T Object](api *API, definitions *DefinitionCache, options ProviderOptions[T]) *Providers[T] {
	p := newProviders(api, definitions, options)
	p.subscribers = append(p.subscribers, options)
	return p
}

// SharedProviders returns the API's one Providers, which has one watch per kind for
// all callers. Every caller's handlers are called. Their other options must be the same.
func SharedProviders[T Object](api *API, definitions *DefinitionCache, options ProviderOptions[T]) *Providers[T] {
	p := once(api, "providers", func() *Providers[T] { return newProviders(api, definitions, options) })
	p.subscribers = append(p.subscribers, options)
	return p
}

func newProviders[T Object](api *API, definitions *DefinitionCache, options ProviderOptions[T]) *Providers[T] {
	p := &Providers[T]{api: api, definitions: definitions, options: options, watches: map[schema.GroupKind]*providerWatch[T]{}}
	definitions.OnChange(p.definitionChanged)
	api.onStop = append(api.onStop, p.Stop)
	return p
}

// Kind returns a filled cache of a kind, or an error that says why there is none.
// The error wraps ErrNotInstalled, or the server's answer, such as Forbidden.
// It waits a few seconds at most, and only when the kind's watch is new.
func (p *Providers[T]) Kind(ctx context.Context, kind schema.GroupKind) (ProviderKind[T], error) {
	return p.KindMatching(ctx, kind, p.options.LabelSelector)
}

// KindMatching is Kind for a caller that needs only the objects that match a label
// selector. Others are not watched until some caller needs them, so the result may
// hold more than what matches.
func (p *Providers[T]) KindMatching(ctx context.Context, kind schema.GroupKind, labelSelector string) (ProviderKind[T], error) {
	for {
		w, err := p.ensureWatch(kind, labelSelector)
		if err == nil {
			err = w.waitForSync(ctx)
		}
		switch {
		case err == nil:
			return w.ProviderKind, nil
		case ctx.Err() != nil:
			return ProviderKind[T]{}, ctx.Err()
		case !errors.Is(err, errWatchReplaced):
			return ProviderKind[T]{}, fmt.Errorf("%s cannot be read: %w", kind, err)
		}
	}
}

// Stop ends every watch.
func (p *Providers[T]) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.watches {
		w.stop(context.Canceled)
	}
	clear(p.watches)
}

func (p *Providers[T]) ensureWatch(kind schema.GroupKind, labelSelector string) (*providerWatch[T], error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	contract, err := p.stopIfOutdated(kind)
	if err != nil {
		return nil, err
	}
	if w := p.watches[kind]; w != nil {
		if w.labelSelector == labelSelector || w.labelSelector == "" {
			return w, nil
		}
		// Selectors cannot be combined with "or", so one watch of all objects serves both callers.
		w.stop(errWatchReplaced)
		labelSelector = ""
	}
	p.watches[kind] = p.startWatch(contract, labelSelector)
	return p.watches[kind], nil
}

// stopIfOutdated returns a kind's contract, and stops a watch that was started under
// another. The caller holds mu.
func (p *Providers[T]) stopIfOutdated(kind schema.GroupKind) (Contract, error) {
	contract, err := contractOf(p.definitions.Find(kind))
	if w := p.watches[kind]; w != nil && w.Contract != contract {
		w.stop(errWatchReplaced)
		delete(p.watches, kind)
	}
	return contract, err
}

func contractOf(definition *Definition) (Contract, error) {
	if definition == nil {
		return Contract{}, ErrNotInstalled
	}
	return definition.Contract()
}

func (p *Providers[T]) definitionChanged(change Change[*Definition]) {
	before, _ := contractOf(change.Old)
	after, _ := contractOf(change.New)
	// Most updates of a CRD are to its status or its CA bundle.
	unchanged := change.Old != nil && change.New != nil && before == after
	definition := change.New
	if definition == nil {
		definition = change.Old
	}
	if change.Initial || unchanged || definition == nil {
		return
	}
	kind := definition.GroupKind()
	p.mu.Lock()
	_, _ = p.stopIfOutdated(kind) // The next call of Kind reports the error.
	p.mu.Unlock()
	p.notifyKindChanged(kind)
}

func (p *Providers[T]) notifyKindChanged(kind schema.GroupKind) {
	for _, subscriber := range p.subscribers {
		subscriber.OnKindChange(kind)
	}
}
