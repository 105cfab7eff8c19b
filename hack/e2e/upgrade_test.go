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
			// A tether without --namespace works on every world of its server. So
			// each server runs one scenario at a time, and such a tether goes first.
			t.Run("beside stock", func(t *testing.T) {
				t.Parallel()
				management := release.newServerLike(t, withStock)
				t.Run("rolling update", func(t *testing.T) {
					upgradeByRollingUpdate(newWorld(t, management), release)
				})
				t.Run("restart", func(t *testing.T) {
					upgradeByRestart(newWorld(t, management), release)
				})
				t.Run("settled add-ons", func(t *testing.T) {
					upgradeSettledAddOns(newWorld(t, management), release)
				})
			})
			t.Run("managing all", func(t *testing.T) {
				t.Parallel()
				management := release.newServerLike(t, withCompanion)
				t.Run("Lease of some controllers", func(t *testing.T) {
					expectSameLease(newWorld(t, management), release, "--controllers=ownership,clusterresourceset")
				})
				t.Run("Lease of a shard that lists its controllers", func(t *testing.T) {
					expectSameLease(newWorld(t, management), release, "--namespace=b,a", firstReleaseControllers)
				})
				t.Run("rolling update that lists its controllers", func(t *testing.T) {
					upgradeByRollingUpdate(newWorld(t, management), release, firstReleaseControllers, "--manage=all")
				})
			})
		})
	}
}

func expectSameLease(w *world, release releasedTether, args ...string) {
	args = slices.Concat(args, lastingElection)
	old := w.startRecorded(release.binary, args...)
	w.awaitLeading()
	current := w.startRecorded(binary, args...)
	w.expectStandby(current, old)
	w.must(old.Stop())
	w.awaitLeading()
	w.stop()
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
	fleet.expectOnlyStatusAndFormatWrites(current)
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
	fleet.expectOnlyStatusAndFormatWrites(current)
	fleet.finishWork()
	w.must(checkTookTurns(old, current))
}
