package keeper

import (
	"cmp"
	"fmt"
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
	"github.com/heddle-scheduler/heddle/internal/resource"
)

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
