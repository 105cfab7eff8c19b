package machinedeployment

import (
	"fmt"
	"strings"
	"testing"
)

func TestResize(t *testing.T) {
	rolling := func(replicas, surge, unavailable int) bounds {
		return bounds{replicas: replicas, surge: surge, unavailable: unavailable}
	}
	paused := func(replicas int) bounds { return bounds{replicas: replicas, surge: 1, paused: true} }
	for name, test := range map[string]struct {
		bounds bounds
		// A set reads target/machines/living/available. * marks the current one, and ? an unobserved one.
		sets, want string
	}{
		"the first set":                    {rolling(3, 1, 0), "*0/0/0/0", "3"},
		"a rollout starts":                 {rolling(3, 1, 0), "3/3/3/3 *0/0/0/0", "3 1"},
		"and cuts at once if it may":       {rolling(3, 1, 1), "3/3/3/3 *0/0/0/0", "2 1"},
		"a new Machine frees an old one":   {rolling(3, 1, 0), "3/3/3/3 *1/1/1/1", "2 1"},
		"a terminating Machine takes room": {rolling(3, 0, 1), "2/3/2/2 *0/0/0/0", "2 0"},
		"a pending removal counts once":    {rolling(3, 2, 0), "2/3/3/3 *2/2/2/2", "1 2"},
		"a broken template holds":          {rolling(3, 1, 0), "3/3/3/0 *1/1/1/0", "3 1"},
		"unavailable replicas go first":    {rolling(3, 2, 0), "2/2/2/2 2/2/2/0 *1/1/1/1", "2 0 1"},
		"one down at the floor":            {rolling(3, 1, 0), "3/3/3/2 *1/1/1/1", "2 1"},
		"an unobserved set is waited for":  {rolling(3, 1, 1), "?2/0/0/0 *1/1/1/1", "2 1"},
		"fewer replicas never wait":        {rolling(1, 1, 0), "?0/0/0/0 *3/3/3/3", "0 1"},

		"OnDelete waits":               {bounds{replicas: 3, onDelete: true}, "3/3/3/0 *0/0/0/0", "3 0"},
		"OnDelete follows a deletion":  {bounds{replicas: 3, onDelete: true}, "3/2/2/2 *0/0/0/0", "2 0"},
		"OnDelete, oldest first":       {bounds{replicas: 2, onDelete: true}, "1/1/1/1 2/2/2/2 *1/1/1/1", "0 1 1"},
		"OnDelete, just after restore": {bounds{replicas: 3, onDelete: true}, "?3/0/0/0 *0/0/0/0", "3 0"},

		"paused, the sole set scales":  {paused(5), "3/3/3/3 *0/0/0/0", "5 0"},
		"paused, the newest starts":    {paused(2), "0/0/0/0 0/0/0/0", "0 2"},
		"paused, the largest grows":    {paused(4), "3/3/3/3 *1/1/1/0", "4 1"},
		"paused, the largest shrinks":  {paused(2), "3/3/3/3 *1/1/1/0", "2 1"},
		"paused, once the new is full": {paused(3), "1/1/1/1 *3/3/3/3", "0 3"},
		"paused, the floor holds":      {paused(1), "3/3/3/3 *2/2/2/0", "1 1"},
		"paused, to zero":              {paused(0), "3/3/3/3 *1/1/1/0", "0 0"},
	} {
		var all gauges
		for _, text := range strings.Fields(test.sets) {
			g := &gauge{current: text[0] == '*', unobserved: text[0] == '?'}
			if _, err := fmt.Sscanf(strings.TrimLeft(text, "*?"), "%d/%d/%d/%d", &g.target, &g.machines, &g.living, &g.available); err != nil {
				t.Fatal(err)
			}
			all = append(all, g)
		}
		resize(test.bounds, all)
		var got []string
		for _, g := range all {
			got = append(got, fmt.Sprint(g.target))
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %v, want %s", name, got, test.want)
		}
	}
}
