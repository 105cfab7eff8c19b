package e2e

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/poll"
	"github.com/tether/tether/hack/internal/process"
)

const (
	// loadMemoryLimit is the most memory that tether may use on any input of TestAddOnLoad.
	loadMemoryLimit = 256 << 20
	// refusalCPULimit is the most that refusing an input may take. It is CPU time,
	// since the time on the clock depends on what else the machine is doing.
	refusalCPULimit = time.Second
	// loadTimeout is for the steps that wait for a whole fleet.
	loadTimeout = 10 * time.Minute
)

// TestAddOnLoad runs tether on inputs that are large, slow or never accepted, one at a time.
// It checks and logs the peak memory for each, and how long a refusal took.
func TestAddOnLoad(t *testing.T) {
	if !*sweep {
		t.Skip("it needs -sweep")
	}
	// The race detector would multiply the memory.
	plainBinary, err := tools.Tether(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for i, test := range []struct {
		name string
		run  func(*world)
		// ownServer is for a tether that watches every namespace, and for objects that would slow later tests.
		ownServer bool
	}{
		{name: "deep nesting", run: refuseDeepNesting},
		{name: "many tiny maps", run: refuseTinyMaps},
		{name: "one source in 200 namespaces", run: shipOneSourceFromManyNamespaces, ownServer: true},
		{name: "adopting large ConfigMaps", run: adoptLargeConfigMaps},
		{name: "99 sets share a Namespace", run: shareOneNamespace},
		{name: "a set for each of 1000 Clusters", run: shipOneSetPerCluster, ownServer: true},
		{name: "diff of a long name", run: diffALongName},
		{name: "slow failures", run: failOneSetSlowly},
		{name: "Retry-After", run: func(w *world) { throttleEveryWrite(w, 30*time.Second) }},
		{name: "a refused prune", run: func(w *world) { refusePruning(w, 55*time.Second) }},
	} {
		t.Run(test.name, func(t *testing.T) {
			management := bare
			if test.ownServer {
				management = &server{name: fmt.Sprint("load-", i), startPlane: plane.StartManagement}
				t.Cleanup(management.shutDown)
			}
			w := newWorld(t, management)
			w.tether.Binary = plainBinary
			// This is deferred so that a scenario that fails still shows its memory.
			defer w.expectRunWithinMemoryLimit()
			test.run(w)
		})
	}
}

// usage is what the last "tether run" has cost so far.
func (w *world) usage() process.Usage {
	w.Helper()
	usage, err := w.manager.Usage()
	w.must(err)
	return usage
}

func (w *world) expectRunWithinMemoryLimit() {
	w.Helper()
	if w.manager != nil {
		w.expectWithinMemoryLimit("tether run", w.usage())
	}
}

func (w *world) expectQuickRefusal(after string, took, cpu time.Duration) {
	w.Helper()
	w.Logf("Refused %s after %s, for %s of CPU", took.Round(time.Millisecond), after, cpu)
	if cpu > refusalCPULimit {
		w.Errorf("the refusal took more than %s of CPU", refusalCPULimit)
	}
}

func (w *world) expectWithinMemoryLimit(program string, usage process.Usage) {
	w.Helper()
	w.Logf("%s: peak RSS %d MiB, CPU %s", program, usage.PeakRSS>>20, usage.CPU)
	if usage.PeakRSS > loadMemoryLimit {
		w.Errorf("%s used more than %d MiB", program, loadMemoryLimit>>20)
	}
}

// expectRefusedAtALimit gives a set these sources, first while tether runs and then at a start.
func (w *world) expectRefusedAtALimit(contents ...string) {
	w.Helper()
	cluster := w.addCluster("a")
	var sources []string
	for i, content := range contents {
		sources = append(sources, fmt.Sprint("source-", i))
		w.writeSource(sources[i], content)
	}
	awaitRefusal := func(set, after string, since time.Time, cpuBefore time.Duration) {
		w.Helper()
		w.awaitResourcesApplied(set, metav1.ConditionFalse, "source-", "limit")
		w.expectQuickRefusal(after, time.Since(since), w.usage().CPU-cpuBefore)
	}
	w.start()
	cpuBefore := w.usage().CPU
	created := time.Now()
	w.addSet("set", reconcile, sources...)
	awaitRefusal("set", "the set was created", created, cpuBefore)
	w.expectRunWithinMemoryLimit()

	w.stop()
	w.addSet("second", reconcile, sources...)
	started := time.Now()
	w.start()
	awaitRefusal("second", "tether was started", started, 0)
	w.expectWrites(cluster, 0)
}

func refuseDeepNesting(w *world) {
	const depth = 9000
	key := strings.Repeat("k", 45)
	object := fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"deep"},"spec":%s1%s}`,
		strings.Repeat(`{"`+key+`":`, depth), strings.Repeat("}", depth))
	// Two manifests of one object have to be merged.
	w.expectRefusedAtALimit(object + "\n---\n" + object + "\n")
}

func refuseTinyMaps(w *world) {
	var contents []string
	for i := range 7 {
		contents = append(contents, fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: wide-%d}\nspec: [%s]\n", i, strings.Repeat("{a},", 245_000)))
	}
	w.expectRefusedAtALimit(contents...)
}

// awaitSetsOfServer waits until the world's server has so many sets, all of them applied.
func (w *world) awaitSetsOfServer(count int) {
	w.Helper()
	started := time.Now()
	w.must(poll.Until(w.ctx, loadTimeout, func(ctx context.Context) error {
		sets, err := w.client.ResourceSets(metav1.NamespaceAll).List(ctx)
		if err != nil {
			return err
		}
		applied := 0
		for _, set := range sets.Items {
			if meta.IsStatusConditionTrue(set.Status.Conditions, addonsv1.ClusterResourceSetResourcesAppliedCondition) {
				applied++
			}
		}
		if len(sets.Items) != count || applied != count {
			return fmt.Errorf("%d of %d sets are applied, want %d", applied, len(sets.Items), count)
		}
		return nil
	}))
	w.Logf("%d sets after %s", count, time.Since(started).Round(time.Millisecond))
}

// createClusterWithOwnSet creates a simulated cluster, and a source and a set for it alone.
func (w *world) createClusterWithOwnSet(ctx context.Context, namespace, name, content string) error {
	cluster, err := w.fleet.Add(ctx, name)
	if err != nil {
		return err
	}
	own := data{"cluster": name}
	_, clusterErr := w.client.CreateCluster(ctx, lab.Cluster{Namespace: namespace, Name: name, Labels: own, Kubeconfig: cluster.Kubeconfig(), NoProviders: true})
	sourceErr := w.client.SetSource(ctx, namespace, name, data{sourceKey: content})
	_, setErr := w.client.ResourceSets(namespace).Create(ctx, handedOver(lab.NewResourceSet(name, reconcile, own, name)))
	return errors.Join(clusterErr, sourceErr, setErr)
}

func shipOneSourceFromManyNamespaces(w *world) {
	const count = 200
	// Like a bundle of CRDs, it has few objects, with many short lines.
	var content strings.Builder
	for object := 0; content.Len() < 970<<10; object++ {
		fmt.Fprintf(&content, "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: part-%d, namespace: default}\ndata:\n", object)
		for line := range 1000 {
			fmt.Fprintf(&content, "  key-%04d: the value of this key\n", line)
		}
	}
	w.must(lab.InBulk(w.ctx, count, func(ctx context.Context, i int) error {
		name := fmt.Sprint("tenant-", i)
		if err := w.client.CreateNamespace(ctx, name); err != nil {
			return err
		}
		return w.createClusterWithOwnSet(ctx, name, name, content.String())
	}))
	w.startExactly()
	w.awaitSetsOfServer(count)
}

func shipOneSetPerCluster(w *world) {
	const count = 1000
	w.must(lab.InBulk(w.ctx, count, func(ctx context.Context, i int) error {
		name := fmt.Sprint("c", i)
		return w.createClusterWithOwnSet(ctx, w.namespace, name, setting("name", name))
	}))
	w.start()
	w.awaitSetsOfServer(count)

	before := w.listsOfAllBindings(plane.Deployed)
	w.must(lab.InBulk(w.ctx, count, func(ctx context.Context, i int) error {
		return w.sets().Delete(ctx, fmt.Sprint("c", i), metav1.DeleteOptions{})
	}))
	w.awaitSetsOfServer(0)
	if lists := w.listsOfAllBindings(plane.Deployed) - before; lists > 1 {
		w.Errorf("deleting the sets listed every binding %d times", lists)
	}
}

func adoptLargeConfigMaps(w *world) {
	set := w.namespace
	w.addRealCluster()
	// "kubectl apply" keeps a copy of an object in this annotation, so even a list of metadata is large.
	lastApplied := data{corev1.LastAppliedConfigAnnotation: fmt.Sprintf(`{"data":{"a":%q}}`, strings.Repeat("x", 190<<10))}
	var manifests []string
	for i := range 48 {
		name := fmt.Sprint("large-", i)
		large := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: lastApplied}}
		w.done(w.workload().client.CoreV1().ConfigMaps(w.namespace).Create(w.ctx, large, metav1.CreateOptions{}))
		manifests = append(manifests, realConfigMap(name, "a: b"))
	}
	w.start()
	w.writeSource(set, manifests...)
	w.addSetWith(set, "prune=true")
	w.awaitResourcesApplied(set, metav1.ConditionTrue)
	w.writeSource(set, manifests[1:]...)
	w.awaitPruned("large-0")
}

func diffALongName(w *world) {
	w.addRealCluster()
	w.writeSource("set", realConfigMap("a", "a: b"))
	w.addSetWith("set")
	file := w.writeFile([]byte(setting(strings.Repeat("n", 900_000), "1")))

	started := time.Now()
	diff, err := process.Start(filepath.Join(w.TempDir(), "output"), w.tether.Binary,
		"diff", "set", "-n", w.namespace, "-f", file, "--kubeconfig", w.tether.Kubeconfig)
	w.must(err)
	w.Cleanup(diff.Kill)
	usage, err := diff.AwaitEnd(w.ctx, waitTimeout)
	w.must(err)
	w.expectQuickRefusal("tether diff was started", time.Since(started), usage.CPU)
	w.expectWithinMemoryLimit("tether diff", usage)

	code, err := diff.Wait(w.ctx)
	w.must(err)
	output, err := diff.Log()
	w.must(err)
	w.must(mentions(output, "nnnn"))
	if code == 0 || len(output) > 8<<10 {
		w.Errorf("tether diff exited with %d, and printed %d bytes", code, len(output))
	}
}
