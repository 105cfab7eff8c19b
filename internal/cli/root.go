// Package cli implements the commands of the tether binary.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/tether/tether/internal/worker"
)

const (
	exitFindings = 1
	exitError    = 2
)

// errFindings ends a command whose output has already said what is wrong.
var errFindings = errors.New("there are findings")

// Main runs the command line.
func Main(linkedRelease string, workers []*worker.Definition) {
	release = linkedRelease
	controllers = workers
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	var logging loggingFlags
	err := newRootCommand(&logging).ExecuteContext(ctx)
	klog.Flush()
	if errors.Is(err, errFindings) {
		os.Exit(exitFindings)
	} else if err != nil {
		if apierrors.IsForbidden(err) {
			err = fmt.Errorf("%w; grant that permission, or pass another --kubeconfig", err)
		}
		logging.fatal(strings.Join(strings.Fields(err.Error()), " "))
		os.Exit(exitError)
	}
}

func newRootCommand(logging *loggingFlags) *cobra.Command {
	root := &cobra.Command{
		Use:               "tether",
		Short:             "Run Cluster API's add-on and worker controllers for large fleets",
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(*cobra.Command, []string) error { return logging.apply() },
	}
	logging.addTo(root.PersistentFlags())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(newRunCommand(), newTakeCommand(), newReleaseCommand(), newStatusCommand(), newDiffCommand(),
		newCheckCommand(), newRepairCommand(), newTreeCommand(), newVersionCommand())
	return root
}

func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q; see '%s --help'", args[0], cmd.CommandPath())
	}
	return nil
}

// addDryRunFlag also takes the values that kubectl's has.
func addDryRunFlag(cmd *cobra.Command, dryRun *bool) {
	cmd.Flags().BoolFunc("dry-run", "say what would happen, and write nothing", func(value string) error {
		if *dryRun = value == "true" || value == "client"; *dryRun || value == "false" || value == "none" {
			return nil
		}
		return errors.New("give it no value, or client")
	})
}
