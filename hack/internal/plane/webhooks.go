package plane

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/poll"
)

const webhookConfiguration = "cluster-api"

// installWebhooks points stock's admission and conversion webhooks at url.
func (p *Plane) installWebhooks(ctx context.Context, url string) error {
	mutating, validating, err := p.stockWebhooks(ctx)
	if err != nil {
		return err
	}
	for i := range mutating.Webhooks {
		p.redirectWebhook(&mutating.Webhooks[i].ClientConfig, url)
	}
	for i := range validating.Webhooks {
		p.redirectWebhook(&validating.Webhooks[i].ClientConfig, url)
	}
	mutating.Name, validating.Name = webhookConfiguration, webhookConfiguration

	admission := p.kube.AdmissionregistrationV1()
	if _, err := admission.MutatingWebhookConfigurations().Create(ctx, &mutating, metav1.CreateOptions{}); err != nil {
		return err
	}
	if _, err := admission.ValidatingWebhookConfigurations().Create(ctx, &validating, metav1.CreateOptions{}); err != nil {
		return err
	}
	return p.setConversion(ctx, apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook: &apiextensionsv1.WebhookConversion{
			ConversionReviewVersions: []string{"v1"},
			ClientConfig:             &apiextensionsv1.WebhookClientConfig{URL: new(url + "/convert"), CABundle: p.serving.CA},
		},
	})
}

// redirectWebhook replaces a webhook's Service, which nothing here can route to, with url.
func (p *Plane) redirectWebhook(config *admissionv1.WebhookClientConfig, url string) {
	*config = admissionv1.WebhookClientConfig{URL: new(url + *config.Service.Path), CABundle: p.serving.CA}
}

// removeWebhooks returns once the API server has stopped calling stock.
func (p *Plane) removeWebhooks(ctx context.Context) error {
	admission := p.kube.AdmissionregistrationV1()
	if err := errors.Join(
		admission.MutatingWebhookConfigurations().Delete(ctx, webhookConfiguration, metav1.DeleteOptions{}),
		admission.ValidatingWebhookConfigurations().Delete(ctx, webhookConfiguration, metav1.DeleteOptions{}),
		p.setConversion(ctx, apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}),
	); err != nil {
		return fmt.Errorf("removing stock's webhooks: %w", err)
	}
	return poll.Until(ctx, startTimeout, func(ctx context.Context) error {
		_, err := p.admitSet(ctx, map[string]string{})
		return err
	})
}

// checkWebhooksActive tries both kinds of admission, because the API server
// learns of each configuration some time after it is stored.
func (p *Plane) checkWebhooksActive(ctx context.Context) error {
	set, err := p.admitSet(ctx, map[string]string{"some": "label"})
	if err != nil {
		return err
	}
	if set.Spec.Strategy == "" {
		return errors.New("the mutating webhook did not default a strategy")
	}
	switch _, err := p.admitSet(ctx, map[string]string{}); {
	case apierrors.IsInvalid(err):
		return nil
	case err != nil:
		return err
	default:
		return errors.New("the validating webhook did not refuse an empty selector")
	}
}

// admitSet creates a ClusterResourceSet as a dry run. The CRD refuses a nil
// selector, and only the webhook an empty one.
func (p *Plane) admitSet(ctx context.Context, selector map[string]string) (*addonsv1.ClusterResourceSet, error) {
	set := &addonsv1.ClusterResourceSet{
		TypeMeta:   metav1.TypeMeta{APIVersion: addonsv1.GroupVersion.String(), Kind: "ClusterResourceSet"},
		ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"},
		Spec: addonsv1.ClusterResourceSetSpec{
			ClusterSelector: metav1.LabelSelector{MatchLabels: selector},
			Resources:       []addonsv1.ResourceRef{{Kind: "ConfigMap", Name: "probe"}},
		},
	}
	body, err := json.Marshal(set)
	if err != nil {
		return nil, err
	}
	body, err = p.extensions.RESTClient().Post().
		AbsPath("/apis", set.APIVersion).Namespace(metav1.NamespaceDefault).Resource("clusterresourcesets").
		Param("dryRun", metav1.DryRunAll).Body(body).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	return set, json.Unmarshal(body, set)
}

func (p *Plane) setConversion(ctx context.Context, conversion apiextensionsv1.CustomResourceConversion) error {
	source, err := p.tools.StockSource(ctx)
	if err != nil {
		return err
	}
	// Stock has one kustomize patch for each CRD that it converts.
	converted, err := decodeDir[metav1.PartialObjectMetadata](filepath.Join(source, "core", "config", "crd", "patches"))
	if err != nil {
		return err
	}
	value, err := json.Marshal(conversion)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/spec/conversion","value":%s}]`, value)
	for _, crd := range converted {
		if _, err := p.extensions.CustomResourceDefinitions().Patch(ctx, crd.Name, types.JSONPatchType, patch, metav1.PatchOptions{}); err != nil {
			return fmt.Errorf("setting the conversion of %s: %w", crd.Name, err)
		}
	}
	return nil
}

func (p *Plane) stockWebhooks(ctx context.Context) (mutating admissionv1.MutatingWebhookConfiguration, validating admissionv1.ValidatingWebhookConfiguration, err error) {
	source, err := p.tools.StockSource(ctx)
	if err != nil {
		return mutating, validating, err
	}
	path := filepath.Join(source, "core", "config", "webhook", "manifests.yaml")
	documents, err := decodeFile[json.RawMessage](path)
	if err != nil {
		return mutating, validating, err
	}
	if len(documents) != 2 {
		return mutating, validating, fmt.Errorf("%s has %d documents, want a mutating and a validating configuration", path, len(documents))
	}
	err = errors.Join(json.Unmarshal(*documents[0], &mutating), json.Unmarshal(*documents[1], &validating))
	return mutating, validating, err
}
