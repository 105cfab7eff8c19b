package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/provider"
	"github.com/tether/tether/kube"
)

const (
	machinesPerCluster = 4
	// A Cluster, its Secret, infrastructure and control plane, a deployment, its
	// set and two templates, and three objects for each Machine.
	objectsPerCluster = 8 + 3*machinesPerCluster
)

// A family makes one Cluster's objects. After an error it makes no more.
type family struct {
	client  *lab.Client
	cluster string
	err     error
}

// add returns a controller reference to the new object.
func add[T kube.Object](ctx context.Context, f *family, resource kube.Resource[T], obj T, name string, owners ...metav1.OwnerReference) (T, metav1.OwnerReference) {
	obj.SetNamespace(namespace)
	obj.SetName(name)
	obj.SetOwnerReferences(owners)
	if obj.GetLabels() == nil {
		obj.SetLabels(map[string]string{})
	}
	obj.GetLabels()[clusterv1.ClusterNameLabel] = f.cluster
	if f.err == nil {
		var created T
		if created, f.err = kube.NewClient(f.client.API, resource).Create(ctx, obj); f.err == nil {
			obj = created
		}
	}
	return obj, *metav1.NewControllerRef(obj, resource.Kind)
}

// createOwnedCluster writes what stock would have made of a Cluster with one deployment.
func createOwnedCluster(ctx context.Context, client *lab.Client, name string, broken bool) error {
	f := &family{client: client, cluster: name}
	_, cluster := add(ctx, f, kube.Clusters, &clusterv1.Cluster{
		ObjectMeta: metav1.ObjectMeta{Finalizers: []string{clusterv1.ClusterFinalizer}},
		Spec:       clusterv1.ClusterSpec{InfrastructureRef: provider.Cluster.Reference(name), ControlPlaneRef: provider.ControlPlane.Reference(name)},
	}, name)
	cluster.Controller, cluster.BlockOwnerDeletion = nil, nil
	add(ctx, f, kube.Secrets, &corev1.Secret{Type: clusterv1.ClusterSecretType, Data: map[string][]byte{"value": make([]byte, 5<<10)}}, name+"-kubeconfig")
	for _, kind := range []provider.Kind{provider.Cluster, provider.ControlPlane, provider.Machine.Template(), provider.Config.Template()} {
		add(ctx, f, kind.Resource, &provider.Object{}, name, cluster)
	}

	md := lab.NewDeployment(name, name, name, machinesPerCluster)
	md.Finalizers = []string{clusterv1.MachineDeploymentFinalizer}
	_, deployment := add(ctx, f, kube.MachineDeployments, md, name, cluster)
	owners := []metav1.OwnerReference{deployment}
	if broken {
		owners = nil
	}
	_, set := add(ctx, f, kube.MachineSets, &clusterv1.MachineSet{
		ObjectMeta: metav1.ObjectMeta{
			Finalizers: []string{clusterv1.MachineSetFinalizer}, Labels: map[string]string{"workers": name, clusterv1.MachineDeploymentNameLabel: name},
		},
		Spec: clusterv1.MachineSetSpec{ClusterName: name, Selector: md.Spec.Selector, Template: md.Spec.Template},
	}, name, owners...)
	for i := range machinesPerCluster {
		f.addMachine(ctx, fmt.Sprint(name, "-", i), set)
	}
	return f.err
}

func (f *family) addMachine(ctx context.Context, name string, set metav1.OwnerReference) {
	machine, owner := add(ctx, f, kube.Machines, &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{
			Finalizers: []string{clusterv1.MachineFinalizer}, Labels: map[string]string{"workers": set.Name, clusterv1.MachineSetNameLabel: set.Name},
		},
		Spec: clusterv1.MachineSpec{
			ClusterName: f.cluster, InfrastructureRef: provider.Machine.Reference(name), Bootstrap: clusterv1.Bootstrap{ConfigRef: provider.Config.Reference(name)},
		},
	}, name, set)
	add(ctx, f, provider.Machine.Resource, &provider.Object{}, name, owner)
	add(ctx, f, provider.Config.Resource, &provider.Object{}, name, owner)

	// Conditions are most of a running Machine's size.
	running := kube.Copy(machine)
	for _, condition := range []string{"Available", "Ready", "UpToDate", "BootstrapConfigReady", "InfrastructureReady", "NodeHealthy", "NodeReady", "Updating", "Paused", "Deleting"} {
		running.Status.Conditions = append(running.Status.Conditions, metav1.Condition{
			Type: condition, Status: metav1.ConditionTrue, Reason: condition, ObservedGeneration: 1, LastTransitionTime: metav1.Now(),
		})
	}
	if f.err == nil {
		_, f.err = kube.NewClient(f.client.API, kube.Machines).PatchStatus(ctx, machine, running)
	}
}
