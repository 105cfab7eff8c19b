package apitest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

type objectKey struct{ resource, namespace, name string }

// An object is never changed once it is stored.
type object struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec,omitempty"`
	Status            json.RawMessage `json:"status,omitempty"`
	Data              json.RawMessage `json:"data,omitempty"`
}

func (o *object) as(typeMeta metav1.TypeMeta) *object {
	typed := *o
	typed.TypeMeta = typeMeta
	return &typed
}

func (s *Server) encode(o *object, typeMeta metav1.TypeMeta) []byte {
	body, err := json.Marshal(o.as(typeMeta))
	s.check(err)
	return body
}

func (s *Server) check(err error) {
	if err != nil {
		s.t.Error("apitest:", err)
	}
}

// handle answers everything but a watch. A nil body with 200 stands for a Status.
func (s *Server) handle(request Request, r *http.Request, typeMeta metav1.TypeMeta) (reply []byte, code int) {
	body, err := io.ReadAll(r.Body)
	s.check(err)
	s.mu.Lock()
	defer s.mu.Unlock()

	key := objectKey{request.Resource, request.Namespace, request.Name}
	stored := s.objects[key]
	var result *object
	switch {
	case request.Method == http.MethodPost:
		result, code = s.create(key, body)
	case request.Name == "":
		return s.list(request, typeMeta), http.StatusOK
	case stored == nil:
		code = http.StatusNotFound
	case request.Method == http.MethodPatch:
		result, code = s.patch(key, stored, body)
	case request.Method == http.MethodDelete:
		result, code = s.delete(key, stored, body)
	default:
		result, code = stored, http.StatusOK
	}
	if result == nil {
		return nil, code
	}
	return s.encode(result, typeMeta), code
}

func (s *Server) create(key objectKey, body []byte) (*object, int) {
	var created object
	s.check(json.Unmarshal(body, &created))
	key.name = created.Name
	if s.objects[key] != nil {
		return nil, http.StatusConflict
	}
	created.UID = types.UID(fmt.Sprint("uid-", len(s.history)))
	created.Generation = 1
	return s.store(key, watch.Added, created), http.StatusOK
}

func (s *Server) patch(key objectKey, stored *object, patch []byte) (*object, int) {
	merged, err := jsonpatch.MergePatch(s.encode(stored, metav1.TypeMeta{}), patch)
	s.check(err)
	var patched object
	s.check(json.Unmarshal(merged, &patched))
	if patched.ResourceVersion != stored.ResourceVersion {
		return nil, http.StatusConflict
	}
	if stored.Spec != nil && !jsonpatch.Equal(stored.Spec, patched.Spec) {
		patched.Generation++
	}
	if patched.DeletionTimestamp != nil && len(patched.Finalizers) == 0 {
		// Like a real server, this replies with a version that was never stored.
		s.store(key, watch.Deleted, *stored)
		return &patched, http.StatusOK
	}
	return s.store(key, watch.Modified, patched), http.StatusOK
}

func (s *Server) delete(key objectKey, stored *object, body []byte) (*object, int) {
	var options metav1.DeleteOptions
	s.check(json.Unmarshal(body, &options))
	if want := options.Preconditions; want != nil && (*want.UID != stored.UID || *want.ResourceVersion != stored.ResourceVersion) {
		return nil, http.StatusConflict
	}
	if len(stored.Finalizers) == 0 {
		s.store(key, watch.Deleted, *stored)
		return nil, http.StatusOK
	}
	terminating := *stored
	terminating.DeletionTimestamp = new(metav1.Now())
	terminating.Generation++
	return s.store(key, watch.Modified, terminating), http.StatusOK
}

// resourceVersion is that of the last change. An empty server is at 1.
func (s *Server) resourceVersion() string { return strconv.Itoa(len(s.history) + 1) }

func (s *Server) store(key objectKey, change watch.EventType, o object) *object {
	s.history = append(s.history, event{key: key, Type: change, Object: &o})
	o.ResourceVersion = s.resourceVersion()
	if change == watch.Deleted {
		delete(s.objects, key)
	} else {
		s.objects[key] = &o
	}
	s.changed.Broadcast()
	return &o
}

func (r Request) selects(key objectKey, o *object) bool {
	selector, err := labels.Parse(r.Query.Get("labelSelector"))
	return err == nil && key.resource == r.Resource && (r.Namespace == "" || key.namespace == r.Namespace) && selector.Matches(labels.Set(o.Labels))
}

func (s *Server) selected(request Request, typeMeta metav1.TypeMeta) (objects []*object) {
	byName := func(a, b objectKey) int { return cmp.Compare(a.namespace+"/"+a.name, b.namespace+"/"+b.name) }
	for _, key := range slices.SortedFunc(maps.Keys(s.objects), byName) {
		if request.selects(key, s.objects[key]) {
			objects = append(objects, s.objects[key].as(typeMeta))
		}
	}
	return objects
}

func (s *Server) list(request Request, typeMeta metav1.TypeMeta) []byte {
	var list struct {
		metav1.TypeMeta `json:",inline"`
		metav1.ListMeta `json:"metadata"`
		Items           []*object `json:"items"`
	}
	list.TypeMeta = metav1.TypeMeta{APIVersion: typeMeta.APIVersion, Kind: typeMeta.Kind + "List"}
	list.ResourceVersion = s.resourceVersion()
	offset, _ := strconv.Atoi(request.Query.Get("continue"))
	list.Items = s.selected(request, typeMeta)[offset:]

	// A real server answers resourceVersion=0 from its watch cache, and ignores the limit.
	limit, _ := strconv.Atoi(request.Query.Get("limit"))
	if limit > 0 && limit < len(list.Items) && request.Query.Get("resourceVersion") != "0" {
		list.Items = list.Items[:limit]
		list.Continue = strconv.Itoa(offset + limit)
	}
	body, err := json.Marshal(list)
	s.check(err)
	return body
}
