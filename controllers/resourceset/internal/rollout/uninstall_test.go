package rollout

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestUninstallWaves(t *testing.T) {
	now, earlier := metav1.Unix(1000, 0), metav1.Unix(0, 0)
	dev1, dev2, prod := UninstallCluster{Name: "dev-1", Rank: "00-1"}, UninstallCluster{Name: "dev-2", Rank: "00-2"}, UninstallCluster{Name: "prod", Rank: "02-1"}
	with := func(c UninstallCluster, change func(*UninstallCluster)) UninstallCluster {
		change(&c)
		return c
	}
	delayed := func(c *UninstallCluster) { c.Delayed = true }
	held := func(c *UninstallCluster) { c.Held = true }
	released := func(c *UninstallCluster) { c.Released = true }
	begun := func(c *UninstallCluster) { c.Begun = true }
	unreachable := func(c *UninstallCluster) { c.Released, c.Unreachable = true, true }
	cutOff := func(c *UninstallCluster) { c.Released, c.Unreachable, c.Begun = true, true, true }
	oneByOne, soaking := stagedPolicy(t, Policy{Count: 1}), stagedPolicy(t, Policy{Soak: time.Minute})
	inDev := UninstallState{Clusters: 2}

	for name, test := range map[string]struct {
		policy  Policy
		state   UninstallState
		leaving []UninstallCluster
		staying map[int]int
		want    []string
		waits   bool
	}{
		"without waves":                     {leaving: []UninstallCluster{dev1, with(dev2, delayed), prod}, want: []string{"dev-1", "prod"}},
		"the first wave":                    {policy: oneByOne, leaving: []UninstallCluster{dev1, dev2, prod}, want: []string{"dev-1"}},
		"a share counts those that stay":    {policy: stagedPolicy(t, Policy{Percent: 20}), leaving: []UninstallCluster{dev1, dev2}, staying: map[int]int{0: 8}, want: []string{"dev-1", "dev-2"}},
		"a share does not shrink":           {policy: stagedPolicy(t, Policy{Percent: 20}), state: UninstallState{Clusters: 10}, leaving: []UninstallCluster{dev1, dev2}, want: []string{"dev-1", "dev-2"}},
		"a wave is under way":               {policy: oneByOne, state: inDev, leaving: []UninstallCluster{with(dev1, released), dev2}},
		"after a restart":                   {policy: oneByOne, state: inDev, leaving: []UninstallCluster{dev1, with(dev2, begun)}, want: []string{"dev-2"}},
		"dev is still in its delay":         {policy: oneByOne, leaving: []UninstallCluster{with(dev1, delayed), prod}},
		"unreachable holds no wave":         {policy: oneByOne, state: inDev, leaving: []UninstallCluster{with(dev1, unreachable), dev2}, want: []string{"dev-2"}},
		"cut off halfway holds the wave":    {policy: oneByOne, state: inDev, leaving: []UninstallCluster{with(dev1, cutOff), dev2}},
		"unreachable holds the next stage":  {policy: oneByOne, state: inDev, leaving: []UninstallCluster{with(dev1, unreachable), prod}, waits: true},
		"paused holds the next stage":       {policy: oneByOne, leaving: []UninstallCluster{with(dev1, held), prod}, waits: true},
		"a promotion goes past it":          {policy: oneByOne, state: UninstallState{WaitingSince: now, Promoted: true}, leaving: []UninstallCluster{with(dev1, held), prod}, want: []string{"prod"}},
		"the next stage":                    {policy: oneByOne, state: inDev, leaving: []UninstallCluster{prod}, want: []string{"prod"}},
		"a soak begins":                     {policy: soaking, state: inDev, leaving: []UninstallCluster{prod}, waits: true},
		"a soak ends":                       {policy: soaking, state: UninstallState{Clusters: 2, WaitingSince: earlier}, leaving: []UninstallCluster{prod}, want: []string{"prod"}},
		"a lone cluster has no soak":        {policy: soaking, leaving: []UninstallCluster{prod}, want: []string{"prod"}},
		"an earlier stage that comes later": {policy: soaking, state: UninstallState{Stage: 2, Clusters: 2}, leaving: []UninstallCluster{dev1, prod}, want: []string{"dev-1"}},
	} {
		t.Run(name, func(t *testing.T) {
			next, got := test.state.Advance(test.leaving, test.staying, test.policy, now)
			if !slices.Equal(got, test.want) || next.IsWaiting() != test.waits {
				t.Errorf("it releases %v, and the state is %v; want %v, and waiting: %t", got, next, test.want, test.waits)
			}
			if stored := ParseUninstall(next.String()); stored.String() != next.String() {
				t.Errorf("%v is read back as %v", next, stored)
			}
		})
	}
}
