package isolation

import (
	"path/filepath"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// Capacity returns the CPU, in thousandths of a core, and the bytes of memory that this
// process and its children can use: the machine's, less what its affinity and cgroups withhold.
func Capacity() (milliCPU, mem int64) {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine)
	// Where cgroups cannot be found, they limit nothing that could be read.
	own, _ := ownMemberships()
	return withinLimits(own, int64(runtime.NumCPU())*1000, int64(machine.Totalram)*int64(machine.Unit))
}

func withinLimits(own []membership, milliCPU, mem int64) (int64, int64) {
	for _, m := range own {
		for dir := m.dir; ; dir = filepath.Dir(dir) {
			if quota, period := cpuQuota(dir); quota > 0 && period > 0 {
				milliCPU = min(milliCPU, max(quota*1000/period, 1))
			}
			if limit := m.memoryLimit(dir); limit > 0 {
				mem = min(mem, limit)
			}
			if len(dir) <= len(m.mount) {
				break
			}
		}
	}
	return milliCPU, mem
}

// memoryLimit returns what one of the cgroups up to the mount lets its processes hold, or 0 for no limit.
// Past memory.high they are not killed, but all but stopped. Under v1 the top one also tells of those that the mount hides.
func (m membership) memoryLimit(dir string) (least int64) {
	limits := []int64{readNumber(dir, "memory.max", ""), readNumber(dir, "memory.high", ""), readNumber(dir, "memory.limit_in_bytes", "")}
	if !m.unified && dir == m.mount {
		limits = append(limits, readNumber(dir, "memory.stat", "hierarchical_memory_limit"))
	}
	for _, limit := range limits {
		if limit > 0 && (least == 0 || limit < least) {
			least = limit
		}
	}
	return least
}

func cpuQuota(dir string) (quota, period int64) {
	if words := readWords(dir, "cpu.max"); len(words) == 2 {
		quota, _ = strconv.ParseInt(words[0], 10, 64)
		period, _ = strconv.ParseInt(words[1], 10, 64)
		return quota, period
	}
	return readNumber(dir, "cpu.cfs_quota_us", ""), readNumber(dir, "cpu.cfs_period_us", "")
}
