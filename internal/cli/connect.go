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

// connectionFlags choose the management cluster, as kubectl's do.
type connectionFlags struct {
	kubeconfig, context string
	userAgent           string
}

func addConnectionFlags(cmd *cobra.Command, p program) *connectionFlags {
	f := &connectionFlags{userAgent: p.userAgent()}
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "",
		"kubeconfig of the management cluster (default $KUBECONFIG, then ~/.kube/config, then the Pod's service account)")
	cmd.Flags().StringVar(&f.context, "context", "", "kubeconfig context to use")
	return f
}

// load reads the kubeconfig. It also returns the context's default namespace.
func (f *connectionFlags) load() (config *rest.Config, namespace string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	rules.WarnIfAllMissing = false
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context})

	config, err = loader.ClientConfig()
	if err == nil {
		namespace, _, err = loader.Namespace()
	}
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no kubeconfig names a cluster, and this is not a Pod; pass --kubeconfig or set KUBECONFIG")
	}
	if err != nil {
		return nil, "", fmt.Errorf("cannot load the kubeconfig: %w; check --kubeconfig, --context and $KUBECONFIG", err)
	}
	config.UserAgent = f.userAgent
	// The server warns about the name of each Cluster API finalizer, which tether cannot change.
	config.WarningHandler = rest.NoWarnings{}
	return config, namespace, nil
}

// scopeFlags choose the management cluster and a namespace, as kubectl's do.
type scopeFlags struct {
	connection    *connectionFlags
	namespace     string
	allNamespaces bool
}

func addScopeFlags(cmd *cobra.Command, p program) *scopeFlags {
	f := &scopeFlags{connection: addConnectionFlags(cmd, p)}
	cmd.Flags().StringVarP(&f.namespace, "namespace", "n", "", "namespace of the objects (default the context's)")
	return f
}

func addScopeFlagsWithAllNamespaces(cmd *cobra.Command, p program) *scopeFlags {
	f := addScopeFlags(cmd, p)
	cmd.Flags().BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
	return f
}

// connect checks that the server answers and serves the given kinds. The
// namespace that it returns is empty under --all-namespaces.
func (f *scopeFlags) connect(ctx context.Context, kinds ...schema.GroupVersionKind) (api *kube.API, namespace string, err error) {
	if f.allNamespaces && f.namespace != "" {
		return nil, "", errors.New("--all-namespaces cannot be combined with --namespace; leave one out")
	}
	config, contextNamespace, err := f.connection.load()
	if err != nil {
		return nil, "", err
	}
	if !f.allNamespaces {
		namespace = cmp.Or(f.namespace, contextNamespace)
		if err := manager.ValidateNamespace(namespace); err != nil {
			return nil, "", err
		}
	}
	api, err = kube.NewAPI(config, namespace)
	if err != nil {
		return nil, "", err
	}
	if err := manager.CheckKinds(ctx, api, kinds); err != nil {
		return nil, "", err
	}
	return api, namespace, nil
}

func describeScope(namespace string) string {
	if namespace == metav1.NamespaceAll {
		return "all namespaces"
	}
	return "namespace " + printable(namespace) + " (-A looks in all)"
}
