package machinepool

import (
	"regexp"

	"k8s.io/apimachinery/pkg/util/version"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// isValidVersion reports whether a kubelet's version can be a Machine's spec.version.
// Cluster API's webhook refuses a Machine whose version is not a semantic one.
func isValidVersion(kubelet string) bool {
	_, err := version.ParseSemantic(kubelet)
	return err == nil && len(kubelet) <= maxVersionLength
}

// isOutdated reports whether a kubelet is known to run another version than the
// pool's spec.template.spec.version. A version that is missing or invalid proves nothing.
func isOutdated(pool *clusterv1.MachinePool, kubelet string) bool {
	want, err := version.ParseSemantic(pool.Spec.Template.Spec.Version)
	if err != nil {
		return false
	}
	have, err := version.ParseSemantic(kubelet)
	if err != nil {
		return false
	}
	switch {
	case want.PreRelease() != "" || want.BuildMetadata() != "":
		// The pool asks for one build, such as v1.34.1+rke2r2.
		return have.String() != want.String()
	case have.Major() != want.Major() || have.Minor() != want.Minor():
		return true
	case upstreamPreRelease.MatchString(have.PreRelease()):
		return true
	case have.PreRelease() != "":
		// A managed service chooses the patch release itself, and marks its builds:
		// an EKS pool of v1.34.0 runs v1.34.2-eks-113cf36, and will never run v1.34.0.
		return have.Patch() < want.Patch()
	}
	return have.Patch() != want.Patch()
}

var upstreamPreRelease = regexp.MustCompile(`^(alpha|beta|rc)\b`)

// replicasByVersion splits the replicas in status.versions by whether they are outdated.
func replicasByVersion(pool *clusterv1.MachinePool) (upToDate, outdated int32) {
	for _, v := range pool.Status.Versions {
		if isOutdated(pool, v.Version) {
			outdated += v.Replicas
		} else {
			upToDate += v.Replicas
		}
	}
	return upToDate, outdated
}
