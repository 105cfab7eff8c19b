package object

import (
	"cmp"
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"

	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// metadataOnly spares the server from sending the whole object back.
const metadataOnly = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"

// A Client sends requests about one object. It holds no state of its own.
type Client struct {
	connection *remote.Connection
	endpoint   kube.Endpoint
	object     *manifest.Object
}

// Find looks up where the cluster serves an object's kind. If it does not,
// meta.IsNoMatchError is true of the error.
func Find(ctx context.Context, c *remote.Connection, o *manifest.Object) (Client, error) {
	endpoint, err := c.Discovery.Find(ctx, o.Kind)
	return At(c, endpoint, o), err
}

// At is Find for an endpoint that is known. The object needs JSON only to be
// created or applied.
func At(c *remote.Connection, e kube.Endpoint, o *manifest.Object) Client {
	return Client{connection: c, endpoint: e, object: o}
}

// Endpoint is where the cluster serves the object's kind.
func (c Client) Endpoint() kube.Endpoint { return c.endpoint }

// Metadata reads the live object's metadata.
func (c Client) Metadata(ctx context.Context) (*metav1.PartialObjectMetadata, error) {
	reply, err := send(ctx, c.named(c.connection.Client.Get()))
	if err != nil {
		return nil, err
	}
	return metadataIn(reply)
}

// Read returns the whole live object, as JSON.
func (c Client) Read(ctx context.Context) ([]byte, error) {
	return send(ctx, whole(c.named(c.connection.Client.Get())))
}

// Delete deletes the object if it still meets the preconditions.
func (c Client) Delete(ctx context.Context, unchanged metav1.Preconditions, p metav1.DeletionPropagation) error {
	options, err := json.Marshal(metav1.DeleteOptions{Preconditions: &unchanged, PropagationPolicy: &p})
	if err != nil {
		return err
	}
	request := c.named(c.connection.Client.Delete()).SetHeader("Content-Type", runtime.ContentTypeJSON)
	return request.Body(options).Do(ctx).Error()
}

// SetLabel sets one label, or removes it if value is empty. It fails with a
// conflict if the object is no longer at resourceVersion.
func (c Client) SetLabel(ctx context.Context, resourceVersion, key, value string) error {
	labels := map[string]*string{key: nil}
	if value != "" {
		labels[key] = &value
	}
	return c.patchMetadata(ctx, metadataPatch{ResourceVersion: resourceVersion, Labels: labels})
}

// A metadataPatch is the metadata of a JSON merge patch.
type metadataPatch struct {
	ResourceVersion string                      `json:"resourceVersion,omitempty"`
	Labels          map[string]*string          `json:"labels,omitempty"`
	ManagedFields   []metav1.ManagedFieldsEntry `json:"managedFields,omitempty"`
}

func (c Client) patchMetadata(ctx context.Context, patch metadataPatch) error {
	body, err := json.Marshal(map[string]metadataPatch{"metadata": patch})
	if err != nil {
		return err
	}
	return c.patchRequest(types.MergePatchType, body).Do(ctx).Error()
}

func (c Client) createRequest(fieldManager string, body []byte) *rest.Request {
	request := c.address(c.connection.Client.Post()).SetHeader("Content-Type", runtime.ContentTypeJSON)
	return request.Param("fieldManager", fieldManager).Body(body)
}

func (c Client) updateRequest(body []byte) *rest.Request {
	request := c.named(c.connection.Client.Put()).SetHeader("Content-Type", runtime.ContentTypeJSON)
	return request.Param("fieldManager", updateFieldManager).Body(body)
}

func (c Client) applyRequest(body []byte) *rest.Request {
	return c.patchRequest(types.ApplyYAMLPatchType, body).Param("force", "true")
}

func (c Client) patchRequest(patchType types.PatchType, body []byte) *rest.Request {
	return c.named(c.connection.Client.Patch(patchType)).Param("fieldManager", kube.FieldManager).Body(body)
}

func (c Client) named(request *rest.Request) *rest.Request {
	return c.address(request).Name(c.object.Name)
}

func (c Client) address(request *rest.Request) *rest.Request {
	return c.endpoint.Address(request, c.key().Namespace).SetHeader("Accept", metadataOnly)
}

func (c Client) key() kube.Key {
	return kube.Key{Namespace: cmp.Or(c.object.Namespace, metav1.NamespaceDefault), Name: c.object.Name}
}

// whole asks for the whole object in the reply.
func whole(request *rest.Request) *rest.Request {
	return request.SetHeader("Accept", runtime.ContentTypeJSON)
}

// A mode says whether the server stores a write.
type mode int

const (
	persist mode = iota
	// dryRun has the server check a write and return the whole result.
	dryRun
)

func (m mode) of(request *rest.Request) *rest.Request {
	if m == dryRun {
		return whole(request).Param("dryRun", metav1.DryRunAll)
	}
	return request
}

func send(ctx context.Context, request *rest.Request) ([]byte, error) {
	result := request.Do(ctx)
	// Error decodes the Status that the server sent, which Raw's error lacks.
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}

func metadataIn(reply []byte) (*metav1.PartialObjectMetadata, error) {
	var object metav1.PartialObjectMetadata
	if json.Unmarshal(reply, &object) != nil {
		return nil, ErrBadReply
	}
	return &object, nil
}

// decode reads an object of any kind. Integers keep all of their digits.
func decode(object []byte) (content map[string]any, err error) {
	if utiljson.Unmarshal(object, &content) != nil || content == nil {
		return nil, ErrBadReply
	}
	return content, nil
}
