package resourceset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
)

// pruneGrace lets an object move from one source or set to another in two edits.
const pruneGrace = 3 * time.Second

var (
	// errNotYet means that pruning was put off, and has not failed.
	errNotYet       = errors.New("pruning is put off")
	errHeirsUnknown = errors.New("may have what left, and has a fault")
)

// whyNotPruning is empty if an edition is known to be all that its set ships.
func (e *edition) whyNotPruning() string {
	if len(e.faults) > 0 {
		return e.faults[0].text
	}
	if len(e.sources) == 0 {
		return "the set has no sources"
	}
	for _, s := range e.sources {
		if len(s.bundle.Objects) == 0 {
			return describe(s.ref) + " is empty"
		} else if s.blankKey != "" {
			return "key " + s.blankKey + " of " + describe(s.ref) + " is empty"
		}
	}
	return ""
}

func (e *edition) prunes() bool { return e.prune && e.whyNotPruning() == "" }

// ships reports whether a live object is one of an edition's. A manifest may
// give a namespace to a kind that has none.
func (e *edition) ships(live objectID) bool {
	if live.namespace != "" {
		return e.objects()[live] != nil
	}
	return e.shipsAny(func(id objectID) bool { return id.kind == live.kind && id.name == live.name })
}

func (e *edition) shipsAny(match func(objectID) bool) bool {
	for id := range e.objects() {
		if match(id) {
			return true
		}
	}
	return false
}

// A leaver is a member of an inventory that its set no longer ships.
type leaver struct {
	client object.Client
	object *manifest.Object
	id     objectID
	live   *metav1.ObjectMeta
}

// A fate is what becomes of a leaver.
type fate struct {
	doomed bool
	// heir is another set that ships it.
	heir *edition
}

// fateOf decides on a leaver. sets are all that select the cluster, and
// resourceOf names a kind as its CRD is named.
func fateOf(l leaver, sets []*edition, resourceOf func(schema.GroupKind) string) fate {
	appliedByTether := slices.ContainsFunc(l.live.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		// Endpoints, for one, are given the labels of their Service.
		return entry.Manager == kube.FieldManager && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(partOfLabel))
	})
	if !appliedByTether || l.live.DeletionTimestamp != nil {
		return fate{}
	}
	if at := slices.IndexFunc(sets, func(e *edition) bool { return e.ships(l.id) }); at >= 0 {
		return fate{heir: sets[at]}
	}
	wish, stated := l.live.Annotations[pruneAnnotation]
	wanted, _ := parseSwitch(strings.TrimSpace(wish))
	if !l.object.Foundation() {
		return fate{doomed: wanted || !stated}
	}
	inside := func(id objectID) bool {
		if l.id.kind.Group == "" {
			return id.namespace == l.id.name
		}
		return strings.HasSuffix(l.id.name, "."+id.kind.Group) && resourceOf(id.kind) == l.id.name
	}
	return fate{doomed: wanted && !slices.ContainsFunc(sets, func(e *edition) bool { return e.shipsAny(inside) })}
}

func (c *courier) fateOf(ctx context.Context, l leaver, sets []*edition) fate {
	return fateOf(l, sets, func(kind schema.GroupKind) string {
		endpoint, err := c.connection.Discovery.Locate(ctx, kind)
		if err != nil && !meta.IsNoMatchError(err) {
			return l.id.name // In doubt, the CRD stays.
		}
		return endpoint.Resource.GroupResource().String()
	})
}

// leavers come with Namespaces and CRDs last.
func (c *courier) leavers(ctx context.Context, inv *inventory, e *edition) (leavers []leaver, err error) {
	for _, name := range sets.List(inv.scope.kinds) {
		kind := schema.ParseGroupKind(name)
		err := object.List(ctx, c.connection, kind, partOfLabel+"="+inv.id, func(endpoint kube.Endpoint, member *metav1.PartialObjectMetadata) {
			if id := (objectID{kind, member.Namespace, member.Name}); !e.ships(id) {
				named := &manifest.Object{Kind: kind.WithVersion(endpoint.Resource.Version), Namespace: id.namespace, Name: id.name}
				leavers = append(leavers, leaver{object.At(c.connection, endpoint, named), named, id, &member.ObjectMeta})
			}
		})
		if err != nil {
			return nil, fmt.Errorf("listing each %s: %w", excerpt(name), err)
		}
	}
	slices.SortStableFunc(leavers, func(a, b leaver) int { return cmp.Compare(tierOf(b.object), tierOf(a.object)) })
	return leavers, nil
}

// prune deletes what has left an edition, and then narrows the inventory.
func (c *courier) prune(ctx context.Context, inv *inventory, e *edition) error {
	leavers, err := c.leavers(ctx, inv, e)
	if err != nil {
		return err
	}
	var selecting []*edition
	if len(leavers) > 0 {
		if time.Since(e.born) < pruneGrace {
			return errNotYet
		}
		if selecting, err = c.selecting(ctx); err != nil {
			return err
		}
	}

	remaining := scopeOf(e)
	var firstErr error
	for _, l := range leavers {
		if c.connection.Retired() || !c.mayWrite() || e.retired.Load() {
			return errNotYet
		}
		var err error
		switch f := c.fateOf(ctx, l, selecting); {
		case f.heir != nil && f.heir.set.UID == e.set.UID:
			return errNotYet // It is back, in an edition that is not published yet.
		case f.heir != nil:
			err = l.bequeath(ctx, f.heir)
		case f.doomed:
			klog.FromContext(ctx).Info("Pruning", "set", e.set.Name, "object", l.object.String())
			err = l.client.Delete(ctx, metav1.Preconditions{UID: &l.live.UID, ResourceVersion: &l.live.ResourceVersion}, metav1.DeletePropagationBackground)
		default:
			remaining.add(l.id)
		}
		if c.noteIfBroken(err); err != nil && !apierrors.IsNotFound(err) {
			firstErr = cmp.Or(firstErr, fmt.Errorf("%s: %w", excerpt(l.object.String()), err))
		}
	}
	if apierrors.IsConflict(firstErr) {
		return errNotYet
	} else if firstErr != nil {
		return firstErr
	}
	return inv.write(ctx, remaining)
}

// bequeath moves a leaver to its heir's inventory, or out of any.
func (l leaver) bequeath(ctx context.Context, heir *edition) error {
	label := ""
	if heir.prune {
		label = applySetID(heir.set.Name)
	}
	return l.client.SetLabel(ctx, l.live.ResourceVersion, partOfLabel, label)
}

// selecting reads every set that selects the Cluster, whoever runs it. It fails
// if any of them might ship more than can be read.
func (p *pass) selecting(ctx context.Context) (editions []*edition, err error) {
	untouched := func(*source, *metav1.ObjectMeta) (bool, error) { return false, nil }
	for _, set := range p.sets.InNamespace(p.key.Namespace) {
		if set.DeletionTimestamp != nil || !Selects(set, p.cluster) {
			continue
		}
		var sources []*source
		for _, ref := range set.Spec.Resources {
			source, _ := p.library.load(ctx, set.Namespace, ref, untouched) // An error is in its fault.
			sources = append(sources, source)
		}
		editions = append(editions, newEdition(set, sources))
	}
	return editions, checkHeirs(editions)
}

func checkHeirs(selecting []*edition) error {
	for _, e := range selecting {
		if len(e.faults) > 0 {
			return fmt.Errorf("the set %s %w: %s", e.set.Name, errHeirsUnknown, e.faults[0].text)
		}
	}
	return nil
}
