package resourceset

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"

	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/remote"
)

// These spare the server from sending each object back.
const (
	metadataOnly     = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	metadataListOnly = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

// errBadReply stands in for errors that could quote the reply.
var errBadReply = errors.New("the server's reply is not a Kubernetes object")

var updateOperation = []byte(strconv.Quote(string(metav1.ManagedFieldsOperationUpdate)))

// A target is one object's place in a workload cluster.
type target struct {
	connection *remote.Connection
	endpoint   kube.Endpoint
	object     *manifest.Object
	// shared is set if an ApplyOnce set ships the object too. What that created stays.
	shared bool
}

// create never changes an object that exists.
func (t target) create(ctx context.Context) error {
	_, err := t.connection.Create(ctx, t.endpoint, t.key().Namespace, t.object.JSON)
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	// Quota, and the allocation of a Service's address, come before the check of the name.
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		if _, getErr := t.get(ctx); getErr == nil {
			return nil
		}
	}
	return err
}

// apply forces the fields that the manifest names, and removes those that it
// has stopped naming.
func (t target) apply(ctx context.Context) error {
	reply, err := t.connection.Apply(ctx, t.endpoint, t.key(), t.object.JSON)
	if err != nil || json.Valid(reply) && reply[0] == '{' && !bytes.Contains(reply, updateOperation) {
		return err // There are no fields to take, so the reply needs no decoding.
	}
	live, err := metadataIn(reply)
	if err != nil {
		return err
	}
	// An ApplyOnce set, since replaced by this one, may have created the object.
	if moved, err := t.takeFields(ctx, live, kube.FieldManager); !moved || err != nil {
		return err
	}
	_, err = t.connection.Apply(ctx, t.endpoint, t.key(), t.object.JSON)
	return err
}

func (t target) dryCreate() *rest.Request {
	return t.write(t.connection.Client.Post().SetHeader("Content-Type", runtime.ContentTypeJSON), t.object.JSON).Param("dryRun", metav1.DryRunAll)
}

func (t target) dryApply() *rest.Request {
	return t.write(t.connection.Client.Patch(types.ApplyYAMLPatchType).Name(t.object.Name).Param("force", "true"), t.object.JSON).Param("dryRun", metav1.DryRunAll)
}

func (t target) remove(ctx context.Context, unchanged metav1.Preconditions, propagation metav1.DeletionPropagation) error {
	options, _ := json.Marshal(metav1.DeleteOptions{Preconditions: &unchanged, PropagationPolicy: &propagation}) // Strings always encode.
	return t.address(t.connection.Client.Delete().Name(t.object.Name)).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(options).Do(ctx).Error()
}

// read returns the whole object.
func (t target) read(ctx context.Context) ([]byte, error) {
	return wholeReply(ctx, t.address(t.connection.Client.Get().Name(t.object.Name)))
}

func wholeReply(ctx context.Context, request *rest.Request) ([]byte, error) {
	result := request.SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx)
	body, _ := result.Raw()
	return body, result.Error()
}

// inherit takes over the fields that stock wrote. It precedes the apply, which
// could be invalid while a dropped field is still there.
func (t target) inherit(ctx context.Context) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := t.get(ctx)
		if err == nil {
			_, err = t.takeFields(ctx, live, stockFieldManager)
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// takeFields moves what a manager set by create or update to tether's apply.
func (t target) takeFields(ctx context.Context, live *metav1.PartialObjectMetadata, manager string) (moved bool, err error) {
	if t.shared {
		return false, nil
	}
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, sets.New(manager), kube.FieldManager)
	if err != nil {
		return false, errBadReply
	} else if patch == nil {
		return false, nil
	}
	return true, t.write(t.connection.Client.Patch(types.JSONPatchType).Name(t.object.Name), patch).Do(ctx).Error()
}

func (t target) get(ctx context.Context) (*metav1.PartialObjectMetadata, error) {
	result := t.address(t.connection.Client.Get().Name(t.object.Name)).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	reply, _ := result.Raw()
	return metadataIn(reply)
}

func (t target) write(request *rest.Request, body []byte) *rest.Request {
	return t.address(request).Param("fieldManager", kube.FieldManager).Body(body)
}

func (t target) address(request *rest.Request) *rest.Request {
	return t.endpoint.Address(request, t.key().Namespace).SetHeader("Accept", metadataOnly)
}

func (t target) key() kube.Key {
	return kube.Key{Namespace: cmp.Or(t.object.Namespace, metav1.NamespaceDefault), Name: t.object.Name}
}

func metadataIn(reply []byte) (*metav1.PartialObjectMetadata, error) {
	var object metav1.PartialObjectMetadata
	if json.Unmarshal(reply, &object) != nil {
		return nil, errBadReply
	}
	return &object, nil
}
