package isolation

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxResidue is how much memory, mostly cached files, an earlier task may have left
// charged to a group that is used again. It bounds the error in the next task's peak.
const maxResidue = 1 << 20

// peakWithSwap is a file of v1, and is missing where the kernel does not count swap.
const peakWithSwap = "memory.memsw.max_usage_in_bytes"

// Group is one task's cgroup in each hierarchy. It is not safe for concurrent use, except where a method says so.
type Group struct {
	tree *Tree
	name string
	// dirs follows the order of the layout.
	dirs   []string
	limits Limits
	// closed is fixed when the group is made.
	closed   []Device
	standing standing
	// cpuUsed is the CPU time in the last Usage.
	cpuUsed time.Duration
	// spent is set by whatever makes the group unfit for another task.
	spent bool
	// host is set for a guest, and oomKillsBefore to that one's count at the guest's start.
	host           *Group
	oomKillsBefore int64
}

// Usage is what a group's task has used.
type Usage struct {
	// CPUTime and PeakMem are 0 where the kernel does not count them.
	CPUTime time.Duration
	PeakMem int64
	// OOMKills counts the processes that the kernel killed for lack of memory.
	OOMKills int64
}

// Name returns the group's name within its tree.
func (g *Group) Name() string { return g.name }

// dir returns the group's folder for a controller, or "" if there is none.
func (g *Group) dir(controller string) (dir string, unified bool) {
	if i := g.tree.layout.find(controller); i >= 0 {
		return g.dirs[i], g.tree.layout[i].Unified
	}
	return "", false
}

func (g *Group) make() error {
	for _, dir := range g.dirs {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	if err := g.allowOOMKills(); err != nil {
		return err
	}
	if len(g.closed) == 0 {
		return nil
	}
	dir, unified := g.dir(devices)
	if dir == "" {
		return errors.New("none of the keeper's cgroups can close devices")
	}
	return closeDevices(dir, unified, g.closed)
}

// allowOOMKills undoes what a v1 cgroup can inherit, with which a task at its limit would sleep for good.
func (g *Group) allowOOMKills() error {
	if dir, unified := g.dir(memory); !unified && readNumber(dir, "memory.oom_control", "oom_kill_disable") == 1 {
		return write(dir, "memory.oom_control", "0")
	}
	return nil
}

// remove stops at the first refusal, so that a process that is still alive can be found again.
func (g *Group) remove() error {
	// Its timer must not make a cgroup afterwards.
	_ = g.SetPriority(Normal)
	if g.standing.pooled {
		if err := remove(g.poolDir()); err != nil {
			return err
		}
	}
	for _, dir := range g.ownDirs() {
		if err := remove(dir); err != nil {
			return err
		}
	}
	return nil
}

// Enter makes the next child of the calling thread start in the group. The
// thread must be locked, must not be the main one, whose cgroup pays for the
// whole process's memory, and must call leave after the fork.
//
// Under v2 the kernel places the child. Under v1 the thread itself moves in,
// which unlike moving another process does not wait for a machine-wide lock.
func (g *Group) Enter(attr *syscall.SysProcAttr) (leave func(), err error) {
	leave = func() {
		if attr.UseCgroupFD {
			unix.Close(attr.CgroupFD)
		}
		g.tree.returnThread()
		if g.host != nil {
			_ = g.host.restand(func(s *standing) { s.forks-- })
		}
	}
	if g.host != nil {
		_ = g.host.restand(func(s *standing) { s.forks++ })
	}
	for i, h := range g.tree.layout {
		if h.Unified {
			attr.CgroupFD, err = open(g.dirs[i], unix.O_PATH|unix.O_DIRECTORY)
			attr.UseCgroupFD = err == nil
		} else {
			err = write(g.dirs[i], "tasks", "0")
		}
		if err != nil {
			leave()
			return nil, err
		}
	}
	return leave, nil
}

// returnThread cannot give up for lack of memory, or the group would never be empty.
func (t *Tree) returnThread() {
	for _, fd := range t.returns {
		for {
			if _, err := unix.Write(fd, []byte("0")); !errors.Is(err, unix.ENOMEM) && !errors.Is(err, unix.EINTR) {
				break
			}
			time.Sleep(time.Millisecond)
		}
	}
}

// Pids returns the group's processes.
func (g *Group) Pids() []int { return g.pidsWhere(func(string) bool { return true }) }

func (g *Group) pidsWhere(wanted func(dir string) bool) []int {
	var found []int
	top, _ := g.dir(pids)
	for _, dir := range subtree(top) {
		if wanted(dir) {
			found = append(found, otherPids(dir)...)
		}
	}
	slices.Sort(found)
	return slices.DeleteFunc(slices.Compact(found), func(pid int) bool { return pid <= 0 })
}

// Empty reports whether all of the group's processes have ended and been reaped.
// The list of processes would not do: it omits one that is still releasing its devices.
func (g *Group) Empty() bool {
	dir, unified := g.dir(pids)
	file, key := "pids.current", ""
	if unified && g.host != nil {
		// The host's counter still waits for what this misses.
		file, key = "cgroup.events", "populated"
	}
	count := readNumber(dir, file, key)
	return count == 0 || count < 0 && errors.Is(unix.Access(dir, unix.F_OK), unix.ENOENT)
}

// Kill sends KILL to all of the group's processes. Without cgroup.kill it can
// miss one that is being forked, so callers repeat it until the group is empty.
func (g *Group) Kill() {
	g.spent = true
	if g.host == nil {
		// This comes first, since the kernel moves no process that is exiting.
		_ = g.restand(func(s *standing) { s.killed = true })
	}
	if i := g.tree.layout.unified(); i >= 0 && write(g.dirs[i], "cgroup.kill", "1") == nil {
		return
	}
	dir, _ := g.dir(pids)
	_ = write(dir, "pids.max", "0")
	for _, pid := range g.Pids() {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
}

// Usage returns what the present task has used so far. A guest's use counts as its
// host's, and it gets only the kills for memory that either has had since its start.
func (g *Group) Usage() Usage {
	if g.host != nil {
		return Usage{OOMKills: g.host.oomKills() - g.oomKillsBefore}
	}
	g.cpuUsed = g.cpuTime()
	peak := "memory.max_usage_in_bytes"
	dir, unified := g.dir(memory)
	if unified {
		peak = "memory.peak"
	}
	usage := Usage{
		CPUTime:  max(g.cpuUsed, 0),
		PeakMem:  max(readNumber(dir, peak, ""), 0),
		OOMKills: g.oomKills(),
	}
	g.spent = g.spent || usage.OOMKills > 0 || g.cpuUsed < 0 && (g.tree.layout.unified() >= 0 || g.tree.layout.find(cpuacct) >= 0)
	return usage
}

// HitLimit reports whether the task has ever used all the memory of its own limit. If not,
// a kill for memory was for the machine's lack of it.
func (g *Group) HitLimit() bool {
	dir, unified := g.dir(memory)
	if unified {
		return readNumber(dir, "memory.events", "oom") != 0
	}
	// The count of failures is not kept for every kind of limit. A charge that fails can be as large as a huge page.
	const hugePage = 2 << 20
	// The limit counts what the machine has swapped out too.
	peak := max(readNumber(dir, "memory.max_usage_in_bytes", ""), readNumber(dir, peakWithSwap, ""))
	return g.limits.Mem > 0 && peak+hugePage >= g.limits.Mem
}

func (g *Group) oomKills() int64 {
	events := "memory.oom_control"
	dir, unified := g.dir(memory)
	if unified {
		events = "memory.events"
	}
	return max(readNumber(dir, events, "oom_kill"), 0)
}

// reset readies the group for another task, after a last call of Usage, and reports whether it could.
// Under v2 it never can, because most kernels cannot reset memory.peak.
func (g *Group) reset() bool {
	dir, unified := g.dir(memory)
	if g.spent || unified {
		return false
	}
	err := g.restand(func(s *standing) { s.wanted, s.cpuOffset = Normal, s.cpuOffset-max(g.cpuUsed, 0) })
	if g.cpuUsed = 0; err != nil || g.standing.pooled {
		return false
	}
	residue := max(readNumber(dir, "memory.usage_in_bytes", ""), readNumber(dir, "memory.memsw.usage_in_bytes", ""))
	return residue >= 0 && residue <= maxResidue && write(dir, "memory.max_usage_in_bytes", "0") == nil && ignoreMissing(write(dir, peakWithSwap, "0")) == nil
}
