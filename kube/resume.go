package kube

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"
)

// An API server does not tell a client that etcd was restored from a backup. It accepts
// a watch from a resourceVersion that it has not reached, and skips every event up to
// that version. Once it has passed that version, nothing at all shows the restore. But a
// restore takes the API servers down, so what an informer can see is the outage.

const (
	// maxReconnectTime allows for one dropped socket, but not for an API server's start.
	maxReconnectTime = 2 * time.Second
	// watchEndTolerance is how far from its timeout a watch may end and count as uninterrupted.
	watchEndTolerance = 2 * time.Second
)

// A resumeAttempt is what came of opening a watch where a list or an earlier watch ended.
type resumeAttempt struct {
	// interrupted is set if the earlier watch did not end at its timeout.
	interrupted bool
	took        time.Duration
	err         error
}

type resumeAction string

const (
	// returnResult leaves the watch, or the error, to client-go.
	returnResult resumeAction = "return the result"
	// checkVersion keeps the watch unless the server's resourceVersion has gone back. It
	// spares a list where a proxy has only cut the connection.
	checkVersion resumeAction = "check the version"
	listAgain    resumeAction = "list again"
)

func (a resumeAttempt) action() resumeAction {
	slow := a.took > maxReconnectTime
	switch {
	case utilnet.IsConnectionRefused(a.err), a.interrupted && (a.err != nil || slow):
		return listAgain
	case a.err == nil && (a.interrupted || slow):
		return checkVersion
	}
	return returnResult
}

// resume opens a watch from options.ResourceVersion, or makes client-go list again
// if the server may no longer have the history that led to that version.
func (i *informer) resume(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	started := time.Now()
	interrupted := !i.watchEndsAt.IsZero() && started.Sub(i.watchEndsAt).Abs() > watchEndTolerance
	events, err := i.openWatch(ctx, options)

	var doubt error
	switch (resumeAttempt{interrupted: interrupted, took: time.Since(started), err: err}).action() {
	case listAgain:
		doubt = errOutage
	case checkVersion:
		doubt = i.checkServerVersion(ctx, options.ResourceVersion)
	case returnResult:
	}
	if doubt == nil || ctx.Err() != nil {
		return events, err
	}

	if err == nil {
		events.Stop()
	}
	klog.FromContext(ctx).V(2).Info("Cannot resume a watch, and will list again", "resource", i.description, "cause", doubt)
	// Now and not at the list, which may wait out a backoff while the server already takes writes.
	i.beginEpoch(ctx)
	return nil, apierrors.NewResourceExpired("the watch cannot be resumed: " + doubt.Error())
}

// checkServerVersion fails if the server is behind the watch, or behind a write.
func (i *informer) checkServerVersion(ctx context.Context, watched string) error {
	// Read first, since a later write may rightly be newer than the reply.
	written := i.newestWrite()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	page, err := i.source.ListWithContext(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	listMeta, err := meta.ListAccessor(page)
	if err != nil {
		return err
	}
	current := listMeta.GetResourceVersion()
	for _, seen := range []string{watched, written} {
		if NewerVersion(seen, current) {
			return fmt.Errorf("the server's resourceVersion has gone back from %s to %s", seen, current)
		}
	}
	return nil
}
