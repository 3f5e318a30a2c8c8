package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/format"
)

func (a *app) waitCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:         "wait ID...",
		Short:       "Wait for jobs to end, and exit as the first that did not succeed",
		Example:     `  heddle wait "$(heddle submit -f job.yaml)"`,
		Args:        jobIDs,
		Annotations: map[string]string{passesExitCode: ""},
		RunE: func(cmd *cobra.Command, ids []string) error {
			out := output.NewMerger(a.stdout, a.stderr, false)
			c, err := a.connect(rideThrough(out))
			if err != nil {
				return err
			}
			defer c.Close()
			return a.interrupts.unlessRepeated(func() error { return a.wait(cmd.Context(), c, out, ids) })
		},
	})
}

func (a *app) wait(ctx context.Context, c *client.Client, out *output.Merger, ids []string) error {
	jobs := make([]*heddlev1.Job, len(ids))
	// A wrong id must not come to light only after the jobs before it have ended.
	for i := 1; i < len(ids); i++ {
		response, err := c.Job(ctx, &heddlev1.GetJobRequest{Id: ids[i]})
		if err != nil {
			return err
		}
		jobs[i] = response.Job
	}
	var outcome error
	for i, id := range ids {
		if !client.Ended(jobs[i].GetState()) {
			var err error
			if jobs[i], err = awaitJob(ctx, c, out, id); err != nil {
				return err
			}
		}
		if failure := exitAs(jobs[i]); failure != nil {
			a.note("%s", format.Outcome(jobs[i]))
			outcome = cmp.Or(outcome, failure)
		}
	}
	if a.json {
		return cmp.Or(a.printJSON(wires(jobs)), outcome)
	}
	return outcome
}

func awaitJob(ctx context.Context, c *client.Client, out *output.Merger, id string) (job *heddlev1.Job, _ error) {
	w := newWaiting(ctx, c, out, func(*heddlev1.Job) bool { return true })
	defer w.stop()
	for update, err := range c.Watch(ctx, &heddlev1.WatchJobRequest{Id: id}) {
		if err != nil {
			return nil, err
		}
		job = update.Job
		w.update(job)
	}
	return job, nil
}
