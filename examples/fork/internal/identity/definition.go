package identity

import (
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

// Definition describes this worker to the tether binary.
var Definition = &worker.Definition{
	Name:  "identity",
	Kinds: []schema.GroupVersionKind{kube.Clusters.Kind},
	Permissions: slices.Concat(
		worker.ConnectionsPermissions,
		worker.Require(kube.Clusters, "get", "list", "watch", "patch"),
	),
	Setup: func(flags *pflag.FlagSet) worker.Constructor {
		concurrency := worker.ConcurrencyFlag(flags, "identity-concurrency", 10, "number of Clusters whose identity is recorded at once")
		return func(env worker.Environment) worker.Runner {
			return newWorker(env, *concurrency)
		}
	},
}
