package ownership

import (
	"slices"

	"k8s.io/utils/ptr"
)

// A Tree is the part of a survey that belongs to one Cluster. It is part of the JSON output.
type Tree struct {
	// Objects starts with the Cluster.
	Objects []TreeObject `json:"objects"`
	Edges   []TreeEdge   `json:"edges"`
}

// A TreeObject is an object and its faults.
type TreeObject struct {
	Group    string    `json:"group"`
	Kind     string    `json:"kind"`
	Name     string    `json:"name"`
	Findings []Finding `json:"findings,omitempty"`
}

// A TreeEdge joins two objects, given by their indexes.
type TreeEdge struct {
	Owner      int  `json:"owner"`
	Child      int  `json:"child"`
	Controller bool `json:"controller"`
	// Missing marks a reference that should be there, and is not.
	Missing bool `json:"missing"`
}

// Tree returns nil if there is no such Cluster. Besides what the Cluster owns, it
// has its binding, that binding's sets with their sources, and all that is labelled for it.
func (s *Survey) Tree(namespace, name string) *Tree {
	g, root := s.graph, id{clusterKind, namespace, name}
	if g.nodes[root] == nil {
		return nil
	}
	findings := map[*node][]Finding{}
	for _, f := range s.Findings {
		findings[f.child] = append(findings[f.child], f)
	}
	type arc struct {
		child *node
		TreeEdge
	}
	below := map[*node][]arc{}
	starts := []*node{g.nodes[root]}
	for _, n := range g.sorted() {
		for _, ref := range n.OwnerReferences {
			named, _ := ownerID(n, ref)
			below[g.find(named)] = append(below[g.find(named)], arc{n, TreeEdge{Controller: ptr.Deref(ref.Controller, false)}})
		}
		for _, f := range findings[n] {
			if f.Fault == missingOwner && f.owner != nil {
				below[f.owner] = append(below[f.owner], arc{n, TreeEdge{Controller: f.flags.controller, Missing: true}})
			}
		}
		if clusterID(n) != root {
			continue
		}
		sets, _ := linked(member)(g, n)
		for _, set := range sets {
			starts = append(starts, g.nodes[set])
		}
		starts = append(starts, n)
	}

	tree, at := &Tree{Edges: []TreeEdge{}}, map[*node]int{}
	var visit func(n *node) int
	visit = func(n *node) int {
		if index, seen := at[n]; seen {
			return index
		}
		index := len(tree.Objects)
		at[n], tree.Objects = index, append(tree.Objects, TreeObject{Group: n.kind.Group, Kind: n.kind.Kind, Name: n.Name, Findings: findings[n]})
		for _, a := range slices.DeleteFunc(below[n], func(a arc) bool { return a.child.kind == bindingKind && a.child.Name != name }) {
			a.Owner, a.Child = index, visit(a.child)
			tree.Edges = append(tree.Edges, a.TreeEdge)
		}
		return index
	}
	for _, n := range starts {
		visit(n)
	}
	return tree
}
