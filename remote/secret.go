package remote

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/kube"
	"github.com/tether/tether/queue"
)

// Only the metadata of Secrets is watched, because CA keys and bootstrap data
// carry the same label as kubeconfigs. The body of a kubeconfig Secret is fetched
// when it is first needed, and again when its version has changed.

const (
	kubeconfigSuffix  = "-kubeconfig"
	kubeconfigDataKey = "value"
)

// kubeconfigKey names the Secret that has a Cluster's kubeconfig.
func kubeconfigKey(cluster kube.Key) kube.Key {
	return kube.Key{Namespace: cluster.Namespace, Name: cluster.Name + kubeconfigSuffix}
}

// A kubeconfigSecret is what is kept of a Cluster's kubeconfig Secret.
type kubeconfigSecret struct {
	// found is false if there is no such Secret with the cluster-name label.
	found      bool
	kubeconfig []byte
	// version is what the metadata cache showed before the Secret was fetched. The
	// body is at least that new.
	version secretVersion
}

// A secretVersion has the cache's epoch, because after a restore of etcd a Secret
// can have the same resourceVersion with other content.
type secretVersion struct {
	epoch           uint64
	resourceVersion string
}

// newKubeconfigSecret takes nil for a Secret that does not exist.
func newKubeconfigSecret(secret *corev1.Secret) kubeconfigSecret {
	if secret == nil || !hasClusterLabel(secret) {
		return kubeconfigSecret{}
	}
	return kubeconfigSecret{found: true, kubeconfig: secret.Data[kubeconfigDataKey]}
}

func hasClusterLabel(secret metav1.Object) bool {
	_, labelled := secret.GetLabels()[clusterv1.ClusterNameLabel]
	return labelled
}

func (s kubeconfigSecret) sameContent(other kubeconfigSecret) bool {
	return s.found == other.found && bytes.Equal(s.kubeconfig, other.kubeconfig)
}

// secretChanged is the event handler for the metadata of all Secrets. It may not
// wait for a request, so it leaves the fetch to a queue. That is not the dial
// queue, where the Cluster's key may be stuck in the very dial that is to be cancelled.
func (p *Pool) secretChanged(change kube.Change[*metav1.PartialObjectMetadata]) {
	name, isKubeconfig := strings.CutSuffix(change.Key.Name, kubeconfigSuffix)
	cluster := kube.Key{Namespace: change.Key.Namespace, Name: name}
	if isKubeconfig && p.existingEntry(cluster) != nil {
		p.reloads.Add(cluster, queue.Bulk)
	}
}

// reload is the sync function of the queue of changed kubeconfig Secrets.
func (p *Pool) reload(ctx context.Context, cluster kube.Key) (queue.Outcome, error) {
	e := p.existingEntry(cluster)
	// Some providers renew every kubeconfig every few minutes. For a cluster that
	// is not in use, the fetch can wait until the next dial.
	if e == nil || !e.inUse() {
		return queue.Done(), nil
	}
	changed, err := p.loadKubeconfig(ctx, e)
	if changed {
		// A dial that was cancelled, or is waiting out its backoff, goes at once.
		p.dials.Add(cluster, queue.Urgent)
		p.notify(cluster, queue.Urgent)
	}
	return queue.Done(), err
}

// loadKubeconfig brings the entry's copy of the Secret up to date. If the
// kubeconfig has changed, whatever uses the old one is ended.
func (p *Pool) loadKubeconfig(ctx context.Context, e *entry) (changed bool, err error) {
	queue.Wait(ctx, func(ctx context.Context) {
		e.loading.Lock()
		defer e.loading.Unlock()
		var secret kubeconfigSecret
		secret, err = p.currentSecret(ctx, e)
		if err == nil {
			changed = e.setSecret(secret)
		}
	})
	return changed, err
}

// currentSecret sends a request only if the entry's copy is out of date.
func (p *Pool) currentSecret(ctx context.Context, e *entry) (kubeconfigSecret, error) {
	key := kubeconfigKey(e.key)
	epoch := p.management.secretEpoch(key.Namespace)
	metadata := p.management.secretMetadata(key)
	if metadata == nil || !hasClusterLabel(metadata) {
		return kubeconfigSecret{}, nil
	}
	version := secretVersion{epoch: epoch, resourceVersion: metadata.ResourceVersion}
	if kept := e.keptSecret(); kept != nil && kept.version == version {
		return *kept, nil
	}

	fetched, err := p.management.getSecret(ctx, key)
	if err != nil {
		return kubeconfigSecret{}, fmt.Errorf("reading Secret %s from the management cluster: %s", key.Name, Explain(err))
	}
	queue.Progress(ctx)
	secret := newKubeconfigSecret(fetched)
	secret.version = version
	return secret, nil
}
