package resourceset

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/handover"
)

// The annotations of a binding. They are stored data: see docs/stored-data.md.
const (
	clusterUIDAnnotation  = handover.Prefix + "cluster-uid"
	workloadUIDAnnotation = handover.Prefix + "workload-uid"
	// signaturesAnnotation lists the Reconcile records whose objects tether's
	// field manager holds. A record that stock writes, or rewrites, is not in it.
	signaturesAnnotation = handover.Prefix + "server-side-applied"
)

// An identity ties a binding's records to one Cluster object and to the
// workload cluster behind it.
type identity struct{ cluster, workload types.UID }

// identityOf is zero for a binding that is nil or that only stock has written.
func identityOf(binding *addonsv1.ClusterResourceSetBinding) identity {
	if binding == nil {
		return identity{}
	}
	return identity{
		cluster:  types.UID(binding.Annotations[clusterUIDAnnotation]),
		workload: types.UID(binding.Annotations[workloadUIDAnnotation]),
	}
}

// identify records whom a binding describes. If that is another workload
// cluster than before, the records are void, and all but stock's are dropped.
func identify(binding *addonsv1.ClusterResourceSetBinding, now identity, members roster) {
	if before := identityOf(binding); before.workload != "" && now.workload != "" && before.workload != now.workload {
		for i, entry := range binding.Spec.Bindings {
			if members(entry.ClusterResourceSetName).role != stocksSet {
				binding.Spec.Bindings[i].Resources = nil
			}
		}
		delete(binding.Annotations, notesAnnotation)
	}
	metav1.SetMetaDataAnnotation(&binding.ObjectMeta, clusterUIDAnnotation, string(now.cluster))
	metav1.SetMetaDataAnnotation(&binding.ObjectMeta, workloadUIDAnnotation, string(now.workload))
}

// recordOf returns what a binding, which may be nil, says of a set's source.
func recordOf(binding *addonsv1.ClusterResourceSetBinding, set string, ref addonsv1.ResourceRef) *addonsv1.ResourceBinding {
	if entry := entryOf(binding, set); entry != nil {
		for i, record := range entry.Resources {
			if record.ResourceRef == ref {
				return &entry.Resources[i]
			}
		}
	}
	return nil
}

func hasRecords(binding *addonsv1.ClusterResourceSetBinding, set string) bool {
	entry := entryOf(binding, set)
	return entry != nil && len(entry.Resources) > 0
}

// isDue reports whether a source with this record, which may be nil, is to be applied.
func isDue(record *addonsv1.ResourceBinding, hash string, reconciles bool) bool {
	return record == nil || !ptr.Deref(record.Applied, false) || reconciles && record.Hash != hash
}

// A receipt is the result of an attempt at one source.
type receipt struct {
	set     string
	ref     addonsv1.ResourceRef
	hash    string
	applied bool
	signed  bool
}

// record enters receipts in a binding. One that says nothing new leaves its
// record as it is, so that retries write nothing.
func record(binding *addonsv1.ClusterResourceSetBinding, receipts []receipt, now metav1.Time) {
	signatures := signaturesIn(binding)
	for _, r := range receipts {
		entry := entryOf(binding, r.set)
		if entry == nil {
			continue
		}
		if last := recordOf(binding, r.set, r.ref); last == nil || last.Hash != r.hash || ptr.Deref(last.Applied, false) != r.applied {
			entry.SetBinding(addonsv1.ResourceBinding{ResourceRef: r.ref, Hash: r.hash, Applied: new(r.applied), LastAppliedTime: now})
		}
		if r.signed {
			signatures = append(signatures, signature(r.set, recordOf(binding, r.set, r.ref)))
		}
	}

	var live []string
	for _, entry := range binding.Spec.Bindings {
		for _, record := range entry.Resources {
			if s := signature(entry.ClusterResourceSetName, &record); slices.Contains(signatures, s) {
				live = append(live, s)
			}
		}
	}
	delete(binding.Annotations, signaturesAnnotation)
	if len(live) > 0 {
		metav1.SetMetaDataAnnotation(&binding.ObjectMeta, signaturesAnnotation, strings.Join(live, " "))
	}
}

// recordedByStock reports whether a source's objects were last written by stock.
func recordedByStock(binding *addonsv1.ClusterResourceSetBinding, set string, ref addonsv1.ResourceRef) bool {
	record := recordOf(binding, set, ref)
	return record != nil && !slices.Contains(signaturesIn(binding), signature(set, record))
}

func signaturesIn(binding *addonsv1.ClusterResourceSetBinding) []string {
	return strings.Fields(binding.Annotations[signaturesAnnotation])
}

// signature is short because a binding may hold 10,000 records, and its annotations 256 KiB.
func signature(set string, record *addonsv1.ResourceBinding) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%s/%s/%d", set, record.Kind, record.Name, record.Hash, record.LastAppliedTime.Unix()))
	return fmt.Sprintf("%x", sum[:6])
}
