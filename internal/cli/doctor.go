package cli

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/cli/table"
	"github.com/heddle-scheduler/heddle/internal/doctor"
)

func (a *app) doctorCommand() *cobra.Command {
	var options doctor.Options
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine and your cluster, and say what to do",
		Long: `Check cgroups, GPUs, containers, the clock and ports as an agent or a manager would find them here, and then your
cluster's managers, certificates and nodes. It changes nothing, and exits with 1 if it finds a problem.`,
		Example: `  heddle doctor
  sudo heddle doctor --join-file join-token     # before this machine joins`,
		Args: exactly(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.Config = a.configPath
			findings := doctor.Examine(cmd.Context(), options)
			if err := cmp.Or(cmd.Context().Err(), a.printFindings(findings)); err != nil {
				return err
			}
			if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Problem }) {
				return exitCode(1)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&options.JoinFile, "join-file", "", "also check the join token in this `FILE`, and the way to its managers")
	cmd.Flags().StringVar(&options.Listen, "listen", "127.0.0.1:7420", "the `ADDRESS` on which a manager here would serve")
	return a.withJSON(cmd)
}

func (a *app) printFindings(findings []doctor.Finding) error {
	if a.json {
		return a.printJSON(findings)
	}
	t := table.New(a.stdout, output.ScreenOf(a.stdout))
	t.Header("CHECK", "STATE", "MESSAGE")
	for _, f := range findings {
		if t.Row(f.Check, string(f.Status), f.Message); f.Advice != "" {
			t.Row(table.Blank, table.Blank, "-> "+f.Advice)
		}
	}
	return t.Flush()
}
