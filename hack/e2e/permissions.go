package e2e

import "github.com/tether/tether/hack/internal/plane"

// awaitAllowed waits until the server lets a user use a verb on a resource in the
// world's namespace. A new role takes a moment to reach the authorizer.
func (w *world) awaitAllowed(user plane.User, verb, resource string) {
	w.Helper()
	w.eventually(func() error {
		_, err := w.Kubectl(w.ctx, "", "auth", "can-i", verb, resource, "-n", w.namespace, "--as", string(user))
		return err
	})
}
