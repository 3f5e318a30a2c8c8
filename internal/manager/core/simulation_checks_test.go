package core

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

// heldInCapped returns the CPU of the guaranteed allocations in the queue that has a max.
func heldInCapped(c *Core) (cpu int64) {
	count := func(a *sched.Allocation) {
		if a.Class == sched.Guaranteed && a.App.Queue == "capped" {
			cpu += a.Size.CPU
		}
	}
	for _, n := range c.nodes.Values() {
		for _, held := range heldOn(n) {
			count(held.Allocation)
		}
	}
	for _, sh := range c.shims.byName.Values() {
		if sh.standIn != nil {
			for a := range sh.standIn.Allocations() {
				count(a)
			}
			continue
		}
		for _, a := range sh.session.allocations {
			count(a.Allocation)
		}
	}
	return cpu
}

// checkTurn holds a manager's memory against a recount, and against what really runs.
func (s *simulation) checkTurn(m *simManager, cappedBefore int64) {
	c := m.core
	recount(s, c)
	// What returns from a lost node is counted whether or not it fits, but no placement may add to that.
	if held := heldInCapped(c); held > max(cappedBefore, cappedCores*resource.Unit) {
		s.Fatalf("placements took a queue with a max of %d cores from %d to %d thousandths", cappedCores, cappedBefore, held)
	}
	if m != s.leader {
		return
	}
	for _, agent := range s.nodes {
		n, _ := c.nodes.Get(agent.name)
		for _, t := range agent.records {
			t.givenUp = t.givenUp || n.Lost
			if _, a := c.attemptAt(t.Key); t.Exit == nil && !t.givenUp && (a == nil || a.Ended()) {
				s.Fatalf("%v runs on %s, but the manager has it as %+v", t, agent.name, a)
			}
		}
	}
}

// checkStore is given a core that has just been loaded, after any prefix of the commits.
func (s *simulation) checkStore(c *Core) {
	recount(s, c)
	for _, j := range s.jobs {
		if e, _ := c.findJob(j.id); j.id != "" && (e == nil || e.key != j.spec.Name || j.outcome != "" && j.outcome != string(e.State())) {
			s.Fatalf("job %s was acknowledged, with the outcome %q, and is lost or runs again", j.id, j.outcome)
		}
	}
}

// checkStart holds a task that is about to start against all that has run.
func (s *simulation) checkStart(t *simTask) {
	j := s.jobNamed(t.launch.JobName)
	if j.outcome != "" {
		s.Fatalf("%v starts, though its job has %s", t, j.outcome)
	}
	for _, other := range s.runs[t.Key.Job] {
		sameRank := other.Key.Rank == t.Key.Rank
		switch {
		case sameRank && other.Key.Attempt == t.Key.Attempt, j.ask != nil && !sameRank && t.piece() == other.piece():
			s.Fatalf("%v starts twice", t)
		case other.givenUp:
		case other.Exit == nil && other.Key.Attempt != t.Key.Attempt && (sameRank || j.spec.Kind == "gang"):
			s.Fatalf("%v starts while %v runs", t, other)
		case sameRank && j.spec.Kind == "array" && other.succeeded():
			s.Fatalf("%v starts, though %v has succeeded", t, other)
		}
	}
	s.runs[t.Key.Job] = append(s.runs[t.Key.Job], t)
	s.counts["attempts"]++

	var held resource.Vector
	devices := map[int32]int64{}
	for _, other := range t.agent.running() {
		if !other.revocable && !other.givenUp {
			held = held.Add(other.size)
			for _, device := range other.gpus {
				if devices[device] += other.size.GPU / int64(len(other.gpus)); devices[device] > resource.Unit {
					s.Fatalf("%v overfills GPU %d of %s", t, device, t.agent.name)
				}
			}
		}
	}
	if !simCapacity.Covers(held) {
		s.Fatalf("with %v, %s runs %v", t, t.agent.name, held)
	}
}

func (t *simTask) piece() string { return string(t.launch.Command[len(t.launch.Command)-1]) }

func (t *simTask) succeeded() bool { return t.Exit.GetCause() == "exited" && t.Exit.GetCode() == 0 }

// checkRecovery runs once the faults have stopped: all work gets done, evictions stop, and then nothing is left.
func (s *simulation) checkRecovery() {
	// Copies of calls that undo these are still on their way.
	s.runFor(time.Minute, nil)
	for _, a := range s.nodes {
		s.resume(a)
		a.lend(1)
	}
	for _, j := range s.jobs {
		if j.id != "" && j.outcome == "" {
			s.release(j)
		}
	}
	s.finish(func(j *simJob) bool { return j.spec.Kind != "service" || j.cancelled })
	s.runFor(10*time.Minute, nil)
	for _, j := range s.jobs {
		// A version is committed untried if its service holds nothing.
		if must(s.findJob(j.id)).plan().Spec.Groups[0].Command[0] == "crash" {
			s.rollOut(j, "serve")
		}
	}
	s.runFor(10*time.Minute, nil)
	started := s.counts["attempts"]
	if s.runFor(10*time.Minute, nil); s.counts["attempts"] > started {
		s.Fatalf("under fixed demand, tasks are still being stopped and started")
	}
	for _, j := range s.jobs {
		if view := s.job(j.id); j.outcome == "" {
			if e := must(s.findJob(j.id)); int(view.Ready) != e.Scale() || e.Rollout.Active() {
				s.Fatalf("a service has not recovered: %v", view)
			}
			s.cancel(j)
		}
	}
	s.finish(func(*simJob) bool { return true })
	s.runFor(time.Minute, nil)
	for _, j := range s.jobs {
		s.checkOutcome(j)
	}
	s.checkIdle()
}

func (s *simulation) finish(ends func(*simJob) bool) {
	unfinished := func(j *simJob) bool { return j.id == "" || j.outcome == "" && ends(j) }
	busy := func(sh *simShim) bool { return len(sh.asks)+len(sh.held) > 0 }
	s.runFor(3*time.Hour, func() bool { return !slices.ContainsFunc(s.jobs, unfinished) && !slices.ContainsFunc(s.shims, busy) })
	if i := slices.IndexFunc(s.jobs, unfinished); i >= 0 {
		s.Fatalf("with no more faults, a job does not end: %v", s.job(s.jobs[i].id))
	}
	if i := slices.IndexFunc(s.shims, busy); i >= 0 {
		s.Fatalf("with no more faults, shim %s still waits for %v", s.shims[i].name, s.shims[i].asks)
	}
}

// checkOutcome holds what the manager says of a job against what its tasks did.
func (s *simulation) checkOutcome(j *simJob) {
	e := must(s.findJob(j.id))
	if program := j.spec.Groups[0].Command[0]; (program == "work" || program == "direct") && !j.cancelled && j.outcome != "succeeded" {
		s.Fatalf("a job that never fails by itself has not succeeded: %v", s.job(j.id))
	}
	for index := range e.Ranks.Len() {
		if e.TaskState(index) != job.Succeeded || e.master != nil && index == 0 {
			continue
		}
		key := strayKeyOf(s.keyOf(e, e.Latest(index)))
		if !slices.ContainsFunc(s.runs[j.id], func(t *simTask) bool { return strayKeyOf(t.Key) == key && t.succeeded() }) {
			s.Fatalf("%+v is said to have succeeded, and has not", key)
		}
	}
}

func (s *simulation) checkIdle() {
	if s.Core.jobs.Len() != len(s.jobs) {
		s.Fatalf("%d submissions made %d jobs", len(s.jobs), s.Core.jobs.Len())
	}
	s.sameOnDisk()
	for _, a := range s.nodes {
		n, _ := s.Core.nodes.Get(a.name)
		if held, revocable := n.place.Allocated(); len(a.records) > 0 || held.Add(revocable) != (resource.Vector{}) {
			s.Fatalf("on an idle cluster, %s has the records %v, and %v are counted", a.name, a.records, held.Add(revocable))
		}
	}
	s.jobs = nil
	s.runFor(2*testConfig.Retention, nil)
	if s.activeBytes != 0 || s.history.bytes != 0 || len(s.records) > len(s.nodes)+len(s.shims)+4+s.usage.Len() {
		s.Fatalf("%d records outlast the retention", len(s.records))
	}
}
