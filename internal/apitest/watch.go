package apitest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

type event struct {
	key    objectKey
	Type   watch.EventType `json:"type"`
	Object *object         `json:"object"`
}

func (s *Server) watch(ctx context.Context, w http.ResponseWriter, request Request, typeMeta metav1.TypeMeta) {
	defer context.AfterFunc(ctx, func() { s.update(func() {}) })()
	encoder := json.NewEncoder(w)
	s.mu.Lock()
	defer s.mu.Unlock()

	// next is the index in the history of the first event that is still to be sent.
	version, _ := strconv.Atoi(request.Query.Get("resourceVersion"))
	next := max(version-1, 0)
	if request.Query.Get("sendInitialEvents") == "true" {
		for _, o := range s.selected(request, typeMeta) {
			_ = encoder.Encode(event{Type: watch.Added, Object: o})
		}
		_ = encoder.Encode(event{Type: watch.Bookmark, Object: &object{TypeMeta: typeMeta, ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: s.resourceVersion(), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}}})
		next = len(s.history)
	}

	cuts, restores := s.cuts, s.restores
	for expiries := s.expiries; ctx.Err() == nil && s.cuts == cuts; s.changed.Wait() {
		if s.expiries > expiries {
			status, _ := json.Marshal(statusFor(http.StatusGone))
			fmt.Fprintf(w, `{"type":"ERROR","object":%s}`, status)
			return
		}
		for ; next < len(s.history) && !s.holding && s.restores == restores; next++ {
			if e := s.history[next]; request.selects(e.key, e.Object) {
				_ = encoder.Encode(event{Type: e.Type, Object: e.Object.as(typeMeta)})
			}
		}
		_ = http.NewResponseController(w).Flush()
	}
}
