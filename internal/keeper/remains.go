package keeper

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heddle-scheduler/heddle/internal/process"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

// Remains is what a keeper that is gone has left: its ledger, and perhaps processes.
type Remains struct {
	dir     folder
	config  *keeperv1.Config
	entries map[string]*keeperv1.Entry
	closed  bool
	// seen remembers survivors, since a process that is dying no longer shows its environment.
	seen map[process.ID]string
}

// Remains reads what the keeper has left. It must be gone.
func (h *Handle) Remains() *Remains {
	r := &Remains{dir: h.dir, config: h.config, seen: map[process.ID]string{}}
	r.entries, r.closed = readLedger(h.dir.path(ledgerFile))
	return r
}

// Orderly reports whether the keeper exited by itself. Then an attempt for which Ended has nothing never started.
func (r *Remains) Orderly() bool { return r.closed }

// Ended returns an attempt's last state if the keeper saw its end, or nil.
func (r *Remains) Ended(attempt string) *keeperv1.State { return r.entries[attempt].GetEnded() }

// LastWords returns the start of what the keeper wrote to its standard error.
func (r *Remains) LastWords() string {
	file, err := os.Open(r.dir.path(stderrFile))
	if err != nil {
		return ""
	}
	defer file.Close()
	buffer := make([]byte, 2048)
	n, _ := file.Read(buffer)
	return strings.TrimSpace(string(buffer[:n]))
}

// Lost returns the exit of an attempt whose keeper went before it.
func Lost(node string) *agentv1.Exit {
	return &agentv1.Exit{Cause: causeNodeLost, Message: "node " + node + " restarted, or its keeper died", Time: timestamppb.Now()}
}

// Survivors is what a sweep found still alive.
type Survivors struct {
	attempts map[string]bool
	// unknown is set if something lives that could be any attempt's.
	unknown bool
}

// None reports whether nothing is left.
func (s Survivors) None() bool { return len(s.attempts) == 0 && !s.unknown }

// Include reports whether the attempt may still have a process.
func (s Survivors) Include(attempt string) bool { return s.unknown || s.attempts[attempt] }

// Sweep kills the keeper's tasks. Their ends are not this process's to see, so callers repeat it until none is left.
func (r *Remains) Sweep() Survivors {
	survivors := Survivors{attempts: map[string]bool{}}
	sameBoot := r.config.Boot == "" || r.config.Boot == process.Boot()
	if tree := r.dir.tree(r.config); tree != nil {
		alive, err := tree.Sweep()
		unclaimed := slices.Clone(alive)
		for attempt, entry := range r.entries {
			if group := entry.Started.GetCgroup(); slices.Contains(alive, group) {
				survivors.attempts[attempt] = true
				unclaimed = slices.DeleteFunc(unclaimed, func(name string) bool { return name == group })
			}
		}
		// An agent that has lost the right to these cgroups can only search like one without.
		if survivors.unknown = len(unclaimed) > 0; err == nil {
			return survivors
		}
	}
	if sameBoot && !r.closed {
		r.sweepProcesses(&survivors)
	}
	return survivors
}

// sweepProcesses kills what bears a task's mark, shares a session with such a
// process or with the very process that was started, or descends from those.
func (r *Remains) sweepProcesses(survivors *Survivors) {
	table, err := new(process.Scanner).Scan()
	if err != nil {
		survivors.unknown = true
		return
	}
	sessions := map[int]string{}
	for attempt, entry := range r.entries {
		if main, ok := table[int(entry.Started.GetPid())]; ok && r.config.Boot != "" && main.Start <= process.Ticks(entry.Started.GetBy()) {
			sessions[main.Pid] = attempt
		}
	}
	for _, p := range table {
		if attempt, ok := r.seen[p.ID]; ok {
			sessions[p.Session] = attempt
		} else if attempt, ok := strings.CutPrefix(p.Getenv(markVariable), r.dir.mark("")); ok {
			sessions[p.Session] = attempt
		}
	}
	// Sessions that began outside this pid namespace all show as 0.
	delete(sessions, 0)
	delete(sessions, table[os.Getpid()].Session)
	// A parent comes before its children.
	for _, p := range table.Family(func(p process.Info) bool { return sessions[p.Session] != "" }) {
		if r.seen[p.ID] = sessions[p.Session]; r.seen[p.ID] == "" {
			r.seen[p.ID] = r.seen[table[p.Parent].ID]
		}
		if !p.Dead && p.Pid != os.Getpid() {
			p.Signal(unix.SIGKILL)
			survivors.attempts[r.seen[p.ID]] = true
		}
	}
}

// Remove deletes the keeper's files, once nothing survives and its exits are kept elsewhere.
func (r *Remains) Remove() error {
	removeBin(r.config.PublicBin)
	removePublicTokens(r.config.PublicTokens)
	return os.RemoveAll(string(r.dir))
}
