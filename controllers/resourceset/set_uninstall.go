package resourceset

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/registry"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/internal/propagation"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// This file decides from which clusters a set is uninstalled, and when. cluster_uninstall.go does it.

// An uninstallTarget is a cluster that a set is to be uninstalled from.
type uninstallTarget struct {
	rollout.UninstallCluster
	key kube.Key
	// report says what it waits for.
	report fleet.Report
}

// advanceUninstall releases the next wave. It returns how each cluster stands that is left.
func (w *Worker) advanceUninstall(ctx context.Context, request *setRequest, set *registry.Set) (left []fleet.UninstallReport, err error) {
	targets := w.trackUninstalls(set)
	leaving := make([]rollout.UninstallCluster, len(targets))
	for i, target := range targets {
		leaving[i] = target.UninstallCluster
	}
	staying := map[int]int{}
	if len(targets) > 0 && set.Set.DeletionTimestamp == nil {
		for _, cluster := range w.selectedBy(set.Set) {
			staying[set.RankOf(cluster).Stage()]++
		}
	}

	policy := set.Options.Waves
	stored := request.Object().Annotations[rollout.UninstallStateAnnotation]
	state, release := rollout.ParseUninstall(stored).Advance(leaving, staying, policy, metav1.Now().Rfc3339Copy())
	if state.String() != stored {
		err = request.Edit(ctx, func(updated *addonsv1.ClusterResourceSet) {
			setAnnotation(updated, rollout.UninstallStateAnnotation, state.String())
		})
	}
	if err != nil {
		release = nil
	}
	if soakEnd := time.Until(state.WaitingSince.Add(policy.Soak)); state.IsWaiting() && soakEnd > 0 {
		w.setQueue.AddAfter(set.Key(), queue.Bulk, soakEnd)
	}

	released := sets.New(release...)
	for _, target := range targets {
		switch {
		case released.Has(target.Name):
			w.registry.ReleaseUninstall(set, target.key)
			w.clusterQueue.Add(target.key, queue.Bulk)
			target.report = fleet.Report{State: fleet.Delivering}
		case !target.Held && !target.Delayed && !target.Released:
			target.report = fleet.WaitingFor(fleet.DescribeUninstallWait(state, policy))
		}
		left = append(left, fleet.UninstallReport{Cluster: target.Name, Report: target.report, AwaitsWave: !target.Held && !target.Released})
	}
	return left, err
}

// trackUninstalls returns the clusters in order of rank, and starts the delay of those that are new.
func (w *Worker) trackUninstalls(set *registry.Set) (targets []uninstallTarget) {
	var timed []kube.Key
	for _, cluster := range w.clustersToUninstall(set) {
		key := kube.KeyOf(cluster)
		b := w.bindings.of(key)
		target := uninstallTarget{key: key, UninstallCluster: rollout.UninstallCluster{
			Name: set.ClusterName(key), Rank: set.RankOf(cluster), Begun: b.Note(set.SeenFrom(key.Namespace).Name()).Uninstalling,
		}}
		if reason := cmp.Or(b.PausedReason(cluster), w.doubtAbout(set, cluster, b)); reason != "" {
			target.Held, target.report = true, fleet.WaitingFor(reason)
		} else {
			timed = append(timed, key)
		}
		// After a foreground deletion there may be no entry whose removal shows that a cluster is done.
		if !set.Uninstalls.Get(key).Done || b.HasEntry(set.SeenFrom(key.Namespace).Name()) {
			targets = append(targets, target)
		}
	}

	now := time.Now()
	set.Uninstalls.Replace(timed, now)
	for i := range targets {
		target := &targets[i]
		if target.Held {
			continue
		}
		progress := set.Uninstalls.Get(target.key)
		target.Released, target.report = progress.Released, progress.Report
		target.Unreachable = progress.Unreachable
		if wait := cmp.Or(progress.Since, now).Add(w.config.UninstallDelay).Sub(now); wait > 0 {
			target.Delayed = true
			target.report = fleet.WaitingFor(fmt.Sprintf("tether waits %s before it removes anything", w.config.UninstallDelay))
			w.setQueue.AddAfter(set.Key(), queue.Bulk, wait)
		}
	}
	slices.SortFunc(targets, func(a, b uninstallTarget) int { return cmp.Compare(a.Rank, b.Rank) })
	return targets
}

func (w *Worker) clustersToUninstall(set *registry.Set) (clusters []*clusterv1.Cluster) {
	if !set.Options.Uninstall {
		return nil
	}
	isDeleted := set.Set.DeletionTimestamp != nil
	hasEntry := sets.New[kube.Key]()
	for _, object := range w.bindings.naming(set.Key()) {
		key := binding.ClusterKey(kube.KeyOf(object))
		hasEntry.Insert(key)
		cluster := w.config.Clusters.Get(key)
		selects := w.selects(set.ResolvedSet, cluster)
		if (isDeleted || !selects) && binding.Read(object).IsToBeUninstalled(set.SeenFrom(key.Namespace), cluster, selects) {
			clusters = append(clusters, cluster)
		}
	}
	if !isDeleted || propagation.Recorded(set.Set) != metav1.DeletePropagationForeground {
		return clusters
	}
	// The garbage collector has deleted the bindings that no other set owns.
	for _, cluster := range w.selectedBy(set.Set) {
		key := kube.KeyOf(cluster)
		if !hasEntry.Has(key) && binding.Read().IsToBeUninstalled(set.SeenFrom(key.Namespace), cluster, true) {
			clusters = append(clusters, cluster)
		}
	}
	return clusters
}

// doubtAbout says why a Cluster may only seem not to match, or its wave is not known. It is empty if there is no doubt.
func (w *Worker) doubtAbout(set *registry.Set, cluster *clusterv1.Cluster, b *binding.Binding) string {
	const nothing = "nothing is removed, because "
	isForeign := cluster.Namespace != set.Set.Namespace
	_, selectsAnything := set.Selector().Requirements()
	note := b.Note(set.SeenFrom(cluster.Namespace).Name())
	notUnderstood := slices.Concat(set.Options.Invalid, set.Options.Ignored)
	switch {
	case w.config.Mode.FiltersOut(cluster):
		return nothing + "the Cluster is outside 'tether run --watch-filter'"
	case isForeign && !w.isFleetNamespace(set.Set.Namespace):
		return nothing + "'tether run --fleet-namespace' does not name " + set.Set.Namespace
	case len(notUnderstood) > 0:
		return nothing + "an annotation is not understood: " + notUnderstood[0]
	case note.Uninstalling && note.Matched != binding.MatchOf(set.Set, cluster) && !w.selects(set.ResolvedSet, cluster):
		return "nothing more is removed, because the Cluster or the set was moved or restored halfway; " +
			"let them match once more, or name the Cluster in " + desired.UninstallSkipAnnotation
	case set.Set.DeletionTimestamp != nil:
		return ""
	case !selectsAnything:
		return nothing + "clusterSelector is empty or not valid"
	case isForeign && set.Options.NamespaceSelector == nil:
		return nothing + "the set has no " + desired.NamespaceSelectorAnnotation + "; to leave all other namespaces, give it one that matches none"
	case isForeign && w.namespaceLabels(cluster.Namespace) == nil:
		return nothing + "the labels of its Namespace are not known"
	}
	return ""
}

// wakeLeavingSets is for a change that may start, hold or end an uninstall from a Cluster.
// With restart, the delay begins again, so that no sequence of short changes adds up to it.
func (w *Worker) wakeLeavingSets(cluster kube.Key, names []string, restart bool) {
	for _, name := range names {
		set := w.registry.Get(desired.KeyIn(cluster.Namespace, name))
		if set == nil || !set.Options.Uninstall {
			continue
		}
		wasLeaving := !set.Uninstalls.Get(cluster).Since.IsZero()
		if restart {
			set.Uninstalls.Forget(cluster)
		}
		if wasLeaving || !w.selects(set.ResolvedSet, w.config.Clusters.Get(cluster)) {
			w.setQueue.AddAfter(set.Key(), queue.Bulk, deletionPace)
		}
	}
}
