package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tether/tether/internal/manager"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/kube"
)

// A selection is the objects that a command line names.
type selection struct {
	namespace          string
	allNamespaces, all bool
	cluster, selector  string

	// These are set by parse. names has an entry for each kind that is given by name.
	kinds []*worker.Definition
	names map[*worker.Definition][]string
}

func (s *selection) addTo(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVarP(&s.namespace, "namespace", "n", "", "namespace of the objects (default the context's)")
	f.BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
	f.BoolVar(&s.all, "all", false, "select every object")
	f.StringVar(&s.cluster, "cluster", "", "select the objects that serve this Cluster; a set changes hands for all of its Clusters")
	f.StringVarP(&s.selector, "selector", "l", "", "select by label")
}

// parse reads "[KIND [NAME...]]" or "KIND/NAME...".
func (s *selection) parse(args []string) error {
	s.names = map[*worker.Definition][]string{}
	for i, arg := range args {
		kind, name, qualified := strings.Cut(arg, "/")
		if !qualified && i > 0 {
			kind, _, _ = strings.Cut(args[0], "/")
			name = arg
		}
		c, err := worker.Find(portableControllers(), kind)
		if err != nil {
			return fmt.Errorf("%w, and then the names", err)
		}
		if !slices.Contains(s.kinds, c) {
			s.kinds = append(s.kinds, c)
		}
		if (qualified || i > 0) && !slices.Contains(s.names[c], name) {
			s.names[c] = append(s.names[c], name)
		}
	}
	if len(args) == 0 {
		s.kinds = portableControllers()
	}

	byName, byFilter := len(s.names) > 0, s.cluster != "" || s.selector != ""
	switch _, err := labels.Parse(s.selector); {
	case err != nil:
		return fmt.Errorf("--selector: %w; write it as for kubectl, such as env=prod", err)
	case !byName && !byFilter && !s.all:
		return errors.New("nothing is selected; give KIND NAME, --cluster, --selector or --all")
	case byName && (byFilter || s.all), byFilter && s.all:
		return errors.New("the selection is ambiguous; give only one of names, --cluster or --selector, and --all")
	case s.allNamespaces && (byName || s.namespace != ""):
		return errors.New("--all-namespaces goes with neither names nor --namespace; leave one out")
	case s.namespace != "":
		return manager.CheckNamespace(s.namespace)
	}
	return nil
}

// resolve reads the selected objects from the server, sorted by namespace and name.
func (s *selection) resolve(ctx context.Context, api *kube.API, contextNamespace string) ([]worker.Object, error) {
	query := worker.Query{Namespace: cmp.Or(s.namespace, contextNamespace), LabelSelector: s.selector}
	where := "in namespace " + query.Namespace + "; choose another with -n"
	if s.allNamespaces {
		query.Namespace, where = metav1.NamespaceAll, "in any namespace; check the name"
	}
	if s.cluster != "" {
		var err error
		byName := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", s.cluster).String()}
		if query.Clusters, err = kube.NewClient(api, kube.Clusters).List(ctx, query.Namespace, byName); err != nil {
			return nil, err
		} else if len(query.Clusters) == 0 {
			return nil, fmt.Errorf("there is no Cluster %q %s", s.cluster, where)
		}
	}

	var selected []worker.Object
	for _, c := range s.kinds {
		found, err := c.HandOver.List(ctx, api, query)
		if err != nil {
			return nil, err
		}
		if s.names[c] == nil {
			selected = append(selected, found...)
		}
		for _, name := range s.names[c] {
			at := slices.IndexFunc(found, func(c worker.Object) bool { return c.Metadata().GetName() == name })
			if at < 0 {
				return nil, fmt.Errorf("there is no %s %q %s", c.Name, name, where)
			}
			selected = append(selected, found[at])
		}
	}
	return selected, nil
}
