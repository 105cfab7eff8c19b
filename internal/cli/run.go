package cli

import (
	"github.com/spf13/cobra"

	"github.com/tether/tether/internal/manager"
)

func newRunCommand() *cobra.Command {
	var connection connectionFlags
	var o *manager.Options
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the controllers until SIGTERM",
		Long: `Run the controllers until SIGTERM.

By default tether runs beside the stock Cluster API manager, and manages only
the objects that were handed over with 'tether take'.`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.Complete(); err != nil {
				return err
			}
			config, namespace, err := connection.load()
			if err != nil {
				return err
			}
			return o.Run(cmd.Context(), config, namespace)
		},
	}
	connection.addTo(cmd)
	o = manager.NewOptions(version(), controllers, cmd.Flags())
	return cmd
}
