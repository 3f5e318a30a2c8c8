//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func eachIsolation(t *testing.T, test func(c *cluster, agent *daemonProcess)) {
	for _, isolation := range []string{"none", "auto"} {
		t.Run(isolation, func(t *testing.T) {
			c := newCluster(t)
			agent := c.agent("n1", "--cpu", "4", "--isolation", isolation)
			require(t, isolation == "none" || c.node("n1").Isolation != "none", "cgroups that can be written")
			test(c, agent)
		})
	}
}

func numbers(n int, format string) []string {
	var all []string
	for i := range n {
		all = append(all, fmt.Sprintf(format, i))
	}
	return slices.Sorted(slices.Values(all))
}

// With tasks at every stage at once, each kill falls at many points.
func TestKillingTheAgentRepeatsNoTask(t *testing.T) {
	t.Parallel()
	eachIsolation(t, func(c *cluster, agent *daemonProcess) {
		const tasks = 300
		id := c.submit("--array 0-299 --no-requeue", `echo $HEDDLE_RANK >> ran`)
		for done := 1; done < tasks; done += 20 {
			c.untilLines("ran", done)
			agent.crash()
		}
		if c.heddle("wait", id); !slices.Equal(c.lines("ran"), numbers(tasks, "%d")) {
			c.Errorf("the tasks wrote %v", c.lines("ran"))
		}
	})
}

func TestRestartsInAnyOrderRunEachRankOnce(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	daemons := []*daemonProcess{c.manager, c.agent("n1", "--cpu", "3"), c.agent("n2", "--cpu", "3")}
	gang := c.submit("-n 2 --nodes 2", `echo $HEDDLE_RANK.$HEDDLE_ATTEMPT >> gang; `+hold)
	random := rand.New(rand.NewPCG(1, 2))
	var ids []string
	for round := range 10 {
		c.until("the manager is back", func() bool { return c.try("nodes").code == 0 })
		ids = append(ids, c.submit(fmt.Sprintf("--array %d-%d", 20*round, 20*round+19), `echo $HEDDLE_RANK.$HEDDLE_ATTEMPT >> ran`))
		c.untilLines("ran", 20*round+random.IntN(10))
		down := random.Perm(len(daemons))[:1+random.IntN(len(daemons))]
		for _, i := range down {
			daemons[i].kill()
		}
		random.Shuffle(len(down), func(a, b int) { down[a], down[b] = down[b], down[a] })
		for _, i := range down {
			daemons[i].start()
		}
	}
	c.release()
	c.untilNode("n1", "ready")
	c.heddle(append([]string{"wait", gang}, ids...)...)
	if !slices.Equal(c.lines("ran"), numbers(200, "%d.1")) || !slices.Equal(c.lines("gang"), numbers(2, "%d.1")) {
		t.Errorf("the arrays wrote %v, and the gang %v", c.lines("ran"), c.lines("gang"))
	}
}

// family leaves a child, an orphan and a daemon in its own session, none of which heeds TERM.
const family = `trap '' TERM; sleep 600 & (sleep 600 &); setsid -f sh -c 'echo >> up; exec sleep 600'; wait`

func TestNoDescendantOutlivesItsTask(t *testing.T) {
	t.Parallel()
	eachIsolation(t, func(c *cluster, agent *daemonProcess) {
		for i, fault := range []func(){
			func() {},
			agent.crash,
			func() { check(syscall.Kill(c.keepers("n1")[0].PID, syscall.SIGKILL)) },
			func() {
				agent.kill()
				check(syscall.Kill(c.keepers("n1")[0].PID, syscall.SIGKILL))
				agent.start()
			},
		} {
			id := c.submit("--grace 100ms --no-requeue", strings.Replace(family, "echo", "echo up", 1))
			c.untilLines("up", i+1)
			fault()
			c.heddle("cancel", id)
			if r := c.try("wait", id); r.code != 125 || len(c.taskProcesses()) > 0 {
				c.Fatalf("after fault %d: %+v, and %d processes are left", i, r, len(c.taskProcesses()))
			}
		}
	})
}

func TestKillingTheKeeperRequeuesWithoutOverlap(t *testing.T) {
	t.Parallel()
	eachIsolation(t, func(c *cluster, _ *daemonProcess) {
		id := c.submit("", `exec 9> lock; flock -n 9 || exit 9; echo $HEDDLE_ATTEMPT >> ran; `+hold)
		c.untilLines("ran", 1)
		check(syscall.Kill(c.keepers("n1")[0].PID, syscall.SIGKILL))
		c.untilLines("ran", 2)
		c.release()
		c.heddle("wait", id)
		if task := c.tasks(id)[0]; task.Attempt != 2 || task.Attempts[0].Cause != "node_lost" {
			c.Errorf("the task is %+v", task)
		}
	})
}

func TestTasksOutlastAnOutageOfTheManager(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "--node-timeout", "3s")
	c.agent("n1", "--cpu", "4")
	for i, outage := range []struct{ begin, end func() }{
		{func() { c.manager.signal(syscall.SIGSTOP) }, func() { c.manager.signal(syscall.SIGCONT) }},
		{c.manager.kill, c.manager.start},
	} {
		ran := fmt.Sprint("ran", i)
		// Rank 0 outlasts the outage. Rank 1 measures it, and ends within it.
		id := c.submit("--array 0-1 --no-requeue", `echo start >> `+ran+`; [ $HEDDLE_RANK = 1 ] || { until [ -e end$HEDDLE_JOB ]; do sleep 0.05; done; exit; }
			until [ -e out$HEDDLE_JOB ]; do sleep 0.05; done; sleep 4; echo end >> `+ran+`; exit 3`)
		c.untilLines(ran, 2)
		outage.begin()
		c.write("out"+id, "")
		c.fails(1, "127.0.0.1", "jobs")
		c.untilLines(ran, 3)
		outage.end()
		c.until("the exit is recorded", func() bool { return c.job(id).Counts["failed"] == 1 })
		c.write("end"+id, "")
		c.fails(3, "", "wait", id)
		if tasks := c.tasks(id); tasks[0].State != "succeeded" || tasks[0].Attempt != 1 || tasks[1].Attempt != 1 || len(c.lines(ran)) != 3 {
			t.Errorf("outage %d: the tasks are %+v, and wrote %v", i, tasks, c.lines(ran))
		}
	}
}

func TestDaemonsRefuseDamagedState(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	agent := c.agent("n1")
	c.fails(1, "already using", agent.args...)
	c.fails(1, "already using", c.manager.args...)
	agent.stop(syscall.SIGTERM)
	c.manager.stop(syscall.SIGTERM)
	for _, entry := range must(os.ReadDir(c.path("n1"))) {
		if strings.HasSuffix(entry.Name(), ".db") {
			c.write("n1/"+entry.Name(), strings.Repeat("garbage ", 5000))
		}
	}
	c.fails(1, "heddle nodes remove", agent.args...)
	check(os.RemoveAll(c.path("manager/etcd/member/wal")))
	c.fails(1, "heddle restore", c.manager.args...)
}

func TestDevicesOfATaskThatIsSlowToDieStayOutOfUse(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "4", "--gpu", "1")
	slow := c.submit("--gpu 1 --grace 10m", `trap 'echo term >> ran' TERM; echo start >> ran; `+hold)
	c.untilLines("ran", 1)
	next := c.submit("--gpu 1", `echo gpu$CUDA_VISIBLE_DEVICES >> ran`)
	c.heddle("cancel", slow)
	c.untilLines("ran", 2)
	if job := c.job(slow); job.ReasonCode != "stopping" || c.job(next).State != "pending" || c.node("n1").Allocated["gpu"] != 1 {
		t.Errorf("while it dies, it is %+v and the next is %+v", job, c.job(next))
	}
	c.release()
	c.heddle("wait", next)
	if task := c.tasks(slow)[0]; task.Cause != "cancelled" || *task.ExitCode != 0 || !slices.Contains(c.lines("ran"), "gpu0") {
		t.Errorf("it ended as %+v, and the tasks wrote %v", task, c.lines("ran"))
	}
}

func TestEveryAttemptsLogIsKeptUntilItExpires(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	agent := c.agent("n1")
	id := c.submit("--retries 2", `echo attempt $HEDDLE_ATTEMPT; [ $HEDDLE_ATTEMPT = 3 ]`)
	c.heddle("wait", id)
	agent.crash()
	c.manager.crash()
	c.untilNode("n1", "ready")
	for _, attempt := range []string{"1", "2", "3"} {
		if log := c.heddle("logs", id, "--attempt", attempt); log != "attempt "+attempt {
			t.Errorf("attempt %s has the log %q", attempt, log)
		}
	}
	agent.args = append(agent.args, "--log-retention", "1s")
	agent.crash()
	c.until("the log expires", func() bool { return strings.Contains(c.try("logs", id).err, "expired") })
	c.manager.args = append(c.manager.args, "--retention", "1s")
	c.manager.crash()
	c.until("the job expires", func() bool { return strings.Contains(c.try("job", id).err, "job 1 has expired") })
	if next := c.submit("--wait-for-nodes", "true"); next != "2" {
		t.Errorf("the next job has the id %s", next)
	}
	c.until("it has ended", func() bool { return c.heddle("jobs", "--json") == "[]" })
}

// Slurm's upgrade order.
func TestUpgradeInEitherOrderUnderRunningJobs(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	agent := c.agent("n1", "--cpu", "4")
	var ids []string
	for i, order := range [][]*daemonProcess{{c.manager, agent}, {agent, c.manager}} {
		ids = append(ids, c.submit("--no-requeue", `echo before; echo $$ >> pids; `+hold+`; echo after`))
		c.untilLines("pids", i+1)
		c.program = c.path(fmt.Sprint("heddle", i))
		writeProgram(c.program, append(must(os.ReadFile(program)), byte(i)))
		for _, d := range order {
			d.stop(syscall.SIGTERM)
			d.start()
			c.untilNode("n1", "ready")
			c.heddle("run", "--", "true")
		}
	}
	if n := len(c.keepers("n1")); n != 3 {
		t.Errorf("%d keepers run; want two that drain and a new one", n)
	}
	c.release()
	for _, id := range ids {
		if c.heddle("wait", id); c.heddle("logs", id) != "before\nafter" {
			t.Errorf("job %s has the log %q", id, c.heddle("logs", id))
		}
	}
	c.until("the old keepers have left", func() bool { return len(c.keepers("n1")) == 1 })
}

func TestGangThatLosesANodeRunsAgainAndTheOldAttemptIsFenced(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "--node-timeout", "3s")
	away := c.agent("n1", "--cpu", "1")
	c.agent("n2", "--cpu", "1")
	id := c.submit("-n 2", `echo $HEDDLE_ATTEMPT.$HEDDLE_RANK >> ran; [ $HEDDLE_ATTEMPT = 2 ] || exec sleep 600`)
	c.untilLines("ran", 2)
	c.agent("n3", "--cpu", "1")
	away.kill()
	c.heddle("wait", id)
	if c.node("n1").State != "lost" || len(c.lines("ran")) != 4 || len(c.taskProcesses()) != 1 {
		t.Errorf("n1 is %s, the tasks wrote %v, and %d processes run", c.node("n1").State, c.lines("ran"), len(c.taskProcesses()))
	}
	away.start()
	c.until("the replaced attempt is dead", func() bool { return len(c.taskProcesses()) == 0 })
}
