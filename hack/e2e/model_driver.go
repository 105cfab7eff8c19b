package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/proxy"
)

const (
	// modelRole is a ClusterRole. Every other object is a ConfigMap, with its fields in data.
	modelRole = "role"
	// modelListField is the role's list of rules. Its other fields are annotations.
	modelListField = "list"
	modelPrefix    = "model.example.com/"
)

// A modelDriver carries out the steps of a history on real servers, beside stock.
type modelDriver struct {
	*world
	toWorkload *proxy.Proxy
	record     modelRecord
	// moments are those of the round under way.
	moments []modelMoment
	// audited is how much of the workload server's audit log belongs to earlier rounds.
	audited int
	// youngest is the set that was created last.
	youngest *addonsv1.ClusterResourceSet
}

func newModelDriver(t *testing.T) *modelDriver {
	d := &modelDriver{world: besideStock(t), moments: []modelMoment{{modelState: newModelHistory().state}}}
	config := d.workload().Config(plane.Tether)
	var err error
	d.toWorkload, err = proxy.Start(config)
	d.must(err)
	d.Cleanup(d.toWorkload.Close)
	d.must(d.workload().client.CreateNamespace(d.ctx, d.namespace))
	d.register(lab.Cluster{Name: realName, Kubeconfig: d.toWorkload.Kubeconfig(config.BearerToken)})
	d.createSources()
	d.start()
	return d
}

// createSources gives each source an owner that stays, or it would be collected with its last set.
func (d *modelDriver) createSources() {
	configMaps := d.client.CoreV1().ConfigMaps(d.namespace)
	owner, err := configMaps.Create(d.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owner"}}, metav1.CreateOptions{})
	d.must(err)
	owners := []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID}}
	for _, name := range modelSourceNames {
		d.done(configMaps.Create(d.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owners}}, metav1.CreateOptions{}))
	}
}

// qualified is the name of a set or an object on the servers. Histories share the workload
// server, where ClusterRoles and the sets' inventories are outside their namespaces.
func (d *modelDriver) qualified(name string) string { return d.namespace + "-" + name }

func (d *modelDriver) state() modelState { return d.moments[len(d.moments)-1].modelState }

func (d *modelDriver) perform(step modelStep) {
	before, after := d.state(), step.state
	began := time.Now()
	if step.interrupted {
		d.killAtNextWrite()
	}
	d.updateSources(before, after)
	d.updateLabels(before, after)
	d.updateProcess(before, after)
	d.updateSets(before, after)
	if step.action != "" {
		d.actInWorkload(step.action, step.object)
	}
	if step.interrupted {
		d.awaitKill()
	}
	d.moments = append(d.moments, modelMoment{modelState: after, began: began, ended: time.Now()})
}

// killAtNextWrite kills tether once a write to an object has taken effect, before it has the reply.
func (d *modelDriver) killAtNextWrite() {
	manager := d.manager
	d.toWorkload.SetRule(func(r proxy.Request) proxy.Fault {
		if r.IsWrite() && strings.HasPrefix(r.UserAgent, "tether/") && !strings.Contains(r.Path, "inventory") {
			return proxy.Fault{After: manager.Kill}
		}
		return proxy.Fault{}
	})
}

func (d *modelDriver) awaitKill() {
	d.eventually(func() error {
		if !d.manager.Exited() {
			return fmt.Errorf("%s: tether has sent nothing of the edit", notApplied)
		}
		return nil
	})
	d.toWorkload.SetRule(nil)
}

func (d *modelDriver) updateProcess(before, after modelState) {
	switch {
	case after.tetherDown && !before.tetherDown:
		d.manager.Kill()
	case before.tetherDown && !after.tetherDown:
		d.start()
	}
}

func (d *modelDriver) updateLabels(before, after modelState) {
	if maps.Equal(before.labels, after.labels) {
		return
	}
	d.editCluster(realName, func(cluster *clusterv1.Cluster) {
		for label, present := range after.labels {
			putOrDelete(cluster.Labels, label, "true", present)
		}
	})
}

func putOrDelete(entries data, key, value string, present bool) {
	delete(entries, key)
	if present {
		entries[key] = value
	}
}

func (d *modelDriver) updateSources(before, after modelState) {
	for name, source := range after.sources {
		if !reflect.DeepEqual(source, before.sources[name]) {
			d.writeSource(name, d.renderSource(name, source))
		}
	}
}

func (d *modelDriver) renderSource(name string, source modelSource) string {
	if source.broken {
		return "this: [is not a manifest, and its bracket is never closed\n"
	}
	var text strings.Builder
	for _, object := range source.objects.names() {
		manifest, err := json.Marshal(d.renderObject(name, object, source.objects[object]))
		d.must(err)
		fmt.Fprintf(&text, "---\n%s\n", manifest)
	}
	return text.String()
}

func (d *modelDriver) renderObject(source, object string, fields data) metav1.Object {
	if object != modelRole {
		return &corev1.ConfigMap{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
			ObjectMeta: metav1.ObjectMeta{Namespace: d.namespace, Name: d.qualified(object)},
			Data:       fields,
		}
	}
	// A ClusterRole would be written with "rules": null, which is not the same as no rules.
	role := &struct {
		metav1.TypeMeta
		metav1.ObjectMeta `json:"metadata"`
		Rules             []rbacv1.PolicyRule `json:"rules,omitempty"`
	}{
		TypeMeta:   metav1.TypeMeta{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole"},
		ObjectMeta: metav1.ObjectMeta{Name: d.qualified(object), Annotations: data{}},
	}
	if source == modelSourceNames[0] {
		// Charts often give a namespace to a kind that has none. It is still the same object.
		role.Namespace = d.namespace
	}
	for field, value := range fields {
		if field == modelListField {
			role.Rules = []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{value}, Verbs: []string{"get"}}}
		} else {
			role.Annotations[modelPrefix+field] = value
		}
	}
	return role
}

func (d *modelDriver) updateSets(before, after modelState) {
	for _, set := range after.sets {
		old, existed := before.versionOf(set)
		switch {
		case !existed:
			d.createModelSet(set)
		case set.deleting && !old.deleting:
			d.must(d.sets().Delete(d.ctx, d.qualified(set.name), metav1.DeleteOptions{}))
		case set.stock != old.stock:
			d.handOverModelSet(after, set)
		case !reflect.DeepEqual(set, old):
			d.editModelSet(set)
		}
	}
	for _, set := range before.sets {
		if _, remains := after.versionOf(set); !remains {
			d.finishDeletion(set)
		}
	}
}

// createModelSet keeps the sets' ages in the order of their creation. Timestamps count whole
// seconds and a tie goes to the smaller name, so a smaller name waits for the next second.
func (d *modelDriver) createModelSet(set modelSet) {
	strategy := reconcile
	if set.applyOnce {
		strategy = applyOnce
	}
	object := lab.NewResourceSet(d.qualified(set.name), strategy, data{set.selector: "true"})
	renderModelSet(set, object)
	if d.youngest != nil && object.Name <= d.youngest.Name {
		time.Sleep(time.Until(d.youngest.CreationTimestamp.Add(time.Second)))
	}
	d.youngest = d.createSet(object)
}

func renderModelSet(set modelSet, object *addonsv1.ClusterResourceSet) {
	object.Spec.Resources = nil
	for _, source := range set.sources {
		object.Spec.Resources = append(object.Spec.Resources, configMapRef(source))
	}
	if object.Annotations == nil {
		object.Annotations = data{}
	}
	putOrDelete(object.Annotations, "tether/prune", "true", set.prune)
	putOrDelete(object.Annotations, "tether/resync", "2s", set.resync)
	putOrDelete(object.Annotations, "tether/paused", "true", set.pause == pausedByTether)
	putOrDelete(object.Annotations, clusterv1.PausedAnnotation, "tether", !set.stock)
	if set.pause == pausedByClusterAPI {
		object.Annotations[clusterv1.PausedAnnotation] = "true"
	}
}

func (d *modelDriver) editModelSet(set modelSet) {
	_, err := d.sets().Update(d.ctx, d.qualified(set.name), func(object *addonsv1.ClusterResourceSet) { renderModelSet(set, object) })
	// A set that was deleted before it had a finalizer went at once.
	if !set.deleting || !apierrors.IsNotFound(err) {
		d.must(err)
	}
}

func (d *modelDriver) handOverModelSet(state modelState, set modelSet) {
	target := []string{"crs/" + d.qualified(set.name), "-n", d.namespace}
	switch {
	case set.stock:
		// Without --force, release refuses a set with annotations that stock ignores.
		d.command(0, append([]string{"release", "--force", fmt.Sprint("--offline=", state.tetherDown), fmt.Sprint("--timeout=", waitTimeout)}, target...)...)
	case slices.ContainsFunc(state.sets, state.isFaulty):
		// take may refuse a set that cannot be delivered. A manifest can hand it over all the same.
		d.editModelSet(set)
	default:
		d.command(0, append([]string{"take"}, target...)...)
	}
}

// finishDeletion deletes a set, or resumes one that was deleted while paused, and waits until it is gone.
func (d *modelDriver) finishDeletion(set modelSet) {
	name := d.qualified(set.name)
	if set.deleting {
		set.pause = notPaused
		d.editModelSet(set)
	} else {
		d.must(d.sets().Delete(d.ctx, name, metav1.DeleteOptions{}))
	}
	d.eventually(func() error { return gone(d.sets().Get(d.ctx, name)) })
}

func (d *modelDriver) actInWorkload(action workloadAction, object string) {
	path := fmt.Sprintf("/api/v1/namespaces/%s/configmaps/%s", d.namespace, d.qualified(object))
	if object == modelRole {
		path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/" + d.qualified(object)
	}
	client := d.workload().client.CoreV1().RESTClient()
	request := client.Patch(types.MergePatchType)
	switch action {
	case addFinalizer:
		request.Body([]byte(`{"metadata":{"finalizers":["` + modelPrefix + `hold"]}}`))
	case removeFinalizer:
		request.Body([]byte(`{"metadata":{"finalizers":null}}`))
	case deleteObject:
		request = client.Delete()
	}
	err := request.AbsPath(path).Do(d.ctx).Error()
	if !apierrors.IsNotFound(err) {
		d.must(err)
	}
}
