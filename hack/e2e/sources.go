package e2e

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

func configMapRef(name string) addonsv1.ResourceRef {
	return addonsv1.ResourceRef{Kind: "ConfigMap", Name: name}
}

func secretRef(name string) addonsv1.ResourceRef {
	return addonsv1.ResourceRef{Kind: "Secret", Name: name}
}

// setting is the manifest of a ConfigMap in the default namespace, with one value.
func setting(name, value string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, namespace: default}\ndata: {value: %q}\n", name, value)
}

// writeSource creates or edits a ConfigMap source, and returns its content, in
// which $NS is the world's namespace.
func (w *world) writeSource(name string, manifests ...string) string {
	w.Helper()
	content := strings.ReplaceAll(strings.Join(manifests, ""), "$NS", w.namespace)
	w.must(w.client.SetSource(w.ctx, w.namespace, name, map[string]string{sourceKey: content}))
	return content
}

func (w *world) createSecret(name string, secretType corev1.SecretType, manifest string) {
	w.Helper()
	w.done(w.client.CoreV1().Secrets(w.namespace).Create(w.ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Type: secretType,
		StringData: map[string]string{sourceKey: strings.ReplaceAll(manifest, "$NS", w.namespace)},
	}, metav1.CreateOptions{}))
}

func (w *world) source(name string) (*corev1.ConfigMap, error) {
	return w.client.CoreV1().ConfigMaps(w.namespace).Get(w.ctx, name, metav1.GetOptions{})
}

func (w *world) secret(name string) (*corev1.Secret, error) {
	return w.client.CoreV1().Secrets(w.namespace).Get(w.ctx, name, metav1.GetOptions{})
}

func (w *world) patchSource(name, patch string) {
	w.Helper()
	w.done(w.client.CoreV1().ConfigMaps(w.namespace).Patch(w.ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}
