package remote

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

const (
	kubeconfigSuffix  = "-kubeconfig"
	kubeconfigDataKey = "value"
)

// ErrKubeconfigRefused marks a kubeconfig that is unsafe or malformed, and so
// will not work however long the cluster is given.
var ErrKubeconfigRefused = errors.New("kubeconfig refused")

func newKubeconfigCache(api *kube.API) *kube.Cache[*corev1.Secret] {
	return kube.NewCache(api, kube.Secrets, kube.CacheOptions[*corev1.Secret]{
		LabelSelector: clusterv1.ClusterNameLabel,
		Trim:          keepOnlyKubeconfig,
	})
}

// keepOnlyKubeconfig drops the certificate keys and bootstrap data that carry the same label.
func keepOnlyKubeconfig(secret *corev1.Secret) {
	kubeconfig := kubeconfigIn(secret)
	*secret = corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: secret.Namespace, Name: secret.Name, ResourceVersion: secret.ResourceVersion,
	}}
	if strings.HasSuffix(secret.Name, kubeconfigSuffix) {
		secret.Data = map[string][]byte{kubeconfigDataKey: kubeconfig}
	}
}

func kubeconfigIn(secret *corev1.Secret) []byte {
	if secret == nil {
		return nil
	}
	return secret.Data[kubeconfigDataKey]
}

// parseKubeconfig builds a client configuration from untrusted bytes. It copies
// inline values itself, because clientcmd's builder opens the files that a
// kubeconfig names. Its errors quote nothing from the input.
func parseKubeconfig(data []byte, allowInsecure bool) (*rest.Config, error) {
	file, err := clientcmd.Load(data)
	if err != nil {
		return nil, refuse("it is not a valid kubeconfig")
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil {
		return nil, refuse("current-context names no context")
	}
	cluster, user := file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]
	if cluster == nil || user == nil {
		return nil, refuse("the current context names a cluster or user that is missing")
	}
	if field := outsideReference(cluster, user); field != "" {
		return nil, refuse("it uses " + field + "; only inline credentials are accepted")
	}

	config := &rest.Config{
		Host:        cluster.Server,
		BearerToken: user.Token,
		Username:    user.Username,
		Password:    user.Password,
		Impersonate: rest.ImpersonationConfig{
			UserName: user.Impersonate, UID: user.ImpersonateUID,
			Groups: user.ImpersonateGroups, Extra: user.ImpersonateUserExtra,
		},
		TLSClientConfig: rest.TLSClientConfig{
			Insecure:   cluster.InsecureSkipTLSVerify,
			ServerName: cluster.TLSServerName,
			CAData:     cluster.CertificateAuthorityData,
			CertData:   user.ClientCertificateData,
			KeyData:    user.ClientKeyData,
		},
	}
	server, err := url.Parse(cluster.Server)
	if err != nil || server.Host == "" || server.User != nil || (server.Scheme != "https" && server.Scheme != "http") {
		return nil, refuse("server is not of the form https://HOST[:PORT]")
	}
	if (config.Insecure || server.Scheme == "http") && !allowInsecure {
		return nil, refuse("it does not verify the server's certificate; allow that with --allow-insecure-kubeconfigs")
	}
	if cluster.ProxyURL != "" {
		proxy, err := url.Parse(cluster.ProxyURL)
		if err != nil || proxy.Host == "" {
			return nil, refuse("proxy-url is not a URL")
		}
		config.Proxy = http.ProxyURL(proxy)
	}
	return config, nil
}

// outsideReference names the first field that would run a program or read a file.
func outsideReference(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) string {
	switch {
	case user.Exec != nil:
		return "exec"
	case user.AuthProvider != nil:
		return "auth-provider"
	case user.TokenFile != "":
		return "tokenFile"
	case user.ClientCertificate != "":
		return "client-certificate"
	case user.ClientKey != "":
		return "client-key"
	case cluster.CertificateAuthority != "":
		return "certificate-authority"
	}
	return ""
}

func refuse(why string) error {
	return fmt.Errorf("%w: %s", ErrKubeconfigRefused, why)
}
