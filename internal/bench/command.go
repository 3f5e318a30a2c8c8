package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/internal/progress"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/suggest"
)

const workloads = `
Tasks of one size just fill an empty cluster, and the time runs from the first
ask to the last placement. With --mixed, jobs of 100 shapes come and go on a
cluster that is 90% full and has a backlog, and the exits are timed too.
Every placement is checked, and rounds repeat until --time has been timed.`

// Command returns `heddle bench`.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure placements a second, the cost of a barrier, or a manager's memory",
		Example: `  heddle bench core --nodes 50000 --mixed
  heddle bench cluster --nodes 1000`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return suggest.Unknown("benchmark", args[0], []string{"core", "cluster", "barrier", "scale", "history", "router"})
			}
			return cmd.Help()
		},
	}
	cmd.AddCommand(coreCommand(), clusterCommand(), barrierCommand(), scaleCommand(), historyCommand(), routerCommand())
	return cmd
}

func coreCommand() *cobra.Command {
	return measure(&cobra.Command{
		Use:   "core",
		Short: "Measure the scheduler alone, in memory",
		Long:  "Measure the scheduler alone, in memory.\n" + workloads,
		Example: `  heddle bench core --nodes 5000 --jobs 20 --queues 2 --tasks 10000
  heddle bench core --nodes 50000 --jobs 1000 --queues 10 --mixed --json`,
	}, &Options{}, openCore)
}

func clusterCommand() *cobra.Command {
	o := &Options{}
	cmd := measure(&cobra.Command{
		Use:   "cluster",
		Short: "Measure a real manager, with simulated agents",
		Long: `Measure a real manager, with etcd and TLS, in a temporary folder under $TMPDIR
or /var/tmp. Each node is a simulated agent with its own certificate and
connection. Each job is an array in which every task is a group, and so an ask,
of its own. A task counts as placed when its agent receives the launch.
The manager exports spans as a daemon does, if the OTEL_* variables say where.
` + workloads,
		Example: `  heddle bench cluster --nodes 5000 --jobs 20 --queues 2 --tasks 10000
  heddle bench cluster --nodes 1000 --counted --json`,
	}, o, openCluster)
	cmd.Flags().BoolVar(&o.JobPerTask, "job-per-task", false, "submit each task that is not in a gang as a job of its own")
	cmd.Flags().IntVar(&o.Batch, "batch", 500, "submit up to `N` jobs in one call")
	return cmd
}

// measure gives a benchmark's command its flags and its body.
func measure(cmd *cobra.Command, o *Options, open opener) *cobra.Command {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVar(&o.Nodes, "nodes", 5000, "`N` nodes")
	flags.IntVar(&o.Jobs, "jobs", 20, "`J` jobs; with --mixed, those in the backlog")
	flags.IntVar(&o.Queues, "queues", 2, "`Q` queues, over which the jobs are spread")
	flags.IntVar(&o.Tasks, "tasks", 10000, "`T` tasks in all jobs together; with --mixed, the placements of a round")
	flags.BoolVar(&o.Mixed, "mixed", false, "many shapes, gangs, labels, time limits and exits, on a cluster that is 90% full")
	flags.BoolVar(&o.Counted, "counted", false, "ask once for all of a job's tasks, rather than once for each")
	flags.Uint64Var(&o.Seed, "seed", 1, "the `NUMBER` from which --mixed draws its jobs")
	o.Time = 2 * time.Second
	flags.Func("time", "repeat until this `TIME` of work has been timed (default 2s)", func(text string) (err error) {
		o.Time, err = resource.ParseDuration(text)
		return err
	})
	flags.StringVar(&o.Profile, "profile", "", "write a CPU profile of the rounds to `FILE`, for \"go tool pprof\"")
	return report(cmd, func(ctx context.Context, progress func(string, ...any)) (fmt.Stringer, error) {
		o.Progress = progress
		return run(ctx, *o, open)
	})
}

// report gives a command the body that runs a benchmark and prints its result.
func report(cmd *cobra.Command, benchmark func(ctx context.Context, progress func(string, ...any)) (fmt.Stringer, error)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("unexpected argument %q; `%s` takes only flags", args[0], cmd.CommandPath())
		}
		line := progress.On(cmd.ErrOrStderr())
		result, err := benchmark(cmd.Context(), line.Show)
		if line.Clear(); err != nil {
			return err
		}
		if *asJSON {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(result)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), result)
		return err
	}
	return cmd
}
