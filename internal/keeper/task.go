package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/lend"
	"github.com/heddle-scheduler/heddle/internal/process"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// The causes that a node finds by itself.
const (
	causeExited       = "exited"
	causeSignalled    = "signalled"
	causeOOM          = "oom"
	causeTimeout      = "timeout"
	causeLaunchFailed = "launch_failed"
	causeNodeLost     = "node_lost"
	causeEvicted      = "evicted"
	causeCancelled    = "cancelled"
)

// maxMessage bounds an exit's message, which the manager stores for each attempt.
const maxMessage = 299

// task is one attempt in the keeper. Its own goroutine takes it from start to exit.
type task struct {
	k     *keeper
	id    string
	began process.Ticks
	// stopped says that cause, termAt or killAt has changed, and warning that the warning signal is due.
	stopped, warning chan struct{}
	// resized says that size has changed, and reranked that its class or throttled has.
	resized, reranked chan struct{}
	// These are fixed before its goroutine starts. The last three may be nil, and a guest shares its host's.
	program *keeperv1.Program
	spec    *keeperv1.Task
	idles   bool
	token   *tokenFile
	host    *task
	gang    *localGang
	fetch   *fetch
	hosting hosting
	batch   batchFolder
	// named is set by its goroutine before the plan is made. It has the program's ports, in their order.
	named []*port
	gauge gauge

	// The rest is guarded by the keeper's mu.
	cause string
	// why is the message of the stop that gave the cause.
	why string
	// These are zero until it is stopped.
	termAt, killAt time.Time
	limit          timeLimit
	// size is replaced, never changed.
	size      *keeperv1.Size
	throttled bool
	// ports is set once, at the start.
	ports     map[string]int32
	readiness readiness
	// These are set with the start.
	startedAt, fetchedAt *timestamppb.Timestamp
	// over is set once the main process has ended, or will never start.
	over     bool
	logEnd   int64
	watched  bool
	input    input
	terminal terminal
	exit     *agentv1.Exit
}

func newTask(k *keeper, program *keeperv1.Program, spec *keeperv1.Task) *task {
	return &task{
		k: k, id: spec.Attempt, began: process.Now(), stopped: make(chan struct{}, 1), warning: make(chan struct{}, 1),
		limit: newTimeLimit(program), input: input{closed: !spec.Stdin}, terminal: terminal{size: spec.Terminal},
		resized: make(chan struct{}, 1), reranked: make(chan struct{}, 1), token: &tokenFile{name: spec.Attempt, token: spec.Token},
		program: program, spec: spec, idles: spec.Idle, hosting: hosting{started: make(chan struct{})},
		size: &keeperv1.Size{Cpu: program.Cpu, Mem: program.Mem, Revocable: program.Revocable},
	}
}

func (t *task) state() *keeperv1.State {
	state := &keeperv1.State{
		Attempt: t.id, LogEnd: t.logEnd, InputTaken: t.input.taken, InputClosed: t.input.closed, Exit: t.exit,
		Ready: t.readiness.ready && !t.over, Unready: t.readiness.why, Ports: t.ports, StartedAt: t.startedAt, FetchedAt: t.fetchedAt,
	}
	if t.spec.Host == "" {
		state.Size = t.size
		state.KilledForMemory = t.exit.GetCause() == causeEvicted && t.cause == ""
	}
	return state
}

// stop asks for the end of the task and its guests. The caller holds the keeper's mu.
func (t *task) stop(cause string, grace time.Duration) { t.stopAfter(0, cause, grace) }

// obey is stop, on the agent's order.
func (t *task) obey(order *keeperv1.Stop) {
	grace := order.Grace.AsDuration()
	if order.IfRevocable {
		grace = min(grace, t.program.Grace.AsDuration())
	}
	if t.killAt.IsZero() {
		t.why = order.Message
	}
	t.stopAfter(order.Delay.AsDuration(), order.Cause, grace)
}

// stopAfter is stop, with TERM put off. The cause holds from now.
func (t *task) stopAfter(delay time.Duration, cause string, grace time.Duration) {
	termAt := time.Now().Add(delay)
	killAt := termAt.Add(grace)
	if t.killAt.IsZero() {
		t.cause, t.termAt, t.killAt = cause, termAt, killAt
	}
	if termAt.Before(t.termAt) {
		t.termAt = termAt
	}
	if killAt.Before(t.killAt) {
		t.killAt = killAt
	}
	t.throttle(false)
	sleep.Wake(t.stopped)
	for guest := range t.hosting.guests {
		guest.stopAfter(delay, cause, grace)
	}
}

// untilTerm is for a task that has been stopped.
func (t *task) untilTerm() time.Duration {
	t.k.mu.Lock()
	defer t.k.mu.Unlock()
	return time.Until(t.termAt)
}

// stopOrder returns why and by when the task must end. The time is zero if it need not.
func (t *task) stopOrder() (cause string, killAt time.Time) {
	t.k.mu.Lock()
	defer t.k.mu.Unlock()
	return t.cause, t.killAt
}

func (t *task) run() {
	k := t.k
	r := &run{task: t, cpu: t.program.Cpu, mem: t.program.Mem}
	switch err := r.launch(); {
	case errors.Is(err, errStopped):
		cause, _ := t.stopOrder()
		t.finish(&agentv1.Exit{Cause: cause, Time: timestamppb.Now()})
	case err != nil:
		t.finish(LaunchFailure(t.program.Node, err))
	case t.idles:
		t.finish(r.idle())
	default:
		t.finish(r.supervise())
	}
	k.releaseGroup(r.group)

	k.mu.Lock()
	defer k.mu.Unlock()
	t.leaveHost()
	if k.running--; k.running == 0 {
		sleep.Wake(k.quiet)
	}
}

// finish records the exit, and only then lets the agent see it.
func (t *task) finish(exit *agentv1.Exit) {
	k := t.k
	k.mu.Lock()
	t.markOver()
	t.limit.disarm()
	t.input.close()
	t.terminal.close()
	state := t.state()
	k.mu.Unlock()

	t.awaitGuests()
	t.batch.remove()
	if t.host == nil {
		t.token.remove()
		k.caches.release(t.fetch)
		for _, p := range t.named {
			k.ports.release(p)
		}
		if t.gang != nil {
			t.gang.leave()
		}
	}
	state.Exit = exit
	k.ledger.add(t.id, &keeperv1.Entry{Ended: state})

	k.mu.Lock()
	defer k.mu.Unlock()
	t.exit = exit
	k.announceExit(t)
}

// LaunchFailure returns the exit of an attempt that a node could not start.
func LaunchFailure(node string, err error) *agentv1.Exit {
	return &agentv1.Exit{Cause: causeLaunchFailed, Message: shorten("on node "+node+": "+err.Error(), maxMessage), Time: timestamppb.Now()}
}

// shorten cuts the middle out of a long text, since its ends tell most. Protobuf needs the result to be UTF-8.
func shorten(text string, limit int) string {
	if len(text) > limit {
		half := (limit - len("...")) / 2
		text = text[:half] + "..." + text[len(text)-half:]
	}
	return strings.ToValidUTF8(text, "?")
}

// run is what a task holds while it has processes. Only the task's goroutine uses it.
type run struct {
	*task
	// cpu and mem are the program's, until a resize.
	cpu, mem int64
	// fetched is when its artifacts were there, if it has any.
	fetched *timestamppb.Timestamp

	child   *process.Child
	members members
	output  *output
	pmi     pmiService
	checks  checks
	ranking ranking
	// group is nil without isolation.
	group *isolation.Group
	// stoppedFor is the cause of a stop that came while the main process lived.
	stoppedFor string
	// terminated is set once that stop's delay is over.
	terminated bool
}

// supervise returns once all of the task's processes are gone and its log is complete.
func (r *run) supervise() *agentv1.Exit {
	end := r.awaitMain()
	r.checks.cancel()
	r.k.mu.Lock()
	r.markOver()
	if r.host != nil && r.stoppedFor == "" && end.Status.Signaled() {
		// Killing the host's cgroup can get ahead of the guest's own stop.
		r.stoppedFor = r.cause
	}
	guestLeft := r.hosting.left
	if r.k.leaders[r.child.Pid] == r.task {
		delete(r.k.leaders, r.child.Pid)
	}
	r.k.mu.Unlock()
	if r.group != nil || end.Orphans {
		r.awaitRest(guestLeft)
	}
	r.checks.wait()
	r.endPMI()
	r.output.finish()
	return r.describe(end)
}

func (r *run) awaitMain() process.Ending {
	var term, kill, resizeAgain <-chan time.Time
	for {
		select {
		case end := <-r.child.Ended:
			return end
		case <-r.resized:
			resizeAgain = r.resize()
		case <-resizeAgain:
			resizeAgain = r.resize()
		case <-r.reranked:
			r.rerank()
		case <-r.ranking.again:
			r.rerank()
		case abort := <-r.pmi.outcome:
			if r.takeOutcome(abort) {
				kill = time.After(0)
			}
		case <-r.warning:
			// Only the main process can be expected to handle it; it would kill the others.
			_ = unix.Kill(r.child.Pid, syscall.Signal(r.program.Warning))
		case <-r.stopped:
			if len(r.child.Ended) > 0 {
				continue
			}
			r.stoppedFor, _ = r.stopOrder()
			term, kill = r.advanceStop()
		case <-term:
			term, kill = r.advanceStop()
		case <-kill:
			r.kill()
			kill = time.After(recheck)
		}
	}
}

// advanceStop sends TERM if that is due, and returns a timer for whichever signal comes next.
func (r *run) advanceStop() (term, kill <-chan time.Time) {
	if wait := r.untilTerm(); wait > 0 {
		return time.After(wait), nil
	}
	_, killAt := r.stopOrder()
	if !r.terminated {
		r.terminated = true
		// A task that is resized for its restart may need the room to save its work.
		if len(r.resized) > 0 {
			r.resize()
		}
		r.hurry()
		if r.withdraw(); time.Until(killAt) > 0 {
			r.terminate()
		}
	}
	return nil, time.After(time.Until(killAt))
}

// terminate sends each process one TERM, and a CONT in case it is suspended. The main
// process group gets them as a whole, which cannot miss a child that is being forked.
func (r *run) terminate() {
	var others []int
	for _, pid := range r.members.list() {
		if group, err := unix.Getpgid(pid); err == nil && group != r.child.Pid {
			others = append(others, pid)
		}
	}
	for _, target := range append(others, -r.child.Pid) {
		_ = unix.Kill(target, unix.SIGTERM)
		_ = unix.Kill(target, unix.SIGCONT)
	}
	if r.spec.Terminal != nil {
		// An interactive shell ignores TERM, and leaves when its terminal hangs up.
		_ = unix.Kill(r.child.Pid, unix.SIGHUP)
	}
}

// awaitRest kills what the main process left. After TERM that keeps its grace
// period: a wrapper script often dies at once, while its child saves its work.
func (r *run) awaitRest(guestLeft <-chan struct{}) {
	for checked := r.checks.done; ; {
		// The last process of a task is always an orphan, a guest's or a check's.
		reaped := r.k.reaper.OrphanReaped()
		if r.members.empty() {
			return
		}
		r.withdraw()
		wait := recheck
		if _, killAt := r.stopOrder(); r.terminated && time.Until(killAt) > 0 {
			wait = min(wait, time.Until(killAt))
		} else {
			r.kill()
		}
		select {
		case <-r.reranked:
			r.rerank()
		case <-reaped:
		case <-guestLeft:
		case <-checked:
			checked = nil
		case <-r.stopped:
		case <-time.After(wait):
		}
	}
}

func (r *run) describe(end process.Ending) *agentv1.Exit {
	var usage isolation.Usage
	if r.group != nil {
		usage = r.group.Usage()
	}
	if usage.CPUTime == 0 {
		usage.CPUTime = end.CPUTime()
	}
	if usage.PeakMem == 0 {
		usage.PeakMem = end.PeakMem()
	}
	exit := &agentv1.Exit{Cause: causeExited, Code: proto.Int32(int32(end.Status.ExitStatus())), Time: timestamppb.Now()}
	if end.Status.Signaled() {
		exit.Cause, exit.Signal = causeSignalled, int32(end.Status.Signal())
		exit.Code = proto.Int32(128 + exit.Signal)
	}
	if r.output.copyErr != nil {
		exit.Message = shorten(fmt.Sprintf("on node %s: the output file is incomplete: %v", r.program.Node, r.output.copyErr), maxMessage)
	}
	// A task that gets over the loss of a process has not failed.
	if r.account(exit, usage); usage.OOMKills > 0 && exit.GetCode() != 0 {
		exit.Cause = causeOOM
		// The kernel took it first because it is revocable, and not for any fault of its own.
		if r.ranking.victim == process.Revocable && r.host == nil && !r.group.HitLimit() &&
			!lend.Outgrew(r.mem, usage.PeakMem, isolation.NewMemoryGauge().Read().Total) {
			exit.Cause, exit.Message = causeEvicted, "node "+r.program.Node+" ran out of memory"
		}
	}
	if abort := r.pmi.abort; abort != nil && (!abort.IfSucceeded || exit.GetCode() == 0) {
		exit.Cause, exit.Code, exit.Signal = causeExited, proto.Int32(int32(abort.Code)), 0
		exit.Message = shorten(abort.Message, maxMessage)
	} else if r.stoppedFor != "" {
		r.k.mu.Lock()
		exit.Cause, exit.Message = r.stoppedFor, cmp.Or(shorten(r.why, maxMessage), exit.Message)
		r.k.mu.Unlock()
	}
	return exit
}

func (r *run) account(exit *agentv1.Exit, usage isolation.Usage) {
	exit.CpuTime, exit.PeakMem = durationpb.New(usage.CPUTime), usage.PeakMem
	if usage.OOMKills > 0 {
		exit.Message = oomMessage(r.program.Node, r.mem)
	}
}

func oomMessage(node string, mem int64) string {
	if mem == 0 {
		return "a process was killed because node " + node + " ran out of memory; claim some with --mem"
	}
	return "a process was killed for lack of memory, with a limit of " + resource.Format(resource.Mem, mem) + "; ask for more with --mem"
}

func (k *keeper) releaseGroup(group *isolation.Group) {
	if group != nil {
		if err := k.tree.Release(group); err != nil {
			k.log.Warn("cannot remove a task's cgroup", "error", err)
		}
	}
}
