package cli

import (
	"context"
	"fmt"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/format"
)

// roll makes the call that begins or steers a rollout, and sees that to its end. With back, turning one back is a success.
func (a *app) roll(ctx context.Context, r *rolloutFlags, back bool, begin func(context.Context, *client.Client) (*heddlev1.Job, error)) error {
	out := output.NewMerger(a.stdout, a.stderr, false)
	c, err := a.connect(rideThrough(out))
	if err != nil {
		return err
	}
	defer c.Close()
	return a.interrupts.unlessRepeated(func() error {
		job, err := begin(ctx, c)
		if err != nil {
			return err
		}
		state := job.GetRollout().GetState()
		wanted := client.RolloutCommitted
		if back && (state == client.RolloutRollingBack || state == client.RolloutRolledBack) {
			wanted = client.RolloutRolledBack
		}
		if !r.noWait {
			if job, err = r.wait(ctx, c, out, job); err != nil {
				return err
			}
		}
		return a.concludeRollout(ctx, c, job, wanted)
	})
}

// wait notes a rollout's progress until it has ended, or needs its user. It returns the job with that state of the rollout.
func (r *rolloutFlags) wait(ctx context.Context, c *client.Client, out *output.Merger, job *heddlev1.Job) (*heddlev1.Job, error) {
	shown := ""
	for rollout, err := range c.WatchRollout(ctx, job) {
		if ctx.Err() != nil {
			out.Note(`the rollout goes on; "heddle job %s" shows it, and "heddle rollback %[1]s" turns it back`, format.Printable(job.Id))
		}
		if err != nil {
			return nil, err
		}
		job.Rollout = rollout
		if client.RolloutEnded(rollout.State) || canariesReady(rollout) && r.options.CanaryTime == nil {
			break
		}
		if line := format.Rollout(rollout); line != shown {
			shown = line
			out.Note("%s", format.Printable(line))
		}
	}
	return job, nil
}

func canariesReady(r *heddlev1.Rollout) bool {
	return r.State == client.RolloutCanary && r.Ready == r.Tasks
}

func (a *app) concludeRollout(ctx context.Context, c *client.Client, job *heddlev1.Job, wanted string) error {
	r := job.GetRollout()
	if a.json {
		// A watch of the rollout has not kept the rest of the job up to date.
		latest, err := c.Job(ctx, &heddlev1.GetJobRequest{Id: job.Id})
		if err != nil {
			return err
		}
		job, latest.Job.Rollout = latest.Job, r
	}
	line := fmt.Sprintf("job %s: %s", job.Id, format.Rollout(r))
	switch {
	case !client.RolloutEnded(r.GetState()):
		return a.printResult(job, line)
	case r.State == wanted && wanted == client.RolloutCommitted:
		return a.printResult(job, fmt.Sprintf("job %s runs version %s", job.Id, r.ToVersion))
	case r.State == wanted:
		return a.printResult(job, fmt.Sprintf("job %s runs version %s", job.Id, r.FromVersion))
	case a.json:
		if err := a.printJSON(wire{job}); err != nil {
			return err
		}
	}
	a.note("%s", line)
	return exitCode(1)
}
