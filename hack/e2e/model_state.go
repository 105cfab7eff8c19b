package e2e

import (
	"maps"
	"slices"
)

// A modelState is all that the user has asked for at one moment: the sets, their
// sources and the labels of one Cluster. Its methods say what the documentation
// derives from that alone. What also depends on the past is in model_record.go.
type modelState struct {
	// sets has the oldest first.
	sets    []modelSet
	sources map[string]modelSource
	// labels are the Cluster's.
	labels     map[string]bool
	tetherDown bool
}

type modelPause string

const (
	notPaused          modelPause = ""
	pausedByTether     modelPause = "tether/paused"
	pausedByClusterAPI modelPause = "cluster.x-k8s.io/paused"
)

type modelSet struct {
	name string
	// id tells a set from an earlier one of the same name.
	id int
	// selector is the one label that a Cluster needs.
	selector string
	sources  []string

	applyOnce, prune, resync bool
	// stock is set while the set is not handed over to tether.
	stock bool
	pause modelPause
	// deleting lasts while the set's manager is down, or the set is paused.
	deleting bool
}

type modelSource struct {
	objects modelManifests
	// broken means that the source does not parse. Once mended, it has these objects again.
	broken bool
}

// modelManifests has the fields of each object, by the object's name.
type modelManifests map[string]data

func (m modelManifests) clone() modelManifests {
	cloned := modelManifests{}
	for name, fields := range m {
		cloned[name] = maps.Clone(fields)
	}
	return cloned
}

func (m modelManifests) names() []string { return slices.Sorted(maps.Keys(m)) }

func (m modelManifests) equal(other modelManifests) bool { return maps.EqualFunc(m, other, maps.Equal) }

// A modelObject is the part of a workload object that the model speaks about.
type modelObject struct {
	fields data
	// inventory names the set whose inventory label the object has.
	inventory string
}

func (o modelObject) equal(other modelObject) bool {
	return o.inventory == other.inventory && maps.Equal(o.fields, other.fields)
}

func (s modelState) clone() modelState {
	s.sets = slices.Clone(s.sets)
	for i := range s.sets {
		s.sets[i].sources = slices.Clone(s.sets[i].sources)
	}
	s.labels = maps.Clone(s.labels)
	s.sources = maps.Clone(s.sources)
	for name, source := range s.sources {
		source.objects = source.objects.clone()
		s.sources[name] = source
	}
	return s
}

func (s modelState) setsWhere(wanted func(modelSet) bool) []modelSet {
	return slices.DeleteFunc(slices.Clone(s.sets), func(set modelSet) bool { return !wanted(set) })
}

// setNamed returns nil if there is no such set.
func (s modelState) setNamed(name string) *modelSet {
	i := slices.IndexFunc(s.sets, func(set modelSet) bool { return set.name == name })
	if i < 0 {
		return nil
	}
	return &s.sets[i]
}

// versionOf returns a set of another moment as it is at this one.
func (s modelState) versionOf(set modelSet) (modelSet, bool) {
	found := s.setNamed(set.name)
	if found == nil || found.id != set.id {
		return modelSet{}, false
	}
	return *found, true
}

func (s modelState) selects(set modelSet) bool { return s.labels[set.selector] && !set.deleting }

func (s modelState) selecting() []modelSet { return s.setsWhere(s.selects) }

// tetherRuns reports whether tether is at work on a set.
func (s modelState) tetherRuns(set modelSet) bool {
	return !s.tetherDown && !set.stock && set.pause == notPaused
}

func (s modelState) stockRuns(set modelSet) bool { return set.stock && set.pause == notPaused }

func (s modelState) isFaulty(set modelSet) bool {
	return slices.ContainsFunc(set.sources, func(name string) bool { return s.sources[name].broken })
}

func (s modelState) withoutBrokenSources() modelState {
	s = s.clone()
	maps.DeleteFunc(s.sources, func(_ string, source modelSource) bool { return source.broken })
	return s
}

// manifestsOf merges a set's sources. The later source wins.
func (s modelState) manifestsOf(set modelSet) modelManifests {
	merged := modelManifests{}
	for _, source := range set.sources {
		for name, fields := range s.sources[source].objects {
			if merged[name] == nil {
				merged[name] = data{}
			}
			maps.Copy(merged[name], fields)
		}
	}
	return merged
}

func (s modelState) lists(set modelSet, object string) bool {
	return slices.ContainsFunc(set.sources, func(name string) bool { return s.sources[name].objects[object] != nil })
}

// hasValue also counts a value that a later source of the set overrides.
func (s modelState) hasValue(set modelSet, object, field, value string) bool {
	return slices.ContainsFunc(set.sources, func(name string) bool { return s.sources[name].objects[object][field] == value })
}

// shippers returns the sets that select the cluster and list an object, whoever runs them.
func (s modelState) shippers(object string) []modelSet {
	return s.setsWhere(func(set modelSet) bool { return s.selects(set) && s.lists(set, object) })
}

// desired merges an object's manifests from all Reconcile sets that ship it. The
// oldest set wins. The fields are nil if there is no such set.
func (s modelState) desired(object string) modelObject {
	var merged modelObject
	for _, set := range slices.Backward(s.shippers(object)) {
		if set.applyOnce {
			continue
		}
		if merged.fields == nil {
			merged.fields = data{}
		}
		maps.Copy(merged.fields, s.manifestsOf(set)[object])
		if set.prune {
			merged.inventory = set.name
		}
	}
	return merged
}

// allowsPruning reports whether a set prunes, and it is known what every set ships.
func (s modelState) allowsPruning(set modelSet) bool {
	return set.prune && s.selects(set) && !slices.ContainsFunc(s.selecting(), s.isFaulty)
}
