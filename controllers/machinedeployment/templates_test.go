package machinedeployment

import (
	"errors"
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/kube"
)

func TestOnlyAKindThatIsNotInstalledCountsAsAMissingTemplate(t *testing.T) {
	tests := []struct {
		name       string
		err        error
		wantReason string
	}{
		{name: "no CRD", err: kube.ErrNotInstalled, wantReason: reasonTemplateMissing},
		{name: "no permission", err: apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("RBAC")), wantReason: reasonTemplateForbidden},
		{name: "a failing conversion webhook", err: apierrors.NewInternalError(errors.New("webhook")), wantReason: reasonTemplateUnreadable},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			ref := newDeployment("md", 1).Spec.Template.Spec.InfrastructureRef
			got := templateKindProblem(ref, fmt.Errorf("wrapped: %w", test.err))
			if got.reason != test.wantReason {
				t.Errorf("got %+v, want the reason %s", got, test.wantReason)
			}
		})
	}
}
