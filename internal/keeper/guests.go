package keeper

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heddle-scheduler/heddle/internal/isolation"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// ErrNoHost is why a guest fails to launch if its host has ended, is being stopped, or never came.
var ErrNoHost = errors.New("the task beside which it was to run is not running")

// hosting is a task's side of its guests.
type hosting struct {
	// started is closed once guests can run. group, nil without isolation, and pid, 0 for an idle task, are set by then.
	started chan struct{}
	group   *isolation.Group
	pid     int
	// These are guarded by the keeper's mu. The first guest makes them, and left says that one has gone.
	guests map[*task]struct{}
	left   chan struct{}
}

// admit makes a new task a guest, unless that is too late. The host may be nil. The caller holds the keeper's mu.
func (t *task) admit(guest *task) {
	if t == nil || t.over || !t.killAt.IsZero() || t.host != nil {
		return
	}
	if t.hosting.guests == nil {
		t.hosting.guests, t.hosting.left = map[*task]struct{}{}, make(chan struct{}, 1)
	}
	t.hosting.guests[guest] = struct{}{}
	guest.host, guest.token, guest.gang, guest.fetch = t, t.token, t.gang, t.fetch
	guest.size, guest.throttled = t.size, t.throttled
	own, program, spec := guest.program, t.program, t.spec
	guest.program = &keeperv1.Program{
		Command: own.Command, Env: slices.Concat(program.Env, own.Env), Chdir: cmp.Or(own.Chdir, program.Chdir),
		Account: program.Account, OwnEnv: program.OwnEnv, Cpu: program.Cpu, Mem: program.Mem, LogLimit: program.LogLimit,
		Node: program.Node, Ca: program.Ca, Artifacts: program.Artifacts, Gang: program.Gang, Ports: program.Ports,
		Container: guestContainer(program, own),
		Warning:   program.Warning, Slurm: program.Slurm,
	}
	guest.spec = &keeperv1.Task{
		Attempt: guest.id, Host: t.id, Stdin: guest.spec.Stdin, Terminal: guest.spec.Terminal,
		Env: spec.Env, Rank: spec.Rank, LocalRank: spec.LocalRank, Gpus: spec.Gpus, CdiDevices: spec.CdiDevices,
	}
}

// awaitHost holds a guest back while its host fetches artifacts or starts.
func (r *run) awaitHost() error {
	if r.host == nil {
		return ErrNoHost
	}
	select {
	case <-r.host.hosting.started:
		return nil
	case <-r.stopped:
		return errStopped
	}
}

// markOver notes that the main process has ended or will never start. Guests keep the grace period
// that follows a TERM, and are otherwise killed with all else that it left. The caller holds the keeper's mu.
func (t *task) markOver() {
	t.over = true
	if t.killAt.IsZero() || time.Now().Before(t.termAt) {
		for guest := range t.hosting.guests {
			guest.stop(causeCancelled, 0)
		}
	}
}

// awaitGuests follows markOver, and returns once each guest's exit has been announced.
func (t *task) awaitGuests() {
	t.k.mu.Lock()
	defer t.k.mu.Unlock()
	for len(t.hosting.guests) > 0 {
		t.k.mu.Unlock()
		<-t.hosting.left
		t.k.mu.Lock()
	}
}

// leaveHost is a guest's last step. The caller holds the keeper's mu.
func (t *task) leaveHost() {
	if t.host != nil {
		delete(t.host.hosting.guests, t)
		sleep.Wake(t.host.hosting.left)
	}
}

// idle is the life of a task with no program, which only a stop ends.
func (r *run) idle() *agentv1.Exit {
	var term, resizeAgain <-chan time.Time
	for stopped := false; !stopped; {
		select {
		case <-r.resized:
			resizeAgain = r.resize()
		case <-resizeAgain:
			resizeAgain = r.resize()
		case <-r.reranked:
			r.rerank()
		case <-r.stopped:
			term = time.After(r.untilTerm())
		case <-term:
			stopped = true
		}
	}
	r.awaitGuests()
	cause, _ := r.stopOrder()
	exit := &agentv1.Exit{Cause: cause, Time: timestamppb.Now()}
	if r.group != nil {
		r.account(exit, r.group.Usage())
	}
	return exit
}
