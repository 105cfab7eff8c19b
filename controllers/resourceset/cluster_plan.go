package resourceset

import (
	"cmp"
	"context"
	"time"

	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/controllers/resourceset/internal/values"
	"github.com/tether/tether/kube"
)

// This file gathers from the caches what the pure steps, resolve and plan, need.

// resolveSets fills in p.sets. After an error it has them all too: one then has a problem.
func (p *pass) resolveSets(ctx context.Context) (firstErr error) {
	target := p.target(ctx, p.cluster, func(err error) { firstErr = cmp.Or(firstErr, err) })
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
	p.worker.values.Retain(p.key, p.valuesRead)
	return firstErr
}

func (p *pass) target(ctx context.Context, cluster *clusterv1.Cluster, onError func(error)) desired.Target {
	return desired.Target{Cluster: cluster, ReadValues: func(ref addonsv1.ResourceRef) *values.Object {
		p.valuesRead = append(p.valuesRead, ref)
		object := p.worker.values.Get(ctx, p.key, ref)
		onError(object.ReadErr)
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
	var sources []*source.Source
	for _, ref := range source.Refs(set) {
		src, err := w.sources.Get(ctx, set.Namespace, ref)
		sources = append(sources, src)
		firstErr = cmp.Or(firstErr, err)
	}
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

// latestState is the Cluster's desired state by the newest that the caches have, published or not.
func (p *pass) latestState(ctx context.Context, b *binding.Binding) *desired.State {
	w := p.worker
	in := desired.Inputs{ClusterScoped: b.ClusterScopedKinds()}
	if cluster := w.config.Clusters.Get(p.key); cluster != nil {
		// An error is among the set's problems, which hold back pruning.
		target := p.target(ctx, cluster, func(error) {})
		for _, name := range w.setsSelecting(cluster) {
			if resolved, _ := w.resolveFromCache(ctx, desired.KeyIn(p.key.Namespace, name)); resolved != nil {
				in.Sets = append(in.Sets, p.variantOf(resolved, target))
			}
		}
	}
	return w.desiredStates.Resolve(in)
}

func (p *pass) plan(b *binding.Binding, pausedReason string) *plan.Plan {
	now := time.Now()
	return plan.New(plan.Input{
		Cluster: p.cluster,
		Binding: b,
		Desired: p.worker.desiredStates.Resolve(desired.Inputs{Sets: p.sets, ClusterScoped: b.ClusterScopedKinds()}),
		Facts: func(set *desired.ResolvedSet) plan.SetFacts {
			hasRoom := b.HasEntry(set.Name()) || pausedReason != ""
			if p.published(set.Name()) != nil && hasRoom {
				return p.factsOfRunning(set.Name(), now)
			}
			return p.factsOfOther(set)
		},
		Lookup:       p.worker.lookupIn(p.key.Namespace),
		PausedReason: pausedReason,
		Now:          now,
	})
}

func (p *pass) factsOfRunning(name string, now time.Time) plan.SetFacts {
	set := p.published(name)
	cluster := set.ClusterName(p.key)
	facts := plan.SetFacts{Role: binding.Running, Rollout: set.Rollout.Load(), Health: set.Fleet.Health(cluster)}
	if interval := set.Options.Resync; interval > 0 {
		due := plan.LastResync(cluster, interval, now)
		facts.ResyncDue = due.After(set.PublishedAt) && due.After(set.Fleet.LastResync(cluster))
		last := p.worker.unfinished.get(p.key).Set(name)
		facts.ResyncUnfinished = last != nil && last.Plan.Resync && !last.IsComplete()
	}
	return facts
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
