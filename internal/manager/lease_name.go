package manager

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// defaultLeaseName gives each shard its own Lease, so that shards with different
// namespaces or workers do not wait for each other.
//
// The result for a given command line must never change. During a rolling update
// the old and the new Pod would hold different Leases, and both would write.
//
// For the same reason, enabling an opt-in worker beside default ones keeps the
// name. Opt-in workers count only in a process that runs no default worker, where
// nothing else tells two shards apart.
func defaultLeaseName(namespaces, workers []string) string {
	defaults := keepDefaultWorkers(workers)
	if len(defaults) > 0 {
		workers = defaults
	}

	shard := slices.Clone(namespaces)
	if len(defaults) < len(defaultWorkers) {
		sorted := slices.Sorted(slices.Values(workers))
		shard = append(shard, "/"+strings.Join(sorted, "/")) // No namespace has a slash.
	}
	if len(shard) == 0 {
		return "tether"
	}
	slices.Sort(shard)
	shard = slices.Compact(shard)
	hash := sha256.Sum256([]byte(strings.Join(shard, ",")))
	return fmt.Sprintf("tether-%x", hash[:4])
}
