package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"time"

	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

// Bounds that keep a slip of the finger from using up the machine's memory.
const (
	maxNodes  = 1_000_000
	maxJobs   = 1_000_000
	maxQueues = 1000
	maxTasks  = 10_000_000
)

// Options is what to measure.
type Options struct {
	Nodes, Jobs, Queues, Tasks int
	Mixed, Counted             bool
	Seed                       uint64
	// JobPerTask sends a manager each task that is not in a gang as a job of its own.
	JobPerTask bool
	// Batch is how many jobs go to a manager in one call.
	Batch int
	// Time is how much work is timed at least.
	Time time.Duration
	// Profile, if set, is the file for a CPU profile of the rounds.
	Profile  string
	Progress func(format string, args ...any)
}

func checkRange(flag string, value, least, most int) error {
	if value < least || value > most {
		return fmt.Errorf("--%s is %d; it must be from %d to %d", flag, value, least, most)
	}
	return nil
}

func (o Options) check() error {
	err := cmp.Or(checkRange("nodes", o.Nodes, 1, maxNodes), checkRange("jobs", o.Jobs, 1, maxJobs),
		checkRange("queues", o.Queues, 1, maxQueues), checkRange("tasks", o.Tasks, 1, maxTasks))
	switch {
	case err != nil:
		return err
	case o.Mixed:
	case o.Jobs > o.Tasks:
		return fmt.Errorf("--jobs is %d and --tasks only %d; --tasks counts those of all jobs, and each job needs one", o.Jobs, o.Tasks)
	case o.Queues > o.Jobs:
		return fmt.Errorf("--queues is %d and --jobs only %d; each queue needs a job", o.Queues, o.Jobs)
	}
	return nil
}

// opener makes a target with these queues and nodes, and says in words how it is given its work.
type opener func(context.Context, Options, *queuefile.File, []sched.NodeSpec) (t target, submits string, err error)

// run plays rounds until enough work has been timed.
func run(ctx context.Context, o Options, open opener) (_ *Result, err error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	queues, err := queueFile(o.Queues)
	if err != nil {
		return nil, err
	}
	var nodes []sched.NodeSpec
	if o.Mixed {
		nodes = mixedNodes(o.Nodes)
	} else {
		nodes = equalNodes(o)
	}
	t, submits, err := open(ctx, o, queues, nodes)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.close()) }()
	var w workload = &equal{Options: o, target: t, ledger: newLedger(nodes)}
	if o.Mixed {
		w = newMixed(o, t, newLedger(nodes))
	}
	o.Progress("filling the cluster")
	if err := w.prepare(ctx); err != nil {
		return nil, err
	}
	stopProfile, err := startProfile(o.Profile)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stopProfile()) }()
	r := &Result{Nodes: o.Nodes, Jobs: o.Jobs, Queues: o.Queues, Tasks: o.Tasks, Submits: submits}
	for r.Rounds == 0 || r.Seconds < o.Time.Seconds() {
		o.Progress("round %d: %.1f of %g s timed", r.Rounds+1, r.Seconds, o.Time.Seconds())
		if err := w.round(ctx, r); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func startProfile(path string) (stop func() error, err error) {
	if path == "" {
		return func() error { return nil }, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, fmt.Errorf("--profile: %w", err)
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}
