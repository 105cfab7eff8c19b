package fleet

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
)

const (
	namespaces = "namespaces"
	crds       = "customresourcedefinitions.apiextensions.k8s.io"
)

var kubernetesService = Key{"services", metav1.NamespaceDefault, "kubernetes"}

// Key names an object. Namespace is empty for cluster-scoped ones.
type Key struct {
	Resource, Namespace, Name string
}

func (k Key) groupResource() schema.GroupResource { return schema.ParseGroupResource(k.Resource) }

func (k Key) notFound() error { return apierrors.NewNotFound(k.groupResource(), k.Name) }

// Object is a stored object.
type Object struct {
	Key
	UID types.UID
	// Body is shared, and must not be modified.
	Body             json.RawMessage
	Created, Written time.Time

	revision int
	// defines is what a CRD adds to discovery.
	defines []kind
}

// Decode reads the object into a value of its Go type.
func (o Object) Decode(into metav1.Object) error { return json.Unmarshal(o.Body, into) }

// store is a cluster's etcd.
type store struct {
	mu       sync.Mutex
	objects  map[Key]Object
	revision int
	// changed is closed and replaced at each revision.
	changed chan struct{}
}

func newStore() *store {
	s := &store{changed: make(chan struct{})}
	s.reset()
	return s
}

func (s *store) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects = map[Key]Object{}
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic} {
		s.seed(Key{namespaces, "", name}, "Namespace")
	}
	s.seed(kubernetesService, "Service")
}

func (s *store) provideService() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seed(kubernetesService, "Service")
}

func (s *store) clearIdentity() {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := Key{namespaces, "", metav1.NamespaceSystem}
	// A write keeps the UID of the object that it replaces.
	s.objects[key] = Object{Key: key, Created: s.objects[key].Created}
	s.seed(key, "Namespace")
}

func (s *store) seed(key Key, kind string) {
	content := &unstructured.Unstructured{}
	content.SetGroupVersionKind(schema.GroupVersionKind{Version: "v1", Kind: kind})
	content.SetName(key.Name)
	if _, err := s.put(key, content, false); err != nil {
		panic(err) // The content is fixed, so this is a bug.
	}
}

func (s *store) get(key Key) (Object, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	object, found := s.objects[key]
	return object, found
}

// snapshot is the objects of one resource at one revision.
type snapshot struct {
	objects  []Object
	revision int
	outdated <-chan struct{}
}

func (s *store) snapshot(resource string) snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	var objects []Object
	for key, object := range s.objects {
		if key.Resource == resource {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, func(a, b Object) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return snapshot{objects: objects, revision: s.revision, outdated: s.changed}
}

// An edit returns an object's next content. current is nil if there is none yet.
type edit func(current json.RawMessage) (*unstructured.Unstructured, error)

// write stores the result of an edit, atomically. A dry run only returns that result.
func (s *store) write(key Key, dryRun bool, next edit) (object Object, created bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()

	if namespace := (Key{namespaces, "", key.Namespace}); key.Namespace != "" {
		if _, found := s.objects[namespace]; !found {
			return Object{}, false, namespace.notFound()
		}
	}
	current, exists := s.objects[key]
	content, err := next(current.Body)
	if err != nil {
		return Object{}, false, err
	}
	if version := content.GetResourceVersion(); exists && version != "" && version != strconv.Itoa(current.revision) {
		return Object{}, false, apierrors.NewConflict(key.groupResource(), key.Name, errors.New("the object has been modified"))
	}
	object, err = s.put(key, content, dryRun)
	return object, !exists, err
}

// put fills in what a server owns, and stores the object unless this is a dry run.
// The caller holds the lock.
func (s *store) put(key Key, content *unstructured.Unstructured, dryRun bool) (object Object, err error) {
	now := time.Now()
	object, exists := s.objects[key]
	if !exists {
		object = Object{Key: key, UID: uuid.NewUUID(), Created: now}
	}
	if !dryRun {
		object.Written = now
		object.revision = s.revision + 1
	}

	content.SetNamespace(key.Namespace)
	content.SetUID(object.UID)
	content.SetCreationTimestamp(metav1.NewTime(object.Created))
	content.SetResourceVersion(strconv.Itoa(object.revision))
	if key.Resource == crds {
		if object.defines, err = establish(content); err != nil {
			return Object{}, apierrors.NewBadRequest(err.Error())
		}
	}
	if object.Body, err = content.MarshalJSON(); err != nil {
		return Object{}, err
	}
	if !dryRun {
		s.objects[key] = object
		s.advance()
	}
	return object, nil
}

func (s *store) remove(key Key) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, found := s.objects[key]
	if found {
		delete(s.objects, key)
		s.advance()
	}
	return found
}

func (s *store) advance() {
	s.revision++
	close(s.changed)
	s.changed = make(chan struct{})
}
