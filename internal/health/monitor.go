package health

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// Node is what the checks look at.
type Node struct {
	Name string
	// Dir is the agent's folder.
	Dir  string
	GPUs Devices
	// Trial launches a process that depends on nothing of any user's.
	Trial func(context.Context) error
}

// Findings is what the checks must remember through a restart.
type Findings struct {
	// Problems goes by the name of the check.
	Problems map[string]string
	// GPUs is how many real ones the node should have.
	GPUs int
}

// Level is a node's health.
type Level struct {
	Findings
	// Known is set once there is a problem, or every check has passed.
	Known bool
}

// Problem joins all that is wrong, and is empty for a healthy node.
func (f Findings) Problem() string {
	var all []string
	for _, name := range slices.Sorted(maps.Keys(f.Problems)) {
		all = append(all, f.Problems[name])
	}
	return strings.Join(all, "; ")
}

// Equal reports whether there is nothing new to remember.
func (f Findings) Equal(other Findings) bool {
	return f.GPUs == other.GPUs && maps.Equal(f.Problems, other.Problems)
}

// check is one way to find a problem. Both functions are told whether it has one now, and they take turns.
type check struct {
	name string
	run  func(ctx context.Context, failing bool) (problem string)
	// rest returns when the next run is due, or ctx has ended.
	rest func(ctx context.Context, failing bool)
	// patience is how long a run may take before that is a problem itself.
	patience time.Duration
}

type verdict struct{ check, problem string }

// Monitor runs a node's checks. Its Note methods and Recheck never wait.
type Monitor struct {
	settings Settings
	// failures counts the launches that have failed since the last trial.
	failures                          atomic.Int64
	recheck, failedOften, failedOnGPU chan struct{}
}

// New returns a monitor that checks nothing until Levels is called.
func New(settings Settings) (*Monitor, error) {
	return &Monitor{
		settings: settings.withDefaults(), recheck: make(chan struct{}, 1), failedOften: make(chan struct{}, 1), failedOnGPU: make(chan struct{}, 1),
	}, settings.Check()
}

// Recheck forgets all that was found, and accepts the GPUs that there are.
func (m *Monitor) Recheck() { sleep.Wake(m.recheck) }

// Levels runs the checks until ctx ends, and yields at once and at each change.
// A problem from the past stands until its check has run.
func (m *Monitor) Levels(ctx context.Context, node Node, past Findings) iter.Seq[Level] {
	return func(yield func(Level) bool) {
		for afresh := false; m.round(ctx, node, &past, afresh, yield); afresh = true {
			past.Problems = nil
		}
	}
}

// checks returns those that apply, and how many real GPUs to expect.
func (m *Monitor) checks(node Node, past Findings, afresh bool) (all []check, gpus int) {
	all = []check{m.diskCheck(node.Dir), m.launchCheck(node.Trial, afresh)}
	if gpus = expectedGPUs(node.GPUs, past.GPUs, afresh); gpus > 0 {
		all = append(all, m.gpuCheck(node.GPUs, gpus, afresh))
	}
	if m.settings.Command != "" {
		all = append(all, m.scriptCheck(node.Name))
	}
	return slices.DeleteFunc(all, func(c check) bool { return slices.Contains(m.settings.Skip, c.name) }), gpus
}

// round reports whether it was ended by a recheck.
func (m *Monitor) round(ctx context.Context, node Node, past *Findings, afresh bool, yield func(Level) bool) bool {
	ctx, cancel := context.WithCancel(ctx)
	checks, gpus := m.checks(node, *past, afresh)
	past.GPUs = gpus
	problems, pending := map[string]string{}, map[string]bool{}
	verdicts, ended := make(chan verdict), make(chan struct{}, len(checks))
	for _, c := range checks {
		problem := past.Problems[c.name]
		if pending[c.name] = true; problem != "" {
			problems[c.name] = problem
		}
		go func() {
			c.repeat(ctx, problem != "", verdicts)
			ended <- struct{}{}
		}()
	}
	defer func() {
		cancel()
		awaitAll(ended, len(checks))
	}()
	for last := (*Level)(nil); ; {
		level := Level{Findings{maps.Clone(problems), gpus}, len(problems) > 0 || len(pending) == 0}
		if (last == nil || level.Known != last.Known || !level.Equal(last.Findings)) && !yield(level) {
			return false
		}
		last = &level
		select {
		case v := <-verdicts:
			delete(pending, v.check)
			if problems[v.check] = v.problem; v.problem == "" {
				delete(problems, v.check)
			}
		case <-m.recheck:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

// awaitAll lets a script be killed before the agent exits, but does not wait for a check that hangs in the kernel.
func awaitAll(ended <-chan struct{}, count int) {
	for late := time.After(2 * time.Second); count > 0; count-- {
		select {
		case <-ended:
		case <-late:
			return
		}
	}
}

// repeat never has two runs at once, so a check that hangs leaves one thread or process behind and no more.
func (c check) repeat(ctx context.Context, failing bool, verdicts chan<- verdict) {
	tell := func(problem string) {
		// A run that was cut short has found nothing.
		if ctx.Err() == nil {
			select {
			case verdicts <- verdict{c.name, problem}:
			case <-ctx.Done():
			}
		}
	}
	for ; ctx.Err() == nil; c.rest(ctx, failing) {
		told := make(chan struct{})
		late := time.AfterFunc(c.patience, func() {
			defer close(told)
			tell(fmt.Sprintf("the %s check has hung for over %v", c.name, c.patience))
		})
		problem := c.run(ctx, failing)
		if !late.Stop() {
			<-told
		}
		failing = problem != ""
		tell(problem)
	}
}

func (m *Monitor) restInterval(ctx context.Context, _ bool) { sleep.For(ctx, m.settings.Interval) }
