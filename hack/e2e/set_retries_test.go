package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/poll"
	"github.com/tether/tether/hack/internal/proxy"
)

// The scenarios of this file also run in TestAddOnLoad, with longer delays.

func TestARefusedPruneBacksOffThoughItsMessageKeepsChanging(t *testing.T) {
	refusePruning(withoutStock(t), 5*time.Second)
}

func TestASetThatFailsSlowlyDoesNotDelayTheEditsOfAnother(t *testing.T) {
	failOneSetSlowly(withoutStock(t))
}

func TestRetryAfterIsHonouredAndShown(t *testing.T) {
	throttleEveryWrite(withoutStock(t), 4*time.Second)
}

// refusePruning refuses a prune as a broken webhook does, until tether has backed off to a given delay.
// It counts attempts, since a busy machine would slow a tight loop down to any rate.
func refusePruning(w *world, delay time.Duration) {
	// A delay that doubles from 10 ms is over a minute by then.
	const maxAttempts = 15
	set := w.namespace
	w.addRealCluster()
	var attempts atomic.Int32
	var lastAttempt atomic.Pointer[time.Time]
	link := w.proxyWorkloadCluster()
	link.SetRule(func(r proxy.Request) proxy.Fault {
		if r.Method != http.MethodDelete {
			return proxy.Fault{}
		}
		lastAttempt.Store(new(time.Now()))
		return proxy.Fault{Code: http.StatusInternalServerError, Message: fmt.Sprint("review ", attempts.Add(1), " failed")}
	})
	w.start()
	w.writeSource(set, realConfigMap("stays", "a: b"), realConfigMap("leaves", "a: b"))
	w.addSetWith(set, "prune=true")
	w.awaitResourcesApplied(set, metav1.ConditionTrue)
	w.writeSource(set, realConfigMap("stays", "a: b"))
	w.awaitResourcesApplied(set, metav1.ConditionFalse, "leaves", "review")

	started := time.Now()
	writesBefore := len(w.writesSince(w.server, 0))
	w.must(poll.Until(w.ctx, waitTimeout+3*delay, func(context.Context) error {
		if attempts.Load() > maxAttempts {
			return poll.Abort(fmt.Errorf("tether sent over %d DELETEs in %s, and never waited %s", maxAttempts, time.Since(started), delay))
		}
		if time.Since(*lastAttempt.Load()) < delay {
			return fmt.Errorf("tether has not yet waited %s", delay)
		}
		return nil
	}))
	deletes := int(attempts.Load())
	writes := len(w.writesSince(w.server, writesBefore))
	w.Logf("%d DELETEs and %d writes to the management cluster in %s", deletes, writes, time.Since(started).Round(time.Second))
	// An attempt may write the binding, the set's status and an Event.
	if writes > 3*deletes {
		w.Error("tether wrote more than three times for each attempt")
	}

	link.SetRule(nil)
	w.awaitPruned("leaves")
	w.awaitResourcesApplied(set, metav1.ConditionTrue)
}

// failOneSetSlowly has each of one set's eight objects fail after ten seconds, and edits another set.
func failOneSetSlowly(w *world) {
	const failsAfter = 10 * time.Second
	cluster := w.addCluster("a")
	var slowWrites atomic.Int32
	cluster.SetAdmission(func(ctx context.Context, write fleet.Request) error {
		if !strings.HasPrefix(path.Base(write.Path), "slow-") {
			return nil
		}
		slowWrites.Add(1)
		select {
		case <-time.After(failsAfter):
		case <-ctx.Done():
		}
		return errors.New("a webhook timed out")
	})
	w.start()
	w.writeSource("healthy", setting("healthy", "0"))
	w.addSetWith("healthy")
	w.awaitResourcesApplied("healthy", metav1.ConditionTrue)

	var slow []string
	for i := range 8 {
		slow = append(slow, setting(fmt.Sprint("slow-", i), "1"))
	}
	// By name, this set goes first.
	w.writeSource("failing", slow...)
	w.addSetWith("failing")
	for edit := range int32(2) {
		w.eventually(func() error {
			if slowWrites.Load() <= edit {
				return errors.New("tether has not gone on with the failing set")
			}
			return nil
		})
		value := fmt.Sprint(edit + 1)
		edited := time.Now()
		w.writeSource("healthy", setting("healthy", value))
		w.awaitSetting(cluster, "healthy", value)
		took := time.Since(edited).Round(time.Millisecond)
		w.Logf("The edit arrived after %s", took)
		// It may wait for the request in flight. The rest is room for a busy machine.
		if took > 3*failsAfter {
			w.Fatal("the edit waited for the failing set's objects")
		}
	}
	w.awaitResourcesApplied("failing", metav1.ConditionFalse, "slow-")
	w.awaitResourcesApplied("healthy", metav1.ConditionTrue)
}

// throttleEveryWrite answers every write with 429 and Retry-After.
func throttleEveryWrite(w *world, retryAfter time.Duration) {
	cluster := w.addCluster("a")
	cluster.SetAdmission(func(context.Context, fleet.Request) error {
		return apierrors.NewTooManyRequests("429 from priority and fairness", int(retryAfter.Seconds()))
	})
	// The resyncs must not cut the delay short either.
	w.start(resyncOften)
	w.writeSource("set", setting("a", "1"), setting("b", "1"))
	w.addSetWith("set")

	var throttled []fleet.Request
	w.eventually(func() error {
		throttled = slices.DeleteFunc(cluster.Requests(), func(r fleet.Request) bool { return r.Code != http.StatusTooManyRequests })
		if len(throttled) < 2 {
			return fmt.Errorf("tether has not tried again after %v", throttled)
		}
		return nil
	})
	if gap := throttled[1].Time.Sub(throttled[0].Time); gap < retryAfter {
		w.Fatalf("tether was told to wait %s, and sent %s after %s", retryAfter, throttled[1], gap)
	}
	w.awaitNotApplied("set", "429")
	w.awaitStatusCause("set", "a", "429")

	cluster.SetAdmission(nil)
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.awaitSetting(cluster, "b", "1")
}
