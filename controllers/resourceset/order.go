package resourceset

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/handover"
)

// A directory finds a set by name within one namespace, or returns nil.
type directory func(name string) *addonsv1.ClusterResourceSet

// orderProblems names what would keep a set waiting on every cluster.
func orderProblems(set *addonsv1.ClusterResourceSet, find directory) (problems []string) {
	for _, name := range behavioursOf(set).after {
		if find(name) == nil {
			problems = append(problems, fmt.Sprintf("%s names the set %s, which does not exist", afterAnnotation, name))
		}
	}
	if path := pathTo(set.Name, set, find, sets.New[string]()); path != nil {
		problems = append(problems, fmt.Sprintf("%s forms a cycle: %s", afterAnnotation, excerpt(strings.Join(path, " → "))))
	}
	return problems
}

// pathTo follows what sets wait for, and returns nil if that never leads to goal.
func pathTo(goal string, from *addonsv1.ClusterResourceSet, find directory, seen sets.Set[string]) []string {
	if from == nil || seen.Has(from.Name) {
		return nil
	}
	seen.Insert(from.Name)
	for _, name := range behavioursOf(from).after {
		if name == goal {
			return []string{from.Name, goal}
		}
		if rest := pathTo(goal, find(name), find, seen); rest != nil {
			return append([]string{from.Name}, rest...)
		}
	}
	return nil
}

// stoppedDependency says why an errand must wait for a set that it comes after or shares
// an object with, if tether has paused that set or has not resumed it yet. Such a set is
// missing from the plan, so pausing a halted set would otherwise release those behind it.
func (p *pass) stoppedDependency(e *errand, binding *addonsv1.ClusterResourceSetBinding) string {
	for _, name := range entryNames(binding) {
		if slices.ContainsFunc(p.matching, func(other *edition) bool { return other.set.Name == name }) {
			continue
		}
		sharesObject := slices.Contains(strings.Fields(e.note.Shares), name) || slices.Contains(strings.Fields(notesIn(binding)[name].Shares), e.set.Name)
		dependsOn := slices.Contains(e.after, name) || sharesObject && e.reconciles()
		if !dependsOn {
			continue
		}
		other := p.directory(p.key.Namespace)(name)
		if other == nil || other.DeletionTimestamp != nil || !Selects(other, p.cluster) {
			continue
		}
		switch handover.StateOf(p.config.Mode, other) {
		case handover.PausedByTether:
			return "it depends on the set " + name + ", which is paused"
		case handover.Managed:
			return "it depends on the set " + name + ", which has not started yet"
		}
	}
	return ""
}

// awaitedBy says which of the sets that an edition comes after is not applied
// on a cluster, if any. Those may be stock's, so the binding has the say.
func awaitedBy(e *edition, binding *addonsv1.ClusterResourceSetBinding, all errands, find directory) string {
	for _, name := range e.after {
		set := find(name)
		unapplied := func(ref addonsv1.ResourceRef) bool {
			record := recordOf(binding, name, ref)
			return record == nil || !ptr.Deref(record.Applied, false)
		}
		switch {
		case set == nil:
			return "it comes after the set " + name + ", which does not exist"
		case entryOf(binding, name) == nil:
			return "it comes after the set " + name + ", which does not serve this cluster"
		case slices.ContainsFunc(set.Spec.Resources, unapplied),
			slices.ContainsFunc(all, func(other *errand) bool { return other.set.Name == name && other.owed }):
			return "it comes after the set " + name + ", which is not applied yet"
		}
	}
	return ""
}
