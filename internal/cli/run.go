package cli

import (
	"github.com/spf13/cobra"

	"github.com/tether/tether/internal/manager"
)

func newRunCommand(p program) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the controllers until SIGTERM",
		Long: `Run the controllers until SIGTERM.

By default tether runs beside the stock Cluster API manager, and manages only
the objects that were handed over with 'tether take'.`,
		Args: noArguments,
	}
	connection := addConnectionFlags(cmd, p)
	options := manager.NewOptions(p.workers, cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := options.Complete(); err != nil {
			return err
		}
		config, namespace, err := connection.load()
		if err != nil {
			return err
		}
		return manager.Run(cmd.Context(), options, manager.Config{Client: config, Namespace: namespace, Version: p.version})
	}
	return cmd
}
