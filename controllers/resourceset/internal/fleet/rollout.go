package fleet

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/desired"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
)

// SetRollingOut reports on a rollout, which may be nil. It calls clusters only while a wave is under way.
func SetRollingOut(set *addonsv1.ClusterResourceSet, state *rollout.State, clusters func() []rollout.Cluster) {
	policy := desired.OptionsOf(set).Waves
	var condition *metav1.Condition
	switch {
	case state == nil || state.Done:
	case state.Halted():
		message := state.Halt.String() + "\nEdit or revert a source, or use 'tether rollout retry', to go on"
		condition = &metav1.Condition{Status: metav1.ConditionFalse, Reason: "Halted", Message: message}
	case state.Soaking:
		condition = describeSoak("The edit has passed "+policy.DescribeStage(state.Stage()), policy, state.Since.Time)
	case state.Wave > 0:
		condition = &metav1.Condition{Status: metav1.ConditionTrue, Reason: "WaveReleased", Message: describeWave(*state, policy, clusters())}
	}
	setCondition(set, RollingOutCondition, condition)
}

func describeSoak(passed string, policy rollout.Policy, since time.Time) *metav1.Condition {
	if policy.Manual {
		return &metav1.Condition{Status: metav1.ConditionTrue, Reason: "WaitingForPromotion", Message: passed + ", and waits for 'tether rollout promote'"}
	}
	end := since.Add(policy.Soak).UTC().Format(time.RFC3339)
	return &metav1.Condition{Status: metav1.ConditionTrue, Reason: "Soaking", Message: passed + ", and soaks until " + end}
}

func describeWave(state rollout.State, policy rollout.Policy, clusters []rollout.Cluster) string {
	released := 0
	var waits []Example
	for _, c := range clusters {
		if state.Released(c.Rank) {
			released++
		}
		holdsWave := state.InWave(c.Rank) && c.Health.Result == rollout.Pending && c.Health.Message != ""
		if holdsWave && len(waits) < problem.MaxExamples {
			waits = append(waits, Example{Cluster: c.Name, Problem: problem.Problem{Message: c.Health.Message}})
		}
	}
	step := fmt.Sprint("Wave ", state.Wave)
	switch {
	case state.Rechecking:
		step = "Checking " + policy.DescribeStage(state.Stage()) + " again"
	case len(policy.Stages) > 0:
		step += " of " + policy.DescribeStage(state.Stage())
	}
	message := fmt.Sprintf("%s: %d of %d clusters are released%s", step, released, len(clusters), listExamples(waits))
	if state.Untried && policy.MatchesNone(clusters) {
		message += "\nNo selector in " + desired.RolloutStagesAnnotation + " matches a Cluster, so the rollout waits; correct them, or use 'tether rollout promote'"
	} else if state.Untried {
		message += "\nNo cluster of this stage can be tried, so the rollout waits; 'tether rollout promote' goes on without it"
	}
	return message
}

// SetRevisionNotKept says what follows from a cause, which is empty if there is none.
func SetRevisionNotKept(set *addonsv1.ClusterResourceSet, cause string) {
	var condition *metav1.Condition
	if cause != "" {
		message := cause + "; during a rollout, clusters outside its waves get no resync, and new clusters wait while it is halted"
		condition = &metav1.Condition{Status: metav1.ConditionTrue, Reason: "NotStored", Message: message}
	}
	setCondition(set, RevisionNotKeptCondition, condition)
}
