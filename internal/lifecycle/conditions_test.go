package lifecycle

import (
	"bytes"
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/internal/handover"
)

func TestAStatusThatLosesItsOnlyConditionIsLeftOut(t *testing.T) {
	request := &Request[*pool]{hooks: &Hooks[*pool]{Mode: handover.OnlyHandedOver}}
	for name, change := range map[string]func(*pool){
		"resume":  request.setPauseConditions,
		"release": request.hooks.clearStatus,
	} {
		t.Run(name, func(t *testing.T) {
			obj := &pool{}
			obj.SetConditions([]metav1.Condition{{Type: handover.PausedByTetherCondition, Status: metav1.ConditionTrue}})
			change(obj)
			encoded, err := json.Marshal(obj)
			must(t, err)
			if bytes.Contains(encoded, []byte(`"status"`)) {
				t.Errorf("the object is written as %s", encoded)
			}
		})
	}
}
