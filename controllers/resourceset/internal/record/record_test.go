package record

import (
	"errors"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/remote"
)

var (
	now        = metav1.NewTime(fixture.Now)
	errRefused = errors.New("refused")
	done       = applier.Attempt{Done: true, LastTried: fixture.Now}
)

func failingFor(err error, d time.Duration) applier.Attempt {
	return applier.Attempt{Err: err, FailingSince: fixture.Now.Add(-d), LastTried: fixture.Now, RetryAt: fixture.Now.Add(time.Second)}
}

func TestWhatAResultRecordsAndReports(t *testing.T) {
	set := fixture.Annotated(fixture.Reconcile("a", fixture.Source("s", "Pod/pod")), "prune=true")
	conflict := apierrors.NewConflict(schema.GroupResource{}, "pod", errRefused)
	tooMany := apierrors.NewTooManyRequests("busy", 1)
	for _, test := range []struct {
		name                               string
		object, inventory, prune, throttle applier.Attempt
		want                               fleet.State
		// wantApplied is the source's record, and wantSettled whether the next plan has nothing to do.
		wantApplied, wantSettled bool
	}{
		{name: "applied and pruned", object: done, prune: done, want: fleet.Applied, wantApplied: true, wantSettled: true},
		{name: "interrupted", want: fleet.Delivering},
		{name: "refused", object: failingFor(errRefused, 0), want: fleet.Failed},
		{name: "terminating", object: failingFor(object.ErrTerminating, time.Hour), want: fleet.Waiting},
		{name: "the inventory is refused", inventory: failingFor(errRefused, 0), want: fleet.Failed},
		{name: "pruning is postponed", object: done, want: fleet.Delivering, wantApplied: true},
		{name: "pruning is refused", object: done, prune: failingFor(errRefused, 0), want: fleet.Failed, wantApplied: true},
		{name: "pruning lost a race", object: done, prune: failingFor(conflict, 0), want: fleet.Delivering, wantApplied: true},
		{name: "pruning keeps losing", object: done, prune: failingFor(conflict, time.Minute), want: fleet.Failed, wantApplied: true},
		{name: "one 429", throttle: failingFor(tooMany, 0), want: fleet.Delivering},
		{name: "a lasting 429", throttle: failingFor(tooMany, time.Minute), want: fleet.Failed},
	} {
		b := fixture.WithEntries(nil, set)
		p := fixture.Plan(b, nil, set)
		result := applier.Resume(p, nil, fixture.Identity)
		result.Throttle = test.throttle
		result.Sets[0].Sources[0].Objects[0].Attempt = test.object
		result.Sets[0].Inventory = test.inventory
		result.Sets[0].Prune = test.prune

		recorded := OfResult(p, result, now)
		recorded.WriteTo(b)
		b = binding.Read(b.Object())
		report, note := recorded.Sets[0].Report, b.Note("a")
		if report.State != test.want || b.Record("a", fixture.Ref("s")).Applied != test.wantApplied || fixture.Plan(b, nil, set).Set("a").OutOfDate == test.wantSettled {
			t.Errorf("%s: got %+v, and stored %v", test.name, report, b.Object().Spec)
		}
		if note.HasFailure() != (test.want == fleet.Failed) || (note.Wait != "") != (test.want == fleet.Waiting) {
			t.Errorf("%s: the note does not have the cause: %+v", test.name, note)
		}
	}
}

func TestAFailureKeepsItsAgeAndHidesSecrets(t *testing.T) {
	set := fixture.ApplyOnce("a", fixture.Source("s", "Secret/secret"))
	b := fixture.WithEntries(nil, set)
	for _, at := range []metav1.Time{now, metav1.NewTime(now.Add(time.Minute))} {
		p := fixture.Plan(b, nil, set)
		result := applier.Resume(p, nil, fixture.Identity)
		result.Sets[0].Sources[0].Objects[0].Attempt = failingFor(apierrors.NewBadRequest("hunter2 is too short"), 0)
		OfResult(p, result, at).WriteTo(b)
	}
	if failure := b.Note("a").Failure; !failure.Since.Equal(&now) || strings.Contains(failure.Cause, "hunter2") || !strings.Contains(failure.Cause, "400") {
		t.Errorf("got %+v", failure)
	}
}

func TestNoConnectionIsAFailureOnlyOnceProvisioningIsOver(t *testing.T) {
	down := &remote.NotConnectedError{Cause: errors.New("connection refused")}
	set := fixture.Reconcile("a", fixture.Source("s", "Pod/pod"))
	for _, test := range []struct {
		name        string
		initialized bool
		err         error
		want        fleet.State
		wantStored  bool
	}{
		{name: "no infrastructure", err: ErrNotProvisioned, want: fleet.Waiting},
		{name: "the first dial", initialized: true, err: &remote.NotConnectedError{}, want: fleet.Delivering},
		{name: "still booting", err: down, want: fleet.Waiting},
		{name: "down", initialized: true, err: down, want: fleet.Failed, wantStored: true},
		{name: "no Service yet", initialized: true, err: &remote.NotConnectedError{Cause: remote.ErrStarting}, want: fleet.Waiting, wantStored: true},
		{name: "a refused kubeconfig", err: &remote.NotConnectedError{Cause: remote.ErrKubeconfigRefused}, want: fleet.Failed, wantStored: true},
	} {
		cluster := &clusterv1.Cluster{}
		cluster.Status.Initialization.ControlPlaneInitialized = &test.initialized
		b := fixture.WithEntries(nil, set)
		recorded := OfUnreachable(fixture.Plan(b, nil, set), NotConnected(cluster, test.err), now)
		recorded.WriteTo(b)
		if got := recorded.Sets[0].Report.State; got != test.want || recorded.ChangesBinding() != test.wantStored || b.HasHistory("a") {
			t.Errorf("%s: got state %d, and the note %+v", test.name, got, b.Note("a"))
		}
	}
}

func TestWhatAClusterSaysAboutAWave(t *testing.T) {
	old := fixture.Annotated(fixture.Reconcile("a", fixture.Source("s", "Pod/pod k=1")), "rollout=100%")
	edited := fixture.Annotated(fixture.Reconcile("a", fixture.Source("s", "Pod/pod k=2")), "rollout=100%")
	facts := map[string]plan.SetFacts{"a": {Role: binding.Running, Rollout: &rollout.State{Revision: edited.Revision, Wave: 1, Through: "g"}}}
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "pod", errRefused)
	for _, test := range []struct {
		name   string
		isNew  bool
		object applier.Attempt
		// elapsed is the time since the edit was sent.
		elapsed time.Duration
		want    rollout.HealthResult
	}{
		{name: "applied, and not inspected yet", object: done, want: rollout.Pending},
		{name: "a bad request", object: failingFor(apierrors.NewBadRequest("bad"), 0), want: rollout.Failed},
		{name: "a bad request on a new cluster", isNew: true, object: failingFor(apierrors.NewBadRequest("bad"), 0), want: rollout.Skipped},
		{name: "forbidden for a moment", object: failingFor(forbidden, time.Second), want: rollout.Pending},
		{name: "forbidden for good", object: failingFor(forbidden, 3*time.Second), want: rollout.Failed},
		{name: "passing trouble", object: failingFor(errRefused, 10*time.Second), want: rollout.Pending},
		{name: "lasting trouble", object: failingFor(errRefused, 15*time.Second), want: rollout.Failed},
		{name: "a slow deletion", object: failingFor(object.ErrTerminating, time.Minute), want: rollout.Pending},
		{name: "a deletion that outlasts the timeout", object: failingFor(object.ErrTerminating, time.Hour), elapsed: time.Hour, want: rollout.Failed},
	} {
		b := fixture.WithEntries(fixture.StocksBinding(old), edited)
		if test.isNew {
			b = fixture.WithEntries(nil, edited)
		}
		p := fixture.Plan(b, facts, edited)
		result := applier.Resume(p, nil, fixture.Identity)
		result.Sets[0].Sources[0].Objects[0].Attempt = test.object
		if got := OfResult(p, result, metav1.NewTime(now.Add(test.elapsed))).Sets[0].Health; got.Result != test.want {
			t.Errorf("%s: got %+v, want %d", test.name, got, test.want)
		}
	}

	down := NotConnected(fixture.Cluster, &remote.NotConnectedError{Cause: errRefused})
	p := fixture.Plan(fixture.WithEntries(fixture.StocksBinding(old), edited), facts, edited)
	if got := OfUnreachable(p, down, now).Sets[0].Health; got.Result != rollout.Skipped {
		t.Errorf("a cluster that was down before its wave says %+v", got)
	}
}
