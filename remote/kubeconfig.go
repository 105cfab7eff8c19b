package remote

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

// ErrKubeconfigRefused marks a kubeconfig that is unsafe or malformed, and so
// will not work however long the cluster is given.
var ErrKubeconfigRefused = errors.New("kubeconfig refused")

var errBadServer = refuse("server is not of the form https://HOST[:PORT]")

// restConfig builds the client configuration for a Cluster from its kubeconfig Secret.
func (c Config) restConfig(cluster kube.Key, secret kubeconfigSecret) (*rest.Config, error) {
	name := kubeconfigKey(cluster).Name
	if !secret.found {
		return nil, fmt.Errorf("there is no Secret %s with the label %s", name, clusterv1.ClusterNameLabel)
	}
	if len(secret.kubeconfig) == 0 {
		return nil, refuse(fmt.Sprintf("Secret %s has nothing under the key %q", name, kubeconfigDataKey))
	}
	config, err := parseKubeconfig(secret.kubeconfig, c.AllowInsecure)
	if err != nil {
		return nil, err
	}
	config.UserAgent = c.UserAgent
	config.WrapTransport = c.Wrap
	// A server's warnings can quote the object that it was sent.
	config.WarningHandler = rest.NoWarnings{}
	config.Burst = max(c.Burst, 1)
	config.QPS = c.QPS
	if config.QPS <= 0 {
		config.QPS = -1 // To client-go, 0 means 5.
	}
	return config, nil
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
	cluster := file.Clusters[current.Cluster]
	user := file.AuthInfos[current.AuthInfo]
	if cluster == nil || user == nil {
		return nil, refuse("the current context names a cluster or user that is missing")
	}
	if field := nonInlineField(cluster, user); field != "" {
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
	if err != nil || !isServerAddress(server) {
		return nil, errBadServer
	}
	unverified := config.Insecure || server.Scheme == "http"
	if unverified && !allowInsecure {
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

func isServerAddress(server *url.URL) bool {
	isHTTP := server.Scheme == "https" || server.Scheme == "http"
	return isHTTP && server.Host != "" && server.User == nil
}

// nonInlineField names the first field that would run a program or read a file.
func nonInlineField(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) string {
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
