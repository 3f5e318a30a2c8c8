package bench

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/manager"
)

type scaleOptions struct {
	nodes, running, pending, array, sizes int
	store                                 storeFlags
	// hold, if set, is told the path of the admin's configuration once the cluster is full. The benchmark then goes no further.
	hold func(config string)
}

// ScaleResult is a manager's footprint at each stage, and how soon its successor is at work.
type ScaleResult struct {
	Nodes       int `json:"nodes"`
	Running     int `json:"running_tasks"`
	RunningJobs int `json:"running_jobs"`
	Pending     int `json:"pending_jobs"`
	Sizes       int `json:"sizes"`

	Empty       Footprint `json:"empty"`
	WithNodes   Footprint `json:"with_nodes"`
	WithRunning Footprint `json:"with_running"`
	WithPending Footprint `json:"with_pending"`
	NewLeader   Footprint `json:"new_leader"`
	// These are from the kill. The second ends when every node is back, and has been given work for its free room.
	FirstLaunchSeconds float64 `json:"first_launch_s"`
	AllNodesSeconds    float64 `json:"all_nodes_s"`
}

func (r *ScaleResult) String() string {
	text := fmt.Sprintf("%-40s%s\n", "", footprintHeading)
	row := func(f Footprint, format string, args ...any) {
		text += fmt.Sprintf("%-40s%v\n", fmt.Sprintf(format, args...), f)
	}
	row(r.Empty, "empty")
	row(r.WithNodes, "+ %d nodes", r.Nodes)
	row(r.WithRunning, "+ %d running tasks, in %d jobs", r.Running, r.RunningJobs)
	row(r.WithPending, "+ %d pending jobs, of %d sizes", r.Pending, min(r.Sizes, r.Pending))
	row(r.NewLeader, "the new leader")
	return text + fmt.Sprintf("after the kill: the first launch in %.1f s; every node back and full in %.1f s", r.FirstLaunchSeconds, r.AllNodesSeconds)
}

func scaleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scale",
		Short: "Measure a large manager's memory, and how soon a new leader schedules",
		Long: `Run a manager in a process of its own, with simulated agents. Fill the nodes
with running tasks, and queue jobs that all differ in name and command.
Then kill the manager, end a task on every node, and time the next leader:
the same manager started again or, with --etcd, one that has stood by.`,
		Example: `  heddle bench scale
  heddle bench scale --nodes 500 --running 10000 --pending 10000 --json`,
	}
	var o scaleOptions
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVar(&o.nodes, "nodes", 5000, "`N` nodes")
	flags.IntVar(&o.running, "running", 100_000, "`N` running tasks, a multiple of --nodes")
	flags.IntVar(&o.array, "array", 10, "`N` running tasks in each job")
	flags.IntVar(&o.pending, "pending", 100_000, "`N` pending jobs")
	flags.IntVar(&o.sizes, "sizes", defaultSizes, "`N` sizes among the jobs; with one for each, the scheduler can treat no two alike")
	hold := flags.Bool("hold", false, "once the cluster is full, print the path of its admin's configuration and keep it until Ctrl-C")
	o.store.add(flags)
	return report(cmd, func(ctx context.Context, progress func(string, ...any)) (fmt.Stringer, error) {
		if *hold {
			o.hold = func(config string) { fmt.Fprintln(cmd.OutOrStdout(), config) }
		}
		return measureScale(ctx, o, progress)
	})
}

func (o scaleOptions) check() error {
	err := cmp.Or(checkRange("nodes", o.nodes, 1, maxNodes), checkRange("running", o.running, o.nodes, maxTasks),
		checkRange("array", o.array, 1, o.running), checkRange("pending", o.pending, o.nodes, maxJobs), checkRange("sizes", o.sizes, 1, maxTasks))
	if err == nil && o.running%o.nodes != 0 {
		return fmt.Errorf("--running is %d; it must be a multiple of --nodes, %d, so that the tasks just fill the nodes", o.running, o.nodes)
	}
	return err
}

func measureScale(ctx context.Context, o scaleOptions, progress func(string, ...any)) (_ *ScaleResult, err error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	managers := 1
	if o.store.endpoints != "" {
		managers = 2
	}
	s, err := openSite(ctx, managers, o.store.arguments(), progress)
	defer s.close(&err)
	if err != nil {
		return nil, err
	}
	r := &ScaleResult{Nodes: o.nodes, Running: o.running, RunningJobs: (o.running + o.array - 1) / o.array, Pending: o.pending, Sizes: o.sizes}
	array := func(number int) *heddlev1.SubmitJobRequest {
		return distinctJob(number, min(o.array, o.running-number*o.array), o.sizes)
	}
	single := func(number int) *heddlev1.SubmitJobRequest { return distinctJob(number, 1, o.sizes) }
	for _, stage := range []struct {
		after *Footprint
		play  func() error
	}{
		{&r.Empty, func() error { return nil }},
		{&r.WithNodes, func() error { return s.addNodes(equalNodes(Options{Nodes: o.nodes, Tasks: o.running}), false) }},
		{&r.WithRunning, func() error {
			if err := s.submit(0, r.RunningJobs, array); err != nil {
				return err
			}
			return s.awaitLaunches(o.running)
		}},
		{&r.WithPending, func() error { return s.submit(r.RunningJobs, r.RunningJobs+o.pending, single) }},
		{&r.NewLeader, func() error {
			if o.hold == nil {
				return s.replaceLeader(r)
			}
			s.progress("the cluster is full; Ctrl-C ends it\n")
			o.hold(filepath.Join(s.managers[0].dir, manager.AdminFile))
			<-s.life.Done()
			return context.Cause(s.life)
		}},
	} {
		if err := stage.play(); err != nil {
			return nil, err
		}
		if *stage.after, err = s.managers[0].footprint(s.life); err != nil {
			return nil, err
		}
	}
	if c := s.tally.read(); c.launched != o.running+o.nodes || c.forgotten != o.nodes {
		return nil, fmt.Errorf("the nodes had room for %d launches and reported %d exits, but got %d launches and %d forgets", o.running+o.nodes, o.nodes, c.launched, c.forgotten)
	}
	return r, nil
}

func (s *site) awaitLaunches(want int) error {
	return s.await("launches", func() (int, int) { return s.tally.read().launched, want })
}

func (s *site) replaceLeader(r *ScaleResult) error {
	// A node tells of these only in its next hello.
	for _, n := range s.nodes {
		n.endOne()
	}
	s.tally.change(func(c *counts) { c.firstLaunch = time.Time{} })
	killed := time.Now()
	if s.managers[0].kill(); len(s.managers) > 1 {
		s.managers = s.managers[1:]
	} else if err := s.managers[0].start(s.end); err != nil {
		return err
	}
	if err := s.awaitLaunches(r.Running + r.Nodes); err != nil {
		return err
	}
	r.FirstLaunchSeconds, r.AllNodesSeconds = s.tally.read().firstLaunch.Sub(killed).Seconds(), time.Since(killed).Seconds()
	return s.await("forgets", func() (int, int) { return s.tally.read().forgotten, r.Nodes })
}
