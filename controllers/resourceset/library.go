package resourceset

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/kube"
)

// A library fetches and parses a source once per version, for all sets and
// clusters. Of other ConfigMaps and Secrets it sees only metadata. It has one
// shelf per kind; the CRD admits no other kinds.
type library map[string]*shelf

type shelf struct {
	client   sourceClient
	metadata *kube.Store[*metav1.PartialObjectMetadata]
	ownedBy  kube.Index[*metav1.PartialObjectMetadata]

	mu    sync.Mutex
	slots map[kube.Key]*slot
}

// A slot is locked over requests, so that sets that share a source take turns.
type slot struct {
	sync.Mutex
	// source is nil until it is fetched, and metadata also if it does not exist.
	source   *source
	metadata *metav1.ObjectMeta
}

func newLibrary(api *kube.API) library {
	l := library{
		configMapKind: {metadata: caches.ConfigMaps(api)},
		secretKind:    {metadata: caches.Secrets(api)},
	}
	for kind, client := range newSourceClients(api) {
		l[kind].client = client
		l[kind].ownedBy = l[kind].metadata.Index("set", owningSets)
		l[kind].slots = map[kube.Key]*slot{}
	}
	return l
}

// An ownerEdit may replace the owner references and labels in metadata, and says if it did.
type ownerEdit func(source *source, metadata *metav1.ObjectMeta) (changed bool, err error)

// load returns a source, and has edit look over its owners if it exists. It
// returns a source even with an error: one with a fault, if that is the best it has.
func (l library) load(ctx context.Context, namespace string, ref addonsv1.ResourceRef, edit ownerEdit) (*source, error) {
	shelf, key := l[ref.Kind], kube.Key{Namespace: namespace, Name: ref.Name}
	slot := shelf.slot(key)
	slot.Lock()
	defer slot.Unlock()

	if !slot.agreesWith(shelf.metadata.Get(key)) {
		source, metadata, err := shelf.client.fetch(ctx, key)
		if err != nil {
			return source, err
		}
		slot.source, slot.metadata = source, metadata
	}
	source := slot.source
	if slot.metadata == nil {
		return source, nil
	}

	edited := *slot.metadata
	changed, err := edit(source, &edited)
	if !changed || err != nil {
		return source, err
	}
	// The patch is guarded, so the new version has the body that was parsed.
	if slot.metadata, err = shelf.client.patch(ctx, slot.metadata, &edited); err != nil {
		slot.source = nil
		return source, err
	}
	shelf.metadata.Observe(&metav1.PartialObjectMetadata{ObjectMeta: *slot.metadata})
	return source, nil
}

func (s *slot) agreesWith(watched *metav1.PartialObjectMetadata) bool {
	if s.source == nil || (watched == nil) != (s.metadata == nil) {
		return false
	}
	return watched == nil || watched.ResourceVersion == s.metadata.ResourceVersion
}

func (s *shelf) slot(key kube.Key) *slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slots[key] == nil {
		s.slots[key] = &slot{}
	}
	return s.slots[key]
}

// ownedBy lists the objects that have an owner reference to a set.
func (l library) ownedBy(set kube.Key) []addonsv1.ResourceRef {
	var refs []addonsv1.ResourceRef
	for kind, shelf := range l {
		for _, obj := range shelf.ownedBy(set.Namespace, set.Name) {
			refs = append(refs, addonsv1.ResourceRef{Kind: kind, Name: obj.Name})
		}
	}
	return refs
}

func (l library) evict(namespace string, ref addonsv1.ResourceRef) {
	shelf := l[ref.Kind]
	shelf.mu.Lock()
	defer shelf.mu.Unlock()
	delete(shelf.slots, kube.Key{Namespace: namespace, Name: ref.Name})
}
