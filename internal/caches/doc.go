// Package caches has the shared stores whose Go type is not simply Cluster API's.
//
// kube.Shared gives each kind one informer, so all workers must read a kind into one
// type. The types here add what decoding or caching would otherwise lose. For any
// other kind, a worker calls kube.Shared with the resource from package kube.
package caches
