//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestLocalGangLeavesNothing(t *testing.T) {
	t.Parallel()
	c := newFolder(t)
	r := c.try("run", "--local", "-n", "4", "--cpu", "0.1", "--", "sh", "-c", "echo rank $HEDDLE_RANK of $HEDDLE_SIZE")
	if r.code != 0 || !slices.Equal(sortedLines(r.out), numbers(4, "rank %d of 4")) {
		t.Errorf("got %+v", r)
	}
	if left := must(os.ReadDir(c.dir)); len(left) > 0 || len(c.keepers("")) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestUpNeedsNoSetUp(t *testing.T) {
	t.Parallel()
	c := newFolder(t)
	c.fails(1, "heddle up", "jobs")
	up := c.daemon("up", "up", "--listen", "127.0.0.1:0", "--agents", "2", "--name", "n", "--cpu", "1")
	c.untilNode("n-2", "ready")
	c.until("it has greeted", func() bool { return strings.Contains(string(must(os.ReadFile(up.log))), "heddle agent --join-file") })
	out := c.heddle("run", "--nodes", "2", "--tag", "--", "sh", "-c", "heddle version > /dev/null && echo $HEDDLE_NODE_RANK/$HEDDLE_NODE_COUNT")
	if lines := sortedLines(out); len(lines) != 2 || !strings.HasSuffix(lines[1], "1/2") {
		t.Errorf("got %q", out)
	}
	token := strings.TrimSpace(string(must(os.ReadFile(c.path(".local/state/heddle/manager/join-token")))))
	if log := string(must(os.ReadFile(up.log))); strings.Contains(log, token[len(token)-20:]) || strings.Contains(log, "heddle-user-") {
		t.Errorf("the log has a secret: %s", log)
	}
}

func TestRenewingTheFirstAdminLocksNobodyOut(t *testing.T) {
	t.Parallel()
	const file = ".local/state/heddle/manager/admin.yaml"
	c := newFolder(t)
	up, starts := c.daemon("up", "up", "--listen", "127.0.0.1:0", "--agents", "0"), 0
	greeted := func() string {
		starts++
		c.until("it has greeted", func() bool { return strings.Count(string(must(os.ReadFile(up.log))), "To join another") == starts })
		return string(must(os.ReadFile(up.log)))
	}
	greeted()
	stale := string(must(os.ReadFile(c.path(file))))
	c.write("stale.yaml", stale)
	c.write("new.yaml", c.heddle("users", "renew", "admin"))
	c.heddle("login", "new.yaml")
	c.fails(1, "delete it and restart the manager", "--config", "stale.yaml", "users")
	up.crash()
	greeted()
	c.heddle("users")
	c.heddle("--config", file, "users")

	c.write(file, stale)
	if up.crash(); !strings.Contains(greeted(), "was revoked or replaced") {
		t.Error("the manager did not say that its folder's token is stale")
	}
	c.heddle("users")
	check(os.Remove(c.path(file)))
	up.crash()
	greeted()
	c.heddle("users")
	c.fails(1, "revoked", "--config", "new.yaml", "users")
}

func TestRun(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "4", "--mem", "1Gi")
	args := []string{"a b", "$HOME", "*", "", "'\"`", "caf\xe9", "--help"}
	if out := c.heddle(append([]string{"run", "--", "printf", "[%s]"}, args...)...); out != "["+strings.Join(args, "][")+"]" {
		t.Errorf("the arguments arrived as %q", out)
	}
	input := strings.Repeat("0123456789\x00\xff", 200_000)
	if _, wait := c.background(input, "run", "-n", "2", "--", "sh", "-c", `[ $HEDDLE_RANK = 1 ] && wc -c || cat > copy`); wait().out != "0\n" {
		t.Error("rank 1 got input")
	}
	if _, wait := c.background(input, "run", "--", "cat", "copy", "-"); wait().out != input+input {
		t.Error("input or output was changed on the way")
	}
	c.fails(7, "oops", "run", "--", "sh", "-c", "echo oops >&2; exit 7")
	c.fails(128+11, "", "run", "--", "sh", "-c", "kill -SEGV $$")
	c.fails(5, "rank 1 exited with code 5", "run", "-n", "2", "--", "sh", "-c", "[ $HEDDLE_RANK = 0 ] && exec sleep 600; exit 5")
	c.fails(125, "time limit", "run", "--time", "200ms", "--", "sh", "-c", "trap 'exit 0' TERM; sleep 600 & wait")
	c.fails(125, `n1: the program "no-such"`, "run", "--", "no-such")
	c.fails(125, "/no/such", "run", "--chdir", "/no/such", "--", "true")
	c.fails(125, "needs mem 2Gi, and no node has more than 1Gi", "run", "--mem", "2g", "--", "true")
	c.fails(125, "could hold only 4", "run", "-n", "5", "--", "true")
	c.fails(125, "did you mean --retries", "run", "--retrys", "1", "--", "true")

	cmd, wait := c.background("", "run", "--", "sh", "-c", "echo up >> ran; exec sleep 600")
	c.untilLines("ran", 1)
	check(cmd.Process.Signal(syscall.SIGINT))
	if r := wait(); r.code != 125 || c.heddle("jobs", "--json") != "[]" {
		t.Errorf("after Ctrl-C: %+v", r)
	}
}

func TestLimitsAndAccounting(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--max-processes", "20")
	require(t, c.node("n1").Isolation != "none", "cgroups that can be written")
	hungry := c.submit("--mem 32Mi", `x=$(head -c 200000000 /dev/zero | tr '\0' x)`)
	c.fails(137, "out of memory", "wait", hungry)
	if task := c.tasks(hungry)[0]; task.Cause != "oom" || task.PeakMem < 16<<20 || task.CPUSeconds == 0 {
		t.Errorf("the task is %+v", task)
	}
	if r := c.try("run", "--", "sh", "-c", "for i in $(seq 40); do sleep 600 & done"); !strings.Contains(r.err, "fork") {
		t.Errorf("40 processes: %+v", r)
	}
}

func TestFollowersRideThroughARestart(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1")
	follow := func(file string, args ...string) func() {
		out := must(os.Create(c.path(file)))
		defer out.Close()
		cmd := c.command(t.Context(), args...)
		cmd.Stdout = out
		check(cmd.Start())
		c.untilLines(file, 1)
		return func() {
			if err := cmd.Wait(); err != nil || string(must(os.ReadFile(c.path(file)))) != "one\ntwo\n" {
				t.Errorf("%v ended with %v, and printed %q", args, err, c.lines(file))
			}
		}
	}
	run := follow("run", "run", "--", "sh", "-c", "echo one; "+hold+"; echo two; echo ended >> ran")
	logs := follow("logs", "logs", "1", "--follow")
	c.manager.kill()
	c.release()
	c.untilLines("ran", 1)
	c.manager.start()
	run()
	logs()
}

func TestJobFileLabelsAndNamedResources(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("plain", "--cpu", "8")
	c.agent("special", "--cpu", "8", "--label", "disk=ssd", "--resource", "licence=2")
	c.write("job.yaml", "\ufeff"+strings.ReplaceAll(`name: pair
require: {disk: ssd}
groups:
  - &base
    name: a
    command: [sh, -c, 'echo $HEDDLE_GROUP $HEDDLE_GROUP_RANK $HEDDLE_RANK $HEDDLE_NODE']
  - <<: *base
    name: b
    count: 2
    resources: {licence: 1}
`, "\n", "\r\n"))
	id := c.heddle("submit", "-f", "job.yaml", "--key", "once")
	if c.heddle("wait", id); c.heddle("logs", id) != "a 0 0 special\nb 0 1 special\nb 1 2 special" {
		t.Errorf("the log is %q", c.heddle("logs", id))
	}
	if again := c.heddle("submit", "-f", "job.yaml", "--key", "once"); again != id {
		t.Errorf("the same key made job %s", again)
	}
	c.fails(1, "could hold only 2", "submit", "-n", "3", "--resource", "licence=1", "--", "true")
	c.fails(1, "disk=hdd", "submit", "--require", "disk=hdd", "--", "true")
	waiting := c.submit("--require disk=hdd --wait-for-nodes", "true")
	if job := c.job(waiting); job.ReasonCode != "no_nodes" {
		t.Errorf("the job is %+v", job)
	}
	c.agent("late", "--label", "disk=hdd")
	c.heddle("wait", waiting)
}

func TestDependenciesAndRerun(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "4")
	array := c.submit("--array 3,10-14:2%1", hold+`; echo $HEDDLE_JOB:$HEDDLE_RANK/$HEDDLE_SIZE >> ran; [ $HEDDLE_RANK != 12 -o -e fixed ]`)
	afterOK, afterAny := c.submit("--after-ok "+array, "true"), c.submit("--after-any "+array, "true")
	if job := c.job(afterOK); job.ReasonCode != "dependency" || c.job(array).Counts["running"] != 1 {
		t.Errorf("the dependent is %+v, and the array %+v", job, c.job(array))
	}
	c.release()
	c.heddle("wait", afterAny)
	if task := c.tasks(afterOK)[0]; task.State != "cancelled" || task.Cause != "dependency_failed" {
		t.Errorf("the dependent's task is %+v", task)
	}
	c.write("fixed", "")
	c.heddle("wait", c.heddle("rerun", array, "--failed"))
	if want := []string{"1:10/4", "1:12/4", "1:14/4", "1:3/4", "4:12/4"}; !slices.Equal(c.lines("ran"), want) {
		t.Errorf("the tasks wrote %v", c.lines("ran"))
	}
}

func TestDrainResumeAndRemove(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	agent := c.agent("n1")
	id := c.submit("", `echo $HEDDLE_ATTEMPT >> ran; `+hold)
	c.untilLines("ran", 1)
	c.heddle("nodes", "drain", "n1", "--reason", "new fan")
	if node := c.node("n1"); node.State != "draining" || node.Reason != "new fan" {
		t.Errorf("the node is %+v", node)
	}
	c.heddle("nodes", "drain", "n1", "--deadline", "100ms", "--wait")
	c.manager.crash()
	c.untilNode("n1", "drained")
	if task := c.tasks(id)[0]; task.State != "pending" || task.Cause != "preempted" {
		t.Errorf("the task is %+v", task)
	}
	c.release()
	c.heddle("nodes", "resume", "n1")
	c.heddle("wait", id)
	c.fails(1, "already joined", "agent", "--dir", "other", "--name", "n1", "--join-file", "manager/join-token")
	c.write("old-token", c.heddle("nodes", "token"))
	busy := c.submit("", "trap '' TERM; echo up >> busy; exec sleep 600")
	c.untilLines("busy", 1)
	c.fails(1, "heddle nodes drain n1", "nodes", "remove", "n1")
	c.heddle("nodes", "remove", "n1", "--force")
	if err := agent.cmd.Wait(); err == nil || !strings.Contains(string(must(os.ReadFile(agent.log))), "removed") {
		t.Errorf("the removed node's agent ended with %v", err)
	}
	agent.cmd = nil
	if left := len(c.taskProcesses()); left > 0 || c.job(busy).State != "pending" {
		t.Errorf("%d processes outlive the removal, and their job is %+v", left, c.job(busy))
	}
	c.heddle("cancel", busy)
	c.fails(1, "was revoked", "agent", "--dir", "other", "--name", "n1", "--join-file", "old-token")
	agent.start()
	c.untilNode("n1", "ready")
	c.write("old-token", c.heddle("nodes", "token"))
	c.heddle("nodes", "token", "--revoke-all")
	c.fails(1, "was revoked", "agent", "--dir", "other", "--name", "n2", "--join-file", "old-token")
}

func TestAMissingJoinFileIsNamedUntilTheNodeHasJoined(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.fails(1, "has not joined", "agent", "--dir", "n1")
	c.fails(1, "nope: no such file", "agent", "--dir", "n1", "--join-file", "nope")
	agent := c.agent("n1")
	agent.stop(syscall.SIGTERM)
	c.untilNode("n1", "unreachable")
	check(os.Remove(c.path("manager/join-token")))
	agent.start()
	c.untilNode("n1", "ready")
}

func TestUsers(t *testing.T) {
	t.Parallel()
	require(t, os.Geteuid() == 0, "root")
	c := newCluster(t)
	c.agent("n1")
	as := func(user string, args ...string) []string {
		return append([]string{"--config", user + ".yaml"}, args...)
	}
	for user, account := range map[string]string{"ada": "nobody", "bob": "daemon", "eve": "no-such-account"} {
		c.write(user+".yaml", c.heddle("users", "add", user, "--account", account))
	}
	c.fails(1, "--account root", "users", "add", "root")
	if out := c.heddle(as("ada", "run", "--output", "out-%j", "--", "sh", "-c", "id -un; heddle version > /dev/null")...); out != "nobody" {
		t.Errorf("ada's task ran as %q", out)
	}
	if owner := must(os.Stat(c.path("out-1"))).Sys().(*syscall.Stat_t).Uid; owner == 0 {
		t.Error("root wrote ada's output file")
	}
	c.fails(125, "permission denied", as("ada", "run", "--output", "manager/admin.yaml", "--", "true")...)
	c.fails(125, "no-such-account", as("eve", "run", "--", "true")...)
	for _, args := range [][]string{{"cancel", "1"}, {"logs", "1"}, {"rerun", "1"}, {"job", "1", "--env"}} {
		c.fails(1, "ada", as("bob", args...)...)
	}
	c.heddle("users", "revoke", "ada")
	c.fails(1, "revoked", as("ada", "jobs")...)
	c.write("ada.yaml", c.heddle("users", "renew", "ada"))
	c.heddle("login", "ada.yaml")
	c.env = slices.DeleteFunc(c.env, func(v string) bool { return strings.HasPrefix(v, "HEDDLE_CONFIG=") })
	if jobs := decode[[]view](c, "jobs", "--finished"); fmt.Sprint(len(jobs), jobs[0].ID) != "21" {
		t.Errorf("after login, ada's jobs are %+v", jobs)
	}
}

func TestALimitOfZeroIsNotTakenForTheDefault(t *testing.T) {
	t.Parallel()
	c := newFolder(t)
	for _, flag := range []string{"--log-limit", "--artifact-limit", "--max-processes"} {
		c.fails(1, flag, "agent", "--dir", "agent", flag, "0")
	}
}
