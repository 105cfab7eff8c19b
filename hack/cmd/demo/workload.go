package main

import (
	"context"
	"encoding/json"
	"fmt"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
)

// A workload is a workload cluster, real or simulated, seen from its own side.
type workload interface {
	Name() string
	Kubeconfig() []byte
	read(ctx context.Context, at location, into metav1.Object) error
	// countWrites counts what stock and tether have tried to write so far.
	countWrites() (int, error)
}

// A location is where a namespaced object is found.
type location struct {
	resource        schema.GroupVersionResource
	namespace, name string
}

// managerUser is in the real workload's kubeconfig Secret, so stock uses it too.
// The demo itself is plane.Admin.
const managerUser = plane.Tether

type realWorkload struct {
	plane  *plane.Plane
	client *lab.Client
}

func (realWorkload) Name() string { return "real" }

func (w realWorkload) Kubeconfig() []byte { return w.plane.Kubeconfig(managerUser) }

func (w realWorkload) read(ctx context.Context, at location, into metav1.Object) error {
	root := "/apis"
	if at.resource.Group == "" {
		root = "/api"
	}
	body, err := w.client.Discovery().RESTClient().Get().
		AbsPath(path.Join(root, at.resource.GroupVersion().String(), "namespaces", at.namespace, at.resource.Resource, at.name)).
		DoRaw(ctx)
	if err != nil {
		return fmt.Errorf("reading %s %s: %w", at.resource.GroupResource(), at.name, err)
	}
	return json.Unmarshal(body, into)
}

func (w realWorkload) countWrites() (writes int, err error) {
	requests, err := w.plane.Requests()
	for _, request := range requests {
		if request.User == managerUser && request.IsWrite() {
			writes++
		}
	}
	return writes, err
}

type simulatedWorkload struct{ *fleet.Cluster }

func (w simulatedWorkload) read(_ context.Context, at location, into metav1.Object) error {
	object, found := w.Object(at.resource.GroupResource().String(), at.namespace, at.name)
	if !found {
		return fmt.Errorf("there is no %s %s", at.resource.GroupResource(), at.name)
	}
	return object.Decode(into)
}

func (w simulatedWorkload) countWrites() (int, error) { return w.Writes(), nil }

func asWorkloads(simulated []simulatedWorkload) (workloads []workload) {
	for _, w := range simulated {
		workloads = append(workloads, w)
	}
	return workloads
}
