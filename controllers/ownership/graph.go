package ownership

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/labelvalue"
	"github.com/tether/tether/kube"
)

// A graph is some of a management cluster's objects: all for a command, and one
// Cluster's or one set's for the worker.
type graph struct {
	nodes map[id]*node
	// namedBy has the nodes whose spec names an id, and byLabel each node under its name as a label value.
	namedBy map[id][]*node
	byLabel map[id]*node
	// ofKind is keyed by ids that have no name.
	ofKind map[id][]*node
	// remedies has the kinds of the templates that health checks name.
	remedies map[schema.GroupKind]bool
	versions versions
}

func newGraph(versions versions, nodes ...*node) *graph {
	g := &graph{nodes: map[id]*node{}, namedBy: map[id][]*node{}, byLabel: map[id]*node{}, ofKind: map[id][]*node{}, remedies: map[schema.GroupKind]bool{}, versions: versions}
	for _, n := range nodes {
		if n == nil || g.nodes[n.id()] != nil {
			continue
		}
		g.nodes[n.id()] = n
		kind := id{kind: n.kind, namespace: n.Namespace}
		g.ofKind[kind] = append(g.ofKind[kind], n)
		if n.kind == setKind || n.kind == poolKind || n.kind == deploymentKind {
			g.byLabel[id{n.kind, n.Namespace, labelvalue.Of(n.Name)}] = n
		}
		for _, l := range n.links {
			if others := g.namedBy[l.to]; len(others) == 0 || others[len(others)-1] != n {
				g.namedBy[l.to] = append(others, n)
			}
			if l.role == remediation {
				g.remedies[l.to.kind] = true
			}
		}
	}
	return g
}

func compareIDs(a, b id) int {
	return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.kind.Kind, b.kind.Kind), cmp.Compare(a.name, b.name), cmp.Compare(a.kind.Group, b.kind.Group))
}

func (g *graph) sorted() []*node {
	return slices.SortedFunc(maps.Values(g.nodes), func(a, b *node) int { return compareIDs(a.id(), b.id()) })
}

// find also looks among the objects that have no namespace.
func (g *graph) find(i id) *node { return cmp.Or(g.nodes[i], g.nodes[id{kind: i.kind, name: i.name}]) }

func clusterID(n *node) id { return id{clusterKind, n.Namespace, n.clusterName} }

// naming returns the nodes of the given kinds whose spec names n.
func (g *graph) naming(n *node, kinds ...schema.GroupKind) []*node {
	return slices.DeleteFunc(slices.Clone(g.namedBy[n.id()]), func(other *node) bool { return !slices.Contains(kinds, other.kind) })
}

// isHeld reports whether n or its Cluster is really paused, or moving.
func (g *graph) isHeld(n *node) bool {
	cluster := g.nodes[clusterID(n)]
	return handover.IsHeld(n) || cluster != nil && (cluster.paused || handover.IsMoving(cluster))
}

func ownerID(child *node, ref metav1.OwnerReference) (owner id, version string) {
	gv, _ := schema.ParseGroupVersion(ref.APIVersion)
	return id{schema.GroupKind{Group: gv.Group, Kind: ref.Kind}, child.Namespace, ref.Name}, gv.Version
}

// selects is false for a selector that is empty or not valid.
func (n *node) selects(other *node) bool {
	selector, err := metav1.LabelSelectorAsSelector(n.selector)
	return err == nil && !selector.Empty() && selector.Matches(labels.Set(other.Labels))
}

// versions knows which version of each kind references should carry.
type versions func(schema.GroupKind) *kube.Definition

// current is a provider's contract version, else the most mature that is served.
// Its Version is empty for a kind that has no CRD.
func (v versions) current(kind schema.GroupKind) kube.Contract {
	d := v(kind)
	if d == nil || len(d.Served()) == 0 {
		return kube.Contract{}
	}
	contracts := []string{"v1beta2", "v1beta1"}
	if v.onlyV1Beta1() {
		contracts = contracts[1:] // That is the label which such a stock manager reads.
	}
	if contract, err := d.ContractAmong(contracts...); err == nil && kind.Group != clusterKind.Group && kind.Group != resourceSetKind.Group {
		return contract
	}
	return kube.Contract{Kind: kind.WithVersion(d.Served()[len(d.Served())-1]), Plural: d.Spec.Names.Plural}
}

func (v versions) onlyV1Beta1() bool {
	d := v(clusterKind)
	return d != nil && !slices.Contains(d.Served(), "v1beta2")
}

// metadata is the resource by which a kind's metadata is read and written.
func (v versions) metadata(kind schema.GroupKind) kube.Resource[*metav1.PartialObjectMetadata] {
	switch kind {
	case secretKind:
		return kube.Secrets.Metadata()
	case configMapKind:
		return kube.ConfigMaps.Metadata()
	}
	current := v.current(kind)
	return kube.ResourceOf(current.Kind, current.Plural, &metav1.PartialObjectMetadata{})
}
