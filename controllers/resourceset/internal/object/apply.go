package object

import (
	"bytes"
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"github.com/tether/tether/kube"
)

// StockFieldManager is the name that API servers derive from the binary of stock Cluster API.
const StockFieldManager = "manager"

// ApplyOptions say what the caller knows about an object's past, and what may be done to it.
type ApplyOptions struct {
	// WrittenByStock is set if the binding's record of the object's source is
	// stock's. Stock's fields are then taken over first.
	WrittenByStock bool
	// First is set if the set has no record of the source on this cluster yet.
	First bool
	// KeepCreated is set if an ApplyOnce set ships the object too, so the fields that it created stay.
	KeepCreated bool
	// Recreate allows deleting and creating the object if an immutable field changes.
	Recreate bool
}

// Apply forces the fields that the manifest names, and removes those that it
// has stopped naming.
func (c Client) Apply(ctx context.Context, o ApplyOptions) error {
	if o.WrittenByStock && !o.KeepCreated {
		if err := c.takeOverFromStock(ctx); err != nil {
			return c.classify(err)
		}
	}
	err := c.apply(ctx, o)
	if o.Recreate && c.canRecreate(ctx, err) {
		klog.FromContext(ctx).Info("Recreating", "object", c.object.String())
		err = c.recreate(ctx, o)
	}
	return c.classify(err)
}

func (c Client) apply(ctx context.Context, o ApplyOptions) error {
	reply, err := c.connection.Apply(ctx, c.endpoint, c.key(), c.object.JSON)
	if err != nil {
		return err
	}
	if json.Valid(reply) && reply[0] == '{' && !bytes.Contains(reply, []byte(`"Update"`)) {
		return nil // There are no fields to take, so the reply needs no decoding.
	}
	live, err := metadataIn(reply)
	if err != nil || o.KeepCreated {
		return err
	}
	// An ApplyOnce set, since replaced by this one, may have created the object.
	if moved, err := c.takeFields(ctx, live, kube.FieldManager); !moved || err != nil {
		return err
	}
	_, err = c.connection.Apply(ctx, c.endpoint, c.key(), c.object.JSON)
	return err
}

// takeOverFromStock precedes the apply, which could be invalid while a dropped field is still there.
func (c Client) takeOverFromStock(ctx context.Context) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := c.Metadata(ctx)
		if err == nil {
			_, err = c.takeFields(ctx, live, StockFieldManager)
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// takeFields moves what a manager set by create or update to tether's apply.
func (c Client) takeFields(ctx context.Context, live *metav1.PartialObjectMetadata, manager string) (moved bool, err error) {
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, sets.New(manager), kube.FieldManager)
	if err != nil {
		return false, ErrBadReply
	} else if patch == nil {
		return false, nil
	}
	return true, c.patchRequest(types.JSONPatchType, patch).Do(ctx).Error()
}
