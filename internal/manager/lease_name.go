package manager

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// defaultLeaseName gives each shard its own Lease, so that shards with different
// namespaces or workers do not wait for each other.
func defaultLeaseName(namespaces, workers []string, available int) string {
	shard := slices.Clone(namespaces)
	if len(workers) < available {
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
