package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/proxy"
)

func TestACacheThatNeverSyncsEndsTheRunWithItsKindAndCause(t *testing.T) {
	w := withoutStock(t)
	w.throughProxy().SetRule(failRequestsFor("machinepools", http.StatusInternalServerError))
	var err error
	w.manager, err = w.tether.Launch("--namespace", w.namespace, "--cache-sync-timeout=3s")
	w.must(err)
	t.Cleanup(w.manager.Kill)
	w.expectExit(2)

	log := strings.TrimSpace(w.log())
	lastLine := log[strings.LastIndex(log, "\n")+1:]
	w.must(mentions(lastLine, "tether: ", "machinepools.cluster.x-k8s.io", "injected: Internal Server Error", "--cache-sync-timeout"))
}

// listOnlyAccount has the first release's rule for stock's Lease, which allows no watch.
const listOnlyAccount = `---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: list-only, namespace: $NS}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS-list-only},
  rules: [{apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [controller-leader-election-capi], verbs: [list]}]}
`

// This test runs alone: its Lease would stop every other --manage=all.
func TestStocksLeaseIsWatchedOrElsePolled(t *testing.T) {
	w := newWorld(t, bare)
	w.addSet("set", applyOnce, "absent") // It gives the resyncs something to count.

	var lists, watches atomic.Int32
	w.throughProxy().SetRule(func(r proxy.Request) proxy.Fault {
		if r.Concerns("leases") && r.Watch {
			watches.Add(1)
		} else if r.Concerns("leases") {
			lists.Add(1)
		}
		return proxy.Fault{}
	})
	w.start("--manage=all", resyncOften)
	watching := w.manager

	w.kubectl(listOnlyAccount, "apply", "-f", "-")
	account := plane.User("system:serviceaccount:" + w.namespace + ":list-only")
	for _, role := range []string{w.namespace + "-list-only", "tether-cluster", "tether-workers"} {
		w.kubectl("", "create", "clusterrolebinding", w.namespace+"-"+role, "--clusterrole="+role, "--user="+string(account))
	}
	w.awaitAllowed(account, "list", "secrets")
	token := w.kubectl("", "create", "token", "list-only", "-n", w.namespace)
	w.tether.RunKubeconfig = w.writeFile(w.KubeconfigWith(strings.TrimSpace(token)))
	w.start("--manage=all", onlyOwnership)
	polling := w.manager
	w.eventually(func() error { return mentions(w.log(), "Not allowed to watch stock Cluster API's Lease") })

	w.manager = watching
	w.awaitSyncs(setQueue, 3)
	leases := w.client.CoordinationV1().Leases(w.namespace)
	w.done(leases.Create(w.ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: plane.StockLease},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("stock"), LeaseDurationSeconds: new(int32(600)), RenewTime: new(metav1.NowMicro())},
	}, metav1.CreateOptions{}))
	defer func() { w.must(leases.Delete(w.ctx, plane.StockLease, metav1.DeleteOptions{})) }()

	for _, manager := range []*lab.Manager{watching, polling} {
		w.manager = manager
		w.expectExit(2)
		w.must(mentions(w.log(), "a stock Cluster API manager holds the Lease"))
	}
	if lists.Load() != 1 || watches.Load() != 1 {
		t.Errorf("with deploy/'s role, tether sent %d lists and %d watches for Leases, want one of each", lists.Load(), watches.Load())
	}
}
