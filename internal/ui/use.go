package ui

import (
	"context"
	"fmt"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// mostMeasured is how many of a job's tasks are read for what they have used.
const mostMeasured = 10_000

// use is one resource's, against what was asked for.
type use struct {
	name        string
	used, asked float64
	// how says what was measured.
	how string
}

// usesOf returns what a job uses now or, once it holds nothing, what its tasks have used.
func (s *Server) usesOf(ctx context.Context, job *heddlev1.Job) ([]use, error) {
	if len(job.Allocated) > 0 {
		return []use{
			{resource.CPU, job.Used[resource.CPU], job.Allocated[resource.CPU], "now"},
			{resource.Mem, job.Used[resource.Mem], job.Allocated[resource.Mem], "now"},
		}, nil
	} else if job.StartedAt == nil {
		return nil, nil
	}
	var tasks []*heddlev1.Task
	for task, err := range s.client.Tasks(ctx, &heddlev1.ListTasksRequest{Job: job.Id}) {
		if err != nil {
			return nil, err
		}
		if tasks = append(tasks, task); len(tasks) == mostMeasured {
			break
		}
	}
	return pastUses(tasks), nil
}

func pastUses(tasks []*heddlev1.Task) []use {
	cpu, mem, seconds := use{name: resource.CPU, how: "for each task, on average"}, use{name: resource.Mem, how: "at the highest peak of a task"}, 0.0
	for _, t := range tasks {
		if t.StartedAt == nil || t.FinishedAt == nil {
			continue
		}
		ran := t.FinishedAt.AsTime().Sub(t.StartedAt.AsTime()).Seconds()
		cpu.used, cpu.asked, seconds = cpu.used+t.CpuSeconds, cpu.asked+ran*t.Resources[resource.CPU], seconds+ran
		if t.PeakMem >= mem.used {
			mem.used, mem.asked = t.PeakMem, t.Resources[resource.Mem]
		}
	}
	if seconds <= 0 {
		return nil
	}
	cpu.used, cpu.asked = cpu.used/seconds, cpu.asked/seconds
	return []use{cpu, mem}
}

func (u use) String() string {
	if u.asked == 0 {
		return fmt.Sprintf("%s %s, with no claim", format.Level(u.name, u.used), u.how)
	}
	return fmt.Sprintf("%s of %s (%.0f%%) %s", format.Level(u.name, u.used), format.Level(u.name, u.asked), 100*u.used/u.asked, u.how)
}
