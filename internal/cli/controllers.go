package cli

import (
	"slices"

	"github.com/tether/tether/internal/worker"
)

// controllers is set by Main.
var controllers []*worker.Definition

// portableControllers are those whose objects can change hands.
func portableControllers() []*worker.Definition {
	return slices.DeleteFunc(slices.Clone(controllers), func(c *worker.Definition) bool { return c.HandOver == nil })
}
