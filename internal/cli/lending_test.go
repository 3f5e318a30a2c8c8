package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	v1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	rpc "github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/managertest"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
)

func serveLending(t *testing.T) *managertest.Manager {
	m := managertest.Start(t)
	size := amounts{"cpu": 4, "mem": 8 << 30}
	managertest.Unary(m, rpc.NodeServiceListNodesProcedure, func(*v1.ListNodesRequest) (*v1.ListNodesResponse, error) {
		return &v1.ListNodesResponse{Nodes: []*v1.Node{
			{Name: "n1", State: client.NodeReady, Running: 1, Capacity: size, Allocated: amounts{"cpu": 0.1}, LendingReason: "not lending: it is stuck"},
			{Name: "n2", State: client.NodeReady, Running: 4, Capacity: size, Allocated: amounts{"cpu": 3.2, "mem": 2 << 30}, Used: amounts{"cpu": 0.812, "mem": 1 << 30},
				Lendable: amounts{"cpu": 2.2}, Lent: amounts{"cpu": 2}, Revocable: amounts{"cpu": 2.5}, RevocableUsed: amounts{"cpu": 2.4}},
			{Name: "n3", State: client.NodeLost, Capacity: size, Reason: "silent"},
		}}, nil
	})
	jobs := []*v1.Job{
		{Id: "1", Name: "web", State: client.StateRunning, Counts: &v1.Counts{Running: 1}, Allocated: amounts{"cpu": 2.2, "mem": 2 << 30}, Used: amounts{"cpu": 0.812, "mem": 1 << 30}},
		{Id: "2", Name: "sweep", State: client.StateRunning, Revocable: true, Counts: &v1.Counts{Running: 2},
			Allocated: amounts{"cpu": 3.5}, AllocatedRevocable: amounts{"cpu": 2.5}, Used: amounts{"cpu": 2.404, "mem": 5 << 20}},
		{Id: "3", Name: "next", State: client.StatePending, Revocable: true},
	}
	managertest.Unary(m, rpc.JobServiceListJobsProcedure, func(*v1.ListJobsRequest) (*v1.ListJobsResponse, error) {
		return &v1.ListJobsResponse{Jobs: jobs}, nil
	})
	managertest.Unary(m, rpc.JobServiceGetJobProcedure, func(*v1.GetJobRequest) (*v1.GetJobResponse, error) {
		return &v1.GetJobResponse{Job: jobs[1], Spec: &v1.JobSpec{Revocable: true, Promote: true}}, nil
	})
	managertest.Unary(m, rpc.JobServiceListTasksProcedure, func(*v1.ListTasksRequest) (*v1.ListTasksResponse, error) {
		return &v1.ListTasksResponse{Tasks: []*v1.Task{
			{State: client.StateRunning, Node: "n2", Revocable: true}, {Rank: 1, State: client.StateRunning, Node: "n2"}, {Rank: 2, State: client.StatePending},
		}}, nil
	})
	return m
}

func TestReportsShowWhatIsReservedUsedAndLent(t *testing.T) {
	m := serveLending(t)
	for command, wants := range map[string][]string{
		"nodes": {
			"CPU-RESERVED USED LENT MEM-RESERVED USED LENT", "n1 ready 1 0.1/4 0 - 0/8Gi - - - - - not lending: it is stuck",
			"n2 ready 4 3.2/4 0.81 2/2.2 2Gi/8Gi 1Gi -",
		},
		"jobs":    {"running guaranteed - 0.81/2.2", "running mixed - 2.4/3.5", "pending revocable - -"},
		"job 2":   {"revocable: yes", "holds: cpu 3.5 revocable: cpu 2.5 uses: cpu 2.4, mem 5Mi", "promote: yes"},
		"tasks 2": {"STATE CLASS NODE", "0 - running revocable n2", "1 - running guaranteed n2", "2 - pending - -"},
	} {
		got := strings.Join(strings.Fields(heddle(t, m, command).wantExit(0).out.String()), " ")
		for _, want := range wants {
			if !strings.Contains(got, want) {
				t.Errorf("%s: want %q in %q", command, want, got)
			}
		}
	}
}

func TestTopPrintsOnceWithoutATerminal(t *testing.T) {
	m := serveLending(t)
	heddle(t, m, "top").wantExit(0).wantOutput(`3 nodes, 2 jobs running, 1 pending
RESOURCE  CAPACITY  RESERVED  USED  LENT   REVOCABLE
cpu       8         3.3       0.81  2/2.2  2.4/2.5
mem       16Gi      2Gi       1Gi   -      -

NODE  STATE  CPU-RESERVED  USED  LENT   REVOCABLE  MEM-RESERVED  USED  LENT  REASON
n2    ready  3.2/4         0.81  2/2.2  2.4/2.5    2Gi/8Gi       1Gi   -     -
n1    ready  0.1/4         0     -      -          0/8Gi         -     -     not lending: it is stuck
n3    lost   0/4           -     -      -          0/8Gi         -     -     silent

JOB  NAME   USER  QUEUE  CLASS       TASKS  CPU       MEM
2    sweep  -     -      mixed       2      2.4/3.5   5Mi
1    web    -     -      guaranteed  1      0.81/2.2  1Gi/2Gi
`)
	got := wantJSON[struct {
		Totals      map[string]amounts
		Nodes, Jobs []map[string]any
	}](heddle(t, m, "top --json").wantExit(0))
	if got.Totals["allocated"]["cpu"] != 3.3 || got.Totals["lent"]["cpu"] != 2 || len(got.Nodes) != 3 || len(got.Jobs) != 2 || got.Nodes[1]["lending_reason"] != "not lending: it is stuck" {
		t.Errorf("got %v", got)
	}
	heddle(t, m, "top --interval 10ms").wantExit(1, "1s or more")
}

func TestTopFitsTheScreen(t *testing.T) {
	o := &overview{}
	for i := range 50 {
		o.nodes, o.jobs = append(o.nodes, &v1.Node{Name: fmt.Sprint("n", i)}), append(o.jobs, &v1.Job{Id: fmt.Sprint(i)})
	}
	for most := 1; most < 120; most++ {
		if got := len(o.lines(output.Screen{}, most)); got != min(most, len(o.lines(output.Screen{}, 0))) {
			t.Errorf("a screen of %d lines got %d", most, got)
		}
	}
	lines := o.lines(output.Screen{}, 22)
	if cut := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !strings.HasPrefix(line, "and 44 more") }); len(cut) != 2 {
		t.Errorf("the nodes and the jobs do not share the screen:\n%s", strings.Join(lines, "\n"))
	}
	for _, line := range o.lines(output.Screen{Width: 30}, 22) {
		if utf8.RuneCountInString(line) > 30 {
			t.Errorf("%q would wrap", line)
		}
	}
}

func TestRevocableAndPromoteAreSubmitted(t *testing.T) {
	m := managertest.Start(t)
	managertest.Unary(m, rpc.JobServiceSubmitJobProcedure, func(r *v1.SubmitJobRequest) (*v1.SubmitJobResponse, error) {
		return &v1.SubmitJobResponse{Job: &v1.Job{Id: fmt.Sprint(r.Spec.Revocable, r.Spec.Promote)}}, nil
	})
	file := writeFile(t, "revocable: true\npromote: true\ngroups: [{command: [x]}]")
	for flags, want := range map[string]string{
		"--revocable -- x": "true false", "--revocable --promote -- x": "true true", "-f " + file: "true true", "--promote=false -f " + file: "true false",
	} {
		heddle(t, m, "submit "+flags).wantExit(0).wantOutput(want + "\n")
	}
	heddle(t, m, "submit --promote -- x").wantExit(1, `add "revocable"`)
	heddle(t, m, "submit --preemptible -f "+file).wantExit(1, `leave out "preemptible"`)
}

func TestARolloutKeepsTheClass(t *testing.T) {
	m := managertest.Start(t)
	serveJobs(m, &v1.Job{Id: "7", Kind: client.KindService, Version: "1"})
	heddle(t, m, "rollout 7 --revocable").wantExit(1, "cannot change the job's priority or class")
}
