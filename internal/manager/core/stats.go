package core

import (
	"maps"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

// maxCauses bounds the causes that are counted apart, since a newer agent may report any.
const maxCauses = 32

// Totals count from the core's load.
type Totals struct {
	Submitted, Placed, Preempted, Promoted int64
	// Waits are those of jobs before their first start, of tasks before they run again, and of shims' asks.
	Waits  int64
	Waited time.Duration
	// JobsEnded is by outcome, and Exits by cause.
	JobsEnded, Exits map[string]int64
}

func (t *Totals) noteWait(waited time.Duration) { t.Waits, t.Waited = t.Waits+1, t.Waited+waited }

func (t *Totals) noteExit(cause job.Cause) {
	if t.Exits[string(cause)] == 0 && len(t.Exits) >= maxCauses {
		cause = "other"
	}
	t.Exits[string(cause)]++
}

// Sample is the sum of the nodes that are not lost, as their views would give it.
type Sample struct {
	Time                            time.Time
	Capacity, Allocated, Used, Lent resource.Vector
}

// Sample looks at every node.
func (c *Core) Sample() Sample {
	s := Sample{Time: c.now}
	add := func(sum *resource.Vector, v resource.Vector) {
		sum.CPU, sum.Mem, sum.GPU = sum.CPU+v.CPU, sum.Mem+v.Mem, sum.GPU+v.GPU
	}
	c.nodes.Scan(func(_ string, n *node) bool {
		if n.place != nil && !n.Lost {
			allocated, _ := n.place.Allocated()
			_, lent := n.place.Lendable()
			add(&s.Capacity, n.place.Capacity)
			add(&s.Allocated, allocated)
			add(&s.Used, measured(n.load.GetUsed()))
			add(&s.Lent, lent)
		}
		return true
	})
	return s
}

// Stats is the cluster in numbers.
type Stats struct {
	Totals
	// These are by state. Jobs and Tasks are of the unfinished jobs.
	Jobs, Tasks, Nodes, Shims map[string]int
	Queues                    []sched.QueueStatus
	// Capacity includes shims' nodes. The other three are of agents' nodes.
	Capacity, Used, Lendable, Lent resource.Vector
	// Backlog is the batches that wait for the store.
	Backlog int
}

// Stats looks at every node and unfinished job.
func (c *Core) Stats() Stats {
	s := Stats{
		Totals: c.totals, Jobs: map[string]int{}, Tasks: map[string]int{}, Nodes: map[string]int{}, Shims: map[string]int{},
		Queues: slices.Collect(c.sched.Queues()), Capacity: c.sched.Capacity(), Backlog: len(c.sealed),
	}
	s.JobsEnded, s.Exits = maps.Clone(s.JobsEnded), maps.Clone(s.Exits)
	var pending, running, jobsRunning int
	c.active.Scan(func(_ uint64, e *entry) bool {
		counts := e.Counts()
		if pending, running = pending+counts.Pending, running+counts.Running; e.State() == job.Running {
			jobsRunning++
		}
		return true
	})
	s.Jobs[string(job.Pending)], s.Jobs[string(job.Running)] = c.active.Len()-jobsRunning, jobsRunning
	s.Tasks[string(job.Pending)], s.Tasks[string(job.Running)] = pending, running
	for _, n := range c.nodes.Values() {
		if s.Nodes[n.state()]++; n.place != nil {
			lendable, lent := n.place.Lendable()
			s.Used, s.Lendable, s.Lent = s.Used.Add(measured(n.load.GetUsed())), s.Lendable.Add(lendable), s.Lent.Add(lent)
		}
	}
	for _, shim := range c.shims.byName.Values() {
		s.Shims[shim.state()]++
	}
	return s
}
