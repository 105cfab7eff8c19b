package e2e

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// eventReasons lists the distinct reasons that a component has given.
func (w *world) eventReasons(component string) (reasons []string) {
	for _, event := range w.events() {
		if event.Source.Component == component && event.Type == "Normal" {
			reasons = append(reasons, event.Reason)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(reasons)))
}

func (w *world) events() []corev1.Event {
	w.Helper()
	events, err := w.client.CoreV1().Events(w.namespace).List(w.ctx, metav1.ListOptions{})
	w.must(err)
	return events.Items
}

func (w *world) awaitEvent(eventType, reason string, parts ...string) {
	w.Helper()
	w.eventually(func() error {
		var seen []string
		for _, event := range w.events() {
			if event.Type == eventType && event.Reason == reason && mentions(event.Message, parts...) == nil {
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Message)
		}
		return fmt.Errorf("no %s Event %s with %q among %q", eventType, reason, parts, seen)
	})
}
