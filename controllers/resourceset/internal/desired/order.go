package desired

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
)

// A Lookup finds a ClusterResourceSet by name within one namespace, or returns nil.
type Lookup func(name string) *addonsv1.ClusterResourceSet

// OrderProblems names what in tether/after would keep a set waiting on every cluster.
func OrderProblems(set *addonsv1.ClusterResourceSet, lookup Lookup) (problems []string) {
	for _, name := range OptionsOf(set).After {
		if lookup(name) == nil {
			problems = append(problems, fmt.Sprintf("%s names the set %s, which does not exist", AfterAnnotation, name))
		}
	}
	if cycle := pathTo(set.Name, set, lookup, sets.New[string]()); cycle != nil {
		problems = append(problems, fmt.Sprintf("%s forms a cycle: %s", AfterAnnotation, problem.Excerpt(strings.Join(cycle, " → "))))
	}
	return problems
}

// pathTo follows what sets wait for, and returns nil if that never leads to goal.
func pathTo(goal string, from *addonsv1.ClusterResourceSet, lookup Lookup, seen sets.Set[string]) []string {
	if from == nil || seen.Has(from.Name) {
		return nil
	}
	seen.Insert(from.Name)
	for _, name := range OptionsOf(from).After {
		if name == goal {
			return []string{from.Name, goal}
		}
		if rest := pathTo(goal, lookup(name), lookup, seen); rest != nil {
			return append([]string{from.Name}, rest...)
		}
	}
	return nil
}
