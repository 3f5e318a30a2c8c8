//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/seeded"
)

const (
	chaosTimeout = 2 * time.Second
	// chaosBacklog bounds the unfinished jobs, and so the load and the time to settle.
	chaosBacklog = 8
)

// chaosTask is every task's program. Its arguments are what to do, for how long, and a master's piece.
// The process that it leaves behind is in another session, and only Heddle can end it.
const chaosTask = `note() { echo "$1 $HEDDLE_JOB $HEDDLE_RANK $HEDDLE_ATTEMPT $HEDDLE_NODE $2" >> ledger; }
note start $3
echo output
case $1 in
master) shift 2; exec "$@" 2>> masters.log;;
litter) (setsid sleep 3600 &);;
barrier) heddle barrier all || exit;;
esac
sleep $2
note end $3`

// chaos is one run. Its faults and its jobs each have their own stream of the seed, so timing changes neither order.
type chaos struct {
	*hall
	began       time.Time
	faults      *rand.Rand
	work        *rand.Rand
	deck        []chaosFault
	dealt       map[string]int
	outages     map[string]outage
	jobs        []*chaosJob
	calls       map[string]pendingCall
	repeats     int
	lastListing time.Time
	looks       int
}

type outage struct {
	until time.Time
	mend  func()
}

type pendingCall struct {
	answer chan result
	then   func(result)
}

func TestRealProcessesUnderRandomFaults(t *testing.T) {
	t.Parallel()
	seed, length := seeded.Seed(t), must(time.ParseDuration(cmp.Or(os.Getenv("HEDDLE_TEST_FAULTS"), "15s")))
	workqueue()
	c := &chaos{
		hall: newHall(t), faults: rand.New(rand.NewPCG(seed, 1)), work: rand.New(rand.NewPCG(seed, 2)),
		dealt: map[string]int{}, outages: map[string]outage{}, calls: map[string]pendingCall{},
	}
	c.write("task", chaosTask)
	c.write("ledger", "")
	// etcd sets 128 MiB aside for its log.
	c.addMachine("manager", "192m", "manager", "--listen", "203.0.113.1:7420", "--node-timeout", chaosTimeout.String())
	c.until("the manager serves", func() bool { return c.try("nodes").code == 0 })
	for i, mode := range []string{"auto", "auto", "none"} {
		name := fmt.Sprint("n", i+1)
		c.addMachine(name, "16m", "agent", "--name", name, "--join-file", "manager/join-token", "--isolation", mode,
			"--cpu", "4", "--lend-fixed", "cpu=2", "--health-interval", "1s", "--log-retention", "5s")
		c.untilNode(name, "ready")
	}
	require(t, c.node("n1").Isolation != "none", "cgroups that can be written")

	c.began = time.Now()
	c.addJob(service, 3, "--kind service -n 3 --cpu 0.5 --ready-after 10ms", "litter", "3600")
	c.addJob(service, 2, "--kind service -n 2 --cpu 0.5 --ready-after 10ms --revocable", "sleep", "3600")
	// However slow the machine, each kind of fault and of job has its turn.
	for next := c.began.Add(time.Second); time.Since(c.began) < length || len(c.dealt) < len(chaosFaults); c.step() {
		if c.unfinished() < chaosBacklog || len(c.jobs) < 2+len(chaosJobs) {
			chaosJobs[len(c.jobs)%len(chaosJobs)](c)
		}
		if time.Now().After(next) {
			c.strike()
			next = time.Now().Add(between(c.faults, 200*time.Millisecond, 1400*time.Millisecond))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(c.outages)) {
		c.mend(key)
	}
	c.judge()
}

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}

func (c *chaos) tell(format string, args ...any) {
	c.Helper()
	c.Logf("%s %s", time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

// step does all that is due. Nothing in it waits for the cluster, which may not answer.
func (c *chaos) step() {
	time.Sleep(20 * time.Millisecond)
	for key, o := range c.outages {
		if time.Now().After(o.until) {
			c.mend(key)
		}
	}
	for _, m := range c.machines {
		m.supervise()
	}
	for key, call := range c.calls {
		select {
		case r := <-call.answer:
			delete(c.calls, key)
			call.then(r)
		default:
		}
	}
	for _, j := range c.jobs {
		c.pursue(j)
	}
	c.watch()
}

// call starts a command, unless the last one with that key is still under way.
func (c *chaos) call(key string, args []string, then func(result)) {
	if _, busy := c.calls[key]; !busy {
		_, wait := c.background("", args...)
		answer := make(chan result, 1)
		go func() { answer <- wait() }()
		c.calls[key] = pendingCall{answer, then}
	}
}

type chaosKind int

const (
	array chaosKind = iota
	// onceOnly is an array with no retries and no requeues, which faults may therefore fail.
	onceOnly
	gangJob
	masterJob
	service
	// endless is a gang that is cancelled while faults go on.
	endless
)

type chaosJob struct {
	kind      chaosKind
	size      int
	name, id  string
	args      []string
	submitted bool
	// deaf makes the test treat its first answer as lost.
	deaf      bool
	cancelAt  time.Time
	cancelled bool
	// state is the final one that the manager first reported.
	state string
}

// chaosJobs are submitted in turn. Their retries outlast any run's faults.
var chaosJobs = []func(c *chaos){
	func(c *chaos) { c.addArray(array, "--retries 1000", "litter") },
	func(c *chaos) { c.addGang(gangJob, "barrier", c.taskTime()) },
	func(c *chaos) { c.addMaster() },
	func(c *chaos) { c.addArray(array, "--retries 1000 --revocable", "sleep") },
	func(c *chaos) { c.addGang(gangJob, "litter", c.taskTime()) },
	func(c *chaos) { c.addMaster("-revocable") },
	func(c *chaos) { c.addArray(onceOnly, "--no-requeue", "sleep") },
	func(c *chaos) {
		c.addGang(endless, "litter", "3600").cancelAt = time.Now().Add(between(c.work, 0, 4*time.Second))
	},
}

func (c *chaos) taskTime() string { return fmt.Sprintf("%.2f", c.work.Float64()*0.8) }

func (c *chaos) addArray(kind chaosKind, flags, how string) {
	size := 4 + c.work.IntN(10)
	c.addJob(kind, size, fmt.Sprintf("--array 0-%d --cpu 0.5 %s", size-1, flags), how, c.taskTime())
}

func (c *chaos) addGang(kind chaosKind, how, length string) *chaosJob {
	return c.addJob(kind, 4, "-n 4 --nodes 2 --cpu 0.5 --retries 1000", how, length)
}

func (c *chaos) addMaster(flags ...string) {
	size, folder := 4+c.work.IntN(6), fmt.Sprint("todo", len(c.jobs))
	c.pieces(folder, "", size)
	c.addJob(masterJob, size, "--kind master --retries 1000", slices.Concat(
		[]string{"master", "0", workqueue(), "-max", "3", "-cpu", "0.5"}, flags, []string{folder, "sh", "task", "sleep", c.taskTime()})...)
}

func (c *chaos) addJob(kind chaosKind, size int, flags string, task ...string) *chaosJob {
	j := &chaosJob{kind: kind, size: size, name: fmt.Sprint("job", len(c.jobs)), deaf: c.work.IntN(5) == 0}
	j.args = slices.Concat([]string{"submit", "--name", j.name, "--key", j.name, "--wait-for-nodes"}, strings.Fields(flags), []string{"--", "sh", "task"}, task)
	c.jobs = append(c.jobs, j)
	return j
}

func (c *chaos) unfinished() (n int) {
	for _, j := range c.jobs {
		if j.kind != service && (j.state == "" || !j.submitted) {
			n++
		}
	}
	return n
}

// pursue repeats a job's submission, and in time its cancellation, until it is answered.
func (c *chaos) pursue(j *chaosJob) {
	switch {
	case !j.submitted:
		c.call(j.name, j.args, func(r result) {
			id := strings.TrimSpace(r.out)
			if r.code == 0 && j.id != "" && id != j.id {
				c.Errorf("the key %s gave job %s, and then job %s", j.name, j.id, id)
			}
			if j.submitted = r.code == 0 && !j.deaf; !j.submitted {
				c.repeats++
			}
			if r.code == 0 {
				j.id, j.deaf = id, false
			}
		})
	case !j.cancelAt.IsZero() && !j.cancelled && time.Now().After(j.cancelAt):
		c.call(j.name, []string{"cancel", j.id}, func(r result) { j.cancelled = r.code == 0 || j.state != "" })
	}
}

func answered[T any](then func(T)) func(result) {
	return func(r result) {
		if r.code == 0 {
			var value T
			check(json.Unmarshal([]byte(r.out), &value))
			then(value)
		}
	}
}

// watch enters in the ledger what the manager reports to have succeeded, which gives that a place among the tasks' own lines.
func (c *chaos) watch() {
	if time.Since(c.lastListing) < 400*time.Millisecond {
		return
	}
	c.lastListing = time.Now()
	c.call("jobs", []string{"jobs", "--finished", "--json"}, answered(func(listed []view) {
		for _, j := range c.jobs {
			at := slices.IndexFunc(listed, func(v view) bool { return v.ID == j.id })
			if at >= 0 && j.state == "" && client.Ended(listed[at].State) {
				j.state = listed[at].State
				c.enter(entry{what: j.state, job: j.id, rank: wholeJob})
			}
		}
	}))
	arrays := slices.DeleteFunc(slices.Clone(c.jobs), func(j *chaosJob) bool { return j.kind > onceOnly || j.id == "" || j.state != "" })
	if c.looks++; len(arrays) > 0 {
		id := arrays[c.looks%len(arrays)].id
		c.call("tasks", []string{"tasks", id, "--state", "succeeded", "--json"}, answered(func(tasks []view) {
			for _, task := range tasks {
				c.enter(entry{what: task.State, job: id, rank: task.Rank, attempt: task.Attempt})
			}
		}))
	}
}

// chaosFault befalls the manager or one of the nodes. Two that have the same part never overlap on a machine.
type chaosFault struct {
	name, part  string
	manager     bool
	least, most time.Duration
	begin       func(c *chaos, m *machine, choice int) (mend func())
}

const (
	brief = chaosTimeout / 2
	// ample is enough for the manager to give a node up.
	ample = 3 * chaosTimeout / 2
)

var chaosFaults = []chaosFault{
	{"kill the manager", "daemon", true, 0, brief, killDaemon},
	{"stop the manager", "daemon", true, 0, ample, stopDaemon},
	{"cut off the manager", "network", true, 0, ample, cutOff},
	{"fill the manager's disk", "disk", true, brief, ample, fillUp},
	{"kill an agent", "daemon", false, 0, brief, killDaemon},
	{"kill an agent for long", "daemon", false, ample, ample + brief, killDaemon},
	{"stop an agent", "daemon", false, 0, ample + brief, stopDaemon},
	{"cut off a node", "network", false, 0, brief, cutOff},
	{"cut off a node for long", "network", false, ample, ample + brief, cutOff},
	{"cut a node from the manager alone", "network", false, brief, ample + brief, func(_ *chaos, m *machine, _ int) func() {
		m.isolate("on")
		return func() { m.isolate("off") }
	}},
	{"fill a node's disk", "disk", false, brief, ample + brief, fillUp},
	{"fill a node's disk and kill its keeper", "disk", false, brief, ample, func(c *chaos, m *machine, choice int) func() {
		defer killKeeper(c, m, 0)
		return fillUp(c, m, choice)
	}},
	{"kill a keeper", "", false, 0, 1, killKeeper},
	{"kill a keeper and its agent", "daemon", false, 0, brief, func(c *chaos, m *machine, _ int) func() {
		defer killKeeper(c, m, 0)
		return killDaemon(c, m, 0)
	}},
	{"stop a keeper", "keeper", false, 0, ample, func(_ *chaos, m *machine, _ int) func() {
		keepers := m.keeperProcesses()
		signalAll(keepers, syscall.SIGSTOP)
		return func() { signalAll(keepers, syscall.SIGCONT) }
	}},
	{"kill a task", "", false, 0, 1, func(c *chaos, _ *machine, choice int) func() { return c.killTask(false, choice) }},
	{"kill a master", "", false, 0, 1, func(c *chaos, _ *machine, choice int) func() { return c.killTask(true, choice) }},
}

// strike begins the next fault from a shuffled deck of them all.
func (c *chaos) strike() {
	if len(c.deck) == 0 {
		c.deck = slices.Clone(chaosFaults)
		c.faults.Shuffle(len(c.deck), func(i, j int) { c.deck[i], c.deck[j] = c.deck[j], c.deck[i] })
	}
	f, m := c.deck[0], c.machines[1+c.faults.IntN(len(c.machines)-1)]
	if c.deck = c.deck[1:]; f.manager {
		m = c.machines[0]
	}
	key, length := m.name+" "+f.part, between(c.faults, f.least, f.most)
	c.mend(key)
	c.dealt[f.name]++
	c.tell("%s (%s, %v)", f.name, m.name, length.Round(time.Millisecond))
	if mend := f.begin(c, m, c.faults.IntN(1<<20)); mend != nil {
		c.outages[key] = outage{time.Now().Add(length), mend}
	}
}

func (c *chaos) mend(key string) {
	if o, ok := c.outages[key]; ok {
		delete(c.outages, key)
		o.mend()
	}
}

func killDaemon(_ *chaos, m *machine, _ int) func() {
	m.kill()
	m.off = true
	return func() { m.off = false }
}

func stopDaemon(_ *chaos, m *machine, _ int) func() {
	if m.supervise(); m.cmd == nil {
		return nil
	}
	daemon := []*os.Process{m.cmd.Process}
	signalAll(daemon, syscall.SIGSTOP)
	return func() { signalAll(daemon, syscall.SIGCONT) }
}

func cutOff(_ *chaos, m *machine, _ int) func() {
	m.unplug()
	return m.plug
}

func fillUp(c *chaos, m *machine, choice int) func() {
	m.full, m.wasFull = true, true
	free := c.fillDisk(m.name, choice%2 == 0)
	// A daemon that runs can go a long way on the pages that it has, and one that starts cannot.
	if choice/2%2 == 0 {
		m.kill()
	}
	return func() {
		free()
		m.full = false
	}
}

func killKeeper(_ *chaos, m *machine, _ int) func() {
	signalAll(m.keeperProcesses(), syscall.SIGKILL)
	return nil
}

func (c *chaos) killTask(master bool, choice int) func() {
	victims := slices.DeleteFunc(c.living(), func(t livingTask) bool {
		at := slices.IndexFunc(c.jobs, func(j *chaosJob) bool { return j.id == t.job })
		return at < 0 || master != (c.jobs[at].kind == masterJob && t.rank == 0)
	})
	if len(victims) > 0 {
		victim := victims[choice%len(victims)]
		c.enter(entry{what: "killed", job: victim.job, rank: victim.rank, attempt: victim.attempt})
		_ = victim.process.Kill()
	}
	return nil
}
