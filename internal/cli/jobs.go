package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/suggest"
)

func (a *app) jobsCommand() *cobra.Command {
	request := &heddlev1.ListJobsRequest{}
	cmd := &cobra.Command{
		Use:     "jobs",
		Short:   "List your pending and running jobs",
		Long:    "List your pending and running jobs. CPU is the cores that a job uses, out of those that it holds.",
		Example: "  heddle jobs --finished --all-users\n  heddle jobs --state failed --search train",
		Args:    exactly(),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			empty := "no jobs are pending or running; --finished also lists those that have ended"
			if request.State+request.Search+request.Node+request.Queue != "" {
				empty = "no job matches; --finished and --all-users look among more"
			} else if request.Finished {
				empty = "there are no jobs"
			}
			return listing[*heddlev1.Job]{
				header: []string{"ID", "NAME", "USER", "QUEUE", "STATE", "CLASS", "TIME", "CPU", "TASKS", "REASON"},
				minor:  []string{"CLASS", "CPU", "QUEUE", "USER"},
				row:    jobRow,
				empty:  empty,
			}.print(a, c.Jobs(ctx, request))
		}),
	}
	stateFlag(cmd, &request.State, "jobs")
	cmd.Flags().StringVar(&request.Search, "search", "", "list only jobs that have each of these `WORDS` as their id, or in their name, user or queue")
	cmd.Flags().StringVar(&request.Queue, "queue", "", "list only jobs in the queue with this `PATH`, or beneath it")
	cmd.Flags().StringVar(&request.Node, "node", "", "list only jobs that hold a part of this `NODE`")
	cmd.Flags().BoolVar(&request.Finished, "finished", false, "also list jobs that have ended")
	cmd.Flags().BoolVar(&request.AllUsers, "all-users", false, "also list other users' jobs")
	return a.withJSON(cmd)
}

func jobRow(j *heddlev1.Job) []string {
	return []string{
		j.Id, j.Name, j.User, j.Queue, j.State, format.Class(j), format.Elapsed(j.StartedAt, j.FinishedAt),
		format.Use(resource.CPU, j.Used, j.Allocated), format.Tasks(j), format.Standing(j),
	}
}

func (a *app) tasksCommand() *cobra.Command {
	request := &heddlev1.ListTasksRequest{}
	cmd := &cobra.Command{
		Use:     "tasks ID",
		Short:   "List a job's tasks",
		Example: "  heddle tasks 12 --state failed",
		Args:    exactly(aJobID),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			request.Job = args[0]
			var about *heddlev1.GetJobResponse
			if !a.json {
				var err error
				if about, err = c.Job(ctx, &heddlev1.GetJobRequest{Id: request.Job}); err != nil {
					return err
				}
			}
			l := taskListing(about)
			l.empty = fmt.Sprintf("job %s has no %s", request.Job, strings.TrimSpace(request.State+" tasks"))
			return l.print(a, c.Tasks(ctx, request))
		}),
	}
	stateFlag(cmd, &request.State, "tasks")
	return a.withJSON(cmd)
}

func stateFlag(cmd *cobra.Command, state *string, what string) {
	cmd.Flags().Func("state", "list only "+what+" in this `STATE`: pending, running, succeeded, failed or cancelled", func(text string) error {
		if *state = text; !slices.Contains(format.States, text) {
			return suggest.Unknown("state", text, format.States)
		}
		return nil
	})
}

// taskListing has the columns that mean something for a job's kind.
func taskListing(about *heddlev1.GetJobResponse) listing[*heddlev1.Task] {
	header := []string{"RANK", "GROUP", "STATE", "NODE", "ATTEMPT", "EXIT", "CAUSE", "TIME", "CPU-TIME", "PEAK-MEM", "MESSAGE"}
	kind := about.GetJob().GetKind()
	if kind == client.KindMaster {
		// The tasks that a master launches have names and no groups.
		header[1] = "NAME"
	}
	lasting := kind == client.KindMaster || kind == client.KindService
	ported := lasting || len(about.GetSpec().GetPorts()) > 0
	classed := about.GetJob().GetRevocable() || format.Resources(about.GetJob().GetAllocatedRevocable()) != ""
	widen := func(cells []string, class, version, ready, ports string) []string {
		if ported {
			cells = slices.Insert(cells, slices.Index(header, "MESSAGE"), ports)
		}
		if lasting {
			cells = slices.Insert(cells, slices.Index(header, "EXIT"), version, ready)
		}
		if classed {
			cells = slices.Insert(cells, slices.Index(header, "NODE"), class)
		}
		return cells
	}
	return listing[*heddlev1.Task]{
		header: widen(slices.Clone(header), "CLASS", "VERSION", "READY", "PORTS"),
		minor:  []string{"GROUP", "CLASS", "CPU-TIME", "PEAK-MEM", "ATTEMPT"},
		rows: func(task *heddlev1.Task) (rows [][]string) {
			for _, t := range withStandby(task) {
				rows = append(rows, widen(taskRow(t), taskClass(about.GetJob(), t), t.Version, formatReady(t), formatPorts(t.Ports)))
			}
			return rows
		},
	}
}

func taskRow(t *heddlev1.Task) []string {
	return []string{
		format.Int(t.Rank), cmp.Or(t.Name, t.Group), t.State, t.Node, format.NonZero(t.Attempt), format.Exit(t.ExitCode), t.Cause,
		format.Elapsed(t.StartedAt, t.FinishedAt), format.CPUTime(t), format.PeakMem(t), t.Message,
	}
}
