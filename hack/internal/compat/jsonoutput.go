package compat

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/types"
	"maps"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/tools/go/types/typeutil"
)

// A JSONDocument is the shape of something that a command prints as JSON. It maps
// the path of each field, such as ".sets[].name", to its description.
type JSONDocument map[string]JSONField

// A JSONField describes one field of a JSONDocument.
type JSONField struct {
	// Type is "object", "array", "string", "number" or "boolean". For a type that
	// encodes itself, such as a timestamp, it is the name of the Go type.
	Type string
	// Optional is set if the field is left out when it is empty.
	Optional bool
}

// CompareJSON returns the released fields that are gone, have another type, or
// may now be left out. Documents have no names, so each released one is compared
// with the current one that is most like it.
func CompareJSON(released, current []JSONDocument) []string {
	var breaks []string
	for _, document := range released {
		fewest := compareDocuments(document, nil)
		for _, candidate := range current {
			if found := compareDocuments(document, candidate); len(found) <= len(fewest) {
				fewest = found
			}
		}
		breaks = append(breaks, fewest...)
	}
	return breaks
}

func compareDocuments(released, current JSONDocument) []string {
	var breaks []string
	for _, path := range slices.Sorted(maps.Keys(released)) {
		before := released[path]
		after, found := current[path]
		switch {
		case !found:
			breaks = append(breaks, fmt.Sprintf("JSON field %s: removed", path))
		case after.Type != before.Type:
			breaks = append(breaks, fmt.Sprintf("JSON field %s: type changed from %s to %s", path, before.Type, after.Type))
		case after.Optional && !before.Optional:
			breaks = append(breaks, fmt.Sprintf("JSON field %s: now left out when empty", path))
		}
	}
	return breaks
}

// JSONDocuments returns the shape of each value that the module gives to a json.Encoder
// or to json.MarshalIndent, directly or through functions that pass a parameter on.
// It reads the source, because a run would show only the fields that were set.
func (m *Module) JSONDocuments() []JSONDocument {
	calls := m.calls()
	var documents []JSONDocument
	// Each entry is a parameter whose argument is encoded.
	encoded := []parameter{{function: "(*encoding/json.Encoder).Encode", index: 0}, {function: "encoding/json.MarshalIndent", index: 0}}
	for i := 0; i < len(encoded); i++ {
		for _, call := range calls[encoded[i].function] {
			argument := call.arguments[encoded[i].index]
			passedOn, isParameter := call.asGenericParameter(argument)
			if !isParameter {
				document := JSONDocument{}
				document.addFieldsOf("", call.info.TypeOf(argument), nil)
				documents = append(documents, document)
			} else if !slices.Contains(encoded, passedOn) {
				encoded = append(encoded, passedOn)
			}
		}
	}
	return documents
}

// A parameter is given by the full name of its function, and its position.
type parameter struct {
	function string
	index    int
}

// A call is one place where a function is called.
type call struct {
	caller    *types.Func
	arguments []ast.Expr
	info      *types.Info
}

// calls returns the calls in the module's functions, by the full name of the function that is called.
func (m *Module) calls() map[string][]call {
	calls := map[string][]call{}
	for _, pkg := range m.packages {
		for _, file := range pkg.Syntax {
			for _, declaration := range file.Decls {
				function, isFunction := declaration.(*ast.FuncDecl)
				if !isFunction {
					continue
				}
				caller := pkg.TypesInfo.Defs[function.Name].(*types.Func)
				for node := range ast.Preorder(function) {
					expression, isCall := node.(*ast.CallExpr)
					if !isCall {
						continue
					}
					if callee := typeutil.StaticCallee(pkg.TypesInfo, expression); callee != nil {
						name := callee.Origin().FullName()
						calls[name] = append(calls[name], call{caller: caller, arguments: expression.Args, info: pkg.TypesInfo})
					}
				}
			}
		}
	}
	return calls
}

// asGenericParameter reports whether an argument is one of the caller's own
// parameters, of a type that only the caller's callers know.
func (c call) asGenericParameter(argument ast.Expr) (parameter, bool) {
	name, isName := argument.(*ast.Ident)
	if !isName || !types.IsInterface(c.info.TypeOf(argument)) {
		return parameter{}, false
	}
	parameters := c.caller.Signature().Params()
	for i := range parameters.Len() {
		if parameters.At(i) == c.info.Uses[name] {
			return parameter{function: c.caller.FullName(), index: i}, true
		}
	}
	return parameter{}, false
}

// addFieldsOf records everything below path, where the value has the type t.
// enclosing holds the types on the way there, so that a recursive type ends.
func (d JSONDocument) addFieldsOf(path string, t types.Type, enclosing []types.Type) {
	if encodesItself(t) || slices.Contains(enclosing, t) {
		return
	}
	enclosing = append(enclosing, t)
	add := func(path string, t types.Type, optional bool) {
		d[path] = JSONField{Type: jsonType(t), Optional: optional}
		d.addFieldsOf(path, t, enclosing)
	}
	switch t := t.Underlying().(type) {
	case *types.Pointer:
		d.addFieldsOf(path, t.Elem(), enclosing)
	case *types.Slice:
		add(path+"[]", t.Elem(), false)
	case *types.Map:
		add(path+".*", t.Elem(), false)
	case *types.Struct:
		for i := range t.NumFields() {
			field := t.Field(i)
			name, options, _ := strings.Cut(reflect.StructTag(t.Tag(i)).Get("json"), ",")
			switch {
			case name == "-":
			case name == "" && field.Embedded():
				d.addFieldsOf(path, field.Type(), enclosing)
			case field.Exported():
				optional := strings.Contains(options, "omitempty") || strings.Contains(options, "omitzero")
				add(path+"."+cmp.Or(name, field.Name()), field.Type(), optional)
			}
		}
	}
}

func jsonType(t types.Type) string {
	if pointer, isPointer := t.Underlying().(*types.Pointer); isPointer {
		return jsonType(pointer.Elem())
	}
	if encodesItself(t) {
		return types.Unalias(t).String()
	}
	switch t := t.Underlying().(type) {
	case *types.Struct, *types.Map:
		return "object"
	case *types.Slice:
		return "array"
	case *types.Basic:
		if t.Info()&types.IsNumeric != 0 {
			return "number"
		}
		if t.Info()&types.IsBoolean != 0 {
			return "boolean"
		}
	}
	return t.Underlying().String()
}

func encodesItself(t types.Type) bool {
	for _, name := range []string{"MarshalJSON", "MarshalText"} {
		if method, _, _ := types.LookupFieldOrMethod(t, true, nil, name); method != nil {
			return true
		}
	}
	return false
}
