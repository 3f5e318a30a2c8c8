package core

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// fakeMaster makes the calls of a job's latest master.
type fakeMaster struct {
	*world
	id       string
	holder   Holder
	snapshot *heddlev1.RegisterResponse
	seen     int64
}

func asMaster(spec *heddlev1.JobSpec) { spec.Kind = "master" }

func (w *world) startMaster(edit func(*heddlev1.JobSpec)) *fakeMaster {
	m := &fakeMaster{world: w, id: w.submit(specOf(1, func(spec *heddlev1.JobSpec) {
		if asMaster(spec); edit != nil {
			edit(spec)
		}
	}))}
	m.register()
	return m
}

// rank returns the agent and the running attempt of one of the job's ranks.
func (m *fakeMaster) rank(rank int32) (*fakeAgent, *fakeAttempt) {
	for _, a := range m.agents {
		for _, attempt := range a.running() {
			if attempt.Key.Job == m.id && attempt.Key.Rank == rank {
				return a, attempt
			}
		}
	}
	return nil, nil
}

func (m *fakeMaster) exit(rank, code int32) {
	a, attempt := m.rank(rank)
	a.exit(attempt, code)
	m.settle()
}

func (m *fakeMaster) register() {
	m.Helper()
	m.settle()
	if _, attempt := m.rank(0); attempt != nil {
		m.holder = Holder{Key: attempt.Key}
	} else {
		m.holder = Holder{User: m.admin()}
	}
	var err error
	m.snapshot, err = m.Register(m.now, m.holder, &heddlev1.RegisterRequest{Job: m.id})
	m.ok(err)
	m.seen = m.snapshot.Acknowledged
}

func (m *fakeMaster) tryAsk(asks ...*heddlev1.Ask) error {
	defer m.settle()
	_, err := m.SetAsks(m.now, m.holder, &heddlev1.SetAsksRequest{Session: m.snapshot.Session, Asks: asks})
	return err
}

func (m *fakeMaster) tryLaunch(name, allocation string) (*heddlev1.MasterTask, error) {
	defer m.settle()
	response, err := m.LaunchTask(m.now, m.holder, &heddlev1.LaunchTaskRequest{Session: m.snapshot.Session, Name: name, Allocation: allocation, Command: []string{"work"}})
	return response.GetTask(), err
}

func (m *fakeMaster) launch(name, allocation string) {
	m.Helper()
	_, err := m.tryLaunch(name, allocation)
	m.ok(err)
}

// expect reads and acknowledges the events, and holds them against a description.
func (m *fakeMaster) expect(want string) {
	m.Helper()
	var got []string
	for {
		m.settle()
		response, _, err := m.ReadEvents(m.now, m.holder, &heddlev1.ReadEventsRequest{Session: m.snapshot.Session, Acknowledged: m.seen})
		if m.ok(err); len(response.Events) == 0 {
			break
		}
		for _, event := range response.Events {
			m.seen, got = event.Number, append(got, describe(event))
		}
	}
	if strings.Join(got, "; ") != want {
		m.Fatalf("the events are %q; want %q", strings.Join(got, "; "), want)
	}
}

func describe(event *heddlev1.MasterEvent) string {
	if event.Handled {
		return "handled " + describe(&heddlev1.MasterEvent{Event: event.Event})
	}
	switch e := event.Event.(type) {
	case *heddlev1.MasterEvent_TookOver:
		return fmt.Sprint("took over ", len(e.TookOver.Asks))
	case *heddlev1.MasterEvent_TaskChanged:
		return describeTask(e.TaskChanged)
	case *heddlev1.MasterEvent_Granted:
		text := "granted"
		for _, a := range e.Granted.Allocations {
			text += " " + a.Id + "@" + a.Node
		}
		return text
	case *heddlev1.MasterEvent_TaskEnded:
		return e.TaskEnded.Name + " " + e.TaskEnded.State + " " + e.TaskEnded.Cause
	case *heddlev1.MasterEvent_AllocationChanged:
		return fmt.Sprint(e.AllocationChanged.Id, " revocable ", e.AllocationChanged.Revocable)
	case *heddlev1.MasterEvent_Preempting:
		return "preempting " + e.Preempting.Id
	}
	return event.GetAllocationEnded().Id + " " + event.GetAllocationEnded().Cause
}

func TestRestartedMasterGetsASnapshotAndThenTheGap(t *testing.T) {
	w := newWorld(t, cores(4))
	m := w.startMaster(nil)
	m.ok(m.tryAsk(&heddlev1.Ask{Name: "w", Count: 2}))
	m.expect("granted 1.2@n0; granted 1.3@n0")
	m.launch("a", "1.2")
	m.launch("b", "1.3")
	m.ok(m.tryAsk(&heddlev1.Ask{Name: "w", Count: 3}))
	old := *m

	a, master := m.rank(0)
	a.exit(master, 137)
	a.outbox[len(a.outbox)-1].Exit.Cause = "signalled"
	m.exit(1, 0)
	w.crash()
	w.connect(a)
	m.register()
	if s := m.snapshot; len(s.Allocations) != 3 || len(s.Tasks) != 1 || s.Tasks[0].Name != "b" || s.Asks[0].Count != 3 {
		t.Fatalf("the snapshot is %v", s)
	}
	m.expect("a succeeded exited")
	if task, err := m.tryLaunch("a", "1.4"); err != nil || task.State != "succeeded" || task.Allocation != "1.2" {
		t.Errorf("launching a name again gave %v, %v", task, err)
	}
	w.refused(old.tryAsk(), connect.CodeAborted, "was replaced")
	old.holder = m.holder
	w.refused(old.tryAsk(), connect.CodeAborted, "stale")

	m.exit(0, 0)
	if _, worker := m.rank(2); worker.stopping != "cancelled" || w.job(m.id).State != "running" {
		t.Fatalf("after the master's exit its worker is stopped for %q", worker.stopping)
	}
	if m.exit(2, 143); w.job(m.id).State != "succeeded" {
		t.Errorf("the job is %v", w.job(m.id))
	}
	recount(t, w.Core)
}

func TestMasterThatStopsReadingGetsOnlyItsWindow(t *testing.T) {
	w := newWorld(t, cores(2000))
	m := w.startMaster(nil)
	m.ok(m.tryAsk(&heddlev1.Ask{Name: "gang", Count: 1000, Gang: true}))
	m.ok(m.tryAsk(&heddlev1.Ask{Name: "many", Count: 500}))
	if job := w.job(m.id); job.Master.Allocations != 1000+jobspec.GrantWindow-1 || job.ReasonCode != "unacknowledged" {
		t.Fatalf("the job is %v", job)
	}
	w.pass(time.Hour)
	if w.settle(); w.job(m.id).Master.Allocations != 0 {
		t.Fatalf("unused allocations were kept, or granted again: %v", w.job(m.id))
	}
}

func TestGrantsEnd(t *testing.T) {
	w := newWorld(t, cores(1), cores(2), cores(2))
	m := w.startMaster(func(spec *heddlev1.JobSpec) { spec.IdleTimeout = durationpb.New(10 * time.Minute) })
	m.ok(m.tryAsk(&heddlev1.Ask{Name: "w", Count: 4, Prefer: []string{"unknown", "n2"}}))
	m.expect("granted 1.2@n2; granted 1.3@n2; granted 1.4@n1; granted 1.5@n1")
	m.ok(m.tryAsk(&heddlev1.Ask{Name: "w"}))
	m.launch("lost", "1.2")
	m.launch("released", "1.4")
	w.cut(w.agents[2])
	w.pass(2 * time.Minute)
	m.expect("lost failed node_lost; 1.2 node_lost; 1.3 node_lost")

	_, err := w.ReleaseAllocations(w.now, m.holder, &heddlev1.ReleaseAllocationsRequest{Session: m.snapshot.Session, Ids: []string{"1.2", "1.4"}})
	w.ok(err)
	m.expect("")
	m.exit(2, 143)
	m.expect("released cancelled cancelled; 1.4 released")
	w.pass(10 * time.Minute)
	m.expect("1.5 unused")
	if m.register(); len(m.snapshot.Asks) != 0 {
		t.Errorf("a spent ask is kept: %v", m.snapshot)
	}
}

func TestPreemptionComesWithNotice(t *testing.T) {
	w := newWorld(t, cores(4))
	file, err := queuefile.Parse("q", []byte("queues: [{name: default}, {name: owner, guaranteed: {cpu: 2}, preempt_after: 5s}]"))
	w.ok(err)
	w.ok(w.SetQueues(file))
	m := w.startMaster(nil)
	m.ok(m.tryAsk(&heddlev1.Ask{Name: "pair", Count: 2, Gang: true}))
	m.ok(m.tryAsk(&heddlev1.Ask{Name: "one", Count: 1}))
	m.expect("granted 1.2@n0 1.3@n0; granted 1.4@n0")
	m.launch("busy", "1.2")
	m.launch("other", "1.4")
	w.pass(10 * time.Second)
	owner := w.submit(specOf(1, func(spec *heddlev1.JobSpec) {
		spec.Queue, spec.Groups[0].Resources = "owner", map[string]float64{"cpu": 2}
	}))
	w.settle()
	w.pass(6 * time.Second)
	m.expect("preempting 1.2; 1.3 preempted")
	_, err = m.tryLaunch("late", "1.2")
	w.refused(err, connect.CodeFailedPrecondition, "is ending, as preempted")
	w.crash()
	w.connect(w.agents[0])
	if w.settle(); w.agents[0].attempts[1].stopping != "" {
		t.Fatal("the task was stopped before its notice was over")
	}
	w.pass(10 * time.Second)
	w.settle()
	m.exit(1, 143)
	m.expect("busy failed preempted; 1.2 preempted")
	if w.job(owner).State != "running" {
		t.Errorf("the job that preempted is %v", w.job(owner))
	}
}

func TestResize(t *testing.T) {
	w := newWorld(t, resource.Vector{CPU: 4000, Mem: 100})
	m := w.startMaster(nil)
	m.ok(m.tryAsk(&heddlev1.Ask{Name: "w", Count: 1}))
	m.launch("a", "1.2")
	resize := func(resources map[string]float64) error {
		_, err := w.ResizeAllocation(w.now, m.holder, &heddlev1.ResizeAllocationRequest{Session: m.snapshot.Session, Id: "1.2", Resources: resources})
		return err
	}
	w.refused(resize(map[string]float64{"cpu": 4}), connect.CodeFailedPrecondition, "needs cpu 3 more, and node n0 has cpu 2 free")
	w.refused(resize(map[string]float64{"gpu": 1}), connect.CodeInvalidArgument, "only cpu and mem")
	w.ok(resize(map[string]float64{"cpu": 3, "mem": 50}))
	w.commit()
	if orders := w.agents[0].inbox[0].Resizes; len(orders) != 1 || orders[0].Resources.Mem != 50 {
		t.Errorf("the agent is told %v", orders)
	}
	waiting := w.submit(specOf(1, nil))
	if w.settle(); w.job(waiting).State != "pending" {
		t.Error("the room that it grew into was given out again")
	}
	w.ok(resize(map[string]float64{"cpu": 0.5}))
	if w.settle(); w.job(waiting).State != "running" {
		t.Error("the room that it gave up is not used")
	}
	recount(t, w.load())
}

func TestBadRequestsChangeNothing(t *testing.T) {
	w := newWorld(t, cores(8))
	m, other := w.startMaster(nil), w.startMaster(nil)
	m.ok(m.tryAsk(&heddlev1.Ask{Name: "w", Count: 1}))
	m.launch("a", "1.2")
	before, good := w.Mark(), &heddlev1.Ask{Name: "good", Count: 1}
	for want, bad := range map[string]*heddlev1.Ask{
		"needs a name": {}, "twice": good, "from 0 to 10000": {Name: "x", Count: -1}, "limit is 1000": {Name: "x", Count: 1001, Gang: true},
		"only its count": {Name: "w", Resources: map[string]float64{"cpu": 2}}, "never be granted": {Name: "x", Count: 1, Resources: map[string]float64{"cpu": 9}},
		"for 10002 allocations": {Name: "x", Count: 10_000},
	} {
		if err := m.tryAsk(good, bad); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%v: %v; want %q", bad, err, want)
		}
	}
	for allocation, want := range map[string]string{"1.2": "still runs", "1.1": "never granted", "2.1": "never granted", "1.9": "never granted"} {
		if _, err := m.tryLaunch("b", allocation); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("a launch in %s: %v; want %q", allocation, err, want)
		}
	}
	_, worker := m.rank(1)
	for want, holder := range map[string]Holder{"the token is for job 2": other.holder, "is not a master": {Key: worker.Key}, "no external master": {User: w.admin()}} {
		_, err := w.Finish(w.now, holder, &heddlev1.FinishRequest{Session: m.snapshot.Session})
		w.refused(err, connect.CodePermissionDenied, want)
	}
	_, _, err := w.ReadEvents(w.now, m.holder, &heddlev1.ReadEventsRequest{Session: m.snapshot.Session, Acknowledged: 99})
	if w.refused(err, connect.CodeInvalidArgument, "the latest is 1"); w.Mark() != before {
		t.Error("a request that was refused wrote something")
	}
}

func TestFinishGivesTheOutcome(t *testing.T) {
	w := newWorld(t, cores(2))
	m := w.startMaster(nil)
	progress := &heddlev1.ReportProgressRequest{Session: m.snapshot.Session, Fraction: 0.5, Message: "half"}
	if _, err := w.ReportProgress(w.now, m.holder, progress); err != nil || w.job(m.id).Master.ProgressMessage != "half" {
		t.Errorf("progress: %v, %v", w.job(m.id), err)
	}
	for range 2 {
		_, err := w.Finish(w.now, m.holder, &heddlev1.FinishRequest{Session: m.snapshot.Session, ExitCode: 7, Message: "no luck"})
		w.ok(err)
	}
	_, err := w.ReportProgress(w.now, m.holder, progress)
	w.refused(err, connect.CodeAborted, "is over")
	w.pass(time.Minute)
	w.settle()
	if _, master := m.rank(0); master.stopping != "cancelled" {
		t.Fatal("a master that lingers is not stopped")
	}
	if m.exit(0, 0); w.job(m.id).ExitCode.GetValue() != 7 || !strings.HasSuffix(w.job(m.id).Reason, "code 7: no luck") {
		t.Errorf("the job is %v", w.job(m.id))
	}

	external := w.startMaster(func(spec *heddlev1.JobSpec) { spec.External, spec.Time = true, durationpb.New(30*time.Second) })
	external.ok(external.tryAsk(&heddlev1.Ask{Name: "w", Count: 2}))
	external.launch("a", "2.1")
	w.pass(time.Minute)
	w.settle()
	if external.exit(1, 143); w.job(external.id).ReasonCode != "timeout" {
		t.Errorf("an external master's job at its limit is %v", w.job(external.id))
	}
}

func TestMastersCannotFillTheCluster(t *testing.T) {
	for name, queues := range map[string]string{"cluster": "[{name: default}]", "user_max": "[{name: default, user_max: {cpu: 4}}]"} {
		w := newWorld(t, cores(map[string]int64{"cluster": 4, "user_max": 40}[name]))
		file, err := queuefile.Parse("q", []byte("queues: "+queues))
		w.ok(err)
		w.ok(w.SetQueues(file))
		var ids []string
		for range 10 {
			ids = append(ids, w.submit(specOf(1, asMaster)))
		}
		for i, id := range ids {
			m := &fakeMaster{world: w, id: id}
			m.register()
			if last := w.job(ids[9]); i == 0 && (last.ReasonCode != "master_limit" || !strings.Contains(last.Reason, "50% (master_share) of the cpu 4")) {
				t.Errorf("%s: the last job is %v", name, last)
			}
			m.ok(m.tryAsk(&heddlev1.Ask{Name: "w", Count: 2, Gang: true}))
			m.expect(fmt.Sprintf("granted %s.2@n0 %s.3@n0", id, id))
			m.exit(0, 0)
		}
		if w.active.Len() != 0 {
			t.Errorf("%s: %d jobs are left", name, w.active.Len())
		}
	}
}

func TestOnlyANodeAndItsProxyRenewItsTokens(t *testing.T) {
	w := newWorld(t, cores(1), cores(0))
	w.agents[0].info = &agentv1.NodeInfo{Capacity: resourcesOf(cores(1)), Proxy: "p"}
	w.connect(w.agents[0])
	peers := map[string]Peer{}
	for _, name := range []string{"p", "q", "n0", "n1"} {
		peers[name] = Peer{Name: name, PublicKey: []byte(name), Proxy: len(name) == 1}
		w.ok(w.Join(w.now, w.now, name, []byte(name), len(name) == 1))
	}
	m := w.startMaster(nil)
	for name, peer := range peers {
		if err := w.VouchFor(peer, "n0", m.holder.Key); (err == nil) != slices.Contains([]string{"p", "n0"}, name) {
			t.Errorf("%s: %v", name, err)
		}
	}
	w.refused(w.VouchFor(peers["n1"], "n1", m.holder.Key), connect.CodePermissionDenied, "not on node n1")
	w.ok(w.FailJob(w.now, peers["p"], "n0", m.holder.Key, "its state is damaged"))
	w.ok(w.RemoveNode(w.now, w.admin(), &heddlev1.RemoveNodeRequest{Name: "p"}))
	w.refused(w.VouchFor(peers["p"], "n0", m.holder.Key), connect.CodeUnauthenticated, "not removed")
	if m.exit(0, 0); w.job(m.id).ReasonCode != "proxy_failed" {
		t.Errorf("the job is %v", w.job(m.id))
	}
	w.refused(w.VouchFor(peers["n0"], "n0", m.holder.Key), connect.CodeAborted, "has ended")
}

func TestAnAskThatOnlyItsMastersOwnRoomCouldHoldIsRefused(t *testing.T) {
	m := newWorld(t, cores(2), cores(2)).startMaster(nil)
	whole := &heddlev1.Ask{Name: "w", Count: 2, Resources: map[string]float64{"cpu": 2}, Gang: true}
	m.refused(m.tryAsk(whole), connect.CodeFailedPrecondition, "room that the master itself holds, which is cpu 1")
	whole.Gang = false
	m.ok(m.tryAsk(whole))
}
