package applier

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// Kubernetes' ApplySet convention. This is stored data: see docs/stored-data.md.
const (
	applySetIDLabel      = "applyset.kubernetes.io/id"
	toolingAnnotation    = "applyset.kubernetes.io/tooling"
	kindsAnnotation      = "applyset.kubernetes.io/contains-group-kinds"
	namespacesAnnotation = "applyset.kubernetes.io/additional-namespaces"
	tooling              = "tether/v1.0.0"
)

const adviceInventoryNamespace = "to keep the inventory in another namespace, name it in the annotation " + desired.InventoryNamespaceAnnotation

// An inventory is a set's ApplySet in one workload cluster: a parent ConfigMap
// that says where to look for members, which carry its ID as a label.
type inventory struct {
	desired.Inventory
	connection *remote.Connection
	// scope is what the parent holds now.
	scope scope
	// uid is the parent's. It is empty if there was none to read.
	uid types.UID
}

// A scope is the kinds and namespaces that an inventory's members may have.
type scope struct{ kinds, namespaces sets.Set[string] }

func (s scope) add(kind schema.GroupKind, namespace string) {
	s.kinds.Insert(kind.String())
	if namespace != "" {
		s.namespaces.Insert(namespace)
	}
}

func scopeOf(set *desired.SetState) scope {
	s := scope{kinds: sets.New[string](), namespaces: sets.New[string]()}
	for o := range set.Objects() {
		s.add(o.Manifest.Kind.GroupKind(), o.ID.Namespace)
	}
	return s
}

// prepareInventories widens the inventory of each pruning set that has work. That comes
// before any apply, so that a crash leaves no member that cannot be found.
func (r *run) prepareInventories(ctx context.Context, results []*SetResult) map[*SetResult]*inventory {
	prepared := map[*SetResult]*inventory{}
	for _, set := range results {
		if !set.Plan.Options.Prune || !set.isDue(time.Now()) || !r.mayStart(ctx, set) {
			continue
		}
		r.try(ctx, set, &set.Inventory, func(ctx context.Context) error {
			inv, err := readInventory(ctx, r.applier.Connection, set.Plan.Inventory())
			if err == nil {
				err = inv.write(ctx, inv.widenedFor(set.Plan.SetState))
			}
			if err == nil {
				prepared[set] = inv
			}
			return withInventoryAdvice(err)
		})
	}
	return prepared
}

func withInventoryAdvice(err error) error {
	// Admission policies answer 422 unless they are told otherwise.
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) {
		return &object.Refusal{Advice: adviceInventoryNamespace, Err: err}
	}
	return err
}

func readInventory(ctx context.Context, connection *remote.Connection, id desired.Inventory) (*inventory, error) {
	inv := &inventory{Inventory: id, connection: connection}
	live, err := inv.client(nil).Metadata(ctx)
	if apierrors.IsNotFound(err) {
		return inv, nil
	} else if err != nil {
		return nil, err
	}
	if live.Labels[applySetIDLabel] != inv.ID || !strings.HasPrefix(live.Annotations[toolingAnnotation], kube.FieldManager+"/") {
		return nil, fmt.Errorf("ConfigMap %s/%s exists, and is not tether's", inv.Namespace, inv.Name)
	}
	inv.uid = live.UID
	split := func(annotation string) sets.Set[string] {
		return sets.New(strings.Split(live.Annotations[annotation], ",")...).Delete("")
	}
	inv.scope = scope{kinds: split(kindsAnnotation), namespaces: split(namespacesAnnotation)}
	return inv, nil
}

func (inv *inventory) widenedFor(set *desired.SetState) scope {
	needed := scopeOf(set)
	return scope{kinds: inv.scope.kinds.Union(needed.kinds), namespaces: inv.scope.namespaces.Union(needed.namespaces)}
}

// write stores a scope in the parent, unless that has it already.
func (inv *inventory) write(ctx context.Context, s scope) error {
	s.namespaces.Delete(inv.Namespace) // The convention implies the parent's own.
	if maps.Equal(s.kinds, inv.scope.kinds) && maps.Equal(s.namespaces, inv.scope.namespaces) {
		return nil
	}
	if err := inv.client(inv.parentWith(s)).Apply(ctx, object.ApplyOptions{}); err != nil {
		return err
	}
	inv.scope = s
	return nil
}

func (inv *inventory) parentWith(s scope) []byte {
	parent, _ := json.Marshal(&corev1.ConfigMap{ // Strings always encode.
		TypeMeta: metav1.TypeMeta{APIVersion: kube.ConfigMaps.Kind.Version, Kind: kube.ConfigMaps.Kind.Kind},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: inv.Namespace, Name: inv.Name, Labels: map[string]string{applySetIDLabel: inv.ID},
			Annotations: map[string]string{
				toolingAnnotation:    tooling,
				kindsAnnotation:      strings.Join(sets.List(s.kinds), ","),
				namespacesAnnotation: strings.Join(sets.List(s.namespaces), ","),
			},
		},
	})
	return parent
}

// client addresses the parent. body may be nil for a read.
func (inv *inventory) client(body []byte) object.Client {
	endpoint := kube.Endpoint{Resource: kube.ConfigMaps.GroupVersionResource(), Namespaced: true}
	return object.At(inv.connection, endpoint, parentOf(inv.Inventory, body))
}

func parentOf(id desired.Inventory, body []byte) *manifest.Object {
	return &manifest.Object{Kind: kube.ConfigMaps.Kind, Namespace: id.Namespace, Name: id.Name, JSON: body}
}
