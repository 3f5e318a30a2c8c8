package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/table"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
)

func describeVersion(t *table.Table, job *heddlev1.Job, standby *heddlev1.Attempt) {
	if job.Kind == client.KindService && !client.Ended(job.State) {
		t.Field("ready", fmt.Sprintf("%d of %d", job.Ready, format.UnfinishedTasks(job)))
	}
	t.Field("version", job.Version)
	if job.Rollout != nil {
		t.Field("rollout", format.Rollout(job.Rollout))
	}
	if standby != nil {
		t.Field("standby", fmt.Sprintf("attempt %d, in version %s", standby.Attempt, standby.Version))
	}
}

// findStandby returns the one that runs beside a job's master, or nil.
func findStandby(ctx context.Context, c *client.Client, job *heddlev1.Job) (*heddlev1.Attempt, error) {
	if job.GetKind() != client.KindMaster || !format.RollingOut(job) {
		return nil, nil
	}
	master, err := c.Task(ctx, job.Id, 0)
	return standbyOf(master), err
}

func describeServing(t *table.Table, spec *heddlev1.JobSpec) {
	t.Field("retry window", format.Duration(spec.RetryWindow))
	t.Field("ports", strings.Join(spec.Ports, ", "))
	t.Field("readiness", formatReadiness(spec.Readiness))
	t.Field("linger", format.Duration(spec.Linger))
}

func formatReadiness(r *heddlev1.Readiness) string {
	var check string
	switch {
	case r == nil:
		return ""
	case len(r.Command) > 0:
		check = format.Command(r.Command)
	case r.Path != "":
		check = "GET " + r.Port + r.Path
	case r.Port != "":
		check = "a connection to port " + r.Port
	default:
		return "after " + format.Duration(durationpb.New(jobspec.After(r)))
	}
	return fmt.Sprintf("%s, every %s", check, format.Duration(r.Interval))
}

func standbyOf(task *heddlev1.Task) *heddlev1.Attempt {
	for _, a := range task.GetAttempts() {
		if a.Standby && a.FinishedAt == nil {
			return a
		}
	}
	return nil
}

// withStandby returns a task and, as one more for a table, any standby that runs beside it.
func withStandby(task *heddlev1.Task) []*heddlev1.Task {
	a := standbyOf(task)
	if a == nil {
		return []*heddlev1.Task{task}
	}
	return []*heddlev1.Task{task, {
		Rank: task.Rank, Group: cmp.Or(task.Name, task.Group), State: "standby", Node: a.Node, Attempt: a.Attempt,
		Version: a.Version, Ports: a.Ports, StartedAt: a.StartedAt, Message: a.Message,
	}}
}

func formatReady(task *heddlev1.Task) string {
	if task.State != client.StateRunning {
		return ""
	}
	return cmp.Or(format.Yes(task.Ready), "no")
}

func formatPorts(ports map[string]int32) string {
	pairs := make(map[string]string, len(ports))
	for name, port := range ports {
		pairs[name] = format.Int(port)
	}
	return format.Pairs(pairs)
}
