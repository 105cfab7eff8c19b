package main

import (
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

// droppedField is in the settings that stock delivers, and in no later version.
const droppedField = "debug"

func addAddon(ctx context.Context, s *stage) error {
	doing("Adding a source with a custom resource, its CRD and its Namespace, in that order")
	if err := s.writeSource(ctx, greeterSource, greeterManifest); err != nil {
		return err
	}
	start := time.Now()
	set, err := s.client.ResourceSets(namespace).Update(ctx, setName, func(set *addonsv1.ClusterResourceSet) {
		set.Spec.Resources = append(set.Spec.Resources, addonsv1.ResourceRef{Kind: "ConfigMap", Name: greeterSource})
	})
	if err != nil {
		return err
	}
	if err := awaitEach(ctx, s.workloads(), hasGreeting); err != nil {
		return err
	}
	saw("All %d clusters serve the new kind and have the custom resource after %s", len(s.workloads()), since(start))

	var greeting metav1.PartialObjectMetadata
	if err := s.real.read(ctx, greetingLocation, &greeting); err != nil {
		return err
	}
	if err := checkWriter(&greeting, tetherFieldManager); err != nil {
		return err
	}
	saw("The real server names tether as the writer")

	err = await(ctx, func(ctx context.Context) error {
		source, err := s.client.CoreV1().ConfigMaps(namespace).Get(ctx, greeterSource, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return checkOwner(source, set)
	})
	if err != nil {
		return err
	}
	if err := s.awaitSettled(ctx); err != nil {
		return err
	}
	saw("The set owns the new source, and every binding records it as applied")
	return nil
}

func editSource(ctx context.Context, s *stage) error {
	doing("On the real server, someone adds a field of their own to the settings: team=blue")
	theirs := corev1apply.ConfigMap(settingsLocation.name, settingsLocation.namespace).WithData(map[string]string{"team": "blue"})
	before, err := s.real.client.CoreV1().ConfigMaps(settingsLocation.namespace).Apply(ctx, theirs, metav1.ApplyOptions{FieldManager: "someone"})
	if err != nil {
		return err
	}

	doing("Editing the source: version 2, and no more %q", droppedField)
	start := time.Now()
	if err := s.setVersion(ctx, "2"); err != nil {
		return err
	}
	if err := awaitEach(ctx, s.workloads(), hasVersion("2")); err != nil {
		return err
	}
	saw("All %d clusters have version 2 after %s", len(s.workloads()), since(start))

	var after corev1.ConfigMap
	if err := s.real.read(ctx, settingsLocation, &after); err != nil {
		return err
	}
	if want := map[string]string{"version": "2", "team": "blue"}; !maps.Equal(after.Data, want) {
		return fmt.Errorf("the real server has %v, want %v", after.Data, want)
	}
	saw("On the real server, the dropped field is gone and the other party's stays")
	quote(fmt.Sprintf("before: %s\nafter:  %s", labels.Set(before.Data), labels.Set(after.Data)))
	return s.awaitSettled(ctx)
}
