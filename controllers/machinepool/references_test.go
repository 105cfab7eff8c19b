package machinepool

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/kube"
)

func TestCopyProviderIDList(t *testing.T) {
	tests := []struct {
		name  string
		infra string
		want  []string
	}{
		{name: "ready", infra: `{"spec":{"providerIDList":["new"]},"status":{"ready":true}}`, want: []string{"new"}},
		{name: "not ready", infra: `{"spec":{"providerIDList":["new"]}}`, want: []string{"old"}},
		{name: "empty list with replicas", infra: `{"status":{"ready":true,"replicas":2}}`, want: []string{"old"}},
		{name: "empty list, and replicas were reported before", infra: `{"status":{"ready":true}}`, want: []string{"old"}},
		{name: "an empty providerID", infra: `{"spec":{"providerIDList":["new",""]},"status":{"ready":true}}`, want: []string{"old"}},
		{name: "scaled to zero", infra: `{"status":{"ready":true,"replicas":0}}`, want: nil},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			pool := newPool("pool", "old")
			pool.Status.Replicas = new(int32(1))
			copyProviderFields(pool, resolvedRef{}, resolvedFrom(t, test.infra))
			if !slices.Equal(pool.Spec.ProviderIDList, test.want) {
				t.Errorf("got %q, want %q", pool.Spec.ProviderIDList, test.want)
			}
		})
	}
}

func TestExplainUnreadable(t *testing.T) {
	tests := []struct {
		name       string
		err        error
		wantReason string
		// wantMayExist makes a deletion wait.
		wantMayExist bool
	}{
		{name: "no CRD", err: kube.ErrNotInstalled, wantReason: "CRDNotInstalled"},
		{name: "no permission", err: apierrors.NewForbidden(schema.GroupResource{}, "", nil), wantReason: "Forbidden", wantMayExist: true},
		{name: "no contract label", err: errors.New("no label"), wantReason: "CRDNotUsable", wantMayExist: true},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			kind := schema.GroupKind{Group: "example.com", Kind: "Pool"}
			reason, message := explainUnreadable(kind, fmt.Errorf("%s cannot be read: %w", kind, test.err))
			if reason != test.wantReason || !strings.Contains(message, kind.String()) {
				t.Errorf("got %s: %s, want the reason %s and the kind", reason, message, test.wantReason)
			}
			if got := (resolvedRef{reason: reason}).unreadable(); got != test.wantMayExist {
				t.Errorf("unreadable is %v", got)
			}
		})
	}
}
