package process

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// Ending is how a child ended.
type Ending struct {
	Status syscall.WaitStatus
	Usage  syscall.Rusage
	// Orphans is false if the reaper had adopted no process at that moment, which
	// proves that the child left no descendant without a search of /proc.
	Orphans bool
}

// Reaper is the parent of all of this process's children, and of their orphans.
// Nothing else in the process may start or wait for one.
type Reaper struct {
	forks chan func()
	score *oomScore
	// born wakes Run while there is no child to wait for.
	born chan struct{}
	stop chan struct{}

	mu       sync.Mutex
	children map[int]chan Ending
	forking  int
	// early holds what was reaped during forks, since a child can end before its fork returns.
	early  map[int]earlyEnding
	reaps  uint64
	orphan chan struct{}
}

type earlyEnding struct {
	Ending
	reap uint64
}

// NewReaper makes this process a subreaper. It and Run must be called by a
// goroutine that is locked to the main thread: the kernel hands orphans to that
// thread, so if it forks nothing, all of its own children are orphans.
func NewReaper() (*Reaper, error) {
	if unix.Gettid() != unix.Getpid() {
		return nil, errors.New("the reaper is not on the main thread")
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("becoming a subreaper: %w", err)
	}
	r := &Reaper{
		forks: make(chan func()), score: newOOMScore(), born: make(chan struct{}, 1), stop: make(chan struct{}),
		children: map[int]chan Ending{}, early: map[int]earlyEnding{}, orphan: make(chan struct{}),
	}
	// A thread keeps its scheduler slot from fork to exec, so others must be left for the rest of the work.
	runtime.GOMAXPROCS(forkThreads + 2)
	for range forkThreads {
		go r.serveForks()
	}
	return r, nil
}

// Run reaps until Stop has been called and no child is left.
func (r *Reaper) Run() {
	for {
		var end Ending
		pid, err := syscall.Wait4(-1, &end.Status, unix.WALL, &end.Usage)
		if err == nil {
			end.Orphans = hasChildren(unix.WNOTHREAD)
			r.deliver(pid, end)
		} else if !errors.Is(err, unix.EINTR) {
			select {
			case <-r.born:
			case <-r.stop:
				return
			}
		}
	}
}

// HasChildren reports whether this process has any child, adopted or not.
func HasChildren() bool { return hasChildren(0) }

func hasChildren(flags int) bool {
	var info unix.Siginfo
	return !errors.Is(unix.Waitid(unix.P_ALL, 0, &info, flags|unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD)
}

// Stop lets Run return.
func (r *Reaper) Stop() { close(r.stop) }

// OrphanReaped returns a channel that is closed when the next orphan has ended.
func (r *Reaper) OrphanReaped() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.orphan
}

func (r *Reaper) deliver(pid int, end Ending) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reaps++
	if ended, ok := r.children[pid]; ok {
		delete(r.children, pid)
		ended <- end
		return
	}
	if r.forking > 0 {
		r.early[pid] = earlyEnding{end, r.reaps}
	}
	close(r.orphan)
	r.orphan = make(chan struct{})
}

// track runs fork, and arranges for the ending of the child that it made.
func (r *Reaper) track(fork func() (int, error)) (*Child, error) {
	r.mu.Lock()
	r.forking++
	before := r.reaps
	r.mu.Unlock()

	pid, err := fork()

	ended := make(chan Ending, 1)
	r.mu.Lock()
	defer r.mu.Unlock()
	if early, ok := r.early[pid]; ok && early.reap > before {
		ended <- early.Ending
	} else if err == nil {
		r.children[pid] = ended
	}
	if r.forking--; r.forking == 0 {
		clear(r.early)
	}
	if err != nil {
		return nil, err
	}
	sleep.Wake(r.born)
	return &Child{Pid: pid, By: Now(), Ended: ended}, nil
}
