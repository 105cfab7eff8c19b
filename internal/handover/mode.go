package handover

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Mode says who manages an object that has no cluster.x-k8s.io/paused annotation.
// It may also carry a watch filter, so compare it through its methods.
type Mode string

// The values of the --manage flag.
const (
	OnlyHandedOver Mode = "handed-over"
	All            Mode = "all"
)

// ParseMode checks the value of the --manage flag.
func ParseMode(value string) (Mode, error) {
	mode := Mode(value)
	if mode != OnlyHandedOver && mode != All {
		return "", fmt.Errorf("--manage is %q; use %q or %q", value, OnlyHandedOver, All)
	}
	return mode, nil
}

// filterSeparator is in no label value. Mode is a string in the released API, so it cannot be a struct.
const filterSeparator = " watch-filter="

// WithWatchFilter limits a Mode to the objects whose label cluster.x-k8s.io/watch-filter has a value, unless that is empty.
func (m Mode) WithWatchFilter(value string) Mode {
	if value == "" {
		return m.Unfiltered()
	}
	return m.Unfiltered() + Mode(filterSeparator+value)
}

// Unfiltered is OnlyHandedOver or All.
func (m Mode) Unfiltered() Mode {
	mode, _, _ := strings.Cut(string(m), filterSeparator)
	return Mode(mode)
}

// ManagesAll reports whether objects are tether's without a hand-over.
func (m Mode) ManagesAll() bool { return m.Unfiltered() == All }

// FiltersOut reports whether an object lacks the label that the watch filter asks for.
func (m Mode) FiltersOut(obj metav1.Object) bool {
	_, value, isFiltered := strings.Cut(string(m), filterSeparator)
	return isFiltered && obj.GetLabels()[clusterv1.WatchLabel] != value
}
