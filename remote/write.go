package remote

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/tether/tether/kube"
)

// metadataOnly spares the server from sending each object back.
const metadataOnly = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"

// Apply is a forced server-side apply of an object in JSON. It returns the reply,
// which has at least the object's metadata. It fails as a request of Client does.
func (c *Connection) Apply(ctx context.Context, endpoint kube.Endpoint, key kube.Key, object []byte) ([]byte, error) {
	request := c.Client.Patch(types.ApplyYAMLPatchType).Name(key.Name).Param("force", "true")
	return sendObject(ctx, request, endpoint, key.Namespace, object)
}

// Create is Apply for an object that must not exist yet.
func (c *Connection) Create(ctx context.Context, endpoint kube.Endpoint, namespace string, object []byte) ([]byte, error) {
	request := c.Client.Post().SetHeader("Content-Type", runtime.ContentTypeJSON)
	return sendObject(ctx, request, endpoint, namespace, object)
}

func sendObject(ctx context.Context, request *rest.Request, endpoint kube.Endpoint, namespace string, object []byte) ([]byte, error) {
	if endpoint.Namespaced && namespace == "" {
		return nil, fmt.Errorf("%s need a namespace", endpoint.Resource.Resource)
	}
	result := endpoint.Address(request, namespace).
		Param("fieldManager", kube.FieldManager).
		SetHeader("Accept", metadataOnly).
		Body(object).
		Do(ctx)
	// Error decodes the Status that the server sent, which Raw's error lacks.
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}
