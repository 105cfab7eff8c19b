package cli

import (
	"reflect"
	"testing"

	"github.com/tether/tether/controllers/ownership"
)

func TestPlanRepair(t *testing.T) {
	plain := ownership.Finding{Name: "plain", Repairable: true}
	onPaused := ownership.Finding{Name: "paused", Repairable: true, Paused: true}
	ambiguous := ownership.Finding{Name: "ambiguous", Paused: true}
	tests := []struct {
		name          string
		includePaused bool
		want          repairPlan
	}{
		{name: "paused objects are skipped", want: repairPlan{findings: []ownership.Finding{plain}, skippedPaused: 1, unrepairable: 1}},
		{name: "--include-paused adds only what is repairable", includePaused: true, want: repairPlan{findings: []ownership.Finding{plain, onPaused}, unrepairable: 1}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			got := planRepair([]ownership.Finding{plain, onPaused, ambiguous}, test.includePaused)
			if !reflect.DeepEqual(got, test.want) {
				t.Errorf("got %+v, want %+v", got, test.want)
			}
		})
	}
}
