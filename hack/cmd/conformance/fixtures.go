package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/toolchain"
)

const (
	namespace   = "conformance"
	clusterName = "workload"

	// addonName is the name of the ClusterResourceSet, of its source, and of the ConfigMap that it delivers.
	addonName     = "addon"
	addonGreeting = "hello"
	addonManifest = `apiVersion: v1
kind: ConfigMap
metadata:
  name: ` + addonName + `
  namespace: ` + metav1.NamespaceSystem + `
data:
  greeting: ` + addonGreeting + "\n"
)

var (
	addonSelector = map[string]string{"addons": "enabled"}
	handedOver    = map[string]string{clusterv1.PausedAnnotation: "tether"}
)

// template returns the path of one of the development provider's templates, in the module cache.
func (s *suite) template(ctx context.Context, name string) (string, error) {
	source, err := s.tools.ProviderSource(ctx, toolchain.Development)
	return filepath.Join(source, "templates", name), err
}

func (s *suite) createClass(ctx context.Context) error {
	path, err := s.template(ctx, "clusterclass-in-memory.yaml")
	if err != nil {
		return err
	}
	_, err = s.management.Kubectl(ctx, "", "create", "--namespace", namespace, "--filename", path)
	return err
}

func (s *suite) createCluster(ctx context.Context) error {
	path, err := s.template(ctx, "cluster-template-in-memory.yaml")
	if err != nil {
		return err
	}
	template, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	manifest := substitute(string(template), map[string]string{
		"CLUSTER_NAME":                clusterName,
		"NAMESPACE":                   namespace,
		"KUBERNETES_VERSION":          initialVersion,
		"CONTROL_PLANE_MACHINE_COUNT": "1",
		"WORKER_MACHINE_COUNT":        strconv.Itoa(s.install.workers),
	})
	cluster := &clusterv1.Cluster{}
	if err := yaml.UnmarshalStrict([]byte(manifest), cluster); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	cluster.Labels = addonSelector
	if s.install.handOver {
		cluster.Spec.Topology.Workers.MachineDeployments[0].Metadata.Annotations = handedOver
	}
	_, err = s.client.Clusters(namespace).Create(ctx, cluster)
	return err
}

// substitute fills in ${NAME} and ${NAME:=default}, as clusterctl does.
func substitute(template string, values map[string]string) string {
	return os.Expand(template, func(expression string) string {
		name, fallback, _ := strings.Cut(expression, ":=")
		if value, ok := values[name]; ok {
			return value
		}
		return fallback
	})
}

// createResourceSet uses ApplyOnce because the in-memory API servers have no server-side apply.
func (s *suite) createResourceSet(ctx context.Context) error {
	if err := s.client.SetSource(ctx, namespace, addonName, map[string]string{"addon.yaml": addonManifest}); err != nil {
		return err
	}
	set := lab.NewResourceSet(addonName, addonsv1.ClusterResourceSetStrategyApplyOnce, addonSelector, addonName)
	if s.install.handOver {
		set.Annotations = handedOver
	}
	_, err := s.client.ResourceSets(namespace).Create(ctx, set)
	return err
}
