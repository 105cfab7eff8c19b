package values

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/manifest"
)

// KeepFields is a [kube.Keep] for what references read of a Cluster, besides its metadata.
func KeepFields(kept, whole *clusterv1.Cluster) {
	kept.Spec.ClusterNetwork = whole.Spec.ClusterNetwork
	kept.Spec.ControlPlaneEndpoint = whole.Spec.ControlPlaneEndpoint
	kept.Spec.Topology.Version = whole.Spec.Topology.Version
	kept.Spec.Topology.Variables = whole.Spec.Topology.Variables
}

// Differ reports whether some reference may have another value in two versions of a Cluster.
func Differ(a, b *clusterv1.Cluster) bool {
	return !maps.Equal(a.Labels, b.Labels) || !maps.Equal(a.Annotations, b.Annotations) ||
		a.Spec.ControlPlaneEndpoint != b.Spec.ControlPlaneEndpoint || a.Spec.Topology.Version != b.Spec.Topology.Version ||
		!reflect.DeepEqual(a.Spec.ClusterNetwork, b.Spec.ClusterNetwork) ||
		!reflect.DeepEqual(a.Spec.Topology.Variables, b.Spec.Topology.Variables)
}

// fromCluster takes a reference's name without "cluster.".
func fromCluster(cluster *clusterv1.Cluster, name string) (value manifest.Value, found bool) {
	switch group, key, _ := strings.Cut(name, "."); group {
	case "labels":
		value.Text, found = cluster.Labels[key]
		return value, found
	case "annotations":
		// kubectl's copy of the Cluster is not in the cache.
		if key != corev1.LastAppliedConfigAnnotation {
			value.Text, found = cluster.Annotations[key]
		}
		return value, found
	case "variables":
		return variable(cluster, strings.Split(key, "."))
	}
	value.Text = fields[name].read(cluster)
	value.IsJSON = name == "endpoint.port" && value.Text != ""
	return value, value.Text != ""
}

// fields has what a Cluster has at most one of, and where that is.
var fields = map[string]struct {
	path string
	read func(*clusterv1.Cluster) string
}{
	"name":          {"metadata.name", func(c *clusterv1.Cluster) string { return c.Name }},
	"namespace":     {"metadata.namespace", func(c *clusterv1.Cluster) string { return c.Namespace }},
	"podCIDR":       {podCIDRs, func(c *clusterv1.Cluster) string { return first(c.Spec.ClusterNetwork.Pods) }},
	"podCIDRs":      {podCIDRs, func(c *clusterv1.Cluster) string { return joined(c.Spec.ClusterNetwork.Pods) }},
	"serviceCIDR":   {serviceCIDRs, func(c *clusterv1.Cluster) string { return first(c.Spec.ClusterNetwork.Services) }},
	"serviceCIDRs":  {serviceCIDRs, func(c *clusterv1.Cluster) string { return joined(c.Spec.ClusterNetwork.Services) }},
	"serviceDomain": {"spec.clusterNetwork.serviceDomain", func(c *clusterv1.Cluster) string { return c.Spec.ClusterNetwork.ServiceDomain }},
	"endpoint.host": {"spec.controlPlaneEndpoint.host", func(c *clusterv1.Cluster) string { return c.Spec.ControlPlaneEndpoint.Host }},
	"endpoint.port": {"spec.controlPlaneEndpoint.port", port},
	"version":       {"spec.topology.version", func(c *clusterv1.Cluster) string { return c.Spec.Topology.Version }},
}

const (
	podCIDRs     = "spec.clusterNetwork.pods.cidrBlocks"
	serviceCIDRs = "spec.clusterNetwork.services.cidrBlocks"
)

func first(ranges clusterv1.NetworkRanges) string {
	if len(ranges.CIDRBlocks) == 0 {
		return ""
	}
	return ranges.CIDRBlocks[0]
}

func joined(ranges clusterv1.NetworkRanges) string { return strings.Join(ranges.CIDRBlocks, ",") }

func port(cluster *clusterv1.Cluster) string {
	if cluster.Spec.ControlPlaneEndpoint.Port == 0 {
		return ""
	}
	return strconv.Itoa(int(cluster.Spec.ControlPlaneEndpoint.Port))
}

// variable takes null for no value.
func variable(cluster *clusterv1.Cluster, path []string) (value manifest.Value, found bool) {
	variables := cluster.Spec.Topology.Variables
	at := slices.IndexFunc(variables, func(v clusterv1.ClusterVariable) bool { return v.Name == path[0] })
	if at < 0 {
		return value, false
	}
	raw := json.RawMessage(variables[at].Value.Raw)
	for _, key := range path[1:] {
		var nested map[string]json.RawMessage
		_ = json.Unmarshal(raw, &nested) // What is not a mapping has no fields.
		raw = nested[key]
	}
	if len(raw) == 0 || string(raw) == "null" {
		return value, false
	}
	if json.Unmarshal(raw, &value.Text) != nil {
		value = manifest.Value{Text: string(raw), IsJSON: true}
	}
	return value, true
}

func describeField(name string) string {
	switch group, key, _ := strings.Cut(name, "."); group {
	case "labels":
		return "label " + key
	case "annotations":
		return "annotation " + key
	case "variables":
		return "topology variable " + key
	}
	return fields[name].path
}
