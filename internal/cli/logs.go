package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/format"
)

const tagUsage = "put the task's rank before each line"

const (
	tasksPerPage = 1000
	// tasksPerCall is about how many tasks can be listed in the time that asking for one takes.
	tasksPerCall = 50
)

// logView is one use of the logs command.
type logView struct {
	client *client.Client
	out    *output.Merger
	job    string
	// rank and attempt are nil unless they were asked for.
	rank, attempt *int32
	// alone is set if only one task's output is shown.
	alone bool
	// sparse holds the only ranks worth a look, in order, or is nil if all tasks are listed.
	sparse []int32
}

func (a *app) logsCommand() *cobra.Command {
	var follow, tag bool
	v := &logView{}
	cmd := &cobra.Command{
		Use:   "logs ID",
		Short: "Print a job's output",
		Long:  "Print the output of every task's latest attempt, and of a master's standby, in the order of their ranks.",
		Example: `  heddle logs 12 --follow --tag
  heddle logs 12 --rank 3 --attempt 1`,
		Args: exactly(aJobID),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			v.job, v.out = args[0], output.NewMerger(a.stdout, a.stderr, tag)
			var options []client.Option
			if follow {
				options = append(options, rideThrough(v.out))
			}
			if v.client, err = a.connect(options...); err != nil {
				return err
			}
			defer v.client.Close()
			return a.interrupts.unlessRepeated(func() error { return v.show(cmd.Context(), follow) })
		},
	}
	numberFlag(cmd, &v.rank, 0, "rank", "show only the task with this `RANK`")
	numberFlag(cmd, &v.attempt, 1, "attempt", "show attempt `N`, from 1, and not the latest")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on as output comes, until the job or the task has ended")
	cmd.Flags().BoolVar(&tag, "tag", false, tagUsage)
	return cmd
}

func (v *logView) show(ctx context.Context, follow bool) error {
	response, err := v.client.Job(ctx, &heddlev1.GetJobRequest{Id: v.job})
	if err != nil {
		return err
	}
	if response.Spec == nil {
		return fmt.Errorf("job %s is %s's; only they or an admin may read its logs", v.job, response.Job.GetUser())
	}
	v.alone = v.rank != nil || hasOneTask(response.Job)
	if count := int(format.TaskCount(response.Job)); v.rank == nil && count > tasksPerPage {
		if v.sparse, err = v.ranksWithOutput(ctx, count/tasksPerCall); err != nil {
			return err
		}
	}
	if follow && !client.Ended(response.Job.GetState()) {
		return v.follow(ctx)
	}
	return v.print(ctx, response.Job)
}

// ranksWithOutput returns the ranks that have output now, in order, or nil if they are more than limit.
func (v *logView) ranksWithOutput(ctx context.Context, limit int) ([]int32, error) {
	seen := map[int32]bool{}
	for update, err := range v.client.Watch(ctx, &heddlev1.WatchJobRequest{Id: v.job, Outputs: true}) {
		if err != nil {
			return nil, err
		}
		for _, attempt := range update.Outputs {
			seen[attempt.Rank] = true
		}
		if len(seen) > limit {
			return nil, nil
		}
		if update.Job != nil {
			break
		}
	}
	ranks := slices.AppendSeq([]int32{}, maps.Keys(seen))
	slices.Sort(ranks)
	return ranks, nil
}

// tasks yields those that may have something to show. An announced attempt need not be the latest, so its task is still asked for.
func (v *logView) tasks(ctx context.Context) iter.Seq2[*heddlev1.Task, error] {
	if v.sparse == nil {
		return v.client.Tasks(ctx, &heddlev1.ListTasksRequest{Job: v.job, Rank: v.rank})
	}
	return func(yield func(*heddlev1.Task, error) bool) {
		for _, rank := range v.sparse {
			if !yield(v.client.Task(ctx, v.job, rank)) {
				return
			}
		}
	}
}

// chosen returns the attempt of a task that is to be shown, or nil.
func (v *logView) chosen(task *heddlev1.Task) *heddlev1.Attempt {
	number := *cmp.Or(v.attempt, &task.Attempt)
	for _, attempt := range task.Attempts {
		if attempt.Attempt == number {
			return attempt
		}
	}
	return nil
}

// expired reports whether a task had the attempt that was asked for, and keeps it no longer.
func (v *logView) expired(task *heddlev1.Task) bool {
	n := len(task.Attempts)
	return v.attempt != nil && n > 0 && *v.attempt < task.Attempts[n-1].Attempt && v.chosen(task) == nil
}

func (v *logView) errExpired() error {
	return fmt.Errorf("attempt %d has expired, since a task keeps only its latest attempts; --output keeps a copy of every log", *v.attempt)
}

// present returns a task's attempts to print: the chosen one and, unless one was asked for, a standby that runs beside it.
func (v *logView) present(task *heddlev1.Task) []*heddlev1.Attempt {
	attempts := []*heddlev1.Attempt{v.chosen(task)}
	if v.attempt == nil {
		attempts = append(attempts, standbyOf(task))
	}
	return slices.DeleteFunc(attempts, func(a *heddlev1.Attempt) bool { return a == nil })
}

// print shows what there is now, one task after another.
func (v *logView) print(ctx context.Context, job *heddlev1.Job) error {
	var found, expired, printed bool
	var outcome error
	unreachable := map[string]bool{}
	for task, err := range v.tasks(ctx) {
		if err != nil {
			return err
		}
		expired = expired || v.expired(task)
		for _, attempt := range v.present(task) {
			if found = true; attempt.FinishedAt != nil && !attempt.HasOutput || unreachable[attempt.Node] {
				continue
			}
			some, err := v.printAttempt(ctx, task.Rank, attempt)
			printed = printed || some
			switch code := connect.CodeOf(err); {
			case err == nil:
			case code == connect.CodeUnavailable || code == connect.CodeFailedPrecondition || code == connect.CodeNotFound:
				v.out.Warn("cannot read the log of rank %d on node %s: %s", task.Rank, attempt.Node, format.Printable(err.Error()))
				unreachable[attempt.Node], outcome = code == connect.CodeUnavailable, exitCode(1)
			default:
				return err
			}
		}
	}
	switch {
	case !found && expired:
		return v.errExpired()
	case !found && v.attempt != nil && v.sparse != nil:
		return fmt.Errorf(`no task has output from attempt %d; "heddle tasks %s" shows each task's latest`, *v.attempt, v.job)
	case !found && v.attempt != nil:
		return fmt.Errorf(`there is no attempt %d; "heddle tasks %s" shows each task's latest`, *v.attempt, v.job)
	case expired:
		v.out.Note("some tasks are left out: %v", v.errExpired())
	case !printed && outcome == nil:
		v.out.Note("there is no output; %s", format.Outcome(job))
	}
	return outcome
}

func (v *logView) printAttempt(ctx context.Context, rank int32, attempt *heddlev1.Attempt) (printed bool, err error) {
	stream := v.out.Stream(attempt, v.alone && !attempt.Standby)
	for part, err := range v.client.Log(ctx, &heddlev1.ReadLogRequest{Job: v.job, Rank: rank, Attempt: attempt.Attempt}) {
		if err == nil {
			printed = printed || len(part.Chunks) > 0
			err = stream.Write(part)
		}
		if err != nil {
			return printed, cmp.Or(err, stream.Close())
		}
	}
	return printed, stream.Close()
}

// tooOld returns, for the ranks that have one, the last attempt that is too old to follow.
func (v *logView) tooOld(ctx context.Context) (map[int32]int32, error) {
	old, expired, kept := map[int32]int32{}, false, false
	for task, err := range v.tasks(ctx) {
		if err != nil {
			return nil, err
		}
		if v.attempt == nil && task.Attempt > 1 {
			old[task.Rank] = task.Attempt - 1
		}
		expired, kept = expired || v.expired(task), kept || !v.expired(task)
	}
	if expired && !kept {
		return nil, v.errExpired()
	}
	return old, nil
}

// follow shows the chosen attempts and, unless one was asked for, those that come after them.
func (v *logView) follow(ctx context.Context) error {
	old, err := v.tooOld(ctx)
	if err != nil {
		return err
	}
	// With a rank, each look at the task gives all of its attempts again. A standby's output can come before the old master's.
	added := map[int32]bool{}
	logs, ctx := output.Follow(ctx, v.client, v.out, v.job, v.alone)
	for update, err := range v.client.Watch(ctx, &heddlev1.WatchJobRequest{Id: v.job, Outputs: true}) {
		var attempts []*heddlev1.Attempt
		var over bool
		if err == nil {
			attempts, over, err = v.candidates(ctx, update)
		}
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		var wanted []*heddlev1.Attempt
		for _, attempt := range attempts {
			if attempt.HasOutput && attempt.Attempt > old[attempt.Rank] && !added[attempt.Attempt] && (v.attempt == nil || attempt.Attempt == *v.attempt) {
				wanted = append(wanted, attempt)
				if v.rank != nil {
					added[attempt.Attempt] = true
				}
			}
		}
		if logs.Add(wanted...); over {
			break
		}
	}
	complete, err := logs.Finish()
	if err == nil && !complete {
		return exitCode(1)
	}
	return err
}

// candidates returns the attempts that an update may have brought, and whether they are the last.
// One task can end long before its job, and only the task itself tells.
func (v *logView) candidates(ctx context.Context, update *heddlev1.WatchJobResponse) (attempts []*heddlev1.Attempt, over bool, err error) {
	if v.rank == nil {
		for _, attempt := range update.Outputs {
			attempt.HasOutput = true
		}
		return update.Outputs, false, nil
	}
	if update.Job == nil {
		return nil, false, nil
	}
	task, err := v.client.Task(ctx, v.job, *v.rank)
	if err != nil {
		return nil, false, err
	}
	return task.Attempts, client.Ended(task.State) || v.expired(task) || v.attempt != nil && v.chosen(task).GetFinishedAt() != nil, nil
}
