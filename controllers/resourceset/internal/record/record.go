// Package record turns a plan and its result into edits of the binding, and into how each
// set stands on the cluster. It sends no request.
package record

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/plan"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
)

// A Record is what a pass has to store and to report.
type Record struct {
	// Sets has one for each set of the plan.
	Sets []SetRecord

	invalidate    []string
	clusterScoped []schema.GroupKind
}

// A SetRecord is one set's part of a Record.
type SetRecord struct {
	Plan *plan.SetPlan
	// Report and Health are for a set that tether runs, and Health only while Plan.InRollout is set.
	Report fleet.Report
	Health rollout.Health

	note binding.Note
	// isAuthoritative is set if the note describes requests of this pass, and so holds whatever was stored meanwhile.
	isAuthoritative bool
	sources         []sourceRecord
}

type sourceRecord struct {
	ref    addonsv1.ResourceRef
	record binding.Record
	signed bool
}

// WriteAhead is what the binding must show before a plan is carried out: that the sources
// are not applied, and which desired state is on its way.
func WriteAhead(p *plan.Plan, now metav1.Time) Record {
	r := Record{invalidate: p.Invalidate}
	for _, set := range p.Sets {
		s := SetRecord{Plan: set, note: set.Note}
		// A set that sends nothing has no records to wait for. Its note may have to say that it now shares an object.
		if set.WriteAhead || !set.Sends() {
			s.note = set.Target
		}
		for _, src := range set.SourcePlans {
			if set.WriteAhead && src.Action == plan.Apply {
				s.sources = append(s.sources, newSourceRecord(set, src, false, now))
			}
		}
		r.Sets = append(r.Sets, s)
	}
	return r
}

// OfResult is the Record of a plan that has been carried out as far as result says.
func OfResult(p *plan.Plan, result *applier.Result, now metav1.Time) Record {
	r := Record{invalidate: p.Invalidate, clusterScoped: result.ClusterScoped}
	for _, set := range p.Sets {
		s := SetRecord{Plan: set, note: set.Target}
		progress := result.Set(set.Name())
		if set.Sends() {
			s.enterProgress(progress, now)
			s.conclude(reportOfProgress(progress, result), now)
		} else {
			s.conclude(reportOfIdle(set), now)
		}
		s.Health = waveHealth(s, progress, false, now.Time)
		r.Sets = append(r.Sets, s)
	}
	return r
}

// OfUnreachable is the Record of a plan of which nothing could be sent.
func OfUnreachable(p *plan.Plan, cause Unreachable, now metav1.Time) Record {
	var r Record
	for _, set := range p.Sets {
		s := SetRecord{Plan: set, note: set.Target}
		if set.Sends() {
			s.note = set.Note
		}
		s.conclude(reportOfUnreachable(set, cause), now)
		s.Health = waveHealth(s, nil, cause.isOutOfReach(), now.Time)
		r.Sets = append(r.Sets, s)
	}
	return r
}

func (s *SetRecord) enterProgress(progress *applier.SetResult, now metav1.Time) {
	set := s.Plan
	s.isAuthoritative = true
	for _, src := range progress.Sources {
		// Under Reconcile the note refers to the new desired state, so an older record must not stand.
		isNews := set.Reconciles() || src.WasTried() || src.IsComplete()
		if src.Plan.Action == plan.Apply && isNews {
			s.sources = append(s.sources, newSourceRecord(set, src.Plan, src.IsComplete(), now))
		}
	}
	for _, result := range progress.Objects() {
		if set.Reconciles() && result.Done && result.Object.Manifest.RemovedWhenFinished {
			s.note.AddJob(result.Object.Manifest)
		}
	}
	if set.Prune && progress.IsComplete() {
		s.note.Pruned = set.Revision
		s.note.SetInventoryNamespaces(set.Options.InventoryNamespace)
	}
}

func newSourceRecord(set *plan.SetPlan, src plan.SourcePlan, applied bool, now metav1.Time) sourceRecord {
	return sourceRecord{
		ref:    src.Source.Ref,
		record: binding.Record{Hash: src.Source.Hash, Applied: applied, Time: now},
		// Stock's fields are taken over object by object, so some remain until all are applied.
		signed: set.Reconciles() && (applied || !src.WrittenByStock),
	}
}

// conclude enters a set's report, and keeps in its note what "tether status" cannot work out.
func (s *SetRecord) conclude(report report, now metav1.Time) {
	if !s.Plan.IsRunning() {
		return
	}
	s.Report = report.Report
	s.Report.Overlap = s.Plan.Overlap
	s.note = withReport(s.note, report, now)
}

func withReport(note binding.Note, report report, now metav1.Time) binding.Note {
	if report.State == fleet.Delivering {
		return note // What went wrong last time stands until this attempt ends.
	}
	since := note.Failure.Since
	note.Failure = binding.Failure{}
	note.Wait = ""
	switch {
	case report.State == fleet.Failed:
		if since.IsZero() {
			since = now
		}
		note.Failure = binding.Failure{Source: report.Source, Cause: problem.Excerpt(report.Problem.Message), Since: since}
	case report.onlyTheClusterShows:
		note.Wait = problem.Excerpt(report.Problem.Message)
	}
	return note
}

// ChangesBinding is false if WriteTo would leave the binding that the plan was made from as it is.
func (r Record) ChangesBinding() bool {
	changes := func(s SetRecord) bool { return s.note != s.Plan.Note || len(s.sources) > 0 }
	return len(r.invalidate) > 0 || len(r.clusterScoped) > 0 || slices.ContainsFunc(r.Sets, changes)
}

// WriteTo edits a binding, which may be newer than the one that the plan was made from.
func (r Record) WriteTo(b *binding.Binding) {
	for _, s := range r.Sets {
		name := s.Plan.Name()
		// If the stored note has changed, as when stock has applied the set, the plan knows nothing about it.
		if s.isAuthoritative || len(s.sources) > 0 || b.Note(name) == s.Plan.Note {
			b.SetNote(name, s.note)
		}
		for _, src := range s.sources {
			b.SetRecord(name, src.ref, src.record, src.signed)
		}
	}
	b.MarkStale(r.invalidate)
	for _, kind := range r.clusterScoped {
		b.AddClusterScopedKind(kind)
	}
}
