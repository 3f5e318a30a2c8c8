package core

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

func (w *world) refused(err error, code connect.Code, text string) {
	w.Helper()
	if connect.CodeOf(err) != code || !strings.Contains(fmt.Sprint(err), text) {
		w.Fatalf("got %v; want %v with %q", err, code, text)
	}
}

func TestLargeGangIsWholeOrInertAfterAnyPrefix(t *testing.T) {
	for prefix, whole := 0, false; !whole; prefix++ {
		w := newWorld(t, slices.Repeat([]resource.Vector{cores(100)}, 100)...)
		id := w.submit(specOf(10_000, nil))
		w.commit()
		w.Advance(w.now)
		w.commit()
		for _, a := range w.agents {
			w.exchange(a)
		}
		if len(w.sealed) != 0 || w.Mark() < w.lastBatch || len(w.sealed) < 3 {
			t.Fatalf("the gang took %d transactions", len(w.sealed))
		}
		whole = prefix == len(w.sealed)
		for range prefix {
			w.commit()
		}
		w.crash()
		recount(t, w.Core)
		if running := w.job(id).Counts.Running; running != 0 && !whole || running != 10_000 && whole {
			t.Fatalf("after %d transactions, %d tasks run", prefix, running)
		}
		_, err := w.Cancel(w.now, w.admin(), id)
		w.ok(err)
		for _, a := range w.agents {
			w.connect(a)
		}
		w.finishAll()
		w.sameOnDisk()
	}
}

func TestLossOfABusyNodeSurvivesACrashAfterAnyPrefix(t *testing.T) {
	for prefix, all := 1, false; !all; prefix++ {
		w := newWorld(t, cores(200))
		for range 200 {
			w.submit(specOf(1, nil))
		}
		w.settle()
		w.cut(w.agents[0])
		n, _ := w.nodes.Get("n0")
		w.lose(w.now, n, "gone")
		for range prefix {
			all = !w.commit()
		}
		w.crash()
		recount(t, w.Core)
		if view, _ := w.GetNode("n0"); view.State != "lost" || view.Running != 0 {
			t.Fatalf("after %d transactions the node is %v", prefix, view)
		}
	}
}

func TestArrayOfAMillionIsFewRecordsAndKeepsToTheWindow(t *testing.T) {
	w := newWorld(t, cores(1000))
	before := len(w.records)
	id := w.submit(specOf(1_000_000, asArray))
	for w.Advance(w.now) || w.commit() {
		w.commit()
	}
	if running := w.job(id).Counts.Running; running != window || len(w.records)-before > 16 {
		t.Fatalf("an agent that acknowledges nothing was given %d tasks, in %d records", running, len(w.records)-before)
	}
	if w.settle(); w.job(id).Counts.Running != 1000 {
		t.Fatalf("once it acknowledges: %v", w.job(id).Counts)
	}
}

func TestLargestSpecificationsAndMessagesFitTransactions(t *testing.T) {
	w := newWorld(t, cores(5000))
	for i := range 4 {
		w.submit(specOf(1200, func(spec *heddlev1.JobSpec) {
			spec.Kind, spec.Env = "array", map[string]string{}
			for v := range 8 {
				spec.Env[fmt.Sprint("V", i, v)] = strings.Repeat("x", 130_000)
			}
		}))
	}
	w.settle()
	a := w.agents[0]
	for _, attempt := range a.running() {
		a.exit(attempt, 1)
		a.outbox[len(a.outbox)-1].Exit.Message = strings.Repeat("é", 1000)
	}
	w.exchange(a)
	for w.commit() {
		recount(t, w.load())
	}
	if w.active.Len() != 0 {
		t.Fatalf("%d jobs are left", w.active.Len())
	}
}

func TestAKeyMakesOneJob(t *testing.T) {
	w := newWorld(t, cores(1))
	first, err := w.trySubmit(specOf(1, nil), "k")
	w.ok(err)
	w.settle()
	w.crash()
	again, err := w.trySubmit(specOf(1, nil), "k")
	if w.ok(err); again.Id != first.Id || w.jobs.Len() != 1 {
		t.Fatalf("the repeat made job %s", again.Id)
	}
	_, err = w.trySubmit(specOf(1, asArray), "k")
	w.refused(err, connect.CodeAlreadyExists, "already made job 1")
}

func TestReturningAttemptIsAdoptedOrFenced(t *testing.T) {
	w := newWorld(t, cores(2), cores(1))
	away, spare := w.agents[0], w.agents[1]
	w.cut(spare)
	id := w.submit(specOf(2, asArray))
	w.settle()
	w.connect(spare)
	w.cut(away)
	w.pass(2 * time.Minute)
	w.settle()
	w.connect(away)
	w.settle()
	if replaced, kept := away.attempts[0], away.attempts[1]; len(spare.attempts) != 1 || replaced.stopping != "node_lost" || kept.stopping != "" {
		t.Fatalf("the replaced attempt is stopped for %q, and the other for %q", replaced.stopping, kept.stopping)
	}
	late := w.submit(specOf(1, nil))
	if w.settle(); w.job(late).State != "pending" {
		t.Fatal("a node took work while a fenced attempt still held its room")
	}
	if w.finishAll(); w.job(id).State != "succeeded" || len(w.starts) != 4 {
		t.Fatalf("the job is %s after the starts %v", w.job(id).State, w.starts)
	}
}

func TestSilenceThatIsTheManagersOwnLosesNothing(t *testing.T) {
	state := func(w *world) string {
		w.settle()
		view, _ := w.GetNode("n0")
		return view.State
	}
	w := newWorld(t, cores(1))
	w.cut(w.agents[0])
	w.now = w.now.Add(time.Hour)
	if state(w) != "unreachable" {
		t.Fatal("a node was lost in the manager's stall")
	}
	if w.pass(testConfig.NodeTimeout + time.Second); state(w) != "lost" {
		t.Fatal("the timeout did not start afresh")
	}

	w = newWorld(t, slices.Repeat([]resource.Vector{cores(1)}, largerCluster)...)
	for _, a := range w.agents[:3] {
		w.cut(a)
	}
	if w.pass(time.Hour); state(w) != "unreachable" {
		t.Fatal("a node was lost while most were silent")
	}
	w.connect(w.agents[2])
	if w.pass(testConfig.NodeTimeout + time.Second); state(w) != "lost" {
		t.Fatal("the timeout did not go on once most had returned")
	}
}

func TestAGangOutlastsTheSilenceOfAllOfASmallCluster(t *testing.T) {
	for nodes := 2; nodes < largerCluster; nodes++ {
		w := newWorld(t, slices.Repeat([]resource.Vector{cores(1)}, nodes)...)
		id := w.submit(specOf(int32(nodes), nil))
		w.settle()
		for _, a := range w.agents {
			w.cut(a)
			w.pass(time.Second)
		}
		if w.pass(time.Hour); !strings.Contains(w.job(id).Reason, "none counts as lost") {
			t.Errorf("with %d nodes silent, the job is %v", nodes, w.job(id))
		}
		for _, a := range w.agents {
			w.connect(a)
			w.pass(time.Second)
		}
		if w.finishAll(); w.job(id).State != "succeeded" || len(w.starts) != nodes {
			t.Errorf("on %d nodes, the gang is %s after the starts %v", nodes, w.job(id).State, w.starts)
		}
	}
}

func TestANodeCannotSpeakForAnother(t *testing.T) {
	w := newWorld(t, cores(1), cores(0))
	id := w.submit(specOf(1, nil))
	w.settle()
	other, key := w.agents[1], w.agents[0].attempts[0].Key
	w.Report(w.now, other.name, other.session, []*agentv1.Report{{Key: key, HasOutput: true, Exit: &agentv1.Exit{Cause: "exited", Code: new(int32(0))}}, {}})
	if w.settle(); w.job(id).State != "running" || len(w.agents[0].attempts) != 1 {
		t.Fatalf("the job is %s", w.job(id).State)
	}
	_, err := w.Connect(w.now, "n0", []byte(other.name), 0, &agentv1.Hello{Info: other.info})
	w.refused(err, connect.CodeUnauthenticated, "n0")
	w.refused(w.Join(w.now, w.now, "n0", []byte("new key"), false), connect.CodeAlreadyExists, "already joined")
}

func TestGangLayout(t *testing.T) {
	node := resource.Vector{CPU: 8000, GPU: 4000}
	w := newWorld(t, node, node, node)
	w.submit(specOf(4, func(spec *heddlev1.JobSpec) {
		spec.Nodes = 2
		spec.Groups[0].Name, spec.Groups[0].Resources = "worker", map[string]float64{"gpu": 1}
		spec.Groups = append(spec.Groups, &heddlev1.Group{Name: "server", Count: 2, Command: []string{"true"}})
	}))
	w.settle()
	var got []string
	for _, a := range w.agents {
		for _, attempt := range a.attempts {
			task := attempt.task
			got = append(got, fmt.Sprint(task.Key.Rank, task.GroupRank, task.NodeRank, task.NodeCount, task.Gpus, task.VisibleGpus))
		}
	}
	slices.Sort(got)
	if want := []string{"0 0 0 2 [0] [0 1]", "1 1 0 2 [1] [0 1]", "2 2 1 2 [0] [0 1]", "3 3 1 2 [1] [0 1]", "4 0 0 2 [] []", "5 1 1 2 [] []"}; !slices.Equal(got, want) {
		t.Errorf("got %q; want %q", got, want)
	}
}

func TestFailureCancelsALongChain(t *testing.T) {
	w := newWorld(t, cores(1))
	last := w.submit(specOf(1, nil))
	for range 500 {
		last = w.submit(specOf(1, func(spec *heddlev1.JobSpec) { spec.AfterOk = []string{last} }))
	}
	w.settle()
	w.agents[0].exit(w.agents[0].attempts[0], 1)
	w.exchange(w.agents[0])
	w.Advance(w.now)
	w.commit()
	w.crash()
	if w.settle(); w.job(last).State != "cancelled" || w.job(last).ReasonCode != "dependency_failed" {
		t.Fatalf("the last job is %v", w.job(last))
	}
}

func TestListsArePaged(t *testing.T) {
	w := newWorld(t, cores(1))
	for range 5 {
		w.submit(specOf(2500, asArray))
	}
	var ids []string
	for token, pages := "", 0; pages == 0 || token != ""; pages++ {
		page, err := w.ListJobs(w.admin(), &heddlev1.ListJobsRequest{PageSize: 2, PageToken: token})
		w.ok(err)
		ids, token = append(ids, fmt.Sprint(len(page.Jobs), " from ", page.Jobs[0].Id)), page.NextPageToken
	}
	if want := []string{"2 from 1", "2 from 3", "1 from 5"}; !slices.Equal(ids, want) {
		t.Errorf("the pages are %q", ids)
	}
	page, err := w.ListTasks(w.admin(), &heddlev1.ListTasksRequest{Job: "1", PageSize: 9999})
	w.ok(err)
	page, err = w.ListTasks(w.admin(), &heddlev1.ListTasksRequest{Job: "1", PageToken: page.NextPageToken})
	if w.ok(err); len(page.Tasks) != maxPage || page.Tasks[0].Rank != maxPage {
		t.Errorf("the second page has %d tasks from rank %d", len(page.Tasks), page.Tasks[0].Rank)
	}
	_, err = w.ListTasks(w.admin(), &heddlev1.ListTasksRequest{Job: "1", PageToken: "other.5"})
	w.refused(err, connect.CodeInvalidArgument, "page token")
}

func TestNewWorkIsRefusedBeforeTheStoreFills(t *testing.T) {
	w := newWorld(t, cores(1))
	var err error
	for err == nil {
		_, err = w.trySubmit(specOf(4_000_000, asArray), "")
	}
	w.refused(err, connect.CodeResourceExhausted, "the limit is 3Gi")
	_, err = w.Cancel(w.now, w.admin(), "1")
	w.ok(err)
	w.submit(specOf(4_000_000, asArray))
}
