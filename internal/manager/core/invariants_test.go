package core

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/seeded"
)

// recount holds a core's counters against its allocations and attempts.
func recount(t fataler, c *Core) {
	t.Helper()
	used, held := map[string]resource.Vector{}, map[*usage]resource.Vector{}
	for _, e := range c.jobs.Values() {
		recountJob(t, c, e)
		recountShared(t, e)
		var all, revocable resource.Vector
		for _, a := range e.allocations {
			used[a.Node.Name], held[e.usage] = used[a.Node.Name].Add(a.Size), held[e.usage].Add(a.Size)
			if all = all.Add(a.Size); a.revocable() {
				revocable = revocable.Add(a.Size)
			}
		}
		if counted := cmp.Or(e.amounts, &amounts{}); counted.held != all || counted.revocable != revocable {
			t.Fatalf("job %s counts %v and %v, but holds %v and %v", e.name, counted.held, counted.revocable, all, revocable)
		}
	}
	for _, e := range c.preparing {
		if e.Wanted(0) == 0 || e.due.IsZero() {
			t.Fatalf("job %s is being prepared, but is not wanted or has no deadline", e.name)
		}
		for _, a := range e.preparation.allocations {
			used[a.Node.Name] = used[a.Node.Name].Add(a.Size)
		}
	}
	recountShims(t, c, held)
	for _, u := range c.usage.Values() {
		if u.held != held[u] {
			t.Fatalf("%s counts %v, but holds %v", u.key, u.held, held[u])
		}
	}
	for _, n := range c.nodes.Values() {
		if n.place == nil {
			continue // It has joined, and never connected.
		}
		unacknowledged := 0
		for _, r := range heldOn(n) {
			if r.unacknowledged {
				unacknowledged++
			}
		}
		for _, e := range c.preparing {
			if e.preparation.unanswered[n] {
				unacknowledged++
			}
		}
		for _, task := range n.unknown {
			used[n.Name] = used[n.Name].Add(task.held.Size)
		}
		// After a restore, what has ended unseen still counts beside what has taken its place.
		if reserved, revocable := n.place.Allocated(); reserved.Add(revocable) != used[n.Name] || !n.place.Capacity.Covers(reserved) && c.era() == 0 || n.unacknowledged != unacknowledged {
			t.Fatalf("node %s counts %v and %d unacknowledged, but holds %v and %d", n.Name, reserved.Add(revocable), n.unacknowledged, used[n.Name], unacknowledged)
		}
	}
}

func recountJob(t fataler, c *Core, e *entry) {
	states := map[job.State]int{}
	for index := range e.Ranks.Len() {
		states[e.TaskState(index)]++
		if a := e.Latest(index); e.Kind == job.Gang && a != nil && a.Number != e.Gang.Attempt {
			t.Fatalf("job %s is at attempt %d, but its rank %d at %d", e.name, e.Gang.Attempt, index, a.Number)
		}
	}
	want := job.Counts{Pending: states[job.Pending], Running: states[job.Running], Succeeded: states[job.Succeeded], Failed: states[job.Failed], Cancelled: states[job.Cancelled]}
	switch {
	case e.master != nil:
		recountMaster(t, e, want)
	case e.Kind == job.Service:
		recountService(t, e, want)
	case e.Counts() != want || len(e.allocations) != want.Running || e.Ended() != (want.Pending+want.Running == 0):
		t.Fatalf("job %s is %s and counts %+v, but has %+v in %d allocations", e.name, e.State(), e.Counts(), want, len(e.allocations))
	}
	if e.Kind == job.Gang && want.Running > 0 && (want.Pending > 0 || want.Failed > 0 && e.StopCause(e.Live()[0]) == "") {
		t.Fatalf("gang %s runs in part: %+v", e.name, want)
	}
	if e.State() != job.Pending {
		return
	}
	if view := c.jobView(&User{}, e); view.Reason == "" || view.ReasonCode == "" {
		t.Fatalf("job %s waits for no reason", e.name)
	}
}

// sameOnDisk checks, with all committed, that loading gives back what memory has.
func (w *world) sameOnDisk() {
	loaded := w.load()
	if loaded.jobs.Len() != w.jobs.Len() {
		w.Fatalf("%d jobs were loaded of %d", loaded.jobs.Len(), w.jobs.Len())
	}
	if loaded.history.bytes != w.history.bytes {
		w.Fatalf("a history of %d bytes was loaded as %d", w.history.bytes, loaded.history.bytes)
	}
	for _, e := range w.jobs.Values() {
		twin, _ := loaded.jobs.Get(e.id)
		if !proto.Equal(e.record(), twin.record()) {
			w.Fatalf("job %v was loaded as %v", e.record(), twin.record())
		}
		if m := e.master; m != nil && !e.Ended() && (len(m.asks) != len(twin.master.asks) || len(m.events) != len(twin.master.events)) {
			w.Fatalf("the asks and events %v %v were loaded as %v %v", m.askViews(), m.events, twin.master.askViews(), twin.master.events)
		}
		if len(e.revisions) != len(twin.revisions) || len(e.allocations) != len(twin.allocations) {
			w.Fatalf("job %s was loaded with other revisions or allocations", e.name)
		}
		if len(e.guests.all().byNumber) != len(twin.guests.all().byNumber) || e.shared != nil && e.shared.weight > 0 && twin.shared.weight != e.shared.weight {
			w.Fatalf("job %s was loaded with other guests, or other things shared", e.name)
		}
		for index := range e.Ranks.Len() {
			if want, got := taskView(w.admin(), e, index), taskView(w.admin(), twin, index); !proto.Equal(want, got) {
				w.Fatalf("task %v was loaded as %v", want, got)
			}
		}
	}
}

func drawSpec(t *rapid.T, earlier []string) *heddlev1.JobSpec {
	return specOf(rapid.Int32Range(1, 4).Draw(t, "count"), func(spec *heddlev1.JobSpec) {
		spec.Retries, spec.NoRequeue = rapid.Int32Range(0, 2).Draw(t, "retries"), rapid.IntRange(0, 5).Draw(t, "requeue") == 5
		spec.Env = map[string]string{"V": fmt.Sprint(rapid.IntRange(0, 2).Draw(t, "env"))}
		spec.Groups[0].Resources = map[string]float64{"gpu": rapid.SampledFrom([]float64{0, 0.5, 1}).Draw(t, "gpu")}
		spec.Queue, spec.Preemptible = rapid.SampledFrom([]string{"default", "owner"}).Draw(t, "queue"), rapid.IntRange(0, 4).Draw(t, "preemptible") == 4
		if array := rapid.SampledFrom([]string{"", "", "0-5", "3,60-70:5%2"}).Draw(t, "array"); array != "" {
			spec.Array, spec.Groups[0].Count = array, 0
		}
		if len(earlier) > 0 && rapid.IntRange(0, 3).Draw(t, "depends") == 3 {
			spec.AfterOk = []string{rapid.SampledFrom(earlier).Draw(t, "on")}
		}
	})
}

// faults is the state of one run of TestInvariantsHoldUnderFaults.
type faults struct {
	*world
	submitted    []string          // and perhaps not committed
	acknowledged map[string]string // the outcome of each committed job, once it has one
	calm         func()            // runs once the faults have stopped
}

func (f *faults) observe() {
	loaded := f.load()
	recount(f, loaded)
	for id, outcome := range f.acknowledged {
		if e, _ := loaded.findJob(id); e == nil || outcome != "" && outcome != string(e.Outcome) {
			f.Fatalf("job %s, which was %q, is lost or runs again", id, outcome)
		}
	}
	for _, e := range f.committedJobs(loaded) {
		f.acknowledged[e.name] = string(e.Outcome)
	}
}

// committedJobs leaves out the jobs that loading itself has changed.
func (f *faults) committedJobs(loaded *Core) []*entry {
	if loaded.Mark() > 0 {
		return nil
	}
	return loaded.jobs.Values()
}

func (f *faults) setQueues(guarantee int) {
	file, err := queuefile.Parse("q", fmt.Appendf(nil, "preempt_after: 0\npreempt_by_priority: true\nqueues: [{name: default}, {name: owner, guaranteed: {cpu: %d}}]", guarantee))
	f.ok(err)
	f.ok(f.SetQueues(file))
}

func (f *faults) actions() map[string]func(*rapid.T) {
	agent := func(t *rapid.T) *fakeAgent { return f.agents[rapid.IntRange(0, len(f.agents)-1).Draw(t, "agent")] }
	onJob := func(do func(*rapid.T, string) (*heddlev1.Job, error)) func(*rapid.T) {
		return func(t *rapid.T) {
			if len(f.submitted) == 0 {
				return
			}
			if _, err := do(t, rapid.SampledFrom(f.submitted).Draw(t, "job")); connect.CodeOf(err) != connect.CodeFailedPrecondition {
				f.ok(err)
			}
		}
	}
	return map[string]func(*rapid.T){
		"":        func(*rapid.T) { recount(f, f.Core) },
		"submit":  func(t *rapid.T) { f.submitted = append(f.submitted, f.submit(drawSpec(t, f.submitted))) },
		"advance": func(*rapid.T) { f.Advance(f.now) },
		"commit":  func(*rapid.T) { f.commit(); f.observe() },
		"talk":    func(t *rapid.T) { f.exchange(agent(t)) },
		"settle":  func(*rapid.T) { f.settle(); f.sameOnDisk(); f.observe() },
		"cut":     func(t *rapid.T) { f.cut(agent(t)) },
		"connect": func(t *rapid.T) { f.connect(agent(t)) },
		"wait": func(t *rapid.T) {
			f.pass(rapid.SampledFrom([]time.Duration{time.Second, 2 * time.Minute}).Draw(t, "for"))
		},
		"exit": func(t *rapid.T) {
			a := agent(t)
			if running := a.running(); len(running) > 0 {
				a.exit(running[rapid.IntRange(0, len(running)-1).Draw(t, "attempt")], rapid.Int32Range(0, 1).Draw(t, "code"))
			}
		},
		"cancel": onJob(func(_ *rapid.T, id string) (*heddlev1.Job, error) { return f.Cancel(f.now, f.admin(), id) }),
		"hold":   onJob(func(_ *rapid.T, id string) (*heddlev1.Job, error) { return f.Hold(f.now, f.admin(), id) }),
		"update": onJob(func(t *rapid.T, id string) (*heddlev1.Job, error) {
			limit := durationpb.New(rapid.SampledFrom([]time.Duration{0, time.Hour}).Draw(t, "time"))
			return f.Update(f.now, f.admin(), &heddlev1.UpdateJobRequest{Id: id, Time: limit, Priority: new(rapid.Int32Range(0, 2).Draw(t, "priority"))})
		}),
		"queues": func(t *rapid.T) { f.setQueues(rapid.IntRange(1, 6).Draw(t, "guarantee")) },
		"drain": func(t *rapid.T) {
			_, err := f.Drain(f.now, f.admin(), &heddlev1.DrainNodeRequest{Name: agent(t).name, Deadline: durationpb.New(time.Second)})
			f.ok(err)
		},
		"resume": func(t *rapid.T) {
			_, err := f.Resume(f.admin(), agent(t).name)
			f.ok(err)
		},
		"crash": func(t *rapid.T) {
			if b, ok := f.Take(); ok && rapid.Bool().Draw(t, "the doubtful commit lands") {
				f.write(b)
			}
			f.crash()
			f.submitted = slices.DeleteFunc(f.submitted, func(id string) bool { e, _ := f.findJob(id); return e == nil })
		},
	}
}

func TestInvariantsHoldUnderFaults(t *testing.T) {
	checkUnderFaults(t, func(*faults, map[string]func(*rapid.T)) {})
}

// checkUnderFaults runs seeded orders of events, with any that extend adds.
func checkUnderFaults(t *testing.T, extend func(*faults, map[string]func(*rapid.T))) {
	seeded.Check(t, 200, func(t *rapid.T) {
		node := resource.Vector{CPU: 2000, GPU: 2000}
		f := &faults{world: newWorld(t, node, node, node), acknowledged: map[string]string{}, calm: func() {}}
		f.setQueues(2)
		f.settle()
		actions := f.actions()
		extend(f, actions)
		for range 3 {
			t.Repeat(actions)
		}
		for _, a := range f.agents {
			a.answer = nil
			f.connect(a)
			_, err := f.Resume(f.admin(), a.name)
			f.ok(err)
		}
		for _, id := range f.submitted {
			_, err := f.Release(f.now, f.admin(), id)
			f.ok(err)
		}
		f.calm()
		f.run(2 * time.Minute) // the longest back-off
		f.finishAll()
		f.observe()
		f.sameOnDisk()
		if f.active.Len() > 0 || f.activeBytes != 0 || slices.ContainsFunc(f.agents, func(a *fakeAgent) bool { return len(a.attempts) > 0 }) {
			t.Fatalf("with no more faults, %d jobs have not ended, or an agent still has records", f.active.Len())
		}
		f.pass(2 * testConfig.Retention)
		if f.settle(); len(f.records) > len(f.agents)+len(f.fakeShims)+4+f.usage.Len() || f.history.bytes != 0 {
			t.Fatalf("%d records outlast the retention", len(f.records))
		}
	})
}
