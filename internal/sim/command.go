package sim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/internal/progress"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
	"github.com/heddle-scheduler/heddle/internal/suggest"
)

// Command returns "heddle sim".
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "sim", Short: "Run the scheduler or the estimator over a trace, with no cluster"}
	cmd.Example = "  heddle sim replay log.swf.gz --policy easy\n  heddle sim pack --nodes nodes.csv --tasks tasks.csv\n  heddle sim lend usage.csv.gz"
	cmd.AddCommand(replayCommand(), packCommand(), lendCommand())
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return suggest.Unknown("command", args[0], []string{"replay", "pack", "lend"})
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	return cmd
}

type replayFlags struct {
	cpus                int64
	policy, queues, out string
	speed               float64
	json                bool
}

func replayCommand() *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay TRACE",
		Short: "Replay a job log in the Standard Workload Format",
		Example: `  heddle sim replay log.swf.gz
  heddle sim replay log.swf --cpus 128 --policy easy --out starts.csv`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give one trace, such as log.swf or log.swf.gz")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.Int64Var(&f.cpus, "cpus", 0, "the machine's size (default: MaxProcs in the trace's header)")
	flags.StringVar(&f.policy, "policy", "", "the `ORDER` in every queue: default, easy or fifo")
	flags.StringVar(&f.queues, "queues", "", "a queue `FILE`, whose rules name users by their numbers in the trace")
	flags.Float64Var(&f.speed, "speed", 1, "have jobs arrive this many times as fast")
	flags.StringVar(&f.out, "out", "", "write each job's start to this CSV `FILE`")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *replayFlags) run(cmd *cobra.Command, path string) error {
	replay, err := f.settings(cmd)
	if err != nil {
		return err
	}
	if err := checkOut(f.out, path, f.queues); err != nil {
		return err
	}
	trace, err := readInput(path, readTrace)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if replay.CPUs = cmp.Or(f.cpus, trace.CPUs); replay.CPUs == 0 {
		return fmt.Errorf("%s has no MaxProcs in its header; give the machine's size with --cpus", path)
	} else if replay.CPUs > resource.MaxCount {
		return fmt.Errorf("%s has %d CPUs in its header, and the limit is %d; give a smaller size with --cpus", path, replay.CPUs, resource.MaxCount)
	}
	for _, job := range trace.Jobs {
		job.Submit = time.Duration(float64(job.Submit) / f.speed)
		replay.Jobs = append(replay.Jobs, job)
	}
	line := progress.On(cmd.ErrOrStderr())
	replay.Progress = func(submitted int) { line.Show("%d of %d jobs", submitted, len(trace.Jobs)) }
	outcome, err := replay.Run(cmd.Context())
	if line.Clear(); err != nil {
		return err
	}
	summary := summarize(replay, trace.Skipped, outcome)
	if summary.Jobs == 0 {
		return noJobs(path, summary.Skipped)
	}
	if err := writeTable(f.out, []string{"job", "start_s"}, len(replay.Jobs), func(i int) []string { return startRow(replay.Jobs[i], outcome.Starts[i]) }); err != nil {
		return err
	}
	return printSummary(cmd, summary, f.json)
}

func printSummary(cmd *cobra.Command, summary fmt.Stringer, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(summary)
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), summary)
	return err
}

func (f *replayFlags) settings(cmd *cobra.Command) (replay Replay, err error) {
	replay.Policy, replay.Queues = sched.Policy(f.policy), queuefile.Default()
	switch policies := []string{string(sched.Fair), string(sched.Easy), string(sched.FIFO)}; {
	case f.policy != "" && !slices.Contains(policies, f.policy):
		return replay, fmt.Errorf("--policy: %w", suggest.Unknown("policy", f.policy, policies))
	case cmd.Flags().Changed("cpus") && (f.cpus < 1 || f.cpus > resource.MaxCount):
		return replay, fmt.Errorf("--cpus is %d; it must be from 1 to %d", f.cpus, resource.MaxCount)
	case f.speed >= 0.5 && f.speed <= 1000:
	default:
		return replay, fmt.Errorf("--speed is %v; it must be from 0.5 to 1000", f.speed)
	}
	if f.queues != "" {
		content, err := os.ReadFile(f.queues)
		if err != nil {
			return replay, fmt.Errorf("--queues: %w", err)
		}
		replay.Queues, err = queuefile.Parse(f.queues, content)
		return replay, err
	}
	return replay, nil
}

// checkOut compares files and not names, so that it sees through links.
func checkOut(out string, inputs ...string) error {
	written, outErr := os.Stat(out)
	for _, input := range inputs {
		if read, err := os.Stat(input); outErr == nil && err == nil && read.Mode().IsRegular() && os.SameFile(read, written) {
			return fmt.Errorf("--out %s would overwrite the input %s; name another file", out, input)
		}
	}
	return nil
}

func readTrace(r io.Reader) (*Trace, error) {
	trace, err := ReadSWF(r)
	if err == nil && len(trace.Jobs) == 0 {
		err = noJobs("it", trace.Skipped)
	}
	return trace, err
}

func noJobs(what string, skipped []Skipped) error {
	text := what + " has no job that can be replayed"
	for _, s := range skipped {
		text += "; skipped " + s.String()
	}
	return errors.New(text)
}
