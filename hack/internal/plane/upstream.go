package plane

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/netns"
	"github.com/tether/tether/hack/internal/process"
	"github.com/tether/tether/hack/internal/toolchain"
)

// InstallProviderInventory installs the CRD in which clusterctl lists providers.
// clusterctl's library cannot read an owner graph without it.
func (p *Plane) InstallProviderInventory(ctx context.Context) error {
	source, err := p.tools.StockSource(ctx)
	if err != nil {
		return err
	}
	crds, err := decodeFile[apiextensionsv1.CustomResourceDefinition](filepath.Join(source, "cmd", "clusterctl", "config", "manifest", "clusterctl-api.yaml"))
	if err != nil {
		return err
	}
	return p.InstallCRDs(ctx, crds...)
}

// A ProviderManager is one of Cluster API's own providers, installed on a plane.
type ProviderManager struct {
	// Process is nil until Start.
	*process.Process
	plane       *Plane
	provider    toolchain.Provider
	webhookPort int
	health      string
	starts      int
}

// InstallProvider installs a provider's CRDs and webhooks. The plane needs InstallCore, and
// not InstallClusterAPI, whose lab provider has a KubeadmControlPlane of its own.
func (p *Plane) InstallProvider(ctx context.Context, provider toolchain.Provider) (*ProviderManager, error) {
	ports, err := freePorts(ctx, 2)
	if err != nil {
		return nil, err
	}
	m := &ProviderManager{plane: p, provider: provider, webhookPort: ports[0], health: loopback(ports[1])}
	if err := p.installProvider(ctx, provider, "https://"+loopback(m.webhookPort)); err != nil {
		return nil, fmt.Errorf("installing %s: %w", provider.Name(), err)
	}
	return m, nil
}

// Start runs the manager. It listens on every interface, so the caller must be confined by netns.
func (m *ProviderManager) Start(ctx context.Context) error {
	p := m.plane
	if err := netns.CheckIsolated(); err != nil {
		return fmt.Errorf("not starting %s, which listens on every interface: %w", m.provider.Name(), err)
	}
	program, err := p.tools.Provider(ctx, m.provider)
	if err != nil {
		return err
	}
	cmd := exec.Command(program, //nolint:noctx // It runs until the plane stops.
		"--kubeconfig="+p.KubeconfigFile(Providers),
		"--feature-gates=ClusterTopology=true",
		fmt.Sprint("--webhook-port=", m.webhookPort),
		"--webhook-cert-dir="+p.dir,
		"--health-addr="+m.health,
		"--diagnostics-address=0",
	)
	// The development provider gives POD_IP as the address of its workload clusters.
	// It also asks Docker for each template's capacity, and must not reach a real
	// daemon. The socket is relative because its path may have only 108 bytes.
	cmd.Env = append(os.Environ(), "POD_IP=127.0.0.1", "DOCKER_HOST=unix://no-docker.sock")
	cmd.Dir = p.dir
	m.starts++
	if m.Process, err = process.StartCommand(p.path(fmt.Sprintf("%s-%d.log", m.provider.Name(), m.starts)), cmd); err != nil {
		return err
	}
	p.processes = append(p.processes, m.Process)
	return m.AwaitOK(ctx, startTimeout, "http://"+m.health+"/readyz")
}

// installProvider takes the CRDs and webhook configurations from the provider's
// own manifests, and points them at url. The rest is for running it in a Pod.
func (p *Plane) installProvider(ctx context.Context, provider toolchain.Provider, url string) error {
	source, err := p.tools.ProviderSource(ctx, provider)
	if err != nil {
		return err
	}
	// The output goes to a file so that kustomize's warnings stay out of it.
	path := p.path(provider.Name() + ".yaml")
	if _, err := p.Kubectl(ctx, "", "kustomize", filepath.Join(source, "config", "default"), "--output", path); err != nil {
		return err
	}
	documents, err := decodeFile[json.RawMessage](path)
	if err != nil {
		return err
	}
	if err := p.installProviderCRDs(ctx, documents, url); err != nil {
		return err
	}
	return p.installProviderWebhooks(ctx, documents, url)
}

func (p *Plane) installProviderCRDs(ctx context.Context, documents []*json.RawMessage, url string) error {
	crds, err := decodeKind[apiextensionsv1.CustomResourceDefinition](documents, "CustomResourceDefinition")
	if err != nil {
		return err
	}
	for _, crd := range crds {
		if conversion := crd.Spec.Conversion; conversion != nil && conversion.Webhook != nil {
			path := *conversion.Webhook.ClientConfig.Service.Path
			conversion.Webhook.ClientConfig = &apiextensionsv1.WebhookClientConfig{URL: new(url + path), CABundle: p.serving.CA}
		}
	}
	return p.installLabelledCRDs(ctx, crds)
}

func (p *Plane) installProviderWebhooks(ctx context.Context, documents []*json.RawMessage, url string) error {
	admission := p.kube.AdmissionregistrationV1()
	mutating, err := decodeKind[admissionv1.MutatingWebhookConfiguration](documents, "MutatingWebhookConfiguration")
	if err != nil {
		return err
	}
	for _, configuration := range mutating {
		for i := range configuration.Webhooks {
			p.redirectWebhook(&configuration.Webhooks[i].ClientConfig, url)
		}
		if _, err := admission.MutatingWebhookConfigurations().Create(ctx, configuration, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	validating, err := decodeKind[admissionv1.ValidatingWebhookConfiguration](documents, "ValidatingWebhookConfiguration")
	if err != nil {
		return err
	}
	for _, configuration := range validating {
		for i := range configuration.Webhooks {
			p.redirectWebhook(&configuration.Webhooks[i].ClientConfig, url)
		}
		if _, err := admission.ValidatingWebhookConfigurations().Create(ctx, configuration, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// decodeKind decodes the documents of one kind, and fails if there is none.
func decodeKind[T any](documents []*json.RawMessage, kind string) ([]*T, error) {
	var objects []*T
	for _, document := range documents {
		var header metav1.TypeMeta
		if err := json.Unmarshal(*document, &header); err != nil {
			return nil, err
		}
		if header.Kind != kind {
			continue
		}
		object := new(T)
		if err := json.Unmarshal(*document, object); err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	if len(objects) == 0 {
		return nil, fmt.Errorf("the manifests have no %s", kind)
	}
	return objects, nil
}
