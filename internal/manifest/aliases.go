package manifest

import yamltree "go.yaml.in/yaml/v3"

// A size is what a YAML node comes to, once its aliases are expanded.
type size struct {
	nodes int
	// bytes is at least the length as JSON, and aliasBytes is the part of it that aliases add.
	bytes, aliasBytes int
}

// uncountable is past every limit. Counting stops there, so that nothing overflows.
const uncountable = 1 << 29

func (s size) plus(other size) size {
	return size{
		nodes:      min(s.nodes+other.nodes, uncountable),
		bytes:      min(s.bytes+other.bytes, uncountable),
		aliasBytes: min(s.aliasBytes+other.aliasBytes, uncountable),
	}
}

// anchorSizes measures aliases without expanding them, by remembering the size of each anchor.
type anchorSizes map[*yamltree.Node]size

func (a anchorSizes) sizeOf(node *yamltree.Node) size {
	if node.Kind == yamltree.AliasNode {
		anchor, known := a[node.Alias]
		if !known { // The alias is inside its own anchor.
			anchor = size{nodes: uncountable, bytes: uncountable}
		}
		anchor.aliasBytes = anchor.bytes
		return anchor
	}
	total := size{nodes: 1, bytes: jsonLength(node)}
	for _, child := range node.Content {
		total = total.plus(a.sizeOf(child))
	}
	if node.Anchor != "" {
		a[node] = total
	}
	return total
}

// jsonLength allows for escapes, which can make a scalar six times as long.
func jsonLength(node *yamltree.Node) int {
	length := len(`"",`) + len(node.Value)
	for _, r := range node.Value {
		switch {
		case r == '"' || r == '\\' || r == '\n':
			length++
		case r == '<' || r == '>' || r == '&' || unsafeInYAML(r) || node.Tag == "!!binary":
			length += len(`\u0000`) - 1
		}
	}
	return length
}
