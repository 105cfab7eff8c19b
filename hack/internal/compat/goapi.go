package compat

import (
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
)

// CompareGoAPI returns the changes that could stop an importer of the released module from compiling.
func CompareGoAPI(released, current *Module) []string {
	var breaks []string
	for _, change := range apidiff.ModuleChanges(released.importable(), current.importable()).Changes {
		if !change.Compatible {
			breaks = append(breaks, change.Message)
		}
	}
	slices.Sort(breaks)
	return breaks
}

// importable leaves out the packages that no other module can import.
func (m *Module) importable() *apidiff.Module {
	api := &apidiff.Module{Path: m.path}
	for _, pkg := range m.packages {
		isInternal := slices.Contains(strings.Split(pkg.PkgPath, "/"), "internal")
		if !isInternal && pkg.Name != "main" {
			api.Packages = append(api.Packages, pkg.Types)
		}
	}
	return api
}
