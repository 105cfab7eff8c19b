package node

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/certs"
)

const injectAnnotation = "cert-manager.io/inject-ca-from"

// certManagerCRD takes any fields. clusterctl installs no cert-manager where it can create these two kinds.
func certManagerCRD(kind string) *apiextensionsv1.CustomResourceDefinition {
	plural := strings.ToLower(kind) + "s"
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + ".cert-manager.io"},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: "cert-manager.io", Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}},
			}},
		},
	}
}

type certificate struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		DNSNames   []string `json:"dnsNames"`
		SecretName string   `json:"secretName"`
	} `json:"spec"`
}

// issueCertificates makes the Secret of each Certificate once. As with cert-manager, it outlives the Certificate.
func (n *Node) issueCertificates(ctx context.Context) error {
	body, err := n.extensions.RESTClient().Get().AbsPath("/apis/cert-manager.io/v1/certificates").DoRaw(ctx)
	if err != nil {
		return err
	}
	var list struct{ Items []certificate }
	if err := json.Unmarshal(body, &list); err != nil {
		return err
	}
	for _, c := range list.Items {
		key := c.Namespace + "/" + c.Name
		if _, isIssued := n.issued[key]; isIssued {
			continue
		}
		serving, err := certs.NewServing(c.Spec.DNSNames...)
		if err != nil {
			return err
		}
		_, err = n.kube.CoreV1().Secrets(c.Namespace).Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: c.Spec.SecretName},
			Data:       map[string][]byte{corev1.TLSCertKey: serving.Cert, corev1.TLSPrivateKeyKey: serving.Key},
		}, metav1.CreateOptions{})
		// clusterctl deletes the namespace of its test Certificate at once.
		if err != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			return err
		}
		n.issued[key] = serving
	}
	return nil
}

func (n *Node) injectCAs(ctx context.Context) error {
	admission := n.kube.AdmissionregistrationV1()
	mutating, err := admission.MutatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, configuration := range mutating.Items {
		changed := false
		for i := range configuration.Webhooks {
			changed = n.inject(&configuration, &configuration.Webhooks[i].ClientConfig) || changed
		}
		if changed {
			if _, err := admission.MutatingWebhookConfigurations().Update(ctx, &configuration, metav1.UpdateOptions{}); err != nil {
				return err
			}
		}
	}
	validating, err := admission.ValidatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, configuration := range validating.Items {
		changed := false
		for i := range configuration.Webhooks {
			changed = n.inject(&configuration, &configuration.Webhooks[i].ClientConfig) || changed
		}
		if changed {
			if _, err := admission.ValidatingWebhookConfigurations().Update(ctx, &configuration, metav1.UpdateOptions{}); err != nil {
				return err
			}
		}
	}
	return n.injectIntoCRDs(ctx)
}

// caFor returns nil unless an object asks for the CA of a Certificate that is issued.
func (n *Node) caFor(object metav1.Object) []byte {
	return n.issued[object.GetAnnotations()[injectAnnotation]].CA
}

func (n *Node) inject(object metav1.Object, config *admissionv1.WebhookClientConfig) (changed bool) {
	ca := n.caFor(object)
	if ca == nil || bytes.Equal(config.CABundle, ca) {
		return false
	}
	config.CABundle = ca
	return true
}

// injectIntoCRDs reads a whole CRD only when it has changed, since they are large.
func (n *Node) injectIntoCRDs(ctx context.Context) error {
	list, err := n.metadata.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, item := range list.Items {
		ca := n.caFor(&item)
		if ca == nil || n.injected[item.Name] == item.ResourceVersion {
			continue
		}
		crd, err := n.extensions.CustomResourceDefinitions().Get(ctx, item.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if webhook := crd.Spec.Conversion.Webhook; webhook != nil && !bytes.Equal(webhook.ClientConfig.CABundle, ca) {
			webhook.ClientConfig.CABundle = ca
			if crd, err = n.extensions.CustomResourceDefinitions().Update(ctx, crd, metav1.UpdateOptions{}); err != nil {
				return err
			}
		}
		n.injected[crd.Name] = crd.ResourceVersion
	}
	return nil
}
