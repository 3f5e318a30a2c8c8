package core

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"pgregory.net/rapid"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/seeded"
)

type fakeBackup struct {
	records map[string][]byte
	time    time.Time
}

func (w *world) backUp() fakeBackup { return fakeBackup{maps.Clone(w.records), w.now} }

// restore leaves the agents to be connected again.
func (w *world) restore(b fakeBackup) {
	w.now = w.now.Add(time.Minute)
	w.records = maps.Clone(b.records)
	w.crash()
	_, err := w.Restore(w.now, b.time, fmt.Sprint("i", w.now.Unix()))
	w.ok(err)
	for w.commit() {
	}
	w.crash()
}

func (w *world) connectAll() {
	for _, a := range w.agents {
		w.connect(a)
	}
	w.settle()
}

func (w *world) tryRelease(id string) error {
	defer w.settle()
	_, err := w.Release(w.now, w.admin(), id)
	return err
}

func TestARestoreKillsNothingAndRunsNothingUntilAnAdminHasLooked(t *testing.T) {
	w := newWorld(t, cores(4))
	a := w.agents[0]
	lasting, short, array := w.submit(specOf(1, nil)), w.submit(specOf(1, nil)), w.submit(specOf(4, asArray))
	w.settle()
	b := w.backUp()
	a.exit(a.of(short)[0], 0)
	a.exit(a.of(array)[0], 0)
	_, err := w.Hold(w.now, w.admin(), lasting)
	w.ok(err)
	w.settle()
	a.exit(a.of(array)[1], 0)
	later := w.submit(specOf(1, nil))
	w.settle()
	starts := len(w.starts)

	w.restore(b)
	if err := w.tryRelease(short); connect.CodeOf(err) != connect.CodeFailedPrecondition {
		t.Fatalf("a release before the node is back: %v", err)
	}
	w.connectAll()
	w.run(time.Hour)
	node, _ := w.GetNode(a.name)
	if len(w.starts) != starts || slices.ContainsFunc(a.running(), func(r *fakeAttempt) bool { return r.stopping != "" }) || !slices.Equal(node.UnknownJobs, []string{array, later}) {
		t.Fatalf("%d were started, or some stopped, on %v", len(w.starts)-starts, node)
	}
	if job := w.job(array); !job.Restored || !strings.Contains(job.Reason, "1 of its tasks have ended since") || !strings.Contains(job.Reason, "1 that began after the backup still run") {
		t.Fatalf("got %v", job)
	}
	if _, err := w.GetJob(w.admin(), &heddlev1.GetJobRequest{Id: later}); !strings.Contains(fmt.Sprint(err), "not in the backup") {
		t.Errorf("a job that is not in the backup: %v", err)
	}
	if err := w.tryRelease(array); connect.CodeOf(err) != connect.CodeFailedPrecondition {
		t.Fatalf("a release beside a task that would run twice: %v", err)
	}

	next := w.submit(specOf(1, nil))
	if w.settle(); next != "1600004" || w.job(next).State != "pending" {
		t.Fatalf("on a node that is full of what it had: %v", w.job(next))
	}
	_, err = w.Cancel(w.now, w.admin(), later)
	w.ok(err)
	if w.settle(); a.of(later)[0].stopping != "cancelled" {
		t.Fatal("a job that is in no record cannot be stopped")
	}
	w.finishAll()
	if w.job(lasting).State != "succeeded" || w.job(next).State != "succeeded" || w.job(short).State != "running" {
		t.Fatalf("got %v, %v and %v", w.job(lasting), w.job(next), w.job(short))
	}
	w.ok(w.tryRelease(array))
	_, err = w.Cancel(w.now, w.admin(), short)
	w.ok(err)
	if w.finishAll(); w.job(array).State != "succeeded" || w.job(short).State != "cancelled" {
		t.Fatalf("got %v and %v", w.job(array), w.job(short))
	}
	w.sameOnDisk()
}

func TestReleasingWhatARestoreHeldLeavesOtherHolds(t *testing.T) {
	w := newWorld(t, cores(4))
	ada := w.addUser("ada")
	before, since, free := w.submit(specOf(1, nil)), w.submit(specOf(1, nil)), w.submit(specOf(1, nil))
	_, err := w.Hold(w.now, w.admin(), before)
	w.ok(err)
	w.settle()
	w.restore(w.backUp())
	w.restore(w.backUp())
	w.connectAll()
	_, err = w.Hold(w.now, w.admin(), since)
	w.ok(err)
	if job := w.job(since); !job.Restored || !strings.Contains(job.Reason, "admin holds it too") {
		t.Fatalf("got %v", job)
	}
	if _, err := w.ReleaseRestored(w.now, ada, free); connect.CodeOf(err) != connect.CodePermissionDenied {
		t.Fatalf("a release by a user: %v", err)
	}
	// A call may be repeated.
	for _, id := range []string{before, since, free, before} {
		job, err := w.ReleaseRestored(w.now, w.admin(), id)
		if w.ok(err); job.Restored || job.Held != (id != free) {
			t.Fatalf("got %v", job)
		}
	}
	if w.finishAll(); w.job(before).ReasonCode != "held" {
		t.Fatalf("got %v", w.job(before))
	}
	w.restore(w.backUp())
	w.connectAll()
	w.ok(w.tryRelease(before))
	if w.finishAll(); w.job(before).State != "succeeded" {
		t.Fatalf("after a release by its id: %v", w.job(before))
	}
	w.sameOnDisk()
}

func TestFencesAndSessionsMoveAheadAtEachRestore(t *testing.T) {
	w := newWorld(t, cores(1))
	m := w.startMaster(nil)
	w.settle()
	b, fence, session := w.backUp(), int64(0), m.snapshot.Session.Number
	for i := range 3 {
		response, _, err := w.AcquireLock(w.now, m.holder, &heddlev1.AcquireLockRequest{Job: m.id, Name: fmt.Sprint("lock", i), CallId: fmt.Sprint(i)})
		if w.ok(err); response.Fence <= fence {
			t.Fatalf("the fence %d follows %d", response.Fence, fence)
		}
		fence = response.Fence
		w.restore(b)
		w.connectAll()
		if err := m.tryAsk(); connect.CodeOf(err) != connect.CodeUnavailable {
			t.Fatalf("a master's call during the hold: %v", err)
		}
		w.ok(w.tryRelease(m.id))
		if i == 0 {
			w.ok(m.tryAsk())
		}
		if m.register(); m.snapshot.Session.Number <= session+1 {
			t.Fatalf("session %d follows %d", m.snapshot.Session.Number, session)
		}
	}
}

func TestANodeThatJoinedAfterTheBackupIsLetInOnce(t *testing.T) {
	w := newWorld(t, cores(1))
	b := w.backUp()
	w.now = w.now.Add(time.Minute)
	w.join(cores(1))
	joined := w.now
	w.restore(b)
	hello := &agentv1.Hello{Info: w.agents[1].info}
	for issued, want := range map[time.Time]bool{b.time.Add(-time.Minute): false, w.now.Add(time.Minute): false} {
		w.Readmit(w.now, Peer{Name: "n1", PublicKey: []byte("n1"), Issued: issued})
		if _, err := w.Connect(w.now, "n1", []byte("n1"), 0, hello); (err == nil) != want {
			t.Fatalf("with a certificate of %v: %v", issued, err)
		}
	}
	peer := Peer{Name: "n1", PublicKey: []byte("n1"), Issued: joined}
	w.Readmit(w.now, peer)
	w.connectAll()
	w.ok(w.RemoveNode(w.now, w.admin(), &heddlev1.RemoveNodeRequest{Name: "n1"}))
	w.settle()
	w.crash()
	if w.Readmit(w.now, peer); w.CheckPeer(peer) == nil {
		t.Fatal("its removal did not hold")
	}
}

func TestAKeyThatReadmissionReplacedStaysOut(t *testing.T) {
	w := newWorld(t, cores(1))
	b := w.backUp()
	w.now = w.now.Add(time.Minute)
	renewed := w.now
	w.restore(b)
	rejoined, removed := Peer{Name: "n0", PublicKey: []byte("new"), Issued: renewed}, Peer{Name: "n0", PublicKey: []byte("n0"), Issued: renewed}
	w.Readmit(w.now, rejoined)
	if w.Readmit(w.now, removed); w.CheckPeer(removed) == nil || w.CheckPeer(rejoined) != nil {
		t.Fatalf("the old key gets %v, and the new one %v", w.CheckPeer(removed), w.CheckPeer(rejoined))
	}
}

func TestNoRestoreStartsOrStopsAnythingByItself(t *testing.T) {
	seeded.Check(t, 100, func(t *rapid.T) {
		node := cores(2).With("gpu", 2000)
		f := &faults{world: newWorld(t, node, node, node), acknowledged: map[string]string{}}
		f.setQueues(2)
		f.settle()
		actions := f.actions()
		delete(actions, "drain")
		t.Repeat(actions)
		b := f.backUp()
		t.Repeat(actions)
		f.restore(b)
		starts := len(f.starts)
		f.connectAll()
		f.run(10 * time.Minute)
		for _, a := range f.agents {
			for _, attempt := range a.running() {
				if _, known := f.attemptAt(attempt.Key); known == nil && attempt.stopping != "" && f.stops[strayKeyOf(attempt.Key)] == f.cluster.Incarnation {
					t.Fatalf("%v was stopped", attempt.Key)
				}
			}
		}
		if f.finishAll(); len(f.starts) != starts {
			t.Fatalf("%d attempts were started", len(f.starts)-starts)
		}
		for _, e := range f.active.Values() {
			f.ok(f.tryRelease(e.name))
		}
		f.run(2 * time.Minute)
		f.finishAll()
		if f.sameOnDisk(); f.active.Len() > 0 || len(f.unknown) > 0 {
			t.Fatalf("%d jobs have not ended", f.active.Len())
		}
	})
}

func TestHealthDrainsANodeAndBringsItBack(t *testing.T) {
	w := newWorld(t, cores(1))
	a := w.agents[0]
	expect := func(problem, state, reason string) {
		t.Helper()
		if problem != "unsaid" {
			w.SetHealth(w.now, a.name, a.session, &agentv1.Health{Problem: problem})
		}
		w.settle()
		if node, _ := w.GetNode(a.name); node.State != state || node.Reason != reason || a.drained != (state != "ready") {
			t.Fatalf("after %q: %v", problem, node)
		}
	}
	expect("disk", "drained", "disk")
	w.crash()
	w.connect(a)
	expect("unsaid", "drained", "disk")
	expect("", "ready", "")
	expect("fan", "drained", "fan")
	_, err := w.Drain(w.now, w.admin(), &heddlev1.DrainNodeRequest{Name: a.name})
	w.ok(err)
	expect("", "drained", "drained by admin")
}
