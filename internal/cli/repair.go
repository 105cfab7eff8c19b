package cli

import (
	"bufio"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tether/tether/controllers/ownership"
	"github.com/tether/tether/internal/guard"
)

type repairOptions struct {
	scope                      scopeFlags
	yes, dryRun, includePaused bool
}

func newRepairCommand() *cobra.Command {
	o := &repairOptions{}
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Mend the owner references that 'tether check' reports",
		Long: `Mend the owner references that 'tether check' reports.

This shows its plan and asks first. It changes only owner references and
finalizers, leaves what is ambiguous, and never deletes anything. It exits
with 1 if any finding is left.`,
		Example: `  tether repair -n fleet --dry-run
  tether repair -A --include-paused --yes`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	o.scope.addAllNamespacesTo(cmd)
	addDryRunFlag(cmd, &o.dryRun)
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&o.includePaused, "include-paused", false, "also mend paused Clusters and objects, as is safest after a restore")
	return cmd
}

func (o *repairOptions) run(cmd *cobra.Command) error {
	survey, namespace, err := o.scope.survey(cmd.Context(), nil)
	if err != nil {
		return err
	} else if len(survey.Findings) == 0 {
		cmd.PrintErrln(summarize(survey, namespace))
		return nil
	}
	plan := slices.DeleteFunc(slices.Clone(survey.Findings), func(f ownership.Finding) bool { return !f.Repairable })
	repairable := len(plan)
	plan = slices.DeleteFunc(plan, func(f ownership.Finding) bool { return f.Paused && !o.includePaused })
	if err := printFindings(cmd.OutOrStdout(), plan); err != nil {
		return err
	}
	if paused := repairable - len(plan); paused > 0 {
		cmd.PrintErrf("%d findings are left because they are paused; --include-paused mends them.\n", paused)
	}
	if others := len(survey.Findings) - repairable; others > 0 {
		cmd.PrintErrf("%d findings cannot be mended; 'tether check' shows them.\n", others)
	}
	if len(plan) == 0 || o.dryRun {
		cmd.PrintErrln("Nothing was written.")
		return errFindings
	}
	if err := o.ask(cmd, len(plan)); err != nil {
		return err
	}
	if mended, err := carryOut(cmd, survey, plan); err != nil || mended == len(survey.Findings) {
		return err
	}
	return errFindings
}

func (o *repairOptions) ask(cmd *cobra.Command, count int) error {
	if o.yes {
		return nil
	}
	cmd.PrintErrf("Mend these %d findings? [y/N] ", count)
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		answers <- answer
	}()
	select {
	case <-cmd.Context().Done():
	case answer := <-answers:
		if answer == "" {
			cmd.PrintErrln()
			return errors.New("there is no answer on standard input; pass --yes or --dry-run")
		} else if slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))) {
			return nil
		}
	}
	cmd.PrintErrln("Nothing was written.")
	return errFindings
}

// carryOut goes on past a failure, and returns the first.
func carryOut(cmd *cobra.Command, survey *ownership.Survey, plan []ownership.Finding) (mended int, firstErr error) {
	var overtaken, failed int
	shown := &progress{to: cmd.ErrOrStderr(), total: len(plan)}
	survey.Repair(cmd.Context(), plan, func(findings []ownership.Finding, err error) {
		switch {
		case err == nil:
			mended += len(findings)
		case guard.Raced(err):
			overtaken += len(findings)
		default:
			if failed += len(findings); firstErr == nil {
				firstErr = err
			}
		}
		shown.advance(len(findings))
	})
	cmd.PrintErrf("Mended %d of %d.\n", mended, len(plan))
	if overtaken > 0 {
		cmd.PrintErrf("%d were skipped because the object or its owner changed meanwhile; run this again.\n", overtaken)
	}
	if firstErr != nil {
		return mended, fmt.Errorf("%d failed, the first with: %w", failed, firstErr)
	}
	return mended, nil
}
