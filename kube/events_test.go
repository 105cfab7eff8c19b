package kube

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
)

func TestEachStepKeepsItsEventWhileWarningsAreLimited(t *testing.T) {
	const steps = 100
	correlator := record.NewEventCorrelatorWithOptions(eventCorrelation)
	sentUnchanged := map[string]int{}
	for step := range steps {
		for _, eventType := range []string{corev1.EventTypeNormal, corev1.EventTypeWarning} {
			message := fmt.Sprint("step ", step)
			result, err := correlator.EventCorrelate(&corev1.Event{Type: eventType, Reason: "Scale", Message: message})
			if err != nil {
				t.Fatal(err)
			}
			if !result.Skip && result.Event.Message == message {
				sentUnchanged[eventType]++
			}
		}
	}
	if sentUnchanged[corev1.EventTypeNormal] != steps || sentUnchanged[corev1.EventTypeWarning] > 25 {
		t.Errorf("of %d Events of each type, these were sent unchanged: %v", steps, sentUnchanged)
	}
}
