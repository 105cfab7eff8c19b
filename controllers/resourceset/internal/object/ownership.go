package object

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/tether/tether/kube"
)

// StockFieldManager is the name that API servers derive from the binary of stock
// Cluster API. Most controllers that are built with Kubebuilder have it too.
const StockFieldManager = "manager"

// updateFieldManager signs the updates that stand in for an apply. It keeps
// them apart from what an ApplyOnce set created, which may have to stay.
const updateFieldManager = kube.FieldManager + "-update"

// A reassignment is an object's managed fields as they should be.
type reassignment struct {
	entries []metav1.ManagedFieldsEntry
	// changed is set if the entries differ from the object's, and gained if
	// tether's apply has come to own a field that its last manifest did not name.
	changed, gained bool
}

// reassign gives tether's apply the fields that earlier deliveries of the object
// own. Server-side apply removes a dropped field only if nobody else owns it.
func (a applier) reassign(live *metav1.ObjectMeta) (reassignment, error) {
	if a.injected == nil && !slices.ContainsFunc(live.ManagedFields, a.mayTakeFrom) {
		return reassignment{entries: live.ManagedFields}, nil
	}
	applied, err := fieldsOf(live.ManagedFields, isTethersApply)
	if err != nil {
		return reassignment{}, err
	}
	injected := a.injected
	if injected == nil {
		injected = fieldpath.NewSet()
	}

	var result reassignment
	ours := applied.Difference(injected)
	for _, entry := range live.ManagedFields {
		if !a.mayTakeFrom(entry) {
			result.entries = append(result.entries, entry)
			continue
		}
		owned, err := parseFields(entry)
		if err != nil {
			return reassignment{}, err
		}
		taken := a.fieldsToTake(live, entry, owned, applied).Difference(injected)
		ours = ours.Union(taken)
		left := owned.Difference(taken)
		result.changed = result.changed || !left.Equals(owned)
		if left.Empty() {
			continue
		}
		entry.FieldsV1, err = formatFields(left)
		if err != nil {
			return reassignment{}, err
		}
		result.entries = append(result.entries, entry)
	}
	if ours.Equals(applied) {
		return result, nil
	}
	result.changed = true
	result.gained = !ours.Difference(withParents(applied)).Empty()
	result.entries, err = a.withAppliedFields(result.entries, ours)
	return result, err
}

// mayTakeFrom reports whether an entry may stem from a delivery of the object.
func (a applier) mayTakeFrom(entry metav1.ManagedFieldsEntry) bool {
	if entry.Operation != metav1.ManagedFieldsOperationUpdate || entry.Subresource != "" {
		return false
	}
	mayHaveCreated := entry.Manager == kube.FieldManager || entry.Manager == StockFieldManager
	return entry.Manager == updateFieldManager || mayHaveCreated && !a.options.KeepCreated
}

// fieldsToTake returns the part of an entry's fields that is not a controller's.
func (a applier) fieldsToTake(live *metav1.ObjectMeta, entry metav1.ManagedFieldsEntry, owned, applied *fieldpath.Set) *fieldpath.Set {
	if entry.Manager != StockFieldManager || a.options.WrittenByStock {
		return owned
	}
	// No record says that stock wrote this entry. It may still have, for a set of another name.
	rule, hasRule := creationRules[a.client.object.Kind.GroupKind()]
	onlyPatchesTheObject := len(live.OwnerReferences) > 0 || hasRule && !rule.isComplete(a.body)
	if onlyPatchesTheObject {
		// Even a shared field has to stay: dropping a patch of a container must not remove the container.
		return fieldpath.NewSet()
	}
	shared := owned.Intersection(withParents(applied))
	// A manager that goes on writing after this set's first delivery is a controller.
	mayBeStock := a.options.First || isUnchangedSinceCreation(live, entry)
	if hasRule && mayBeStock && rule.wasCreatedBy(owned) {
		return shared.Union(rule.declared(owned))
	}
	return shared
}

func isUnchangedSinceCreation(live *metav1.ObjectMeta, entry metav1.ManagedFieldsEntry) bool {
	// The server takes the entry's time just before the object's, and both are in whole seconds.
	return entry.Time != nil && entry.Time.Sub(live.CreationTimestamp.Time) < time.Second
}

// withAppliedFields sets the fields of tether's apply, and adds the entry if it is missing.
func (a applier) withAppliedFields(entries []metav1.ManagedFieldsEntry, fields *fieldpath.Set) (_ []metav1.ManagedFieldsEntry, err error) {
	at := slices.IndexFunc(entries, isTethersApply)
	if at < 0 {
		at = len(entries)
		entries = append(entries, metav1.ManagedFieldsEntry{
			Manager:    kube.FieldManager,
			Operation:  metav1.ManagedFieldsOperationApply,
			APIVersion: a.client.object.Kind.GroupVersion().String(),
			Time:       new(metav1.Now()),
			FieldsType: "FieldsV1",
		})
	}
	entries[at].FieldsV1, err = formatFields(fields)
	return entries, err
}

func isTethersApply(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == kube.FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
}

// withParents adds the maps that hold the fields. A create owns those as well,
// and would keep them behind, empty, when their last field is dropped.
func withParents(fields *fieldpath.Set) *fieldpath.Set {
	all := fieldpath.NewSet()
	for path := range fields.All() {
		for length := 1; length <= len(path); length++ {
			all.Insert(path[:length])
		}
	}
	return all
}

// fieldsOf is the union of the fields of some entries.
func fieldsOf(entries []metav1.ManagedFieldsEntry, include func(metav1.ManagedFieldsEntry) bool) (*fieldpath.Set, error) {
	all := fieldpath.NewSet()
	for _, entry := range entries {
		if !include(entry) {
			continue
		}
		fields, err := parseFields(entry)
		if err != nil {
			return nil, err
		}
		all = all.Union(fields)
	}
	return all, nil
}

func parseFields(entry metav1.ManagedFieldsEntry) (*fieldpath.Set, error) {
	fields := fieldpath.NewSet()
	if entry.FieldsV1 != nil && fields.FromJSON(entry.FieldsV1.GetRawReader()) != nil {
		return nil, ErrBadReply
	}
	return fields, nil
}

func formatFields(fields *fieldpath.Set) (*metav1.FieldsV1, error) {
	text, err := fields.ToJSON()
	if err != nil {
		return nil, ErrBadReply
	}
	return metav1.NewFieldsV1(string(text)), nil
}
