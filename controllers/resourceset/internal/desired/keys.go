package desired

import (
	"slices"
	"strings"

	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/propagation"
)

// OptionKeys are the annotations by which a set opts in.
var OptionKeys = []string{
	PruneAnnotation, InventoryNamespaceAnnotation, UninstallAnnotation, UninstallSkipAnnotation, ResyncAnnotation, AfterAnnotation,
	RecreateAnnotation, handover.KeepSourcesAnnotation, RolloutAnnotation, RolloutStagesAnnotation, RolloutSoakAnnotation,
	RolloutTimeoutAnnotation, SubstituteAnnotation, ValuesFromAnnotation, NamespaceAnnotation, NamespaceSelectorAnnotation,
}

// stateKeys are those that tether or its commands write.
var stateKeys = []string{
	rollout.StateAnnotation, rollout.UninstallStateAnnotation, handover.ReleasingAnnotation, handover.TetherPausedAnnotation,
	EditsAnnotation, propagation.Annotation,
}

// isTethers takes another spelling of the prefix for a typo, not for another program's key.
func isTethers(key string) bool {
	return len(key) >= len(handover.Prefix) && strings.EqualFold(key[:len(handover.Prefix)], handover.Prefix)
}

// intendedKey returns the option that a key is a likely misspelling of, or else the key itself.
func intendedKey(key string) string {
	const maxTypos = 2
	if !isTethers(key) || slices.Contains(OptionKeys, key) || slices.Contains(stateKeys, key) {
		return key
	}
	closest, fewest := key, maxTypos+1
	for _, option := range OptionKeys {
		if typos := editDistance(strings.ToLower(key), option); typos < fewest {
			closest, fewest = option, typos
		}
	}
	return closest
}

// asksFor reports whether a set has an annotation, or a misspelling of it.
func asksFor(set *addonsv1.ClusterResourceSet, option string) bool {
	for key := range set.Annotations {
		if intendedKey(key) == option {
			return true
		}
	}
	return false
}

// editDistance is the Levenshtein distance, in bytes.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			replaced := diagonal
			if a[i] != b[j] {
				replaced++
			}
			diagonal = row[j+1]
			row[j+1] = min(replaced, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
