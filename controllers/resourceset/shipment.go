package resourceset

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/remote"
)

// A shipment is all that one cluster lacks.
type shipment []*parcel

// A parcel is one source on its way to one cluster.
type parcel struct {
	edition *edition
	source  *source
	items   []item
	// touched is set once the cluster may have been changed, or has refused.
	touched bool
	// repeat is set if the source is recorded as applied, and is sent all the same.
	repeat bool
	// stalls counts the attempts at its items that got no answer.
	stalls int
}

// An item is one object of a parcel.
type item struct {
	*manifest.Object
	parcel *parcel
	// inherited is set while stock's field manager may hold the object's fields.
	inherited bool
	sent      bool
	// mixed is set if what was refused may hold another set's Secret.
	mixed bool
	// err is how the last attempt failed, and stalls counts those that got no answer.
	err                     error
	stalls                  int
	failingSince, lastTried time.Time
}

func (it *item) conclude(err error, now time.Time) {
	if it.err == nil {
		it.failingSince = now
	}
	it.sent, it.err, it.lastTried = err == nil, err, now
}

// resting keeps a refused object from being sent each time that something else
// wakes its cluster. The rest is shorter than the queue's own backoff.
func (it *item) resting(now time.Time) bool {
	refused := it.err != nil && !meta.IsNoMatchError(it.err) && !remote.Broken(it.err)
	return refused && now.Sub(it.lastTried) < min(it.lastTried.Sub(it.failingSince)/2, 50*time.Second)
}

// pack lists what a binding, which may be nil, does not record as applied.
// Parcels from the last, unfinished shipment keep their progress.
func pack(binding *addonsv1.ClusterResourceSetBinding, editions []*edition, unfinished shipment) (due shipment) {
	for _, e := range editions {
		for _, source := range e.deliverable() {
			last := unfinished.find(e, source)
			// An edit may have been sent in part, left unrecorded, and then reverted.
			unrecorded := last != nil && last.touched && !last.repeat && e.reconciles()
			owed := unrecorded || isDue(recordOf(binding, e.set.Name, source.ref), source.hash, e.reconciles())
			resumable := last != nil && last.source.hash == source.hash && last.edition.prune == e.prune && last.repeat != owed
			if !owed && (!resumable || e.resync == 0 && !e.prune) {
				continue
			}
			if !resumable {
				last = newParcel(source, e.reconciles() && recordedByStock(binding, e.set.Name, source.ref))
				last.touched = unrecorded
			}
			last.edition = e
			due = append(due, last)
		}
	}
	return due
}

func newParcel(source *source, inherited bool) *parcel {
	p := &parcel{source: source, items: make([]item, len(source.bundle.Objects))}
	for i := range p.items {
		p.items[i] = item{Object: &source.bundle.Objects[i], parcel: p, inherited: inherited}
	}
	return p
}

// withRepeats returns a parcel for every source of an edition, given those that there are.
func (s shipment) withRepeats(e *edition) (all shipment) {
	for _, source := range e.deliverable() {
		p := s.find(e, source)
		if p == nil {
			p = newParcel(source, false)
			p.edition, p.repeat = e, true
		}
		all = append(all, p)
	}
	return all
}

// rewind has every object sent again.
func (s shipment) rewind() {
	for _, p := range s {
		for i := range p.items {
			p.items[i].sent = false
		}
	}
}

func (s shipment) find(e *edition, source *source) *parcel {
	for _, p := range s {
		if p.edition.set.UID == e.set.UID && p.source.ref == source.ref {
			return p
		}
	}
	return nil
}

// of returns the parcels of one edition.
func (s shipment) of(e *edition) shipment {
	return slices.DeleteFunc(slices.Clone(s), func(p *parcel) bool { return p.edition != e })
}

// unsent returns the items to send, in order. Namespaces and CRDs go first. A
// source or object that stalled goes last, or its slow webhook would hold up the rest.
func (s shipment) unsent() (items []*item) {
	for _, p := range s {
		for i := range p.items {
			if !p.items[i].sent {
				items = append(items, &p.items[i])
			}
		}
	}
	slices.SortStableFunc(items, func(a, b *item) int {
		return cmp.Or(cmp.Compare(a.parcel.stalls, b.parcel.stalls), cmp.Compare(a.stalls, b.stalls), cmp.Compare(tierOf(a.Object), tierOf(b.Object)))
	})
	return items
}

func tierOf(object *manifest.Object) int {
	if object.Foundation() {
		return 0
	}
	return 1
}

func (p *parcel) complete() bool {
	return !slices.ContainsFunc(p.items, func(it item) bool { return !it.sent })
}

func (s shipment) receipts() (receipts []receipt) {
	for _, p := range s {
		if !p.repeat && (p.touched || p.complete()) {
			receipts = append(receipts, receipt{
				set: p.edition.set.Name, ref: p.source.ref, hash: p.source.hash, applied: p.complete(),
				signed: p.edition.reconciles() && !slices.ContainsFunc(p.items, func(it item) bool { return it.inherited }),
			})
		}
	}
	return receipts
}

// failures describes the first few objects that failed, in the sources' order.
func (s shipment) failures() string {
	var lines []string
	for _, p := range s {
		for _, it := range p.items {
			if it.err != nil && len(lines) < fewExamples {
				confidential := p.source.ref.Kind == secretKind || it.IsSecret() || it.mixed
				lines = append(lines, fmt.Sprintf("%s from %s: %s", excerpt(it.String()), describe(p.source.ref), explain(it.err, confidential)))
			}
		}
	}
	return strings.Join(lines, "; ")
}

func (s shipment) firstFailedSource() string {
	for _, p := range s {
		if slices.ContainsFunc(p.items, func(it item) bool { return it.err != nil }) {
			return describe(p.source.ref)
		}
	}
	return ""
}

// refusedForGood tells a bad object from a cluster's passing trouble.
func (s shipment) refusedForGood() bool {
	return slices.ContainsFunc(s.unsent(), func(it *item) bool {
		patience := 15 * time.Second
		switch {
		case it.err == nil, errors.Is(it.err, object.ErrTerminating):
			return false
		case apierrors.IsInvalid(it.err), apierrors.IsBadRequest(it.err):
			return true
		case apierrors.IsForbidden(it.err):
			patience = 3 * time.Second // An API server that has just started refuses everything.
		}
		return it.lastTried.Sub(it.failingSince) >= patience
	})
}
