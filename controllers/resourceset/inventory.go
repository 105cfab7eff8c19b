package resourceset

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// Kubernetes' ApplySet convention. This is stored data: see docs/stored-data.md.
const (
	applySetIDLabel      = "applyset.kubernetes.io/id"
	partOfLabel          = "applyset.kubernetes.io/part-of"
	toolingAnnotation    = "applyset.kubernetes.io/tooling"
	kindsAnnotation      = "applyset.kubernetes.io/contains-group-kinds"
	namespacesAnnotation = "applyset.kubernetes.io/additional-namespaces"
	tooling              = "tether/v1.0.0"
)

// An inventory is a set's ApplySet in one workload cluster: a parent ConfigMap
// that says where to look for members, which carry its id as a label.
type inventory struct {
	parent *manifest.Object
	client object.Client
	id     string
	// scope is what the parent holds now.
	scope scope
}

type scope struct{ kinds, namespaces sets.Set[string] }

// parentName goes by the set's name alone, since its UID changes in a move or a restore.
func parentName(set string) string {
	const prefix = "tether-inventory-"
	if len(prefix)+len(set) > validation.DNS1123SubdomainMaxLength {
		return fmt.Sprintf("%s%x", prefix, sha256.Sum256([]byte(set)))
	}
	return prefix + set
}

func applySetID(set string) string {
	sum := sha256.Sum256([]byte(parentName(set) + "." + metav1.NamespaceSystem + ".ConfigMap."))
	return "applyset-" + base64.RawURLEncoding.EncodeToString(sum[:]) + "-v1"
}

// asMember returns a manifest with the label of a set's inventory.
func asMember(object *manifest.Object, set string) *manifest.Object {
	member := *object
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, partOfLabel, applySetID(set))
	member.JSON, _ = jsonpatch.MergePatch(object.JSON, patch) // Both are JSON objects.
	return &member
}

func scopeOf(e *edition) scope {
	s := scope{kinds: sets.New[string](), namespaces: sets.New[string]()}
	for id := range e.objects() {
		s.add(id)
	}
	return s
}

func (s scope) add(id objectID) {
	s.kinds.Insert(id.kind.String())
	if namespace := cmp.Or(id.namespace, metav1.NamespaceSystem); namespace != metav1.NamespaceSystem {
		s.namespaces.Insert(namespace)
	}
}

func readInventory(ctx context.Context, connection *remote.Connection, set string) (*inventory, error) {
	parent := &manifest.Object{Kind: kube.ConfigMaps.Kind, Namespace: metav1.NamespaceSystem, Name: parentName(set)}
	endpoint := kube.Endpoint{Resource: corev1.SchemeGroupVersion.WithResource("configmaps"), Namespaced: true}
	inv := &inventory{id: applySetID(set), parent: parent, client: object.At(connection, endpoint, parent)}
	live, err := inv.client.Metadata(ctx)
	if apierrors.IsNotFound(err) {
		return inv, nil
	} else if err != nil {
		return nil, err
	}
	if live.Labels[applySetIDLabel] != inv.id || !strings.HasPrefix(live.Annotations[toolingAnnotation], kube.FieldManager+"/") {
		return nil, fmt.Errorf("%s exists, and is not tether's", inv.parent)
	}
	split := func(annotation string) sets.Set[string] {
		return sets.New(strings.Split(live.Annotations[annotation], ",")...).Delete("")
	}
	inv.scope = scope{kinds: split(kindsAnnotation), namespaces: split(namespacesAnnotation)}
	return inv, nil
}

// widen comes before any apply, so that a crash leaves no member that cannot be found.
func (inv *inventory) widen(ctx context.Context, by scope) error {
	return inv.write(ctx, scope{kinds: inv.scope.kinds.Union(by.kinds), namespaces: inv.scope.namespaces.Union(by.namespaces)})
}

func (inv *inventory) write(ctx context.Context, s scope) (err error) {
	if maps.Equal(s.kinds, inv.scope.kinds) && maps.Equal(s.namespaces, inv.scope.namespaces) {
		return nil
	}
	parent := inv.parent
	parent.JSON, _ = json.Marshal(&corev1.ConfigMap{ // Strings always encode.
		TypeMeta: metav1.TypeMeta{APIVersion: parent.Kind.Version, Kind: parent.Kind.Kind},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: parent.Namespace, Name: parent.Name, Labels: map[string]string{applySetIDLabel: inv.id},
			Annotations: map[string]string{
				toolingAnnotation:    tooling,
				kindsAnnotation:      strings.Join(sets.List(s.kinds), ","),
				namespacesAnnotation: strings.Join(sets.List(s.namespaces), ","),
			},
		},
	})
	if err = inv.client.Apply(ctx, object.ApplyOptions{}); err == nil {
		inv.scope = s
	}
	return err
}
