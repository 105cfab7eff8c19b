package kube

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// firstListTimeout is how long callers wait for a kind that is new to the cache.
const firstListTimeout = 5 * time.Second

var (
	errWatchReplaced = errors.New("the watch was replaced")
	errNotListedYet  = errors.New("the server has not listed it yet")
)

// A providerWatch is the informers of one provider kind, at one version.
type providerWatch[T Object] struct {
	ProviderKind[T]
	labelSelector string

	// running ends when stop is called, with its cause.
	running context.Context
	stop    context.CancelCauseFunc
	// synced is closed once the cache is filled.
	synced chan struct{}
	// giveUp is closed when the first list has failed or taken too long. From then
	// on, callers no longer wait, while the informers keep trying.
	giveUp    chan struct{}
	listError atomic.Pointer[error]
}

func (p *Providers[T]) startWatch(contract Contract, labelSelector string) *providerWatch[T] {
	kind := contract.Kind.GroupKind()
	w := &providerWatch[T]{labelSelector: labelSelector, synced: make(chan struct{}), giveUp: make(chan struct{})}
	w.running, w.stop = context.WithCancelCause(context.Background())
	giveUp := sync.OnceFunc(func() { close(w.giveUp) })
	time.AfterFunc(firstListTimeout, giveUp)

	// These informers start and stop apart from the others, so they get an API of their own.
	api := &API{config: p.api.config, http: p.api.http, namespaces: p.api.namespaces}
	api.onListError = func(ctx context.Context, _ *cache.Reflector, err error) {
		if apierrors.IsResourceExpired(err) {
			return // A watch cannot be resumed. The list that follows reports any failure.
		}
		// A missing permission would otherwise be logged at every retry.
		if previous := w.listError.Swap(&err); ctx.Err() == nil && (previous == nil || (*previous).Error() != err.Error()) {
			klog.FromContext(ctx).Error(err, "Cannot list or watch a provider's kind, and will keep trying", "kind", kind.String())
		}
		giveUp()
	}

	options := p.options.CacheOptions
	options.LabelSelector = labelSelector
	w.Contract = contract
	w.Store = NewStore(api, ResourceOf(contract.Kind, contract.Plural, p.options.Empty), options)
	if p.options.IndexBy != nil {
		w.Lookup = w.Index("provider", p.options.IndexBy)
	}
	w.OnChange(func(change Change[T]) {
		if change.Initial {
			return // OnKindChange covers these at once.
		}
		for _, subscriber := range p.subscribers {
			subscriber.OnChange(kind, change)
		}
	})

	go api.Run(w.running)
	go func() {
		if api.WaitForCaches(w.running) == nil {
			close(w.synced)
			p.notifyKindChanged(kind)
		}
	}()
	return w
}

// waitForSync returns nil if the cache is filled, and otherwise why it is not.
func (w *providerWatch[T]) waitForSync(ctx context.Context) error {
	select {
	case <-w.synced:
	case <-w.giveUp:
	case <-w.running.Done():
	case <-ctx.Done():
	}
	if w.running.Err() != nil {
		return context.Cause(w.running)
	}
	select {
	case <-w.synced:
		return nil
	default:
	}
	if err := w.listError.Load(); err != nil {
		return *err
	}
	return errNotListedYet
}
