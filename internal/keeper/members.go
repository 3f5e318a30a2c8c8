package keeper

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/process"
)

// members is all of one task's processes.
type members interface {
	// list leaves out those of its guests, which get their own signals.
	list() []int
	// kill may miss a process that is being forked, so callers repeat it until empty.
	kill()
	empty() bool
}

type cgroupMembers struct{ group *isolation.Group }

func (m cgroupMembers) list() []int { return m.group.OwnPids() }
func (m cgroupMembers) kill()       { m.group.Kill() }
func (m cgroupMembers) empty() bool { return m.group.Empty() }

// lineage finds a task's processes without cgroups. Each is a child of the keeper,
// by birth or adoption, or descends from one; the question is whose that child is.
type lineage struct {
	task *task
	main *process.Child
	// check says that main is a readiness check, and that only its processes are wanted.
	check bool
	// seen remembers members, since a process that is dying no longer shows its environment.
	seen map[process.ID]bool
}

func (l *lineage) find() ([]process.Info, error) {
	table, err := l.task.k.scanner.Scan()
	self := os.Getpid()
	// Only the keeper's lookups of accounts share its session.
	family := table.Family(func(p process.Info) bool { return p.Parent == self && p.Session != self && l.owns(p, table) })
	l.seen = make(map[process.ID]bool, len(family))
	for _, p := range family {
		l.seen[p.ID] = true
	}
	return family, err
}

func (l *lineage) owns(p process.Info, table process.Table) bool {
	if l.seen[p.ID] || p.Session == l.main.Pid && table[p.Session].Start <= l.main.By {
		return true
	}
	k := l.task.k
	if l.check {
		return p.Getenv(checkVariable) == k.dir.mark(l.task.id)
	}
	if p.Start < l.task.began || k.leadsTask(p.Session) {
		return false
	}
	attempt, marked := strings.CutPrefix(p.Getenv(markVariable), k.dir.mark(""))
	k.mu.Lock()
	defer k.mu.Unlock()
	if owner := k.tasks[attempt]; marked && owner != nil && owner.exit == nil {
		return owner == l.task
	}
	// It has cut every tie. It goes with the last task that is old enough to have started it.
	for _, other := range k.tasks {
		if other != l.task && !other.over && !other.idles && other.began <= p.Start {
			return false
		}
	}
	return true
}

func (k *keeper) leadsTask(session int) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.leaders[session] != nil
}

func (l *lineage) list() []int {
	family, _ := l.find()
	pids := make([]int, len(family))
	for i, p := range family {
		pids[i] = p.Pid
	}
	return pids
}

func (l *lineage) kill() {
	family, _ := l.find()
	groups := map[int]bool{}
	for _, p := range family {
		// Killing a whole process group also catches what it forks meanwhile.
		if !groups[p.Group] && p.Group > 1 && p.Group != os.Getpid() {
			groups[p.Group] = true
			if group, err := unix.Getpgid(p.Pid); err == nil && group == p.Group {
				_ = unix.Kill(-group, unix.SIGKILL)
			}
		}
		p.Signal(unix.SIGKILL)
	}
}

func (l *lineage) empty() bool {
	// A process that forks and ends during a scan can hide from it, but is then reaped during it.
	for range 3 {
		reaped := l.task.k.reaper.OrphanReaped()
		if family, err := l.find(); len(family) > 0 || err != nil {
			return false
		}
		select {
		case <-reaped:
		default:
			return true
		}
	}
	return true
}

// killAll returns once no process is left. ended is the main one's channel, or nil if that has been read.
func (k *keeper) killAll(all members, ended <-chan process.Ending) {
	for {
		reaped := k.reaper.OrphanReaped()
		if ended == nil && all.empty() {
			return
		}
		all.kill()
		select {
		case <-ended:
			ended = nil
		case <-reaped:
		case <-time.After(recheck):
		}
	}
}
