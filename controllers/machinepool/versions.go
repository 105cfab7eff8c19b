package machinepool

import (
	"k8s.io/apimachinery/pkg/util/version"
)

// isValidVersion reports whether a kubelet's version can be a Machine's spec.version.
// Cluster API's webhook refuses a Machine whose version is not a semantic one.
func isValidVersion(kubelet string) bool {
	_, err := version.ParseSemantic(kubelet)
	return err == nil && len(kubelet) <= maxVersionLength
}
