package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/provider"
)

// Both roles have the aggregation label. The second stands in for the core manager's own.
const aggregatedRoles = `---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: $NS-provider
  labels: {cluster.x-k8s.io/aggregate-to-manager: "true", cluster.x-k8s.io/provider: infrastructure-foo}
rules:
- {apiGroups: [$NS.example.com], resources: [foomachinetemplates], verbs: [create, delete, get, list, patch, update, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: $NS-core
  labels: {cluster.x-k8s.io/aggregate-to-manager: "true", cluster.x-k8s.io/provider: cluster-api}
rules:
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [delete]}
`

func TestAProviderInItsOwnGroupIsNamedUntilTheAggregatedRoleGrantsIt(t *testing.T) {
	w := withoutStock(t)
	machines := provider.NewKind(w.namespace+".example.com", "FooMachine", "v1beta2")
	templates := machines.Template()
	w.must(w.InstallCRDs(w.ctx, templates.Definition()))
	w.kubectl(aggregatedRoles, "apply", "-f", "-")
	kindInLog := `kind="` + templates.Kind.GroupKind().String() + `"`

	w.start()
	w.must(mentions(w.log(), kindInLog, "deploy/aggregated-role"))
	w.stop()

	w.addCluster(realName)
	w.done(w.client.CreateTemplate(w.ctx, provider.Config, w.namespace, firstTemplate, provider.Spec{}))
	w.done(w.client.CreateTemplate(w.ctx, machines, w.namespace, firstTemplate, provider.Spec{}))
	w.addDeployment(0, func(md *deployment) { md.Spec.Template.Spec.InfrastructureRef = templates.Reference(firstTemplate) })
	refusal := w.handOver(1, data{workers: "refused"}, "take", "--all")
	w.must(mentions(refusal, "FooMachineTemplate", "tether-system/tether", "(get, list, watch, patch)", "deploy/aggregated-role"))
	w.handOver(0, data{workers: "taken"}, "take", "--all", "--force", "--dry-run")

	overlay := t.TempDir()
	w.must(os.CopyFS(filepath.Join(overlay, "deploy"), os.DirFS(filepath.Join(tools.Root(), "deploy"))))
	w.must(os.WriteFile(filepath.Join(overlay, "kustomization.yaml"), []byte("resources: [deploy]\ncomponents: [deploy/aggregated-role]\n"), 0o600))
	w.kubectl("", "apply", "--warnings-as-errors", "-k", overlay)
	w.awaitAllowed(plane.Deployed, "patch", templates.Definition().Name)
	if granted := w.kubectl("", "get", "clusterrole", "tether-providers", "-o", "jsonpath={.rules[*].resources}"); strings.Contains(granted, `"clusters"`) {
		t.Errorf("the aggregated role has the core manager's rules: %s", granted)
	}

	w.handOver(0, data{workers: "taken"}, "take", "--all")
	w.start("--manage=all")
	w.eventually(func() error {
		template, err := w.provided(templates, firstTemplate)
		if err == nil && len(template.OwnerReferences) == 0 {
			return errors.New("tether has not made the Cluster an owner of the template")
		}
		return err
	})
	if strings.Contains(w.log(), kindInLog) {
		t.Errorf("tether still warns of the kind:\n%s", w.log())
	}
}
