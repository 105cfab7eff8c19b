package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/poll"
)

// fleetModelDelay is the uninstall delay. It is far longer than a flap takes.
const fleetModelDelay = 4 * time.Second

func TestAFleetMatchesTheModel(t *testing.T) {
	histories, steps := 12, 60
	if !*sweep {
		t.Parallel()
		histories, steps = 2, 14
	}
	for number := 1; number <= histories; number++ {
		t.Run(fmt.Sprint("history-", number), func(t *testing.T) {
			d := newFleetDriver(t, rand.New(rand.NewPCG(*seed, uint64(number))))
			for len(d.history) < steps {
				d.step()
			}
			t.Logf("%d reports of Applied were checked, in the steps: %s", d.reportsChecked, strings.Join(d.history, "; "))
		})
	}
}

// A fleetDriver makes each change on the servers and in the model, and compares the two.
type fleetDriver struct {
	*world
	model          *fleetModel
	random         *rand.Rand
	workloads      map[string]*fleet.Cluster
	history        []string
	reportsChecked int
}

func newFleetDriver(t *testing.T, random *rand.Rand) *fleetDriver {
	d := &fleetDriver{world: withoutStock(t), model: newFleetModel(), random: random, workloads: map[string]*fleet.Cluster{}}
	for _, c := range d.model.clusters {
		d.workloads[c.name] = d.addClusterIn(fleetModelStages[c.stage], c.name)
		d.workloads[c.name].RejectWrites("bad", metav1.Status{Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid})
		d.writeCluster(c)
	}
	d.writeRevision()
	d.addSetWith("set", append(uninstalling, "substitute=true", devThenStaging, "rollout-soak=manual")...)
	d.startTether()
	d.settle(false)
	return d
}

func (d *fleetDriver) startTether() { d.start(fmt.Sprint("--uninstall-delay=", fleetModelDelay)) }

func (d *fleetDriver) writeCluster(c *fleetModelCluster) {
	d.editCluster(c.name, func(cluster *clusterv1.Cluster) {
		cluster.Spec.Paused, cluster.Annotations = new(c.paused), data{}
		putOrDelete(cluster.Labels, "fleet", "test", c.matches)
		putOrDelete(cluster.Annotations, "value", c.value, c.value != "")
	})
}

// writeRevision gives each revision an object of its own, which the next one prunes.
func (d *fleetDriver) writeRevision() {
	manifests := []string{setting("settings", fmt.Sprint(d.model.current, " ${cluster.annotations.value}")), setting(fmt.Sprint("only-", d.model.current), "")}
	if d.model.bad {
		manifests = append(manifests, setting("bad", ""))
	}
	d.writeSource("set", manifests...)
}

// step makes one random change, unless the model does not allow the one that it draws.
func (d *fleetDriver) step() {
	m := d.model
	c := m.clusters[1+2*d.random.IntN(len(fleetModelStages))]
	var text string
	justEdited := false
	switch choice := d.random.IntN(12); {
	case choice < 2 && (!m.isRollingOut() || choice == 0):
		m.edit(d.random.IntN(3) == 0)
		d.writeRevision()
		text, justEdited = fmt.Sprintf("edit to %d (bad: %t)", m.current, m.bad), true
	case choice == 2 && m.isRollingOut():
		m.revert()
		d.writeRevision()
		text = "revert"
	case choice >= 3 && choice <= 5 && m.mayPromote():
		m.promote()
		d.rollout(0, "promote")
		text = "promote"
	case choice == 6 || choice == 7:
		c.value = fmt.Sprint("v", len(d.history)+1)
		if d.random.IntN(4) == 0 {
			c.value = ""
		}
		d.writeCluster(c)
		text = fmt.Sprintf("give %s the value %q", c.name, c.value)
	case choice == 8 && (c.paused || d.random.IntN(2) == 0):
		c.paused = !c.paused
		d.writeCluster(c)
		text = fmt.Sprintf("give %s paused=%t", c.name, c.paused)
	case (choice == 9 || choice == 10) && (!c.matches || !m.hasPendingUninstall()):
		c.matches = !c.matches
		d.writeCluster(c)
		text = fmt.Sprintf("give %s matches=%t", c.name, c.matches)
	case choice == 11 && c.matches:
		d.flap(c)
		text = "flap the label of " + c.name
	default:
		return
	}
	if d.random.IntN(4) == 0 {
		d.manager.Kill()
		d.startTether()
		text += ", and kill tether"
	}
	d.history = append(d.history, text)
	d.settle(justEdited)
}

func (d *fleetDriver) flap(c *fleetModelCluster) {
	began := time.Now()
	for _, matches := range []bool{false, true} {
		c.matches = matches
		d.writeCluster(c)
	}
	if took := time.Since(began); took >= fleetModelDelay {
		d.Fatalf("the machine is too busy to flap a label: it took %s", took)
	}
}

// settle waits until the fleet agrees with the model, and has done so for a while.
func (d *fleetDriver) settle(justEdited bool) {
	var agreesSince time.Time
	var last []fleetHolding
	err := poll.Until(d.ctx, waitTimeout, func(context.Context) error {
		holdings, err := d.checkHoldings(justEdited)
		if err != nil || !slices.Equal(holdings, last) {
			agreesSince, last = time.Now(), holdings
		}
		if err != nil || time.Since(agreesSince) < modelQuietTime {
			return cmp.Or(err, errNotSettled)
		}
		agreesSince = time.Now() // The command is costly, so it is not asked at each turn.
		return d.checkReport(holdings)
	})
	if err != nil {
		d.Fatalf("%v\nwith seed %d, after:\n  %s", err, *seed, strings.Join(d.history, "\n  "))
	}
	for i, c := range d.model.clusters {
		c.has = last[i]
	}
}

func (d *fleetDriver) checkHoldings(justEdited bool) (holdings []fleetHolding, err error) {
	for _, c := range d.model.clusters {
		var has fleetHolding
		_, _ = fmt.Sscan(settingOf(d.workloads[c.name], "settings")["value"], &has.revision, &has.value) // It may have none.
		if acceptable := d.model.acceptable(c, justEdited); !slices.Contains(acceptable, has) {
			return nil, fmt.Errorf("%s holds %v, want one of %v", c.name, has, acceptable)
		}
		if left := d.workloads[c.name].Objects("configmaps"); has.revision == 0 && len(left) > 0 {
			return nil, fmt.Errorf("%s still has %s", c.name, left[0].Name)
		}
		holdings = append(holdings, has)
	}
	return holdings, nil
}

func (d *fleetDriver) checkReport(holdings []fleetHolding) error {
	result, err := d.tether.Run(d.ctx, "rollout", "status", "set", "-n", d.namespace, "-o", "json")
	d.must(err)
	var report struct {
		Revision, LastGood, Summary string
		Halted                      bool
		Stages                      []struct {
			Clusters []struct{ Cluster, State, Cause string }
		}
	}
	d.must(json.Unmarshal([]byte(result.Stdout), &report))
	m := d.model
	kept, err := d.secret("tether-revision-set")
	switch {
	case report.Halted != m.bad, (report.Revision != report.LastGood) != m.isRollingOut():
		return fmt.Errorf("the rollout is at %+v", report)
	case m.isRollingOut() && !m.bad && mentions(report.Summary, fmt.Sprint("passed stage ", m.openStages)) != nil:
		return fmt.Errorf("with %d stages open, tether says: %s", m.openStages, report.Summary)
	case err != nil || kept.Annotations["tether/revision"] != report.LastGood:
		return errors.Join(errors.New("the last good revision is not kept"), err)
	case meta.FindStatusCondition(d.getSet("set").Status.Conditions, "Uninstalling") != nil && !slices.ContainsFunc(m.clusters, func(c *fleetModelCluster) bool { return c.paused && !c.matches }):
		return errors.New("an uninstall has not ended")
	}

	for _, stage := range report.Stages {
		for _, row := range stage.Clusters {
			at := slices.IndexFunc(m.clusters, func(c *fleetModelCluster) bool { return c.name == row.Cluster })
			c, applied := m.clusters[at], row.State == "Applied"
			// A paused cluster may have been sent part of another revision, and tether cannot know.
			if want := m.isApplied(c, holdings[at]); applied && !want || !applied && want && !c.paused || !applied && row.Cause == "" {
				return fmt.Errorf("%s holds %v, and tether reports %+v", c.name, holdings[at], row)
			}
			// These are the inventory, the settings and the revision's own object.
			if objects := d.workloads[c.name].Objects("configmaps"); applied && (len(objects) != 3 || settingOf(d.workloads[c.name], fmt.Sprint("only-", m.current)) == nil) {
				return poll.Abort(fmt.Errorf("%s is reported as Applied, and has %d ConfigMaps", c.name, len(objects)))
			}
			if applied {
				d.reportsChecked++
			}
		}
	}
	return nil
}
