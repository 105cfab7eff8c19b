package kube

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

// listPageSize is client-go's default.
const listPageSize = 500

var (
	errListExpired = errors.New("the list expired before its last page was read")
	errOutage      = errors.New("the server was unavailable")
)

// An informer is client-go's, for one resource in one namespace or in all. It also
// records what client-go does not tell: why it cannot sync, and when it last listed.
type informer struct {
	cache.SharedIndexInformer
	description string
	source      *cache.ListWatch
	trim        func(runtime.Object) runtime.Object
	// synced has a checker for the informer, and one for each of its handlers.
	synced []cache.DoneChecker

	epochs epochs
	// newestWrite returns the latest resourceVersion that the cache holds on top of the informer.
	newestWrite func() string
	// watchEndsAt is when the server should end the last watch. It is zero if none has
	// been opened since the last list. Only the list and watch functions use it, in turn.
	watchEndsAt time.Time

	// listVersion is the resourceVersion of the current epoch's list, once that is complete.
	listVersion atomic.Pointer[string]
	// requestError is the result of the last list or watch request.
	requestError atomic.Pointer[error]
}

func newInformer(description string, source *cache.ListWatch, empty runtime.Object, trim func(runtime.Object) runtime.Object) *informer {
	i := &informer{description: description, source: source, trim: trim}
	i.SharedIndexInformer = cache.NewSharedIndexInformerWithOptions(
		&cache.ListWatch{ListWithContextFunc: i.listPage, WatchFuncWithContext: i.watch},
		empty,
		cache.SharedIndexInformerOptions{
			ObjectDescription: description,
			Indexers:          cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc},
		})
	i.epochs.store = i.GetStore()
	utilruntime.Must(i.SetTransform(func(obj any) (any, error) { return trim(obj.(runtime.Object)), nil }))
	i.synced = append(i.synced, i.HasSyncedChecker())
	return i
}

// beginEpoch is called when the store can only be brought up to date by a list.
func (i *informer) beginEpoch(ctx context.Context) {
	if listed := i.listVersion.Load() != nil; listed {
		i.epochs.drain(ctx, i.LastSyncResourceVersion())
	}
	i.listVersion.Store(nil)
	i.watchEndsAt = time.Time{}
	i.epochs.begin()
}

// listPage is used where the server cannot stream a list, as in Kubernetes 1.33.
func (i *informer) listPage(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	if options.Continue == "" {
		i.beginEpoch(ctx)
	}
	// With the resourceVersion that client-go asks for, the server ignores the
	// limit and sends every object in one body.
	options.ResourceVersion = ""
	options.Limit = listPageSize
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	page, err := i.source.ListWithContext(ctx, options)
	i.requestError.Store(&err)
	if apierrors.IsResourceExpired(err) {
		// On that error, client-go asks once more with no limit and takes the answer for the
		// whole list, though it would be one page. Any other error makes it start over.
		return nil, errListExpired
	}
	if err != nil {
		return nil, err
	}

	listMeta, err := meta.ListAccessor(page)
	if err != nil {
		return nil, err
	}
	if listMeta.GetContinue() == "" {
		i.listVersion.Store(new(listMeta.GetResourceVersion()))
	}

	// client-go would trim only after it has collected every page.
	trimmed := &metainternalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: listMeta.GetResourceVersion(), Continue: listMeta.GetContinue()}}
	err = meta.EachListItemWithAlloc(page, func(obj runtime.Object) error {
		trimmed.Items = append(trimmed.Items, i.trim(obj))
		return nil
	})
	return trimmed, err
}

func (i *informer) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if !ptr.Deref(options.SendInitialEvents, false) {
		return i.resume(ctx, options)
	}
	i.beginEpoch(ctx)
	// client-go asks for a list at least as new as the last that it saw. That may lack
	// the latest writes, and a restored server may not have reached it.
	options.ResourceVersion = ""
	events, err := i.openWatch(ctx, options)
	if err != nil {
		return nil, err
	}
	forwarded := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(forwarded)
	go i.forwardStreamedList(events, forwarded, proxy.StopChan())
	return proxy, nil
}

func (i *informer) openWatch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	events, err := i.source.WatchWithContext(ctx, options)
	i.requestError.Store(&err)
	if err == nil {
		i.watchEndsAt = time.Now().Add(time.Duration(ptr.Deref(options.TimeoutSeconds, 0)) * time.Second)
	}
	return events, err
}

// forwardStreamedList passes on a watch that begins with a list, and records the
// resourceVersion of the bookmark that ends the list.
func (i *informer) forwardStreamedList(from watch.Interface, to chan<- watch.Event, stopped <-chan struct{}) {
	defer close(to)
	go func() {
		<-stopped
		from.Stop()
	}()
	for event := range from.ResultChan() {
		bookmark, isObject := event.Object.(metav1.Object)
		if event.Type == watch.Bookmark && isObject && bookmark.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
			i.listVersion.Store(new(bookmark.GetResourceVersion()))
		}
		select {
		case to <- event:
		case <-stopped:
			return
		}
	}
}

// mayComeFromList is false only for an object that arrived in a watch event of its
// own, since that is the only way to get a version later than the last list's.
func (i *informer) mayComeFromList(obj metav1.Object) bool {
	return !NewerVersion(obj.GetResourceVersion(), ptr.Deref(i.listVersion.Load(), ""))
}

func (i *informer) lastError() error { return ptr.Deref(i.requestError.Load(), nil) }

// waitForSync reports whether the informer and its handlers synced before ctx ended.
func (i *informer) waitForSync(ctx context.Context) bool {
	for _, checker := range i.synced {
		select {
		case <-checker.Done():
		case <-ctx.Done():
		}
		if !cache.IsDone(checker) {
			return false
		}
	}
	return true
}
