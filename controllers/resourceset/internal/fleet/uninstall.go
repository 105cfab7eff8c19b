package fleet

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
)

// UninstallingCondition is True while a set is to be uninstalled from some cluster.
const UninstallingCondition = "Uninstalling"

// UninstallFailedReason means that some cluster needs a person.
const UninstallFailedReason = "UninstallFailed"

// An UninstallReport is how a cluster stands that a set is to be uninstalled from.
type UninstallReport struct {
	Cluster string
	Report  Report
	// AwaitsWave is set if the cluster waits only for its turn.
	AwaitsWave bool
}

// DescribeUninstall names first the clusters that fail, and then those that hold up others.
func DescribeUninstall(left []UninstallReport) (reason, message string) {
	urgency := func(d UninstallReport) int {
		switch {
		case d.Report.State == Failed:
			return 0
		case !d.AwaitsWave:
			return 1
		}
		return 2
	}
	var examples []Example
	for _, d := range slices.SortedStableFunc(slices.Values(left), func(a, b UninstallReport) int { return urgency(a) - urgency(b) }) {
		if d.Report.Problem.Message != "" && len(examples) < problem.MaxExamples {
			examples = append(examples, Example{Cluster: d.Cluster, Problem: d.Report.Problem})
		}
	}
	reason, message = "Uninstalling", fmt.Sprintf("Clusters left to uninstall from: %d%s", len(left), listExamples(examples))
	if slices.ContainsFunc(left, func(d UninstallReport) bool { return d.Report.State == Failed }) {
		reason, message = UninstallFailedReason, message+"\nTo give up on a cluster, name it in the annotation "+desired.UninstallSkipAnnotation
	}
	return reason, message
}

// SetUninstalling is for a set that stays. One that is being deleted has the condition Deleting instead.
func SetUninstalling(set *addonsv1.ClusterResourceSet, left []UninstallReport) {
	var condition *metav1.Condition
	if len(left) > 0 {
		condition = &metav1.Condition{Status: metav1.ConditionTrue}
		condition.Reason, condition.Message = DescribeUninstall(left)
	}
	setCondition(set, UninstallingCondition, condition)
}

// DescribeUninstallWait is for a cluster whose wave has not come.
func DescribeUninstallWait(state rollout.UninstallState, policy rollout.Policy) string {
	if !state.IsWaiting() {
		return "its wave has not come"
	}
	if policy.Manual {
		return "it comes after " + policy.DescribeStage(state.Stage) + ", and waits for 'tether rollout promote'"
	}
	return "it waits for " + policy.DescribeStage(state.Stage) + " to end and soak; 'tether rollout promote' goes on now"
}
