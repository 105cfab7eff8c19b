// Package labelvalue puts an object's name in a label, as Cluster API and its providers do.
package labelvalue

import (
	"encoding/base64"
	"hash/fnv"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Of returns the name itself if it is a valid label value, and otherwise a hash of it.
func Of(name string) string {
	if len(validation.IsValidLabelValue(name)) == 0 {
		return name
	}
	sum := fnv.New32a()
	sum.Write([]byte(name))
	return "hash_" + base64.RawURLEncoding.EncodeToString(sum.Sum(nil)) + "_z"
}
