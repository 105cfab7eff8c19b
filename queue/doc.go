// Package queue is the worker loop. It calls a [Sync] function for each key that
// is added, never twice at once for the same key, and requeues the key as the
// sync's [Outcome] or error asks. A sync is what other controllers call a reconcile.
//
// [Queue.Run] starts the due key with the highest [Priority] on a goroutine of
// its own, as soon as two limits allow it.
//
// # Concurrency
//
// A sync holds one of Config.Concurrency slots. It gives the slot back while it
// is inside [Wait], which is where it waits on others, above all on a workload cluster. So a slow
// cluster takes no concurrency away from the others.
//
// # The window
//
// Waiting syncs still cost memory, so a window limits the syncs in progress to
// Config.Window, and Urgent keys have a second window to themselves. A waiting sync
// is stalled if none of its requests has been answered for 0.4 seconds (see
// [Progress]), or if it began over 20 seconds ago. When nine tenths of a full
// window are stalled, each of those syncs makes room for two more until it ends.
//
// For example, healthy clusters are served 100 at a time, even if each takes
// seconds. Hanging ones start in batches of 100, 200, 400 and 800, with no ceiling,
// so a healthy key behind 1,000 of them waits for 1.2 seconds.
//
// Priority is strict: while an Urgent key waits for room, no other key starts.
//
// # State and locks
//
// All state is in memory:
//
//   - keys (keys.go) has the keys that are due, running or waiting for a timer.
//   - backoffs (outcome.go) counts each key's errors, conflicts and busy answers.
//   - pruner (prune.go) knows when to look for keys whose objects have gone.
//   - window (window.go) has the syncs in progress, and each task (task.go) has
//     the time of its last answer.
//
// Each has its own mutex. Only one is ever taken inside another: a task's inside
// its window's. No function of the caller's runs under any of them.
package queue
