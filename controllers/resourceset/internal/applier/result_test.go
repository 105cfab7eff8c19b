package applier

import (
	"errors"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
)

var errRefused = errors.New("refused")

func planOf(sets ...*desired.ResolvedSet) *plan.Plan {
	return fixture.Plan(fixture.WithEntries(nil, sets...), nil, sets...)
}

func attemptOf(result *Result, name string) *Attempt {
	for _, set := range result.Sets {
		for _, o := range set.Objects() {
			if o.Object.ID.Name == name {
				return &o.Attempt
			}
		}
	}
	return nil
}

// dueNames lists in order the objects that a pass would send.
func dueNames(result *Result, now time.Time) (names []string) {
	for _, items := range pendingItems(setsToServe(result.Sets, now)) {
		for _, it := range items {
			if it.isDue(now) {
				names = append(names, it.Object.ID.Name)
			}
		}
	}
	return names
}

func TestHowOftenAFailingStepIsTried(t *testing.T) {
	for _, test := range []struct {
		name string
		err  error
		// The tries are counted over ten minutes.
		atLeast, atMost int
	}{
		{name: "a refusal backs off to one a minute", err: errRefused, atLeast: 16, atMost: 18},
		{name: "a kind that is not served", err: &meta.NoKindMatchError{}, atLeast: 50, atMost: 60},
		{name: "a deletion that does not finish", err: object.ErrTerminating, atLeast: 45, atMost: 55},
		{name: "Retry-After is honoured", err: apierrors.NewTooManyRequests("busy", 120), atLeast: 5, atMost: 5},
		{name: "up to a limit", err: apierrors.NewTooManyRequests("busy", 3600), atLeast: 2, atMost: 2},
	} {
		var attempt Attempt
		tries := 0
		for now := fixture.Now; now.Sub(fixture.Now) < 10*time.Minute; now = attempt.RetryAt {
			attempt.fail(test.err, now)
			tries++
		}
		if tries < test.atLeast || tries > test.atMost {
			t.Errorf("%s: got %d tries", test.name, tries)
		}
	}
}

func TestTheOrderOfObjects(t *testing.T) {
	a := fixture.ApplyOnce("a", fixture.Source("s", "ValidatingWebhookConfiguration.admissionregistration.k8s.io/hook", "Pod/pod", "Secret/secret"))
	b := fixture.Reconcile("b", fixture.Source("t", "Pod/other", "Namespace/namespace"))
	now, later := fixture.Now, fixture.Now.Add(time.Hour)
	for _, test := range []struct {
		name   string
		before func(*Result)
		at     time.Time
		want   []string
	}{
		{name: "Namespaces lead and webhooks trail, across sets", before: func(*Result) {}, at: now, want: []string{"namespace", "secret", "pod", "other", "hook"}},
		{
			name:   "a failed object waits for its time",
			before: func(r *Result) { attemptOf(r, "secret").fail(errRefused, now) },
			at:     now, want: []string{"namespace", "pod", "other", "hook"},
		},
		{
			name:   "and then follows those that have not been tried",
			before: func(r *Result) { attemptOf(r, "secret").fail(errRefused, now) },
			at:     later, want: []string{"namespace", "pod", "secret", "other", "hook"},
		},
		{name: "one 429 changes nothing", before: func(r *Result) { attemptOf(r, "namespace").throttled = 1 }, at: now, want: []string{"namespace", "secret", "pod", "other", "hook"}},
		{name: "an object that keeps getting 429 goes last", before: func(r *Result) { attemptOf(r, "namespace").throttled = 2 }, at: now, want: []string{"secret", "pod", "other", "hook", "namespace"}},
		{name: "a slow set waits for the others", before: func(r *Result) { attemptOf(r, "pod").slow = true }, at: now, want: []string{"namespace", "other"}},
		{
			name: "slow sets take turns",
			before: func(r *Result) {
				attemptOf(r, "pod").slow = true
				attemptOf(r, "other").slow = true
				r.Set("a").lastTried = now
			},
			at: now, want: []string{"namespace", "other"},
		},
		{name: "a set that lost the connection backs off whole", before: func(r *Result) { r.Set("b").unanswered.fail(errRefused, now) }, at: now, want: []string{"secret", "pod", "hook"}},
	} {
		result := Resume(planOf(a, b), nil, fixture.Identity)
		test.before(result)
		if got := dueNames(result, test.at); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", test.name, got, test.want)
		}
	}
}

func TestWhatProgressIsResumed(t *testing.T) {
	src := fixture.Source("s", "Pod/done", "Pod/failed")
	set := fixture.Annotated(fixture.Reconcile("a", src), "resync=1m")
	resyncing := fixture.Plan(fixture.WithEntries(nil, set), map[string]plan.SetFacts{"a": {Role: binding.Running, ResyncDue: true}}, set)
	failedUnderStock := fixture.StocksBinding(set)
	failedUnderStock.Spec.Bindings[0].Resources[0].Applied = new(false)
	for _, test := range []struct {
		name    string
		plan    *plan.Plan
		rebuilt bool
		want    []string
	}{
		{name: "nothing has changed", plan: planOf(set)},
		{name: "a resync keeps the backoff", plan: resyncing, want: []string{"done"}},
		{name: "an edit of the set ends the backoff", plan: planOf(fixture.Annotated(set, "recreate=true")), want: []string{"failed"}},
		{name: "an edit of the source", plan: planOf(fixture.Reconcile("a", fixture.Source("s", "Pod/done", "Pod/failed k=v"))), want: []string{"done", "failed"}},
		{name: "another set changes an object", plan: planOf(set, fixture.Reconcile("b", fixture.Source("t", "Pod/done k=v"))), want: []string{"done", "failed", "done"}},
		{name: "stock has written since", plan: fixture.Plan(fixture.WithEntries(failedUnderStock, set), nil, set), want: []string{"done", "failed"}},
		{name: "the cluster was rebuilt", plan: planOf(set), rebuilt: true, want: []string{"done", "failed"}},
	} {
		previous := Resume(planOf(set), nil, fixture.Identity)
		attemptOf(previous, "done").succeed(fixture.Now)
		attemptOf(previous, "failed").fail(errRefused, fixture.Now)
		identity := fixture.Identity
		if test.rebuilt {
			identity.Workload = "rebuilt"
		}
		result := Resume(test.plan, previous, identity)
		if got := dueNames(result, fixture.Now); !slices.Equal(got, test.want) || result.IsDue(fixture.Now) != (len(got) > 0) {
			t.Errorf("%s: got %v, want %v", test.name, got, test.want)
		}
	}
}

func TestNothingIsDueWhileTheServerAsksForAPause(t *testing.T) {
	previous := Resume(planOf(fixture.Reconcile("a", fixture.Source("s", "Pod/a"))), nil, fixture.Identity)
	previous.Throttle.fail(apierrors.NewTooManyRequests("busy", 30), fixture.Now)
	result := Resume(planOf(fixture.Reconcile("b", fixture.Source("t", "Pod/b"))), previous, fixture.Identity)
	at, _ := result.NextRetry()
	if result.IsDue(fixture.Now.Add(29*time.Second)) || !result.IsDue(at) || at.After(fixture.Now.Add(31*time.Second)) {
		t.Errorf("the next try is after %s", at.Sub(fixture.Now))
	}
}
