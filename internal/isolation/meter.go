package isolation

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// Meter is what a running task uses, with its guests.
type Meter struct {
	// CPUTime is negative where the kernel does not count it.
	CPUTime time.Duration
	// Mem leaves out the cached files that the kernel drops first, and Anon all cached files.
	Mem, Anon int64
}

// Meter may be called at any time. It says nothing of a guest.
func (g *Group) Meter() Meter {
	meter := Meter{CPUTime: g.cpuTime()}
	meter.Mem, meter.Anon = memoryIn(g.dir(memory))
	return meter
}

// Waited returns for how long some process of the group has waited for a CPU, if the kernel tracks
// pressure. It includes earlier tasks of the group, and may be called at any time.
func (g *Group) Waited() (waited time.Duration, known bool) {
	i := g.tree.layout.unified()
	if i < 0 {
		return 0, false
	}
	for _, word := range readWords(g.dirs[i], "cpu.pressure") {
		// The line for "some" is the first.
		if total, ok := strings.CutPrefix(word, "total="); ok {
			micros, err := strconv.ParseInt(total, 10, 64)
			return time.Duration(micros) * time.Microsecond, err == nil
		}
	}
	return 0, false
}

func (g *Group) cpuTime() time.Duration {
	g.standing.mu.Lock()
	defer g.standing.mu.Unlock()
	total := time.Duration(-1)
	if i := g.tree.layout.unified(); i >= 0 {
		total = time.Duration(readNumber(g.dirs[i], "cpu.stat", "usage_usec")) * time.Microsecond
	} else if dir, _ := g.dir(cpuacct); dir != "" {
		total = time.Duration(readNumber(dir, "cpuacct.usage", ""))
	}
	if total < 0 {
		return -1
	}
	return max(total+g.pooledCPU()+g.standing.cpuOffset, 0)
}

// pooledCPU is the time that the group's own counter misses, where cpuacct is mounted with cpu. The caller holds mu.
func (g *Group) pooledCPU() time.Duration {
	if l := g.tree.layout; !g.standing.pooled || l.unified() >= 0 || l.find(cpuacct) != l.find(cpu) {
		return 0
	}
	return time.Duration(max(readNumber(g.poolDir(), "cpuacct.usage", ""), 0))
}

// memoryIn returns a cgroup's memory, as Meter has it.
func memoryIn(dir string, unified bool) (mem, anon int64) {
	file, prefix := "memory.usage_in_bytes", "total_"
	if unified {
		file, prefix = "memory.current", ""
	}
	mem = readNumber(dir, file, "")
	var active int64
	stat, _ := os.ReadFile(dir + "/memory.stat")
	for line := range strings.Lines(string(stat)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		bytes, _ := strconv.ParseInt(value, 10, 64)
		switch key {
		case prefix + "inactive_file":
			mem -= bytes
		case prefix + "active_file":
			active = bytes
		}
	}
	return max(mem, 0), max(mem-active, 0)
}

// Memory is the state of the memory that this process and its children can use.
type Memory struct {
	// Total is 0 if the kernel does not tell. Available can be had without swapping.
	Total, Available int64
	// Stalled is for how long all of the machine's work has stood still for memory. It stays 0 where pressure is not tracked.
	Stalled time.Duration
}

// MemoryGauge reads Memory.
type MemoryGauge struct {
	proc string
	own  []membership
}

// NewMemoryGauge looks up this process's cgroups once.
func NewMemoryGauge() MemoryGauge {
	own, _ := ownMemberships()
	return MemoryGauge{procfs.DefaultMountPoint, own}
}

// Read returns the machine's memory, or that of a cgroup above this process which has less available.
func (g MemoryGauge) Read() (state Memory) {
	if proc, err := procfs.NewFS(g.proc); err == nil {
		if info, err := proc.Meminfo(); err == nil && info.MemTotalBytes != nil && info.MemAvailableBytes != nil {
			state.Total, state.Available = int64(*info.MemTotalBytes), int64(*info.MemAvailableBytes)
		}
		if pressure, err := proc.PSIStatsForResource("memory"); err == nil && pressure.Full != nil {
			state.Stalled = time.Duration(pressure.Full.Total) * time.Microsecond
		}
	}
	machine := state.Total
	for _, m := range g.own {
		if !m.unified && !slices.Contains(m.controllers, memory) {
			continue
		}
		for dir := m.dir; len(dir) >= len(m.mount) && dir != "/"; dir = filepath.Dir(dir) {
			if limit := m.memoryLimit(dir); limit > 0 && limit < machine {
				if _, anon := memoryIn(dir, m.unified); limit-anon < state.Available {
					state.Total, state.Available = limit, max(limit-anon, 0)
				}
			}
		}
	}
	return state
}
