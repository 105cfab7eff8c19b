package resourceset

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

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
	Wave   int  `json:"wave,omitempty"`
	Halted bool `json:"halted,omitempty"`
	// Rollout says what the wave waits for.
	Rollout string `json:"rollout,omitempty"`
	// Problems are the set's own, whatever the cluster.
	Problems []string   `json:"problems"`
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
	wanted := func(set *addonsv1.ClusterResourceSet) bool { return key.Name == "" || set.Name == key.Name }
	namespaces := sets.New[string]()
	for _, set := range listed {
		if wanted(set) {
			namespaces.Insert(set.Namespace)
		}
	}
	if key.Name != "" && len(namespaces) == 0 {
		return nil, noSuchSet(key)
	}
	for _, namespace := range sets.List(namespaces) {
		s, err := takeSnapshot(ctx, api, namespace)
		if err == nil {
			err = s.readEditions(ctx, api)
		}
		if err != nil {
			return nil, err
		}
		for _, e := range s.editions {
			if !isRolloutEnforced(e.set) {
				e.rollout.Store(nil)
			}
		}
		deliveries := s.deliveries()
		for _, e := range s.editions {
			if wanted(e.set) {
				all = append(all, s.progress(e, deliveries[e]))
			}
		}
	}
	return all, nil
}

// isConfirmedPaused does not go by the annotation alone, which stock ignores.
func isConfirmedPaused(set *addonsv1.ClusterResourceSet) bool {
	return handover.IsPausedByTether(set) && meta.IsStatusConditionTrue(set.Status.Conditions, handover.PausedByTetherCondition)
}

// isRolloutEnforced is false for a set that has gone back to stock. Its stored rollout
// stays, but stock sends an edit to every cluster, halted or not. Under --manage=all no
// set is handed over, so there the condition shows that tether runs the rollout.
func isRolloutEnforced(set *addonsv1.ClusterResourceSet) bool {
	return metav1.HasAnnotation(set.ObjectMeta, clusterv1.PausedAnnotation) || meta.FindStatusCondition(set.Status.Conditions, rollingOutCondition) != nil
}

func (s *snapshot) deliveries() map[*edition][]Delivery {
	deliveries := map[*edition][]Delivery{}
	for _, cluster := range s.clusters {
		binding := s.bindings[cluster.Name]
		for _, e := range plan(cluster.Name, binding, s.matching(cluster), nil, s.find, time.Time{}) {
			deliveries[e.edition] = append(deliveries[e.edition], e.delivery(cluster, binding))
		}
	}
	return deliveries
}

func (s *snapshot) progress(e *edition, deliveries []Delivery) Progress {
	p := Progress{Namespace: e.set.Namespace, Name: e.set.Name, Problems: []string{}, Clusters: append([]Delivery{}, deliveries...)}
	p.Paused = isConfirmedPaused(e.set)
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
	if r := e.rollout.Load(); r != nil {
		if p.Wave, p.Halted = r.Wave, r.halted(); p.Halted {
			p.Problems = append(p.Problems, r.Halt.String())
		}
	}
	if c := meta.FindStatusCondition(e.set.Status.Conditions, rollingOutCondition); c != nil && c.Status == metav1.ConditionTrue && p.Wave > 0 {
		p.Rollout = c.Message
	}
	for _, f := range e.faults {
		p.Problems = append(p.Problems, f.text)
	}
	p.Problems = append(append(p.Problems, e.problems...), orderProblems(e.set, s.find)...)
	if held := describePruning(e); held != nil && len(e.faults) == 0 {
		p.Problems = append(p.Problems, held.Message)
	}
	return p
}

func (e *errand) delivery(cluster *clusterv1.Cluster, binding *addonsv1.ClusterResourceSetBinding) Delivery {
	d := Delivery{Cluster: cluster.Name, State: Waiting}
	var refused *addonsv1.ResourceBinding
	for _, source := range slices.Backward(e.sources) {
		record := recordOf(binding, e.set.Name, source.ref)
		if record != nil && record.LastAppliedTime.After(d.Since.Time) {
			d.Since = record.LastAppliedTime
		}
		if isDue(record, source.hash, e.reconciles()) {
			d.Source = describe(source.ref)
			if record != nil && !ptr.Deref(record.Applied, false) && record.Hash == source.hash {
				refused = record
			}
		}
	}

	recorded := identityOf(binding).cluster
	inDoubt := recorded != "" && recorded != cluster.UID
	switch failure, paused := e.note.Failure, whyHeld(cluster, binding); {
	case e.rollout != nil && e.rollout.Halt.Cluster == cluster.Name && failure.Cause == "":
		return Delivery{Cluster: cluster.Name, State: Failed, Cause: e.rollout.Halt.Cause, Since: e.note.Sent.Time}
	case failure.Cause != "" && e.hold == "" && (e.owed || e.resync > 0):
		return Delivery{Cluster: cluster.Name, State: Failed, Source: cmp.Or(failure.Source, d.Source), Cause: failure.Cause, Since: failure.Since}
	case !e.owed && !inDoubt && d.Source == "":
		d.State = Applied
		return d
	case paused != "":
		d.Cause = paused
	case !e.owed && !inDoubt:
		d.Cause = e.faults[0].text
	case e.hold != "":
		d.Cause = e.hold
	case isConfirmedPaused(e.set):
		d.Cause = "the ClusterResourceSet is paused; 'tether resume' continues it"
	case refused != nil && !metav1.HasAnnotation(e.set.ObjectMeta, clusterv1.PausedAnnotation):
		return Delivery{Cluster: cluster.Name, State: Failed, Source: d.Source, Cause: "it is recorded as not applied; see the set's conditions", Since: refused.LastAppliedTime}
	case !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false):
		d.Cause = errNotProvisioned.Error()
	case !ptr.Deref(cluster.Status.Initialization.ControlPlaneInitialized, false):
		d.Cause = "its control plane is not initialized yet"
	default:
		d.Cause = "it has not been served yet"
	}

	// The wait began when the set stopped being applied, or when the Cluster came.
	d.Since = cluster.CreationTimestamp
	if condition := meta.FindStatusCondition(e.set.Status.Conditions, appliedCondition); condition == nil || condition.Status == metav1.ConditionTrue {
		d.Since = metav1.Time{}
	} else if d.Since.Before(&condition.LastTransitionTime) {
		d.Since = condition.LastTransitionTime
	}
	return d
}
