package machinedeployment

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/tether/tether/internal/guard"
	"github.com/tether/tether/kube"
)

// The reasons of Events that stock records too. The failures are also reasons of the Stalled condition.
const (
	reasonSuccessfulAdopt  = "SuccessfulAdopt"
	reasonSuccessfulCreate = "SuccessfulCreate"
	reasonSuccessfulScale  = "SuccessfulScale"
	reasonSuccessfulDelete = "SuccessfulDelete"

	reasonFailedAdopt  = "FailedAdopt"
	reasonFailedCreate = "FailedCreate"
	reasonFailedScale  = "FailedScale"
	reasonFailedUpdate = "FailedUpdate"
	reasonFailedDelete = "FailedDelete"
)

// tether's own reasons, of Events or of the Stalled condition.
const (
	reasonAmbiguousOwnership = "AmbiguousOwnership"
	reasonAutoscalerIgnores  = "AutoscalerIgnores"
	reasonInvalidSpec        = "InvalidSpec"
	reasonNotSupported       = "NotSupported"
	reasonTemplateForbidden  = "TemplateForbidden"
	reasonTemplateMissing    = "TemplateMissing"
	reasonTemplateUnreadable = "TemplateUnreadable"
	reasonWaitingForStock    = "WaitingForStock"
)

func (r *reconciler) recordEvent(eventType, reason, message string) {
	r.events.Record(r.md(), kube.MachineDeployments.Kind, eventType, reason, message)
}

// setWarning records an Event for a lasting problem only when it appears or its
// message changes, not on every reconcile. An empty message means that it is over.
func (r *reconciler) setWarning(reason, message string) {
	if message != "" && r.state.warnings[reason] != message {
		r.recordEvent(corev1.EventTypeWarning, reason, message)
	}
	r.state.warnings[reason] = message
}

func (r *reconciler) writeSucceeded(ctx context.Context, reason, message string) {
	klog.FromContext(ctx).Info(message)
	r.recordEvent(corev1.EventTypeNormal, reason, message)
}

// writeFailed reports err in an Event and in the status, and returns it. A
// conflict is routine and is cured by the retry, so it is not reported.
func (r *reconciler) writeFailed(reason string, err error) error {
	if !guard.IsLostRace(err) {
		message := "A write failed and will be retried: " + err.Error()
		r.recordEvent(corev1.EventTypeWarning, reason, message)
		r.status.blocker = &problem{reason: reason, message: message}
		// The write may have succeeded, and only its reply been lost.
		r.state.setsListed = false
	}
	return err
}
