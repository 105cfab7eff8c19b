package cli

import (
	"testing"

	"github.com/tether/tether/controllers/ownership"
)

func TestTreeAsText(t *testing.T) {
	objects := []ownership.TreeObject{{Kind: "Cluster", Name: "c"}, {Kind: "MachinePool", Name: "p"}, {Kind: "Config", Name: "x"}}
	tests := []struct {
		name  string
		edges []ownership.TreeEdge
		want  string
	}{{
		name:  "siblings are sorted",
		edges: []ownership.TreeEdge{{Owner: 0, Child: 1}, {Owner: 0, Child: 2}},
		want:  "Cluster/c\n├─ Config/x\n└─ MachinePool/p\n",
	}, {
		name:  "an object with two owners is drawn under its controller",
		edges: []ownership.TreeEdge{{Owner: 0, Child: 1}, {Owner: 0, Child: 2}, {Owner: 1, Child: 2, Controller: true}},
		want:  "Cluster/c\n└─ MachinePool/p\n   └─ Config/x\n",
	}, {
		name:  "objects that own each other are drawn once",
		edges: []ownership.TreeEdge{{Owner: 1, Child: 2}, {Owner: 2, Child: 1}},
		want:  "Cluster/c\nMachinePool/p\n└─ Config/x\n",
	}}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			if got := treeAsText(&ownership.Tree{Objects: objects, Edges: test.edges}); got != test.want {
				t.Errorf("got\n%swant\n%s", got, test.want)
			}
		})
	}
}
