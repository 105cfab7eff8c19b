package fleet

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// listOrWatch serves informers. Stock starts one for Nodes, and one for most
// kinds that it applies.
func (c *Cluster) listOrWatch(w responder, r *http.Request, t target) error {
	var options metav1.ListOptions
	query := r.URL.Query()
	if err := metav1.Convert_url_Values_To_v1_ListOptions(&query, &options, nil); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	selector, err := labels.Parse(options.LabelSelector)
	if err != nil || options.Watch && !selector.Empty() || options.FieldSelector != "" {
		return apierrors.NewBadRequest("a simulated cluster reads only the label selector of a list")
	}
	if options.Watch {
		return c.watch(r.Context(), w, t, options)
	}

	now := c.collection(t)
	list := &metav1.List{
		TypeMeta: metav1.TypeMeta{APIVersion: t.kind.GroupVersion().String(), Kind: t.kind.Kind + "List"},
		ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(now.revision)},
	}
	for _, object := range now.objects {
		var metadata metav1.PartialObjectMetadata
		if selector.Empty() || object.Decode(&metadata) == nil && selector.Matches(labels.Set(metadata.Labels)) {
			list.Items = append(list.Items, runtime.RawExtension{Raw: object.Body})
		}
	}
	return respond(w, list)
}

func (c *Cluster) collection(t target) snapshot {
	now := c.store.snapshot(t.Resource)
	if t.Namespace != "" {
		now.objects = slices.DeleteFunc(now.objects, func(o Object) bool { return o.Namespace != t.Namespace })
	}
	return now
}

// watch streams the difference between successive snapshots. There is no
// history, so a watch can resume only from the current revision.
func (c *Cluster) watch(ctx context.Context, w responder, t target, options metav1.ListOptions) error {
	now := c.collection(t)
	var events []metav1.WatchEvent
	switch {
	case options.SendInitialEvents != nil && *options.SendInitialEvents:
		bookmark, err := json.Marshal(metav1.PartialObjectMetadata{
			TypeMeta: metav1.TypeMeta{APIVersion: t.kind.GroupVersion().String(), Kind: t.kind.Kind},
			ObjectMeta: metav1.ObjectMeta{
				ResourceVersion: strconv.Itoa(now.revision),
				Annotations:     map[string]string{metav1.InitialEventsAnnotationKey: "true"},
			},
		})
		if err != nil {
			return err
		}
		events = append(difference(nil, now.objects), event(watch.Bookmark, bookmark))
	case options.ResourceVersion == "" || options.ResourceVersion == "0":
		events = difference(nil, now.objects)
	case options.ResourceVersion != strconv.Itoa(now.revision):
		return apierrors.NewResourceExpired("too old resource version")
	}

	w.start(http.StatusOK)
	for w.stream(events) && await(ctx, now.outdated) {
		before := now
		now = c.collection(t)
		events = difference(before.objects, now.objects)
	}
	return nil
}

// stream reports whether the client is still there.
func (w responder) stream(events []metav1.WatchEvent) bool {
	encoder := json.NewEncoder(w.writer)
	for _, e := range events {
		if encoder.Encode(e) != nil {
			return false
		}
	}
	return http.NewResponseController(w.writer).Flush() == nil
}

func difference(before, after []Object) []metav1.WatchEvent {
	find := func(objects []Object, wanted Object) int {
		return slices.IndexFunc(objects, func(o Object) bool { return o.UID == wanted.UID })
	}
	var events []metav1.WatchEvent
	for _, object := range before {
		if find(after, object) < 0 {
			events = append(events, event(watch.Deleted, object.Body))
		}
	}
	for _, object := range after {
		switch i := find(before, object); {
		case i < 0:
			events = append(events, event(watch.Added, object.Body))
		case before[i].revision != object.revision:
			events = append(events, event(watch.Modified, object.Body))
		}
	}
	return events
}

func event(eventType watch.EventType, body []byte) metav1.WatchEvent {
	return metav1.WatchEvent{Type: string(eventType), Object: runtime.RawExtension{Raw: body}}
}
