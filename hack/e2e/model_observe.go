package e2e

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/poll"
)

const (
	// modelQuietTime is how long nothing may change before a round counts as settled.
	modelQuietTime = 500 * time.Millisecond
	// modelPollInterval keeps the test's own requests from slowing the servers down.
	modelPollInterval = 125 * time.Millisecond
	// modelPatience is how long a false report may stand while nothing changes. It is below the
	// longest pause between retries, so that a late retry cannot make up for such a report.
	modelPatience = 30 * time.Second
)

var errNotSettled = errors.New("the servers keep changing")

// A modelSnapshot is what the servers hold.
type modelSnapshot struct {
	objects map[string]liveObject
	sets    []addonsv1.ClusterResourceSet
	// binding is empty if there is none.
	binding *addonsv1.ClusterResourceSetBinding
}

// settle ends a round. It waits until the servers are quiet and agree with the model,
// and returns the difference if they never do.
func (d *modelDriver) settle() error {
	var last modelSnapshot
	var changedAt time.Time
	var reports map[string]setReport
	ticker := time.NewTicker(modelPollInterval)
	defer ticker.Stop()
	return poll.Until(d.ctx, waitTimeout, func(context.Context) error {
		<-ticker.C
		writes, audited := d.readWrites()
		record := append(slices.Clone(d.record), recordedRound{moments: d.moments, seen: modelObservation{writes: writes}})
		if wrong := record.wrongDeletions(); len(wrong) > 0 {
			return poll.Abort(violationsError(wrong))
		}

		snapshot := d.takeSnapshot()
		if !reflect.DeepEqual(snapshot, last) {
			last = snapshot
			changedAt = time.Now()
			reports = nil
		}
		if err := d.checkAcknowledged(snapshot); err != nil {
			return err
		}
		if time.Since(changedAt) < modelQuietTime || d.mayStillPrune(snapshot) {
			return errNotSettled
		}
		if reports == nil {
			// The reports count only if the next snapshot shows that nothing changed meanwhile.
			reports = d.readReports(snapshot)
			return errNotSettled
		}

		record[len(record)-1].seen = modelObservation{objects: snapshot.objects, reports: reports, writes: writes}
		violations := record.violations()
		isFalseReport := slices.ContainsFunc(violations, func(v modelViolation) bool { return v.reason == falselyApplied })
		if isFalseReport && time.Since(changedAt) > modelPatience {
			return poll.Abort(violationsError(violations))
		}
		if len(violations) > 0 {
			return violationsError(violations)
		}
		d.record = record
		d.audited = audited
		d.moments = slices.Clone(d.moments[len(d.moments)-1:])
		return nil
	})
}

func violationsError(violations []modelViolation) error {
	text := "the servers differ from the model:"
	for _, violation := range violations {
		text += "\n  " + violation.String()
	}
	return errors.New(text)
}

// checkAcknowledged returns an error until stock has delivered its sets, and tether has confirmed each pause.
func (d *modelDriver) checkAcknowledged(snapshot modelSnapshot) error {
	state := d.state()
	for _, set := range state.selecting() {
		name := d.qualified(set.name)
		if set.pause == pausedByTether && !state.tetherDown && !snapshot.hasCondition(name, "PausedByTether") {
			return fmt.Errorf("tether has not confirmed the pause of %s", set.name)
		}
		if !state.stockRuns(set) || state.isFaulty(set) {
			continue
		}
		for _, source := range set.sources {
			err := lab.CheckApplied(snapshot.binding, name, source, d.renderSource(source, state.sources[source]))
			if set.applyOnce && snapshot.recordsApplied(name, source) {
				continue
			}
			if err != nil {
				return fmt.Errorf("stock has not delivered %s: %w", set.name, err)
			}
		}
	}
	return nil
}

func (s modelSnapshot) hasCondition(set, conditionType string) bool {
	return slices.ContainsFunc(s.sets, func(object addonsv1.ClusterResourceSet) bool {
		return object.Name == set && meta.IsStatusConditionTrue(object.Status.Conditions, conditionType)
	})
}

// recordsApplied reports whether the binding has a source as applied, with any hash.
func (s modelSnapshot) recordsApplied(set, source string) bool {
	return slices.ContainsFunc(s.binding.Spec.Bindings, func(entry addonsv1.ResourceSetBinding) bool {
		return entry.ClusterResourceSetName == set && entry.IsApplied(configMapRef(source))
	})
}

// mayStillPrune keeps a round open until the delay of pruning has passed, if an object has left
// a pruning set. Otherwise the next round would overtake a wrong deletion.
func (d *modelDriver) mayStillPrune(snapshot modelSnapshot) bool {
	state := d.state()
	lastStep := d.moments[len(d.moments)-1].ended
	if state.tetherDown || time.Since(lastStep) > modelPruneDelay+modelQuietTime {
		return false
	}
	round := modelRecord{{moments: d.moments}}
	for _, set := range state.selecting() {
		for object, live := range snapshot.objects {
			wasMember := live.inventory == set.name || round.everListed(set, object)
			hasLeft := round.ever(set, func(s modelState, then modelSet) bool { return !s.lists(then, object) })
			if set.prune && wasMember && hasLeft && !live.terminating {
				return true
			}
		}
	}
	return false
}

func (d *modelDriver) takeSnapshot() modelSnapshot {
	sets, err := d.sets().List(d.ctx)
	d.must(err)
	binding, err := d.bindings().Get(d.ctx, realName)
	if apierrors.IsNotFound(err) {
		binding = &addonsv1.ClusterResourceSetBinding{}
	} else {
		d.must(err)
	}
	return modelSnapshot{objects: d.readObjects(), sets: sets.Items, binding: binding}
}

func (d *modelDriver) readObjects() map[string]liveObject {
	objects := map[string]liveObject{}
	add := func(object metav1.ObjectMeta, fields data) {
		objects[strings.TrimPrefix(object.Name, d.qualified(""))] = liveObject{
			modelObject: modelObject{fields: fields, inventory: d.inventoryOf(object)},
			uid:         string(object.UID),
			terminating: object.DeletionTimestamp != nil,
		}
	}
	configMaps, err := d.workload().client.CoreV1().ConfigMaps(d.namespace).List(d.ctx, metav1.ListOptions{})
	d.must(err)
	for _, configMap := range configMaps.Items {
		add(configMap.ObjectMeta, configMap.Data)
	}

	role, err := d.workload().client.RbacV1().ClusterRoles().Get(d.ctx, d.qualified(modelRole), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return objects
	}
	d.must(err)
	fields := data{}
	for key, value := range role.Annotations {
		if field, isField := strings.CutPrefix(key, modelPrefix); isField {
			fields[field] = value
		}
	}
	for _, rule := range role.Rules {
		fields[modelListField] += strings.Join(rule.Resources, "")
	}
	add(role.ObjectMeta, fields)
	return objects
}

// inventoryOf names the set whose ApplySet an object is in, by Kubernetes' formula for an ApplySet's id.
func (d *modelDriver) inventoryOf(object metav1.ObjectMeta) string {
	label := object.Labels["applyset.kubernetes.io/part-of"]
	for _, set := range modelSetNames {
		sum := sha256.Sum256([]byte("tether-inventory-" + d.qualified(set) + ".kube-system.ConfigMap."))
		if label == "applyset-"+base64.RawURLEncoding.EncodeToString(sum[:])+"-v1" {
			return set
		}
	}
	return label
}

func (d *modelDriver) readReports(snapshot modelSnapshot) map[string]setReport {
	result, err := d.tether.Run(d.ctx, "status", "-n", d.namespace, "-o", "json")
	d.must(err)
	var output struct {
		Sets []struct {
			Name     string
			Clusters []struct{ State, Cause string }
		}
	}
	if err := json.Unmarshal([]byte(result.Stdout), &output); err != nil || result.ExitCode > 1 {
		d.Fatalf("tether status gave %+v", result)
	}
	reports := map[string]setReport{}
	for _, set := range output.Sets {
		report := setReport{byCondition: snapshot.hasCondition(set.Name, addonsv1.ClusterResourceSetResourcesAppliedCondition)}
		for _, cluster := range set.Clusters {
			report.byCommand = cluster.State == "Applied"
			report.cause = cluster.Cause
		}
		reports[strings.TrimPrefix(set.Name, d.qualified(""))] = report
	}
	return reports
}

// readWrites returns this round's writes to the history's objects, and the length of the audit log.
func (d *modelDriver) readWrites() (writes []workloadWrite, audited int) {
	requests, err := d.workload().Requests()
	d.must(err)
	for _, request := range requests[d.audited:] {
		object, isOurs := strings.CutPrefix(request.Name, d.qualified(""))
		tookEffect := request.IsWrite() && request.Code < 300 && !strings.Contains(request.URI, "dryRun")
		if !isOurs || !tookEffect {
			continue
		}
		// Stock has the same kubeconfig as tether.
		write := workloadWrite{by: writtenByStock, verb: request.Verb, object: object, at: request.Time}
		if request.User == plane.Admin {
			write.by = writtenBySomeone
		} else if strings.HasPrefix(request.UserAgent, "tether/") {
			write.by = writtenByTether
		}
		writes = append(writes, write)
	}
	return writes, len(requests)
}

// describeServers helps to explain a failure.
func (d *modelDriver) describeServers() string {
	var text strings.Builder
	writes, _ := d.readWrites()
	text.WriteString("Writes to the workload cluster in the last round:\n")
	for _, write := range writes[:min(len(writes), 40)] {
		fmt.Fprintf(&text, "  %s %s: %s %s\n", write.at.Format("15:04:05.000"), write.by, write.verb, write.object)
	}
	binding, err := d.bindings().Get(context.WithoutCancel(d.ctx), realName)
	if err != nil {
		return text.String() + err.Error()
	}
	spec, _ := json.Marshal(binding.Spec) // It came from JSON.
	return text.String() + fmt.Sprintf("The binding: %s\nIts annotations: %v", spec, binding.Annotations)
}
