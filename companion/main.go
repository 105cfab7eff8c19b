// Command companion runs beside "tether run --manage=all", in place of Cluster API's core
// manager. It has stock's webhooks, and those of stock's controllers that tether does not run.
// See docs/core-provider.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	"sigs.k8s.io/cluster-api/tether-companion/internal/options"
	ctrl "sigs.k8s.io/controller-runtime"
)

// release is set by the linker in "make dist" and "make image".
var release = "devel"

// exitError is tether's exit code for an error, too.
const exitError = 2

func main() {
	o, err := options.Parse(os.Args[1:])
	if err == nil {
		err = run(ctrl.SetupSignalHandler(), o)
	}
	klog.Flush()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "companion:", err)
		os.Exit(exitError)
	}
}

func run(ctx context.Context, o *options.Options) error {
	if err := o.StartLogging(); err != nil {
		return err
	}
	if o.SkipError != nil {
		klog.ErrorS(o.SkipError, "Leaving tether every controller that it can run, until the flag is corrected")
	}
	if o.ContentionProfiling {
		runtime.SetBlockProfileRate(1)
	}
	c, err := newCompanion(ctx, o)
	if err != nil {
		return err
	}
	if err := c.addControllers(ctx); err != nil {
		return err
	}
	if err := c.addWebhooks(); err != nil {
		return err
	}
	klog.InfoS("Starting", "version", release, "controllers", o.Controllers(), "leftToTether", o.LeftToTether())
	return c.manager.Start(ctx)
}
