package desired

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/controllers/resourceset/internal/problem"
	"github.com/tether/tether/controllers/resourceset/internal/rollout"
	"github.com/tether/tether/controllers/resourceset/internal/values"
	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

// The annotations by which a set opts in: see docs/add-on-behaviours.md.
const (
	PruneAnnotation              = handover.Prefix + "prune"
	InventoryNamespaceAnnotation = handover.Prefix + "inventory-namespace"
	ResyncAnnotation             = handover.Prefix + "resync"
	AfterAnnotation              = handover.Prefix + "after"
	RecreateAnnotation           = handover.Prefix + "recreate"
	RolloutAnnotation            = handover.Prefix + "rollout"
	RolloutTimeoutAnnotation     = handover.Prefix + "rollout-timeout"
	RolloutStagesAnnotation      = handover.Prefix + "rollout-stages"
	RolloutSoakAnnotation        = handover.Prefix + "rollout-soak"
	UninstallAnnotation          = handover.Prefix + "uninstall"
	UninstallSkipAnnotation      = handover.Prefix + "uninstall-skip"
	SubstituteAnnotation         = handover.Prefix + "substitute"
	ValuesFromAnnotation         = handover.Prefix + "values-from"
	NamespaceAnnotation          = handover.Prefix + "namespace"
	NamespaceSelectorAnnotation  = handover.Prefix + "namespace-selector"
)

const (
	// defaultRolloutTimeout is also a Deployment's default deadline for progress.
	defaultRolloutTimeout = 10 * time.Minute
	// maxNames is how many sets one cluster can have.
	maxNames = 100
	// maxEntryName is the CRD's limit on a set's name in a binding.
	maxEntryName = 253
)

// Options are what a set has opted in to. A bad annotation leaves its field at the default.
type Options struct {
	Prune bool
	// InventoryNamespace is where a pruning set keeps its inventory in each workload cluster.
	InventoryNamespace string
	Uninstall          bool
	// UninstallSkip names the Clusters on which the set gives up uninstalling.
	UninstallSkip []string
	Recreate      bool
	Resync        time.Duration
	// After has names from the set's namespace: see [NameIn].
	After []string
	// NamespaceSelector is nil for a set that serves only its own namespace.
	NamespaceSelector labels.Selector
	Waves             rollout.Policy
	// BadWaves is set if an annotation of Waves has a bad value. No wave starts until it is mended.
	BadWaves       bool
	RolloutTimeout time.Duration
	Rendering      Rendering
	// Ignored names the annotations whose values are not used, and says why and what follows.
	Ignored []string
	// Invalid is Ignored for the annotations of Rendering, whose bad value stops the whole set.
	// Going on without one would send other objects to every cluster, and prune the real ones.
	Invalid []string
}

// Rendering is what shapes a set's objects, besides its sources. It is stored data: see docs/stored-data.md.
type Rendering struct {
	Substitute bool   `json:"substitute,omitempty"`
	ValuesFrom string `json:"valuesFrom,omitempty"`
	// Namespace is for the objects that name none.
	Namespace string `json:"namespace,omitempty"`
}

var renderingAnnotations = []string{SubstituteAnnotation, ValuesFromAnnotation, NamespaceAnnotation}

// prerequisites has the annotations that have no effect without another.
var prerequisites = []struct {
	key, needs string
	isMet      func(*Options) bool
	clear      func(*Options)
}{
	{
		key: UninstallAnnotation, needs: PruneAnnotation + `: "true"`,
		isMet: func(o *Options) bool { return !o.Uninstall || o.Prune },
		clear: func(o *Options) { o.Uninstall = false },
	},
	{
		key: RolloutSoakAnnotation, needs: RolloutStagesAnnotation,
		isMet: func(o *Options) bool { return !o.Waves.Soaks() || len(o.Waves.Stages) > 0 || o.BadWaves },
		clear: func(o *Options) { o.Waves.Soak, o.Waves.Manual = 0, false },
	},
}

// OptionsOf reads a set's annotations.
func OptionsOf(set *addonsv1.ClusterResourceSet) Options {
	options := Options{InventoryNamespace: metav1.NamespaceSystem, RolloutTimeout: defaultRolloutTimeout}
	for _, key := range slices.Sorted(maps.Keys(set.Annotations)) {
		if !isTethers(key) {
			continue
		}
		value := set.Annotations[key]
		candidate := options
		err := candidate.read(key, strings.TrimSpace(value))
		if err == nil && candidate.needReconcile() && !Reconciles(set) {
			err = errors.New("it needs the strategy Reconcile")
		}
		if err == nil && key == NamespaceSelectorAnnotation && len(kube.KeyOf(set).String()) > maxEntryName {
			err = fmt.Errorf("a binding has room for %d characters of the set's namespace and name; shorten the name", maxEntryName-1)
		}
		switch {
		case err == nil:
			options = candidate
		case slices.Contains(renderingAnnotations, intendedKey(key)):
			options.Invalid = append(options.Invalid, fmt.Sprintf("nothing is sent, because %s=%q is not valid: %v", key, problem.Excerpt(value), err))
		case guardsEdits(set, intendedKey(key)):
			options.BadWaves = true
			options.Ignored = append(options.Ignored, fmt.Sprintf("%s=%q is not valid, so edits wait: %v", key, problem.Excerpt(value), err))
		default:
			options.Ignored = append(options.Ignored, fmt.Sprintf("%s=%q has no effect: %v", key, problem.Excerpt(value), err))
		}
	}
	if options.Rendering.ValuesFrom != "" && !options.Rendering.Substitute && len(options.Invalid) == 0 {
		options.Invalid = append(options.Invalid, fmt.Sprintf(`nothing is sent, because %s needs %s: "true"`, ValuesFromAnnotation, SubstituteAnnotation))
	}
	for _, p := range prerequisites {
		if !p.isMet(&options) {
			p.clear(&options)
			options.Ignored = append(options.Ignored, fmt.Sprintf("%s has no effect: it needs %s", p.key, p.needs))
		}
	}
	return options
}

// guardsEdits reports whether ignoring an annotation could release an edit that a rollout holds back.
func guardsEdits(set *addonsv1.ClusterResourceSet, key string) bool {
	has := func(key string) bool { return Reconciles(set) && asksFor(set, key) }
	switch key {
	case RolloutStagesAnnotation, RolloutSoakAnnotation:
		return has(RolloutStagesAnnotation)
	case RolloutAnnotation:
		return has(RolloutStagesAnnotation) || has(rollout.StateAnnotation)
	}
	return false
}

// AsksForWaves is true even if the annotation's value is bad, or its key is misspelt.
func AsksForWaves(set *addonsv1.ClusterResourceSet) bool {
	return Reconciles(set) && (asksFor(set, RolloutAnnotation) || asksFor(set, RolloutStagesAnnotation))
}

// Reconciles is false for an empty strategy too, which only a webhook defaults.
func Reconciles(set *addonsv1.ClusterResourceSet) bool {
	return set.Spec.Strategy == string(addonsv1.ClusterResourceSetStrategyReconcile)
}

func (o *Options) read(key, value string) (err error) {
	switch key {
	case PruneAnnotation:
		o.Prune, err = parseBool(value)
	case InventoryNamespaceAnnotation:
		o.InventoryNamespace, err = parseNamespace(value)
	case UninstallAnnotation:
		o.Uninstall, err = parseBool(value)
	case UninstallSkipAnnotation:
		o.UninstallSkip, err = parseNames(value, "Clusters")
	case RecreateAnnotation:
		o.Recreate, err = parseBool(value)
	case handover.KeepSourcesAnnotation:
		_, err = parseBool(value)
	case ResyncAnnotation:
		o.Resync, err = parseInterval(value)
	case RolloutTimeoutAnnotation:
		o.RolloutTimeout, err = parseInterval(value)
	case AfterAnnotation:
		o.After, err = parseNames(value, "sets")
	case RolloutAnnotation:
		o.Waves.Percent, o.Waves.Count, err = parseWaveSize(value)
	case RolloutStagesAnnotation:
		o.Waves.Stages, err = parseStages(value)
	case RolloutSoakAnnotation:
		o.Waves.Soak, o.Waves.Manual, err = parseSoak(value)
	case SubstituteAnnotation:
		o.Rendering.Substitute, err = parseBool(value)
	case ValuesFromAnnotation:
		o.Rendering.ValuesFrom, err = value, values.CheckFrom(value)
	case NamespaceAnnotation:
		o.Rendering.Namespace, err = parseNamespace(value)
	case NamespaceSelectorAnnotation:
		o.NamespaceSelector, err = parseSelector(value)
	case rollout.StateAnnotation:
		_, err = rollout.Parse(value)
	default:
		err = checkOtherKey(key)
	}
	return err
}

func checkOtherKey(key string) error {
	if slices.Contains(stateKeys, key) {
		return nil
	}
	if intended := intendedKey(key); intended != key {
		return fmt.Errorf("there is no such key; did you mean %s?", intended)
	}
	return errors.New("the keys are tether/ and paused, " + strings.ReplaceAll(strings.Join(OptionKeys, ", "), handover.Prefix, ""))
}

func (o *Options) needReconcile() bool {
	return o.Prune || o.Recreate || o.Resync > 0 || o.Waves.HasWaves()
}
