package cli

import (
	"maps"
	"math"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/table"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

func taskClass(job *heddlev1.Job, task *heddlev1.Task) string {
	switch {
	case task.State != client.StateRunning:
		return ""
	case task.Revocable:
		return format.Revocable
	case job.GetPreemptible():
		return format.Preemptible
	}
	return format.Guaranteed
}

func describeHoldings(t *table.Table, job *heddlev1.Job) {
	t.Field("holds", format.Resources(job.Allocated))
	t.Field("  revocable", format.Resources(job.AllocatedRevocable))
	used := maps.Clone(job.Used)
	if cpu, ok := used[resource.CPU]; ok {
		used[resource.CPU] = math.Round(100*cpu) / 100
	}
	t.Field("uses", format.Resources(used))
}
