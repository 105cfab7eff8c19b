package worker

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/lifecycle"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// HandOverHooks has what the commands take, release, pause and resume need to
// know about one kind. The hooks run in those commands, not in "tether run", so
// they have no caches.
type HandOverHooks[T lifecycle.Object] struct {
	Resource kube.Resource[T]
	// AppliesTo reports whether --cluster selects the object for a Cluster.
	AppliesTo func(T, *clusterv1.Cluster) bool

	// The other hooks may be nil.

	// MachineTemplate returns the template of the object's Machines.
	MachineTemplate func(T) *clusterv1.MachineTemplateSpec
	// UnsupportedReason explains why tether cannot run the object as stock does.
	// It returns "" if tether can.
	UnsupportedReason func(context.Context, *kube.API, T) (string, error)
	// Preflight tries out objects that are about to be taken, and changes nothing. It gets
	// them all at once, so that it can share its reads.
	Preflight func(context.Context, *kube.API, []T, remote.Config) (map[types.UID]PreflightResult, error)
	// ReleaseObstacles lists what stock would ignore or fail on in the object.
	ReleaseObstacles func(context.Context, *kube.API, T) ([]string, error)
	// ClearStatus removes from a released object what stock would never update.
	ClearStatus func(T)
	// AfterRelease cleans up related objects in a namespace where objects were released.
	AfterRelease func(ctx context.Context, api *kube.API, namespace string) error
}

// A PreflightResult is empty for an object that passed everywhere.
type PreflightResult struct {
	// Failure says what tether would fail on.
	Failure string
	// Unchecked says what could not be tried.
	Unchecked string
}

// HandOver is HandOverHooks without its type parameter, so that one command can
// work on several kinds.
type HandOver interface {
	GroupResource() schema.GroupResource
	// List reads the objects that match a query from the server.
	List(ctx context.Context, api *kube.API, query Query) ([]Object, error)
	// RunPreflight calls the hook Preflight with those of the objects that are of this kind.
	RunPreflight(ctx context.Context, api *kube.API, objects []Object, config remote.Config) (map[types.UID]PreflightResult, error)
	// CleanUpAfterRelease calls the hook AfterRelease.
	CleanUpAfterRelease(ctx context.Context, api *kube.API, namespace string) error
}

// A Query selects objects of one kind.
type Query struct {
	// Namespace is empty for all namespaces.
	Namespace     string
	LabelSelector string
	// Clusters, unless empty, keeps only the objects that apply to one of them.
	Clusters []*clusterv1.Cluster
}

// Metadata is the part of an object that every kind has.
type Metadata interface {
	metav1.Object
	GetConditions() []metav1.Condition
}

// An Object is one object that a command works on, with its kind's hooks. It
// remembers the state that was last read from the server or written to it.
type Object interface {
	Resource() schema.GroupResource
	Kind() string
	Metadata() Metadata
	// MachineTemplate is nil for a kind that has no Machines.
	MachineTemplate() *clusterv1.MachineTemplateSpec
	UnsupportedReason(ctx context.Context) (string, error)
	ReleaseObstacles(ctx context.Context) ([]string, error)

	// Reload reads the object again, and reports whether it still exists.
	Reload(ctx context.Context) (exists bool, err error)
	// Edit patches what change alters in the metadata. After a conflict it calls
	// change again, with the server's newer state.
	Edit(ctx context.Context, change func(Metadata)) (exists bool, err error)
	// ClearStatus removes tether's own conditions from an object that is being released.
	ClearStatus(ctx context.Context) error
}

// GroupResource implements HandOver.
func (h HandOverHooks[T]) GroupResource() schema.GroupResource {
	return h.Resource.GroupVersionResource().GroupResource()
}

// List implements HandOver.
func (h HandOverHooks[T]) List(ctx context.Context, api *kube.API, query Query) ([]Object, error) {
	client := kube.NewClient(api, h.Resource)
	items, err := client.List(ctx, query.Namespace, metav1.ListOptions{LabelSelector: query.LabelSelector})
	if err != nil {
		return nil, err
	}
	var objects []Object
	for _, item := range items {
		applies := func(cluster *clusterv1.Cluster) bool { return h.AppliesTo(item, cluster) }
		if len(query.Clusters) == 0 || slices.ContainsFunc(query.Clusters, applies) {
			objects = append(objects, &typedObject[T]{hooks: h, api: api, client: client, state: item})
		}
	}
	return objects, nil
}

// RunPreflight implements HandOver.
func (h HandOverHooks[T]) RunPreflight(ctx context.Context, api *kube.API, objects []Object, config remote.Config) (map[types.UID]PreflightResult, error) {
	var own []T
	for _, object := range objects {
		if typed, isOwn := object.(*typedObject[T]); isOwn {
			own = append(own, typed.state)
		}
	}
	if h.Preflight == nil || len(own) == 0 {
		return nil, nil
	}
	return h.Preflight(ctx, api, own, config)
}

// CleanUpAfterRelease implements HandOver.
func (h HandOverHooks[T]) CleanUpAfterRelease(ctx context.Context, api *kube.API, namespace string) error {
	if h.AfterRelease == nil {
		return nil
	}
	return h.AfterRelease(ctx, api, namespace)
}

// typedObject implements Object.
type typedObject[T lifecycle.Object] struct {
	hooks  HandOverHooks[T]
	api    *kube.API
	client *kube.Client[T]
	state  T
}

func (o *typedObject[T]) Resource() schema.GroupResource { return o.hooks.GroupResource() }
func (o *typedObject[T]) Kind() string                   { return o.hooks.Resource.Kind.Kind }
func (o *typedObject[T]) Metadata() Metadata             { return o.state }

func (o *typedObject[T]) MachineTemplate() *clusterv1.MachineTemplateSpec {
	if o.hooks.MachineTemplate == nil {
		return nil
	}
	return o.hooks.MachineTemplate(o.state)
}

func (o *typedObject[T]) UnsupportedReason(ctx context.Context) (string, error) {
	if o.hooks.UnsupportedReason == nil {
		return "", nil
	}
	return o.hooks.UnsupportedReason(ctx, o.api, o.state)
}

func (o *typedObject[T]) ReleaseObstacles(ctx context.Context) ([]string, error) {
	if o.hooks.ReleaseObstacles == nil {
		return nil, nil
	}
	return o.hooks.ReleaseObstacles(ctx, o.api, o.state)
}

func (o *typedObject[T]) Reload(ctx context.Context) (bool, error) {
	latest, err := o.client.Get(ctx, kube.KeyOf(o.state))
	return o.remember(latest), err
}

func (o *typedObject[T]) Edit(ctx context.Context, change func(Metadata)) (bool, error) {
	latest, err := o.client.Edit(ctx, o.state, func(obj T) { change(obj) })
	return o.remember(latest), err
}

func (o *typedObject[T]) ClearStatus(ctx context.Context) error {
	clearStatus := func(obj T) { lifecycle.ClearStatus(obj, o.hooks.ClearStatus) }
	latest, err := o.client.Edit(ctx, o.state, clearStatus, "status")
	o.remember(latest)
	return err
}

// remember keeps the last known state of an object that has been deleted, so
// that the command can still name it.
func (o *typedObject[T]) remember(latest T) (exists bool) {
	var none T
	if latest == none {
		return false
	}
	o.state = latest
	return true
}
