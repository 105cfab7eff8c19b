package kube_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tether/tether/kube"
)

func TestContract(t *testing.T) {
	for labels, want := range map[string]string{
		`"~v1beta1":"v1alpha1"`:                       "v1beta1 at v1alpha1",
		`"~v1beta1":"v1beta10_v1beta2_v1alpha1"`:      "v1beta1 at v1beta10",
		`"~v1beta1":"v1beta10","~v1beta2":"v1alpha1"`: "v1beta2 at v1alpha1",
		`"~v1beta1":"v1beta2","~v1beta2":""`:          "v1beta1 at v1beta2",
		`"~v1beta2":"v1beta2_v1"`:                     "v1beta2 at v1beta2",
		`"~v1beta2":"v1"`:                             "serves no version that its label",
		`"~v1alpha4":"v1alpha1"`:                      "has neither the label",
	} {
		var d kube.Definition
		if err := json.Unmarshal([]byte(`{"metadata":{"labels":{`+strings.ReplaceAll(labels, "~", "cluster.x-k8s.io/")+`}},"spec":{"versions":[
			{"name":"v1"},{"name":"v1beta10","served":true},{"name":"v1alpha1","served":true},{"name":"v1beta2","served":true}]}}`), &d); err != nil {
			t.Fatal(err)
		}
		contract, err := d.Contract()
		got := contract.Name + " at " + contract.Kind.Version
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", labels, got, want)
		}
	}
}
