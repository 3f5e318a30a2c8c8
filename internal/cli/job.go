package cli

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/cli/table"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/jobfile"
)

func (a *app) jobCommand() *cobra.Command {
	var events, env bool
	cmd := &cobra.Command{
		Use:     "job ID",
		Short:   "Show a job",
		Example: "  heddle job 12 --events",
		Args:    exactly(aJobID),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			response, err := c.Job(ctx, &heddlev1.GetJobRequest{Id: args[0], WithEnv: env})
			if err != nil {
				return err
			}
			var line *timeline
			standby, err := findStandby(ctx, c, response.Job)
			if err == nil && events {
				line, err = readTimeline(ctx, c, response)
			}
			switch {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(jobDetails{response, standby, line})
			}
			t := table.New(a.stdout, output.ScreenOf(a.stdout))
			describeJob(t, response.Job, standby)
			if response.Spec != nil {
				describeSpec(t, response.Spec)
			}
			if events {
				line.print(t)
				if line.sampled() {
					defer a.note("the timeline has the attempts of %d of the %d tasks; `heddle tasks %s` lists them all", line.shown, line.tasks, response.Job.Id)
				}
			}
			return t.Flush()
		}),
	}
	cmd.Flags().BoolVar(&events, "events", false, "also show the job's timeline: its events, and its attempts' starts and exits")
	cmd.Flags().BoolVar(&env, "env", false, "also show the job's environment")
	return a.withJSON(cmd)
}

// jobDetails is a job's own object with more fields, so that scripts read it as they read one from a list.
type jobDetails struct {
	response *heddlev1.GetJobResponse
	standby  *heddlev1.Attempt
	// timeline is nil unless it was asked for.
	timeline *timeline
}

func (d jobDetails) MarshalJSON() ([]byte, error) {
	more := map[string]any{"spec": wire{d.response.Spec}, "standby": wire{d.standby}}
	if t := d.timeline; t != nil {
		more["events"], more["timeline"], more["timeline_sampled"], more["trace_id"] = wires(d.response.Events), t.moments, t.sampled(), t.traceID
	}
	job, err := encodeJSON(wire{d.response.Job}, "")
	if err != nil {
		return nil, err
	}
	rest, err := encodeJSON(more, "")
	return slices.Concat(bytes.TrimSuffix(job, []byte("}")), []byte(","), bytes.TrimPrefix(rest, []byte("{"))), err
}

func describeJob(t *table.Table, job *heddlev1.Job, standby *heddlev1.Attempt) {
	t.Field("id", job.Id)
	t.Field("name", job.Name)
	t.Field("kind", job.Kind)
	t.Field("stands in for", job.Origin)
	t.Field("user", job.User)
	t.Field("queue", job.Queue)
	t.Field("priority", format.NonZero(job.Priority))
	t.Field("preemptible", format.Yes(job.Preemptible))
	t.Field("revocable", format.Yes(job.Revocable))
	t.Field("state", job.State)
	t.Field("held", format.Yes(job.Held))
	t.Field("reason", job.Reason)
	t.Field("exit code", format.Exit(job.ExitCode))
	t.Field("tasks", format.Counts(job.Counts))
	describeHoldings(t, job)
	describeVersion(t, job, standby)
	describeMaster(t, job.Master)
	t.Field("submitted", format.Time(job.SubmittedAt))
	t.Field("started", format.Time(job.StartedAt))
	t.Field("finished", format.Time(job.FinishedAt))
	t.Field("elapsed", format.Elapsed(job.StartedAt, job.FinishedAt))
}

func describeSpec(t *table.Table, spec *heddlev1.JobSpec) {
	t.Field("array", spec.Array)
	t.Field("nodes", format.NonZero(spec.Nodes))
	t.Field("once", format.Yes(spec.Once))
	t.Field("ends with", spec.EndsWith)
	t.Field("promote", format.Yes(spec.Promote))
	t.Field("require", format.Pairs(spec.Require))
	t.Field("same", spec.Same)
	t.Field("time limit", format.Duration(spec.Time))
	if spec.Signal != nil {
		t.Field("signal", map[bool]string{true: "guests:"}[spec.Signal.Guests]+spec.Signal.Name+"@"+format.Duration(spec.Signal.Before))
	}
	t.Field("grace", format.Duration(spec.Grace))
	t.Field("launch timeout", format.Duration(spec.LaunchTimeout))
	t.Field("external", format.Yes(spec.External))
	t.Field("idle timeout", format.Duration(spec.IdleTimeout))
	t.Field("notice", format.Duration(spec.Notice))
	t.Field("retries", format.NonZero(spec.Retries))
	if spec.NoRequeue {
		t.Field("requeue", "no")
	}
	describeServing(t, spec)
	t.Field("after ok", strings.Join(spec.AfterOk, ", "))
	t.Field("after any", strings.Join(spec.AfterAny, ", "))
	t.Field("folder", spec.Chdir)
	t.Field("output", spec.Output)
	describeImage(t, spec.Image)
	describeBatch(t, spec)
	for _, artifact := range spec.Artifacts {
		t.Field("artifact", jobfile.FormatArtifact(artifact))
	}
	describeEnv(t, "env", spec.Env)
	for _, group := range spec.Groups {
		t.Field("group", group.Name)
		t.Field("  count", format.NonZero(group.Count))
		t.Field("  command", format.GroupCommand(group))
		t.Field("  resources", format.Resources(group.Resources))
		describeEnv(t, "  env", group.Env)
	}
}

func describeEnv(t *table.Table, label string, env map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		t.Field(label, name+"="+env[name])
	}
}
