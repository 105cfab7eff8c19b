package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
)

// statusCodecs decode nothing but the Status in a failed reply.
var statusCodecs = sync.OnceValue(func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	return serializer.NewCodecFactory(scheme).WithoutConversion()
})

// NewRawClient returns a client for any path of an API server, with JSON bodies as bytes.
func NewRawClient(config *rest.Config, client *http.Client) (rest.Interface, error) {
	config = rest.CopyConfig(config)
	config.NegotiatedSerializer = statusCodecs()
	return rest.UnversionedRESTClientForConfigAndClient(config, client)
}

// An Endpoint is where a server keeps the objects of one kind.
type Endpoint struct {
	Resource   schema.GroupVersionResource
	Namespaced bool
}

// Address directs a request from a raw client to the endpoint's objects in a
// namespace, which is ignored if the kind has none.
func (e Endpoint) Address(request *rest.Request, namespace string) *rest.Request {
	gv := e.Resource.GroupVersion()
	return request.AbsPath(apiRoot(gv), gv.String()).NamespaceIfScoped(namespace, e.Namespaced).Resource(e.Resource.Resource)
}

// Path is where a server keeps an object, or its collection if the key has no
// name. It is escaped for use in a URL.
func (e Endpoint) Path(key Key) (string, error) {
	gv := e.Resource.GroupVersion()
	segments := append(make([]string, 0, 7), apiRoot(gv))
	if gv.Group != "" {
		segments = append(segments, gv.Group)
	}
	segments = append(segments, gv.Version)
	if e.Namespaced && key.Namespace != "" {
		segments = append(segments, "namespaces", key.Namespace)
	}
	segments = append(segments, e.Resource.Resource)
	if key.Name != "" {
		segments = append(segments, key.Name)
	}
	for i, segment := range segments[1:] {
		if problems := rest.IsValidPathSegmentName(segment); len(problems) > 0 {
			return "", fmt.Errorf("%q cannot be part of a path: it %s", segment, problems[0])
		}
		segments[1+i] = url.PathEscape(segment)
	}
	return strings.Join(segments, "/"), nil
}

// Discovery finds the endpoint of a kind. It asks about one group version at a
// time, so that an unavailable APIService affects its own kinds alone.
type Discovery struct {
	client rest.Interface

	mu     sync.Mutex
	served map[schema.GroupVersion]map[string]Endpoint
}

// NewDiscovery returns a Discovery that asks through a raw client.
func NewDiscovery(client rest.Interface) *Discovery {
	return &Discovery{client: client, served: map[schema.GroupVersion]map[string]Endpoint{}}
}

// Discovery returns a new Discovery of the API.
func (a *API) Discovery() *Discovery {
	client, err := NewRawClient(a.config, a.http)
	utilruntime.Must(err) // Only a bad host fails here, and NewAPI refuses that.
	return NewDiscovery(client)
}

// Find returns a kind's endpoint, or an error for which meta.IsNoMatchError is
// true. It remembers what is served, but asks again each time about what is not.
func (d *Discovery) Find(ctx context.Context, kind schema.GroupVersionKind) (Endpoint, error) {
	if endpoint, ok := builtIn[kind]; ok {
		return endpoint, nil
	}
	gv := kind.GroupVersion()
	d.mu.Lock()
	endpoint, ok := d.served[gv][kind.Kind]
	d.mu.Unlock()
	if ok {
		return endpoint, nil
	}

	kinds, err := d.fetch(ctx, gv)
	if err != nil {
		return Endpoint{}, err
	}
	d.mu.Lock()
	d.served[gv] = kinds
	d.mu.Unlock()
	if endpoint, ok = kinds[kind.Kind]; !ok {
		return Endpoint{}, &meta.NoKindMatchError{GroupKind: kind.GroupKind(), SearchedVersions: []string{kind.Version}}
	}
	return endpoint, nil
}

// Locate is Find at whichever version serves a kind, the preferred one first.
func (d *Discovery) Locate(ctx context.Context, kind schema.GroupKind) (Endpoint, error) {
	if kind.Group == "" {
		return d.Find(ctx, kind.WithVersion("v1"))
	}
	var group metav1.APIGroup
	result := d.client.Get().AbsPath("/apis", kind.Group).Do(ctx)
	if body, _ := result.Raw(); result.Error() == nil {
		if err := json.Unmarshal(body, &group); err != nil {
			return Endpoint{}, fmt.Errorf("reading the versions of %s: %w", kind.Group, err)
		}
	} else if !apierrors.IsNotFound(result.Error()) {
		return Endpoint{}, result.Error()
	}
	for _, version := range group.Versions {
		if endpoint, err := d.Find(ctx, kind.WithVersion(version.Version)); !meta.IsNoMatchError(err) {
			return endpoint, err
		}
	}
	return Endpoint{}, &meta.NoKindMatchError{GroupKind: kind}
}

// Forget makes the next Find in a group version ask the server.
func (d *Discovery) Forget(gv schema.GroupVersion) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.served, gv)
}

func (d *Discovery) fetch(ctx context.Context, gv schema.GroupVersion) (map[string]Endpoint, error) {
	result := d.client.Get().AbsPath(apiRoot(gv), gv.String()).Do(ctx)
	if err := result.Error(); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	body, _ := result.Raw()
	var list metav1.APIResourceList
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("reading the resources of %s: %w", gv, err)
	}
	kinds := map[string]Endpoint{}
	for _, resource := range list.APIResources {
		if isSubresource := strings.Contains(resource.Name, "/"); !isSubresource {
			kinds[resource.Kind] = Endpoint{Resource: gv.WithResource(resource.Name), Namespaced: resource.Namespaced}
		}
	}
	return kinds, nil
}

func apiRoot(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "/api"
	}
	return "/apis"
}
