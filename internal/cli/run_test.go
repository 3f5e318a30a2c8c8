package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	v1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	rpc "github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/managertest"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
)

// stage is a manager with one job, whose life the test directs.
type stage struct {
	*managertest.Manager
	updates   chan *v1.WatchJobResponse
	cancelled chan struct{}
	// onSubmit runs before the submission is answered.
	onSubmit func(*v1.JobSpec)
}

func newStage(t *testing.T, onSubmit func(*v1.JobSpec)) *stage {
	s := &stage{Manager: managertest.Start(t), updates: make(chan *v1.WatchJobResponse, 8), cancelled: make(chan struct{}), onSubmit: onSubmit}
	managertest.Unary(s.Manager, rpc.JobServiceSubmitJobProcedure, func(r *v1.SubmitJobRequest) (*v1.SubmitJobResponse, error) {
		if s.onSubmit != nil {
			s.onSubmit(r.Spec)
		}
		return &v1.SubmitJobResponse{Job: jobIn(client.StatePending, 0)}, nil
	})
	cancel := sync.OnceFunc(func() { close(s.cancelled) })
	managertest.Unary(s.Manager, rpc.JobServiceCancelJobProcedure, func(*v1.CancelJobRequest) (*v1.CancelJobResponse, error) {
		cancel()
		return &v1.CancelJobResponse{}, nil
	})
	managertest.Stream(s.Manager, rpc.JobServiceWatchJobProcedure, func(ctx context.Context, _ *v1.WatchJobRequest, send func(*v1.WatchJobResponse)) {
		for ctx.Err() == nil {
			select {
			case update := <-s.updates:
				send(update)
			case <-ctx.Done():
			}
		}
	})
	return s
}

func (s *stage) show(state string, exit int32, outputs ...*v1.Attempt) {
	s.updates <- &v1.WatchJobResponse{Job: jobIn(state, exit), Outputs: outputs}
}

// log serves one part for each text, and calls before ahead of each.
func (s *stage) log(before func(offset int64), texts ...string) {
	managertest.Unary(s.Manager, rpc.JobServiceReadLogProcedure, func(r *v1.ReadLogRequest) (*v1.ReadLogResponse, error) {
		before(r.Offset)
		return &v1.ReadLogResponse{
			Chunks: []*v1.LogChunk{{Data: []byte(texts[r.Offset])}}, NextOffset: r.Offset + 1, Done: int(r.Offset) == len(texts)-1,
		}, nil
	})
}

var firstAttempt = &v1.Attempt{Attempt: 1, Node: "n1", HasOutput: true}

func TestRunExitsAsTheJobDid(t *testing.T) {
	for cause, want := range map[string]string{client.CauseExited: "", client.CauseOOM: "heddle: job 7 failed: the reason\n"} {
		s := newStage(t, func(spec *v1.JobSpec) {
			if got := format.Command(spec.Groups[0].Command); spec.Stdin || got != "p -n 2" {
				t.Errorf("the command is %s, and stdin is %v", got, spec.Stdin)
			}
		})
		s.log(func(int64) {}, "no newline")
		managertest.Unary(s.Manager, rpc.JobServiceListTasksProcedure, func(*v1.ListTasksRequest) (*v1.ListTasksResponse, error) {
			return &v1.ListTasksResponse{Tasks: []*v1.Task{{Cause: cause}}}, nil
		})
		s.show(client.StateFailed, 3, firstAttempt)
		run := heddle(t, s.Manager, "run p -n 2").wantExit(3)
		if run.wantOutput("no newline"); run.err.String() != want {
			t.Errorf("%s: standard error is %q, want %q", cause, run.err, want)
		}
	}
}

func TestRunRidesThroughARestart(t *testing.T) {
	s := newStage(t, nil)
	crash := sync.OnceFunc(s.Crash)
	s.log(func(offset int64) {
		if offset == 1 {
			crash()
		}
	}, "one ", "two ", "three")
	s.show(client.StateRunning, 0, firstAttempt)
	run := heddle(t, s.Manager, "run p")
	run.err.await(t, "waiting for the manager")
	s.Recover()
	run.out.await(t, "three")
	s.show(client.StateSucceeded, 0, firstAttempt)
	if run.wantExit(0).wantOutput("one two three"); strings.Count(run.err.String(), "\n") != 1 {
		t.Errorf("want one note, got %s", run.err)
	}
}

func TestInterruptDuringSubmissionCancelsAndStreamsOn(t *testing.T) {

	submitting, answer := make(chan struct{}), make(chan struct{})
	s := newStage(t, func(*v1.JobSpec) { close(submitting); <-answer })
	s.log(func(int64) {}, "cleaning up\n")
	run := heddle(t, s.Manager, "run p")
	<-submitting
	run.interrupts.signals <- syscall.SIGINT
	close(answer)
	<-s.cancelled
	s.show(client.StateCancelled, exitHeddle, firstAttempt)
	run.wantExit(exitHeddle, "job 7 was cancelled").wantOutput("cleaning up\n")
}

func TestPendingReasonsAndASecondInterrupt(t *testing.T) {
	s := newStage(t, nil)
	pending := func(code, reason string) {
		s.updates <- &v1.WatchJobResponse{Job: &v1.Job{Id: "7", State: client.StatePending, ReasonCode: code, Reason: reason}}
	}
	run := heddle(t, s.Manager, "run p")
	pending("dependency", "waits for job 6")
	run.err.await(t, "job 7 is pending: waits for job 6")
	pending("dependency", "still waits")
	pending("resources", "needs 4 CPUs")
	run.err.await(t, "needs 4 CPUs")
	run.interrupts.signals <- syscall.SIGTERM
	run.err.await(t, "cancelling job 7")
	run.interrupts.signals <- syscall.SIGINT
	if run.wantExit(130); strings.Contains(run.err.String(), "still waits") {
		t.Errorf("a reason with the same code was repeated: %s", run.err)
	}
}

func TestClosedPipeCancels(t *testing.T) {
	s := newStage(t, nil)
	s.log(func(int64) {}, "y\n")
	head, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	head.Close()
	defer pipe.Close()
	run := prepare(t, s.Manager, "")
	run.stdout = pipe
	s.show(client.StateRunning, 0, firstAttempt)
	run.start("run", "yes")
	<-s.cancelled
	s.show(client.StateCancelled, exitHeddle)
	if run.wantExit(141); run.err.String() != "" {
		t.Errorf("standard error is %q", run.err)
	}
}

// collectInput gives each attempt's whole input, once that is closed.
func collectInput(m *managertest.Manager) <-chan string {
	inputs := make(chan string, 2)
	var sofar atomic.Pointer[string]
	managertest.Unary(m, rpc.JobServiceWriteInputProcedure, func(r *v1.WriteInputRequest) (*v1.WriteInputResponse, error) {
		if r.Offset == 0 {
			sofar.Store(new(fmt.Sprint(r.Attempt, ":")))
		}
		if sofar.Store(new(*sofar.Load() + string(r.Data))); r.Eof {
			inputs <- *sofar.Load()
		}
		return &v1.WriteInputResponse{}, nil
	})
	return inputs
}

func TestInputIsReplayedToARetry(t *testing.T) {
	s := newStage(t, nil)
	inputs, input := collectInput(s.Manager), strings.Repeat("0123456", v1.MaxInputBytes/3)
	run := prepare(t, s.Manager, input).start("run", "--retries", "1", "cat")
	for _, attempt := range []int32{1, 2} {
		s.updates <- &v1.WatchJobResponse{Job: jobIn(client.StateRunning, 0), InputAttempt: attempt}
		if got := <-inputs; got != fmt.Sprint(attempt, ":", input) {
			t.Errorf("attempt %d got %d bytes, starting %.20q", attempt, len(got), got)
		}
	}
	s.show(client.StateSucceeded, 0)
	run.wantExit(0)
}

func TestRetryIsNotFedHalf(t *testing.T) {
	m := managertest.Start(t)
	inputs := collectInput(m)
	c, err := prepare(t, m, "").connect()
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	var failure error
	f := &feeder{client: c, stdin: prepare(t, m, "12345").stdin, limit: 4, fail: func(err error) { failure = err }}
	f.feed(t.Context(), 1)
	if got := <-inputs; got != "1:12345" {
		t.Errorf("the first attempt got %q", got)
	}
	if f.feed(t.Context(), 2); failure == nil || !strings.Contains(failure.Error(), "more than the 4B kept") {
		t.Errorf("got %v", failure)
	}
}

func TestOpenInputDoesNotDelayTheExit(t *testing.T) {
	s := newStage(t, nil)
	stdin, keyboard, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer stdin.Close()
	defer keyboard.Close()
	run := prepare(t, s.Manager, "")
	run.stdin = stdin
	s.updates <- &v1.WatchJobResponse{Job: jobIn(client.StateRunning, 0), InputAttempt: 1}
	s.show(client.StateSucceeded, 0)
	run.start("run", "true").wantExit(0)
}

func TestLocalClusterIsStoppedAfterARefusal(t *testing.T) {
	m := managertest.Start(t)
	managertest.Unary(m, rpc.JobServiceSubmitJobProcedure, func(*v1.SubmitJobRequest) (*v1.SubmitJobResponse, error) {
		return nil, managertest.Refusal(connect.CodeFailedPrecondition, "no node has 9 GPUs")
	})
	run, steps := prepare(t, managertest.Start(t), ""), ""
	run.StartLocal = func(_ context.Context, nodes int, _ *telemetry.Tracer) (client.Config, func(), error) {
		steps = fmt.Sprint("start ", nodes)
		return m.Config, func() { steps += ", stop" }, nil
	}
	run.start("run", "--local", "--nodes", "3", "p").wantExit(exitHeddle, "heddle: no node has 9 GPUs\n")
	if steps != "start 3, stop" {
		t.Errorf("got %q", steps)
	}
}
