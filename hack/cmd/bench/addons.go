package main

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	setCount      = 3
	objectsPerSet = 5
	objectBytes   = 1 << 10
)

// An addon is one ClusterResourceSet and its one source, which share a name.
type addon struct {
	name     string
	objects  []corev1.ConfigMap
	manifest string
}

func newAddons() ([]addon, error) {
	addons := make([]addon, setCount)
	for i := range addons {
		a := &addons[i]
		a.name = fmt.Sprint("addon-", i)
		for j := range objectsPerSet {
			name := fmt.Sprint(a.name, "-", j)
			object := corev1.ConfigMap{
				TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
				ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
				// Each payload is different, so that a mix-up shows.
				Data: map[string]string{"payload": strings.Repeat(name, objectBytes)[:objectBytes]},
			}
			document, err := json.Marshal(object)
			if err != nil {
				return nil, err
			}
			a.objects = append(a.objects, object)
			a.manifest += "---\n" + string(document) + "\n"
		}
	}
	return addons, nil
}
