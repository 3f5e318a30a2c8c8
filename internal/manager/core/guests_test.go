package core

import (
	"fmt"
	"testing"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

func (w *world) exec(h Holder, id, name string, host *heddlev1.Host) (*heddlev1.MasterTask, error) {
	response, err := w.LaunchTask(w.now, h, &heddlev1.LaunchTaskRequest{Session: &heddlev1.MasterSession{Job: id}, Name: name, Beside: host, Command: []string{"guest"}})
	return response.GetTask(), err
}

func onNode(name string) *heddlev1.Host { return &heddlev1.Host{Task: &heddlev1.Host_Node{Node: name}} }

func TestAGuestRunsOnceAndHasNoBearingOnItsJob(t *testing.T) {
	w := newWorld(t, cores(2), cores(2))
	id, ranks := w.start(specOf(4, func(spec *heddlev1.JobSpec) { spec.Output = "out" }))
	host := w.agents[1]
	if task := must(w.exec(ranks[0].holder(), id, "g", onNode("n1"))); task.Rank != host.attempts[0].Key.Rank || task.State != "running" {
		t.Fatalf("got %v", task)
	}
	w.commit()
	w.crash()
	w.restart()
	guest := host.attempts[2]
	if string(guest.launch.Command[0]) != "guest" || guest.launch.Output != "" || guest.launch.Gang.Port == 0 {
		t.Fatalf("the guest was launched as %v", guest.launch)
	}
	w.exit(guest, 3)
	w.restart()
	if task := must(w.exec(Holder{User: w.admin()}, id, "g", onNode("n0"))); task.State != "failed" || task.ExitCode.Value != 3 || len(w.starts) != 5 {
		t.Fatalf("a repeat got %v, after %d starts", task, len(w.starts))
	}
	_, err := w.exec(Holder{User: &User{Name: "bob"}}, id, "h", &heddlev1.Host{})
	w.refused(err, connect.CodePermissionDenied, "belongs to")
	_, err = w.exec(ranks[0].holder(), id, "h", onNode("n7"))
	w.refused(err, connect.CodeFailedPrecondition, "no task of job 1 runs on")
	_, err = w.RouteLog(ranks[0].holder(), &heddlev1.ReadLogRequest{Job: id})
	w.refused(err, connect.CodePermissionDenied, "must name a guest")
	w.finishAll()
	w.wantJob(id, "succeeded", "", "")
}

func TestAGuestsExitIsNotOvertakenByItsHosts(t *testing.T) {
	w := newWorld(t, cores(1))
	id, _ := w.start(specOf(1, nil))
	owner := Holder{User: w.admin()}
	must(w.exec(owner, id, "g", &heddlev1.Host{}))
	w.settle()
	w.cut(w.agents[0])
	for _, a := range w.agents[0].running() {
		w.agents[0].exit(a, 0)
	}
	w.restart()
	if task := must(w.exec(owner, id, "g", &heddlev1.Host{})); task.State != "succeeded" {
		t.Fatalf("got %v", task)
	}
}

func TestOnlyTheLastGuestsAreKept(t *testing.T) {
	w := newWorld(t, cores(1))
	id, ranks := w.start(specOf(1, nil))
	before := len(w.records)
	for i := range keptGuests + 10 {
		must(w.exec(ranks[0].holder(), id, fmt.Sprint(i), &heddlev1.Host{}))
	}
	w.settle()
	w.cut(w.agents[0])
	w.lose(w.now, must(w.findNode("n0")), "gone")
	if w.settle(); len(w.records) > before+keptGuests {
		t.Fatalf("%d records are left of %d guests", len(w.records)-before, keptGuests+10)
	}
}

func TestATaskResizesAGuestsTerminalWithoutNamingItsJob(t *testing.T) {
	w := newWorld(t, cores(1))
	id, ranks := w.start(specOf(1, nil))
	task, size := ranks[0].holder(), &heddlev1.Terminal{Rows: 24, Columns: 80}
	launch := &heddlev1.LaunchTaskRequest{Name: "shell", Beside: &heddlev1.Host{}, Command: []string{"sh"}, Stdin: true, Terminal: size}
	guest := must(w.LaunchTask(w.now, task, launch)).Task.Guest
	w.settle()
	route, err := w.RouteTerminal(task, &heddlev1.ResizeTerminalRequest{Guest: guest, Terminal: size})
	if err != nil || route.Key.Job != id || route.Key.Guest != guest {
		t.Fatalf("got the route %v and %v, and want guest %d of job %s", route, err, guest, id)
	}
}

func TestAFullStoreRefusesAGuestAndSaysSo(t *testing.T) {
	w := newWorld(t, cores(1))
	id, ranks := w.start(specOf(1, nil))
	w.activeBytes += w.config.maxActiveBytes()
	_, err := w.exec(ranks[0].holder(), id, "g", &heddlev1.Host{})
	w.activeBytes -= w.config.maxActiveBytes()
	w.refused(err, connect.CodeResourceExhausted, "the records of unfinished jobs are at their limit; wait")
}
