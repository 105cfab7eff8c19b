package plane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/util/retry"

	"github.com/tether/tether/hack/internal/poll"
	"github.com/tether/tether/hack/internal/provider"
)

// InstallClusterAPI installs Cluster API's CRDs, and those of the lab's
// provider. They need neither stock nor its webhooks, though
// without those only v1beta2 is of use.
func (p *Plane) InstallClusterAPI(ctx context.Context) error {
	return p.InstallCore(ctx, provider.Definitions()...)
}

// InstallCore installs Cluster API's own CRDs, and any others that are given, as clusterctl would.
func (p *Plane) InstallCore(ctx context.Context, others ...*apiextensionsv1.CustomResourceDefinition) error {
	crds, err := p.stockCRDs(ctx)
	if err != nil {
		return err
	}
	return p.installLabelledCRDs(ctx, append(crds, others...))
}

func (p *Plane) installLabelledCRDs(ctx context.Context, crds []*apiextensionsv1.CustomResourceDefinition) error {
	for _, crd := range crds {
		metav1.SetMetaDataLabel(&crd.ObjectMeta, "clusterctl.cluster.x-k8s.io", "") // As clusterctl init does.
	}
	return p.InstallCRDs(ctx, crds...)
}

// InstallOldClusterAPI installs Cluster API's CRDs with v1beta1 as their only version.
func (p *Plane) InstallOldClusterAPI(ctx context.Context) error {
	crds, err := p.stockCRDs(ctx)
	if err != nil {
		return err
	}
	return p.InstallCRDs(ctx, slices.DeleteFunc(crds, func(crd *apiextensionsv1.CustomResourceDefinition) bool {
		crd.Spec.Versions = slices.DeleteFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name != "v1beta1" })
		for i := range crd.Spec.Versions {
			crd.Spec.Versions[i].Storage = true
		}
		return len(crd.Spec.Versions) == 0
	})...)
}

// InstallCRDs creates CRDs and returns once discovery lists their kinds.
func (p *Plane) InstallCRDs(ctx context.Context, crds ...*apiextensionsv1.CustomResourceDefinition) error {
	for _, crd := range crds {
		if _, err := p.extensions.CustomResourceDefinitions().Create(ctx, crd, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("installing %s: %w", crd.Name, err)
		}
	}
	return poll.Until(ctx, startTimeout, func(context.Context) error {
		_, lists, err := p.kube.Discovery().ServerGroupsAndResources()
		// Another group may be unavailable, as one test makes its own.
		if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
			return err
		}
		for _, crd := range crds {
			for _, version := range crd.Spec.Versions {
				if version.Served && !serves(lists, crd.Spec.Group+"/"+version.Name, crd.Spec.Names.Plural) {
					return fmt.Errorf("%s is not served at %s", crd.Name, version.Name)
				}
			}
		}
		return nil
	})
}

// EditCRD changes a CRD, and does not wait for the server to follow.
func (p *Plane) EditCRD(ctx context.Context, name string, edit func(*apiextensionsv1.CustomResourceDefinition)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		crd, err := p.extensions.CustomResourceDefinitions().Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			edit(crd)
			_, err = p.extensions.CustomResourceDefinitions().Update(ctx, crd, metav1.UpdateOptions{})
		}
		return err
	})
}

func serves(lists []*metav1.APIResourceList, groupVersion, plural string) bool {
	return slices.ContainsFunc(lists, func(list *metav1.APIResourceList) bool {
		return list.GroupVersion == groupVersion &&
			slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == plural })
	})
}

func (p *Plane) stockCRDs(ctx context.Context) ([]*apiextensionsv1.CustomResourceDefinition, error) {
	source, err := p.tools.StockSource(ctx)
	if err != nil {
		return nil, err
	}
	return decodeDir[apiextensionsv1.CustomResourceDefinition](filepath.Join(source, "core", "config", "crd", "bases"))
}

// decodeDir decodes every document of every file in dir.
func decodeDir[T any](dir string) ([]*T, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var all []*T
	for _, entry := range entries {
		objects, err := decodeFile[T](filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

func decodeFile[T any](path string) ([]*T, error) {
	manifest, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	objects, err := decodeAll[T](manifest)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return objects, nil
}

func decodeAll[T any](manifest []byte) ([]*T, error) {
	var objects []*T
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)); ; {
		var object *T
		switch err := decoder.Decode(&object); {
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, err
		case object != nil:
			objects = append(objects, object)
		}
	}
}
