package resourceset

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/ownerref"
)

func TestOnlyAManagersOwnReferenceIsRemoved(t *testing.T) {
	set := asOwner(editionOf("set", applyOnce).set)
	for _, test := range []struct {
		writer  string
		options []ownerref.Option
		removed bool
	}{
		{"tether", nil, true},
		{"manager", nil, true},
		{"kubectl-edit", nil, false},
		{"manager", []ownerref.Option{ownerref.BlockOwnerDeletion(true)}, false},
	} {
		metadata := &metav1.ObjectMeta{Namespace: prod.Namespace, ManagedFields: []metav1.ManagedFieldsEntry{{
			Manager: test.writer, FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{"f:ownerReferences":{"k:{\"uid\":\"set-uid\"}":{}}}}`),
		}}}
		if _, err := ownerref.SetOwner(metadata, set, test.options...); err != nil {
			t.Fatal(err)
		}
		if changed := disown(nil, metadata, set); changed != test.removed || ownerref.Has(metadata, set) == test.removed {
			t.Errorf("%+v: left %v", test, metadata.OwnerReferences)
		}
	}
}
