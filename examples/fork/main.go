// Command fork is tether with one more worker. It is what cmd/tether/main.go
// looks like in a fork: see docs/forking.md.
package main

import (
	"github.com/tether/tether/controllers/machinedeployment"
	"github.com/tether/tether/controllers/machinepool"
	"github.com/tether/tether/controllers/ownership"
	"github.com/tether/tether/controllers/resourceset"
	"github.com/tether/tether/examples/fork/internal/identity"
	"github.com/tether/tether/internal/cli"
	"github.com/tether/tether/internal/worker"
)

var workers = []*worker.Definition{
	resourceset.Definition,
	machinedeployment.Definition,
	machinepool.Definition,
	ownership.Definition,
	identity.Definition,
}

// release can be set with -ldflags="-X main.release=VERSION".
var release string

func main() {
	cli.Main(release, workers)
}
