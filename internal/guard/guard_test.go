package guard_test

import (
	"errors"
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/apitest"
	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/kube"
)

var must = apitest.Must

// A staleCache has one Cluster, and sees no later change to it.
type staleCache struct {
	server  *apitest.Server
	api     *kube.API
	client  *kube.Client[*clusterv1.Cluster]
	store   *kube.Store[*clusterv1.Cluster]
	cluster *clusterv1.Cluster
}

func newCluster() *clusterv1.Cluster {
	return &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "a"}, Spec: clusterv1.ClusterSpec{Paused: new(false)}}
}

func newStaleCache(t *testing.T) staleCache {
	t.Parallel()
	server := apitest.NewServer(t)
	server.Serve(kube.Clusters.Kind, kube.Clusters.Plural)
	api, err := kube.NewAPI(server.Config())
	must(t, err)
	c := staleCache{server: server, api: api, client: kube.NewClient(api, kube.Clusters), store: kube.Shared(api, kube.Clusters, nil)}
	c.cluster, err = c.client.Create(t.Context(), newCluster())
	must(t, err)
	go api.Run(t.Context())
	must(t, api.WaitForCaches(t.Context()))
	server.HoldWatches()
	return c
}

func (c staleCache) gets() int {
	return len(c.server.Requests(func(r apitest.Request) bool { return r.Method == http.MethodGet && r.Name != "" }))
}

func edit(change func(*clusterv1.Cluster)) func(*testing.T, staleCache) {
	return func(t *testing.T, c staleCache) {
		_, err := c.client.Edit(t.Context(), c.cluster, change)
		must(t, err)
	}
}

func remove(t *testing.T, c staleCache) {
	must(t, c.client.Delete(t.Context(), c.cluster, metav1.DeletePropagationBackground))
}

func replace(t *testing.T, c staleCache) {
	remove(t, c)
	_, err := c.client.Create(t.Context(), newCluster())
	must(t, err)
}

func TestConfirm(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*testing.T, staleCache)
		wantStale bool
	}{
		"nothing changed":      {meanwhile: func(*testing.T, staleCache) {}},
		"the status changed":   {meanwhile: edit(func(c *clusterv1.Cluster) { c.Status.Phase = "Provisioned" })},
		"the spec changed":     {meanwhile: edit(func(c *clusterv1.Cluster) { c.Spec.Paused = new(true) }), wantStale: true},
		"an annotation came":   {meanwhile: edit(func(c *clusterv1.Cluster) { c.Annotations = map[string]string{"tether/paused": "true"} }), wantStale: true},
		"a label came":         {meanwhile: edit(func(c *clusterv1.Cluster) { c.Labels = map[string]string{"team": "blue"} }), wantStale: true},
		"an owner came":        {meanwhile: edit(func(c *clusterv1.Cluster) { c.OwnerReferences = []metav1.OwnerReference{{Name: "a"}} }), wantStale: true},
		"a finalizer came":     {meanwhile: edit(func(c *clusterv1.Cluster) { c.Finalizers = []string{metav1.FinalizerOrphanDependents} }), wantStale: true},
		"it was deleted":       {meanwhile: remove, wantStale: true},
		"it was created again": {meanwhile: replace, wantStale: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := newStaleCache(t)
			test.meanwhile(t, c)
			object := guard.NewObject(c.store, c.cluster)
			err := object.Confirm(t.Context())
			if test.wantStale {
				if !errors.Is(err, guard.ErrStaleCache) || !guard.IsLostRace(err) {
					t.Fatalf("got %v, want ErrStaleCache", err)
				}
				return
			}
			must(t, err)
			must(t, object.Confirm(t.Context()))
			must(t, object.Edit(t.Context(), func(c *clusterv1.Cluster) { c.Labels = map[string]string{"a": "b"} }))
			if c.gets() != 1 {
				t.Errorf("sent %d GETs, want 1", c.gets())
			}
		})
	}
}

func TestOnlyAWriteThatIsSentConfirms(t *testing.T) {
	c := newStaleCache(t)
	object := guard.NewObject(c.store, c.cluster)
	must(t, object.Edit(t.Context(), func(c *clusterv1.Cluster) { c.Labels = map[string]string{"a": "b"} }))
	must(t, object.EditStatus(t.Context(), func(c *clusterv1.Cluster) { c.Status.Phase = "Provisioned" }))
	must(t, object.Confirm(t.Context()))
	if got := object.Get(); got.Labels["a"] != "b" || got.Status.Phase == "" || c.gets() != 0 {
		t.Fatalf("after two writes and %d GETs, the object is %+v", c.gets(), got)
	}

	stale := guard.NewObject(c.store, object.Get())
	must(t, object.Edit(t.Context(), func(c *clusterv1.Cluster) { c.Spec.Paused = new(true) }))
	must(t, stale.Edit(t.Context(), func(*clusterv1.Cluster) {}))
	if err := stale.Confirm(t.Context()); !errors.Is(err, guard.ErrStaleCache) {
		t.Errorf("after an empty edit, Confirm gave %v", err)
	}
	if err := stale.Edit(t.Context(), func(c *clusterv1.Cluster) { c.Labels = nil }); !guard.IsLostRace(err) {
		t.Errorf("an edit of a stale object gave %v", err)
	}
}

func TestAReplacedClusterNeverBecomesTheOwnerOfMachines(t *testing.T) {
	for name, test := range map[string]struct {
		// referenceUID is the UID in the child's reference to the Cluster, if it has one.
		referenceUID types.UID
		hasMachines  bool
		wantStale    bool
	}{
		"a new child costs no request":       {},
		"a child with Machines":              {hasMachines: true, wantStale: true},
		"a child that refers to another UID": {referenceUID: "restored", wantStale: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := newStaleCache(t)
			replace(t, c)
			child := &metav1.ObjectMeta{Namespace: c.cluster.Namespace}
			if test.referenceUID != "" {
				child.OwnerReferences = []metav1.OwnerReference{{APIVersion: clusterv1.GroupVersion.String(), Kind: "Cluster", Name: c.cluster.Name, UID: test.referenceUID}}
			}
			owner := guard.ClusterOwner{API: c.api, Cluster: c.cluster}
			err := owner.Own(t.Context(), child, test.hasMachines)
			owned := len(child.OwnerReferences) == 1 && child.OwnerReferences[0].UID == c.cluster.UID
			if errors.Is(err, guard.ErrStaleCache) != test.wantStale || owned == test.wantStale || (c.gets() > 0) != test.wantStale {
				t.Errorf("got %v and the owners %v after %d GETs", err, child.OwnerReferences, c.gets())
			}
		})
	}
}

func TestATerminatingObjectGainsNoFinalizer(t *testing.T) {
	obj := &metav1.ObjectMeta{}
	guard.AddFinalizer(obj, "a")
	guard.AddFinalizer(obj, "a")
	obj.DeletionTimestamp = new(metav1.Now())
	guard.AddFinalizer(obj, "b")
	if len(obj.Finalizers) != 1 {
		t.Errorf("the finalizers are %v, want only a", obj.Finalizers)
	}
}
