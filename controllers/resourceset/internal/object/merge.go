package object

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// A merger computes what a forced server-side apply makes of a live object. It
// needs no schema, since managed fields show how each list is keyed. It differs
// from the server in two ways: a list may have one key twice, and a field that
// nobody owns is removed if the server has refused it.
type merger struct {
	// causes are why the server refused earlier attempts.
	causes []metav1.StatusCause

	// removedDefaults counts the refused fields that were removed.
	removedDefaults int
	// blocked is set if a refused field stays because another manager owns it.
	blocked bool
}

// merge does not modify its arguments. path is where the result will be.
func (m *merger) merge(path *field.Path, live, desired any, o owners) any {
	switch desired := desired.(type) {
	case map[string]any:
		if live, ok := live.(map[string]any); ok {
			return m.mergeMap(path, live, desired, o)
		}
	case []any:
		if live, ok := live.([]any); ok {
			return m.mergeList(path, live, desired, o)
		}
	}
	return desired
}

func (m *merger) mergeMap(path *field.Path, live, desired map[string]any, o owners) map[string]any {
	merged := map[string]any{}
	for name, wanted := range desired {
		if wanted != nil || !isCollection(live[name]) {
			merged[name] = m.merge(path.Child(name), live[name], wanted, o.at(fieldpath.FieldNameElement(name)))
		}
	}
	for name, current := range live {
		if _, done := merged[name]; done {
			continue
		}
		owned := o.at(fieldpath.FieldNameElement(name))
		refused := m.isRefused(path, name)
		switch {
		case owned.theirs.isOwned():
			m.blocked = m.blocked || refused
			merged[name] = m.withoutOurs(path.Child(name), current, owned)
		case owned.ours.isOwned():
			// The manifest has dropped it.
		case refused:
			m.removedDefaults++
		case !o.isAtomic():
			merged[name] = current
		}
	}
	return merged
}

func isCollection(v any) bool {
	switch v.(type) {
	case map[string]any, []any:
		return true
	}
	return false
}

// withoutOurs removes from a value what only tether owns.
func (m *merger) withoutOurs(path *field.Path, live any, o owners) any {
	if o.ours.below.Empty() {
		return live
	}
	switch live := live.(type) {
	case map[string]any:
		return m.mergeMap(path, live, nil, o)
	case []any:
		return m.mergeList(path, live, nil, o)
	}
	return live
}

// isRefused reports whether the server has objected to a field of the map at parent.
func (m *merger) isRefused(parent *field.Path, name string) bool {
	if parent == nil {
		return false // Without its spec or metadata, it would be another object.
	}
	return slices.ContainsFunc(m.causes, func(cause metav1.StatusCause) bool {
		if saysImmutable(cause.Message) {
			return false
		}
		// Of two volume sources or probe handlers, the server names only one.
		if strings.Contains(cause.Message, "may not specify more than 1") {
			sibling, isInside := strings.CutPrefix(cause.Field, parent.String()+".")
			return isInside && !strings.Contains(sibling, ".")
		}
		return strings.HasPrefix(cause.Field+".", parent.Child(name).String()+".")
	})
}

// mergeList keeps the manifest's order. An item that only the live list has
// stays behind the item that it followed, since the order of env matters.
func (m *merger) mergeList(path *field.Path, live, desired []any, o owners) []any {
	keyOf := listKey(path, o)
	if keyOf == nil {
		return desired
	}
	desiredCount := map[string]int{}
	for _, item := range desired {
		desiredCount[keyOf(item).String()]++
	}

	const start = ""
	liveByKey := map[string][]any{}
	following := map[string][]any{}
	previous := start
	for _, item := range live {
		key := keyOf(item)
		owned := o.at(key)
		if desiredCount[key.String()] > 0 {
			previous = key.String()
			liveByKey[previous] = append(liveByKey[previous], item)
		} else if owned.theirs.self || !owned.ours.self {
			following[previous] = append(following[previous], item)
		}
	}

	merged := []any{}
	keepItemsAfter := func(key string) {
		for _, item := range following[key] {
			merged = append(merged, m.withoutOurs(path.Index(len(merged)), item, o.at(keyOf(item))))
		}
	}
	keepItemsAfter(start)
	seen := map[string]int{}
	for _, item := range desired {
		key := keyOf(item)
		id := key.String()
		// Ownership cannot tell duplicates apart, so they are replaced whole.
		if desiredCount[id] == 1 && len(liveByKey[id]) == 1 {
			item = m.merge(path.Index(len(merged)), liveByKey[id][0], item, o.at(key))
		}
		merged = append(merged, item)
		seen[id]++
		if seen[id] == desiredCount[id] {
			keepItemsAfter(id)
		}
	}
	return merged
}

// listKey returns what identifies the items of a list, or nil if the list is replaced as a whole.
func listKey(path *field.Path, o owners) func(item any) fieldpath.PathElement {
	example, found := o.ours.anyStep()
	if !found {
		example, _ = o.theirs.anyStep()
	}
	switch {
	case example.Key != nil:
		return func(item any) fieldpath.PathElement { return keyLike(*example.Key, item) }
	// A finalizer that admission added has no owner to show that the list is a set.
	case example.Value != nil, path.String() == "metadata.finalizers":
		return func(item any) fieldpath.PathElement { return fieldpath.ValueElement(value.NewValueInterface(item)) }
	}
	return nil
}

// keyLike returns an item's values for the fields that another item's key has.
func keyLike(example value.FieldList, item any) fieldpath.PathElement {
	content, _ := item.(map[string]any)
	var key value.FieldList
	for _, part := range example {
		given := content[part.Name]
		if given == nil && part.Name == "protocol" {
			given = "TCP" // The default, in the key of every list of ports.
		}
		key = append(key, value.Field{Name: part.Name, Value: value.NewValueInterface(given)})
	}
	return fieldpath.PathElement{Key: &key}
}
