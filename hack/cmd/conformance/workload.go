package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

// A workloadCluster is the API server that the in-memory provider serves for the Cluster.
type workloadCluster struct {
	core corev1client.CoreV1Interface
}

func (s *suite) connectToWorkload(ctx context.Context) (workloadCluster, error) {
	secret, err := s.client.CoreV1().Secrets(namespace).Get(ctx, clusterName+"-kubeconfig", metav1.GetOptions{})
	if err != nil {
		return workloadCluster{}, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data["value"])
	if err != nil {
		return workloadCluster{}, err
	}
	config.ContentType = runtime.ContentTypeJSON
	config.Timeout = time.Minute
	core, err := corev1client.NewForConfig(config)
	return workloadCluster{core: core}, err
}

// finishBootstrap adds the Service that a real API server creates and an
// in-memory one does not. tether delivers no add-on until it exists.
func (w workloadCluster) finishBootstrap(ctx context.Context) error {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "kubernetes"}}
	if _, err := w.core.Services(metav1.NamespaceDefault).Create(ctx, service, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("creating the Service default/kubernetes: %w", err)
	}
	return nil
}

func (w workloadCluster) checkAddon(ctx context.Context) error {
	delivered, err := w.core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, addonName, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("reading the add-on in the workload cluster: %w", err)
	}
	if got := delivered.Data["greeting"]; got != addonGreeting {
		return fmt.Errorf("the add-on in the workload cluster has the greeting %q, want %q", got, addonGreeting)
	}
	return nil
}

// failNode makes a Node NotReady as of an hour ago, which is past the health check's timeout.
func (w workloadCluster) failNode(ctx context.Context, name string) error {
	since := time.Now().Add(-time.Hour).UTC().Format(time.RFC3339)
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":"False","reason":"KubeletNotReady","lastTransitionTime":%q}]}}`, since)
	_, err := w.core.Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
