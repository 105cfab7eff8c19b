package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tether/tether/internal/manager"
	"github.com/tether/tether/kube"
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
	// The server warns about the name of each of Cluster API's finalizers.
	config.WarningHandler = rest.NoWarnings{}
	return config, namespace, nil
}

// scopeFlags choose a cluster and a namespace as kubectl's do.
type scopeFlags struct {
	connection    connectionFlags
	namespace     string
	allNamespaces bool
}

func (f *scopeFlags) addTo(cmd *cobra.Command) {
	f.connection.addTo(cmd)
	cmd.Flags().StringVarP(&f.namespace, "namespace", "n", "", "namespace of the objects (default the context's)")
}

func (f *scopeFlags) addAllNamespacesTo(cmd *cobra.Command) {
	f.addTo(cmd)
	cmd.Flags().BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
}

// connect checks that the server answers, and returns the namespace, which is empty for all.
func (f *scopeFlags) connect(ctx context.Context, kinds ...schema.GroupVersionKind) (api *kube.API, namespace string, err error) {
	if f.allNamespaces && f.namespace != "" {
		return nil, "", errors.New("--all-namespaces does not go with --namespace; leave one out")
	}
	config, namespace, err := f.connection.load()
	if err != nil {
		return nil, "", err
	}
	if namespace = cmp.Or(f.namespace, namespace); f.allNamespaces {
		namespace = metav1.NamespaceAll
	} else if err := manager.CheckNamespace(namespace); err != nil {
		return nil, "", err
	}
	if api, err = kube.NewAPI(config, namespace); err != nil {
		return nil, "", err
	}
	return api, namespace, manager.CheckKinds(ctx, api, kinds)
}

func describeScope(namespace string) string {
	if namespace == metav1.NamespaceAll {
		return "all namespaces"
	}
	return "namespace " + namespace + " (-A looks in all)"
}
