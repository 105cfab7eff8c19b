package binding

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/handover"
)

// signaturesAnnotation lists the Reconcile records whose objects tether's field
// manager holds. A record that stock writes, or rewrites, is not in it.
const signaturesAnnotation = handover.Prefix + "server-side-applied"

// A Record is what a binding says of one source of one set. The zero Record is none.
type Record struct {
	// Hash is empty in the record of a source that has never had anything to apply.
	Hash    string
	Applied bool
	Time    metav1.Time
}

// IsDue reports whether a source with the given hash has yet to be applied.
func (r Record) IsDue(hash string, reconciles bool) bool {
	return !r.Applied || reconciles && r.Hash != hash
}

// WasSent reports whether some version of the source has been sent, even if in vain.
func (r Record) WasSent() bool { return r.Applied || r.Hash != "" }

// Record returns what the binding says of a set's source.
func (b *Binding) Record(set string, ref addonsv1.ResourceRef) Record {
	return recordFrom(b.storedRecord(set, ref))
}

func recordFrom(stored *addonsv1.ResourceBinding) Record {
	if stored == nil {
		return Record{}
	}
	return Record{Hash: stored.Hash, Applied: ptr.Deref(stored.Applied, false), Time: stored.LastAppliedTime}
}

func (b *Binding) storedRecord(set string, ref addonsv1.ResourceRef) *addonsv1.ResourceBinding {
	records := b.partOf(set).storedRecords(set)
	for i := range records {
		if records[i].ResourceRef == ref {
			return &records[i]
		}
	}
	return nil
}

func (p *part) storedRecords(set string) []addonsv1.ResourceBinding {
	if entry := p.entry(set); entry != nil {
		return entry.Resources
	}
	return nil
}

// HasRecords reports whether any source of a set has been sent.
func (b *Binding) HasRecords(set string) bool {
	return slices.ContainsFunc(b.partOf(set).storedRecords(set), func(stored addonsv1.ResourceBinding) bool { return recordFrom(&stored).WasSent() })
}

// SetRecord stores a record, unless the set has no entry. One that differs only in its
// time is not stored, so that retries write nothing. signed says that tether's field
// manager holds the fields of the source's objects.
func (b *Binding) SetRecord(set string, ref addonsv1.ResourceRef, record Record, signed bool) {
	p := b.partOf(set)
	entry := p.entry(set)
	if entry == nil {
		return
	}
	stored := b.storedRecord(set, ref)
	if last := recordFrom(stored); stored == nil || last.Hash != record.Hash || last.Applied != record.Applied {
		entry.SetBinding(addonsv1.ResourceBinding{ResourceRef: ref, Hash: record.Hash, Applied: new(record.Applied), LastAppliedTime: record.Time})
		p.edited = true
	}
	if signed && b.WrittenByStock(set, ref) {
		p.signatures.Insert(signature(set, b.storedRecord(set, ref)))
		p.edited = true
	}
}

// WrittenByStock reports whether stock's field manager may hold the fields of a Reconcile source's objects.
func (b *Binding) WrittenByStock(set string, ref addonsv1.ResourceRef) bool {
	stored := b.storedRecord(set, ref)
	return stored != nil && !b.partOf(set).signatures.Has(signature(set, stored))
}

// StockWrites returns a digest that changes whenever stock applies a source of one of
// some Reconcile sets. It is empty if stock wrote none of their records.
func (b *Binding) StockWrites(sets []string) string {
	var unsigned []string
	for _, set := range sets {
		for _, stored := range b.partOf(set).storedRecords(set) {
			if s := signature(set, &stored); !b.partOf(set).signatures.Has(s) {
				unsigned = append(unsigned, s)
			}
		}
	}
	if len(unsigned) == 0 {
		return ""
	}
	return shortDigest([]byte(strings.Join(unsigned, " ")))
}

// recordsDigest changes whenever anyone rewrites one of a set's records.
func (p *part) recordsDigest(set string) string {
	var text []byte
	for _, stored := range p.storedRecords(set) {
		text = append(appendRecord(text, &stored), '\n')
	}
	return shortDigest(text)
}

// encodeSignatures drops the signatures of records that have been rewritten or removed.
func (p *part) encodeSignatures() {
	var current []string
	for _, entry := range p.object.Spec.Bindings {
		for _, stored := range entry.Resources {
			if s := signature(entry.ClusterResourceSetName, &stored); p.signatures.Has(s) {
				current = append(current, s)
			}
		}
	}
	p.setAnnotation(signaturesAnnotation, strings.Join(current, " "))
}

func signature(set string, stored *addonsv1.ResourceBinding) string {
	return shortDigest(appendRecord([]byte(set+"/"), stored))
}

func appendRecord(text []byte, stored *addonsv1.ResourceBinding) []byte {
	return fmt.Appendf(text, "%s/%s/%s/%d", stored.Kind, stored.Name, stored.Hash, stored.LastAppliedTime.Unix())
}

// shortDigest is short because a binding may hold 10,000 records, and its annotations 256 KiB.
func shortDigest(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:6])
}
