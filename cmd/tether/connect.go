package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// connectionFlags choose the management cluster as kubectl's do.
type connectionFlags struct {
	kubeconfig, context string
}

func (f *connectionFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "",
		"kubeconfig of the management cluster (default $KUBECONFIG, then ~/.kube/config, then the Pod's service account)")
	cmd.Flags().StringVar(&f.context, "context", "", "kubeconfig context to use")
}

// load also returns the context's default namespace.
func (f *connectionFlags) load() (config *rest.Config, namespace string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.WarnIfAllMissing = f.kubeconfig, false
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context})
	if config, err = loader.ClientConfig(); err == nil {
		namespace, _, err = loader.Namespace()
	}
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, "", errors.New("no kubeconfig names a cluster, and this is not a Pod; pass --kubeconfig or set KUBECONFIG")
	case err != nil:
		return nil, "", fmt.Errorf("cannot load the kubeconfig: %w; check --kubeconfig, --context and $KUBECONFIG", err)
	}
	config.UserAgent = userAgent()
	return config, namespace, nil
}
