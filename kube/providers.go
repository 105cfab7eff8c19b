package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// firstListPatience is how long callers wait for a kind that is new to the cache.
const firstListPatience = 5 * time.Second

// ErrNotInstalled means that a provider's kind has no CRD, and so no objects.
var ErrNotInstalled = errors.New("its CRD is not installed")

// ProviderOptions sets up Providers.
type ProviderOptions[T Object] struct {
	CacheOptions[T]
	// Empty is a value of the type that objects of every kind are read into.
	Empty T
	// IndexBy feeds ProviderKind.Lookup. It may be nil.
	IndexBy func(T) []string
	// OnChange gets the events of every watched kind.
	OnChange func(schema.GroupKind, Change[T])
	// OnKindChange is called when Kind may answer differently.
	OnKindChange func(schema.GroupKind)
}

// Providers watches providers' kinds. It starts on one when first asked for it,
// at the version that its contract label names, and follows that label.
type Providers[T Object] struct {
	api         *API
	definitions *DefinitionCache
	options     ProviderOptions[T]

	mu      sync.Mutex
	watches map[schema.GroupKind]*providerWatch[T]
}

// A ProviderKind is the objects of one kind. Ask for it anew in each pass.
type ProviderKind[T Object] struct {
	*Store[T]
	Contract Contract
	Lookup   Index[T]
}

type providerWatch[T Object] struct {
	ProviderKind[T]
	stop   context.CancelFunc
	synced chan struct{}
	// overdue ends when the first list fails or takes too long. Its cause says which.
	overdue context.Context
}

// NewProviders returns Providers that watch nothing yet. Call it before the API runs.
func NewProviders[T Object](api *API, definitions *DefinitionCache, options ProviderOptions[T]) *Providers[T] {
	p := &Providers[T]{api: api, definitions: definitions, options: options, watches: map[schema.GroupKind]*providerWatch[T]{}}
	definitions.OnChange(func(change Change[*Definition]) {
		for _, d := range []*Definition{change.Old, change.New} {
			if d != nil && !change.Initial {
				p.mu.Lock()
				_, _ = p.follow(d.GroupKind())
				p.mu.Unlock()
				options.OnKindChange(d.GroupKind())
			}
		}
	})
	return p
}

// Kind returns a filled cache of a kind, or an error that says why there is none.
func (p *Providers[T]) Kind(ctx context.Context, kind schema.GroupKind) (ProviderKind[T], error) {
	p.mu.Lock()
	contract, err := p.follow(kind)
	if err == nil && p.watches[kind] == nil {
		p.watches[kind] = p.watch(contract)
	}
	w := p.watches[kind]
	p.mu.Unlock()
	if err != nil {
		return ProviderKind[T]{}, fmt.Errorf("%s cannot be read: %w", kind, err)
	}

	select {
	case <-w.synced:
	case <-w.overdue.Done():
	case <-ctx.Done():
		return ProviderKind[T]{}, ctx.Err()
	}
	select {
	case <-w.synced:
		return w.ProviderKind, nil
	default:
		return ProviderKind[T]{}, fmt.Errorf("%s cannot be read: %w", kind, context.Cause(w.overdue))
	}
}

// Stop ends every watch.
func (p *Providers[T]) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.watches {
		w.stop()
	}
	clear(p.watches)
}

// follow returns a kind's contract, and ends a watch that is under another.
func (p *Providers[T]) follow(kind schema.GroupKind) (contract Contract, err error) {
	if d := p.definitions.Find(kind); d != nil {
		contract, err = d.Contract()
	} else {
		err = ErrNotInstalled
	}
	if w := p.watches[kind]; w != nil && w.Contract != contract {
		w.stop()
		delete(p.watches, kind)
	}
	return contract, err
}

func (p *Providers[T]) watch(contract Contract) *providerWatch[T] {
	kind := contract.Kind.GroupKind()
	ctx, stop := context.WithCancel(context.Background())
	overdue, fail := context.WithCancelCause(ctx)
	time.AfterFunc(firstListPatience, func() { fail(errors.New("the server has not listed it yet")) })
	api := &API{config: p.api.config, http: p.api.http, namespaces: p.api.namespaces}
	api.onListError = func(ctx context.Context, r *cache.Reflector, err error) {
		fail(err)
		cache.DefaultWatchErrorHandler(ctx, r, err)
	}

	w := &providerWatch[T]{stop: stop, synced: make(chan struct{}), overdue: overdue}
	w.Contract, w.Store = contract, NewStore(api, ResourceOf(contract.Kind, contract.Plural, p.options.Empty), p.options.CacheOptions)
	if p.options.IndexBy != nil {
		w.Lookup = w.Index("provider", p.options.IndexBy)
	}
	w.OnChange(func(change Change[T]) {
		if !change.Initial {
			p.options.OnChange(kind, change)
		}
	})
	go api.Run(ctx)
	go func() {
		if api.WaitForCaches(ctx) == nil {
			close(w.synced)
			p.options.OnKindChange(kind)
		}
	}()
	return w
}
