package compat

import (
	"fmt"
	"go/ast"
	"go/constant"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics maps the name of each metric that a process serves to its description.
type Metrics map[string]Metric

// A Metric describes one metric family.
type Metric struct {
	Type string
	// Labels maps the name of each label to the values that it has.
	Labels map[string][]string
}

// volatileLabels have values that depend on what a process happened to send, or on
// its Go version. Only their names are compared.
var volatileLabels = []string{"code", "method", "version"}

var tetherMetricName = regexp.MustCompile(`^tether_[a-z0-9_]+$`)

// ParseMetrics reads a page in Prometheus's text format.
func ParseMetrics(page string) (Metrics, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	if err != nil {
		return nil, err
	}
	metrics := Metrics{}
	for name, family := range families {
		labels := map[string][]string{}
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				if values := labels[label.GetName()]; !slices.Contains(values, label.GetValue()) {
					labels[label.GetName()] = append(values, label.GetValue())
				}
			}
		}
		metrics[name] = Metric{Type: strings.ToLower(family.GetType().String()), Labels: labels}
	}
	return metrics, nil
}

// MetricNames returns the names of tether's own metrics that appear in the source.
// A process serves a metric with labels only once it has a series, so a scrape
// must be held against this list to know that it is complete.
func (m *Module) MetricNames() []string {
	var names []string
	for _, pkg := range m.packages {
		for expression, info := range pkg.TypesInfo.Types {
			_, isLiteral := expression.(*ast.BasicLit)
			if !isLiteral || info.Value == nil || info.Value.Kind() != constant.String {
				continue
			}
			if text := constant.StringVal(info.Value); tetherMetricName.MatchString(text) {
				names = append(names, text)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// CompareMetrics returns the changes that could break a dashboard or an alert.
func CompareMetrics(released, current Metrics) []string {
	var breaks []string
	for _, name := range slices.Sorted(maps.Keys(released)) {
		before := released[name]
		after, found := current[name]
		if !found {
			breaks = append(breaks, name+": removed")
			continue
		}
		if after.Type != before.Type {
			breaks = append(breaks, fmt.Sprintf("%s: type changed from %s to %s", name, before.Type, after.Type))
		}
		for _, label := range slices.Sorted(maps.Keys(before.Labels)) {
			values, found := after.Labels[label]
			if !found {
				breaks = append(breaks, fmt.Sprintf("%s: label %s removed", name, label))
				continue
			}
			for _, value := range before.Labels[label] {
				if !slices.Contains(values, value) && !slices.Contains(volatileLabels, label) {
					breaks = append(breaks, fmt.Sprintf("%s: no series has %s=%q", name, label, value))
				}
			}
		}
	}
	return breaks
}
