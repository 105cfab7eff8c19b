package e2e

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/provider"
)

// withProvider starts the provider and a Machine counter.
func (w *world) withProvider() *world {
	w.Helper()
	stop, err := provider.Start(w.ctx, w.Config(plane.Admin), w.namespace, w.workload().client.CoreV1().Nodes())
	w.must(err)
	w.Cleanup(stop)
	w.stopProvider = stop
	w.machineCounter, err = lab.StartMachineCounter(w.ctx, w.Config(plane.Admin), w.namespace)
	w.must(err)
	return w
}

// withWorkers adds to withProvider the real Cluster and the templates.
func (w *world) withWorkers() *world {
	w.Helper()
	w.withProvider().addRealCluster()
	w.done(w.client.CreateTemplate(w.ctx, provider.Config, w.namespace, firstTemplate, provider.Spec{}))
	for _, name := range []string{firstTemplate, secondTemplate, heldTemplate} {
		w.done(w.client.CreateTemplate(w.ctx, provider.Machine, w.namespace, name, provider.Spec{Held: name == heldTemplate}))
	}
	return w
}

func (w *world) editProvided(kind provider.Kind, name string, edit func(*provider.Object)) {
	w.Helper()
	obj, err := w.provided(kind, name)
	w.must(err)
	w.done(w.client.Provided(kind).Edit(w.ctx, obj, edit))
}

// provided fails with NotFound for an object that is absent, as the other clients do.
func (w *world) provided(kind provider.Kind, name string) (*provider.Object, error) {
	obj, err := w.client.Provided(kind).Get(w.ctx, w.key(name))
	if obj == nil && err == nil {
		err = apierrors.NewNotFound(kind.GroupVersionResource().GroupResource(), name)
	}
	return obj, err
}

// ownKind is a kind in a group of the test's own, whose CRD it may change.
func (w *world) ownKind(name string) provider.Kind {
	w.Helper()
	w.grantOwnGroup()
	return provider.NewKind(w.namespace+".example.com", name, "v1beta2")
}

// grantOwnGroup adds the rule that docs/security.md gives for a provider in another group.
func (w *world) grantOwnGroup() {
	w.Helper()
	w.kubectl(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS-provider},
  rules: [{apiGroups: [$NS.example.com], resources: ["*"], verbs: [get, list, watch, patch, delete]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $NS-provider},
  roleRef: {kind: ClusterRole, name: $NS-provider}, subjects: [{kind: ServiceAccount, name: tether, namespace: tether-system}]}`, "apply", "-f", "-")
}

// moveToV2 does what a provider's upgrade does, and returns the kind at its new version.
func (w *world) moveToV2(kind provider.Kind) provider.Kind {
	w.Helper()
	w.must(w.EditCRD(w.ctx, kind.Definition().Name, func(crd *apiextensionsv1.CustomResourceDefinition) {
		next := crd.Spec.Versions[0]
		next.Name = "v2"
		crd.Spec.Versions[0].Served = false
		crd.Spec.Versions[0].Storage = false
		crd.Spec.Versions = append(crd.Spec.Versions, next)
		crd.Labels = data{"cluster.x-k8s.io/v1beta2": "v2"}
	}))
	kind.Kind.Version = "v2"
	w.eventually(func() error {
		_, err := w.client.Provided(kind).List(w.ctx, w.namespace, metav1.ListOptions{})
		return err
	})
	return kind
}
