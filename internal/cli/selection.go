package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tether/tether/controllers/resourceset"
	"github.com/tether/tether/internal/manager"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

var (
	errNothingSelected    = errors.New("nothing is selected; give KIND NAME, --cluster, --selector or --all")
	errAmbiguousSelection = errors.New("the selection is ambiguous; select by name, or by --cluster and --selector, or with --all")
	errNamespaceConflict  = errors.New("--all-namespaces cannot be combined with names or with --namespace; leave one out")
)

// A selection is the objects that the arguments and flags of take, release, pause
// or resume name.
type selection struct {
	namespace     string
	allNamespaces bool
	all           bool
	cluster       string
	labelSelector string

	// parse sets these two. kinds has the worker of each selected kind. names has
	// an entry, under the worker's name, for each kind that is selected by name.
	kinds []*worker.Definition
	names map[string][]string
}

func (s *selection) addTo(flags *pflag.FlagSet) {
	flags.StringVarP(&s.namespace, "namespace", "n", "", "namespace of the objects (default the context's)")
	flags.BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
	flags.BoolVar(&s.all, "all", false, "select every object")
	flags.StringVar(&s.cluster, "cluster", "", "select the objects of this Cluster; a ClusterResourceSet is affected on all of its Clusters")
	flags.StringVarP(&s.labelSelector, "selector", "l", "", "select by label")
}

// parse reads "[KIND [NAME...]]" or "KIND/NAME...", and validates the flags.
func (s *selection) parse(workers []*worker.Definition, args []string) error {
	selectable := slices.DeleteFunc(slices.Clone(workers), func(w *worker.Definition) bool { return w.HandOver == nil })
	if len(args) == 0 {
		s.kinds = selectable
	}
	s.names = map[string][]string{}
	for i, arg := range args {
		kindName, name, hasName := strings.Cut(arg, "/")
		if !hasName && i > 0 {
			// A bare word after the first argument is a name of the first argument's kind.
			kindName, _, _ = strings.Cut(args[0], "/")
			name = arg
			hasName = true
		}
		kind, err := worker.Find(selectable, kindName)
		if err != nil {
			return fmt.Errorf("%w, followed by the names", err)
		}
		if !slices.Contains(s.kinds, kind) {
			s.kinds = append(s.kinds, kind)
		}
		if hasName && !slices.Contains(s.names[kind.Name], name) {
			s.names[kind.Name] = append(s.names[kind.Name], name)
		}
	}
	return s.validate()
}

func (s *selection) validate() error {
	if _, err := labels.Parse(s.labelSelector); err != nil {
		return fmt.Errorf("--selector: %w; write it as for kubectl, such as env=prod", err)
	}
	byName := len(s.names) > 0
	byFilter := s.cluster != "" || s.labelSelector != ""
	switch {
	case !byName && !byFilter && !s.all:
		return errNothingSelected
	case byName && byFilter, byName && s.all, byFilter && s.all:
		return errAmbiguousSelection
	case s.allNamespaces && (byName || s.namespace != ""):
		return errNamespaceConflict
	case s.namespace != "":
		return manager.ValidateNamespace(s.namespace)
	}
	return nil
}

// list reads the selected objects from the server, one kind after another.
func (s *selection) list(ctx context.Context, api *kube.API, contextNamespace string) ([]worker.Object, error) {
	query := worker.Query{Namespace: cmp.Or(s.namespace, contextNamespace), LabelSelector: s.labelSelector}
	whereAndRemedy := "in namespace " + query.Namespace + "; check the name, or choose another namespace with -n"
	if s.allNamespaces {
		query.Namespace = metav1.NamespaceAll
		whereAndRemedy = "in any namespace; check the name"
	}
	if s.cluster != "" {
		byName := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", s.cluster).String()}
		clusters, err := kube.NewClient(api, kube.Clusters).List(ctx, query.Namespace, byName)
		if err != nil {
			return nil, err
		}
		if len(clusters) == 0 {
			return nil, fmt.Errorf("there is no Cluster %q %s", s.cluster, whereAndRemedy)
		}
		query.Clusters = clusters
	}

	var selected []worker.Object
	for _, kind := range s.kinds {
		objects, err := kind.HandOver.List(ctx, api, query)
		if err != nil {
			return nil, err
		}
		names, byName := s.names[kind.Name]
		if !byName {
			selected = append(selected, objects...)
			continue
		}
		for _, name := range names {
			index := slices.IndexFunc(objects, func(object worker.Object) bool { return object.Metadata().GetName() == name })
			if index < 0 {
				return nil, fmt.Errorf("there is no %s %q %s", kind.Name, name, whereAndRemedy)
			}
			selected = append(selected, objects[index])
		}
	}
	return selected, nil
}

// fleetSetsLeftOut names the sets that serve the Cluster of --cluster from another namespace.
// It is only for a remark, so a user who may not list bindings gets none.
func (s *selection) fleetSetsLeftOut(ctx context.Context, api *kube.API, contextNamespace string) (names []string) {
	if s.cluster == "" || !slices.Contains(s.kinds, resourceset.Definition) {
		return nil
	}
	namespace := cmp.Or(s.namespace, contextNamespace)
	if s.allNamespaces {
		namespace = metav1.NamespaceAll
	}
	bindings, _ := kube.NewClient(api, kube.Bindings).List(ctx, namespace, metav1.ListOptions{})
	for _, binding := range bindings {
		for _, entry := range binding.Spec.Bindings {
			if binding.Spec.ClusterName == s.cluster && strings.Contains(entry.ClusterResourceSetName, "/") {
				names = append(names, entry.ClusterResourceSetName)
			}
		}
	}
	return names
}
