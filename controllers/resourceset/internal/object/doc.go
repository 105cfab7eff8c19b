// Package object reads and writes one object in a workload cluster.
//
// An ordinary create or apply is one request, and its reply is not decoded.
// Anything more happens only after the server refuses, or on a cheap sign in
// the manifest or the reply.
package object
