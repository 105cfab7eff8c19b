package ownership

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/tether/tether/kube"
)

// healthy has each object as Kind/name, its owners, and the rest as YAML. "!"
// marks a blocking controller, "^" one that does not block, and "+" a plain owner that does.
const healthy = `
ClusterClass/class | | spec: {workers: {machineDeployments: [{infrastructure: {templateRef: {apiVersion: infrastructure.~/v1beta1, kind: InfraMachineTemplate, name: class}}}]}}
InfraMachineTemplate/class | ClusterClass/class |
Cluster/c | | spec: {topology: {}, infrastructureRef: {apiGroup: infrastructure.~, kind: InfraCluster, name: c}, controlPlaneRef: {apiGroup: controlplane.~, kind: KubeadmControlPlane, name: cp}}
InfraCluster/c | Cluster/c! |
KubeadmControlPlane/cp | Cluster/c! | spec: {machineTemplate: {spec: {infrastructureRef: {apiGroup: infrastructure.~, kind: InfraMachineTemplate, name: cp}}}}
InfraMachineTemplate/cp | Cluster/c |
Machine/cp | KubeadmControlPlane/cp! | labels: {~/control-plane-name: cp}
Secret/c-ca | KubeadmControlPlane/cp! |
Secret/c-etcd | | type: Opaque
MachineHealthCheck/check | Cluster/c | spec: {remediation: {templateRef: {apiVersion: infrastructure.~/v1beta2, kind: RebootTemplate, name: r}}}
MachineDeployment/md | Cluster/c | spec: {selector: {matchLabels: {app: md}}, template: {spec: {infrastructureRef: {apiGroup: infrastructure.~, kind: InfraMachineTemplate, name: md}}}}
InfraMachineTemplate/md | Cluster/c |
MachineSet/set | MachineDeployment/md! | labels: {app: md, ~/deployment-name: md} | spec: {selector: {matchLabels: {app: md}}}
Machine/m | MachineSet/set! | labels: {app: md, ~/set-name: set} | spec: {infrastructureRef: {apiGroup: infrastructure.~, kind: InfraMachine, name: m}, bootstrap: {configRef: {apiGroup: bootstrap.~, kind: KubeadmConfig, name: m}}}
InfraMachine/m | Machine/m! |
KubeadmConfig/m | Machine/m! |
Secret/m | KubeadmConfig/m^ |
Reboot/m | Machine/m |
Machine/alone | Cluster/c |
MachinePool/pool | Cluster/c | spec: {template: {spec: {infrastructureRef: {apiGroup: infrastructure.~, kind: InfraMachinePool, name: pool}}}}
InfraMachinePool/pool | MachinePool/pool! Cluster/c | labels: {topology.~/pool-name: p}
Machine/p | MachinePool/pool! | labels: {~/pool-name: pool, topology.~/pool-name: p} | spec: {infrastructureRef: {apiGroup: infrastructure.~, kind: InfraMachine, name: p}}
InfraMachine/p | Machine/p! InfraMachinePool/pool | labels: {~/pool-name: pool, topology.~/pool-name: p}
ClusterResourceSet/cni | | spec: {clusterSelector: {matchLabels: {~/cluster-name: c}}, resources: [{kind: ConfigMap, name: cni}, {kind: Secret, name: c-etcd}]}
ClusterResourceSet/idle | | spec: {clusterSelector: {matchLabels: {no: match}}, resources: [{kind: ConfigMap, name: idle}]}
ConfigMap/cni | ClusterResourceSet/cni |
ConfigMap/idle | |
ClusterResourceSetBinding/c | ClusterResourceSet/cni | spec: {bindings: [{clusterResourceSetName: cni}]}
IPAddressClaim/ip | |
InClusterIPPool/ips | |
IPAddress/ip | IPAddressClaim/ip! InClusterIPPool/ips+ | spec: {claimRef: {name: ip}, poolRef: {apiGroup: ipam.~, kind: InClusterIPPool, name: ips}}
`

func groupOf(kind string) string {
	for _, known := range [][2]string{
		{"Infra", "infrastructure."}, {"Reboot", "infrastructure."}, {"KubeadmConfig", "bootstrap."}, {"KubeadmControlPlane", "controlplane."},
		{"ClusterResourceSet", "addons."}, {"IP", "ipam."}, {"InCluster", "ipam."}, {"Cluster", ""}, {"Machine", ""},
	} {
		if strings.HasPrefix(kind, known[0]) {
			return known[1] + "cluster.x-k8s.io"
		}
	}
	return ""
}

// servingBoth has every custom kind at v1beta1 and v1beta2.
func servingBoth(kind schema.GroupKind) *kube.Definition {
	var d kube.Definition
	if kind.Group == "" || json.Unmarshal(fmt.Appendf(nil, `{"spec":{"group":%q,"names":{"kind":%q},"versions":[{"name":"v1beta1","served":true},{"name":"v1beta2","served":true}]}}`, kind.Group, kind.Kind), &d) != nil {
		return nil
	}
	return &d
}

type fleet map[string]*object

func newFleet(t *testing.T) fleet {
	f := fleet{}
	for line := range strings.Lines(strings.TrimSpace(strings.ReplaceAll(healthy, "~", "cluster.x-k8s.io"))) {
		fields := strings.Split(line, "|")
		kind, name, _ := strings.Cut(strings.TrimSpace(fields[0]), "/")
		text, labels := "", "{}"
		for _, field := range fields[2:] {
			if rest, ok := strings.CutPrefix(strings.TrimSpace(field), "labels: "); ok {
				labels = rest
			} else {
				text += strings.TrimSpace(field) + "\n"
			}
		}
		obj := &object{}
		data, err := yaml.YAMLToJSON(fmt.Appendf(nil, "%skind: %s\napiVersion: %s/v1beta2\nmetadata: {namespace: ns, name: %s, uid: %[2]s/%[4]s, labels: %s}\n", text, kind, groupOf(kind), name, labels))
		if err != nil || json.Unmarshal(data, obj) != nil {
			t.Fatalf("%s: %v", line, err)
		}
		if obj.clusterName, obj.Labels["cluster.x-k8s.io/cluster-name"] = "c", "c"; kind == "Secret" && text != "type: Opaque\n" {
			obj.secretType = "cluster.x-k8s.io/secret"
		}
		if finalizer := finalizers[obj.kind]; finalizer != "" {
			obj.Finalizers = []string{finalizer}
		}
		for _, owner := range strings.Fields(fields[1]) {
			bare := strings.TrimRight(owner, "!^+")
			kind, name, _ := strings.Cut(bare, "/")
			obj.OwnerReferences = append(obj.OwnerReferences, metav1.OwnerReference{
				APIVersion: groupOf(kind) + "/v1beta2", Kind: kind, Name: name, UID: types.UID(bare),
				Controller: trueOrNil(strings.ContainsAny(owner, "!^")), BlockOwnerDeletion: trueOrNil(strings.ContainsAny(owner, "!+")),
			})
		}
		f[obj.id().String()] = obj
	}
	return f
}

func (f fleet) audit(dropped ...schema.GroupVersion) (findings []Finding) {
	g := newGraph(servingBoth, slices.Collect(maps.Values(f))...)
	for _, obj := range g.sorted() {
		findings = append(findings, g.audit(obj, dropped)...)
	}
	return findings
}

func describe(findings []Finding) string {
	var lines []string
	for _, f := range findings {
		lines = append(lines, fmt.Sprintf("%s/%s %s %t", f.Kind, f.Name, f.Fault, f.Repairable))
	}
	return strings.Join(lines, "; ")
}

func TestFindings(t *testing.T) {
	const unserved = "cluster.x-k8s.io/v1alpha3"
	for name, test := range map[string]struct {
		damage func(fleet)
		want   string
	}{
		"healthy":        {func(fleet) {}, ""},
		"no owner":       {func(f fleet) { f["MachineSet/set"].OwnerReferences = nil }, "MachineSet/set MissingOwner true"},
		"demoted":        {func(f fleet) { f["Machine/m"].OwnerReferences[0].Controller = nil }, "Machine/m WrongFlags true"},
		"provider's own": {func(f fleet) { f["InfraMachine/p"].OwnerReferences[1].BlockOwnerDeletion = new(true) }, ""},
		"old version":    {func(f fleet) { f["Machine/m"].OwnerReferences[0].APIVersion = "cluster.x-k8s.io/v1beta1" }, "Machine/m OldVersion true"},
		"no finalizer":   {func(f fleet) { f["Cluster/c"].Finalizers = nil }, "Cluster/c MissingFinalizer true"},
		"restored owner": {func(f fleet) { f["MachineSet/set"].UID = "new" }, "Machine/m StaleUID true"},
		"a terminating owner": {func(f fleet) {
			f["MachineSet/set"].OwnerReferences, f["MachineDeployment/md"].DeletionTimestamp = nil, new(metav1.Now())
		}, "MachineSet/set MissingOwner false"},
		"label and selector disagree": {func(f fleet) {
			f["MachineSet/set"].OwnerReferences, f["MachineSet/set"].Labels["app"] = nil, "other"
		}, "MachineSet/set AmbiguousOwner false"},
		"selected, but not labelled": {func(f fleet) {
			f["Machine/alone"].OwnerReferences, f["Machine/alone"].Labels["app"] = nil, "md"
		}, "Machine/alone AmbiguousOwner false"},
		"a child waits for its parent": {func(f fleet) {
			f["Machine/m"].OwnerReferences = nil
			delete(f, "MachineSet/set")
		}, "Machine/m MissingOwner false"},
		"two claim one":       {func(f fleet) { f["Machine/alone"].references = f["Machine/m"].references[:1] }, "InfraMachine/m AmbiguousOwner false"},
		"another controls it": {func(f fleet) { f["InfraMachine/m"].OwnerReferences = f["InfraCluster/c"].OwnerReferences }, "InfraMachine/m AmbiguousOwner false"},
		"a dead owner at an unserved version": {func(f fleet) {
			f["Machine/m"].OwnerReferences[0].APIVersion = unserved
			delete(f, "MachineSet/set")
		}, "Machine/m OwnerGone false"},
		"a dead UID that no rule explains": {func(f fleet) {
			f["ConfigMap/idle"].OwnerReferences = []metav1.OwnerReference{{APIVersion: unserved, Kind: "Cluster", Name: "c", UID: "dead"}}
		}, "ConfigMap/idle StaleUID false"},
		"a failed topology": {func(f fleet) {
			f["InfraMachinePool/pool"].OwnerReferences = f["InfraMachinePool/pool"].OwnerReferences[1:]
			delete(f, "MachinePool/pool")
			delete(f, "Machine/p")
			delete(f, "InfraMachine/p")
		}, "InfraMachinePool/pool Leftover false"},
	} {
		f := newFleet(t)
		if test.damage(f); describe(f.audit()) != test.want {
			t.Errorf("%s: got %q, want %q", name, describe(f.audit()), test.want)
		}
	}
}

func TestOnlyAKubeconfigThatStockCouldHaveSignedBelongsToItsCluster(t *testing.T) {
	for hasAuthority, want := range map[bool]string{true: "Secret/c-kubeconfig MissingOwner true", false: ""} {
		f := newFleet(t)
		kubeconfig := *f["Secret/c-ca"]
		kubeconfig.Name, kubeconfig.UID, kubeconfig.OwnerReferences = "c-kubeconfig", "kubeconfig", nil
		f["Secret/c-kubeconfig"], f["Cluster/c"].references = &kubeconfig, f["Cluster/c"].references[:1]
		if !hasAuthority {
			delete(f, "Secret/c-ca")
		}
		if got := describe(slices.DeleteFunc(f.audit(), func(f Finding) bool { return f.Name != kubeconfig.Name })); got != want {
			t.Errorf("with an authority (%t): got %q, want %q", hasAuthority, got, want)
		}
	}
}

func TestDroppingAVersionReachesClassTemplates(t *testing.T) {
	got := describe(newFleet(t).audit(schema.GroupVersion{Group: "infrastructure.cluster.x-k8s.io", Version: "v1beta1"}))
	if want := "ClusterClass/class DroppedVersion false"; got != want {
		t.Errorf("got %q", got)
	}
}

func TestRepairUndoesRandomDamageExactly(t *testing.T) {
	want := newFleet(t)
	for seed := range uint64(200) {
		random, f := rand.New(rand.NewPCG(seed, 0)), newFleet(t)
		for _, key := range slices.Sorted(maps.Keys(f)) {
			obj := f[key]
			for i := range obj.OwnerReferences {
				ref := &obj.OwnerReferences[i]
				if random.IntN(3) == 0 {
					ref.APIVersion = strings.Replace(ref.APIVersion, "v1beta2", []string{"v1beta1", "v1alpha3"}[random.IntN(2)], 1)
				}
				if random.IntN(4) == 0 {
					ref.UID = "dead"
				}
				if random.IntN(4) == 0 {
					ref.BlockOwnerDeletion = nil
				}
			}
			obj.OwnerReferences = slices.DeleteFunc(obj.OwnerReferences, func(metav1.OwnerReference) bool { return seed == 0 || random.IntN(3) == 0 })
		}
		for _, finding := range f.audit() {
			if !finding.Repairable || finding.applyTo(&finding.child.ObjectMeta, servingBoth) != nil {
				t.Fatalf("seed %d: %+v", seed, finding)
			}
		}
		for key, obj := range f {
			for _, refs := range [][]metav1.OwnerReference{obj.OwnerReferences, want[key].OwnerReferences} {
				slices.SortFunc(refs, func(a, b metav1.OwnerReference) int { return strings.Compare(a.Kind, b.Kind) })
			}
			if !reflect.DeepEqual(obj.OwnerReferences, want[key].OwnerReferences) {
				t.Fatalf("seed %d: %s has %v, want %v", seed, key, obj.OwnerReferences, want[key].OwnerReferences)
			}
		}
	}
}
