package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
)

// The demo's one ClusterResourceSet, and its two sources.
const (
	setName        = "addons"
	settingsSource = "settings"
	greeterSource  = "greeter"
)

//go:embed greeter.yaml
var greeterManifest string

// Where the sources' objects land on a workload cluster.
var (
	settingsLocation = location{corev1.SchemeGroupVersion.WithResource("configmaps"), metav1.NamespaceDefault, "settings"}
	greetingLocation = location{schema.GroupVersionResource{Group: "demo.example.com", Version: "v1", Resource: "greetings"}, "greeter", "hello"}
)

func (s *stage) writeSource(ctx context.Context, name, manifest string) error {
	if s.sources == nil {
		s.sources = map[string]string{}
	}
	s.sources[name] = manifest
	return s.client.SetSource(ctx, namespace, name, map[string]string{"manifest": manifest})
}

// writeSettings makes the settings source a ConfigMap with this data.
func (s *stage) writeSettings(ctx context.Context, data map[string]string) error {
	manifest, err := json.MarshalIndent(corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: settingsLocation.namespace, Name: settingsLocation.name},
		Data:       data,
	}, "", "  ")
	if err != nil {
		return err
	}
	return s.writeSource(ctx, settingsSource, string(manifest))
}

func (s *stage) setVersion(ctx context.Context, version string) error {
	return s.writeSettings(ctx, map[string]string{"version": version})
}

func hasVersion(version string) workloadCheck {
	return func(ctx context.Context, w workload) error {
		var settings corev1.ConfigMap
		if err := w.read(ctx, settingsLocation, &settings); err != nil {
			return err
		}
		if got := settings.Data["version"]; got != version {
			return fmt.Errorf("its settings are at version %q, want %q", got, version)
		}
		return nil
	}
}

func hasGreeting(ctx context.Context, w workload) error {
	return w.read(ctx, greetingLocation, &metav1.PartialObjectMetadata{})
}

// isRecorded requires a workload's binding to record every source as it is now.
func (s *stage) isRecorded(ctx context.Context, w workload) error {
	binding, err := s.client.Bindings(namespace).Get(ctx, w.Name())
	if err != nil {
		return err
	}
	for name, manifest := range s.sources {
		if err := lab.CheckApplied(binding, setName, name, manifest); err != nil {
			return err
		}
	}
	return nil
}

// awaitCondition waits for one of the set's conditions to have a status.
func (s *stage) awaitCondition(ctx context.Context, conditionType string, status metav1.ConditionStatus) error {
	return await(ctx, func(ctx context.Context) error {
		_, err := s.client.CheckSetCondition(ctx, namespace, setName, conditionType, status)
		return err
	})
}

// awaitSettled waits until the bindings and the set say that every cluster has everything.
func (s *stage) awaitSettled(ctx context.Context) error {
	if err := awaitEach(ctx, s.workloads(), s.isRecorded); err != nil {
		return err
	}
	return s.awaitCondition(ctx, addonsv1.ClusterResourceSetResourcesAppliedCondition, metav1.ConditionTrue)
}
