package revision

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fixture"
	"github.com/tether/tether/controllers/resourceset/internal/source"
)

func TestARevisionIsReadBackWithTheSameObjects(t *testing.T) {
	const manifests = `---
apiVersion: v1
kind: Secret
metadata: {name: token}
stringData:
  cluster: <${cluster.name}> \u2028 é
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: plain}
spec:
  typed: ${cluster.endpoint.port:=1}
  quoted: "${cluster.endpoint.port:=1}"
  big: 9007199254740993
`
	src := source.FromValues(fixture.Ref("old"), map[string][]byte{"key": []byte(manifests), "blank": nil})
	original := fixture.Annotated(fixture.Reconcile("set", src), "substitute=true", "namespace=add-ons", "prune=true")
	data, err := encode(original)
	if err != nil {
		t.Fatal(err)
	}
	edited := fixture.Annotated(fixture.Reconcile("set", fixture.Source("new", "ConfigMap/a")), "prune=true")
	restored, err := Decode(&corev1.Secret{Type: SecretType, Data: data}, edited)
	if err != nil {
		t.Fatal(err)
	}

	fingerprint := func(set *desired.ResolvedSet) string {
		variant := set.For(desired.Target{Cluster: fixture.Cluster})
		if variant.HasProblems() {
			t.Fatal(variant.Problems)
		}
		state := fixture.Resolve(variant).Sets[0]
		return fmt.Sprint(set.Revision, state.Fingerprint, state.External, set.PruningHeldReason())
	}
	if got, want := fingerprint(restored), fingerprint(original); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestARevisionThatDoesNotFitIsRefused(t *testing.T) {
	noise := make([]byte, 1<<20+1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	set := fixture.Reconcile("set", fixture.Source("big", "ConfigMap/a noise="+base64.RawStdEncoding.EncodeToString(noise)))
	if _, err := encode(set); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestADamagedSecretIsNotUsed(t *testing.T) {
	set := fixture.Reconcile("set", fixture.Source("source", "ConfigMap/a"))
	data, err := encode(set)
	if err != nil {
		t.Fatal(err)
	}
	for name, secret := range map[string]*corev1.Secret{
		"another type": {Type: corev1.SecretTypeOpaque, Data: data},
		"no data":      {Type: SecretType},
		"cut short":    {Type: SecretType, Data: map[string][]byte{dataKey: data[dataKey][:len(data[dataKey])-1]}},
	} {
		if _, err := Decode(secret, set); err == nil {
			t.Errorf("%s: it was read", name)
		}
	}
}
