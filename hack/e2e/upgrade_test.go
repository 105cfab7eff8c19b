package e2e

import (
	"slices"
	"testing"

	"github.com/tether/tether/hack/internal/toolchain"
)

// firstReleaseControllers lists every controller of the first release. Its Lease must keep
// its name when later releases add controllers, and this list is no longer all of them.
const firstReleaseControllers = "--controllers=clusterresourceset,machinedeployment,machinepool,ownership"

// lastingElection has a Lease that outlasts the test, so a standby leads only once the leader releases it.
var lastingElection = slices.Concat(election, []string{"--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=30m"})

// TestUpgrade replaces each released binary with today's. Both run under the
// release's RBAC, as they do when only the image of the Deployment is changed.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	for _, commit := range toolchain.ReleasedCommits {
		t.Run(commit.Short(), func(t *testing.T) {
			release := findRelease(t, commit)
			management := release.newServer(t)

			// A tether without --namespace would work on every world, so these go
			// first, one at a time, and the one that leaves objects behind goes last.
			for _, test := range []struct {
				name string
				args []string
			}{
				{name: "the four controllers", args: []string{firstReleaseControllers}},
				{name: "some controllers", args: []string{"--controllers=ownership,clusterresourceset"}},
				{name: "two namespaces", args: []string{"--namespace=b,a"}},
			} {
				t.Run("the Lease is the same with "+test.name, func(t *testing.T) {
					w := newWorld(t, management)
					args := slices.Concat(lastingElection, test.args)
					old := w.startRecorded(release.binary, args...)
					w.awaitLeading()
					w.expectStandby(w.startRecorded(binary, args...), old)
					w.must(old.Stop())
					w.awaitLeading()
					w.stop()
				})
			}
			t.Run("rolling update with the arguments of deploy", func(t *testing.T) {
				upgradeByRollingUpdate(newWorld(t, management), release)
			})

			t.Run("rolling update of a shard that lists its controllers and manages all", func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, management)
				upgradeByRollingUpdate(w, release, "--namespace="+w.namespace, firstReleaseControllers, "--manage=all")
			})
			t.Run("stop and start", func(t *testing.T) {
				t.Parallel()
				upgradeByRestart(newWorld(t, management), release)
			})
		})
	}
}

func upgradeByRestart(w *world, release releasedTether) {
	args := []string{"--namespace=" + w.namespace, resyncOften}
	w.startRecorded(release.binary, args...)
	fleet := w.withUpgradeFleet(true)
	fleet.replaceOneMachine()
	fleet.awaitEveryWorker()
	w.stop()
	before := fleet.snapshot()

	current := w.startRecorded(binary, args...)
	fleet.awaitEveryWorker()
	fleet.expectUnchanged(before)
	fleet.expectOnlyStatusWrites(current)
	fleet.finishWork()
}

func upgradeByRollingUpdate(w *world, release releasedTether, args ...string) {
	args = slices.Concat(args, lastingElection, []string{resyncOften})
	old := w.startRecorded(release.binary, args...)
	handOver := !slices.Contains(args, "--manage=all")
	fleet := w.withUpgradeFleet(handOver)
	fleet.awaitEveryWorker()

	// Both run while there is work to do, so a second leader would show in its writes.
	current := w.startRecorded(binary, args...)
	fleet.replaceOneMachine()
	w.expectStandby(current, old)
	before := fleet.snapshot()

	w.must(old.Stop())
	w.awaitLeading()
	fleet.awaitEveryWorker()
	fleet.expectUnchanged(before)
	fleet.expectOnlyStatusWrites(current)
	fleet.finishWork()
	w.must(checkTookTurns(old, current))
}
