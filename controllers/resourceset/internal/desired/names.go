package desired

import (
	"strings"

	"github.com/tether/tether/kube"
)

// NameIn is how an object is named from a namespace: NAME if it is there, and NAMESPACE/NAME
// if it is not. No object's name has a slash, so the two forms cannot collide.
//
// A binding names sets from its Cluster's namespace, and a set names Clusters from its own.
func NameIn(namespace string, key kube.Key) string {
	if key.Namespace == namespace {
		return key.Name
	}
	return key.String()
}

// KeyIn is the inverse of NameIn.
func KeyIn(namespace, name string) kube.Key {
	if other, rest, qualified := strings.Cut(name, "/"); qualified {
		return kube.Key{Namespace: other, Name: rest}
	}
	return kube.Key{Namespace: namespace, Name: name}
}

// IsForeign reports whether a result of NameIn is of another namespace.
func IsForeign(name string) bool { return strings.Contains(name, "/") }
