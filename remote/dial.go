package remote

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
)

// kubeconfigOf names the Secret that has a Cluster's kubeconfig.
func kubeconfigOf(cluster kube.Key) kube.Key {
	return kube.Key{Namespace: cluster.Namespace, Name: cluster.Name + kubeconfigSuffix}
}

// Dial connects to one Cluster outside any Pool, and waits for the result.
// Release closes the connection. Its errors are safe to show.
func Dial(ctx context.Context, api *kube.API, cluster kube.Key, config Config) (*Connection, error) {
	secret, err := kube.NewClient(api, kube.Secrets).Get(ctx, kubeconfigOf(cluster))
	if err != nil {
		return nil, err
	}
	if secret != nil && secret.Labels[clusterv1.ClusterNameLabel] == "" {
		secret = nil // A Pool would not see it.
	}
	client, err := config.clientConfig(cluster, secret)
	if err != nil {
		return nil, err
	}
	connection, err := connect(ctx, client)
	if err != nil {
		return nil, err
	}
	connection.crowded = func() bool { return true }
	connection.closeWhenIdle(idleTimeout, func() {})
	connection.hold()
	return connection, nil
}

func (c Config) clientConfig(cluster kube.Key, secret *corev1.Secret) (*rest.Config, error) {
	name := kubeconfigOf(cluster).Name
	if secret == nil {
		return nil, fmt.Errorf("there is no Secret %s with the label %s", name, clusterv1.ClusterNameLabel)
	}
	if len(kubeconfigIn(secret)) == 0 {
		return nil, refuse(fmt.Sprintf("Secret %s has nothing under the key %q", name, kubeconfigDataKey))
	}
	config, err := parseKubeconfig(kubeconfigIn(secret), c.AllowInsecure)
	if err != nil {
		return nil, err
	}
	config.UserAgent, config.WrapTransport = c.UserAgent, c.Wrap
	// A server's warnings can quote the object that it was sent.
	config.WarningHandler = rest.NoWarnings{}
	config.QPS, config.Burst = c.QPS, max(c.Burst, 1)
	if config.QPS <= 0 {
		config.QPS = -1
	}
	return config, nil
}
