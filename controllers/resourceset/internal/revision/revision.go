// Package revision keeps a set's last good revision in a Secret that the set owns, so that
// clusters which a rollout has not reached can still be sent it.
//
// The Secret is stored data: see docs/stored-data.md.
package revision

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/source"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
)

const (
	// SecretType is not that of a source, so no set can ship the Secret or take values from it.
	SecretType corev1.SecretType = handover.Prefix + "revision"

	revisionAnnotation = handover.Prefix + "revision"
	namePrefix         = "tether-revision-"
	dataKey            = "revision.json.gz"
	// maxDecodedBytes bounds what a Secret that someone has edited can make tether allocate.
	maxDecodedBytes = 64 << 20
)

// ErrTooLarge means that a revision does not fit in a Secret.
var ErrTooLarge = errors.New("its objects do not fit in the 1 MiB of a Secret, even compressed")

var errDamaged = errors.New("its content is not what tether wrote")

// SecretKey names the Secret of a set.
func SecretKey(set kube.Key) kube.Key {
	name := namePrefix + set.Name
	if len(name) > validation.DNS1123SubdomainMaxLength {
		name = fmt.Sprintf("%s%x", namePrefix, sha256.Sum256([]byte(set.Name)))
	}
	return kube.Key{Namespace: set.Namespace, Name: name}
}

// SetName is the inverse of SecretKey, but for a name that was too long.
func SetName(secret string) (name string, found bool) { return strings.CutPrefix(secret, namePrefix) }

type stored struct {
	Revision  string            `json:"revision"`
	Rendering desired.Rendering `json:"rendering,omitzero"`
	Sources   []storedSource    `json:"sources"`
}

type storedSource struct {
	addonsv1.ResourceRef
	Hash string `json:"hash"`
	manifest.StoredBundle
}

// encode stores the parsed objects and not the sources' text, which may have been edited again by now.
func encode(set *desired.ResolvedSet) (map[string][]byte, error) {
	content := stored{Revision: set.Revision, Rendering: set.Options.Rendering}
	for _, src := range set.Sources {
		content.Sources = append(content.Sources, storedSource{ResourceRef: src.Ref, Hash: src.Hash, StoredBundle: src.Bundle.Stored()})
	}
	text, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write(text) // A Buffer takes everything.
	_ = writer.Close()
	if compressed.Len() > corev1.MaxSecretSize || len(text) > maxDecodedBytes {
		return nil, ErrTooLarge
	}
	return map[string][]byte{dataKey: compressed.Bytes()}, nil
}

// Decode returns the earlier revision of a set that a Secret holds. Its errors quote nothing.
func Decode(secret *corev1.Secret, current *desired.ResolvedSet) (*desired.ResolvedSet, error) {
	reader, err := gzip.NewReader(bytes.NewReader(secret.Data[dataKey]))
	if err != nil || secret.Type != SecretType {
		return nil, errDamaged
	}
	text, err := io.ReadAll(io.LimitReader(reader, maxDecodedBytes))
	var content stored
	if err != nil || json.Unmarshal(text, &content) != nil {
		return nil, errDamaged
	}
	var sources []*source.Source
	for _, src := range content.Sources {
		bundle, err := src.Restore()
		if err != nil {
			return nil, errDamaged
		}
		sources = append(sources, &source.Source{Ref: src.ResourceRef, Hash: src.Hash, Bundle: bundle})
	}
	earlier := current.WithContent(sources, content.Rendering)
	if earlier.Revision != content.Revision {
		return nil, errDamaged
	}
	return earlier, nil
}
