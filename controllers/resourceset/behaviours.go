package resourceset

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/internal/handover"
)

// The annotations by which a set opts in: see docs/add-on-behaviours.md.
const (
	pruneAnnotation          = handover.Prefix + "prune"
	resyncAnnotation         = handover.Prefix + "resync"
	afterAnnotation          = handover.Prefix + "after"
	recreateAnnotation       = handover.Prefix + "recreate"
	rolloutAnnotation        = handover.Prefix + "rollout"
	rolloutTimeoutAnnotation = handover.Prefix + "rollout-timeout"
)

// defaultRolloutTimeout is also a Deployment's default deadline for progress.
const defaultRolloutTimeout = 10 * time.Minute

// behaviours are what a set has opted in to. A bad annotation leaves its field as it would be without.
type behaviours struct {
	prune, recreate bool
	resync          time.Duration
	after           []string
	// wavePercent is 0 if edits go to the whole fleet at once.
	wavePercent    int
	rolloutTimeout time.Duration
	// problems name the annotations that have no effect, and say why.
	problems []string
}

func behavioursOf(set *addonsv1.ClusterResourceSet) behaviours {
	b := behaviours{rolloutTimeout: defaultRolloutTimeout}
	for _, key := range slices.Sorted(maps.Keys(set.Annotations)) {
		// Another spelling of the prefix is a slip, not another program's key.
		if !strings.HasPrefix(strings.ToLower(key), handover.Prefix) {
			continue
		}
		with := b
		err := with.read(key, strings.TrimSpace(set.Annotations[key]))
		if err == nil && with.needReconcile() && !reconciles(set) {
			err = errors.New("it needs the strategy Reconcile")
		}
		if err != nil {
			b.problems = append(b.problems, fmt.Sprintf("%s=%q has no effect: %v", key, excerpt(set.Annotations[key]), err))
		} else {
			b = with
		}
	}
	return b
}

func (b *behaviours) read(key, value string) (err error) {
	switch key {
	case pruneAnnotation:
		b.prune, err = parseSwitch(value)
	case recreateAnnotation:
		b.recreate, err = parseSwitch(value)
	case handover.KeepSourcesAnnotation:
		_, err = parseSwitch(value)
	case resyncAnnotation:
		b.resync, err = parseInterval(value)
	case rolloutTimeoutAnnotation:
		b.rolloutTimeout, err = parseInterval(value)
	case afterAnnotation:
		b.after, err = parseNames(value)
	case rolloutAnnotation:
		b.wavePercent, err = parsePercent(value)
	case rolloutStateAnnotation:
		_, err = parseRollout(value)
	case handover.ReleasingAnnotation, handover.TetherPausedAnnotation:
	default:
		err = errors.New("the keys are tether/ and prune, resync, after, recreate, keep-sources, paused, rollout or rollout-timeout")
	}
	return err
}

func (b *behaviours) needReconcile() bool {
	return b.prune || b.recreate || b.resync > 0 || b.wavePercent > 0
}

func (b *behaviours) equal(other *behaviours) bool {
	return b.prune == other.prune && b.recreate == other.recreate && b.resync == other.resync && slices.Equal(b.after, other.after) &&
		b.wavePercent == other.wavePercent && b.rolloutTimeout == other.rolloutTimeout
}

func parseSwitch(value string) (bool, error) {
	on, err := strconv.ParseBool(value)
	if err != nil {
		return false, errors.New(`use "true" or "false"`)
	}
	return on, nil
}

func parseInterval(value string) (time.Duration, error) {
	interval, err := time.ParseDuration(value)
	if err != nil || interval < time.Second {
		return 0, errors.New("use a duration of 1s or more, such as 10m or 2h")
	}
	return interval, nil
}

func parseNames(value string) (names []string, err error) {
	for name := range strings.SplitSeq(value, ",") {
		if name = strings.TrimSpace(name); name == "" {
			continue
		} else if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return nil, errors.New("use names of sets in this namespace, separated by commas")
		}
		names = append(names, name)
	}
	if len(names) == 0 || len(names) > maxEntries {
		return nil, fmt.Errorf("name 1 to %d sets", maxEntries)
	}
	return names, nil
}

func parsePercent(value string) (int, error) {
	digits, isShare := strings.CutSuffix(value, "%")
	percent, err := strconv.Atoi(strings.TrimSpace(digits))
	if !isShare || err != nil || percent < 1 || percent > 100 {
		return 0, errors.New("use a whole share from 1% to 100%, with its % sign")
	}
	return percent, nil
}
