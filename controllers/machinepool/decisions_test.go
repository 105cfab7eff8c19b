package machinepool

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

var now = time.Unix(1_800_000_000, 0)

func partOf(t *testing.T, text string) part {
	t.Helper()
	pt := part{ref: reference{Kind: "Kind", Name: "name"}, object: &provided{}}
	if err := json.Unmarshal([]byte(text), pt.object); err != nil {
		t.Fatal(err)
	}
	return pt
}

func TestHowAPartStands(t *testing.T) {
	for text, want := range map[string]string{
		`{"status":{"ready":true}}`:                                "True Ready",
		`{"status":{"initialization":{"provisioned":true}}}`:       "True Ready",
		`{"status":{"initialization":{"dataSecretCreated":true}}}`: "True Ready",
		`{}`: "False NotReady",
		`{"status":{"ready":true,"failureMessage":"x"}}`:                                    "False ProviderFailure",
		`{"status":{"deprecated":{"v1beta1":{"failureReason":"x"}}}}`:                       "False ProviderFailure",
		`{"status":{"ready":true,"conditions":[{"type":"Ready","status":"False"}]}}`:        "False NotReady",
		`{"metadata":{"deletionTimestamp":"2026-01-01T00:00:00Z"},"status":{"ready":true}}`: "False Deleting",
	} {
		if c := partOf(t, text).condition("Type"); string(c.Status)+" "+c.Reason != want {
			t.Errorf("%s: got %+v", text, c)
		}
	}
}

func TestWhichListsAreFollowed(t *testing.T) {
	for text, want := range map[string]string{
		`{"spec":{"providerIDList":["new"]},"status":{"ready":true}}`: "[new]",
		`{"spec":{"providerIDList":["new"]}}`:                         "[old]",
		`{"status":{"ready":true,"replicas":2}}`:                      "[old]",
		`{"status":{"ready":true}}`:                                   "[old]",
		`{"status":{"ready":true,"replicas":0}}`:                      "[]",
	} {
		p := &pool{Spec: clusterv1.MachinePoolSpec{ProviderIDList: []string{"old"}}, Status: clusterv1.MachinePoolStatus{Replicas: new(int32(1))}}
		if follow(p, part{}, partOf(t, text)); fmt.Sprint(p.Spec.ProviderIDList) != want {
			t.Errorf("%s: got %v", text, p.Spec.ProviderIDList)
		}
	}
}

func TestPhases(t *testing.T) {
	const bootstrapped, provisioned = `{"status":{"ready":true,"dataSecretName":"data"}}`, `{"status":{"ready":true,"replicas":2}}`
	for _, test := range []struct {
		config, infra string
		ready         int32
		want          string
	}{
		{"{}", "{}", 0, "Pending"}, {bootstrapped, "{}", 0, "Provisioning"},
		{bootstrapped, provisioned, 1, "ScalingUp"}, {bootstrapped, provisioned, 2, "Running"}, {bootstrapped, provisioned, 3, "ScalingDown"},
	} {
		p := &pool{Spec: clusterv1.MachinePoolSpec{Replicas: new(int32(2))}}
		findings{config: partOf(t, test.config), infra: partOf(t, test.infra), census: &census{ready: test.ready}}.writeTo(p, now)
		if p.Status.Phase != test.want {
			t.Errorf("%+v: got %s", test, p.Status.Phase)
		}
		if ClearStatus(p); len(p.Status.Conditions) > 0 {
			t.Errorf("a release would leave %v", p.Status.Conditions)
		}
	}
}

func TestAPoolThatListsNothingCountsNothing(t *testing.T) {
	p := &pool{Spec: clusterv1.MachinePoolSpec{Replicas: new(int32(1)), ProviderIDList: []string{"a"}}}
	findings{infra: partOf(t, `{"status":{"ready":true,"replicas":1}}`), census: &census{ready: 1, available: 1}}.writeTo(p, now)
	p.Spec.ProviderIDList = nil
	findings{infra: partOf(t, `{"status":{"ready":true,"replicas":0}}`)}.writeTo(p, now)
	if s := p.Status; *s.ReadyReplicas+*s.AvailableReplicas > 0 || s.Phase != "ScalingUp" || s.Conditions[0].Status != metav1.ConditionFalse {
		t.Errorf("got %+v", s)
	}
}

func TestRandomCensusesRetireOnlyFormerMembers(t *testing.T) {
	retirements := 0
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		some := func() (ids []string) {
			for range random.IntN(4) {
				ids = append(ids, fmt.Sprint("id-", random.IntN(6)))
			}
			return ids
		}
		p, sibling := &pool{ObjectMeta: metav1.ObjectMeta{UID: "p"}}, &pool{}
		p.Spec.ProviderIDList, sibling.Spec.ProviderIDList, p.Spec.Template.Spec.MinReadySeconds = some(), some(), new(random.Int32N(10))
		nodes := map[string]*corev1.Node{}
		for i := range 6 {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i), UID: "new"}}
			node.Spec.ProviderID = append(some(), "")[0]
			node.Status.Conditions = []corev1.NodeCondition{{
				Status: []corev1.ConditionStatus{"True", "False"}[random.IntN(2)], LastTransitionTime: metav1.NewTime(now.Add(-time.Duration(random.IntN(10)) * time.Second)),
			}}
			if nodes[node.Name] = node; random.IntN(2) == 0 {
				p.Status.NodeRefs = append(p.Status.NodeRefs, corev1.ObjectReference{Name: node.Name, UID: []types.UID{"old", "new"}[random.IntN(2)]})
			}
		}

		c := takeCensus(p, nodes, []*pool{p, sibling}, now)
		for _, node := range c.retired {
			retirements++
			if slices.Contains(slices.Concat(p.Spec.ProviderIDList, sibling.Spec.ProviderIDList, []string{""}), node.Spec.ProviderID) ||
				!slices.Contains(p.Status.NodeRefs, corev1.ObjectReference{Name: node.Name, UID: node.UID}) {
				t.Fatalf("seed %d: %s would be deleted", seed, node.Name)
			}
		}
		distinct := slices.Compact(slices.Sorted(slices.Values(p.Spec.ProviderIDList)))
		if c.available > c.ready || int(c.ready) > len(c.members) || len(c.members) > len(distinct) || (c.available < c.ready) != c.nextAvailable.After(now) {
			t.Fatalf("seed %d: %+v for %v", seed, c, p.Spec.ProviderIDList)
		}
	}
	if retirements == 0 {
		t.Error("no Node was ever retired")
	}
}

func TestHowADeletionWasAskedFor(t *testing.T) {
	for name, test := range map[string]struct {
		// Each event is the garbage collector's finalizer, or "-". The pool is alive before them, if watched.
		events  string
		watched bool
		age     time.Duration
		want    metav1.DeletionPropagation
	}{
		"background":              {"- -", true, 0, "Background"},
		"orphan":                  {"orphan -", true, 0, "Orphan"},
		"foreground":              {"foregroundDeletion -", true, 0, "Foreground"},
		"orphan, on second try":   {"- orphan -", true, 0, "Orphan"},
		"found at start":          {"- -", false, 0, ""},
		"found after a watch gap": {"-", true, time.Minute, ""},
		"found, and still marked": {"orphan -", false, time.Minute, "Orphan"},
	} {
		var old *pool
		if test.watched {
			old = &pool{}
		}
		var known deletion
		for _, finalizer := range strings.Fields(test.events) {
			next := &pool{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.NewTime(now)), Finalizers: []string{finalizer}}}
			known, old = witness(known, old, next, now.Add(test.age)), next
		}
		if known.propagation != test.want {
			t.Errorf("%s: got %q", name, known.propagation)
		}
	}
}

func TestWhichUnownedPartsAreKept(t *testing.T) {
	restored, ran, rival := &pool{}, &pool{}, &pool{ObjectMeta: metav1.ObjectMeta{UID: "rival"}}
	ran.Status.Initialization.InfrastructureProvisioned = new(true)
	for name, test := range map[string]struct {
		naming      []*pool
		propagation metav1.DeletionPropagation
		kept        bool
	}{
		"seen to be deleted":     {[]*pool{ran}, "Background", false},
		"never owned":            {[]*pool{restored}, "", false},
		"may have been orphaned": {[]*pool{ran}, "", true},
		"named by another":       {[]*pool{ran, rival}, "Background", true},
	} {
		if why := whyKept(test.naming[0], test.propagation, &provided{}, test.naming); (why != "") != test.kept {
			t.Errorf("%s: got %q", name, why)
		}
	}
}

func TestAPoolMachineIsLabelledAsProvidersExpectAndNeverPaused(t *testing.T) {
	p := &pool{ObjectMeta: metav1.ObjectMeta{Name: strings.Repeat("a", 64)}}
	p.Spec.Template.Annotations = map[string]string{clusterv1.PausedAnnotation: "tether"}
	m := shapeMachine(p, reference{Name: "instance"}, nil, nil, "")
	if m.Labels[clusterv1.MachinePoolNameLabel] != "hash_2W8PhQ_z" || len(m.Annotations) > 0 {
		t.Errorf("got %v and %v", m.Labels, m.Annotations)
	}
}
