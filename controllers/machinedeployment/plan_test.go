package machinedeployment

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestWhatCausesARollout(t *testing.T) {
	names := map[string]bool{}
	for name, test := range map[string]struct {
		change func(*deployment, *clusterv1.MachineSpec)
		rolls  bool
	}{
		"version":         {func(_ *deployment, m *clusterv1.MachineSpec) { m.Version = "v1.35.0" }, true},
		"failure domain":  {func(_ *deployment, m *clusterv1.MachineSpec) { m.FailureDomain = "east" }, true},
		"infrastructure":  {func(_ *deployment, m *clusterv1.MachineSpec) { m.InfrastructureRef.Name = "b" }, true},
		"bootstrap data":  {func(_ *deployment, m *clusterv1.MachineSpec) { m.Bootstrap.DataSecretName = new("") }, true},
		"bootstrap ref":   {func(_ *deployment, m *clusterv1.MachineSpec) { m.Bootstrap.ConfigRef.Name = "b" }, true},
		"after, reached":  {func(d *deployment, _ *clusterv1.MachineSpec) { d.Spec.Rollout.After.Time = epoch.Add(time.Second) }, true},
		"after, the same": {func(d *deployment, _ *clusterv1.MachineSpec) { d.Spec.Rollout.After.Time = epoch }, false},
		"after, to come":  {func(d *deployment, _ *clusterv1.MachineSpec) { d.Spec.Rollout.After.Time = epoch.Add(time.Hour) }, false},
		"version, no v":   {func(_ *deployment, m *clusterv1.MachineSpec) { m.Version = "1.34.0" }, false},
		"labels":          {func(d *deployment, _ *clusterv1.MachineSpec) { d.Spec.Template.Labels = map[string]string{"a": "b"} }, false},
		"taints":          {func(_ *deployment, m *clusterv1.MachineSpec) { m.Taints = []clusterv1.MachineTaint{{Key: "a"}} }, false},
		"a new UID":       {func(d *deployment, _ *clusterv1.MachineSpec) { d.UID = "restored" }, false},
	} {
		d := newDeployment("md", 3)
		seen := observe([]*machineSet{firstSet(t, d)}, epoch.Add(time.Minute))
		test.change(d, &d.Spec.Template.Spec)
		current := plan(mustIntend(t, d), seen)[0]
		if rolls := current.before == nil; rolls != test.rolls || rolls && names[current.after.Name] {
			t.Errorf("%s: the current set is %s, and new: %t", name, current.after.Name, rolls)
		}
		names[current.after.Name] = true
		if again := plan(mustIntend(t, d), seen)[0]; again.after.Name != current.after.Name {
			t.Errorf("%s: another leader would pick %s", name, again.after.Name)
		}
	}
}

// Two releases may lead at once during an upgrade, so they must agree on this.
func TestASetsNameIsStable(t *testing.T) {
	set := firstSet(t, newDeployment(strings.Repeat("n", 63), 3))
	if got := set.Name[56:] + " " + set.Labels[clusterv1.MachineDeploymentUniqueLabel]; got != "nngp84b 3799643419-gp84b" {
		t.Errorf("got %q", got)
	}
}

func TestNothingIsCutForASetThatCannotBeMade(t *testing.T) {
	d := newDeployment("md", 3).limit("0", "2")
	seen := observe([]*machineSet{firstSet(t, d)}, epoch)
	d.Spec.Template.Spec.Version, seen.mayCreate = "v1.35.0", false
	if steps := plan(mustIntend(t, d), seen); len(steps) != 1 || replicasOf(steps[0].after) != 3 {
		t.Errorf("got %d steps, the first to %d replicas", len(steps), replicasOf(steps[0].after))
	}
}

func TestTheHandOverDoesNotSpread(t *testing.T) {
	d := newDeployment("md", 3)
	d.Annotations = map[string]string{clusterv1.PausedAnnotation: "tether", "team": "blue"}
	d.Spec.Template.Annotations = d.Annotations
	set := firstSet(t, d)
	for _, annotations := range []map[string]string{set.Annotations, set.Spec.Template.Annotations} {
		if _, paused := annotations[clusterv1.PausedAnnotation]; paused || annotations["team"] != "blue" {
			t.Errorf("got %v", annotations)
		}
	}
}

func TestRevisions(t *testing.T) {
	of := func(revision, history string) *machineSet {
		set := &machineSet{}
		set.Annotations = map[string]string{clusterv1.RevisionAnnotation: revision, historyAnnotation: history}
		return set
	}
	for _, test := range []struct {
		current   *machineSet
		old, want string
	}{{of("", ""), "4", "5 "}, {of("7", ""), "4", "7 "}, {of("2", ""), "4", "5 2"}, {of("3", "1"), "4", "5 1,3"}, {of("x", ""), "y", "1 "}} {
		revise(test.current, []*machineSet{of(test.old, "")})
		if got := test.current.Annotations[clusterv1.RevisionAnnotation] + " " + test.current.Annotations[historyAnnotation]; got != test.want {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}

func TestBounds(t *testing.T) {
	for _, test := range []struct {
		replicas                 int32
		surge, unavailable, want string
	}{
		{3, "35%", "35%", "2 1"}, {3, "0%", "10%", "0 1"}, {3, "0", "9", "0 3"}, {0, "10%", "10%", "0 0"},
		{3, "0", "0", "both 0"}, {3, "-1", "1", "from 0 up"}, {3, "1", "-10%", "from 0 up"}, {3, "1", "half", "from 0 up"}, {-1, "1", "0", "negative"},
	} {
		in, err := intentOf(newDeployment("md", test.replicas).limit(test.surge, test.unavailable))
		got := fmt.Sprint(in.surge, in.unavailable)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestClaims(t *testing.T) {
	orphan := func(set *machineSet) { set.OwnerReferences = nil }
	unlabelled := func(set *machineSet) { orphan(set); delete(set.Labels, clusterv1.MachineDeploymentNameLabel) }
	for name, test := range map[string]struct {
		change func(*machineSet)
		rival  bool
		want   string
	}{
		"controlled, whatever its labels": {func(set *machineSet) { delete(set.Labels, clusterv1.ClusterNameLabel) }, true, "1 0 "},
		"labelled":                        {orphan, true, "0 1 "},
		"only selected":                   {unlabelled, false, "0 1 "},
		"selected by two":                 {unlabelled, true, "0 0 MachineSet s is also selected by MachineDeployment rival"},
		"another Cluster's":               {func(set *machineSet) { unlabelled(set); set.Labels[clusterv1.ClusterNameLabel] = "x" }, false, "0 0 "},
		"labelled, but not selected":      {func(set *machineSet) { orphan(set); set.Labels[clusterv1.ClusterNameLabel] = "x" }, false, "0 0 MachineSet s is labelled"},
		"a dead UID":                      {func(set *machineSet) { set.OwnerReferences[0].UID = "dead" }, false, "0 0 MachineSet s is controlled by an earlier"},
		"terminating":                     {func(set *machineSet) { orphan(set); set.DeletionTimestamp = new(metav1.Now()) }, false, "0 0 "},
		"no hash":                         {func(set *machineSet) { delete(set.Labels, clusterv1.MachineDeploymentUniqueLabel) }, false, "1 0 MachineSet s has no label"},
	} {
		siblings := []*deployment{newDeployment("md", 1), newDeployment("rival", 1)}
		for _, d := range siblings {
			d.Spec.Selector.MatchLabels = map[string]string{clusterv1.ClusterNameLabel: "prod"}
		}
		if !test.rival {
			siblings = siblings[:1]
		}
		set := firstSet(t, siblings[0])
		set.Name = "s"
		test.change(set)
		c := claimSets(siblings[0], []*machineSet{set}, siblings)
		if got := fmt.Sprintf("%d %d %s", len(c.owned), len(c.orphans), c.doubt); !strings.HasPrefix(got, test.want) || (c.doubt == "") != (len(test.want) == 4) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestOnlyUnknownSpecFieldsAreBeyondTether(t *testing.T) {
	for text, want := range map[string]string{
		`{"spec":{"replicas":1},"status":{"future":1}}`: "",
		`{"spec":{"template":{"spec":{"future":1}}}}`:   "spec.template.spec.future",
	} {
		var d deployment
		if err := json.Unmarshal([]byte(text), &d); err != nil {
			t.Fatal(err)
		}
		if got := beyondTether(&d, nil, nil); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q", text, got)
		}
	}
}
