package sched_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
	"github.com/heddle-scheduler/heddle/internal/seeded"
)

func pick[T any](t *rapid.T, what string, from ...T) T { return rapid.SampledFrom(from).Draw(t, what) }

func drawAmounts(t *rapid.T, what string, least, most int64) (amounts []sched.Amount) {
	for _, name := range pick(t, what, nil, nil, []string{resource.CPU}, []string{resource.GPU}, []string{resource.CPU, resource.GPU}) {
		amounts = append(amounts, sched.Amount{Name: name, Value: resource.Unit * rapid.Int64Range(least, most).Draw(t, name)})
	}
	return amounts
}

// drawConfig makes trees that a queue file would refuse, too: the scheduler must be safe with any.
func drawConfig(t *rapid.T, limits bool) sched.Config {
	queue := func(name string, children ...sched.QueueConfig) sched.QueueConfig {
		q := sched.QueueConfig{
			Name: name, Queues: children, Guaranteed: drawAmounts(t, "guaranteed", 1, 10), Weight: pick(t, "weight", 1.0, 3),
			Policy: pick(t, "policy", sched.Fair, sched.Fair, sched.Easy, sched.FIFO), Spread: pick(t, "spread", false, false, true),
			PreemptAfter:        pick(t, "preempt after", 0, 30*time.Second, sched.Never),
			PriorityAcrossUsers: rapid.Bool().Draw(t, "across"), PreemptByPriority: rapid.Bool().Draw(t, "by priority"),
		}
		if limits {
			q.Max, q.UserMax = drawAmounts(t, "max", 4, 16), drawAmounts(t, "user max", 4, 16)
		}
		return q
	}
	config := sched.DefaultConfig()
	config.Queues = []sched.QueueConfig{queue("a", queue("x"), queue("y")), queue("b"), queue("c")}
	switch pick(t, "tree", "whole", "whole", "without c", "a as a leaf", "b as a parent") {
	case "without c":
		config.Queues = config.Queues[:2]
	case "a as a leaf":
		config.Queues[0].Queues = nil
	case "b as a parent":
		config.Queues[1].Queues = []sched.QueueConfig{queue("z")}
	}
	return config
}

func drawNode(t *rapid.T) sched.NodeSpec {
	spec := sched.NodeSpec{
		Capacity: resource.Vector{CPU: pick[int64](t, "cpu", 4000, 8000), Mem: 8, GPU: pick[int64](t, "gpu", 0, 2000, 4000)},
		Labels:   map[string]string{"rack": pick(t, "rack", "r1", "r2")},
	}
	if spec.Capacity.GPU == 4000 {
		spec.Links = []int{0, 0, 2, 2}
	}
	return spec
}

func (w *world) drawJob(t *rapid.T, runs ...time.Duration) {
	part := func() sched.Part {
		size := resource.Vector{CPU: pick[int64](t, "cpu", 1000, 2000, 4000), Mem: pick[int64](t, "mem", 0, 1, 4), GPU: pick[int64](t, "gpu", 0, 0, 500, 1000, 2000)}
		return sched.Part{Size: size, Count: rapid.IntRange(1, 4).Draw(t, "count")}
	}
	ask, run := sched.AskSpec{Parts: []sched.Part{part()}, Gang: true}, pick(t, "run", runs...)
	switch pick(t, "kind", "array", "array", "gang", "mixed", "same", "nodes", "labelled", "confined") {
	case "array":
		ask.Gang = false
	case "mixed":
		ask.Parts = append(ask.Parts, part())
	case "same":
		ask.Same = "rack"
	case "nodes":
		ask.Nodes = min(ask.Parts[0].Count, 2)
	case "confined":
		ask.Confine = pick(t, "confinement", sched.Confinement{Only: []string{"n1", "n3"}}, sched.Confinement{Exclude: []string{"n2"}}, sched.Confinement{MaxCPU: 4000})
	case "labelled":
		ask.Require = map[string]string{"rack": "r1"}
	}
	ask.Limit = run * pick[time.Duration](t, "limit", 0, 1, 3)
	app := sched.AppSpec{
		ID: fmt.Sprint(len(w.jobs)), User: pick(t, "user", "ada", "bob"), Queue: pick(t, "queue", "a.x", "a.y", "b", "c"),
		Priority: pick(t, "priority", 0, 0, 1, 2), Class: pick(t, "class", sched.Guaranteed, sched.Guaranteed, sched.Guaranteed, sched.Guaranteed, sched.Preemptible, sched.Revocable),
	}
	app.Promote = app.Class == sched.Revocable && rapid.Bool().Draw(t, "promote")
	if _, never := w.Impossible(&app, &ask); !never {
		w.submit(app, ask, run, pick(t, "grace", 0, 10*time.Second))
	}
}

func drawWorld(t *rapid.T) *world {
	w := newWorld(t, drawConfig(t, true))
	for range rapid.IntRange(1, 5).Draw(t, "nodes") {
		w.addNode(drawNode(t))
	}
	return w
}

// checkReasons holds each waiting job's reason against what is so.
func (w *world) checkReasons() {
	for _, j := range w.jobs {
		if j.waiting == 0 {
			continue
		}
		if e := w.Why(w.now, j.ask); e.Text == "" || e.Code == sched.ReasonStarting || !e.Start.IsZero() && e.Start.Before(w.now) {
			w.Fatalf("job %s waits, and is told: %+v", j.name, e)
		}
	}
	w.ok(w.Recount())
}

func (w *world) jobEvents() map[string]func(*rapid.T) {
	job := func(t *rapid.T, do func(*testJob)) {
		if len(w.jobs) > 0 {
			do(w.jobs[rapid.IntRange(0, len(w.jobs)-1).Draw(t, "job")])
		}
	}
	submit := func(t *rapid.T) { w.drawJob(t, time.Minute, 10*time.Minute) }
	return map[string]func(*rapid.T){
		"submit": submit, "submit more": submit, "submit yet more": submit,
		"cancel": func(t *rapid.T) { job(t, w.cancel) },
		"exit": func(t *rapid.T) {
			job(t, func(j *testJob) {
				if len(j.tasks) > 0 {
					w.end(j, j.tasks[0])
				}
			})
		},
		"update": func(t *rapid.T) {
			job(t, func(j *testJob) {
				if limit := pick(t, "limit", 0, time.Hour); !j.done() {
					w.Amend(j.ask.App, pick(t, "priority", 0, 3), []*sched.Ask{j.ask}, limit)
					for _, task := range j.tasks {
						w.SetLimit(task.Allocation, limit)
					}
				}
			})
		},
		"spare": func(t *rapid.T) {
			job(t, func(j *testJob) {
				for _, task := range j.tasks {
					if task.Class == sched.Guaranteed && !task.App.Promote {
						w.Protect(task.Allocation, true)
						task.evicted = false
					}
				}
			})
		},
		"demote": func(t *rapid.T) {
			job(t, func(j *testJob) {
				promote := rapid.Bool().Draw(t, "and promote")
				for _, task := range j.tasks {
					if j.preempted == 0 {
						w.Protect(task.Allocation, false)
						w.SetClass(w.now, task.Allocation, sched.Revocable, promote)
					}
				}
			})
		},
		"ask what if": func(t *rapid.T) {
			for i := range rapid.IntRange(1, 20).Draw(t, "selectors") {
				ask := sched.AskSpec{Parts: []sched.Part{{Size: resource.Vector{CPU: 1000}, Count: 1}}, Require: map[string]string{"rack": fmt.Sprint("r", i)}}
				w.WhyIf(w.now, sched.AppSpec{User: "ada", Queue: "b"}, ask)
			}
		},
	}
}

func (w *world) clusterEvents() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"decide": func(t *rapid.T) { w.decide(rapid.IntRange(1, 3).Draw(t, "budget")) },
		"wait": func(t *rapid.T) {
			w.advance(pick(t, "for", 0, 5*time.Second, time.Minute))
			w.Pause("", false)
			w.advance(0)
			w.checkReasons()
		},
		"open or close": func(t *rapid.T) { w.SetOpen(pick(t, "node", w.nodes...), rapid.Bool().Draw(t, "open")) },
		"pause":         func(t *rapid.T) { w.Pause("", pick(t, "paused", false, false, true)) },
		"lend": func(t *rapid.T) {
			offer := resource.Vector{CPU: pick[int64](t, "cpu", 0, 1500, 6000), Mem: pick[int64](t, "mem", 0, 4)}
			w.Lend(pick(t, "node", w.nodes...), offer, pick(t, "pressed", false, false, true))
		},
		"join": func(t *rapid.T) { w.addNode(drawNode(t)) },
		"relabel": func(t *rapid.T) {
			n := pick(t, "node", w.nodes...)
			spec := n.NodeSpec
			spec.Labels, spec.Capacity.CPU = map[string]string{"rack": pick(t, "rack", "r1", "r3")}, 8000
			w.UpdateNode(n, spec)
		},
		"remove": func(t *rapid.T) {
			if n := pick(t, "node", w.nodes...); len(w.nodes) > 1 && len(slices.Collect(n.Allocations())) == 0 {
				w.RemoveNode(n)
				w.nodes = slices.DeleteFunc(w.nodes, func(other *sched.Node) bool { return other == n })
			}
		},
		"configure": func(t *rapid.T) { w.Configure(drawConfig(t, true)) },
	}
}

func TestInvariantsUnderEveryOrderOfEvents(t *testing.T) {
	seeded.Check(t, 300, func(t *rapid.T) {
		w := drawWorld(t)
		actions := w.jobEvents()
		maps.Copy(actions, w.clusterEvents())
		for range 3 {
			t.Repeat(actions)
		}
		w.Pause("", false)
		for _, n := range w.nodes {
			w.SetOpen(n, true)
			w.Lend(n, resource.Vector{}, false)
		}
		w.advance(100 * time.Hour)
		// What is left must be past a limit that was lowered after it came, or behind such a job in a FIFO queue.
		for _, j := range w.jobs {
			if _, never := w.Impossible(&j.ask.App.AppSpec, j.ask.AskSpec); never {
				w.cancel(j)
			}
		}
		w.advance(100 * time.Hour)
		if i := slices.IndexFunc(w.jobs, func(j *testJob) bool { return !j.done() }); i >= 0 {
			t.Fatalf("job %d never ends: %+v", i, w.Why(w.now, w.jobs[i].ask))
		}
		w.ok(w.Idle())
	})
}

func TestEvictionsStopUnderFixedDemand(t *testing.T) {
	seeded.Check(t, 500, func(t *rapid.T) {
		w := drawWorld(t)
		w.Lend(w.nodes[0], resource.Vector{CPU: pick[int64](t, "lent", 0, 3000)}, false)
		for range rapid.IntRange(5, 25).Draw(t, "jobs") {
			w.drawJob(t, 0)
			w.advance(pick(t, "pause", 0, time.Minute))
		}
		w.advance(time.Hour)
		before := w.evictions
		if w.advance(time.Hour); w.evictions != before || !w.Wake().IsZero() {
			t.Fatalf("%d more were evicted in the second hour; the next wake is %v", w.evictions-before, w.Wake())
		}
		w.checkReasons()
	})
}

func TestNoVictimsQueueFallsBelowItsGuarantee(t *testing.T) {
	seeded.Check(t, 500, func(t *rapid.T) {
		config := drawConfig(t, false)
		var simplify func([]sched.QueueConfig)
		simplify = func(queues []sched.QueueConfig) {
			for i := range queues {
				q := &queues[i]
				q.Guaranteed, q.PreemptByPriority = []sched.Amount{{Name: resource.CPU, Value: 1000 * rapid.Int64Range(0, 9).Draw(t, "cpu")}}, false
				simplify(q.Queues)
			}
		}
		simplify(config.Queues)
		w := newWorld(t, config)
		w.addNode(drawNode(t))
		w.addNode(drawNode(t))
		for range 15 {
			w.drawJob(t, 0)
			before := w.queues()
			w.advance(10 * time.Minute)
			for path, q := range w.queues() {
				// A parent may shrink when one child takes a little from another, whose tasks are larger.
				if path != "a" && q.Allocated.CPU < min(before[path].Allocated.CPU, q.Guaranteed.CPU) {
					t.Fatalf("queue %s fell from %v to %v, below its guarantee of %v", path, before[path].Allocated, q.Allocated, q.Guaranteed)
				}
			}
		}
	})
}
