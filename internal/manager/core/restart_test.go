package core

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
)

// startWorkers returns a master that runs the tasks a and b.
func (w *world) startWorkers(edit func(*heddlev1.JobSpec)) *fakeMaster {
	m := w.startMaster(edit)
	m.ok(m.tryAsk(&heddlev1.Ask{Name: "w", Count: 2}))
	m.expect("granted 1.2@n0; granted 1.3@n0")
	m.launch("a", "1.2")
	m.launch("b", "1.3")
	return m
}

func (m *fakeMaster) restartWith(cpu float64, move bool) error {
	defer m.settle()
	_, err := m.RestartTask(m.now, m.holder, &heddlev1.RestartTaskRequest{Resources: map[string]float64{"cpu": cpu}, Move: move})
	return err
}

func TestPlannedRestartsCostNoRetryAndNoPlaceInTheQueue(t *testing.T) {
	w := newWorld(t, cores(4))
	m := w.startWorkers(func(spec *heddlev1.JobSpec) {
		spec.NoRequeue, spec.Artifacts = true, []*heddlev1.Artifact{{Url: "file:///app"}}
	})
	var backlog string
	fetched := map[string]bool{}
	for round := range 5 {
		if round == 2 {
			w.ok(m.restartWith(2, false))
			w.ok(m.restartWith(2, false))
			backlog = w.submit(specOf(1, func(spec *heddlev1.JobSpec) { spec.Priority = 9 }))
		}
		m.exit(0, job.RestartCode)
		fetched[w.attempts(m.id)[0].launch.ArtifactsFor] = true
		if round == 3 {
			m.exit(2, 0)
		}
		if m.register(); round == 3 {
			m.expect("b succeeded exited")
		}
		m.expect("")
	}
	w.wantShape(m.id, "0.6@1:true 1.1@2:work")
	if cpu := w.attempts(m.id)[0].launch.Resources.Cpu; len(fetched) != 5 || cpu != 2000 || w.job(backlog).State != "pending" {
		t.Fatalf("it fetched %v and has cpu %d; the backlog is %s", fetched, cpu, w.job(backlog).State)
	}
}

func TestAMasterThatCannotGrowIsToldAndMayMove(t *testing.T) {
	w := newWorld(t, cores(3))
	m := w.startWorkers(nil)
	w.join(cores(2))
	w.refused(m.restartWith(2, false), connect.CodeFailedPrecondition, "node n0 has nothing free")
	w.refused(m.restartWith(9, true), connect.CodeFailedPrecondition, "could never run")
	if w.attempts(m.id)[0].stopping != "" || w.job(m.id).Revision != 1 {
		t.Fatal("a restart that was refused changed the job")
	}
	w.ok(m.restartWith(2, true))
	m.exit(0, 0)
	w.wantShape(m.id, "0.2@4:true 1.1@2:work 2.1@3:work")
}

func TestALoopOfPlannedRestartsIsSlowedAndDoesNotRenewTheTimeLimit(t *testing.T) {
	w := newWorld(t, cores(1))
	m := w.startMaster(func(spec *heddlev1.JobSpec) { spec.Time = durationpb.New(time.Hour) })
	for range 11 {
		w.run(time.Second)
		m.exit(0, job.RestartCode)
	}
	w.wantJob(m.id, "pending", "restart_loop", "rank 0 keeps asking to restart; after 11 short attempts in a row, it waits 250ms")
	if w.run(time.Second); w.attempts(m.id)[0].launch.Time.AsDuration() != time.Hour-11250*time.Millisecond {
		t.Fatalf("its twelfth attempt may run for %v", w.attempts(m.id)[0].launch.Time.AsDuration())
	}
}

func TestARestartWhoseArtifactsAreGoneRunsWithTheOldOnes(t *testing.T) {
	w := newWorld(t, cores(1))
	m := w.startMaster(func(spec *heddlev1.JobSpec) { spec.Artifacts = []*heddlev1.Artifact{{Url: "file:///app"}} })
	had := w.attempts(m.id)[0].launch.ArtifactsFor
	m.exit(0, job.RestartCode)
	for _, state := range []string{"running", "failed"} {
		w.attempts(m.id)[0].stopping = "launch_failed"
		if m.exit(0, 0); w.job(m.id).State != state || state == "running" && w.attempts(m.id)[0].launch.ArtifactsFor != had {
			t.Fatalf("the job is %v", w.job(m.id))
		}
	}
}

func TestAMastersFailuresCountWithinTheWindow(t *testing.T) {
	w := newWorld(t, cores(1))
	m := w.startMaster(func(spec *heddlev1.JobSpec) { spec.Retries, spec.RetryWindow = 2, durationpb.New(time.Hour) })
	for range 6 {
		w.run(31 * time.Minute)
		m.exit(0, 1)
		w.restart()
	}
	w.wantJob(m.id, "running", "", "")
	m.exit(0, 1)
	w.wantJob(m.id, "failed", "exited", "code 1")
}

func TestAMastersRolloutInPlaceLeavesItsTasksAlone(t *testing.T) {
	w := newWorld(t, cores(3))
	m := w.startWorkers(nil)
	for _, program := range []string{"v2", "crash"} {
		must(w.roll(m.id, program, nil))
		w.serveFor(time.Second)
	}
	w.wantRollout(m.id, "rolled_back", "2", "rank 0 exited with code 1")
	w.wantShape(m.id, "0.4@1:v2 1.1@2:work 2.1@3:work")
}

func (m *fakeMaster) reinitialize(name, version string, cpu float64) error {
	defer m.settle()
	_, err := m.ReinitializeTask(m.now, m.holder, &heddlev1.ReinitializeTaskRequest{
		Session: m.snapshot.Session, Name: name, Version: version, Command: []string{version}, Resources: map[string]float64{"cpu": cpu},
	})
	return err
}

func (m *fakeMaster) commitTask(name, version string) error {
	_, err := m.CommitTask(m.now, m.holder, &heddlev1.CommitTaskRequest{Session: m.snapshot.Session, Name: name, Version: version})
	return err
}

func describeTask(task *heddlev1.MasterTask) string {
	return strings.Join(strings.Fields(fmt.Sprintf("%s#%d %s %s ready=%t %s", task.Name, task.Attempt, task.Version, task.Upgrade, task.Ready, task.UpgradeFailure)), " ")
}

func TestAMasterUpgradesItsTasksAndASuccessorFinishes(t *testing.T) {
	w := newWorld(t, cores(4))
	w.agents[0].answer = refusesProgram("missing")
	m := w.startWorkers(nil)
	w.refused(m.reinitialize("a", "v2", 3), connect.CodeFailedPrecondition, "cannot grow")
	w.ok(m.reinitialize("a", "v2", 2))
	w.ok(m.reinitialize("a", "v2", 2))
	w.refused(m.reinitialize("a", "v3", 1), connect.CodeFailedPrecondition, "commit it or roll it back")
	w.refused(m.commitTask("a", "v2"), connect.CodeFailedPrecondition, "on trial")
	w.serveFor(time.Second)
	m.expect("a#1 restarting ready=false; a#2 v2 trial ready=false; a#2 v2 trial ready=true")

	m.exit(0, job.RestartCode)
	w.restart()
	if m.register(); describeTask(m.snapshot.Tasks[0]) != "a#2 v2 trial ready=true" {
		t.Fatalf("the snapshot has %v", m.snapshot.Tasks)
	}
	w.ok(m.commitTask("a", "v2"))
	w.ok(m.commitTask("a", "v2"))
	m.expect("a#2 v2 ready=true")

	w.ok(m.reinitialize("a", "missing", 1))
	m.expect("a#2 v2 ready=true rank 1 could not start on node n0: no such program")
	w.ok(m.reinitialize("a", "crash", 1))
	w.serveFor(time.Second)
	w.ok(m.reinitialize("b", "hang", 0.5))
	w.serveFor(time.Second)
	must(w.RollBackTask(w.now, m.holder, &heddlev1.RollBackTaskRequest{Session: m.snapshot.Session, Name: "b"}))
	w.serveFor(time.Second)
	if w.wantShape(m.id, "0.2@1:true 1.4@2:v2 2.3@3:work"); must(w.GetNode("n0")).Allocated["cpu"] != 4 {
		t.Fatalf("the node holds %v", must(w.GetNode("n0")).Allocated)
	}
}
