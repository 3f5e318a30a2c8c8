package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/process"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

// forkCPU is the least weight that a task has until its exec. The keeper waits for that,
// and on a busy node a task with a thousandth of a core would take a second over it.
const forkCPU = 100

var errStopped = errors.New("stopped before its start")

// launch starts the task's main process, or gives an idle task all but that.
func (r *run) launch() error {
	p, err := r.awaitPlan()
	if err != nil {
		return err
	}
	if r.gang != nil {
		r.gang.vacatePort()
	}
	started := &keeperv1.Started{Attempt: r.id}
	if r.idles {
		err = r.takeGroup()
	} else if err = r.startMain(p); err == nil {
		started.Pid, started.By = int32(r.child.Pid), uint64(r.child.By)
	}
	if err != nil {
		return err
	}
	r.noteStart()
	r.rankAtStart()
	if r.group != nil {
		started.Cgroup = r.group.Name()
		if err := r.group.Limit(r.limits()); err != nil {
			r.k.log.Warn("cannot lower a task's CPU weight", "attempt", r.id, "error", err)
		}
	}
	r.k.ledger.add(r.id, &keeperv1.Entry{Started: started})
	r.hosting.group = r.group
	r.hosting.pid = int(started.Pid)
	close(r.hosting.started)
	r.announcePorts()
	if r.program.Readiness != nil && !r.idles {
		r.startChecks(p)
	}
	return nil
}

// noteStart does not wake the agent, which would slow every launch. A short
// task's exit brings the news, and for a longer one the next reading does.
func (r *run) noteStart() {
	r.k.mu.Lock()
	defer r.k.mu.Unlock()
	r.startedAt, r.fetchedAt = timestamppb.Now(), r.fetched
	r.k.changed[r.task] = struct{}{}
}

func (r *run) startMain(p *plan) error {
	r.output = newOutput(r.task, filepath.Join(r.k.config.Logs, r.id), r.program.LogLimit, p)
	r.k.forking.Add(1)
	err := r.fork(p)
	if r.k.forking.Add(-1); err != nil {
		r.endPMI()
		r.output.close()
		return err
	}
	r.output.start()
	if r.group != nil {
		r.members = cgroupMembers{r.group}
	} else {
		r.members = &lineage{task: r.task, main: r.child}
	}
	r.k.mu.Lock()
	defer r.k.mu.Unlock()
	r.k.leaders[r.child.Pid] = r.task
	return nil
}

func (r *run) limits() isolation.Limits {
	return isolation.Limits{CPU: r.cpu, Mem: r.mem, Processes: r.program.MaxProcesses}
}

// resize applies the newest size, and returns when to try again, or nil.
// Cgroups v1 refuse a limit on memory until the task uses less than that.
func (r *run) resize() <-chan time.Time {
	r.k.mu.Lock()
	r.cpu, r.mem = r.size.Cpu, r.size.Mem
	r.k.mu.Unlock()
	if r.group != nil && r.group.Limit(r.limits()) != nil {
		return time.After(recheck)
	}
	return nil
}

// takeGroup sets group, unless there is no isolation.
func (r *run) takeGroup() (err error) {
	if r.host == nil {
		r.group, err = r.k.acquireGroup(r.program, r.spec)
	} else if within := r.host.hosting.group; within != nil {
		if r.group, err = within.Guest(); err != nil {
			return fmt.Errorf("cannot make the guest's cgroup: %w", err)
		}
	}
	return err
}

// acquireGroup returns a task's cgroup, with its weight for the fork, or nil without isolation.
func (k *keeper) acquireGroup(program *keeperv1.Program, spec *keeperv1.Task) (*isolation.Group, error) {
	var closed []isolation.Device
	for _, d := range spec.ClosedDevices {
		closed = append(closed, isolation.Device{Major: d.Major, Minor: d.Minor})
	}
	if k.tree == nil && closed != nil {
		return nil, errors.New("cannot close devices to the task without cgroups")
	} else if k.tree == nil {
		return nil, nil
	}
	group, err := k.tree.Acquire(isolation.Limits{CPU: max(program.Cpu, forkCPU), Mem: program.Mem, Processes: program.MaxProcesses}, closed)
	if err != nil {
		return nil, fmt.Errorf("cannot make the task's cgroup: %w", err)
	}
	return group, nil
}

// awaitPlan prepares on another goroutine, so that a task whose file server hangs can still be stopped.
func (r *run) awaitPlan() (*plan, error) {
	if _, killAt := r.stopOrder(); !killAt.IsZero() {
		return nil, errStopped
	}
	if r.spec.Host != "" {
		if err := r.awaitHost(); err != nil {
			return nil, err
		}
	}
	artifacts, err := r.awaitArtifacts()
	if err != nil {
		return nil, err
	}
	if r.fetch != nil {
		r.fetched = timestamppb.Now()
	}
	if err := r.pickPorts(); err != nil {
		return nil, err
	}
	var p *plan
	ready, abandoned := make(chan struct{}), make(chan struct{})
	go func() {
		p, err = r.makePlan(artifacts)
		select {
		case ready <- struct{}{}:
		case <-abandoned:
			if err == nil {
				_ = p.copies.close()
			}
		}
	}()
	select {
	case <-ready:
		return p, err
	case <-r.stopped:
		close(abandoned)
		return nil, errStopped
	}
}

func (r *run) fork(p *plan) error {
	r.ranking.victim = r.wantedRank().victim
	command := &process.Command{
		Path: p.path, Args: p.args, Victim: r.ranking.victim,
		Attr: syscall.ProcAttr{Dir: p.dir, Env: p.env.entries, Sys: &syscall.SysProcAttr{Setsid: true, Credential: p.account.Credential()}},
	}
	if r.host != nil {
		command.Attr.Env = p.env.without(pmiVariables)
	}
	if err := r.takeGroup(); err != nil {
		return err
	} else if r.group != nil {
		command.Enter = r.group.Enter
	}
	open, what := r.openPipes, "pipes"
	if r.spec.Terminal != nil {
		// Ctty is 0, the task's standard input.
		open, what, command.Attr.Sys.Setctty = r.openTerminal, "terminal", true
	}
	theirs, err := open(p)
	defer func() {
		for _, fd := range theirs {
			unix.Close(fd)
		}
	}()
	if err != nil {
		return fmt.Errorf("cannot make the task's %s: %w", what, err)
	}
	// The keeper's own standard input is /dev/null.
	command.Attr.Files = []uintptr{0, uintptr(theirs[0]), uintptr(theirs[1])}
	if r.program.Slurm && p.copies[0] != nil && p.copies[0] == p.copies[1] {
		// Only one pipe keeps the order in which a script wrote to its two streams.
		command.Attr.Files[2] = command.Attr.Files[1]
	}
	if r.spec.Stdin {
		command.Attr.Files[0] = uintptr(theirs[2])
	}
	if r.gang != nil && r.host == nil && r.gang.node.ServesPMI() {
		channel, err := r.servePMI()
		if err != nil {
			return fmt.Errorf("cannot make the task's channel for PMI: %w", err)
		}
		defer channel.Close()
		command.Attr.Files = append(command.Attr.Files, channel.Fd())
	}
	if p.container != nil {
		r.child, err = r.k.startContained(command, p.account, *p.container, r.group, r.stopped)
		return err
	}
	if r.child, err = r.k.reaper.Start(command); err != nil {
		return explainExec(p.path, err)
	}
	return nil
}

// openPipes returns the task's ends of its standard output, standard error and, if it has one, input.
func (r *run) openPipes(p *plan) (theirs []int, err error) {
	pipe := func(ourEnd int) (ours int, err error) {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return -1, err
		}
		ours, theirs = ends[ourEnd], append(theirs, ends[1-ourEnd])
		_, err = unix.FcntlInt(uintptr(ours), unix.F_SETFL, unix.O_NONBLOCK)
		if err == nil && !p.account.IsSelf() {
			// Otherwise the task could not open /dev/stdout.
			err = unix.Fchown(ours, int(p.account.UID), int(p.account.GID))
		}
		if err != nil {
			unix.Close(ours)
			return -1, err
		}
		return ours, nil
	}
	for _, s := range r.output.streams {
		if s.fd, err = pipe(0); err != nil {
			return theirs, err
		}
		if err := r.k.pipes.add(s); err != nil {
			return theirs, err
		}
	}
	if r.spec.Stdin {
		fd, err := pipe(1)
		if err != nil {
			return theirs, err
		}
		r.connectInput(os.NewFile(uintptr(fd), "stdin"))
	}
	return theirs, nil
}

func explainExec(path string, err error) error {
	advice := ""
	switch {
	case errors.Is(err, unix.ENOENT):
		advice = "; the file is there, so check the interpreter on its #! line, and that the line does not end in CRLF"
	case errors.Is(err, unix.ENOEXEC):
		advice = "; a script needs a #! line, and a binary must be built for this machine"
	case errors.Is(err, unix.E2BIG):
		advice = "; shorten the arguments or the environment"
	}
	return fmt.Errorf("cannot run %q: %w%s", brief(path), err, advice)
}

func (k *keeper) releaseGroup(group *isolation.Group) {
	if group != nil {
		if err := k.tree.Release(group); err != nil {
			k.log.Warn("cannot remove a task's cgroup", "error", err)
		}
	}
}
