package object

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

const metadataListOnly = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

const (
	// fullPage makes nearly every list one request.
	fullPage = 500
	// smallPage fits in a connection's 8 MiB even if each item has the 256 KiB of annotations that a server allows.
	smallPage = 16
	// A page of fewer bytes than this leaves room for twice as many items.
	roomyPageBytes = 1 << 20
)

// List calls each with the metadata of every object of a kind, in all
// namespaces, that matches a label selector. A kind that is not served has no
// objects. After an error, each may have seen only some of them.
func List(ctx context.Context, c *remote.Connection, kind schema.GroupKind, selector string, each func(kube.Endpoint, *metav1.PartialObjectMetadata)) error {
	wanted, err := labels.Parse(selector)
	if err != nil {
		return err
	}
	endpoint, err := c.Discovery.Locate(ctx, kind)
	if meta.IsNoMatchError(err) {
		return nil
	} else if err != nil {
		return err
	}

	query := listQuery{endpoint: endpoint, selector: selector, accept: metadataListOnly}
	err = eachPage(ctx, c, query, func(items []metav1.PartialObjectMetadata) {
		for _, item := range items {
			// An aggregated API server may ignore the selector, and the caller may delete what it is given.
			if wanted.Matches(labels.Set(item.Labels)) {
				delete(item.Annotations, corev1.LastAppliedConfigAnnotation)
				each(endpoint, &item)
			}
		}
	})
	if apierrors.IsNotFound(err) {
		c.Discovery.Forget(endpoint.Resource.GroupVersion())
	}
	return err
}

type listQuery struct {
	endpoint         kube.Endpoint
	selector, accept string
	// namespace is empty for all namespaces.
	namespace string
}

// eachPage lists a kind in pages that fit in a reply.
func eachPage[T any](ctx context.Context, c *remote.Connection, query listQuery, each func(items []T)) error {
	scoped := kube.Endpoint{Resource: query.endpoint.Resource, Namespaced: query.namespace != metav1.NamespaceAll}
	limit := fullPage
	token := ""
	for {
		request := scoped.Address(c.Client.Get(), query.namespace).SetHeader("Accept", query.accept)
		request.Param("labelSelector", query.selector).Param("limit", strconv.Itoa(limit))
		if token != "" {
			request.Param("continue", token)
		}
		reply, err := send(ctx, request)
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge && limit > 1 {
			limit = min(limit/2, smallPage)
			continue
		}
		if err != nil {
			return err
		}

		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []T             `json:"items"`
		}
		if json.Unmarshal(reply, &page) != nil {
			return ErrBadReply
		}
		each(page.Items)
		if page.Metadata.Continue == "" {
			return nil
		}
		if page.Metadata.Continue == token {
			return ErrBadReply // The list would never end.
		}
		token = page.Metadata.Continue
		if len(reply) < roomyPageBytes {
			limit = min(2*limit, fullPage)
		}
	}
}
