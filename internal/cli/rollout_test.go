package cli

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	v1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	rpc "github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/managertest"
)

func parsed[M proto.Message](t *testing.T, message M, text string) M {
	t.Helper()
	if err := prototext.Unmarshal([]byte(text), message); err != nil {
		t.Fatal(err)
	}
	return message
}

func rollingJob(state string, ready int32) *v1.Job {
	return &v1.Job{Id: "7", Kind: client.KindService, State: client.StateRunning, Version: "2", Revision: 5, Counts: &v1.Counts{Running: 2}, Rollout: &v1.Rollout{
		Number: 1, FromVersion: "1", ToVersion: "2", State: state, Ready: ready, Tasks: 2, Message: "the message", Failure: "the failure",
	}}
}

// serveRollout answers for a service whose rollout goes through these states, and returns the requests to start one.
func serveRollout(t *testing.T, states ...*v1.Job) (*managertest.Manager, <-chan *v1.StartRolloutRequest) {
	m, requests := managertest.Start(t), make(chan *v1.StartRolloutRequest, 1)
	spec := parsed(t, &v1.JobSpec{}, `kind: "service" chdir: "/old" ports: "web" readiness {port: "web" after {seconds: 9}}
		env [{key: "A" value: "job"}, {key: "PWD" value: "/old"}] groups {count: 2 command: "v1" resources {key: "cpu" value: 1}}`)
	managertest.Unary(m, rpc.JobServiceGetJobProcedure, func(*v1.GetJobRequest) (*v1.GetJobResponse, error) {
		return &v1.GetJobResponse{Job: states[0], Spec: spec}, nil
	})
	managertest.Unary(m, rpc.RolloutServiceStartRolloutProcedure, func(r *v1.StartRolloutRequest) (*v1.StartRolloutResponse, error) {
		requests <- r
		return &v1.StartRolloutResponse{Job: states[0]}, nil
	})
	managertest.Unary(m, rpc.RolloutServiceRollBackProcedure, func(*v1.RollBackRequest) (*v1.RollBackResponse, error) {
		return &v1.RollBackResponse{Job: states[0]}, nil
	})
	managertest.Stream(m, rpc.JobServiceWatchJobProcedure, func(ctx context.Context, _ *v1.WatchJobRequest, send func(*v1.WatchJobResponse)) {
		for _, job := range states {
			send(&v1.WatchJobResponse{Job: job})
		}
		<-ctx.Done()
	})
	return m, requests
}

func TestRolloutChangesOnlyWhatIsGiven(t *testing.T) {
	t.Setenv("A", "shell")
	m, requests := serveRollout(t, rollingJob(client.RolloutRolling, 0))
	heddle(t, m, "rollout 7 --no-wait --key k --canaries 1 --mem 1k --env B=flag --chdir /new --ready-command ok -- v2 --cpu 9").wantExit(0)
	want := parsed(t, &v1.StartRolloutRequest{}, `id: "7" key: "k" if_revision: 5 options {canaries: 1} spec {
		kind: "service" chdir: "/new" ports: "web" readiness {command: ["sh", "-c", "ok"] after {seconds: 9}}
		env [{key: "A" value: "job"}, {key: "B" value: "flag"}, {key: "PWD" value: "/new"}]
		groups {count: 2 command: ["v2", "--cpu", "9"] resources [{key: "cpu" value: 1}, {key: "mem" value: 1024}]}}`)
	if got := <-requests; !proto.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
	heddle(t, m, "rollout 7 --no-wait -f "+writeFile(t, "ready_tcp: 80\ngroups: [{command: [v3]}]")).wantExit(0)
	if got := <-requests; got.IfRevision != 0 || got.Spec.Env["A"] != "shell" || len(got.Spec.Ports) > 0 || got.Spec.Readiness.After != nil {
		t.Errorf("a file gave %v", got)
	}
}

func TestRolloutSucceedsOnlyWithTheVersionAskedFor(t *testing.T) {
	for _, test := range []struct {
		line, states string
		code         int
		said         string
	}{
		{"rollout 7", "rolling committed", 0, "runs version 2"},
		{"rollout 7", "rolling rolling_back rolled_back", 1, "version 2 was rolled back to 1: the failure"},
		{"rollout 7", "rolling failed", 1, "failed: the failure"},
		{"rollout 7 --json", "rolling rolled_back", 1, `"state": "rolled_back"`},
		{"rollout 7 --canaries 2", "rolling canary rolled_back", 0, "trying version 2 beside 1, 2 of 2 ready; the message"},
		{"rollout 7 --canaries 2 --canary-time 1m", "rolling canary rolled_back", 1, "was rolled back"},
		{"rollback 7", "rolling_back rolled_back", 0, "runs version 1"},
		{"rollback 7", "rolling_back failed", 1, "failed"},
		{"rollback 7", "rolling rolled_back", 1, "was rolled back"},
	} {
		var states []*v1.Job
		for state := range strings.FieldsSeq(test.states) {
			states = append(states, rollingJob(state, 2))
		}
		m, _ := serveRollout(t, states...)
		if i := heddle(t, m, test.line).wantExit(test.code, "2 of 2 ready; the message"); !strings.Contains(i.out.String()+i.err.String(), test.said) {
			t.Errorf("%+v printed %q and %q", test, i.out, i.err)
		}
	}
}

func TestAnInterruptLeavesTheRollout(t *testing.T) {
	m, _ := serveRollout(t, rollingJob(client.RolloutRolling, 1))
	i := heddle(t, m, "rollout 7")
	i.err.await(t, "1 of 2 ready")
	i.interrupts.signals <- syscall.SIGINT
	i.wantExit(130, "the rollout goes on")
}

func TestRestartDoesNotChooseAmongAServicesTasks(t *testing.T) {
	m, _ := serveRollout(t, rollingJob(client.RolloutCommitted, 2))
	heddle(t, m, "restart 7").wantExit(1, "name one with --rank")
}

func TestAStandbyAndExpiredAttemptsAreShown(t *testing.T) {
	job := rollingJob(client.RolloutRolling, 0)
	job.Kind = client.KindMaster
	m, _ := serveRollout(t, job)
	task := parsed(t, &v1.Task{}, `group: "main" state: "running" node: "n1" attempt: 40 version: "1" ready: true ports {key: "web" value: 81}
		attempts [{attempt: 40}, {attempt: 41 standby: true node: "n1" version: "2" ports {key: "web" value: 82}}]`)
	managertest.Unary(m, rpc.JobServiceListTasksProcedure, func(*v1.ListTasksRequest) (*v1.ListTasksResponse, error) {
		return &v1.ListTasksResponse{Tasks: []*v1.Task{task}}, nil
	})
	managertest.Unary(m, rpc.JobServiceReadLogProcedure, func(r *v1.ReadLogRequest) (*v1.ReadLogResponse, error) {
		return &v1.ReadLogResponse{Chunks: []*v1.LogChunk{{Data: fmt.Appendln(nil, r.Attempt)}}, Done: true}, nil
	})
	for line, want := range map[string]string{
		"tasks 7": "VERSION READY EXIT CAUSE TIME CPU-TIME PEAK-MEM PORTS MESSAGE 0 main running n1 40 1 yes - - - - - web=81 - 0 main standby n1 41 2 - - - - - - web=82 -",
		"job 7":   "version: 2 rollout: rolling from version 1 to 2, 0 of 2 ready; the message standby: attempt 41, in version 2",
		"logs 7":  "40 41",
	} {
		if got := strings.Join(strings.Fields(heddle(t, m, line).wantExit(0).out.String()), " "); !strings.Contains(got, want) {
			t.Errorf("%s printed %q, want %q in it", line, got, want)
		}
	}
	heddle(t, m, "logs 7 --attempt 3").wantExit(1, "attempt 3 has expired")
	heddle(t, m, "logs 7 --attempt 3 --follow").wantExit(1, "attempt 3 has expired")
}
