package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/tether/tether/hack/internal/plane"
)

// stayUp leaves the stage to the user, with one set to hand over.
func stayUp(ctx context.Context, s *stage) error {
	if err := stockDelivers(ctx, s); err != nil {
		return err
	}
	fmt.Printf(`
Ready. In another terminal, point kubectl and tether at the management cluster:

  export KUBECONFIG=%[1]s
  export PATH=%[2]s:%[3]s:"$PATH"

  kubectl get clusters,clusterresourcesets -n %[4]s
  tether take clusterresourceset %[5]s -n %[4]s
  kubectl edit configmap %[6]s -n %[4]s
  kubectl get configmap %[7]s -o yaml --kubeconfig %[8]s
  tether release clusterresourceset %[5]s -n %[4]s

tether run is process %[9]d. Stop it to run a build of your own in its place.

  Log      %[10]s
  Metrics  %[11]s/metrics

Ctrl-C stops everything.
`,
		shellWord(s.management.KubeconfigFile(plane.Admin)),
		shellWord(filepath.Dir(s.tether.Binary)), shellWord(filepath.Dir(s.kubectl)),
		namespace, setName, settingsSource,
		settingsLocation.name, shellWord(s.real.plane.KubeconfigFile(plane.Admin)),
		s.manager.PID(), s.manager.LogPath(), s.manager.DiagnosticsURL)

	if code, err := s.manager.Wait(ctx); err == nil {
		fmt.Printf("\ntether run has ended with exit code %d. The rest keeps running.\n", code)
	}
	<-ctx.Done()
	return nil
}

// shellWord quotes a path, since a checkout may lie under a name with spaces.
func shellWord(path string) string { return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'" }
