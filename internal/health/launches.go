package health

import (
	"context"
	"time"

	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// failuresForTrial is how many launches must fail, whatever the reason, before the node tries one of its own.
	failuresForTrial = 3
	// trialPace bounds what a flood of bad jobs can cost.
	trialPace    = time.Second
	trialTimeout = 30 * time.Second
)

// NoteLaunchFailure says that an attempt or a preparation has failed to launch.
func (m *Monitor) NoteLaunchFailure() {
	if m.failures.Add(1) >= failuresForTrial {
		sleep.Wake(m.failedOften)
	}
}

// launchCheck does not guess whose fault a failure was. Only the trial can drain the node, and it has nothing of any job's.
func (m *Monitor) launchCheck(trial func(context.Context) error, afresh bool) check {
	var last time.Time
	run := func(ctx context.Context, failing bool) string {
		if !failing && !afresh && m.failures.Load() < failuresForTrial {
			return ""
		}
		afresh, last = false, time.Now()
		m.failures.Store(0)
		ctx, cancel := context.WithTimeout(ctx, trialTimeout)
		defer cancel()
		if err := trial(ctx); err != nil {
			return "launches keep failing, and so does a trial: " + err.Error()
		}
		return ""
	}
	return check{name: Launches, patience: 2 * trialTimeout, run: run, rest: func(ctx context.Context, failing bool) {
		if failing {
			sleep.For(ctx, m.settings.Interval)
			return
		}
		select {
		case <-m.failedOften:
		case <-ctx.Done():
		}
		sleep.For(ctx, time.Until(last.Add(trialPace)))
	}}
}
