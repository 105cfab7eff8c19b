package desired

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/kube"
)

// A Lookup finds a ClusterResourceSet by its name from one namespace (see [NameIn]), or returns nil.
type Lookup func(name string) *addonsv1.ClusterResourceSet

// OrderProblems names what in tether/after would keep a set waiting on every cluster.
func OrderProblems(set *addonsv1.ClusterResourceSet, lookup Lookup) (problems []string) {
	for _, name := range OptionsOf(set).After {
		if lookup(name) == nil {
			problems = append(problems, fmt.Sprintf("%s names the set %s, which does not exist", AfterAnnotation, name))
		}
	}
	if cycle := pathTo(set, set, lookup, sets.New[string]()); cycle != nil {
		problems = append(problems, fmt.Sprintf("%s forms a cycle: %s", AfterAnnotation, problem.Excerpt(strings.Join(cycle, " → "))))
	}
	return problems
}

// IsInCycle reports whether a set comes after itself.
func IsInCycle(set *addonsv1.ClusterResourceSet, lookup Lookup) bool {
	return pathTo(set, set, lookup, sets.New[string]()) != nil
}

// pathTo follows what sets wait for, and returns nil if that never leads to goal.
func pathTo(goal, from *addonsv1.ClusterResourceSet, lookup Lookup, seen sets.Set[string]) []string {
	if from == nil {
		return nil
	}
	here := NameIn(goal.Namespace, kube.KeyOf(from))
	if seen.Has(here) {
		return nil
	}
	seen.Insert(here)
	for _, name := range renamed(OptionsOf(from).After, from.Namespace, goal.Namespace) {
		if name == goal.Name {
			return []string{here, name}
		}
		if rest := pathTo(goal, lookup(name), lookup, seen); rest != nil {
			return append([]string{here}, rest...)
		}
	}
	return nil
}

// renamed turns names from one namespace into names from another.
func renamed(names []string, from, to string) (result []string) {
	for _, name := range names {
		result = append(result, NameIn(to, KeyIn(from, name)))
	}
	return result
}
