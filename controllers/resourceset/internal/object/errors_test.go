package object

import "testing"

func TestSaysImmutable(t *testing.T) {
	for _, test := range []struct {
		name, message string
		want          bool
	}{
		{name: "a selector", message: `Deployment.apps "a" is invalid: spec.selector: Invalid value: {"matchLabels":{"a":"b"}}: field is immutable`, want: true},
		{name: "an address", message: `Service "a" is invalid: spec.clusterIPs[0]: Invalid value: ["10.0.0.1"]: may not change once set`, want: true},
		{name: "one of two causes", message: `Secret "a" is invalid: [type: Invalid value: "a\"b": field is immutable, data[a]: Required value]`, want: true},
		{name: "a StatefulSet", message: `spec: Forbidden: updates to statefulset spec for fields other than 'replicas' are forbidden`, want: true},
		{name: "a CRD's rule", message: `Dial.example.com "a" is invalid: spec.size: Invalid value: 2: failed rule: self == oldSelf`, want: true},
		{name: "the object's name", message: `Deployment.apps "immutable" is invalid: spec.strategy.rollingUpdate: Forbidden: may not be specified`},
		{name: "a value", message: `Dial.example.com "a" is invalid: spec.mode: Invalid value: "say \"cannot change\"": too long`},
		{name: "a map key", message: `Dial.example.com "a" is invalid: spec.sizes[immutable]: Invalid value: 2: must be odd`},
	} {
		t.Run(test.name, func(t *testing.T) {
			if got := saysImmutable(test.message); got != test.want {
				t.Errorf("got %t", got)
			}
		})
	}
}
