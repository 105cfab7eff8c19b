package manifest

import (
	"slices"
	"strings"
	"unicode"
)

const helmHookAnnotation = "helm.sh/hook"

// strayHookEvents are when Helm runs the hooks that are no part of an installed release.
var strayHookEvents = []string{"test", "test-success", "test-failure", "pre-delete", "post-delete", "pre-rollback", "post-rollback"}

// strayHookIn returns the first of an object's hook events, or "" if Helm would also
// create the object in an install or an upgrade.
func strayHookIn(metadata *node) string {
	events := strings.FieldsFunc(strings.ToLower(metadata.get("annotations").getString(helmHookAnnotation)), func(r rune) bool {
		return r == ',' || unicode.IsSpace(r)
	})
	isOther := func(event string) bool { return !slices.Contains(strayHookEvents, event) }
	if len(events) == 0 || slices.ContainsFunc(events, isOther) {
		return ""
	}
	return events[0]
}
