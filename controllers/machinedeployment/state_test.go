package machinedeployment

import (
	"testing"
	"time"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

func TestAPauseDoesNotForgetThatMachineSetsMustBeListed(t *testing.T) {
	var all states
	md := &deployment{}
	all.of(md, handover.All, time.Now()).setsListed = false
	all.stop(kube.KeyOf(md), true)
	if all.of(md, handover.All, time.Now()).setsListed {
		t.Error("after the pause, the cache is trusted again")
	}
	all.stop(kube.KeyOf(md), false)
	if len(all.byKey) > 0 {
		t.Error("the state of a deleted MachineDeployment is kept")
	}
}
