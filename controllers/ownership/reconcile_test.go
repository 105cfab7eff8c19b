package ownership

import (
	"maps"
	"slices"
	"testing"
)

func TestAMissingOwnerIsLeftToTheObjectsOwnWorker(t *testing.T) {
	for name, test := range map[string]struct {
		// child loses its owners, or with oldVersion gets an old apiVersion in them.
		child      string
		oldVersion bool
		// running is the object that another of tether's workers runs.
		running    string
		wantRepair bool
	}{
		"a MachineDeployment of stock's":          {child: "MachineDeployment/md", wantRepair: true},
		"a MachineDeployment of tether's":         {child: "MachineDeployment/md", running: "MachineDeployment/md"},
		"its MachineSet":                          {child: "MachineSet/set", running: "MachineDeployment/md"},
		"its template":                            {child: "InfraMachineTemplate/md", running: "MachineDeployment/md"},
		"a template while only a pool is run":     {child: "InfraMachineTemplate/md", running: "MachinePool/pool", wantRepair: true},
		"the InfraMachinePool of tether's pool":   {child: "InfraMachinePool/pool", running: "MachinePool/pool"},
		"the source of tether's set":              {child: "ConfigMap/cni", running: "ClusterResourceSet/cni"},
		"the binding of tether's set":             {child: "ClusterResourceSetBinding/c", running: "ClusterResourceSet/cni"},
		"an old version on an object of tether's": {child: "MachineSet/set", oldVersion: true, running: "MachineDeployment/md", wantRepair: true},
	} {
		t.Run(name, func(t *testing.T) {
			objects := newFleet(t)
			child := objects[test.child]
			if test.oldVersion {
				child.OwnerReferences[0].APIVersion = "cluster.x-k8s.io/v1beta1"
			} else {
				child.OwnerReferences = nil
			}
			g := newGraph(servingBoth, slices.Collect(maps.Values(objects))...)
			findings := g.audit(child, nil)
			if len(findings) == 0 {
				t.Fatal("there is no finding to decide on")
			}
			for _, f := range findings {
				if got := shouldRepair(g, f, func(obj *object) bool { return obj == objects[test.running] }); got != test.wantRepair {
					t.Errorf("%s (%s): repaired is %t, want %t", f.Fault, f.Detail, got, test.wantRepair)
				}
			}
		})
	}
}

func TestNothingIsRepairedOnOrBelowAnObjectWithTetherPaused(t *testing.T) {
	objects := newFleet(t)
	objects["MachineDeployment/md"].Annotations = map[string]string{"tether/paused": "true"}
	objects["MachineDeployment/md"].OwnerReferences = nil
	objects["MachineSet/set"].OwnerReferences = nil
	g := newGraph(servingBoth, slices.Collect(maps.Values(objects))...)
	findings := objects.audit()
	if len(findings) != 2 {
		t.Fatalf("got the findings %s, want two", describe(findings))
	}
	for _, f := range findings {
		if !f.Paused || shouldRepair(g, f, func(*object) bool { return false }) {
			t.Errorf("%s/%s is not left alone", f.Kind, f.Name)
		}
	}
}
