package keeper

import (
	"errors"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heddle-scheduler/heddle/internal/process"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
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
