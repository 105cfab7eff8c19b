package machinedeployment

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
)

// An observation is all that a plan is made from, besides the intent.
type observation struct {
	// sets are those that the MachineDeployment controls, the oldest first.
	sets     []*machineSet
	machines []*clusterv1.Machine
	now      time.Time
	// mayCreate is false while a template is missing.
	mayCreate bool
	// holderOf returns the UID of whichever set has a name, or nothing.
	holderOf func(name string) types.UID
}

// A step is what one set should become. before is nil for a set to create, and
// after for one to delete.
type step struct {
	before, after *machineSet
	current       bool
	why           string
}

// plan returns a step for every set, whether or not it differs. The current set leads.
func plan(in intent, seen observation) []step {
	current := currentSet(in.deployment, seen.sets, seen.now)
	steps := make([]step, len(seen.sets))
	sizes := make(gauges, len(seen.sets))
	for i, set := range seen.sets {
		steps[i], sizes[i] = step{before: set, current: set == current}, measure(set, seen.machines)
		sizes[i].current = set == current
	}
	creating := current == nil && seen.mayCreate && !in.paused
	if creating {
		steps, sizes = append(steps, step{current: true}), append(sizes, &gauge{current: true})
	}
	// No Machine is given up for a set that cannot be made.
	if current != nil || creating || in.paused {
		resize(in.bounds, sizes)
	}

	finished := current != nil && !in.paused && isComplete(in.replicas, seen.sets)
	for i := range steps {
		s := &steps[i]
		if finished && !s.current && isEmpty(s.before, sizes[i]) {
			s.why = "the rollout is complete"
			continue
		}
		base := s.before
		if s.why = sizes[i].why; base == nil {
			base, s.why = newSet(in, seen), whyCreated(in, seen)
		}
		s.after = shape(in, base, sizes[i].target, s.current)
		if s.current {
			revise(s.after, slices.DeleteFunc(slices.Clone(seen.sets), func(set *machineSet) bool { return set == current }))
		}
	}
	if at := slices.IndexFunc(steps, func(s step) bool { return s.current }); at > 0 {
		steps = slices.Concat(steps[at:at+1], steps[:at], steps[at+1:])
	}
	return steps
}

func byAge(a, b *machineSet) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

// A mould is the part of a template that only a new Machine can take on.
type mould struct {
	Version, FailureDomain    string
	Infrastructure, Bootstrap reference
	// DataSecret is "-" for none, since the empty name has a meaning.
	DataSecret string
}

func mouldOf(template *clusterv1.MachineTemplateSpec) mould {
	return mould{
		Version: strings.TrimPrefix(template.Spec.Version, "v"), FailureDomain: template.Spec.FailureDomain,
		Infrastructure: template.Spec.InfrastructureRef, Bootstrap: template.Spec.Bootstrap.ConfigRef,
		DataSecret: ptr.Deref(template.Spec.Bootstrap.DataSecretName, "-"),
	}
}

// cutoff is spec.rollout.after once it is reached, and the zero time until then.
func cutoff(d *deployment, now time.Time) time.Time {
	if after := d.Spec.Rollout.After.Time; !now.Before(after) {
		return after
	}
	return time.Time{}
}

// currentSet returns the largest, and then oldest, of the sets that need no rollout, or nil.
func currentSet(d *deployment, sets []*machineSet, now time.Time) (current *machineSet) {
	for _, set := range sets {
		qualifies := mouldOf(&set.Spec.Template) == mouldOf(&d.Spec.Template) && !set.CreationTimestamp.Time.Before(cutoff(d, now))
		if qualifies && (current == nil || replicasOf(set) > replicasOf(current)) {
			current = set
		}
	}
	return current
}

func whyCreated(in intent, seen observation) string {
	switch {
	case len(seen.sets) == 0:
		return "there was none"
	case currentSet(in.deployment, seen.sets, time.Time{}) != nil:
		return "spec.rollout.after was reached"
	}
	return "the template changed"
}

func replicasOf(set *machineSet) int { return int(ptr.Deref(set.Spec.Replicas, 0)) }

// measure prefers the Machines themselves to the set's status, which does not
// say how many of them are terminating.
func measure(set *machineSet, machines []*clusterv1.Machine) *gauge {
	g := &gauge{target: replicasOf(set), unobserved: !isObserved(set)}
	for _, machine := range machines {
		if machine.Labels[clusterv1.MachineDeploymentUniqueLabel] != set.Labels[clusterv1.MachineDeploymentUniqueLabel] {
			continue
		}
		if g.machines++; machine.DeletionTimestamp == nil {
			if g.living++; meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.MachineAvailableCondition) {
				g.available++
			}
		}
	}
	// Either the cache or the status is behind. That of a paused set may stay so.
	if reported := int(ptr.Deref(set.Status.Replicas, 0)); reported > g.machines {
		g.machines, g.unobserved = reported, g.unobserved || !handover.IsHeld(set)
	}
	if set.DeletionTimestamp != nil {
		g.available = 0
	}
	return g
}

// isObserved goes by conditions too: status.observedGeneration stands still for
// as long as a set fails to make Machines.
func isObserved(set *machineSet) bool {
	return set.Status.Replicas != nil && (set.Status.ObservedGeneration >= set.Generation ||
		slices.ContainsFunc(set.Status.Conditions, func(c metav1.Condition) bool {
			return c.ObservedGeneration >= set.Generation && (c.Type != clusterv1.PausedCondition || c.Status == metav1.ConditionTrue)
		}))
}

func isComplete(replicas int, sets []*machineSet) bool {
	counts := countReplicas(sets)
	return !slices.ContainsFunc([]*int32{counts.Replicas, counts.UpToDateReplicas, counts.AvailableReplicas}, func(count *int32) bool {
		return int(ptr.Deref(count, 0)) != replicas
	})
}

func isEmpty(set *machineSet, size *gauge) bool {
	return replicasOf(set) == 0 && size.machines == 0 && set.Status.ObservedGeneration >= set.Generation
}
