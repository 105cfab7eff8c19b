package resourceset

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/remote"
)

func tallyOf(states ...state) tally {
	var l ledger
	for i, s := range states {
		l.enter(fmt.Sprint("c", i), report{state: s, why: map[state]fault{failed: {applyFailed, "refused"}, waiting: {text: "paused"}}[s]})
	}
	return l.tally()
}

func TestTheVerdictSpeaksForTheFleet(t *testing.T) {
	missing := []fault{{sourceMissing, "ConfigMap a: does not exist"}}
	for _, test := range []struct {
		faults []fault
		fleet  tally
		want   string
	}{
		{nil, tallyOf(), "True Applied/: "},
		{nil, tallyOf(applied, applied), "True Applied/: "},
		{nil, tallyOf(applied, waiting, delivering), "Unknown WaitingForClusters/WaitingForClusters: Waiting for 2 of 3 clusters\n* Cluster c1: paused"},
		{missing, tallyOf(applied), "False InternalError/RetrievingResourceFailed: ConfigMap a: does not exist"},
		{nil, tallyOf(failed, failed, failed, failed, waiting, applied), "False NotApplied/ApplyFailed: Failed on 4 of 6 clusters (1 applied, 1 waiting)" +
			"\n* Cluster c0: refused\n* Cluster c1: refused\n* Cluster c2: refused"},
	} {
		set := &addonsv1.ClusterResourceSet{ObjectMeta: metav1.ObjectMeta{Generation: 3}}
		verdict := judge(test.faults, test.fleet)
		verdict.writeTo(set, metav1.Unix(1, 0))
		current, deprecated := set.Status.Conditions[0], set.GetV1Beta1Conditions()[0]
		if got := fmt.Sprintf("%s %s/%s: %s", current.Status, current.Reason, deprecated.Reason, current.Message); got != test.want {
			t.Errorf("got  %q\nwant %q", got, test.want)
		}
		if observed := set.Status.ObservedGeneration == 3; observed != (current.Status == metav1.ConditionTrue) {
			t.Errorf("%q: observedGeneration is %d", test.want, set.Status.ObservedGeneration)
		}
		again := set.DeepCopy()
		if verdict.writeTo(again, metav1.Unix(2, 0)); !equality.Semantic.DeepEqual(again, set) {
			t.Errorf("%q: the same verdict changed the status", test.want)
		}
	}
}

func TestARestartDoesNotFlapTheCondition(t *testing.T) {
	for name, test := range map[string]struct {
		current metav1.ConditionStatus
		fleet   tally
		want    bool
	}{
		"True, not all checked":    {metav1.ConditionTrue, tallyOf(applied, unchecked), true},
		"True, with work to do":    {metav1.ConditionTrue, tallyOf(delivering, unchecked), false},
		"True, with a failure":     {metav1.ConditionTrue, tallyOf(failed, unchecked), false},
		"False, not yet retried":   {metav1.ConditionFalse, tallyOf(applied, delivering), true},
		"False, and now recovered": {metav1.ConditionFalse, tallyOf(applied), false},
	} {
		if got := judge(nil, test.fleet).premature(&metav1.Condition{Status: test.current}, test.fleet); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestRandomReportsAreTrueOnlyWhenAllAreApplied(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var l ledger
		last := map[string]state{}
		for range 50 {
			cluster, next := fmt.Sprint("c", random.IntN(4)), []state{unmatched, waiting, failed, applied, applied}[random.IntN(5)]
			l.enter(cluster, report{state: next, why: map[state]fault{failed: {applyFailed, "refused"}}[next]})
			if last[cluster] = next; next != unmatched {
				l.enter(cluster, report{state: unchecked}) // The set's sync may list it after its pass.
			}
			want := metav1.ConditionTrue
			for _, s := range last {
				if s == failed {
					want = metav1.ConditionFalse
				} else if s == waiting && want == metav1.ConditionTrue {
					want = metav1.ConditionUnknown
				}
			}
			if got := judge(nil, l.tally()).status; got != want {
				t.Fatalf("seed %d: %v gave %s", seed, last, got)
			}
		}
	}
}

func TestNoConnectionIsAFailureOnlyOnceProvisioningIsOver(t *testing.T) {
	down := &remote.NotConnectedError{Cause: errors.New("connection refused")}
	for name, test := range map[string]struct {
		initialized bool
		err         error
		want        state
	}{
		"no infrastructure":    {false, errNotProvisioned, waiting},
		"the first dial":       {true, &remote.NotConnectedError{}, delivering},
		"busy":                 {true, remote.ErrBusy, delivering},
		"still booting":        {false, down, waiting},
		"down":                 {true, down, failed},
		"no Service yet":       {true, &remote.NotConnectedError{Cause: remote.ErrStarting}, waiting},
		"a refused kubeconfig": {false, &remote.NotConnectedError{Cause: remote.ErrKubeconfigRefused}, failed},
	} {
		cluster := &clusterv1.Cluster{}
		cluster.Status.Initialization.ControlPlaneInitialized = &test.initialized
		if got := connectionReport(cluster, test.err).state; got != test.want {
			t.Errorf("%s: got state %d, want %d", name, got, test.want)
		}
	}
}

func TestExcerptKeepsBothEndsOnOneLine(t *testing.T) {
	got := excerpt("spec.selector:\n\x1b" + strings.Repeat("é ", 1000) + "\tfield is immutable")
	if !strings.HasPrefix(got, "spec.selector: é") || !strings.HasSuffix(got, "é field is immutable") || len([]rune(got)) > 303 {
		t.Errorf("got %q", got)
	}
}

func TestATallyNamesTheFirstClustersByName(t *testing.T) {
	states := slices.Repeat([]state{applied, failed, waiting}, 3)
	got := tallyOf(append(states, failed, failed)...)
	var names []string
	for _, example := range slices.Concat(got.failures, got.waits) {
		names = append(names, example.cluster)
	}
	if want := []string{"c1", "c10", "c4", "c2", "c5", "c8"}; !slices.Equal(names, want) || got.counts[failed] != 5 {
		t.Errorf("got %v of %d failures, want %v of 5", names, got.counts[failed], want)
	}
}

func TestOnlyALongBacklogSlowsTheStatus(t *testing.T) {
	for outstanding, want := range map[int]time.Duration{0: time.Second, 1000: time.Second, 2500: 2500 * time.Millisecond, 100_000: 5 * time.Second} {
		if got := paceFor(outstanding); got != want {
			t.Errorf("with %d clusters outstanding the pace is %s, want %s", outstanding, got, want)
		}
	}
}
