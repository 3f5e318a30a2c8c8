package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// shortest is the run time below which a job's slowdown is not counted as worse.
const shortest = 10 * time.Second

// Summary is the figures of a replay. All of them follow from the trace and the starts.
type Summary struct {
	Jobs            int       `json:"jobs"`
	CPUs            int64     `json:"cpus"`
	BoundedSlowdown float64   `json:"bounded_slowdown"`
	MeanWait        float64   `json:"mean_wait_s"`
	LongestWait     float64   `json:"longest_wait_s"`
	Utilization     float64   `json:"utilization"`
	Preemptions     int       `json:"preemptions"`
	Skipped         []Skipped `json:"skipped"`
}

func summarize(replay Replay, unread []Skipped, o *Outcome) Summary {
	s := Summary{CPUs: replay.CPUs, Preemptions: o.Preemptions, Skipped: append([]Skipped{}, slices.Concat(unread, o.Skipped)...)}
	var first, last time.Duration
	for i, job := range replay.Jobs {
		if o.Starts[i] == notStarted {
			continue
		}
		if s.Jobs++; s.Jobs == 1 {
			first = job.Submit
		}
		wait := o.Starts[i] - job.Submit
		s.BoundedSlowdown += max(1, float64(wait+job.Run)/float64(max(job.Run, shortest)))
		s.MeanWait, s.LongestWait = s.MeanWait+wait.Seconds(), max(s.LongestWait, wait.Seconds())
		s.Utilization, last = s.Utilization+float64(job.CPUs)*job.Run.Seconds(), max(last, o.Starts[i]+job.Run)
	}
	jobs := float64(max(s.Jobs, 1))
	s.BoundedSlowdown, s.MeanWait = s.BoundedSlowdown/jobs, s.MeanWait/jobs
	s.Utilization /= float64(s.CPUs) * max((last-first).Seconds(), 1)
	return s
}

func (s Summary) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "jobs:              %d, on %d CPUs\nbounded slowdown:  %.2f\nmean wait:         %s\nlongest wait:      %s\nutilization:       %.1f%%\n",
		s.Jobs, s.CPUs, s.BoundedSlowdown, formatWait(s.MeanWait), formatWait(s.LongestWait), 100*s.Utilization)
	if s.Preemptions > 0 {
		fmt.Fprintf(&text, "preemptions:       %d\n", s.Preemptions)
	}
	for _, skipped := range s.Skipped {
		fmt.Fprintf(&text, "skipped:           %s\n", skipped)
	}
	return text.String()
}

// formatWait keeps long waits in hours, the unit in which published results give them.
func formatWait(seconds float64) string {
	if hours := seconds / time.Hour.Seconds(); hours >= 1 {
		return fmt.Sprintf("%.1f h", hours)
	}
	return resource.FormatDuration(time.Duration(seconds * float64(time.Second)))
}

// startRow has a job's start on the trace's clock, or is nil if it did not run.
func startRow(job Job, start time.Duration) []string {
	if start == notStarted {
		return nil
	}
	return []string{job.ID, strconv.FormatFloat(start.Round(time.Millisecond).Seconds(), 'f', -1, 64)}
}
