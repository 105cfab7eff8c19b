package kube

import (
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// builtIn has the stable kinds that add-ons mostly consist of. Their places are
// fixed by Kubernetes' API guarantees, so no cluster needs to be asked for them.
var builtIn = func() map[schema.GroupVersionKind]Endpoint {
	endpoints := map[schema.GroupVersionKind]Endpoint{}
	add := func(group string, namespaced bool, kinds ...string) {
		for _, name := range kinds {
			kind := schema.GroupVersionKind{Group: group, Version: "v1", Kind: name}
			resource, _ := meta.UnsafeGuessKindToResource(kind)
			endpoints[kind] = Endpoint{Resource: resource, Namespaced: namespaced}
		}
	}
	const namespaced, clusterScoped = true, false
	add("", clusterScoped, "Namespace")
	add("", namespaced, "ConfigMap", "Secret", "Service", "ServiceAccount")
	add("admissionregistration.k8s.io", clusterScoped, "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
	add("apiextensions.k8s.io", clusterScoped, "CustomResourceDefinition")
	add("apps", namespaced, "DaemonSet", "Deployment", "StatefulSet")
	add("rbac.authorization.k8s.io", clusterScoped, "ClusterRole", "ClusterRoleBinding")
	add("rbac.authorization.k8s.io", namespaced, "Role", "RoleBinding")
	add("storage.k8s.io", clusterScoped, "CSIDriver", "StorageClass")
	return endpoints
}()
