// Package compat finds what a released tether offered and today's does not:
// exported Go API, JSON output fields, commands and flags, and metrics.
//
// Nothing is listed by hand. Each check reads the same facts from both versions'
// source or binary, and returns one sentence for each incompatible change.
// Additions are always compatible.
package compat

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/tools/go/packages"
)

// A Module is the type-checked source of a Go module, without its tests.
type Module struct {
	path     string
	packages []*packages.Package
}

// LoadModule reads the module whose go.mod is in dir.
func LoadModule(ctx context.Context, dir string) (*Module, error) {
	const mode = packages.NeedName | packages.NeedModule | packages.NeedImports | packages.NeedTypes | packages.NeedSyntax | packages.NeedTypesInfo
	loaded, err := packages.Load(&packages.Config{Context: ctx, Dir: dir, Mode: mode}, "./...")
	if err != nil {
		return nil, fmt.Errorf("loading the module in %s: %w", dir, err)
	}
	if len(loaded) == 0 {
		return nil, fmt.Errorf("there are no Go packages in %s", dir)
	}
	var problems []error
	for _, pkg := range loaded {
		for _, problem := range pkg.Errors {
			problems = append(problems, problem)
		}
	}
	if len(problems) > 0 {
		return nil, fmt.Errorf("the module in %s does not compile: %w", dir, errors.Join(problems...))
	}
	return &Module{path: loaded[0].Module.Path, packages: loaded}, nil
}
