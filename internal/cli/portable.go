package cli

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

// A portableKind is a kind whose objects can change hands.
type portableKind interface {
	find(ctx context.Context, api *kube.API, q query) ([]candidate, error)
	// tidy follows the release of objects in a namespace.
	tidy(ctx context.Context, api *kube.API, namespace string) error
}

// A candidate is one selected object.
type candidate interface {
	kind() string
	// object is the state last read or written.
	object() metav1.Object
	// whyUnsupported is empty if tether can run the object as stock does.
	whyUnsupported(ctx context.Context) (string, error)
	releaseObstacles(ctx context.Context) ([]string, error)
	// clearStatus removes what stock would leave stale.
	clearStatus(ctx context.Context) error
	// edit may call change again, on a newer state. Like reload, it reports
	// whether the object still exists.
	edit(ctx context.Context, change func(metav1.Object)) (exists bool, err error)
	reload(ctx context.Context) (exists bool, err error)
}

// portable has what is particular to one kind's hand-over.
type portable[T kube.Object] struct {
	resource         kube.Resource[T]
	serves           func(T, *clusterv1.Cluster) bool
	releaseObstacles func(context.Context, *kube.API, T) ([]string, error)
	// These may be nil.
	whyUnsupported func(context.Context, *kube.API, T) (string, error)
	clearStatus    func(T)
	afterRelease   func(ctx context.Context, api *kube.API, namespace string) error
}

func (p portable[T]) find(ctx context.Context, api *kube.API, q query) (found []candidate, err error) {
	client := kube.NewClient(api, p.resource)
	objects, err := client.List(ctx, q.namespace, metav1.ListOptions{LabelSelector: q.selector})
	for _, obj := range objects {
		if len(q.clusters) == 0 || slices.ContainsFunc(q.clusters, func(c *clusterv1.Cluster) bool { return p.serves(obj, c) }) {
			found = append(found, &typedCandidate[T]{portable: p, api: api, client: client, state: obj})
		}
	}
	return found, err
}

func (p portable[T]) tidy(ctx context.Context, api *kube.API, namespace string) error {
	if p.afterRelease == nil {
		return nil
	}
	return p.afterRelease(ctx, api, namespace)
}

type typedCandidate[T kube.Object] struct {
	portable portable[T]
	api      *kube.API
	client   *kube.Client[T]
	state    T
}

func (c *typedCandidate[T]) kind() string          { return c.portable.resource.Kind.Kind }
func (c *typedCandidate[T]) object() metav1.Object { return c.state }

func (c *typedCandidate[T]) releaseObstacles(ctx context.Context) ([]string, error) {
	return c.portable.releaseObstacles(ctx, c.api, c.state)
}

func (c *typedCandidate[T]) whyUnsupported(ctx context.Context) (string, error) {
	if c.portable.whyUnsupported == nil {
		return "", nil
	}
	return c.portable.whyUnsupported(ctx, c.api, c.state)
}

func (c *typedCandidate[T]) clearStatus(ctx context.Context) error {
	if c.portable.clearStatus == nil {
		return nil
	}
	_, err := c.keep(c.client.Edit(ctx, c.state, c.portable.clearStatus, "status"))
	return err
}

func (c *typedCandidate[T]) edit(ctx context.Context, change func(metav1.Object)) (bool, error) {
	return c.keep(c.client.Edit(ctx, c.state, func(obj T) { change(obj) }))
}

func (c *typedCandidate[T]) reload(ctx context.Context) (bool, error) {
	return c.keep(c.client.Get(ctx, kube.KeyOf(c.state)))
}

func (c *typedCandidate[T]) keep(obj T, err error) (bool, error) {
	var none T
	if obj != none {
		c.state = obj
	}
	return obj != none, err
}
