package machinepool

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/caches"
)

// The limits are repeated here as numbers, from the CRD, so that a wrong constant fails the test.
func TestTheStatusFitsTheCRDWhateverOtherProgramsReport(t *testing.T) {
	huge := strings.Repeat("é", 40_000)
	object := fmt.Sprintf(`{"status":{"ready":true,"replicas":1,"failureReason":%[1]q,"failureMessage":%[1]q,
		"conditions":[{"type":"Ready","status":%[1]q,"severity":%[1]q,"reason":%[1]q,"message":%[1]q}]}}`, huge)
	nodes := &poolNodes{}
	for i := range 10_001 {
		node := newNode(fmt.Sprint(i), "id")
		node.Status.NodeInfo.KubeletVersion = fmt.Sprint(i%101, huge[:600])
		nodes.current = append(nodes.current, node)
	}
	pool := newPool("pool", "id")

	setStatus(pool, observedState{config: resolvedFrom(t, object), infra: resolvedFrom(t, object), nodes: nodes}, now)

	expectFits := func(field, text string, limit int) {
		t.Helper()
		if length := utf8.RuneCountInString(text); length > limit || !utf8.ValidString(text) {
			t.Errorf("%s has %d characters, and may have %d valid ones", field, length, limit)
		}
	}
	deprecated := pool.Status.Deprecated.V1Beta1
	expectFits("failureMessage", *deprecated.FailureMessage, 10240)
	for _, c := range deprecated.Conditions {
		expectFits("a deprecated message", c.Message, 10240)
		expectFits("a deprecated reason", c.Reason, 256)
		expectFits("a deprecated severity", string(c.Severity), 32)
		if !slices.Contains([]corev1.ConditionStatus{"True", "False", "Unknown"}, c.Status) {
			t.Errorf("the deprecated condition %s has an invalid status", c.Type)
		}
	}
	for _, c := range pool.Status.Conditions {
		expectFits("a message", c.Message, 32768)
	}
	for _, v := range pool.Status.Versions {
		expectFits("a version", v.Version, 256)
	}
	if len(pool.Status.Versions) != 100 || len(pool.Status.NodeRefs) != 10_000 {
		t.Errorf("got %d versions and %d nodeRefs", len(pool.Status.Versions), len(pool.Status.NodeRefs))
	}
}

func TestInvalidField(t *testing.T) {
	tests := []struct {
		name        string
		secretName  string
		providerIDs []string
		wantField   string
	}{
		{name: "at the limits", secretName: strings.Repeat("a", 253), providerIDs: slices.Repeat([]string{strings.Repeat("a", 512)}, 10_000)},
		{name: "long Secret name", secretName: strings.Repeat("a", 254), wantField: "status.dataSecretName"},
		{name: "long list", providerIDs: slices.Repeat([]string{"a"}, 10_001), wantField: "spec.providerIDList"},
		{name: "long providerID", providerIDs: []string{strings.Repeat("a", 513)}, wantField: "spec.providerIDList[0]"},
		{name: "empty providerID", providerIDs: []string{"a", ""}, wantField: "spec.providerIDList[1]"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			object := &caches.ProviderObject{}
			object.Status.DataSecretName = test.secretName
			object.Spec.ProviderIDList = test.providerIDs
			if field, _, _ := strings.Cut(invalidField(object), " "); field != test.wantField {
				t.Errorf("got %q, want %q", field, test.wantField)
			}
		})
	}
}

func TestAMachineTakesOnlyAValidVersionFromItsNode(t *testing.T) {
	tests := []struct{ name, kubelet, want string }{
		{name: "valid", kubelet: "v1.34.1-eks-113cf36", want: "v1.34.1-eks-113cf36"},
		{name: "not reported", kubelet: "", want: "v1.33.0"},
		{name: "not a version", kubelet: "latest", want: "v1.33.0"},
		{name: "too long", kubelet: "v1.34.1-" + strings.Repeat("a", 256), want: "v1.33.0"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			existing := &caches.Machine{}
			existing.Spec = clusterv1.MachineSpec{Version: "v1.33.0"}
			node := newNode("node", "id")
			node.Status.NodeInfo.KubeletVersion = test.kubelet
			if got := desiredMachine(newPool("pool"), infraMachineRef, existing, node).Spec.Version; got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
