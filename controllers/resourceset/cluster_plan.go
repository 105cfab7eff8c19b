package resourceset

import (
	"cmp"
	"context"
	"slices"
	"time"

	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/registry"
	"github.com/tether/tether/controllers/resourceset/internal/values"
	"github.com/tether/tether/kube"
)

// This file gathers from the caches what the pure steps, resolve and plan, need.

// resolveSets fills in p.sets. After an error it has them all too: one then has a problem.
func (p *pass) resolveSets(ctx context.Context) (firstErr error) {
	target := p.target(ctx, p.cluster)
	for _, name := range p.selecting {
		if published := p.published(name); published != nil {
			p.sets = append(p.sets, published.For(target))
			continue
		}
		resolved, err := p.worker.resolveFromCache(ctx, desired.KeyIn(p.key.Namespace, name))
		if resolved != nil {
			p.sets = append(p.sets, p.variantOf(resolved, target))
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return firstErr
}

func (p *pass) target(ctx context.Context, cluster *clusterv1.Cluster) desired.Target {
	return desired.Target{Cluster: cluster, ReadValues: func(ref addonsv1.ResourceRef) *values.Object {
		p.valuesRead = append(p.valuesRead, ref)
		object := p.worker.values.Get(ctx, p.key, ref)
		p.valuesErr = cmp.Or(p.valuesErr, object.ReadErr)
		return object
	}}
}

// variantOf leaves a set that stock runs as it is, since stock substitutes nothing.
func (p *pass) variantOf(set *desired.ResolvedSet, target desired.Target) *desired.ResolvedSet {
	if binding.MemberOf(p.worker.config.Mode, p.worker.sets.Get(kube.KeyOf(set.Set))).Role == binding.RunByStock {
		return set.SeenFrom(p.key.Namespace)
	}
	return set.For(target)
}

// resolveFromCache returns the latest version of a set and its sources, whoever runs it. It
// returns nil if the set is gone or is being deleted. An unchanged set keeps its address,
// by which the desired states are cached.
func (w *Worker) resolveFromCache(ctx context.Context, key kube.Key) (resolved *desired.ResolvedSet, firstErr error) {
	set := w.sets.Get(key)
	if set == nil || set.DeletionTimestamp != nil {
		return nil, nil
	}
	sources, firstErr := w.readSources(ctx, set)
	resolved = desired.NewResolvedSet(set, sources)

	if published := w.registry.Get(key); published != nil {
		if resolved.Equal(published.ResolvedSet) {
			resolved = published.ResolvedSet
		}
		return resolved, firstErr
	}
	if last := w.unpublished.get(key); resolved.Equal(last) {
		return last, firstErr
	}
	w.forgetUnpublished(key)
	w.unpublished.set(key, resolved)
	if w.sets.Get(key) == nil {
		w.forgetUnpublished(key) // It went meanwhile, and no further event will come.
	}
	return resolved, firstErr
}

func (w *Worker) forgetUnpublished(key kube.Key) {
	if last := w.unpublished.get(key); last != nil {
		w.unpublished.deleteIf(key, last)
		w.desiredStates.Forget(last)
	}
}

// latestNeeds is what the Cluster needs by the newest that the caches have, published or not.
// also has sets that do not select it, and whose objects are to stay for now.
func (p *pass) latestNeeds(ctx context.Context, b *binding.Binding, planned *plan.Plan, also ...*desired.ResolvedSet) applier.Needs {
	w := p.worker
	now, upcoming := slices.Clone(also), slices.Clone(also)
	if cluster := w.config.Clusters.Get(p.key); cluster != nil {
		for _, name := range w.setsSelecting(cluster) {
			// An error is among the set's problems, which hold back pruning.
			resolved, _ := w.resolveFromCache(ctx, desired.KeyIn(p.key.Namespace, name))
			if resolved == nil {
				continue
			}
			variant := p.variantOf(resolved, p.target(ctx, cluster))
			upcoming = append(upcoming, variant)
			if set := planned.Set(name); set != nil && set.IsOnLastGood() {
				variant = set.ResolvedSet
			}
			now = append(now, variant)
		}
	}
	for _, sets := range [][]*desired.ResolvedSet{now, upcoming} {
		slices.SortFunc(sets, func(a, b *desired.ResolvedSet) int { return cmp.Compare(a.Name(), b.Name()) })
	}
	needs := applier.Needs{Now: w.desiredStates.Resolve(desired.Inputs{Sets: now, ClusterScoped: b.ClusterScopedKinds()})}
	if !slices.Equal(now, upcoming) {
		needs.Upcoming = w.desiredStates.Resolve(desired.Inputs{Sets: upcoming, ClusterScoped: b.ClusterScopedKinds()})
	}
	return needs
}

func (p *pass) plan(ctx context.Context, b *binding.Binding, pausedReason string) *plan.Plan {
	now := time.Now()
	sets, facts := slices.Clone(p.sets), map[string]plan.SetFacts{}
	for i, set := range sets {
		hasRoom := b.HasEntry(set.Name()) || pausedReason != ""
		if published := p.published(set.Name()); published != nil && hasRoom {
			facts[set.Name()], sets[i] = p.factsOfRunning(ctx, b, published, set, now)
		} else {
			facts[set.Name()] = p.factsOfOther(set)
		}
	}
	return plan.New(plan.Input{
		Cluster:      p.cluster,
		Binding:      b,
		Desired:      p.worker.desiredStates.Resolve(desired.Inputs{Sets: sets, ClusterScoped: b.ClusterScopedKinds()}),
		Facts:        func(set *desired.ResolvedSet) plan.SetFacts { return facts[set.Name()] },
		Lookup:       p.worker.lookupIn(p.key.Namespace),
		PausedReason: pausedReason,
		Now:          now,
	})
}

// factsOfRunning also returns the variant that the cluster is to have: current, or that of the last good revision.
func (p *pass) factsOfRunning(ctx context.Context, b *binding.Binding, set *registry.Set, current *desired.ResolvedSet, now time.Time) (plan.SetFacts, *desired.ResolvedSet) {
	cluster := set.ClusterName(p.key)
	facts := plan.SetFacts{Role: binding.Running, Rollout: set.Rollout.Load(), Health: set.Fleet.Health(cluster)}
	if interval := set.Options.Resync; interval > 0 {
		due := plan.LastResync(cluster, interval, now)
		facts.ResyncDue = due.After(set.PublishedAt) && due.After(set.Fleet.LastResync(cluster))
		last := p.worker.unfinished.get(p.key).Set(current.Name())
		facts.ResyncUnfinished = last != nil && last.Plan.Resync && !last.IsComplete()
	}

	lastGood := set.LastGood()
	facts.LastGoodUnread = set.LastGoodIsUnread() && facts.Rollout != nil && !facts.Rollout.Done
	facts.LastGoodReason = plan.StaysOnLastGood(p.cluster, b, set.SeenFrom(p.key.Namespace), lastGood, facts.Rollout)
	if facts.LastGoodReason == "" {
		return facts, current
	}
	facts.Rollout = nil
	return facts, lastGood.For(p.target(ctx, p.cluster))
}

// factsOfOther is for a set that this pass does not deliver.
func (p *pass) factsOfOther(set *desired.ResolvedSet) plan.SetFacts {
	member := p.member(set.Name())
	if member.Role == binding.RunByStock {
		return plan.SetFacts{Role: binding.RunByStock}
	}
	latest := cmp.Or(member.Set, set.Set)
	return plan.SetFacts{Role: binding.Stopped, Rollout: set.StoredRollout(latest)}
}
