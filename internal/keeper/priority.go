package keeper

import (
	"errors"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/process"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// settleDelay is when a task that starts idle without the cpu controller is searched for what it forked before that took hold.
	settleDelay = 100 * time.Millisecond
	// maxRounds bounds the chase after a task that forks while its processes are being changed.
	maxRounds = 8
)

// reclass promotes or demotes a task and its guests. The caller holds the keeper's mu.
func (t *task) reclass(revocable bool) {
	if t.size.Revocable == revocable {
		return
	}
	t.size = &keeperv1.Size{Cpu: t.size.Cpu, Mem: t.size.Mem, Revocable: revocable}
	t.throttled = false
	sleep.Wake(t.reranked)
	t.k.announce(t)
	for guest := range t.hosting.guests {
		guest.reclass(revocable)
	}
}

// throttle never holds back a task that must end. The caller holds the keeper's mu.
func (t *task) throttle(on bool) {
	if on = on && t.size.Revocable && t.killAt.IsZero(); on != t.throttled {
		t.throttled = on
		sleep.Wake(t.reranked)
	}
	for guest := range t.hosting.guests {
		guest.throttle(on)
	}
}

// rank is how a task stands when CPU or memory is short.
type rank struct {
	priority isolation.Priority
	victim   process.Victim
}

// wantedRank is what the task should have now.
func (t *task) wantedRank() rank {
	t.k.mu.Lock()
	defer t.k.mu.Unlock()
	switch {
	case t.throttled:
		return rank{isolation.Throttled, process.Revocable}
	case t.size.Revocable:
		return rank{isolation.Idle, process.Revocable}
	case t.size.Mem == 0:
		return rank{isolation.Normal, process.Unclaimed}
	}
	return rank{isolation.Normal, process.Claimed}
}

// ranking is what a task's processes have been given.
type ranking struct {
	rank
	// sessions holds those whose autogroup has been made idle.
	sessions map[int]bool
	// again is set while something is left to do.
	again  <-chan time.Time
	killed bool
	// refused is set once the kernel's refusal has been logged.
	refused bool
}

// byProcess reports whether the task's priority is that of each of its processes, for lack of the cpu controller.
func (r *run) byProcess() bool { return r.group == nil || !r.group.WeighsCPU() }

// rankAtStart follows the exec. Until then the task ran at normal priority, because the keeper's thread waited for it.
func (r *run) rankAtStart() {
	if r.wantedRank().priority == isolation.Normal {
		return
	}
	if !r.byProcess() || r.idles {
		r.rerank()
		return
	}
	// A search for its processes would cost more than a short task does.
	r.ranking.priority, r.ranking.again = isolation.Idle, time.After(settleDelay)
	r.noteRefusal(r.rankProcess(r.child.Pid, r.ranking.rank, false))
}

// rerank gives the task's processes the rank that they should have.
func (r *run) rerank() {
	want, had := r.wantedRank(), r.ranking.rank
	if r.hurried() {
		want.priority = isolation.Normal
	}
	r.ranking.rank, r.ranking.again = want, nil
	if r.group != nil {
		r.noteRefusal(r.group.SetPriority(want.priority))
	}
	// A promotion that has to be finished finds them equal.
	idles := r.byProcess() && (want.priority != isolation.Normal || had.priority != isolation.Normal || len(r.ranking.sessions) > 0)
	if r.idles || !idles && want.victim == had.victim {
		return
	}
	done := map[int]bool{}
	for round, before := 0, -1; round < maxRounds && len(done) > before; round++ {
		before = len(done)
		for _, pid := range r.members.list() {
			if done[pid] {
				continue
			}
			if done[pid] = true; want.victim != had.victim {
				r.noteRefusal(r.k.reaper.SetVictim(pid, want.victim))
			}
			if idles {
				r.noteRefusal(r.rankProcess(pid, want, had.priority == isolation.Throttled))
			}
		}
	}
	if want.priority == isolation.Normal && r.ranking.again == nil {
		r.ranking.sessions = nil
	}
}

// rankProcess does for one process what the cpu controller does for a group.
func (r *run) rankProcess(pid int, want rank, suspended bool) error {
	if want.priority == isolation.Throttled {
		_ = unix.Kill(pid, unix.SIGSTOP)
	} else if suspended {
		_ = unix.Kill(pid, unix.SIGCONT)
	}
	idle := want.priority != isolation.Normal
	failure := process.SetIdle(pid, idle)
	session, err := unix.Getsid(pid)
	if err != nil || r.ranking.sessions[session] == idle {
		return failure
	}
	if err = process.SetSessionIdle(pid, idle); errors.Is(err, unix.EAGAIN) {
		// Tasks that all tried again at once would all but one be refused again.
		r.ranking.again = time.After(settleDelay + rand.N(recheck))
		return failure
	}
	if r.ranking.sessions == nil {
		r.ranking.sessions = map[int]bool{}
	}
	r.ranking.sessions[session] = idle
	return errors.Join(failure, err)
}

// noteRefusal logs once for each task. It is no fault that an account may lower a priority and not raise it.
func (r *run) noteRefusal(err error) {
	if err != nil && !r.ranking.refused && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EACCES) {
		r.ranking.refused = true
		r.k.log.Warn("cannot change a task's priority", "attempt", r.id, "error", err)
	}
}

// hurried reports whether the task is in its last second, for which it has normal priority. It needs CPU
// to save its work, to die, and to give back its memory, and somebody may be waiting for that.
func (r *run) hurried() bool {
	_, killAt := r.stopOrder()
	return r.ranking.killed || r.terminated && time.Until(killAt) <= time.Second
}

// hurry comes before a signal, since the kernel moves no process to another cgroup once it is exiting.
func (r *run) hurry() {
	if r.ranking.priority != isolation.Normal && r.hurried() {
		r.rerank()
	}
}

func (r *run) kill() {
	r.ranking.killed = true
	r.hurry()
	r.members.kill()
}
