package cli

import (
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	rpc "github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/managertest"
	"github.com/heddle-scheduler/heddle/internal/format"
)

func TestWhy(t *testing.T) {
	m := managertest.Start(t)
	start := timestamppb.New(time.Now().Add(50*time.Hour + 30*time.Minute))
	managertest.Unary(m, rpc.JobServiceExplainJobProcedure, func(r *v1.ExplainJobRequest) (*v1.ExplainJobResponse, error) {
		if r.GetId() != "7" {
			return &v1.ExplainJobResponse{Explanation: &v1.Explanation{Id: r.GetId(), State: client.StateRunning}}, nil
		}
		return &v1.ExplainJobResponse{Explanation: &v1.Explanation{
			Id: "7", State: client.StatePending, Queue: "lab", ReasonCode: "resources", Reason: "no node has gpu 8 free",
			Nodes:      []*v1.NodeCount{{Count: 3, Message: "have less than gpu 8 free"}, {Count: 2, Message: "lack a=\x1b[2J"}},
			AheadCount: 3, Ahead: []*v1.Rival{{Id: "5", User: "bob", Queue: "lab", Priority: 2}},
			EstimatedStart: start, Advice: []string{"ask for gpu 4", "give --time"},
		}}, nil
	})
	heddle(t, m, "why 7").wantExit(0).wantOutput(`job 7 is pending: no node has gpu 8 free
queue:            lab
nodes:            3 have less than gpu 8 free
                  2 lack a=\x1b[2J
ahead:            job 5 of bob in lab, priority 2
                  and 2 more
estimated start:  ` + format.Time(start) + `, in 2d2h
what would help:  ask for gpu 4
                  give --time
`)
	heddle(t, m, "why 8").wantExit(0).wantOutput("job 8 is running\n")
	if got := wantJSON[map[string]any](heddle(t, m, "why 7 --json").wantExit(0)); got["reason_code"] != "resources" || got["ahead_count"] != 3.0 {
		t.Errorf("got %v", got)
	}
}

// The manager here cannot take a submission, so a command that tried one would fail.
func TestDryRunSubmitsNothing(t *testing.T) {
	m := managertest.Start(t)
	managertest.Unary(m, rpc.JobServiceExplainJobProcedure, func(r *v1.ExplainJobRequest) (*v1.ExplainJobResponse, error) {
		switch spec := r.GetSpec(); {
		case spec.Queue != "":
			return nil, managertest.Refusal(connect.CodeInvalidArgument, "unknown queue")
		case spec.Preemptible:
			return &v1.ExplainJobResponse{Explanation: &v1.Explanation{ReasonCode: client.ReasonStarting}}, nil
		}
		return &v1.ExplainJobResponse{Explanation: &v1.Explanation{Reason: "the queue is full", AheadCount: 1}}, nil
	})
	file := writeFile(t, "preemptible: true\ngroups: [{command: [x]}]")
	for command, refused := range map[string]int{"submit": 1, "run": exitHeddle} {
		command += " --dry-run "
		heddle(t, m, command+"-- x").wantExit(0).wantOutput("the job would wait: the queue is full\nahead:  1 job\n")
		heddle(t, m, command+"--preemptible -- x").wantExit(0).wantOutput("the job would start at once\n")
		heddle(t, m, command+"-f "+file).wantExit(0).wantOutput("the job would start at once\n")
		heddle(t, m, command+"--queue q -- x").wantExit(refused, "unknown queue").wantOutput("")
	}
}

func TestJobShowsHeldAndPreemptible(t *testing.T) {
	m := managertest.Start(t)
	serveJobs(m, &v1.Job{Id: "1", Held: true, Preemptible: true}, &v1.Job{Id: "2"})
	for id, want := range map[string]string{"1": "id: 1 preemptible: yes held: yes folder: /a", "2": "id: 2 folder: /a"} {
		if got := strings.Fields(heddle(t, m, "job "+id).wantExit(0).out.String()); strings.Join(got, " ") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
