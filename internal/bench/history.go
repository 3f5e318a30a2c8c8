package bench

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	historySamples = 10
	// historyNodes have room for historyTasks, which is also how far the submissions run ahead of the exits.
	historyNodes, historyTasks = 100, 2000
)

type historyOptions struct {
	jobs, rate int
	retention  string
	store      storeFlags
}

// HistoryResult is a manager's footprint as jobs come and go.
type HistoryResult struct {
	Samples []HistorySample `json:"samples"`
}

// HistorySample is the footprint once that many jobs have finished.
type HistorySample struct {
	Finished int     `json:"finished_jobs"`
	Seconds  float64 `json:"seconds"`
	Footprint
}

func (r *HistoryResult) String() string {
	lines := []string{"finished jobs     time  " + footprintHeading}
	for _, s := range r.Samples {
		lines = append(lines, fmt.Sprintf("%13d  %5.0f s  %v", s.Finished, s.Seconds, s.Footprint))
	}
	return strings.Join(lines, "\n")
}

func historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Measure a manager's memory and store under a flow of jobs",
		Long: `Run a manager in a process of its own, and pass distinct jobs through 100
simulated agents, on which each succeeds at once. A manager keeps 100,000 ended
jobs, and any that ended in the last minute, so a --rate above 1,600 keeps more.`,
		Example: `  heddle bench history
  heddle bench history --jobs 50000 --retention 5s --json`,
	}
	var o historyOptions
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVar(&o.jobs, "jobs", 500_000, "`N` jobs in all")
	flags.IntVar(&o.rate, "rate", 1600, "at most `N` jobs a second")
	flags.StringVar(&o.retention, "retention", "7d", "the `TIME` for which the manager keeps an ended job")
	o.store.add(flags)
	return report(cmd, func(ctx context.Context, progress func(string, ...any)) (fmt.Stringer, error) {
		return measureHistory(ctx, o, progress)
	})
}

func singleJob(number int) *heddlev1.SubmitJobRequest { return distinctJob(number, 1, defaultSizes) }

func measureHistory(ctx context.Context, o historyOptions, progress func(string, ...any)) (_ *HistoryResult, err error) {
	if err := cmp.Or(checkRange("jobs", o.jobs, historySamples, maxTasks), checkRange("rate", o.rate, 1, maxJobs)); err != nil {
		return nil, err
	}
	s, err := openSite(ctx, 1, append(o.store.arguments(), "--retention", o.retention), progress)
	defer s.close(&err)
	if err != nil {
		return nil, err
	}
	if err := s.addNodes(equalNodes(Options{Nodes: historyNodes, Tasks: historyTasks}), true); err != nil {
		return nil, err
	}
	r, began, finished := &HistoryResult{}, time.Now(), 0
	for sample := 1; sample <= historySamples; sample++ {
		for goal := o.jobs * sample / historySamples; finished < goal; {
			if !sleep.For(s.life, time.Until(began.Add(time.Duration(finished)*time.Second/time.Duration(o.rate)))) {
				return nil, context.Cause(s.life)
			}
			next := min(finished+min(historyTasks, o.rate), goal)
			if err := s.submit(finished, next, singleJob); err != nil {
				return nil, err
			}
			if err := s.await("jobs to finish", func() (int, int) { return s.tally.read().forgotten, next }); err != nil {
				return nil, err
			}
			finished = next
		}
		f, err := s.managers[0].footprint(s.life)
		if err != nil {
			return nil, err
		}
		r.Samples = append(r.Samples, HistorySample{Finished: finished, Seconds: time.Since(began).Seconds(), Footprint: f})
	}
	return r, nil
}
