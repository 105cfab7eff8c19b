package resourceset

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

// An errand is what one edition needs done on one cluster, and how that went.
type errand struct {
	*edition
	note note
	// owed is set while the binding does not show the edition as applied and pruned.
	owed bool
	// newcomer is set if the cluster has nothing of the set.
	newcomer bool
	// hold is why nothing may be sent, and paused is set if that is the Cluster's own state.
	hold   string
	paused bool
	// rollout is nil unless an edit is going out in waves, and released says if they have reached the cluster.
	rollout  *rollout
	released bool

	parcels shipment
	// resyncs has every object sent again, and inspects has the workloads read.
	resyncs, inspects bool

	// inventoryErr is errNotYet until the inventory has been pruned.
	inventoryErr error
	inspection   trial
	report       report
}

type errands []*errand

// isOwed reports whether a binding lacks something of an edition.
func (e *edition) isOwed(binding *addonsv1.ClusterResourceSetBinding, n note) bool {
	return e.prunes() && n.Pruned != e.revision || slices.ContainsFunc(e.deliverable(), func(s *source) bool {
		return isDue(recordOf(binding, e.set.Name, s.ref), s.hash, e.reconciles())
	})
}

// plan decides what a cluster needs. The binding may be nil.
func plan(cluster string, binding *addonsv1.ClusterResourceSetBinding, matching []*edition, unfinished shipment, find directory, now time.Time) errands {
	all, due, notes := make(errands, len(matching)), pack(binding, matching, unfinished), notesIn(binding)
	for i, edition := range matching {
		e := &errand{edition: edition, note: notes[edition.set.Name], parcels: due.of(edition), released: true}
		e.newcomer = !hasRecords(binding, e.set.Name)
		e.owed = e.isOwed(binding, e.note) || slices.ContainsFunc(e.parcels, func(p *parcel) bool { return !p.repeat })
		e.joinRollout(cluster)
		// A failure that outlives a restart is looked at again at once.
		e.resyncs = e.released && (e.resyncDue(cluster, now) || e.resync > 0 && len(e.parcels) == 0 && e.note.Failure != failure{})
		all[i] = e
	}

	// Manifests of one object are merged, so a set would carry another's held
	// edit, or remove the fields of one whose source cannot be read.
	unsettled := slices.DeleteFunc(slices.Clone(all), func(e *errand) bool { return !e.reconciles() || len(e.faults) == 0 && e.hold == "" })
	holds := make([]string, len(all))
	for i, e := range all {
		holds[i] = cmp.Or(e.hold, e.heldBy(unsettled), awaitedBy(e.edition, binding, all, find))
	}
	for i, e := range all {
		e.hold = holds[i]
	}
	return all
}

func (e *errand) heldBy(unsettled errands) string {
	for _, other := range unsettled {
		shared := slices.Contains(strings.Fields(e.note.Shares), other.set.Name) || slices.Contains(strings.Fields(other.note.Shares), e.set.Name)
		switch {
		case other == e || !e.reconciles():
		case other.hold != "" && (shared || overlapOf(e.edition, []*edition{other.edition}) != ""):
			return "it shares an object with the set " + other.set.Name + ", whose edit is held back"
		case shared:
			return "it shares an object with the set " + other.set.Name + ", which has a faulty source"
		}
	}
	return ""
}

func (e *errand) joinRollout(cluster string) {
	r := e.edition.rollout.Load()
	if r == nil || r.Done {
		return
	}
	rank, sent := rankOf(cluster), e.note.Sent.Revision == e.revision
	e.rollout, e.released = r, r.released(rank)
	switch {
	case sent || !e.owed:
	case r.halted():
		e.hold = "the rollout is halted"
	case !e.released && !e.newcomer:
		e.hold = "the rollout has not reached this cluster"
	}
	// Also if there was nothing to send: the cluster may have the bad part of an earlier edit.
	if (!sent || !e.note.Sent.First) && !e.owed && !r.halted() && r.inWave(rank) {
		if last := e.ledger.trialOf(cluster); last.result == trialPassed {
			e.inspection = last
		} else {
			e.inspects = true
		}
	}
}

// sends reports whether the errand writes to the cluster.
func (e *errand) sends() bool { return e.hold == "" && (e.owed || e.resyncs || len(e.parcels) > 0) }

func (e *errand) needsConnection() bool { return e.sends() || e.inspects }

// startsTrial reports whether the errand is the first to bring an edit under a rollout.
func (e *errand) startsTrial() bool {
	return e.rollout != nil && e.hold == "" && e.owed && e.note.Sent.Revision != e.revision
}

// load adds the sources that are recorded as applied, where they are to be sent
// all the same: to mend drift, or to be sure that each object is in the inventory.
func (e *errand) load(cluster string, matching []*edition, now time.Time) {
	if !e.sends() {
		return
	}
	if e.reconciles() && len(e.faults) == 0 {
		e.note.Shares = strings.Join(sharersOf(e.edition, matching), " ")
	}
	if e.prune {
		e.inventoryErr = errNotYet
	}
	if e.resyncs {
		e.ledger.enterResync(cluster, now)
		e.parcels.rewind()
	}
	if e.resyncs || e.prunes() {
		e.parcels = e.parcels.withRepeats(e.edition)
	}
}

// stand reports on an errand that is not run. short is for a cluster that lacks something.
func (e *errand) stand(short report) {
	switch {
	case e.owed && e.hold != "":
		e.report = report{state: waiting, why: fault{text: e.hold}}
	case e.owed, e.needsConnection() && (short.state == failed || e.note.Failure != failure{}):
		e.report = short
	default:
		e.report = report{state: applied}
	}
}

// finish reports on an errand that was run, and leaves in it the parcels to keep for the next attempt.
func (e *errand) finish(broken error, now metav1.Time) {
	if !e.sends() {
		e.stand(report{state: delivering})
		return
	}
	left := slices.DeleteFunc(slices.Clone(e.parcels), (*parcel).complete)
	inventoryFailed := e.inventoryErr != nil && !errors.Is(e.inventoryErr, errNotYet)
	switch e.report = shipmentReport(left, broken); {
	case e.report.state == failed:
	case inventoryFailed:
		e.report = report{state: failed, why: faultf(applyFailed, "cannot prune: %s", explain(e.inventoryErr, false))}
	case e.report.state == applied && e.prunes() && e.inventoryErr != nil:
		e.report = report{state: delivering}
	}
	unfinished := e.report.state != applied
	// A resync is no news unless it fails.
	if !e.owed && e.report.state != failed && (e.note.Failure == failure{}) {
		e.report = report{state: applied}
	}

	if e.owed {
		if e.rollout == nil {
			e.note.Sent = dispatch{}
		} else if e.startsTrial() {
			e.note.Sent = dispatch{Revision: e.revision, Time: now, First: e.newcomer}
		}
		if e.note.Pruned = ""; e.prunes() && !unfinished {
			e.note.Pruned = e.revision
		}
	}
	// Until pruning is done, what was sent is kept, or each attempt would send it again.
	if !unfinished || !e.prunes() {
		e.parcels = left
	}
}

func (all errands) parcels(include func(*errand) bool) (due shipment) {
	for _, e := range all {
		if include(e) {
			due = append(due, e.parcels...)
		}
	}
	return due
}

// notes are as the errands leave them. changed is set if a failure has come, gone or changed.
func (all errands) notes(now metav1.Time) (amended notes, changed bool) {
	amended = notes{}
	for _, e := range all {
		n := e.note
		n.Failure = n.Failure.after(e.report, now)
		amended[e.set.Name], changed = n, changed || n != e.note
	}
	return amended, changed
}

// shipmentReport says how a cluster stands with an edition, given what is left of it.
func shipmentReport(left shipment, broken error) report {
	switch failures := left.failures(); {
	case len(left) == 0:
		return report{state: applied}
	case failures != "":
		return report{state: failed, source: left.firstFailedSource(), why: fault{cause: applyFailed, text: failures}}
	case broken != nil:
		return report{state: waiting, why: fault{text: "another set's object is in the way: " + explain(broken, true)}}
	}
	return report{state: delivering}
}
