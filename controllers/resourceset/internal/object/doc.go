// Package object reads and writes one object in a workload cluster.
//
// An ordinary create or apply is one request. Anything more happens only after
// the server refuses, or on a cheap sign in the manifest or the reply:
//
//   - injected.go leaves out of a manifest the fields that a controller fills in.
//   - ownership.go takes over fields from whoever delivered the object before, so
//     that a field that the manifest drops is removed. creation.go recognizes
//     the fields that stock created, where no record says so.
//   - update.go sends an ordinary update where server-side apply cannot work: a
//     list has one key twice, or a leftover field excludes a new one. merge.go
//     computes that update.
//   - recreate.go deletes and creates an object whose immutable field changed.
//
// predict.go follows the same steps with dry runs.
package object
