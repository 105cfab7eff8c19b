package e2e

import (
	"encoding/base64"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
)

const networkSettings = `---
apiVersion: v1
kind: ConfigMap
metadata:
  name: network
  namespace: $NS
data:
  pods: ${cluster.podCIDR} of ${cluster.podCIDRs}
  services: ${cluster.serviceCIDR} of ${cluster.serviceCIDRs} in ${cluster.serviceDomain}
  server: https://${cluster.endpoint.host}:${cluster.endpoint.port}
  who: ${cluster.namespace}/${cluster.name} ${cluster.version} ${cluster.annotations.example.com/owner}
  tier: ${cluster.labels.tier:=small}
  script: echo ${HOME} $${cluster.name}
---
apiVersion: v1
kind: Service
metadata:
  name: of-${cluster.name}
  namespace: $NS
spec:
  type: ExternalName
  externalName: example.com
  ports:
  - port: ${cluster.variables.proxy.port}
`

func TestReferencesTakeTheClustersValues(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.kubectl(`{"metadata": {"annotations": {"example.com/owner": "a: b\nc: d"}}, "spec": {
		"clusterNetwork": {"pods": {"cidrBlocks": ["10.1.0.0/16", "fd01::/48"]}, "services": {"cidrBlocks": ["10.2.0.0/16", "fd02::/108"]}, "serviceDomain": "k8s.local"},
		"controlPlaneEndpoint": {"host": "api.example.com", "port": 6443},
		"topology": {"classRef": {"name": "class"}, "version": "v1.34.0", "variables": [{"name": "proxy", "value": {"port": 3128}}]}}}`,
		"patch", "cluster", realName, "-n", w.namespace, "--type=merge", "--patch-file=/dev/stdin")
	w.start()
	w.writeSource("set", networkSettings)
	w.addSetWith("set", "substitute=true")
	want := data{
		"pods": "10.1.0.0/16 of 10.1.0.0/16,fd01::/48", "services": "10.2.0.0/16 of 10.2.0.0/16,fd02::/108 in k8s.local",
		"server": "https://api.example.com:6443", "who": w.namespace + "/real v1.34.0 a: b\nc: d", "tier": "small", "script": "echo ${HOME} ${cluster.name}",
	}
	w.awaitRealData("network", want)
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.expectLiveField("service/of-real", "{.spec.ports[0].port}", "3128")
	w.command(0, "diff", "set", "-n", w.namespace)

	w.editCluster(realName, func(cluster *clusterv1.Cluster) { cluster.Spec.Topology.Version = "v1.35.0" })
	want["who"] = strings.Replace(want["who"], "v1.34.0", "v1.35.0", 1)
	w.awaitRealData("network", want)
	w.must(mentions(w.handOver(1, data{"set": "refused"}, "release", "crs/set"), "tether/substitute"))
}

func TestAMissingOrChangedValueConcernsOneCluster(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	other := w.addClusterIn("prod", "other")
	set := w.namespace
	manifests := func(edit string) string {
		return "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: $NS}\n" + realConfigMap("'in-${cluster.labels.env}'", "edit: '"+edit+"'")
	}
	w.start(resyncOften)
	w.writeSource(set, manifests("1"))
	w.addSetWith(set, "substitute=true", "prune=true")
	w.awaitResourcesApplied(set, metav1.ConditionFalse, "Failed on 1 of 2", "Cluster real", "${cluster.labels.env} has no value")
	w.awaitCause(set, realName, "the Cluster has no label env")
	w.must(mentions(w.command(2, "render", set, "--cluster", realName, "-n", w.namespace).Stderr, "${cluster.labels.env}"))
	written := other.Writes()

	w.labelCluster(realName, "env", "dev")
	w.awaitRealData("in-dev", data{"edit": "1"})
	w.labelCluster(realName, "env", "test")
	w.awaitRealData("in-test", data{"edit": "1"})
	w.awaitPruned("in-dev")
	w.awaitResourcesApplied(set, metav1.ConditionTrue)
	w.expectWrites(other, written)

	// The cluster keeps what it has, and is not reported as applied.
	w.labelCluster(realName, "env", "")
	w.awaitResourcesApplied(set, metav1.ConditionFalse, "Cluster real")
	w.writeSource(set, manifests("2"))
	w.awaitResourcesApplied(set, metav1.ConditionFalse, "1 applied")
	w.awaitPruneDelay()
	w.awaitRealData("in-test", data{"edit": "1"})
}

func TestValuesFromConfigMapsAndSecrets(t *testing.T) {
	const token, rotated = "hunter2-hunter2", "swordfish-swordfish"
	w := withoutStock(t)
	w.addRealCluster()
	writeSecret := func(value string) {
		w.kubectl("{apiVersion: v1, kind: Secret, type: addons.cluster.x-k8s.io/resource-set, metadata: {name: real-cloud, namespace: $NS}, stringData: {token: "+value+", region: north}}",
			"apply", "--server-side", "-f", "-")
	}
	w.must(w.client.SetSource(w.ctx, w.namespace, "defaults", data{"region": "south", "size": "3"}))
	w.start()
	cloud := realConfigMap("cloud", "where: '${values.region}', size: '${values.size}', token: '${values.token}'")
	credentials := "---\napiVersion: v1\nkind: Secret\nmetadata: {name: credentials, namespace: $NS}\nstringData: {token: '${values.token}', fixed: plain-text}\n"
	w.writeSource("set", cloud, credentials)
	w.addSetWith("set", "substitute=true", "values-from=configmap/defaults, secret/${cluster.name}-kubeconfig")
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "Secret real-kubeconfig does not have the type")
	w.annotateSet("set", "tether/values-from", "configmap/defaults, secret/${cluster.name}-cloud")
	w.awaitResourcesApplied("set", metav1.ConditionFalse, "Secret real-cloud does not exist")

	writeSecret(token)
	w.awaitRealData("cloud", data{"where": "north", "size": "3", "token": token})
	writeSecret(rotated)
	w.awaitRealData("cloud", data{"where": "north", "size": "3", "token": rotated})
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.expectLiveField("secret/credentials", "{.data.token}", base64.StdEncoding.EncodeToString([]byte(rotated)))

	shown := w.command(0, "render", "set", "--cluster", realName, "-n", w.namespace).Stdout
	w.must(mentions(shown, `size: "3"`, "token: '***'", "fixed: '***'", "name: credentials"))
	// The live object has the value although the edit no longer refers to it.
	edit := strings.ReplaceAll(realConfigMap("cloud", "size: '${values.size}'"), "$NS", w.namespace)
	shown += w.command(1, "diff", "set", "-n", w.namespace, "-f", w.writeFile([]byte(edit))).Stdout
	edit = strings.ReplaceAll(realConfigMap("cloud", "token: plain"), "$NS", w.namespace)
	shown += w.command(1, "diff", "set", "-n", w.namespace, "-f", w.writeFile([]byte(edit))).Stdout
	w.must(mentions(shown, "+  token: plain"))
	// The server quotes what it refuses.
	w.writeSource("set", "{apiVersion: v1, kind: ConfigMap, metadata: {name: bad, namespace: $NS, labels: {a: '${values.token}!'}}}")
	shown += w.awaitResourcesApplied("set", metav1.ConditionFalse, "ConfigMap "+w.namespace+"/bad").Message
	shown += w.kubectl("", "get", "events,clusterresourcesets,clusterresourcesetbindings", "-n", w.namespace, "-o", "json") + w.log()
	for _, secret := range []string{token, rotated, base64.StdEncoding.EncodeToString([]byte(rotated)), "plain-text"} {
		if strings.Contains(shown, secret) {
			t.Errorf("%s is shown", secret)
		}
	}
}

func TestTakingASetSubstitutesWhatStockSentAsText(t *testing.T) {
	w := besideStock(t)
	w.addRealCluster()
	w.start()
	w.writeSource("set", realConfigMap("who", "name: '${cluster.name}'"))
	set := lab.NewResourceSet("set", reconcile, fleetLabels, "set")
	set.Annotations = data{"tether/substitute": "true"}
	w.createSet(set)
	w.awaitRealData("who", data{"name": "${cluster.name}"})
	w.awaitResourcesApplied("set", metav1.ConditionTrue)
	w.must(mentions(w.command(1, "status", "-n", w.namespace).Stdout, "stock runs this set, and ignores tether/substitute"))

	w.handOver(0, data{"set": "taken"}, "take", "crs/set")
	w.awaitRealData("who", data{"name": realName})

	// Going on without the annotation would send the text again.
	w.annotateSet("set", "tether/substitute", "yes")
	w.awaitResourcesApplied("set", metav1.ConditionFalse, `tether/substitute="yes" is not valid`)
	w.awaitStatusCause("set", realName, "nothing is sent")
	w.awaitRealData("who", data{"name": realName})
}
