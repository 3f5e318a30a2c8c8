//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
)

var workqueue = sync.OnceValue(func() string {
	path := filepath.Join(filepath.Dir(program), "workqueue")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", path, "../../examples/workqueue").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("building the work queue: %v\n%s", err, out))
	}
	return path
})

// pieces fills a folder for the work queue, and returns the files' paths.
func (c *cluster) pieces(folder, prefix string, n int) []string {
	check(os.MkdirAll(c.path(folder), 0o755))
	paths := numbers(n, folder+"/"+prefix+"%d")
	for _, path := range paths {
		c.write(path, "")
	}
	return paths
}

// loneProxy starts a proxy, and returns it with the value for an agent's --proxy.
func (c *cluster) loneProxy() (*daemonProcess, string) {
	d := c.daemon("rack", "proxy", "--dir", "rack", "--name", "rack", "--join-file", "manager/join-token", "--listen", "127.0.0.1:0")
	c.untilLines("rack/address", 1)
	return d, c.lines("rack/address")[0]
}

func (c *cluster) bounded() context.Context {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	c.Cleanup(cancel)
	return ctx
}

func (c *cluster) config() client.Config {
	return must(client.LoadConfig(c.path("manager/admin.yaml")))
}

// externalMaster submits a job, of which the test is the master.
func (c *cluster) externalMaster(flags ...string) (id string, m *client.Master) {
	id = c.heddle(append([]string{"submit", "--external"}, flags...)...)
	user := must(client.New(c.config()))
	c.Cleanup(user.Close)
	return id, must(user.RegisterMaster(c.bounded(), id))
}

func (c *cluster) allocations(id string) int {
	return decode[struct{ Master struct{ Allocations int } }](c, "job", id).Master.Allocations
}

// await reads events up to the first for which pick returns something.
func await[T any](c *cluster, m *client.Master, pick func(*v1.MasterEvent) *T) *T {
	for event, err := range m.Events(c.bounded()) {
		if found := pick(must(event, err)); found != nil {
			return found
		}
	}
	return nil
}

func ask(count int32, cpu float64) *v1.Ask {
	return &v1.Ask{Name: "worker", Count: count, Resources: map[string]float64{"cpu": cpu}}
}

// lend is shell with which a task lets the test call in its name.
const lend = `printf '%s\n' "$HEDDLE_ENDPOINT" "$HEDDLE_TOKEN_FILE" "$HEDDLE_CA_FILE" > .lent.$HEDDLE_JOB.$HEDDLE_RANK
mv .lent.$HEDDLE_JOB.$HEDDLE_RANK lent.$HEDDLE_JOB.$HEDDLE_RANK; ` + hold

// caller makes single calls in JSON, with none of the SDK's retries.
type caller struct {
	c                                *cluster
	job, endpoint, tokenFile, caFile string
}

func (c *cluster) borrow(job string, rank int32) caller {
	name := fmt.Sprintf("lent.%s.%d", job, rank)
	c.untilLines(name, 3)
	lent := strings.Split(string(must(os.ReadFile(c.path(name)))), "\n")
	c.until("the task has a token", func() bool { _, err := os.Stat(lent[1]); return err == nil })
	return caller{c, job, lent[0], lent[1], lent[2]}
}

func (k caller) token() string { return strings.TrimSpace(string(must(os.ReadFile(k.tokenFile)))) }

func (k caller) register() *client.Master {
	m := asTask(k, func() (*client.Master, error) { return client.RegisterMaster(k.c.bounded()) })
	k.c.Cleanup(m.Close)
	return m
}

type answer struct{ Code, Message, retryAfter string }

func (k caller) post(token, method, body string) (a answer) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(k.caFile)))
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}
	request := must(http.NewRequestWithContext(k.c.bounded(), http.MethodPost, k.endpoint+"/heddle.v1.MasterService/"+method, strings.NewReader(body)))
	request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	response, err := transport.RoundTrip(request)
	check(err)
	defer response.Body.Close()
	check(json.NewDecoder(response.Body).Decode(&a))
	a.retryAfter = response.Header.Get(v1.RetryAfterHeader)
	return a
}

// poll makes a call that changes nothing, and that only the manager can answer.
func (k caller) poll(token string, m *client.Master) answer {
	s := m.Snapshot()
	return k.post(token, "ReadEvents", fmt.Sprintf(`{"session": {"job": %q, "number": %d}, "acknowledged": %d}`, k.job, s.Session.Number, s.Acknowledged))
}

func TestWorkQueueOutlivesEveryKill(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"on", "lone", "off"} {
		t.Run(mode, func(t *testing.T) {
			c := newCluster(t)
			victims := []*daemonProcess{nil, c.manager}
			if mode == "lone" {
				var proxy *daemonProcess
				proxy, mode = c.loneProxy()
				victims = append(victims, proxy)
			}
			victims = slices.Insert(victims, 1, c.agent("n1", "--cpu", "4", "--proxy", mode))
			const each, workers = 6, 3
			var want []string
			for stage := range victims {
				want = append(want, c.pieces("todo", fmt.Sprint(stage, "-"), each)...)
			}
			// Each piece waits at its stage's gate, so every kill falls on running tasks, which end before the victim is back.
			c.write("piece", `echo $1 >> began; stage=${1#todo/}; until [ -e gate${stage%-*} ]; do sleep 0.02; done; echo $1 >> ran`)
			id := c.submit("--kind master", fmt.Sprintf(`echo $$ > pid; exec %s -max %d todo sh piece`, workqueue(), workers))
			for stage, victim := range victims {
				c.untilLines("began", stage*each+workers)
				if victim == nil {
					check(syscall.Kill(must(strconv.Atoi(c.lines("pid")[0])), syscall.SIGKILL))
				} else {
					victim.kill()
				}
				c.write(fmt.Sprint("gate", stage), "")
				if c.untilLines("ran", stage*each+workers); victim != nil {
					victim.start()
				}
			}
			c.until("the job has ended", func() bool { return client.Ended(c.job(id).State) })
			if job := c.job(id); job.State != "succeeded" || !slices.Equal(c.lines("began"), want) || !slices.Equal(c.lines("ran"), want) {
				c.Errorf("the job is %+v; these began: %v; these ended: %v\n%s", job, c.lines("began"), c.lines("ran"), c.try("logs", id).err)
			}
			if tasks := c.tasks(id); len(tasks) != len(want)+1 || tasks[0].Attempt != 2 || tasks[1].Name != "0-0#1" {
				c.Errorf("want one restart of the master, and a named task for each piece: %+v", tasks)
			}
		})
	}
}

func TestWorkQueueWakesAtItsDeadlinesWhileAPieceRuns(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "2")
	c.pieces("todo", "a", 1)
	if r := c.try("run", "--kind", "master", "--", workqueue(), "todo", "sh", "-c", "sleep 3"); r.code != 0 {
		t.Errorf("got %+v", r)
	}
}

func TestWorkQueueGrowsAndShrinksFromOutsideTheCluster(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "8")
	want := c.pieces("todo", "a", 1)
	c.write("piece", `piece=${1#todo/}; until [ -e gate-${piece%?} ]; do sleep 0.02; done; echo $1 >> ran`)
	id := c.heddle("submit", "--external")
	master := exec.CommandContext(c.bounded(), workqueue(), "-max", "4", "todo", "sh", "piece")
	master.Dir, master.Env, master.Stderr = c.dir, append(slices.Clone(c.env), "HEDDLE_JOB="+id), t.Output()
	check(master.Start())
	holds := func(n int) {
		c.until(fmt.Sprint("it holds ", n), func() bool { return c.allocations(id) == n })
	}
	holds(1)
	want = append(want, c.pieces("todo", "b", 6)...)
	holds(4)
	c.write("gate-b", "")
	holds(1)
	c.write("gate-a", "")
	if err := master.Wait(); err != nil || c.try("wait", id).code != 0 || !slices.Equal(c.lines("ran"), want) {
		c.Errorf("the master ended with %v, the job as %+v, and these ran: %v", err, c.job(id), c.lines("ran"))
	}
}

func TestRunShowsAMastersTasksAndItsOutcome(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "4")
	want := c.pieces("todo", "", 5)
	r := c.try("run", "--kind", "master", "--", workqueue(), "todo", "sh", "-c", `printf %s $0; test $0 != todo/3`)
	if r.code != 1 || !slices.Equal(sortedLines(r.out), want) || !strings.Contains(r.err, "4 of 5 done, 1 failed") {
		c.Errorf("got %+v", r)
	}
}

func TestMastersCannotFillTheCluster(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "4")
	c.pieces("todo", "", 2)
	var ids []string
	for range 8 {
		ids = append(ids, c.submit("--kind master", hold+`; exec `+workqueue()+` todo sh -c 'echo $HEDDLE_JOB $0 >> ran'`))
	}
	c.until("two masters run, and the limit holds the last", func() bool {
		return c.job(ids[1]).State == "running" && c.job(ids[7]).ReasonCode == "master_limit"
	})
	if held := c.node("n1").Allocated["cpu"]; held != 2 {
		c.Errorf("masters hold %v of 4 cores", held)
	}
	c.release()
	c.heddle(append([]string{"wait"}, ids...)...)
	if ran := c.lines("ran"); len(ran) != 16 || len(slices.Compact(ran)) != 16 {
		c.Errorf("these ran: %v", ran)
	}
}

func TestTokensRollOverWithoutAPauseAndThenExpire(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "--task-token-life", "4s")
	c.agent("n1", "--token-life", "4s", "--master-rate", "10000")
	id := c.submit("--kind master", lend)
	k := c.borrow(id, 0)
	first, m := k.token(), k.register()
	// The manager's first token is older than the proxy's, so by then it has expired too.
	var old answer
	c.until("the first token is refused", func() bool {
		old = k.poll(first, m)
		if a := k.poll(k.token(), m); a.Code != "" {
			c.Errorf("with the current token: %+v", a)
		}
		return old.Code != ""
	})
	if old.Code != "unauthenticated" || !strings.Contains(old.Message, "expired") {
		c.Errorf("with the first token: %+v", old)
	}
	c.release()
	c.heddle("wait", id)
}

func TestOnlyTheMastersOwnTokenWorks(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "8")
	id, otherID := c.submit("--kind master", lend), c.submit("--kind master", lend)
	k, other, ctx := c.borrow(id, 0), c.borrow(otherID, 0), c.bounded()
	m := k.register()
	check(m.SetAsks(ctx, ask(1, 1)))
	allocation := await(c, m, (*v1.MasterEvent).GetGranted).Allocations[0]
	task := must(m.Launch(ctx, &v1.LaunchTaskRequest{Name: "w", Allocation: allocation.Id, Command: []string{"sh", "-c", lend}}))
	worker, manager := c.borrow(id, task.Rank), caller{c: c, endpoint: "https://" + c.config().Managers[0], caFile: c.path("manager/ca.pem")}
	signature := func(token string) int { return strings.LastIndex(token, ".") }
	own, others := k.token(), other.token()
	for _, test := range []struct {
		name, token, code string
		at                caller
	}{
		{"no token", "", "unauthenticated", k},
		{"a forged token", own[:signature(own)] + others[signature(others):], "unauthenticated", k},
		{"another job's token", others, "permission_denied", k},
		{"a worker's token", worker.token(), "permission_denied", k},
		{"a user's token at the proxy", c.config().Token, "unauthenticated", k},
		{"the proxy's token at the manager", own, "unauthenticated", manager},
	} {
		if a := test.at.post(test.token, "Register", fmt.Sprintf(`{"job": %q}`, id)); a.Code != test.code {
			c.Errorf("%s: got %+v, want %s", test.name, a, test.code)
		}
	}
	// Had any of them registered, this session would be over.
	check(m.Stop(ctx, "w"))
	if ended := await(c, m, (*v1.MasterEvent).GetTaskEnded); ended.Name != "w" || ended.State != "cancelled" {
		c.Errorf("the stopped task ended as %v", ended)
	}
	c.release()
	c.heddle("wait", id, otherID)
}

func TestAMasterThatStopsReadingGetsOnlyItsWindow(t *testing.T) {
	t.Parallel()
	const window, asked = 64, 200
	c := newCluster(t)
	c.agent("n1", "--cpu", "4")
	id, m := c.externalMaster()
	check(m.SetAsks(c.bounded(), ask(asked, 0.01)))
	c.until("the window is full", func() bool { return c.allocations(id) >= window })
	// Another job's whole life shows that the scheduler has had its turns.
	c.heddle("run", "--", "true")
	if held := c.allocations(id); held != window {
		c.Errorf("it holds %d allocations", held)
	}
	seen := map[string]bool{}
	for event, err := range m.Events(c.bounded()) {
		for _, a := range must(event, err).GetGranted().GetAllocations() {
			if seen[a.Id] {
				c.Errorf("%s was granted twice", a.Id)
			}
			seen[a.Id] = true
		}
		if len(seen) == asked {
			break
		}
	}
	check(m.Finish(c.bounded(), 0, ""))
	c.heddle("wait", id)
}

func TestAnAllocationIsResizedAndThenTakenBackUnused(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "4")
	id, m := c.externalMaster("--idle-timeout", "2s")
	ctx := c.bounded()
	check(m.SetAsks(ctx, ask(1, 1)))
	a := await(c, m, (*v1.MasterEvent).GetGranted).Allocations[0]
	must(m.Launch(ctx, &v1.LaunchTaskRequest{Name: "w", Allocation: a.Id, Command: []string{"sh", "-c", hold}}))
	check(m.SetAsks(ctx, ask(0, 1)))
	if got := must(m.Resize(ctx, a.Id, map[string]float64{"cpu": 3})); got.Resources["cpu"] != 3 || c.node("n1").Allocated["cpu"] != 3 {
		c.Errorf("resized to %v, on %+v", got, c.node("n1"))
	}
	c.release()
	if ended := await(c, m, (*v1.MasterEvent).GetAllocationEnded); ended.Id != a.Id || ended.Cause != client.CauseUnused {
		c.Errorf("it ended as %v", ended)
	}
	check(m.Finish(ctx, 3, "gave up"))
	c.fails(3, "gave up", "wait", id)
}

func TestAGangIsGrantedAndWarnedAsAWhole(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "2")
	id, m := c.externalMaster("--preemptible", "--notice", "10m")
	gang, ctx := ask(2, 1), c.bounded()
	gang.Gang = true
	check(m.SetAsks(ctx, gang))
	var granted []string
	for _, a := range await(c, m, (*v1.MasterEvent).GetGranted).Allocations {
		granted = append(granted, a.Id)
		must(m.Launch(ctx, &v1.LaunchTaskRequest{Name: a.Id, Allocation: a.Id, Command: []string{"sh", "-c", hold}}))
	}
	rival := c.submit("", "true")
	warned := []string{await(c, m, (*v1.MasterEvent).GetPreempting).Id, await(c, m, (*v1.MasterEvent).GetPreempting).Id}
	if slices.Sort(warned); !slices.Equal(warned, granted) || c.job(id).Counts["running"] != 2 {
		c.Errorf("granted %v and warned of %v; the job is %+v", granted, warned, c.job(id))
	}
	check(m.Release(ctx, warned...))
	c.heddle("wait", rival)
	check(m.Finish(ctx, 0, ""))
	c.heddle("wait", id)
}

func TestGatherLetsOthersRunUntilAllFit(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "4")
	blocker := c.submit("--cpu 2", hold)
	c.until("half of the node is taken", func() bool { return c.job(blocker).State == "running" })
	id, m := c.externalMaster("--idle-timeout", "1h")
	gathered, ctx := make(chan []*v1.Allocation, 1), c.bounded()
	go func() {
		defer close(gathered)
		for event, err := range m.Gather(ctx, ask(4, 1), 300*time.Millisecond) {
			if err == nil {
				gathered <- event.GetGranted().GetAllocations()
			}
		}
	}()
	c.until("the master holds the other half", func() bool { return c.allocations(id) == 2 })
	c.heddle("run", "--cpu", "2", "--", "true")
	c.release()
	if all := <-gathered; len(all) != 4 || c.allocations(id) != 4 {
		c.Errorf("gathered %v, and holds %d", all, c.allocations(id))
	}
	check(m.Finish(ctx, 0, ""))
	c.heddle("wait", id, blocker)
}

func TestJobSaysThatItsMasterIsThrottled(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--master-rate", "4")
	id := c.submit("--kind master", lend)
	k := c.borrow(id, 0)
	m := k.register()
	if shown := c.heddle("job", id); strings.Contains(shown, "throttled:") {
		c.Errorf("before any limit was reached:\n%s", shown)
	}
	var a answer
	c.until("a call is refused", func() bool { a = k.poll(k.token(), m); return a.Code != "" })
	if a.Code != "resource_exhausted" || a.retryAfter == "" {
		c.Errorf("got %+v", a)
	}
	c.until("the job says so", func() bool {
		check(m.SetAsks(c.bounded(), ask(0, 1)))
		check(m.Progress(c.bounded(), 0.5, "halfway"))
		shown := c.heddle("job", id)
		return strings.Contains(shown, "throttled:") && strings.Contains(shown, "50%, halfway")
	})
	c.release()
	c.heddle("wait", id)
}

func TestPythonMaster(t *testing.T) {
	t.Parallel()
	// A launcher such as pyenv's needs the user's home, which tasks here do not have.
	python, err := exec.Command("python3", "-c", "import ssl, sys; print(sys.executable, end='')").Output()
	require(t, err == nil, "python3")
	c := newCluster(t)
	c.agent("on", "--cpu", "4", "--label", "proxy=on", "--master-rate", "10")
	c.agent("off", "--cpu", "4", "--label", "proxy=off", "--proxy", "off")
	script := must(filepath.Abs("../../examples/pymaster/master.py"))
	for _, mode := range []string{"on", "off"} {
		r := c.try("run", "--kind", "master", "--require", "proxy="+mode, "--", string(python), script, "6", "sh", "-c", "echo $PIECE")
		if r.code != 0 || !slices.Equal(sortedLines(r.out), numbers(6, "%d")) {
			c.Errorf("with the proxy %s: %+v", mode, r)
		}
	}
}
