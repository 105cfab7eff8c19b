package e2e

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// pruneDelay is the least time between an edit and the pruning of what it dropped.
const pruneDelay = 3 * time.Second

// quickUninstall spares most tests the default of 30 seconds.
const quickUninstall = "--uninstall-delay=1s"

var uninstalling = []string{"prune=true", "uninstall=true"}

// awaitUninstallDelay is awaitPruneDelay for quickUninstall, which is the shorter of the two.
func (w *world) awaitUninstallDelay() {
	w.Helper()
	w.awaitPruneDelay()
}

// awaitPruneDelay returns when tether has had its chance to prune after the edits
// that it has seen so far. It needs resyncOften.
func (w *world) awaitPruneDelay() {
	w.Helper()
	for start := time.Now(); time.Since(start) < pruneDelay; {
		w.awaitSyncs(bindingQueue, 1)
	}
	// The first of these may have begun within the delay.
	w.awaitSyncs(bindingQueue, 2)
}

func (w *world) awaitPruned(configMap string) {
	w.Helper()
	w.eventually(func() error { return gone(w.realConfigMap(configMap)) })
}

// inventoryID returns the label value of the members of a set's inventory on the real cluster.
func (w *world) inventoryID(namespace, set string) string {
	w.Helper()
	parent, err := w.workload().client.CoreV1().ConfigMaps(namespace).Get(w.ctx, "tether-inventory-"+set, metav1.GetOptions{})
	w.must(err)
	return parent.Labels["applyset.kubernetes.io/id"]
}

// checkNotReplaced fails if a ConfigMap on the real cluster was deleted, even if it is back.
func (w *world) checkNotReplaced(configMap string, uid types.UID) error {
	live, err := w.realConfigMap(configMap)
	if err == nil && live.UID != uid {
		return fmt.Errorf("%s was deleted and created again", configMap)
	}
	return err
}
