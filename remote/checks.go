package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

const (
	kubernetesServicePath = "/api/v1/namespaces/default/services/kubernetes"
	kubeSystemPath        = "/api/v1/namespaces/" + metav1.NamespaceSystem
	// maxUIDLength applies because the UID goes into an annotation, whose size a
	// workload cluster may not choose.
	maxUIDLength = 64
)

// ErrStarting means that a cluster answers but has no kubernetes Service yet.
// Until it has, an add-on's Service could take that Service's address.
var ErrStarting = errors.New("the default/kubernetes Service does not exist yet")

var errBadNamespace = errors.New("the reply for the kube-system Namespace is not a valid object")

// checkReady returns the cluster's identity if add-ons may be applied to it.
// The text of its errors is safe to show.
func checkReady(ctx context.Context, client rest.Interface) (types.UID, error) {
	err := client.Get().AbsPath(kubernetesServicePath).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return "", ErrStarting
	}
	if err != nil {
		return "", newRequestError(err)
	}
	return readIdentity(ctx, client)
}

// readIdentity returns the UID of kube-system, or "" if the server will not tell one.
func readIdentity(ctx context.Context, client rest.Interface) (types.UID, error) {
	body, err := client.Get().AbsPath(kubeSystemPath).DoRaw(ctx)
	// Neither answer means that the cluster is still starting, once the kubernetes Service
	// has been read: an API server creates kube-system first, and has loaded its roles.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("reading the kube-system Namespace: %w", newRequestError(err))
	}
	var namespace corev1.Namespace
	err = json.Unmarshal(body, &namespace)
	if err != nil || len(namespace.UID) > maxUIDLength {
		return "", errBadNamespace
	}
	return namespace.UID, nil
}
