package machinedeployment

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// A replay is a management cluster in which everything happens one thing at a time, in random order.
type replay struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	now    time.Time
	log    []string

	md       *deployment
	sets     []*machineSet
	machines []*clusterv1.Machine
	// spiteful sets delete available Machines first. Real ones prefer the unhealthy.
	spiteful bool
}

func TestRandomRolloutsKeepTheirBoundsAndFinish(t *testing.T) {
	for seed := range uint64(2000) {
		r := &replay{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), now: epoch, md: newDeployment("md", 3), spiteful: seed%2 == 0}
		for range 3 {
			r.changeSpec()
			for range r.random.IntN(60) {
				r.pick(r.pass, r.pass, r.runSet, r.runSet, r.advanceMachine, r.advanceMachine, r.advanceMachine, r.breakMachine)
			}
		}
		r.finish()
	}
}

func (r *replay) fatalf(format string, args ...any) {
	r.t.Fatalf("seed %d: %s\n%s", r.seed, fmt.Sprintf(format, args...), strings.Join(r.log, "\n"))
}

func (r *replay) pick(actions ...func()) {
	r.now = r.now.Add(time.Second)
	actions[r.random.IntN(len(actions))]()
}

func (r *replay) changeSpec() {
	one := func(choices ...string) string { return choices[r.random.IntN(len(choices))] }
	spec := &r.md.Spec
	for range 3 {
		r.pick(
			func() { spec.Replicas = new(r.random.Int32N(7)) },
			func() { spec.Template.Spec.InfrastructureRef.Name = one("a", "b", "c") },
			func() { spec.Template.Spec.InfrastructureRef.Name = one("a", "b", "c") },
			func() { r.md.limit(one("0%", "1", "2", "35%", "100%"), one("0", "0", "1", "25%", "100%")) },
			func() { spec.Rollout.After = metav1.NewTime(r.now.Add(time.Duration(r.random.IntN(30)) * time.Second)) },
			func() { spec.Paused = new(r.random.IntN(3) == 0) },
			func() {
				spec.Rollout.Strategy.Type = clusterv1.MachineDeploymentRolloutStrategyType(one("OnDelete", "RollingUpdate", "RollingUpdate"))
			},
		)
	}
	r.log = append(r.log, fmt.Sprintf("spec: %+v, template %s", mustIntend(r.t, r.md).bounds, spec.Template.Spec.InfrastructureRef.Name))
}

func isAvailable(m *clusterv1.Machine) bool {
	return m.DeletionTimestamp == nil && len(m.Status.Conditions) > 0
}

// machinesOf returns a set's Machines in the order in which it keeps them.
func (r *replay) machinesOf(set *machineSet) (all, living []*clusterv1.Machine) {
	for _, m := range r.machines {
		if m.Labels[clusterv1.MachineDeploymentUniqueLabel] == set.Labels[clusterv1.MachineDeploymentUniqueLabel] {
			if all = append(all, m); m.DeletionTimestamp != nil {
				continue
			} else if isAvailable(m) != r.spiteful {
				living = slices.Insert(living, 0, m)
			} else {
				living = append(living, m)
			}
		}
	}
	return all, living
}

// outlook is the most Machines that the sets' present specs can lead to, and
// how many of the available ones they keep.
func (r *replay) outlook() (most, kept int) {
	for _, set := range r.sets {
		all, living := r.machinesOf(set)
		most += max(len(all), replicasOf(set))
		kept += len(slices.DeleteFunc(living[:min(len(living), replicasOf(set))], func(m *clusterv1.Machine) bool { return !isAvailable(m) }))
	}
	return most, kept
}

func (r *replay) pass() {
	in, seen := mustIntend(r.t, r.md), observe(r.sets, r.now)
	seen.machines = r.machines
	mostBefore, keptBefore := r.outlook()
	var sets []*machineSet
	var reasons string
	for _, s := range plan(in, seen) {
		if s.after != nil {
			sets = append(sets, r.store(s))
		} else if all, _ := r.machinesOf(s.before); len(all) > 0 {
			r.fatalf("a set with Machines was deleted")
		}
		if s.before != nil && s.after != nil && replicasOf(s.before) != replicasOf(s.after) {
			r.log, reasons = append(r.log, fmt.Sprintf("%s: %d to %d: %s", s.after.Name, replicasOf(s.before), replicasOf(s.after), s.why)), reasons+s.why
			if grew := replicasOf(s.after) > replicasOf(s.before); s.why == "" || grew && !s.current && !in.paused {
				r.fatalf("an old set grew, or a change has no reason")
			}
		}
	}
	slices.SortFunc(sets, byAge)
	r.sets = sets

	most, kept := r.outlook()
	if most > max(mostBefore, in.replicas+in.surge) && !in.paused {
		r.fatalf("the sets can now have %d Machines", most)
	}
	// A lower spec.replicas, and the one cut that ends a standstill, trust the set's choice.
	trusting := strings.Contains(reasons, "is lower") || in.paused && len(slices.DeleteFunc(slices.Clone(seen.sets), func(s *machineSet) bool { return replicasOf(s) == 0 })) <= 1 ||
		r.spiteful && strings.Contains(reasons, "holds up")
	if kept < min(keptBefore, in.floor()) && !in.onDelete && !trusting {
		r.fatalf("only %d of %d available Machines are kept, and the floor is %d", kept, keptBefore, in.floor())
	}
}

func (r *replay) store(s step) *machineSet {
	set := s.after
	if s.before == nil {
		if currentSet(r.md, r.sets, r.now) != nil || observe(r.sets, r.now).holderOf(set.Name) != "" {
			r.fatalf("%s is a duplicate", set.Name)
		}
		set.UID, set.CreationTimestamp, set.Generation = types.UID(r.now.String()), metav1.NewTime(r.now), 1
		return set
	}
	set.CreationTimestamp, set.Generation, set.Status = s.before.CreationTimestamp, s.before.Generation, s.before.Status
	if replicasOf(set) != replicasOf(s.before) {
		set.Generation++
	}
	return set
}

// runSet is a pass of the MachineSet controller. Like the real one, it reports what it found at its start.
func (r *replay) runSet() {
	if len(r.sets) == 0 {
		return
	}
	set := r.sets[r.random.IntN(len(r.sets))]
	all, living := r.machinesOf(set)
	available, upToDate := int32(len(slices.DeleteFunc(slices.Clone(living), func(m *clusterv1.Machine) bool { return !isAvailable(m) }))), int32(0)
	if currentSet(r.md, []*machineSet{set}, r.now) != nil {
		upToDate = int32(len(living))
	}
	set.Status = clusterv1.MachineSetStatus{ObservedGeneration: set.Generation, Replicas: new(int32(len(all))), AvailableReplicas: &available, UpToDateReplicas: &upToDate}

	for _, m := range living[min(len(living), replicasOf(set)):] {
		m.DeletionTimestamp = new(metav1.NewTime(r.now))
	}
	for range replicasOf(set) - len(all) {
		if set.Annotations[clusterv1.DisableMachineCreateAnnotation] != "true" {
			r.machines = append(r.machines, &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Labels: set.Labels}})
		}
	}
}

func (r *replay) advanceMachine() {
	if len(r.machines) == 0 {
		return
	}
	if at := r.random.IntN(len(r.machines)); r.machines[at].DeletionTimestamp != nil {
		r.machines = slices.Delete(r.machines, at, at+1)
	} else if r.machines[at].Name != "broken" {
		r.machines[at].Status.Conditions = []metav1.Condition{{Type: clusterv1.MachineAvailableCondition, Status: metav1.ConditionTrue}}
	}
}

// breakMachine makes one fail for a while, fail for good, or be deleted by someone.
func (r *replay) breakMachine() {
	if len(r.machines) > 0 {
		m := r.machines[r.random.IntN(len(r.machines))]
		m.Status.Conditions = nil
		r.pick(func() {}, func() { m.Name = "broken" }, func() { m.DeletionTimestamp = new(metav1.NewTime(r.now)) })
	}
}

// finish leaves old Machines broken. Only the current set's are remediated, as in Cluster API.
func (r *replay) finish() {
	r.md.Spec.Paused, r.now = nil, r.now.Add(time.Minute)
	in := mustIntend(r.t, r.md)
	for range 5000 {
		r.pick(r.pass, r.runSet, r.advanceMachine, r.advanceMachine)
		current := currentSet(r.md, r.sets, r.now)
		if current == nil {
			continue
		}
		own, _ := r.machinesOf(current)
		for _, m := range r.machines {
			if slices.Contains(own, m) && m.Name == "broken" || !slices.Contains(own, m) && in.onDelete {
				m.DeletionTimestamp = new(metav1.NewTime(r.now))
			}
		}
		if len(r.sets) == 1 && len(r.machines) == in.replicas && isComplete(in.replicas, r.sets) {
			return
		}
	}
	r.fatalf("the rollout does not finish")
}
