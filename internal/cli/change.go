package cli

import (
	"context"
	"errors"
	"fmt"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/jobfile"
)

func (a *app) cancelCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "cancel ID...",
		Short:   "Stop jobs: TERM, their grace period, then KILL",
		Example: "  heddle cancel 12 13",
		Args:    jobIDs,
		RunE: a.eachJob((*client.Client).Cancel, func(job *heddlev1.Job) {
			if job.State == client.StateSucceeded || job.State == client.StateFailed {
				a.note("job %s had already %s", job.Id, job.State)
			}
		}),
	})
}

func (a *app) holdCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "hold ID...",
		Short:   "Keep jobs from starting more tasks; what runs goes on",
		Example: "  heddle hold 12 13",
		Args:    jobIDs,
		RunE: a.eachJob((*client.Client).Hold, func(job *heddlev1.Job) {
			a.noteEnded(job)
			if job.GetCounts().GetRunning() > 0 {
				a.note(`job %s is held, but what already runs goes on; "heddle cancel %[1]s" stops it`, job.Id)
			}
		}),
	})
}

func (a *app) releaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "release ID...",
		Short:   "Let held jobs start tasks again",
		Example: "  heddle release 12 13\n  heddle release --restored",
	}
	restored := cmd.Flags().Bool("restored", false, "end the hold that a restore has put on every job; what they did after the backup runs again")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *restored {
			return exactly()(cmd, args)
		}
		return jobIDs(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		if *restored {
			if err := a.connected(func(ctx context.Context, c *client.Client, _ []string) (err error) {
				ids, err = a.restoredJobs(ctx, c)
				return err
			})(cmd, nil); err != nil {
				return err
			}
			a.note("releasing %s", format.Count(len(ids), "job"))
			return a.eachJob((*client.Client).ReleaseRestored, a.noteStillHeld)(cmd, ids)
		}
		return a.eachJob((*client.Client).Release, a.noteEnded)(cmd, ids)
	}
	return a.withJSON(cmd)
}

func (a *app) restoredJobs(ctx context.Context, c *client.Client) (ids []string, _ error) {
	missing := &gaps{}
	defer a.noteGaps(missing)
	for job, err := range withGaps(missing, c.Jobs(ctx, &heddlev1.ListJobsRequest{AllUsers: true})) {
		if err != nil {
			return nil, err
		} else if job.Restored {
			ids = append(ids, job.Id)
		}
	}
	return ids, nil
}

func (a *app) noteStillHeld(job *heddlev1.Job) {
	if a.noteEnded(job); job.Held {
		a.note(`job %s was also put on hold with "heddle hold", and stays so until "heddle release %[1]s"`, job.Id)
	}
}

func (a *app) noteEnded(job *heddlev1.Job) {
	if client.Ended(job.State) {
		a.note("job %s had already ended", job.Id)
	}
}

// eachJob makes the body of a command that changes every job that it is given, and remarks on each.
func (a *app) eachJob(change func(*client.Client, context.Context, string) (*heddlev1.Job, error), remark func(*heddlev1.Job)) runFunc {
	return a.connected(func(ctx context.Context, c *client.Client, ids []string) error {
		var jobs []*heddlev1.Job
		var refusals []error
		for _, id := range ids {
			job, err := change(c, ctx, id)
			if err == nil {
				jobs = append(jobs, job)
				remark(job)
				continue
			}
			refusals = append(refusals, err)
			switch connect.CodeOf(err) {
			case connect.CodeNotFound, connect.CodePermissionDenied, connect.CodeInvalidArgument, connect.CodeFailedPrecondition:
				// One wrong id does not spare the other jobs.
			default:
				return errors.Join(refusals...)
			}
		}
		if a.json {
			refusals = append(refusals, a.printJSON(wires(jobs)))
		}
		return errors.Join(refusals...)
	})
}

func (a *app) updateCommand() *cobra.Command {
	// The values are read as those of submit are.
	spec := &heddlev1.JobSpec{}
	cmd := &cobra.Command{
		Use:     "update ID",
		Short:   "Change an unfinished job's time limit or priority",
		Example: "  heddle update 12 --time 4h --priority 10",
		Args:    exactly(aJobID),
	}
	cmd.Flags().Func("time", "the `TIME` limit of each attempt; once one runs, only an admin of the queue may raise it",
		func(text string) error { return jobfile.Set(spec, "time", text) })
	cmd.Flags().Func("priority", "a `NUMBER`; higher goes first",
		func(text string) error { return jobfile.Set(spec, "priority", text) })
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := &heddlev1.UpdateJobRequest{Id: args[0], Time: spec.Time}
		if cmd.Flags().Changed("priority") {
			request.Priority = &spec.Priority
		} else if spec.Time == nil {
			return errors.New("there is nothing to change; give --time, --priority or both")
		}
		return a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			job, err := c.Update(ctx, request)
			if err != nil {
				return err
			}
			return a.printResult(job, fmt.Sprintf("job %s is updated", job.Id))
		})(cmd, args)
	}
	return a.withJSON(cmd)
}
