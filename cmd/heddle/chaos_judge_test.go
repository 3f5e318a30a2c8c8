//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/internal/isolation"
)

const (
	// wholeJob is the rank of an entry about a job.
	wholeJob = -1
)

// entry is a line of the ledger. A task writes its "start" and "end", and the test that it was "killed" or the state that was reported.
type entry struct {
	what, job     string
	rank, attempt int
	node, piece   string
}

func (c *chaos) enter(e entry) {
	file := must(os.OpenFile(c.path("ledger"), os.O_WRONLY|os.O_APPEND, 0))
	defer file.Close()
	must(fmt.Fprintln(file, e.what, e.job, e.rank, e.attempt))
}

// ledger returns each job's entries, in the order in which they were written.
func (c *chaos) ledger() map[string][]entry {
	jobs := map[string][]entry{}
	for line := range strings.Lines(string(must(os.ReadFile(c.path("ledger"))))) {
		f := append(strings.Fields(line), "", "")
		jobs[f[1]] = append(jobs[f[1]], entry{f[0], f[1], must(strconv.Atoi(f[2])), must(strconv.Atoi(f[3])), f[4], f[5]})
	}
	return jobs
}

type livingTask struct {
	entry
	process *os.Process
}

// living returns the attempts whose main process runs.
func (c *chaos) living() (tasks []livingTask) {
	for _, p := range c.taskProcesses() {
		process, env := must(os.FindProcess(p.PID)), map[string]string{}
		variables, _ := p.Environ()
		for _, variable := range variables {
			name, value, _ := strings.Cut(variable, "=")
			env[name] = value
		}
		stat, err := p.Stat()
		if err == nil && env["TMPDIR"] == c.dir && stat.Session == p.PID && (stat.Comm == "sh" || stat.Comm == "workqueue") {
			rank, attempt := must(strconv.Atoi(env["HEDDLE_RANK"])), must(strconv.Atoi(env["HEDDLE_ATTEMPT"]))
			tasks = append(tasks, livingTask{entry{job: env["HEDDLE_JOB"], rank: rank, attempt: attempt}, process})
		}
	}
	return tasks
}

// settle goes on until nothing is amiss. A service's pause between attempts can grow to a minute, and so it is doubly patient.
func (c *chaos) settle(amiss func() []string) {
	c.Helper()
	for began := time.Now(); ; {
		left := amiss()
		if len(left) == 0 {
			return
		} else if time.Since(began) > 2*patience {
			c.Fatalf("long after the last fault:\n%s\n%s\n%s\n%s", strings.Join(left, "\n"), c.try("jobs").out, c.try("nodes").out, c.mastersLog())
		}
		for range 10 {
			c.step()
		}
	}
}

func (c *chaos) mastersLog() string {
	return strings.Join(slices.DeleteFunc(c.lines("masters.log"), func(line string) bool { return strings.HasSuffix(line, " 0 failed") }), "\n")
}

func (c *chaos) judge() {
	calm := time.Now()
	c.tell("faults stop")
	c.settle(c.unfinishedJobs)
	c.tell("jobs have ended")
	c.settle(c.servicesAmiss)
	for _, j := range c.jobs {
		if j.kind == service {
			j.cancelAt = time.Now()
		}
	}
	c.settle(c.unfinishedJobs)
	c.settle(c.stillHeld)
	settled := time.Since(calm)

	ledger, causes, starts := c.ledger(), map[string]int{}, 0
	if listed := decode[[]view](c.cluster, "jobs", "--finished"); len(listed) != len(c.jobs) {
		c.Errorf("%d keys made %d jobs", len(c.jobs), len(listed))
	}
	for _, j := range c.jobs {
		t := newTrial(j, c.job(j.id), c.tasks(j.id), ledger[j.id])
		if t.hear(); len(t.findings) > 0 {
			c.Errorf("job %s, %q:\n%s\nledger: %v\n%s%s", j.id, j.args, strings.Join(t.findings, "\n"), t.entries,
				c.try("tasks", j.id).out, c.try("job", j.id, "--events").out)
		}
		for _, a := range t.attempts {
			causes[a.Cause]++
		}
		starts += len(t.only("start"))
		delete(ledger, j.id)
	}
	if len(ledger) > 0 {
		c.Errorf("tasks ran for jobs that no submission was answered with: %v", ledger)
	}

	for _, m := range c.machines[1:] {
		m.off = true
		m.stop(syscall.SIGTERM)
	}
	c.settle(c.leftOnNodes)
	faults, gaveUp := 0, 0
	for _, n := range c.dealt {
		faults += n
	}
	for _, m := range c.machines {
		gaveUp += m.gaveUp
	}
	c.Logf("%d faults, %d exits on a full disk, %d jobs, %d repeated submissions, %d attempts started, settled in %v; causes: %v",
		faults, gaveUp, len(c.jobs), c.repeats, starts, settled.Round(time.Second), causes)
	if c.Failed() {
		c.Log(c.mastersLog())
	}
}

func (c *chaos) unfinishedJobs() (amiss []string) {
	for _, j := range c.jobs {
		if !j.submitted || j.state == "" && (j.kind != service || !j.cancelAt.IsZero()) {
			amiss = append(amiss, fmt.Sprintf("job %q has not ended: %q", j.id, j.args))
		}
	}
	return amiss
}

// servicesAmiss wants one living attempt of each rank, which is the one that the manager holds to be ready.
func (c *chaos) servicesAmiss() (amiss []string) {
	ledger, living := c.ledger(), c.living()
	for _, j := range c.jobs {
		if j.kind != service {
			continue
		}
		tasks := decode[[]serviceTask](c.cluster, "tasks", j.id)
		alive := slices.DeleteFunc(slices.Clone(living), func(t livingTask) bool { return t.job != j.id })
		if len(tasks) != j.size || len(alive) != j.size || slices.ContainsFunc(tasks, func(task serviceTask) bool {
			same := func(e entry) bool { return e.rank == task.Rank && e.attempt == task.Attempt }
			return !task.Ready || !slices.ContainsFunc(ledger[j.id], same) || !slices.ContainsFunc(alive, func(t livingTask) bool { return same(t.entry) })
		}) {
			amiss = append(amiss, fmt.Sprintf("service %s wants %d tasks; %v live, and the manager has %+v", j.id, j.size, alive, tasks))
		}
	}
	return amiss
}

// stillHeld lists the tasks' processes, and the counters of nodes and queues that are not zero.
func (c *chaos) stillHeld() (amiss []string) {
	for _, p := range c.taskProcesses() {
		args, _ := p.CmdLine()
		env, _ := p.Environ()
		amiss = append(amiss, fmt.Sprint("a task's process is left: ", args, slices.DeleteFunc(env, func(v string) bool { return !strings.HasPrefix(v, "HEDDLE_MARK") })))
	}
	type counters struct {
		Name, State                                      string
		Running, Jobs                                    int
		Allocated, Preemptible, Pending, Revocable, Lent map[string]float64
	}
	nodes, queues := decode[[]counters](c.cluster, "nodes"), decode[[]counters](c.cluster, "queues")
	if len(nodes) != len(c.machines)-1 || len(queues) == 0 {
		amiss = append(amiss, fmt.Sprintf("the nodes are %+v, and the queues %+v", nodes, queues))
	}
	for _, v := range slices.Concat(nodes, queues) {
		idle := v.Running == 0 && v.Jobs == 0 && (v.State == "ready" || v.State == "open")
		for _, amounts := range []map[string]float64{v.Allocated, v.Preemptible, v.Pending, v.Revocable, v.Lent} {
			for _, amount := range amounts {
				idle = idle && amount == 0
			}
		}
		if !idle {
			amiss = append(amiss, fmt.Sprintf("not idle: %+v", v))
		}
	}
	return amiss
}

// leftOnNodes lists the keepers, cgroups and tokens that have outlasted the agents.
func (c *chaos) leftOnNodes() []string {
	amiss := must(filepath.Glob("/run/*"))
	for _, p := range c.keepers("") {
		amiss = append(amiss, fmt.Sprint("the keeper ", p.PID))
	}
	for _, h := range must(isolation.Inspect()) {
		for name := range c.keeperNames {
			amiss = append(amiss, must(filepath.Glob(filepath.Join(h.Base, "heddle-"+name+"*")))...)
		}
	}
	return amiss
}

type attemptID struct{ rank, attempt int }

func (e entry) id() attemptID { return attemptID{e.rank, e.attempt} }

// jobTrial compares what one job's tasks wrote with what was asked for, and with what the manager says.
type jobTrial struct {
	*chaosJob
	job      view
	tasks    []view
	attempts map[attemptID]view
	entries  []entry
	findings []string
}

func newTrial(j *chaosJob, job view, tasks []view, entries []entry) *jobTrial {
	t := &jobTrial{chaosJob: j, job: job, tasks: tasks, entries: entries, attempts: map[attemptID]view{}}
	for _, task := range tasks {
		for _, a := range task.Attempts {
			t.attempts[attemptID{task.Rank, a.Attempt}] = a
		}
	}
	return t
}

func (t *jobTrial) find(format string, args ...any) {
	t.findings = append(t.findings, fmt.Sprintf(format, args...))
}

func (t *jobTrial) only(what string) []entry {
	return slices.DeleteFunc(slices.Clone(t.entries), func(e entry) bool { return e.what != what })
}

func (t *jobTrial) has(what string, id attemptID) bool {
	return slices.ContainsFunc(t.entries, func(e entry) bool { return e.what == what && e.id() == id })
}

func (t *jobTrial) hear() {
	t.hearStarts()
	t.hearCauses()
	want := "succeeded"
	switch t.kind {
	case array, gangJob, onceOnly:
		if !t.hearRanks() {
			want = "failed"
		}
	case masterJob:
		if !t.hearPieces() {
			want = "failed"
		}
	case service, endless:
		want = "cancelled"
	}
	if t.state != want || t.job.State != want {
		t.find("it was reported as %s and is %q, but should have %s: %s", t.state, t.job.State, want, t.job.Reason)
	}
}

// hearStarts checks that each start was the first, was known to the manager, and was still wanted.
func (t *jobTrial) hearStarts() {
	started, done := map[attemptID]bool{}, map[int]bool{}
	for _, e := range t.entries {
		a, known := t.attempts[e.id()]
		switch {
		case e.what == "succeeded":
			done[e.rank] = true
			if e.rank != wholeJob && (!known || a.Cause != "exited" || t.attempts[attemptID{e.rank, e.attempt + 1}].Node != "") {
				t.find("%v was reported to have succeeded, and the manager has gone back on that", e.id())
			}
		case e.what != "start":
		case started[e.id()]:
			t.find("%v started twice", e.id())
		case !known && t.mayBeUnknown(e):
		case !known || a.Node != e.node || a.Cause == "launch_failed":
			t.find("%v started on %s, and the manager has %+v", e.id(), e.node, a)
		// A node that was given up can still act on a launch from before that, its proxy's too.
		case (done[e.rank] || done[wholeJob]) && a.Cause != "node_lost" && e.rank < firstPlacedRank:
			t.find("%v started after its success was reported", e.id())
		}
		started[e.id()] = started[e.id()] || e.what == "start"
	}
}

// mayBeUnknown covers the attempts that a service or a master no longer keeps, and the second copy
// of a name that two masters have had their proxies place.
func (t *jobTrial) mayBeUnknown(e entry) bool {
	const kept = 32
	forgotten := slices.ContainsFunc(t.tasks, func(task view) bool { return task.Rank == e.rank && task.Attempt >= e.attempt+kept })
	return forgotten && (t.kind == masterJob || t.kind == service) || e.rank >= firstPlacedRank && t.tasks[0].Attempt > 1
}

// hearCauses checks that no attempt's end is made up, and that none failed for a reason that the faults do not give.
func (t *jobTrial) hearCauses() {
	for id, a := range t.attempts {
		isMaster := t.kind == masterJob && id.rank == 0
		switch a.Cause {
		case "node_lost", "evicted", "peer_failed", "cancelled":
		case "signalled":
			if !t.has("killed", id) {
				t.find("%v was killed, and not by the test: %+v", id, a)
			}
		case "launch_failed":
			if !strings.Contains(a.Message, syscall.ENOSPC.Error()) && !strings.Contains(a.Message, "keeper") {
				t.find("%v could not start: %s", id, a.Message)
			}
		case "exited":
			// A barrier breaks when a member goes.
			broke := *a.ExitCode == 1 && slices.Contains(t.args, "barrier")
			if *a.ExitCode != 0 && !broke || *a.ExitCode == 0 && !isMaster && !t.has("end", id) {
				t.find("%v exited with %d, and wrote its end: %v", id, *a.ExitCode, t.has("end", id))
			}
		default:
			t.find("%v ended as %+v", id, a)
		}
	}
}

// hearRanks reports whether the job should have succeeded.
func (t *jobTrial) hearRanks() (whole bool) {
	if len(t.tasks) != t.size {
		t.find("it has %d tasks of %d", len(t.tasks), t.size)
	}
	whole = true
	for _, task := range t.tasks {
		switch {
		case t.kind == onceOnly && task.Attempt != 1:
			t.find("rank %d has had %d attempts", task.Rank, task.Attempt)
		case t.kind == onceOnly && task.State == "failed":
			whole = false
		case task.State != "succeeded" || !t.has("end", attemptID{task.Rank, task.Attempt}):
			t.find("rank %d is %s, and its last attempt, %d, did not run to its end", task.Rank, task.State, task.Attempt)
		case t.kind == gangJob && task.Attempt != t.tasks[0].Attempt:
			t.find("rank %d finished in attempt %d, and rank 0 in %d", task.Rank, task.Attempt, t.tasks[0].Attempt)
		}
	}
	return whole
}

// hearPieces reports whether the job should have succeeded. The work queue gives a piece up if it is killed or cannot start.
func (t *jobTrial) hearPieces() (whole bool) {
	// A proxy and the manager each give a node up by their own clocks, so the master may have heard of another end than is recorded.
	placing := slices.Contains(t.args, "-revocable")
	anyGivenUp, allEnded := false, true
	for piece := range t.size {
		ended := slices.ContainsFunc(t.only("end"), func(e entry) bool { return filepath.Base(e.piece) == fmt.Sprint(piece) })
		succeeded, givenUp := 0, 0
		for _, task := range t.tasks {
			switch {
			case !strings.HasPrefix(task.Name, fmt.Sprint(piece, "#")):
			case task.Cause == "signalled" || task.Cause == "launch_failed" || placing && t.has("killed", attemptID{task.Rank, 1}):
				givenUp++
			case task.State == "succeeded":
				succeeded++
			}
		}
		if !ended && givenUp == 0 || !placing && succeeded+givenUp != 1 {
			t.find("piece %d succeeded %d times, was given up %d times, and wrote its end: %v", piece, succeeded, givenUp, ended)
		}
		anyGivenUp, allEnded = anyGivenUp || givenUp > 0, allEnded && ended
	}
	return allEnded && (!anyGivenUp || placing && t.state == "succeeded")
}
