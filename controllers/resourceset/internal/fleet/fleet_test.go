package fleet

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
)

func reportOf(state State) Report {
	problems := map[State]problem.Problem{Failed: {Cause: problem.ApplyFailed, Message: "refused"}, Waiting: {Message: "paused"}}
	return Report{State: state, Problem: problems[state]}
}

func summaryOf(states ...State) Summary {
	var status Status
	for i, state := range states {
		status.Enter(fmt.Sprint("c", i), reportOf(state))
	}
	return status.Summary()
}

func TestTheAppliedConditionSpeaksForTheFleet(t *testing.T) {
	for _, test := range []struct {
		name     string
		problems []problem.Problem
		summary  Summary
		// want is "STATUS REASON/DEPRECATED-REASON: MESSAGE".
		want string
	}{
		{name: "no cluster", summary: summaryOf(), want: "True Applied/: "},
		{name: "all applied", summary: summaryOf(Applied, Applied), want: "True Applied/: "},
		{
			name: "some wait", summary: summaryOf(Applied, Waiting, Delivering),
			want: "Unknown WaitingForClusters/WaitingForClusters: Waiting for 2 of 3 clusters\n* Cluster c1: paused",
		},
		{
			name: "a missing source", problems: []problem.Problem{{Cause: problem.SourceMissing, Message: "ConfigMap a: does not exist"}}, summary: summaryOf(Applied),
			want: "False InternalError/RetrievingResourceFailed: ConfigMap a: does not exist",
		},
		{
			name: "many failures", summary: summaryOf(Failed, Failed, Failed, Failed, Waiting, Applied),
			want: "False NotApplied/ApplyFailed: Failed on 4 of 6 clusters (1 applied, 1 waiting)\n* Cluster c0: refused\n* Cluster c1: refused\n* Cluster c2: refused",
		},
	} {
		set := &addonsv1.ClusterResourceSet{ObjectMeta: metav1.ObjectMeta{Generation: 3}}
		SetApplied(set, test.problems, test.summary, metav1.Unix(1, 0))
		current, deprecated := set.Status.Conditions[0], set.GetV1Beta1Conditions()[0]
		if got := fmt.Sprintf("%s %s/%s: %s", current.Status, current.Reason, deprecated.Reason, current.Message); got != test.want {
			t.Errorf("%s:\ngot  %q\nwant %q", test.name, got, test.want)
		}
		if observed := set.Status.ObservedGeneration == 3; observed != (current.Status == metav1.ConditionTrue) {
			t.Errorf("%s: observedGeneration is %d", test.name, set.Status.ObservedGeneration)
		}
		again := set.DeepCopy()
		SetApplied(again, test.problems, test.summary, metav1.Unix(2, 0))
		if !equality.Semantic.DeepEqual(again, set) {
			t.Errorf("%s: the same facts changed the status", test.name)
		}
	}
}

func TestARestartDoesNotFlapTheCondition(t *testing.T) {
	for _, test := range []struct {
		name          string
		summary       Summary
		current, want metav1.ConditionStatus
	}{
		{name: "not all checked", current: "True", summary: summaryOf(Applied, Unchecked), want: "True"},
		{name: "work to do", current: "True", summary: summaryOf(Delivering, Unchecked), want: "Unknown"},
		{name: "an edit is held back", current: "True", summary: summaryOf(Waiting, Unchecked), want: "Unknown"},
		{name: "a failure", current: "True", summary: summaryOf(Failed, Unchecked), want: "False"},
		{name: "not yet retried", current: "False", summary: summaryOf(Applied, Delivering), want: "False"},
		{name: "recovered", current: "False", summary: summaryOf(Applied), want: "True"},
	} {
		set := &addonsv1.ClusterResourceSet{}
		set.Status.Conditions = []metav1.Condition{{Type: AppliedCondition, Status: test.current}}
		SetApplied(set, nil, test.summary, metav1.Unix(1, 0))
		if got := set.Status.Conditions[0].Status; got != test.want {
			t.Errorf("%s: %s became %s", test.name, test.current, got)
		}
	}
}

func TestRandomReportsAreTrueOnlyWhenAllAreApplied(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var status Status
		last := map[string]State{}
		for range 50 {
			cluster := fmt.Sprint("c", random.IntN(4))
			if random.IntN(5) == 0 {
				status.Remove(cluster)
				delete(last, cluster)
			} else {
				last[cluster] = []State{Waiting, Failed, Applied, Applied}[random.IntN(4)]
				report := reportOf(last[cluster])
				report.Overlap = []string{"", "shared"}[random.IntN(2)]
				status.Enter(cluster, report)
				status.Enter(cluster, Report{State: Unchecked}) // The set's reconcile may list it after its pass.
			}

			want, outstanding := metav1.ConditionTrue, 0
			for _, state := range last {
				if state != Applied {
					outstanding++
				}
				if state == Failed {
					want = metav1.ConditionFalse
				} else if state == Waiting && want == metav1.ConditionTrue {
					want = metav1.ConditionUnknown
				}
			}
			if got := appliedConditionOf(nil, status.Summary()).status; got != want || status.Outstanding() != outstanding {
				t.Fatalf("seed %d: %v gave %s, with %d outstanding", seed, last, got, status.Outstanding())
			}
		}
	}
}

func TestASummaryNamesTheFirstClustersByName(t *testing.T) {
	got := summaryOf(append(slices.Repeat([]State{Applied, Failed, Waiting}, 3), Failed, Failed)...)
	var names []string
	for _, example := range slices.Concat(got.Failures, got.Waits) {
		names = append(names, example.Cluster)
	}
	if want := []string{"c1", "c10", "c4", "c2", "c5", "c8"}; !slices.Equal(names, want) || got.Counts[Failed] != 5 {
		t.Errorf("got %v of %d failures, want %v of 5", names, got.Counts[Failed], want)
	}
}

func TestOnlyALongBacklogSlowsTheStatus(t *testing.T) {
	for outstanding, want := range map[int]time.Duration{0: time.Second, 1000: time.Second, 2500: 2500 * time.Millisecond, 100_000: 5 * time.Second} {
		if got := Pace(outstanding); got != want {
			t.Errorf("with %d clusters outstanding the pace is %s, want %s", outstanding, got, want)
		}
	}
}
