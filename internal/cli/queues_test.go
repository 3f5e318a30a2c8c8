package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	v1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	rpc "github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/managertest"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/yamlfile"
)

type amounts = map[string]float64

// wantJSON decodes the command's output.
func wantJSON[T any](i *invocation) (value T) {
	i.t.Helper()
	if err := json.Unmarshal([]byte(i.out.String()), &value); err != nil {
		i.t.Fatalf("%v in %s", err, i.out)
	}
	return value
}

func TestQueuesAsATree(t *testing.T) {
	m := managertest.Start(t)
	managertest.Unary(m, rpc.QueueServiceListQueuesProcedure, func(r *v1.ListQueuesRequest) (*v1.ListQueuesResponse, error) {
		if r.PageToken != "" {
			return &v1.ListQueuesResponse{Queues: []*v1.Queue{{Name: "lab.old", State: client.QueueDraining}}}, nil
		}
		return &v1.ListQueuesResponse{NextPageToken: "more", Queues: []*v1.Queue{{
			Name: "lab", State: client.QueueOpen, Share: 0.125, Jobs: 3, Allocated: amounts{"cpu": 8, "mem": 0, "gpu": 4},
			Guaranteed: amounts{"gpu": 8}, Max: amounts{"fpga": 0}, UserMax: amounts{"gpu": 4}, Pending: amounts{"gpu": 2}, Preemptible: amounts{"cpu": 1}, Revocable: amounts{"cpu": 3},
		}}}, nil
	})
	heddle(t, m, "queues").wantExit(0).wantOutput(`QUEUE      STATE     SHARE  JOBS  RESOURCE  USED  GUARANTEED  MAX  USER-MAX  PENDING  PREEMPTIBLE  REVOCABLE
lab        open      12.5%  3     cpu       8     -           -    -         0        1            3
                                  gpu       4     8           -    4         2        0            0
                                  fpga      0     -           0    -         0        0            0
  lab.old  draining  0%     0     -         -     -           -    -         -        -            -
`)
	if list := wantJSON[[]map[string]any](heddle(t, m, "queues --json").wantExit(0)); len(list) != 2 || list[1]["name"] != "lab.old" {
		t.Errorf("got %v", list)
	}
	heddle(t, m, "queues aply x").wantExit(1, `did you mean "heddle queues apply"`)
}

const (
	goodQueues = "# ours\nqueues: [{name: a, queues: [{name: b}]}]\n"
	badQueues  = "queues:\n- {name: a, weight: 0}\n- {name: a}\n"
)

func TestApplyAndShow(t *testing.T) {
	m := managertest.Start(t)
	applied := make(chan []byte, 3)
	managertest.Unary(m, rpc.QueueServiceApplyQueueFileProcedure, func(r *v1.ApplyQueueFileRequest) (*v1.ApplyQueueFileResponse, error) {
		if _, err := queuefile.Parse(r.Name, r.Content); err != nil {
			return nil, managertest.Refusal(connect.CodeInvalidArgument, err.Error())
		}
		if !r.DryRun {
			applied <- r.Content
		}
		return &v1.ApplyQueueFileResponse{Warnings: []string{"queue old drains"}}, nil
	})
	managertest.Unary(m, rpc.QueueServiceGetQueueFileProcedure, func(*v1.GetQueueFileRequest) (*v1.GetQueueFileResponse, error) {
		return &v1.GetQueueFileResponse{Content: <-applied}, nil
	})
	path := writeFile(t, goodQueues)
	heddle(t, m, "queues apply --dry-run "+path).wantExit(0).wantOutput(path + " can be applied; nothing was changed\n")
	prepare(t, m, badQueues).start("queues", "apply", "-").wantExit(1, "heddle: standard input:2:", "heddle: standard input:3:").wantOutput("")
	heddle(t, m, "queues apply "+path+".gone").wantExit(1, "reading the queue file", "no such file")
	heddle(t, m, "queues apply "+writeFile(t, goodQueues+strings.Repeat("#", yamlfile.MaxBytes))).wantExit(1, "past the limit of 1 MiB")
	if len(applied) != 0 {
		t.Fatalf("applied %q", <-applied)
	}
	heddle(t, m, "queues apply "+path).wantExit(0, "warning: queue old drains").wantOutput(path + " is in force\n")
	heddle(t, m, "queues show").wantExit(0).wantOutput(goodQueues)
}

func TestCheckNeedsNoCluster(t *testing.T) {
	m := managertest.Start(t)
	check := func(content string, flags ...string) *invocation {
		return prepare(t, m, content).start(append([]string{"queues", "check", "-", "--config", t.TempDir() + "/none"}, flags...)...)
	}
	check(goodQueues).wantExit(0).wantOutput("standard input is valid, with 2 queues\n")
	check(badQueues).wantExit(1, "standard input:2:21: weight:", "already on line 2").wantOutput("")
	if got := wantJSON[map[string][]string](check(goodQueues, "--json").wantExit(0)); strings.Join(got["queues"], " ") != "a a.b" {
		t.Errorf("got %v", got)
	}
}

func TestImportPrintsAFileAndListsTheRest(t *testing.T) {
	m := managertest.Start(t)
	const theirs = "partitions:\n- queues:\n  - name: a\n    submitacl: '*'\n    maxapplications: 3\n"
	imported := prepare(t, m, theirs).start("queues", "import", "-").wantExit(0, "standard input:5: root.a: maxapplications: ").out.String()
	prepare(t, m, imported).start("queues", "check", "-").wantExit(0).wantOutput("standard input is valid, with 1 queue\n")
	got := wantJSON[struct {
		Content string
		Notes   []struct{ Line int }
	}](prepare(t, m, theirs).start("queues", "import", "-", "--json").wantExit(0))
	if got.Content != imported || len(got.Notes) != 1 || got.Notes[0].Line != 5 {
		t.Errorf("got %+v", got)
	}
	prepare(t, m, goodQueues).start("queues", "import", "-").wantExit(1, `no "partitions"`).wantOutput("")
}

func TestUsage(t *testing.T) {
	m := managertest.Start(t)
	managertest.Unary(m, rpc.QueueServiceListUsageProcedure, func(r *v1.ListUsageRequest) (*v1.ListUsageResponse, error) {
		switch {
		case r.User == "eve" && r.Queue == "a":
			return &v1.ListUsageResponse{}, nil
		case r.PageToken == "":
			return &v1.ListUsageResponse{NextPageToken: "more", Usage: []*v1.Usage{
				{Queue: "a", User: "bob", Hours: amounts{"cpu": 10, "mem": 3 << 30}, RecentShare: 0.25},
			}}, nil
		case r.Queue == "broken":
			return nil, managertest.Refusal(connect.CodeInvalidArgument, "the page has expired")
		}
		return &v1.ListUsageResponse{Usage: []*v1.Usage{
			{Queue: "b", User: "ada", Hours: amounts{"cpu": 0.001}, RecentShare: 1e-6},
			{Queue: "b", User: "bob", Hours: amounts{"cpu": 1.5, "gpu": 2, "fpga": 4}, RecentShare: 0.125},
		}}, nil
	})
	heddle(t, m, "usage").wantExit(0).wantOutput(`QUEUE  USER  CPU-HOURS  MEM-GIB-HOURS  GPU-HOURS  OTHER-HOURS  RECENT-SHARE
a      bob   10.00      3.00           0.00       -            25%
b      ada   <0.01      0.00           0.00       -            <0.1%
b      bob   1.50       0.00           2.00       fpga=4.00    12.5%
`)
	heddle(t, m, "usage --by user").wantExit(0).wantOutput(`USER  CPU-HOURS  MEM-GIB-HOURS  GPU-HOURS  OTHER-HOURS  RECENT-SHARE
ada   <0.01      0.00           0.00       -            <0.1%
bob   11.50      3.00           2.00       fpga=4.00    37.5%
`)
	totals := wantJSON[[]struct {
		Queue, User string
		Hours       amounts
	}](heddle(t, m, "usage --by queue --json").wantExit(0))
	if len(totals) != 2 || totals[1].Queue != "b" || totals[1].User != "" || totals[1].Hours["cpu"] != 1.501 {
		t.Errorf("got %+v", totals)
	}
	heddle(t, m, "usage --user eve --queue a").wantExit(0, "nothing that matches").wantOutput("")
	heddle(t, m, "usage --by user --queue broken").wantExit(1, "expired").wantOutput("")
	heddle(t, m, "usage --by users").wantExit(1, `did you mean "user"`)
}

func TestToolsHaveTheirOwnGroup(t *testing.T) {
	i := prepare(t, managertest.Start(t), "")
	i.Tools = []*cobra.Command{{Use: "sim", Run: func(*cobra.Command, []string) {}}}
	if help := i.start("--help").wantExit(0).out.String(); !strings.Contains(help, "Simulating:\n  sim ") {
		t.Errorf("got %s", help)
	}
}
