package desired

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// PartOfLabel marks the members of an inventory, by Kubernetes' ApplySet convention.
// This file describes stored data: see docs/stored-data.md.
const PartOfLabel = "applyset.kubernetes.io/part-of"

// An Inventory identifies a pruning set's ApplySet in a workload cluster.
type Inventory struct {
	// Namespace and Name are those of the parent ConfigMap.
	Namespace, Name string
	// ID is the value of PartOfLabel on the members.
	ID string
}

// Inventory is the zero Inventory for a set that has not opted in to pruning. It goes
// by the set's name alone, since its UID changes in a move or a restore.
func (s *ResolvedSet) Inventory() Inventory {
	if !s.Options.Prune {
		return Inventory{}
	}
	return s.InventoryIn(s.Options.InventoryNamespace)
}

// InventoryIn is the inventory that the set has, or once had, in a namespace.
func (s *ResolvedSet) InventoryIn(namespace string) Inventory {
	prefix := "tether-inventory-"
	if IsForeign(s.Name()) {
		prefix = "tether-fleet-inventory-" // A set of the Cluster's own namespace may have any name.
	}
	name := prefix + strings.Replace(s.Name(), "/", ".", 1)
	if len(name) > validation.DNS1123SubdomainMaxLength {
		name = fmt.Sprintf("%s%x", prefix, sha256.Sum256([]byte(s.Name())))
	}
	sum := sha256.Sum256([]byte(name + "." + namespace + ".ConfigMap."))
	return Inventory{Namespace: namespace, Name: name, ID: "applyset-" + base64.RawURLEncoding.EncodeToString(sum[:]) + "-v1"}
}
