package status_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/status"
)

func TestAggregateMachines(t *testing.T) {
	now := time.Now()
	for machines, want := range map[string]string{
		"":                         "NoReplicas NoReplicas NotRemediating",
		"Ready=True,UpToDate=True": "Ready UpToDate NotRemediating",
		"Ready=Unknown,UpToDate=True Ready=False":          "NotReady UpToDateUnknown NotRemediating",
		"Ready=True,UpToDate=False new":                    "ReadyUnknown NotUpToDate NotRemediating",
		"new":                                              "ReadyUnknown NoReplicas NotRemediating",
		"HealthCheckSucceeded=False":                       "ReadyUnknown UpToDateUnknown NotRemediating",
		"HealthCheckSucceeded=False,OwnerRemediated=False": "ReadyUnknown UpToDateUnknown Remediating",
	} {
		var all []*clusterv1.Machine
		for _, text := range strings.Fields(machines) {
			machine := &clusterv1.Machine{}
			for pair := range strings.SplitSeq(text, ",") {
				if conditionType, value, ok := strings.Cut(pair, "="); ok {
					machine.Status.Conditions = append(machine.Status.Conditions, metav1.Condition{Type: conditionType, Status: metav1.ConditionStatus(value)})
				} else {
					machine.CreationTimestamp.Time = now
				}
			}
			all = append(all, machine)
		}
		got := status.AggregateMachines(all, now)
		if reasons := got[0].Reason + " " + got[1].Reason + " " + got[2].Reason; reasons != want {
			t.Errorf("%q: got %q, want %q", machines, reasons, want)
		}
	}
}

func TestTheMostCommonMessageIsListedFirst(t *testing.T) {
	var machines []*clusterv1.Machine
	for i, message := range []string{"w", "z", "z", "z", "z", "* one\n* two", "y"} {
		machine := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("m", i)}}
		machine.Status.Conditions = []metav1.Condition{{Type: "Ready", Message: message}}
		machines = append(machines, machine)
	}
	const want = "* Machines m1, m2, m3 and 1 more: z\n* Machine m5:\n  * one\n  * two\n* Machine m0: w\n* 1 more, for other reasons"
	if got := status.SummarizeMessages(machines, "Ready"); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestVersionsAscend(t *testing.T) {
	got := status.Versions(map[string]int32{"v1.10.0": 1, "custom": 2, "v1.9.0": 3, "v1.10.0-rc.1": 4, "": 5})
	if want := "[{v1.9.0 3} {v1.10.0-rc.1 4} {v1.10.0 1} {custom 2}]"; fmt.Sprint(got) != want {
		t.Errorf("got %v", got)
	}
}
