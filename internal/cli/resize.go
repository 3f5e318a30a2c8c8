package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/jobfile"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

func (a *app) scaleCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "scale ID N",
		Short:   "Set how many tasks a service runs; the highest ranks go first",
		Example: "  heddle scale 12 8",
		Args:    exactly(aJobID, "a number of tasks"),
		RunE: func(cmd *cobra.Command, args []string) error {
			count, err := strconv.ParseInt(args[1], 10, 32)
			if err != nil || count < 0 {
				return fmt.Errorf("%q is not a number of tasks; give a whole number of 0 or more", args[1])
			}
			return a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
				job, err := c.Scale(ctx, args[0], int32(count))
				if err != nil {
					return err
				}
				return a.printResult(job, fmt.Sprintf("job %s is scaled to %s", job.Id, format.Count(int(count), "task")))
			})(cmd, args)
		},
	})
}

// taskChange is what restart and resize share: which task, and its new size.
type taskChange struct {
	rank *int32
	size heddlev1.Group
}

func newTaskChange(cmd *cobra.Command) *taskChange {
	t := &taskChange{}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) > 0:
			return exactly(aJobID)(cmd, args)
		case t.rank != nil:
			return errors.New("--rank needs a job's id; with neither, a task changes itself")
		case os.Getenv(jobVariable) == "":
			return fmt.Errorf("this is not a task, so %s is missing; the usage is: %s", aJobID, cmd.UseLine())
		}
		return nil
	}
	numberFlag(cmd, &t.rank, 0, "rank", "the task with this `RANK` (default: the master, or a service's only task)")
	for name, usage := range map[string]string{resource.CPU: "the `CORES` that it is to have", resource.Mem: "the memory that it is to have, a `SIZE` such as 4Gi"} {
		cmd.Flags().Func(name, usage, func(text string) error { return jobfile.SetResource(&t.size, name, text) })
	}
	return t
}

// chooseRank does not guess among a service's tasks, since the command could be meant for all of them.
func (t *taskChange) chooseRank(ctx context.Context, c *client.Client, id string) (int32, error) {
	if t.rank != nil {
		return *t.rank, nil
	}
	response, err := c.Job(ctx, &heddlev1.GetJobRequest{Id: id})
	if job := response.GetJob(); job.GetKind() == client.KindService && format.UnfinishedTasks(job) > 1 {
		err = fmt.Errorf(`job %s has %d tasks; name one with --rank, or change them all in turn with "heddle rollout %[1]s"`, id, format.UnfinishedTasks(job))
	}
	return 0, err
}

func (a *app) restartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restart [ID [--rank R]]",
		Short: "Start a master or a task again in its allocation",
		Long: `Stop a master, one of its tasks or a service's task, and start it again in its allocation, with its
artifacts fetched again and at no cost in retries. With --cpu or --mem it is stopped only once it has
those. With no id, a task restarts itself. The command returns when the stop has begun.`,
		Example: `  heddle restart 12 --mem 8Gi --move
  heddle restart 13 --rank 2`,
	}
	t, request := newTaskChange(cmd), &heddlev1.RestartTaskRequest{}
	cmd.Flags().BoolVar(&request.Move, "move", false, "let a master whose node cannot hold the new size queue for another")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if request.Resources = t.size.Resources; request.Move && len(request.Resources) == 0 {
			return errors.New("--move is for a size that the node cannot hold; give --cpu, --mem or both")
		}
		if len(args) == 0 {
			return client.RestartSelf(cmd.Context(), request)
		}
		return a.connected(func(ctx context.Context, c *client.Client, _ []string) (err error) {
			request.Job = args[0]
			if request.Rank, err = t.chooseRank(ctx, c, request.Job); err != nil {
				return err
			}
			attempt, err := c.RestartTask(ctx, request)
			if err != nil {
				return err
			}
			return a.printResult(&heddlev1.RestartTaskResponse{Attempt: attempt},
				fmt.Sprintf("rank %d of job %s restarts once its attempt %d has stopped", request.Rank, request.Job, attempt))
		})(cmd, args)
	}
	return a.withJSON(cmd)
}

func (a *app) resizeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resize [ID [--rank R]] {--cpu CORES | --mem SIZE}...",
		Short: "Change a running task's CPU or memory where it is",
		Long: `Change the CPU or memory of a master, one of its tasks or a service's task, while it runs. It is
refused if the node or a limit has no room now. With no id, a task resizes itself.`,
		Example: "  heddle resize 12 --rank 3 --cpu 4 --mem 16Gi",
	}
	t := newTaskChange(cmd)
	show := func(granted map[string]float64, err error) error {
		if err != nil {
			return err
		}
		return a.printResult(&heddlev1.ResizeTaskResponse{Resources: granted}, "the task has "+format.Resources(granted))
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(t.size.Resources) == 0:
			return errors.New("there is nothing to change; give --cpu, --mem or both")
		case len(args) == 0:
			return show(client.ResizeSelf(cmd.Context(), t.size.Resources))
		}
		return a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			rank, err := t.chooseRank(ctx, c, args[0])
			if err != nil {
				return err
			}
			return show(c.ResizeTask(ctx, args[0], rank, t.size.Resources))
		})(cmd, args)
	}
	return a.withJSON(cmd)
}
