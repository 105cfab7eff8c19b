package revision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/internal/caches"
	"github.com/tether/tether/kube"
	"github.com/tether/tether/ownerref"
)

// refusalRetry is how long a refusal stands before the server is asked again.
const refusalRetry = 10 * time.Minute

// A Status is what has come of keeping one set's last good revision.
type Status struct {
	// Earlier is that revision, while the set has a later one.
	Earlier *desired.ResolvedSet
	// Problem says why it is not kept.
	Problem string
	// Retry is set if the problem is a request that failed.
	Retry bool

	// The Status holds for as long as these do.
	set                *desired.ResolvedSet
	revision, observed string
	checkedAt          time.Time
}

// A Keeper reads and writes the Secrets.
type Keeper struct {
	client   *kube.Client[*corev1.Secret]
	metadata *kube.Store[*metav1.PartialObjectMetadata]
}

// NewKeeper registers a watch. Call it before the API runs.
func NewKeeper(api *kube.API) *Keeper {
	return &Keeper{client: kube.NewClient(api, kube.Secrets), metadata: caches.Secrets(api)}
}

// Keep stores a set if lastGood is its revision, and otherwise loads that revision. It sends
// no request while last, which is its previous result or nil, still holds. An error is worth a retry.
func (k *Keeper) Keep(ctx context.Context, set *desired.ResolvedSet, lastGood string, last *Status) (*Status, error) {
	key := SecretKey(kube.KeyOf(set.Set))
	holds := last != nil && last.set == set && last.revision == lastGood && last.observed == k.observedVersion(key)
	if holds && !last.Retry && (last.Problem == "" || time.Since(last.checkedAt) < refusalRetry) {
		return last, nil
	}

	status := &Status{set: set, revision: lastGood, checkedAt: time.Now()}
	secret, err := k.client.Get(ctx, key)
	switch {
	case err != nil:
	case secret != nil && secret.Type != SecretType:
		err = fmt.Errorf("%w: a Secret of that name exists, and is not tether's", errUnusable)
	case set.Revision == lastGood:
		secret, err = k.store(ctx, key, secret, set)
	default:
		status.Earlier, secret, err = k.load(ctx, secret, set, lastGood)
	}
	if secret != nil {
		k.metadata.Observe(&metav1.PartialObjectMetadata{ObjectMeta: secret.ObjectMeta})
	}
	status.observed = k.observedVersion(key)

	switch {
	case err == nil:
		return status, nil
	case apierrors.IsForbidden(err):
		status.Problem = "tether may not create or change Secrets in this namespace"
	case errors.Is(err, errUnusable), errors.Is(err, ErrTooLarge), errors.Is(err, errDamaged):
		status.Problem = err.Error()
	default:
		status.Problem, status.Retry = problem.Explain(err, true), true
		return status, err
	}
	return status, nil
}

var errUnusable = errors.New("the Secret cannot be used")

func (k *Keeper) observedVersion(key kube.Key) string {
	if secret := k.metadata.Get(key); secret != nil {
		return secret.ResourceVersion
	}
	return ""
}

// store takes the Secret as it is, or nil.
func (k *Keeper) store(ctx context.Context, key kube.Key, before *corev1.Secret, set *desired.ResolvedSet) (*corev1.Secret, error) {
	data, err := encode(set)
	if err != nil && before != nil {
		// StoredRevision must not take the older one for the last.
		return nil, cmp.Or(k.client.Delete(ctx, before, metav1.DeletePropagationBackground), err)
	} else if err != nil {
		return nil, err
	}
	after := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Type: SecretType}
	if before != nil {
		after = kube.Copy(before)
	}
	after.Data = data
	metav1.SetMetaDataAnnotation(&after.ObjectMeta, revisionAnnotation, set.Revision)
	_, _ = ownerref.SetOwner(after, binding.AsOwner(set.Set)) // They share a namespace.
	if before == nil {
		return k.client.Create(ctx, after)
	}
	return k.client.Patch(ctx, before, after)
}

// load also gives the Secret its owner back, as is needed after a restore.
func (k *Keeper) load(ctx context.Context, secret *corev1.Secret, set *desired.ResolvedSet, revision string) (*desired.ResolvedSet, *corev1.Secret, error) {
	if secret == nil {
		return nil, nil, fmt.Errorf("%w: it was not stored before this edit, or has been deleted", errUnusable)
	}
	earlier, err := Decode(secret, set)
	if err != nil {
		return nil, secret, err
	}
	if earlier.Revision != revision {
		return nil, secret, fmt.Errorf("%w: it has an older revision", errUnusable)
	}
	owned := kube.Copy(secret)
	_, _ = ownerref.SetOwner(owned, binding.AsOwner(set.Set))
	secret, err = k.client.Patch(ctx, secret, owned)
	return earlier, secret, err
}

// StoredRevision is for a set that has lost its rollout's state, as by "kubectl replace". It is empty if nothing is kept.
func (k *Keeper) StoredRevision(ctx context.Context, set kube.Key) (string, error) {
	if k.metadata.Get(SecretKey(set)) == nil {
		return "", nil
	}
	secret, err := k.client.Get(ctx, SecretKey(set))
	if secret == nil || secret.Type != SecretType {
		return "", err
	}
	return secret.Annotations[revisionAnnotation], nil
}

// Drop deletes the Secret of a set that no longer has rollouts.
func (k *Keeper) Drop(ctx context.Context, set *addonsv1.ClusterResourceSet) error {
	key := SecretKey(kube.KeyOf(set))
	if cached := k.metadata.Get(key); cached == nil || !slices.ContainsFunc(cached.OwnerReferences, binding.AsOwner(set).Matches) {
		return nil
	}
	secret, err := k.client.Get(ctx, key)
	if secret == nil || secret.Type != SecretType {
		return err
	}
	if err := k.client.Delete(ctx, secret, metav1.DeletePropagationBackground); !apierrors.IsForbidden(err) {
		return err
	}
	return nil // It goes with the set, and nothing refers to it meanwhile.
}
