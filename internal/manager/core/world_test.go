package core

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/record"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/trace"
)

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world is a core with a store in memory, and agents that keep the protocol's rules.
type world struct {
	fataler
	*Core
	now       time.Time
	records   map[string][]byte
	agents    []*fakeAgent
	starts    map[strayKey]int
	stops     map[strayKey]string // the incarnation that ordered each
	fakeShims []*fakeShim
	facts     []trace.Fact
}

type fakeAgent struct {
	info     *agentv1.NodeInfo
	name     string
	session  SessionID
	attempts []*fakeAttempt
	inbox    []*agentv1.SessionResponse
	outbox   []*agentv1.Report
	// answer, if set, decides what becomes of an order to get ready; with nil, nothing does.
	answer   func(*agentv1.Prepare) *agentv1.Prepared
	prepared map[uint64]bool
	revoked  []string
	drained  bool
	idle     *agentv1.Resources
}

type fakeAttempt struct {
	*agentv1.Report
	launch    *agentv1.Launch
	task      *agentv1.LaunchTask
	stopping  string
	delay     time.Duration
	grace     time.Duration
	revocable bool
}

var testConfig = Config{NodeTimeout: time.Minute, Retention: 24 * time.Hour, GrantLife: time.Hour, GrantLimit: 8, Facts: true}

func newWorld(t fataler, capacities ...resource.Vector) *world {
	w := &world{fataler: t, now: time.Unix(1_000_000, 0), records: map[string][]byte{}, starts: map[strayKey]int{}, stops: map[strayKey]string{}}
	w.Core = w.load()
	w.Found(&recordv1.Cluster{Name: "test", Incarnation: "i"})
	w.ResetFirstAdmin(w.now, "root", []byte("token"))
	for _, capacity := range capacities {
		w.join(capacity)
	}
	w.settle()
	return w
}

func (w *world) join(capacity resource.Vector) {
	a := &fakeAgent{name: fmt.Sprint("n", len(w.agents)), info: &agentv1.NodeInfo{Capacity: resourcesOf(capacity)}}
	w.agents = append(w.agents, a)
	w.ok(w.Join(w.now, w.now, a.name, []byte(a.name), false))
	w.connect(a)
}

func cores(n int64) resource.Vector { return resource.Vector{CPU: n * resource.Unit} }

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatalf("unexpected error: %v", err)
	}
}

func (w *world) admin() *User {
	u, _ := w.users.Get(FirstAdmin)
	return u
}

func (w *world) load() *Core {
	w.Helper()
	c, err := Load(testConfig, func(yield func(record.Op, error) bool) {
		for _, key := range slices.Sorted(maps.Keys(w.records)) {
			if !yield(record.Op{Key: key, Value: w.records[key]}, nil) {
				return
			}
		}
	}, func() time.Time { return w.now })
	w.ok(err)
	// So that the jobs that follow are shelved, and opened again, at every turn.
	c.shelf = newShelf(1)
	return c
}

// crash drops the manager's memory, with all that it had not committed.
func (w *world) crash() {
	w.Core = w.load()
	for _, s := range w.fakeShims {
		s.session, s.events = 0, nil
	}
	for _, a := range w.agents {
		a.session, a.inbox, a.outbox = 0, nil, nil
	}
}

// write applies a batch under etcd's rules.
func (w *world) write(b Batch) {
	w.Helper()
	bytes := 0
	for i, op := range b.Ops {
		bytes += len(op.Key) + len(op.Value)
		for j, other := range b.Ops {
			if i != j && (op.Key == other.Key || strings.HasSuffix(op.Key, "/") && strings.HasPrefix(other.Key, op.Key)) {
				w.Fatalf("one transaction names both %s and %s", op.Key, other.Key)
			}
		}
		if w.records[op.Key] = op.Value; op.Value == nil {
			maps.DeleteFunc(w.records, func(key string, _ []byte) bool {
				return key == op.Key || strings.HasSuffix(op.Key, "/") && strings.HasPrefix(key, op.Key)
			})
		}
	}
	if len(b.Ops) > record.MaxOps || bytes > record.MaxBytes {
		w.Fatalf("a transaction of %d operations and %d bytes", len(b.Ops), bytes)
	}
}

// commit commits one batch, if there is one, and lets its orders out.
func (w *world) commit() bool {
	b, ok := w.Take()
	w.write(b)
	w.facts = append(w.facts, b.Facts...)
	for _, order := range b.Orders {
		for _, s := range w.fakeShims {
			s.receive(order)
		}
		for _, a := range w.agents {
			if a.session == order.Session && order.Message != nil {
				a.inbox = append(a.inbox, order.Message)
			}
		}
	}
	return ok
}

func (w *world) connect(a *fakeAgent) {
	hello := &agentv1.Hello{Info: a.info}
	for _, attempt := range a.attempts {
		report := proto.CloneOf(attempt.Report)
		report.Resources, report.Gpus = attempt.launch.GetResources(), attempt.task.GetGpus()
		hello.Reports = append(hello.Reports, report)
	}
	session, err := w.Connect(w.now, a.name, []byte(a.name), 0, hello)
	w.ok(err)
	a.session, a.inbox, a.outbox, a.prepared = session, nil, nil, map[uint64]bool{}
}

func (w *world) cut(a *fakeAgent) {
	w.Disconnect(w.now, a.name, a.session, 0)
	a.session, a.inbox, a.outbox = 0, nil, nil
}

func (a *fakeAgent) find(key *agentv1.AttemptKey) int {
	return slices.IndexFunc(a.attempts, func(b *fakeAttempt) bool {
		return strayKeyOf(b.Key) == strayKeyOf(key)
	})
}

// exchange has an agent obey its orders and send its reports, and says whether there were any.
func (w *world) exchange(a *fakeAgent) bool {
	busy := len(a.inbox)+len(a.outbox) > 0
	var answers []*agentv1.Prepared
	for _, message := range a.inbox {
		for _, order := range message.Prepares {
			answers = append(answers, a.prepare(order)...)
		}
		for _, id := range message.Abandons {
			delete(a.prepared, id)
		}
		for _, launch := range message.Launches {
			delete(a.prepared, launch.Preparation)
			for _, task := range launch.Tasks {
				w.begin(a, launch, task)
			}
		}
		for _, order := range message.Reclasses {
			if i := a.find(order.Key); i >= 0 {
				a.attempts[i].revocable = order.Revocable
			}
		}
		if a.revoked = append(a.revoked, message.Revoked...); message.Drained != nil {
			a.drained = *message.Drained
		}
		if message.Idle != nil {
			a.idle = message.Idle
		}
		for _, stop := range message.Stops {
			if i := a.find(stop.Key); i >= 0 && a.attempts[i].stopping == "" {
				w.stops[strayKeyOf(stop.Key)] = w.cluster.Incarnation
				a.attempts[i].stopping, a.attempts[i].delay, a.attempts[i].grace = stop.Cause, stop.Delay.AsDuration(), stop.Grace.AsDuration()
			}
		}
		for _, key := range message.Forgets {
			if i := a.find(key); i >= 0 {
				a.attempts = slices.Delete(a.attempts, i, i+1)
			}
		}
	}
	w.Report(w.now, a.name, a.session, a.outbox)
	w.Prepared(w.now, a.name, a.session, answers)
	a.inbox, a.outbox = nil, nil
	return busy
}

func (a *fakeAgent) prepare(order *agentv1.Prepare) []*agentv1.Prepared {
	a.prepared[order.Id] = true
	answer := &agentv1.Prepared{}
	if a.answer != nil {
		answer = a.answer(order)
	}
	if answer == nil {
		return nil
	}
	if answer.Id = order.Id; order.Port {
		answer.Port = 20_000 + int32(order.Id)
	}
	return []*agentv1.Prepared{answer}
}

func (w *world) begin(a *fakeAgent, launch *agentv1.Launch, task *agentv1.LaunchTask) {
	if a.find(task.Key) >= 0 {
		return
	}
	key := strayKeyOf(task.Key)
	if w.starts[key]++; w.starts[key] > 1 {
		w.Fatalf("%+v started twice", key)
	}
	a.attempts = append(a.attempts, &fakeAttempt{Report: &agentv1.Report{Key: task.Key}, launch: launch, task: task, revocable: launch.Revocable})
	a.outbox = append(a.outbox, &agentv1.Report{Key: task.Key})
}

func (a *fakeAgent) running() []*fakeAttempt {
	return slices.DeleteFunc(slices.Clone(a.attempts), func(b *fakeAttempt) bool { return b.Exit != nil })
}

func (a *fakeAgent) exit(attempt *fakeAttempt, code int32) {
	attempt.Exit = &agentv1.Exit{Cause: "exited", Code: &code}
	if attempt.stopping != "" {
		attempt.Exit.Cause = attempt.stopping
	}
	a.outbox = append(a.outbox, proto.CloneOf(attempt.Report))
}

// settle runs until nothing more happens by itself.
func (w *world) settle() {
	for busy := true; busy; {
		busy = w.Advance(w.now)
		busy = w.commit() || busy
		for _, a := range w.agents {
			busy = w.exchange(a) || busy
		}
	}
}

// pass lets time go by, waking the core whenever it asks.
func (w *world) pass(d time.Duration) {
	end := w.now.Add(d)
	for wake := w.Wake(); !wake.IsZero() && wake.Before(end); wake = w.Wake() {
		if wake.After(w.now) {
			w.now = wake
		}
		w.Advance(w.now)
		for w.Full() {
			w.commit()
		}
	}
	w.now = end
}

// finishAll ends every attempt with code 0 until no more are started.
func (w *world) finishAll() {
	for busy := true; busy; {
		busy = false
		w.settle()
		for _, a := range w.agents {
			for _, attempt := range a.running() {
				a.exit(attempt, 0)
				busy = true
			}
		}
	}
}

func specOf(count int32, edit func(*heddlev1.JobSpec)) *heddlev1.JobSpec {
	spec := &heddlev1.JobSpec{Groups: []*heddlev1.Group{{Count: count, Command: []string{"true"}}}}
	if edit != nil {
		edit(spec)
	}
	return spec
}

func asArray(spec *heddlev1.JobSpec) { spec.Kind = "array" }

func (w *world) trySubmit(spec *heddlev1.JobSpec, key string) (*heddlev1.Job, error) {
	s, err := Prepare(&heddlev1.SubmitJobRequest{Spec: spec, Key: key}, "")
	if err != nil {
		return nil, err
	}
	return w.Submit(w.now, w.admin(), s)
}

func (w *world) submit(spec *heddlev1.JobSpec) string {
	w.Helper()
	job, err := w.trySubmit(spec, "")
	w.ok(err)
	return job.Id
}

func (w *world) job(id string) *heddlev1.Job {
	w.Helper()
	response, err := w.GetJob(w.admin(), &heddlev1.GetJobRequest{Id: id})
	w.ok(err)
	return response.Job
}
