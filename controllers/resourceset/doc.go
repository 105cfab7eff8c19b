// Package resourceset delivers ClusterResourceSets to workload clusters.
//
// Two controllers share the work. The set controller (set_*.go) is keyed by
// ClusterResourceSet. The cluster controller (cluster_*.go) is keyed by Cluster, serves
// all of that Cluster's sets in one pass, and is the only writer of its binding, so sets
// cannot race for it. They meet in the registry.
//
//	SET CONTROLLER                           CLUSTER CONTROLLER
//
//	read and own the sources   source
//	advance the rollout        rollout
//	publish the set ─────────▶ registry ───▶ keep the binding's entries       binding
//	                                         1 resolve the desired state      desired
//	                                         2 plan, against the binding      plan
//	                                         3 apply, prune and inspect       applier, object
//	write the conditions ◀──── fleet ◀────── 4 record the result, and report  record
//
// The names beside the steps are packages under internal/. Steps 1, 2 and 4 are pure
// functions. Imports run one way:
//
//	record → applier → plan → binding → desired → values → source, rollout → problem → object
//
// The desired state comes from every set that selects the Cluster, whoever runs it and
// whether or not it is paused, because sets may share objects. The binding records a
// fingerprint of each set's part of it. So whatever changes that part, be it an edit or
// another set that comes or goes, makes the cluster out of date.
//
// A set is published as it is for all clusters. Before step 1 a pass makes its variant for
// the one Cluster: with that Cluster's values (values), or at the last good revision
// (revision) while a rollout holds the present one back. A set of another namespace is
// named NAMESPACE/NAME there: see selection.go.
//
// An uninstall is beside these steps. set_uninstall.go decides from which clusters and
// when, and cluster_uninstall.go removes what the inventory lists.
//
// The commands "tether diff", "status" and "take" run the same steps on a snapshot of a
// namespace, in place of the caches: see [Preview], [ProgressOf] and preflight.go.
package resourceset
