// Package kube reads and writes a management cluster with client-go's informers
// and REST client.
//
// An [API] is the connection. A [Client] sends requests for one [Resource], a
// [Cache] holds what an informer has seen of it, and a [Store] is both. Workers get
// their Stores from [Shared], so that each kind has one informer however many
// workers read it. [Providers] does the same for kinds that are only known at run time.
//
// An informer lags behind the server. A Store therefore keeps the result of each
// write, and a marker for each delete, until its informer has caught up. Reads and
// indexes combine the two, so no worker reads something older than what any worker
// has written.
//
// Patches, applies and deletes carry the resourceVersion that the caller read, so a
// write that is based on a stale read fails with a conflict.
//
// Restoring etcd from a backup takes resourceVersions back. An informer therefore lists
// again after an outage, or if the server's version is behind its own. That list begins a
// new [Cache.Epoch]: it replaces every earlier write, and reports every object as changed.
package kube
