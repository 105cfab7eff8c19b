package lab

import (
	"context"
	"math"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

// A MachineCounter follows every change to a namespace's Machines and MachineSets, so
// that it misses nothing that was true for only a moment.
type MachineCounter struct {
	mu     sync.Mutex
	counts Counts
}

// Counts are what a MachineCounter has seen.
type Counts struct {
	Machines, Available int
	// The rest count from the last Reset.
	SetsMade, MachinesMade, MachinesDeleted int
	MostMachines, FewestAvailable           int
	// EverPaused is set if any Machine or set has had the paused annotation.
	EverPaused bool
}

// StartMachineCounter counts until ctx ends.
func StartMachineCounter(ctx context.Context, config *rest.Config, namespace string) (*MachineCounter, error) {
	api, err := kube.NewAPI(config, namespace)
	if err != nil {
		return nil, err
	}
	c := &MachineCounter{counts: Counts{FewestAvailable: math.MaxInt}}
	kube.NewCache(api, kube.Machines, kube.CacheOptions[*clusterv1.Machine]{}).OnChange(c.machineChanged)
	kube.NewCache(api, kube.MachineSets, kube.CacheOptions[*clusterv1.MachineSet]{}).OnChange(func(change kube.Change[*clusterv1.MachineSet]) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.counts.SetsMade += count(change.Old == nil)
		c.counts.EverPaused = c.counts.EverPaused || change.New != nil && metav1.HasAnnotation(change.New.ObjectMeta, clusterv1.PausedAnnotation)
	})
	go api.Run(klog.NewContext(ctx, klog.Logger{}))
	return c, api.WaitForCaches(ctx)
}

func (c *MachineCounter) machineChanged(change kube.Change[*clusterv1.Machine]) {
	living := func(m *clusterv1.Machine) bool { return m != nil && m.DeletionTimestamp == nil }
	available := func(m *clusterv1.Machine) bool {
		return living(m) && meta.IsStatusConditionTrue(m.Status.Conditions, clusterv1.MachineAvailableCondition)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &c.counts
	t.Machines += count(change.New != nil) - count(change.Old != nil)
	t.Available += count(available(change.New)) - count(available(change.Old))
	t.MachinesMade += count(change.Old == nil)
	t.MachinesDeleted += count(living(change.Old) && !living(change.New))
	t.MostMachines = max(t.MostMachines, t.Machines)
	t.FewestAvailable = min(t.FewestAvailable, t.Available)
	t.EverPaused = t.EverPaused || change.New != nil && metav1.HasAnnotation(change.New.ObjectMeta, clusterv1.PausedAnnotation)
}

func count(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// Counts returns the counts so far.
func (c *MachineCounter) Counts() Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts
}

// Reset starts counting from the present state.
func (c *MachineCounter) Reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.counts
	c.counts = Counts{Machines: t.Machines, Available: t.Available, MostMachines: t.Machines, FewestAvailable: t.Available, EverPaused: t.EverPaused}
}
