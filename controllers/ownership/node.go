package ownership

import (
	"cmp"
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

const (
	controlPlaneGroup = "controlplane.cluster.x-k8s.io"
	ipamGroup         = "ipam.cluster.x-k8s.io"
)

var (
	clusterKind     = kube.Clusters.Kind.GroupKind()
	deploymentKind  = kube.MachineDeployments.Kind.GroupKind()
	setKind         = kube.MachineSets.Kind.GroupKind()
	machineKind     = kube.Machines.Kind.GroupKind()
	poolKind        = kube.MachinePools.Kind.GroupKind()
	resourceSetKind = kube.ResourceSets.Kind.GroupKind()
	bindingKind     = kube.Bindings.Kind.GroupKind()
	secretKind      = kube.Secrets.Kind.GroupKind()
	configMapKind   = kube.ConfigMaps.Kind.GroupKind()
	classKind       = schema.GroupKind{Group: clusterKind.Group, Kind: "ClusterClass"}
	healthCheckKind = schema.GroupKind{Group: clusterKind.Group, Kind: "MachineHealthCheck"}
	addressKind     = schema.GroupKind{Group: ipamGroup, Kind: "IPAddress"}
	claimKind       = schema.GroupKind{Group: ipamGroup, Kind: "IPAddressClaim"}
)

// An id names an object at any version.
type id struct {
	kind            schema.GroupKind
	namespace, name string
}

func (i id) String() string { return i.kind.Kind + "/" + i.name }

// A link is a reference in an object's spec.
type link struct {
	to   id
	role role
	// version is empty unless the reference carries one.
	version string
}

// A role is what a link's target is to the object that names it.
type role int8

const (
	infrastructure role = iota
	bootstrap
	controlPlane
	remediation
	source
	member
	addressClaim
	addressPool
)

// A node is an object's metadata, and the little of its spec that ownership
// depends on. It reads v1beta1 and v1beta2 alike.
type node struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	kind schema.GroupKind
	// clusterName is from the spec, else from the label.
	clusterName      string
	paused, topology bool
	selector         *metav1.LabelSelector
	links            []link
	secretType       corev1.SecretType
}

func (n *node) id() id { return id{n.kind, n.Namespace, n.Name} }

// DeepCopyObject shares what came from the spec, which is never edited.
func (n *node) DeepCopyObject() runtime.Object {
	copied := *n
	n.DeepCopyInto(&copied.ObjectMeta)
	return &copied
}

// nodeOf leaves metadata as it is.
func nodeOf(kind schema.GroupKind, metadata *metav1.ObjectMeta) *node {
	n := &node{kind: kind, ObjectMeta: *metadata, clusterName: metadata.Labels[clusterv1.ClusterNameLabel]}
	n.ManagedFields, n.Annotations = nil, nil
	for key, value := range metadata.Annotations {
		// An informer needs the first of these to know that its list has ended.
		if key == metav1.InitialEventsAnnotationKey || key == clusterv1.PausedAnnotation || strings.HasPrefix(key, "clusterctl.") || key == handover.KeepSourcesAnnotation {
			metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, value)
		}
	}
	if kind == clusterKind {
		n.clusterName = n.Name
	}
	return n
}

// specRef is a reference of either API version.
type specRef struct{ APIVersion, APIGroup, Kind, Name string }

type machineRefs struct {
	InfrastructureRef specRef
	Bootstrap         struct{ ConfigRef specRef }
}

// classPart is a part of a ClusterClass, or a health check, that names templates.
type classPart struct {
	Ref, TemplateRef, RemediationTemplate specRef
	// These nest.
	Infrastructure, Bootstrap, ControlPlane, MachineInfrastructure  *classPart
	Template, Workers, HealthCheck, MachineHealthCheck, Remediation *classPart
	MachineDeployments, MachinePools                                []*classPart
}

func (n *node) UnmarshalJSON(data []byte) error {
	var object struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta
		Spec     json.RawMessage
	}
	if err := json.Unmarshal(data, &object); err != nil {
		return err
	}
	kind := object.GroupVersionKind().GroupKind()
	*n = *nodeOf(kind, &object.Metadata)
	n.TypeMeta = object.TypeMeta
	switch {
	case len(object.Spec) == 0:
		return nil
	case kind.Group == controlPlaneGroup:
		n.readControlPlane(object.Spec)
		return nil
	case kind == classKind || kind == healthCheckKind:
		var part classPart
		if err := json.Unmarshal(object.Spec, &part); err != nil {
			return err
		}
		n.linkTemplates(&part, infrastructure)
	}
	return n.readSpec(object.Spec)
}

func (n *node) readSpec(data []byte) error {
	var spec struct {
		machineRefs
		ClusterName                        string
		Paused                             bool
		Topology                           *struct{}
		Selector, ClusterSelector          *metav1.LabelSelector
		ControlPlaneRef, ClaimRef, PoolRef specRef
		Template                           struct{ Spec machineRefs }
		Resources                          []addonsv1.ResourceRef
		Bindings                           []struct{ ClusterResourceSetName string }
	}
	if err := json.Unmarshal(data, &spec); err != nil {
		return err
	}
	n.clusterName, n.selector = cmp.Or(spec.ClusterName, n.clusterName), cmp.Or(spec.Selector, spec.ClusterSelector)
	n.paused, n.topology = spec.Paused && n.kind == clusterKind, spec.Topology != nil
	for _, refs := range []machineRefs{spec.machineRefs, spec.Template.Spec} {
		n.link(infrastructure, refs.InfrastructureRef)
		n.link(bootstrap, refs.Bootstrap.ConfigRef)
	}
	n.link(controlPlane, spec.ControlPlaneRef)
	if n.kind == addressKind {
		n.link(addressClaim, specRef{APIGroup: ipamGroup, Kind: claimKind.Kind, Name: spec.ClaimRef.Name})
		n.link(addressPool, spec.PoolRef)
	}
	for _, resource := range spec.Resources {
		n.link(source, specRef{Kind: resource.Kind, Name: resource.Name})
	}
	for _, entry := range spec.Bindings {
		n.link(member, specRef{APIGroup: resourceSetKind.Group, Kind: resourceSetKind.Kind, Name: entry.ClusterResourceSetName})
	}
	return nil
}

// readControlPlane finds no template in a spec of another shape, which the contract allows.
func (n *node) readControlPlane(data []byte) {
	var spec struct {
		MachineTemplate struct {
			InfrastructureRef specRef
			Spec              struct{ InfrastructureRef specRef }
		}
	}
	if json.Unmarshal(data, &spec) == nil {
		n.link(infrastructure, cmp.Or(spec.MachineTemplate.Spec.InfrastructureRef, spec.MachineTemplate.InfrastructureRef))
	}
}

func (n *node) linkTemplates(part *classPart, as role) {
	if part == nil {
		return
	}
	n.link(as, cmp.Or(part.TemplateRef, part.Ref))
	n.link(remediation, part.RemediationTemplate)
	n.linkTemplates(part.Remediation, remediation)
	for _, inner := range append(append([]*classPart{
		part.Infrastructure, part.Bootstrap, part.ControlPlane, part.MachineInfrastructure, part.Template, part.Workers, part.HealthCheck, part.MachineHealthCheck,
	}, part.MachineDeployments...), part.MachinePools...) {
		n.linkTemplates(inner, as)
	}
}

func (n *node) link(as role, ref specRef) {
	if ref.Name != "" {
		gv, _ := schema.ParseGroupVersion(ref.APIVersion)
		kind := schema.GroupKind{Group: cmp.Or(ref.APIGroup, gv.Group), Kind: ref.Kind}
		n.links = append(n.links, link{to: id{kind, n.Namespace, ref.Name}, role: as, version: gv.Version})
	}
}

// target is the zero id if n has no link in that role.
func (n *node) target(as role) id {
	for _, l := range n.links {
		if l.role == as {
			return l.to
		}
	}
	return id{}
}
