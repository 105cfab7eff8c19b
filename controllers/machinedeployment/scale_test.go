package machinedeployment

import (
	"slices"
	"testing"
)

func TestScale(t *testing.T) {
	tests := []struct {
		name     string
		strategy strategy
		// sets are sorted oldest first.
		sets         []*setCounts
		wantReplicas []int
	}{
		{
			name:     "the first MachineSet gets all replicas",
			strategy: strategy{replicas: 3, maxSurge: 1},
			sets: []*setCounts{
				{replicas: 0, isCurrent: true},
			},
			wantReplicas: []int{3},
		},
		{
			name:     "a rollout starts with the surge",
			strategy: strategy{replicas: 3, maxSurge: 1},
			sets: []*setCounts{
				{replicas: 3, machines: 3, active: 3, available: 3},
				{replicas: 0, isCurrent: true},
			},
			wantReplicas: []int{3, 1},
		},
		{
			name:     "maxUnavailable is used at once",
			strategy: strategy{replicas: 3, maxSurge: 1, maxUnavailable: 1},
			sets: []*setCounts{
				{replicas: 3, machines: 3, active: 3, available: 3},
				{replicas: 0, isCurrent: true},
			},
			wantReplicas: []int{2, 1},
		},
		{
			name:     "an available new Machine lets an old one go",
			strategy: strategy{replicas: 3, maxSurge: 1},
			sets: []*setCounts{
				{replicas: 3, machines: 3, active: 3, available: 3},
				{replicas: 1, machines: 1, active: 1, available: 1, isCurrent: true},
			},
			wantReplicas: []int{2, 1},
		},
		{
			name:     "a terminating Machine counts against maxSurge",
			strategy: strategy{replicas: 3, maxUnavailable: 1},
			sets: []*setCounts{
				{replicas: 2, machines: 3, active: 2, available: 2},
				{replicas: 0, isCurrent: true},
			},
			wantReplicas: []int{2, 0},
		},
		{
			name:     "a pending deletion is counted once",
			strategy: strategy{replicas: 3, maxSurge: 2},
			sets: []*setCounts{
				{replicas: 2, machines: 3, active: 3, available: 3},
				{replicas: 2, machines: 2, active: 2, available: 2, isCurrent: true},
			},
			wantReplicas: []int{1, 2},
		},
		{
			name:     "unavailable old Machines are not traded for a broken template",
			strategy: strategy{replicas: 3, maxSurge: 1},
			sets: []*setCounts{
				{replicas: 3, machines: 3, active: 3},
				{replicas: 1, machines: 1, active: 1, isCurrent: true},
			},
			wantReplicas: []int{3, 1},
		},
		{
			name:     "unavailable replicas go first",
			strategy: strategy{replicas: 3, maxSurge: 2},
			sets: []*setCounts{
				{replicas: 2, machines: 2, active: 2, available: 2},
				{replicas: 2, machines: 2, active: 2},
				{replicas: 1, machines: 1, active: 1, available: 1, isCurrent: true},
			},
			wantReplicas: []int{2, 0, 1},
		},
		{
			name:     "an unavailable old Machine does not block the rollout",
			strategy: strategy{replicas: 3, maxSurge: 1},
			sets: []*setCounts{
				{replicas: 3, machines: 3, active: 3, available: 2},
				{replicas: 1, machines: 1, active: 1, available: 1, isCurrent: true},
			},
			wantReplicas: []int{2, 1},
		},
		{
			name:     "an old MachineSet with stale counts is waited for",
			strategy: strategy{replicas: 3, maxSurge: 1, maxUnavailable: 1},
			sets: []*setCounts{
				{replicas: 2, stale: true},
				{replicas: 1, machines: 1, active: 1, available: 1, isCurrent: true},
			},
			wantReplicas: []int{2, 1},
		},
		{
			name:     "lowering spec.replicas does not wait for stale counts",
			strategy: strategy{replicas: 1, maxSurge: 1},
			sets: []*setCounts{
				{replicas: 0, stale: true},
				{replicas: 3, machines: 3, active: 3, available: 3, isCurrent: true},
			},
			wantReplicas: []int{0, 1},
		},
		{
			name:     "OnDelete waits for a deletion",
			strategy: strategy{replicas: 3, onDelete: true},
			sets: []*setCounts{
				{replicas: 3, machines: 3, active: 3},
				{replicas: 0, isCurrent: true},
			},
			wantReplicas: []int{3, 0},
		},
		{
			name:     "OnDelete follows a deletion",
			strategy: strategy{replicas: 3, onDelete: true},
			sets: []*setCounts{
				{replicas: 3, machines: 2, active: 2, available: 2},
				{replicas: 0, isCurrent: true},
			},
			wantReplicas: []int{2, 0},
		},
		{
			name:     "OnDelete scales the oldest down first",
			strategy: strategy{replicas: 2, onDelete: true},
			sets: []*setCounts{
				{replicas: 1, machines: 1, active: 1, available: 1},
				{replicas: 2, machines: 2, active: 2, available: 2},
				{replicas: 1, machines: 1, active: 1, available: 1, isCurrent: true},
			},
			wantReplicas: []int{0, 1, 1},
		},
		{
			name:     "OnDelete does not take stale counts for deletions",
			strategy: strategy{replicas: 3, onDelete: true},
			sets: []*setCounts{
				{replicas: 3, stale: true},
				{replicas: 0, isCurrent: true},
			},
			wantReplicas: []int{3, 0},
		},
		{
			name:     "paused, the only MachineSet with replicas is scaled",
			strategy: strategy{replicas: 5, maxSurge: 1, paused: true},
			sets: []*setCounts{
				{replicas: 3, machines: 3, active: 3, available: 3},
				{replicas: 0, isCurrent: true},
			},
			wantReplicas: []int{5, 0},
		},
		{
			name:     "paused with no replicas, the newest is scaled",
			strategy: strategy{replicas: 2, maxSurge: 1, paused: true},
			sets: []*setCounts{
				{replicas: 0},
				{replicas: 0},
			},
			wantReplicas: []int{0, 2},
		},
		{
			name:     "paused, the largest grows",
			strategy: strategy{replicas: 4, maxSurge: 1, paused: true},
			sets: []*setCounts{
				{replicas: 3, machines: 3, active: 3, available: 3},
				{replicas: 1, machines: 1, active: 1, isCurrent: true},
			},
			wantReplicas: []int{4, 1},
		},
		{
			name:     "paused, the largest shrinks",
			strategy: strategy{replicas: 2, maxSurge: 1, paused: true},
			sets: []*setCounts{
				{replicas: 3, machines: 3, active: 3, available: 3},
				{replicas: 1, machines: 1, active: 1, isCurrent: true},
			},
			wantReplicas: []int{2, 1},
		},
		{
			name:     "paused, old replicas go once the current MachineSet is complete",
			strategy: strategy{replicas: 3, maxSurge: 1, paused: true},
			sets: []*setCounts{
				{replicas: 1, machines: 1, active: 1, available: 1},
				{replicas: 3, machines: 3, active: 3, available: 3, isCurrent: true},
			},
			wantReplicas: []int{0, 3},
		},
		{
			name:     "paused, minAvailable is kept",
			strategy: strategy{replicas: 1, maxSurge: 1, paused: true},
			sets: []*setCounts{
				{replicas: 3, machines: 3, active: 3, available: 3},
				{replicas: 2, machines: 2, active: 2, isCurrent: true},
			},
			wantReplicas: []int{1, 1},
		},
		{
			name:     "paused, scaled to zero",
			strategy: strategy{replicas: 0, maxSurge: 1, paused: true},
			sets: []*setCounts{
				{replicas: 3, machines: 3, active: 3, available: 3},
				{replicas: 1, machines: 1, active: 1, isCurrent: true},
			},
			wantReplicas: []int{0, 0},
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			scale(test.strategy, test.sets)
			var got []int
			for _, set := range test.sets {
				got = append(got, set.replicas)
			}
			if !slices.Equal(got, test.wantReplicas) {
				t.Errorf("got the replicas %v, want %v", got, test.wantReplicas)
			}
		})
	}
}
