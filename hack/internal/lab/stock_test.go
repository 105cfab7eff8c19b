package lab_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/poll"
	"github.com/tether/tether/hack/internal/toolchain"
)

const greeting = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"greeting","namespace":"default"},"data":{"to":"you"}}`

// TestLabWithStockAlone holds the lab to what stock expects of real clusters,
// so that a failure elsewhere can be blamed on tether.
func TestLabWithStockAlone(t *testing.T) {
	if testing.Short() {
		t.Skip("starts real control planes")
	}
	ctx := t.Context()
	tools, err := toolchain.New(os.Stderr)
	must(t, err)
	management, err := plane.StartManagement(ctx, tools, t.TempDir())
	must(t, err)
	t.Cleanup(management.Stop)
	stock, err := management.StartStock(ctx, "--leader-elect")
	must(t, err)
	client, err := lab.NewClient(management.Config(plane.Admin))
	must(t, err)

	t.Run("stock delivers to real and simulated clusters", func(t *testing.T) {
		workload, err := plane.Start(ctx, tools, t.TempDir())
		must(t, err)
		t.Cleanup(workload.Stop)
		testDelivery(t, client, workload)
	})
	t.Run("Clusters keep their stage and can be deleted", func(t *testing.T) { testStages(t, client) })
	t.Run("stock holds its Lease", func(t *testing.T) {
		_, err := client.CoordinationV1().Leases(plane.StockNamespace).Get(ctx, plane.StockLease, metav1.GetOptions{})
		must(t, err)
	})
	t.Run("the audit log tells users apart", func(t *testing.T) { testAudit(t, management) })
	t.Run("the plane works on without stock", func(t *testing.T) {
		must(t, stock.Stop(ctx))
		cluster, err := client.CreateCluster(ctx, lab.Cluster{Namespace: "default", Name: "later"})
		must(t, err)
		must(t, checkStage(cluster, lab.Ready))
	})
}

func testDelivery(t *testing.T, client *lab.Client, workload *plane.Plane) {
	const namespace = "delivery"
	ctx, labels := t.Context(), map[string]string{"addons": "yes"}
	clusters, err := fleet.New()
	must(t, err)
	t.Cleanup(clusters.Close)
	simulated, err := clusters.Add(ctx, "simulated")
	must(t, err)

	must(t, client.CreateNamespace(ctx, namespace))
	kubeconfigs := map[string][]byte{"real": workload.Kubeconfig(plane.Admin), "simulated": simulated.Kubeconfig()}
	for name, kubeconfig := range kubeconfigs {
		_, err := client.CreateCluster(ctx, lab.Cluster{Namespace: namespace, Name: name, Labels: labels, Kubeconfig: kubeconfig})
		must(t, err)
	}
	must(t, client.SetSource(ctx, namespace, "source", map[string]string{"greeting.json": greeting}))
	_, err = client.ResourceSets(namespace).Create(ctx, lab.NewResourceSet("set", addonsv1.ClusterResourceSetStrategyReconcile, labels, "source"))
	must(t, err)

	for name := range kubeconfigs {
		eventually(t, func(ctx context.Context) error {
			binding, err := client.Bindings(namespace).Get(ctx, name)
			if err != nil {
				return err
			}
			return lab.CheckApplied(binding, "set", "source", greeting)
		})
	}
	if _, found := simulated.Object("configmaps", "default", "greeting"); !found {
		t.Errorf("the simulated cluster lacks the ConfigMap after %v", simulated.Requests())
	}
	workloadClient, err := lab.NewClient(workload.Config(plane.Admin))
	must(t, err)
	delivered, err := workloadClient.CoreV1().ConfigMaps("default").Get(ctx, "greeting", metav1.GetOptions{})
	must(t, err)
	if manager := delivered.ManagedFields[0].Manager; manager != "manager" {
		t.Errorf("stock's field manager is %q, want the released name", manager)
	}

	// The garbage collector has to know Cluster API's kinds from the start.
	must(t, client.ResourceSets(namespace).Delete(ctx, "set", metav1.DeleteOptions{}))
	eventually(t, func(ctx context.Context) error {
		_, err := client.CoreV1().ConfigMaps(namespace).Get(ctx, "source", metav1.GetOptions{})
		return checkGone(err)
	})
}

func testStages(t *testing.T, client *lab.Client) {
	const namespace, name = "stages", "slow"
	ctx, clusters := t.Context(), client.Clusters(namespace)
	must(t, client.CreateNamespace(ctx, namespace))
	_, err := client.CreateCluster(ctx, lab.Cluster{Namespace: namespace, Name: name, Stage: lab.Unprovisioned})
	must(t, err)

	for _, stage := range []lab.Stage{lab.Unprovisioned, lab.InfrastructureOnly, lab.Ready} {
		_, err := client.AdvanceCluster(ctx, namespace, name, stage)
		must(t, err)
		eventually(t, func(ctx context.Context) error {
			cluster, err := clusters.Get(ctx, name)
			if err != nil {
				return err
			}
			// Only stock writes conditions, so these show that it agrees.
			for condition, want := range map[string]bool{
				clusterv1.ClusterInfrastructureReadyCondition:     stage != lab.Unprovisioned,
				clusterv1.ClusterControlPlaneInitializedCondition: stage == lab.Ready,
			} {
				got := meta.FindStatusCondition(cluster.Status.Conditions, condition)
				if got == nil || (got.Status == metav1.ConditionTrue) != want {
					return fmt.Errorf("at stage %d, %s is %v", stage, condition, got)
				}
			}
			return checkStage(cluster, stage)
		})
	}

	must(t, clusters.Delete(ctx, name, metav1.DeleteOptions{}))
	eventually(t, func(ctx context.Context) error {
		_, err := clusters.Get(ctx, name)
		return checkGone(err)
	})
}

func testAudit(t *testing.T, management *plane.Plane) {
	nobody, err := lab.NewClient(management.Config(plane.Nobody))
	must(t, err)
	if _, err := nobody.Clusters("default").Get(t.Context(), "secret"); !apierrors.IsForbidden(err) {
		t.Fatalf("a user without rights got %v, want Forbidden", err)
	}
	eventually(t, func(context.Context) error {
		requests, err := management.Requests()
		if err != nil {
			return poll.Abort(err)
		}
		refused := slices.ContainsFunc(requests, func(r plane.Request) bool {
			return r.User == plane.Nobody && r.Verb == "get" && r.Resource == "clusters" && r.Name == "secret" && r.Code == 403
		})
		watched := slices.ContainsFunc(requests, func(r plane.Request) bool { return r.User == plane.Stock && r.Verb == "watch" })
		if !refused || !watched {
			return fmt.Errorf("logged the refusal: %t; logged stock's watches: %t", refused, watched)
		}
		for _, r := range requests {
			if !slices.Contains([]plane.User{plane.Admin, plane.Stock, plane.Nobody}, r.User) {
				return poll.Abort(fmt.Errorf("logged the plane's own traffic: %s", r))
			}
		}
		return nil
	})
}

func checkStage(cluster *clusterv1.Cluster, stage lab.Stage) error {
	isTrue := func(b *bool) bool { return b != nil && *b }
	provisioned := isTrue(cluster.Status.Initialization.InfrastructureProvisioned)
	initialized := isTrue(cluster.Status.Initialization.ControlPlaneInitialized)
	if provisioned != (stage != lab.Unprovisioned) || initialized != (stage == lab.Ready) {
		return fmt.Errorf("at stage %d, provisioned is %t and initialized is %t", stage, provisioned, initialized)
	}
	return nil
}

func checkGone(getErr error) error {
	if apierrors.IsNotFound(getErr) {
		return nil
	}
	return errors.Join(errors.New("the object is not gone"), getErr)
}

func eventually(t *testing.T, check func(context.Context) error) {
	t.Helper()
	must(t, poll.Until(t.Context(), time.Minute, check))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
