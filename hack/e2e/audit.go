package e2e

import (
	"slices"

	"github.com/tether/tether/hack/internal/plane"
)

// writesSince lists tether's writes in the world's namespace on a server, after
// the first few.
func (w *world) writesSince(s *server, skip int) []plane.Request {
	w.Helper()
	s.ensureStarted(w.T)
	requests, err := s.Requests()
	w.must(err)
	return slices.DeleteFunc(slices.Clone(requests), func(r plane.Request) bool {
		fromTether := r.User == plane.Tether || r.User == plane.Deployed
		return !fromTether || !r.IsWrite() || r.Namespace != w.namespace
	})[skip:]
}

// expectNoWritesButEvents lets Events pass because they are sent in the background.
func (w *world) expectNoWritesButEvents(since int) {
	w.Helper()
	writes := slices.DeleteFunc(w.writesSince(w.server, since), func(r plane.Request) bool { return r.Resource == "events" })
	if len(writes) > 0 {
		w.Errorf("tether wrote %v", writes)
	}
}
