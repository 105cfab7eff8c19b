package desired

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tether/tether/controllers/resourceset/internal/rollout"
)

// This file parses the values of annotations. Each error says what to write instead.

func parseBool(value string) (bool, error) {
	on, err := strconv.ParseBool(value)
	if err != nil {
		return false, errors.New(`use "true" or "false"`)
	}
	return on, nil
}

func parseNamespace(value string) (string, error) {
	if len(validation.IsDNS1123Label(value)) > 0 {
		return "", errors.New("use the name of a namespace in the workload clusters")
	}
	return value, nil
}

func parseInterval(value string) (time.Duration, error) {
	interval, err := time.ParseDuration(value)
	if err != nil || interval < time.Second {
		return 0, errors.New("use a duration of 1s or more, such as 10m or 2h")
	}
	return interval, nil
}

func parseNames(value, kind string) (names []string, err error) {
	for name := range strings.SplitSeq(value, ",") {
		name = strings.TrimSpace(name)
		if name == "" {
			continue
		}
		key := KeyIn(metav1.NamespaceDefault, name)
		if len(validation.IsDNS1123Subdomain(key.Name)) > 0 || len(validation.IsDNS1123Label(key.Namespace)) > 0 {
			return nil, fmt.Errorf("use names of %s, separated by commas, and NAMESPACE/NAME for one in another namespace", kind)
		}
		names = append(names, name)
	}
	if len(names) == 0 || len(names) > maxNames {
		return nil, fmt.Errorf("name 1 to %d %s", maxNames, kind)
	}
	return names, nil
}

// parseSelector refuses an empty selector, which matches everything to kubectl and nothing to Cluster API.
func parseSelector(value string) (labels.Selector, error) {
	selector, err := labels.Parse(value)
	if err != nil || selector.Empty() {
		return nil, errors.New(`use a label selector as for kubectl, such as "env=prod" or "tier in (a,b)"`)
	}
	return selector, nil
}

func parseWaveSize(value string) (percent, count int, err error) {
	digits, isShare := strings.CutSuffix(value, "%")
	number, err := strconv.Atoi(strings.TrimSpace(digits))
	switch {
	case err != nil || number < 1 || isShare && number > 100:
		return 0, 0, errors.New("use a whole share from 1% to 100%, or a number of clusters")
	case isShare:
		return number, 0, nil
	}
	return 0, number, nil
}

func parseStages(value string) (stages []labels.Selector, err error) {
	for text := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ';' || r == '\n' }) {
		if strings.TrimSpace(text) == "" {
			continue
		}
		stage, err := parseSelector(text)
		if err != nil {
			return nil, fmt.Errorf("for stage %d, %w; separate the stages with semicolons", len(stages)+1, err)
		}
		if key := contradictedKey(stage); key != "" {
			return nil, fmt.Errorf("stage %d matches no cluster, since it wants two values for %s; separate the stages with semicolons", len(stages)+1, key)
		}
		stages = append(stages, stage)
	}
	if len(stages) == 0 || len(stages) > rollout.MaxStages {
		return nil, fmt.Errorf("list 1 to %d label selectors, separated by semicolons", rollout.MaxStages)
	}
	return stages, nil
}

// contradictedKey finds the comma in "env=dev, env=staging", which would put every cluster in the last stage.
func contradictedKey(selector labels.Selector) string {
	requirements, _ := selector.Requirements()
	required := map[string]string{}
	for _, r := range requirements {
		if r.Operator() != selection.Equals && r.Operator() != selection.DoubleEquals {
			continue
		}
		value := r.ValuesUnsorted()[0]
		if earlier, seen := required[r.Key()]; seen && earlier != value {
			return r.Key()
		}
		required[r.Key()] = value
	}
	return ""
}

func parseSoak(value string) (soak time.Duration, manual bool, err error) {
	if strings.EqualFold(value, "manual") {
		return 0, true, nil
	}
	if soak, err = parseInterval(value); err != nil {
		return 0, false, fmt.Errorf(`%w, or "manual"`, err)
	}
	return soak, false, nil
}
