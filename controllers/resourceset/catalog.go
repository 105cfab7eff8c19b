package resourceset

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

// statusPace spaces out the status writes of a set whose fleet is changing.
const statusPace = time.Second

// paceFor slows those writes while thousands of clusters are outstanding, so
// that a long delivery costs not many more of them than a short one.
func paceFor(outstanding int) time.Duration {
	return min(max(statusPace*time.Duration(outstanding)/1000, statusPace), 5*statusPace)
}

// A catalog holds the current edition of each running set, and knows which
// sets have a pass in flight.
type catalog struct {
	wakeSet func(set kube.Key, after time.Duration)

	mu       sync.Mutex
	editions map[string]map[string]*edition // By namespace, then name.
	passes   map[kube.Key]int
	// published is closed and replaced at each publication.
	published chan struct{}
}

func newCatalog(wakeSet func(set kube.Key, after time.Duration)) *catalog {
	return &catalog{
		wakeSet:   wakeSet,
		editions:  map[string]map[string]*edition{},
		passes:    map[kube.Key]int{},
		published: make(chan struct{}),
	}
}

// get returns a set's edition, or nil.
func (c *catalog) get(set kube.Key) *edition {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.editions[set.Namespace][set.Name]
}

func (c *catalog) all() (editions []*edition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, inNamespace := range c.editions {
		editions = slices.AppendSeq(editions, maps.Values(inNamespace))
	}
	return editions
}

// await returns when a set has an edition, or ctx ends.
func (c *catalog) await(ctx context.Context, set kube.Key) {
	for ctx.Err() == nil {
		c.mu.Lock()
		current, published := c.editions[set.Namespace][set.Name], c.published
		c.mu.Unlock()
		if current != nil {
			return
		}
		select {
		case <-published:
		case <-ctx.Done():
		}
	}
}

func (c *catalog) publish(e *edition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retire(kube.KeyOf(e.set))
	if c.editions[e.set.Namespace] == nil {
		c.editions[e.set.Namespace] = map[string]*edition{}
	}
	c.editions[e.set.Namespace][e.set.Name] = e
	close(c.published)
	c.published = make(chan struct{})
}

// withdraw lets no further pass serve a set, and reports whether the last has
// ended. If not, the set is woken when it has.
func (c *catalog) withdraw(set kube.Key) (idle bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retire(set)
	return c.passes[set] == 0
}

func (c *catalog) retire(set kube.Key) {
	editions := c.editions[set.Namespace]
	if current := editions[set.Name]; current != nil {
		current.retired.Store(true)
		delete(editions, set.Name)
	}
	if len(editions) == 0 {
		delete(c.editions, set.Namespace)
	}
}

// enter starts a pass over the editions that match a Cluster, which may be nil,
// and strikes it from the ledgers of the others. Call leave when the pass ends.
func (c *catalog) enter(key kube.Key, cluster *clusterv1.Cluster) (matching []*edition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.editions[key.Namespace] {
		if e.matches(cluster) {
			matching = append(matching, e)
			c.passes[kube.KeyOf(e.set)]++
		} else {
			c.report(e, key.Name, report{state: unmatched})
		}
	}
	slices.SortFunc(matching, func(a, b *edition) int { return cmp.Compare(a.set.Name, b.set.Name) })
	return matching
}

func (c *catalog) leave(editions []*edition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range editions {
		set := kube.KeyOf(e.set)
		if c.passes[set]--; c.passes[set] > 0 {
			continue
		}
		delete(c.passes, set)
		if c.editions[set.Namespace][set.Name] == nil {
			c.wakeSet(set, 0)
		}
	}
}

// report enters how a cluster stands in an edition's ledger, and sees to it
// that the set's status follows.
func (c *catalog) report(e *edition, cluster string, r report) {
	switch changed, complete := e.ledger.enter(cluster, r); {
	case changed && complete:
		c.wakeSet(kube.KeyOf(e.set), 0)
	case changed:
		c.wakeSet(kube.KeyOf(e.set), paceFor(e.ledger.outstanding()))
	}
}

// pace is how long a set's status may lag.
func (c *catalog) pace(set kube.Key) time.Duration {
	if e := c.get(set); e != nil {
		return paceFor(e.ledger.outstanding())
	}
	return statusPace
}

func (c *catalog) reportOverlap(e *edition, cluster, overlap string) {
	if e.ledger.enterOverlap(cluster, overlap) {
		c.wakeSet(kube.KeyOf(e.set), statusPace)
	}
}

func (c *catalog) reportTrial(e *edition, cluster string, t trial) {
	switch changed := e.ledger.enterTrial(cluster, t); {
	case changed && t.result == trialFailed:
		c.wakeSet(kube.KeyOf(e.set), 0)
	case changed:
		c.wakeSet(kube.KeyOf(e.set), statusPace/4)
	}
}
