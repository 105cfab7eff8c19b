package resourceset

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/record"
	"github.com/tether/tether/controllers/resourceset/internal/snapshot"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

// Progress is how far one set has got with its fleet. It is the JSON of "tether status".
type Progress struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Applied   int    `json:"applied"`
	Waiting   int    `json:"waiting"`
	Failed    int    `json:"failed"`
	// Paused is set while the set has tether/paused, once tether has confirmed that.
	Paused bool `json:"paused,omitempty"`
	// Wave is 0 unless an edit is going out in waves.
	Wave int `json:"wave,omitempty"`
	// Stage counts from 1, and is 0 unless an edit is going out in stages.
	Stage  int  `json:"stage,omitempty"`
	Halted bool `json:"halted,omitempty"`
	// Soaking is set between two stages, and NeedsPromotion too if only a person can end that.
	Soaking        bool `json:"soaking,omitempty"`
	NeedsPromotion bool `json:"needsPromotion,omitempty"`
	// Rollout says what the wave waits for.
	Rollout string `json:"rollout,omitempty"`
	// Uninstall says what an uninstall, or the set's deletion, waits for.
	Uninstall string `json:"uninstall,omitempty"`
	// Problems are the set's own, whatever the cluster.
	Problems []string `json:"problems"`
	// Warnings name what works, but perhaps not as it is meant to.
	Warnings []string   `json:"warnings,omitempty"`
	Clusters []Delivery `json:"clusters"`
}

// A Delivery is how one cluster stands with one set.
type Delivery struct {
	Cluster string `json:"cluster"`
	// State is Applied, Waiting or Failed.
	State  string `json:"state"`
	Source string `json:"source,omitempty"`
	Cause  string `json:"cause,omitempty"`
	// Since is zero if nothing records when the wait began.
	Since metav1.Time `json:"since,omitzero"`
}

// The states of a Delivery.
const (
	Applied = "Applied"
	Waiting = "Waiting"
	Failed  = "Failed"
)

// ProgressOf reads a set's progress from the management cluster alone. An
// empty name stands for every set, and an empty namespace for every namespace.
func ProgressOf(ctx context.Context, api *kube.API, key kube.Key) (all []Progress, err error) {
	listed, err := kube.NewClient(api, kube.ResourceSets).List(ctx, key.Namespace, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	isWanted := func(name string) bool { return key.Name == "" || name == key.Name }
	namespaces := sets.New[string]()
	for _, set := range listed {
		if isWanted(set.Name) {
			namespaces.Insert(set.Namespace)
		}
	}
	if key.Name != "" && len(namespaces) == 0 {
		return nil, snapshot.NoSuchSet(key)
	}

	for _, namespace := range sets.List(namespaces) {
		s, err := snapshot.Take(ctx, api, namespace)
		if err != nil {
			return nil, err
		}
		if err := s.ReadSources(ctx, isWanted); err != nil {
			return nil, err
		}
		deliveries := deliveriesIn(s)
		for _, name := range s.SetNames() {
			if isWanted(name) {
				all = append(all, progressOf(s, s.Resolved(name), append(deliveries[name], uninstallsOf(s, s.Resolved(name))...)))
			}
		}
	}
	return all, nil
}

// deliveriesIn returns the deliveries of each set, in order of the Clusters' names.
func deliveriesIn(s *snapshot.Snapshot) map[string][]Delivery {
	deliveries := map[string][]Delivery{}
	for _, name := range s.ClusterNames() {
		cluster := s.Clusters[name]
		b := s.BindingOf(cluster)
		for _, set := range s.Plan(cluster, b).Sets {
			deliveries[s.NameOf(set.Set)] = append(deliveries[s.NameOf(set.Set)], deliveryOf(set, cluster, b))
		}
	}
	return deliveries
}

// uninstallsOf returns a Delivery for each cluster that a set has yet to leave.
func uninstallsOf(s *snapshot.Snapshot, set *desired.ResolvedSet) (deliveries []Delivery) {
	for _, cluster := range s.Leaving(set) {
		b := s.BindingOf(cluster)
		note := b.Note(set.SeenFrom(cluster.Namespace).Name())
		d := Delivery{Cluster: s.NameOf(cluster), State: Waiting, Cause: "the set is to be uninstalled"}
		if detail := cmp.Or(b.PausedReason(cluster), note.Failure.Cause, note.Wait); detail != "" {
			d.Cause += ": " + detail
		}
		if note.HasFailure() && b.PausedReason(cluster) == "" {
			d.State, d.Since = Failed, note.Failure.Since
		}
		deliveries = append(deliveries, d)
	}
	return deliveries
}

func progressOf(s *snapshot.Snapshot, set *desired.ResolvedSet, deliveries []Delivery) Progress {
	p := Progress{
		Namespace: set.Set.Namespace, Name: set.Name(), Paused: isConfirmedPaused(set.Set),
		Problems: []string{}, Warnings: set.Warnings(), Clusters: append([]Delivery{}, deliveries...),
	}
	for _, d := range deliveries {
		switch d.State {
		case Applied:
			p.Applied++
		case Waiting:
			p.Waiting++
		case Failed:
			p.Failed++
		}
	}
	conditions := set.Set.Status.Conditions
	if state := snapshot.FactsOf(set).Rollout; state != nil {
		p.Wave = state.Wave
		p.Halted = state.Halted()
		p.Soaking = state.Soaking && !state.Promoted
		p.NeedsPromotion = p.Soaking && set.Options.Waves.Manual
		if state.Wave > 0 && state.Order != "" {
			p.Stage = state.Stage() + 1
		}
		if p.Halted {
			p.Problems = append(p.Problems, state.Halt.String())
		}
	}
	if p.Wave > 0 && meta.IsStatusConditionTrue(conditions, fleet.RollingOutCondition) {
		p.Rollout = meta.FindStatusCondition(conditions, fleet.RollingOutCondition).Message
	}
	for _, waiting := range []string{fleet.UninstallingCondition, clusterv1.DeletingCondition} {
		if meta.IsStatusConditionTrue(conditions, waiting) {
			p.Uninstall = meta.FindStatusCondition(conditions, waiting).Message
		}
	}
	if p.Paused && set.Set.DeletionTimestamp != nil {
		p.Problems = append(p.Problems, "its deletion waits, because it is paused; 'tether resume' continues it")
	}
	for _, problem := range set.Problems {
		p.Problems = append(p.Problems, problem.Message)
	}
	p.Problems = append(p.Problems, set.Options.Ignored...)
	if !slices.ContainsFunc(set.Options.After, func(name string) bool { return !s.MayRead(name) }) {
		p.Problems = append(p.Problems, desired.OrderProblems(set.Set, s.Lookup)...)
	}
	if reach := meta.FindStatusCondition(conditions, fleet.OtherNamespacesCondition); reach != nil && reach.Status == metav1.ConditionFalse {
		p.Problems = append(p.Problems, reach.Message)
	}
	if notKept := meta.FindStatusCondition(conditions, fleet.RevisionNotKeptCondition); notKept != nil {
		p.Warnings = append(p.Warnings, notKept.Message)
	}
	if keys := behaviourAnnotations(set.Set); len(keys) > 0 && snapshot.FactsOf(set).Role == binding.RunByStock {
		p.Problems = append(p.Problems, fmt.Sprintf("stock runs this set, and ignores %s; hand it over with 'tether take crs/%s'", strings.Join(keys, ", "), set.Name()))
	}
	if held := fleet.PruningHeldMessage(set); held != "" && !set.HasProblems() {
		p.Problems = append(p.Problems, held)
	}

	// While the set or a binding cannot be written, only the condition has the cause.
	isUnexplained := p.Waiting > 0 && p.Failed == 0 && !p.Halted && !p.Paused && !set.HasProblems()
	if isUnexplained && meta.IsStatusConditionFalse(conditions, fleet.AppliedCondition) {
		p.Problems = append(p.Problems, meta.FindStatusCondition(conditions, fleet.AppliedCondition).Message)
	}
	return p
}

// isConfirmedPaused does not go by the annotation alone, which stock ignores.
func isConfirmedPaused(set *addonsv1.ClusterResourceSet) bool {
	return handover.IsPausedByTether(set) && meta.IsStatusConditionTrue(set.Status.Conditions, handover.PausedByTetherCondition)
}

func deliveryOf(set *plan.SetPlan, cluster *clusterv1.Cluster, b *binding.Binding) Delivery {
	name := set.ClusterName(kube.KeyOf(cluster))
	d := Delivery{Cluster: name}
	var refused binding.Record
	for _, src := range slices.Backward(set.Sources) {
		stored := b.Record(set.Name(), src.Ref)
		if stored.Time.After(d.Since.Time) {
			d.Since = stored.Time
		}
		if stored.IsDue(src.Hash, set.Reconciles()) {
			d.Source = src.String()
		}
		if !stored.Applied && src.IsValid() && stored.Hash == src.Hash {
			refused = stored
		}
	}

	isStocks, failure := set.Role == binding.RunByStock, set.Note.Failure
	// What a note says of the last attempt holds for as long as there is to be another.
	noteHolds := !isStocks && (set.OutOfDate || set.Options.Resync > 0)
	pausedReason := b.PausedReason(cluster)
	switch {
	case set.Rollout != nil && set.Rollout.Halt.Cluster == name && failure.Cause == "":
		return Delivery{Cluster: name, State: Failed, Cause: set.Rollout.Halt.Cause, Since: set.Note.Sent.Time}
	case set.Undeliverable != nil && set.ValueProblem.Cause == problem.ValueMissing:
		return Delivery{Cluster: name, State: Failed, Cause: set.ValueProblem.Message, Since: failure.Since}
	case noteHolds && failure.Cause != "" && !set.IsBlocked():
		return Delivery{Cluster: name, State: Failed, Source: cmp.Or(failure.Source, d.Source), Cause: failure.Cause, Since: failure.Since}
	case !set.OutOfDate && set.Undeliverable == nil && !set.IsOnLastGood() && (!noteHolds || set.Note.Wait == ""):
		d.State = Applied
		return d
	case isStocks && refused.WasSent() && pausedReason == "":
		return Delivery{Cluster: name, State: Failed, Source: d.Source, Cause: "it is recorded as not applied; see the set's conditions, or 'tether diff'", Since: refused.Time}
	}
	d.State = Waiting
	d.Cause = cmp.Or(pausedReason, causeOfWait(set, cluster))
	d.Since = startOfWait(set.Set, cluster)
	return d
}

func causeOfWait(set *plan.SetPlan, cluster *clusterv1.Cluster) string {
	switch {
	case !set.OutOfDate && set.Undeliverable != nil:
		return set.Problems[0].Message
	case !set.OutOfDate && set.IsOnLastGood():
		return set.LastGoodReason
	case set.IsBlocked():
		return set.Blocked.Message
	case isConfirmedPaused(set.Set):
		return "the ClusterResourceSet is paused; 'tether resume' continues it"
	case set.Note.Wait != "" && set.Role != binding.RunByStock:
		return set.Note.Wait
	case !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false):
		return record.ErrNotProvisioned.Error()
	case !ptr.Deref(cluster.Status.Initialization.ControlPlaneInitialized, false):
		return "its control plane is not initialized yet"
	}
	return "it has not been served yet"
}

// startOfWait is when the set stopped being applied or, if that is later, when the Cluster came.
func startOfWait(set *addonsv1.ClusterResourceSet, cluster *clusterv1.Cluster) metav1.Time {
	condition := meta.FindStatusCondition(set.Status.Conditions, fleet.AppliedCondition)
	switch {
	case condition == nil || condition.Status == metav1.ConditionTrue:
		return metav1.Time{}
	case cluster.CreationTimestamp.Before(&condition.LastTransitionTime):
		return condition.LastTransitionTime
	}
	return cluster.CreationTimestamp
}
