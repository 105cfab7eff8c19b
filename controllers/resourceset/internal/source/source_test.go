package source

import (
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

const pod = "{apiVersion: v1, kind: Pod, metadata: {name: a}}"

func TestWhatIsWrongWithASource(t *testing.T) {
	secret := func(secretType corev1.SecretType, text string) *Source {
		return FromSecret(&corev1.Secret{Type: secretType, Data: map[string][]byte{"key": []byte(text)}})
	}
	for _, test := range []struct {
		name      string
		source    *Source
		want      problem.Cause
		wantEmpty bool
	}{
		{name: "a ConfigMap", source: FromConfigMap(&corev1.ConfigMap{Data: map[string]string{"key": pod}})},
		{name: "no data", source: FromConfigMap(&corev1.ConfigMap{}), want: problem.SourceInvalid, wantEmpty: true},
		{name: "binary data", source: FromConfigMap(&corev1.ConfigMap{BinaryData: map[string][]byte{"key": []byte(pod)}}), want: problem.SourceInvalid},
		{name: "a Secret", source: secret(addonsv1.ClusterResourceSetSecretType, pod)},
		{name: "a Secret of another type", source: secret(corev1.SecretTypeOpaque, pod), want: problem.WrongSecretType},
		{name: "a Secret that does not parse", source: secret(addonsv1.ClusterResourceSetSecretType, "a: *hunter2"), want: problem.SourceInvalid},
	} {
		got := test.source
		if got.Problem.Cause != test.want || got.Empty != test.wantEmpty || got.IsValid() != (len(got.Bundle.Objects) == 1) {
			t.Errorf("%s: got %+v", test.name, got)
		}
		if strings.Contains(got.Problem.Message, "hunter2") {
			t.Errorf("%s: the message quotes the Secret: %s", test.name, got.Problem.Message)
		}
	}
}

func TestSourcesWithTheSameDataShareOneParse(t *testing.T) {
	a := FromValues(addonsv1.ResourceRef{Kind: ConfigMapKind, Name: "a"}, map[string][]byte{"key": []byte(pod)})
	runtime.GC()
	b := FromValues(addonsv1.ResourceRef{Kind: SecretKind, Name: "b"}, map[string][]byte{"key": []byte(pod)})
	if &a.Bundle.Objects[0] != &b.Bundle.Objects[0] {
		t.Error("the same data was parsed twice")
	}
}

// Stock's hash runs the values together.
func TestSourcesWithTheSameHashMayDiffer(t *testing.T) {
	ref := addonsv1.ResourceRef{Kind: ConfigMapKind, Name: "a"}
	commentedOut := FromValues(ref, map[string][]byte{"a": []byte("# " + pod)})
	split := FromValues(ref, map[string][]byte{"a": []byte("# "), "b": []byte(pod)})
	if commentedOut.Hash != split.Hash || commentedOut.Equal(split) || len(split.Bundle.Objects) != 1 {
		t.Errorf("got %+v and %+v", commentedOut, split)
	}
}

func TestOnlyAManagersOwnReferenceIsRemoved(t *testing.T) {
	set := ownerref.Of(&addonsv1.ClusterResourceSet{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "set", UID: "set-uid"}}, kube.ResourceSets.Kind)
	for _, test := range []struct {
		name    string
		writer  string
		options []ownerref.Option
		removed bool
	}{
		{name: "tether's", writer: "tether", removed: true},
		{name: "stock's", writer: "manager", removed: true},
		{name: "a person's", writer: "kubectl-edit"},
		{name: "another controller's", writer: "manager", options: []ownerref.Option{ownerref.BlockOwnerDeletion(true)}},
	} {
		metadata := &metav1.ObjectMeta{Namespace: "fleet", ManagedFields: []metav1.ManagedFieldsEntry{{
			Manager: test.writer, FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{"f:ownerReferences":{"k:{\"uid\":\"set-uid\"}":{}}}}`),
		}}}
		if _, err := ownerref.SetOwner(metadata, set, test.options...); err != nil {
			t.Fatal(err)
		}
		if changed := Disown(nil, metadata, set); changed != test.removed || ownerref.Has(metadata, set) == test.removed {
			t.Errorf("%s: left %v", test.name, metadata.OwnerReferences)
		}
	}
}
