package isolation

import (
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
)

// These tests use plain files, since a machine has only one kind of cgroups. Package agent tests the real ones.

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type files map[string]string

func (f files) put(t *testing.T, dir string) string {
	for name, content := range f {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		check(t, os.WriteFile(path, []byte(content), 0o644))
	}
	return dir
}

func (f files) want(t *testing.T, dir string) {
	t.Helper()
	for name, want := range f {
		if got, _ := os.ReadFile(filepath.Join(dir, name)); string(got) != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
}

func TestAGuestUnderV2(t *testing.T) {
	base := files{"tree/1/memory.events": "oom 2\noom_kill 2\n", "tree/1/cgroup.procs": "11\n"}.put(t, t.TempDir())
	host := Layout{{Base: base, Unified: true, Controllers: []string{cpu, memory, pids}}}.Tree("tree").group("1")
	guest, err := host.Guest()
	check(t, err)
	check(t, guest.Limit(Limits{CPU: 1000, Mem: 1 << 30, Processes: 9}))
	own := files{"cgroup.procs": "12\n", "cgroup.events": "populated 1\nfrozen 0\n", "cgroup.kill": ""}.put(t, guest.dirs[0])
	files{"tree/1/memory.events": "oom 3\noom_kill 3\n"}.put(t, base)
	got := []any{host.Pids(), host.OwnPids(), guest.OwnPids(), guest.Empty(), guest.Usage()}
	if want := []any{[]int{11, 12}, []int{11}, []int{12}, false, Usage{OOMKills: 1}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	guest.Kill()
	files{"cgroup.kill": "1"}.want(t, own)
	files{"cgroup.events": "populated 0\nfrozen 0\n"}.put(t, own)
	if !guest.Empty() {
		t.Error("a guest with no process is not empty")
	}
}

func TestLocate(t *testing.T) {
	got := locate([]procfs.Cgroup{
		{HierarchyID: 0, Path: "/user.slice/a.scope"},
		{HierarchyID: 1, Controllers: []string{"cpu", "cpuacct"}, Path: "/docker/abc/inner"},
		{HierarchyID: 2, Controllers: []string{"memory"}, Path: "/docker/abcdef"},
		{HierarchyID: 3, Controllers: []string{"pids"}, Path: "/../outside"},
	}, []*mountinfo.Info{
		{FSType: "cgroup2", Root: "/", Mountpoint: "/cg/unified"},
		{FSType: "cgroup", Root: "/docker/abc", Mountpoint: "/cg/cpu,cpuacct", VFSOptions: "rw,cpu,cpuacct"},
		{FSType: "cgroup", Root: "/", Mountpoint: "/cg/cpuset", VFSOptions: "rw,cpuset"},
		{FSType: "cgroup", Root: "/docker/abc", Mountpoint: "/cg/memory", VFSOptions: "rw,memory"},
		{FSType: "cgroup", Root: "/", Mountpoint: "/cg/pids", VFSOptions: "rw,pids"},
	})
	want := []membership{
		{mount: "/cg/unified", dir: "/cg/unified/user.slice/a.scope", unified: true},
		{mount: "/cg/cpu,cpuacct", dir: "/cg/cpu,cpuacct/inner", controllers: []string{"cpu", "cpuacct"}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("found %+v, want %+v", got, want)
	}
}

func delegated(t *testing.T) string {
	return files{
		"cgroup.type": "domain\n", "cgroup.controllers": "cpu io memory pids\n", "cgroup.subtree_control": "",
		"cgroup.procs": strconv.Itoa(os.Getpid()) + "\n", daemonsLeaf + "/cgroup.procs": "",
	}.put(t, t.TempDir())
}

func TestV2MovesTheAgentOutOfTheWay(t *testing.T) {
	base := delegated(t)
	leaf := filepath.Join(base, daemonsLeaf)
	// A second agent in the process finds itself in the leaf, and must not go deeper.
	for _, own := range []string{base, leaf} {
		layout, err := choose([]membership{{dir: own, unified: true}}, true)
		check(t, err)
		if want := (Layout{{base, leaf, true, []string{cpu, memory, pids}}}); !reflect.DeepEqual(layout, want) || layout.Kind() != "cgroup-v2" {
			t.Errorf("from %s the layout is %+v", own, layout)
		}
		check(t, layout[0].delegate())
		files{daemonsLeaf + "/cgroup.procs": "0", "cgroup.subtree_control": "+cpu +memory +pids"}.want(t, base)
	}
}

func TestV2RootCgroupKeepsItsProcesses(t *testing.T) {
	root := files{"cgroup.controllers": "memory pids\n", "cgroup.subtree_control": "", "cgroup.procs": "1\n2\n"}.put(t, t.TempDir())
	layout, err := choose([]membership{{dir: root, unified: true}}, true)
	check(t, err)
	if layout[0].Home != root || layout.WeighsCPU() {
		t.Errorf("the layout is %+v", layout)
	}
}

func TestV2Refusals(t *testing.T) {
	for want, change := range map[string]files{
		"also holds process 4194304":  {"cgroup.procs": "4194304\n"},
		"lacks the memory controller": {"cgroup.controllers": "cpu pids\n"},
		"clone3":                      nil,
	} {
		base := change.put(t, delegated(t))
		if _, err := choose([]membership{{dir: base, unified: true}}, change != nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		files{daemonsLeaf + "/cgroup.procs": "", "cgroup.subtree_control": ""}.want(t, base)
	}
}

func TestV1CountsCPUTimeInV2WhereItCan(t *testing.T) {
	own := []membership{{dir: delegated(t), unified: true}}
	for _, controller := range []string{cpu, cpuacct, memory, pids, "freezer"} {
		own = append(own, membership{dir: delegated(t), controllers: []string{controller}})
	}
	for _, cloneInto := range []bool{false, true} {
		layout, err := choose(own, cloneInto)
		check(t, err)
		if len(layout) != 4 || layout.Kind() != "cgroup-v1" || (layout.unified() >= 0) != cloneInto || (layout.find(cpuacct) >= 0) == cloneInto {
			t.Errorf("with clone3 %v the layout is %+v", cloneInto, layout)
		}
	}
}

func TestV2Group(t *testing.T) {
	g := Layout{{Base: t.TempDir(), Unified: true, Controllers: []string{cpu, memory, pids}}}.Tree("tree").group("1")
	dir := files{
		"cpu.weight": "", "memory.max": "", "memory.swap.max": "", "pids.max": "", "cgroup.kill": "", "pids.current": "2\n",
		"cgroup.procs": "11\n", "nested/cgroup.procs": "12\n0\n", "cpu.stat": "usage_usec 1500\nuser_usec 1000\n",
		"memory.peak": "4096\n", "memory.events": "max 9\noom 2\noom_kill 1\noom_group_kill 0\n",
	}.put(t, g.dirs[0])
	check(t, g.Limit(Limits{CPU: 2500, Mem: 1 << 30, Processes: 100}))
	files{"cpu.weight": "250", "memory.max": "1073741824", "memory.swap.max": "0", "pids.max": "100"}.want(t, dir)
	check(t, g.Limit(Limits{CPU: 1_000_000}))
	files{"cpu.weight": "10000", "memory.max": "max", "memory.swap.max": "max", "pids.max": "max"}.want(t, dir)
	check(t, os.Remove(dir+"/memory.swap.max"))
	check(t, g.Limit(Limits{Mem: 1 << 30}))
	files{"cpu.weight": "1", "memory.max": "1073741824"}.want(t, dir)

	if usage := g.Usage(); usage != (Usage{1500 * time.Microsecond, 4096, 1}) || g.Empty() || !reflect.DeepEqual(g.Pids(), []int{11, 12}) {
		t.Errorf("the group has used %+v, and holds %v", usage, g.Pids())
	}
	// No real process may be at risk, should Kill go by the list.
	files{"cgroup.procs": "", "nested/cgroup.procs": ""}.put(t, dir)
	g.Kill()
	files{"cgroup.kill": "1"}.want(t, dir)
}

func TestCapacityIsTheLeastLimitAbove(t *testing.T) {
	v2 := files{"a/cpu.max": "150000 100000\n", "a/b/cpu.max": "max 100000\n", "a/memory.max": "max\n", "a/b/memory.max": "1000\n"}.put(t, t.TempDir())
	v1 := files{"cpu.cfs_quota_us": "50000\n", "cpu.cfs_period_us": "100000\n", "a/cpu.cfs_quota_us": "-1\n", "a/memory.limit_in_bytes": "9223372036854771712\n"}.put(t, t.TempDir())
	for mount, want := range map[string][2]int64{v2: {1500, 1000}, v1: {500, 1 << 30}} {
		if milliCPU, mem := withinLimits([]membership{{mount: mount, dir: mount + "/a/b"}}, 8000, 1<<30); [2]int64{milliCPU, mem} != want {
			t.Errorf("the capacity is %d and %d, want %v", milliCPU, mem, want)
		}
	}
}

func TestLimitsThatAreNotInTheUsualFile(t *testing.T) {
	proc := files{"meminfo": "MemTotal: 1000 kB\nMemAvailable: 500 kB\n"}.put(t, t.TempDir())
	throttled := files{"a/memory.max": "9000\n", "a/memory.high": "5000\n"}.put(t, t.TempDir())
	hidden := files{"memory.limit_in_bytes": "9223372036854771712\n", "memory.stat": "cache 0\nhierarchical_memory_limit 5000\n"}.put(t, t.TempDir())
	for _, own := range []membership{{throttled, throttled + "/a", true, nil}, {hidden, hidden + "/a", false, []string{memory}}} {
		_, capacity := withinLimits([]membership{own}, 8000, 1<<30)
		if gauged := (MemoryGauge{proc, []membership{own}}).Read(); capacity != 5000 || gauged.Total != 5000 {
			t.Errorf("%+v has a capacity of %d, and the gauge reads %+v", own, capacity, gauged)
		}
	}
}

func v1Group(t *testing.T, content files) (*Group, string) {
	g := Layout{{Base: t.TempDir(), Controllers: []string{memory, pids}}}.Tree("tree").group("1")
	return g, content.put(t, g.dirs[0])
}

func TestV1UndoesAnInheritedBanOnOOMKills(t *testing.T) {
	const allowed = "oom_kill_disable 0\nunder_oom 0\noom_kill 0\n"
	for before, after := range map[string]string{allowed: allowed, "oom_kill_disable 1\nunder_oom 0\noom_kill 0\n": "0"} {
		g, dir := v1Group(t, files{"memory.oom_control": before})
		check(t, g.allowOOMKills())
		files{"memory.oom_control": after}.want(t, dir)
	}
}

func TestV1CountsSwapTowardsTheLimit(t *testing.T) {
	g, dir := v1Group(t, files{"memory.usage_in_bytes": "0\n", "memory.max_usage_in_bytes": "536870912\n", peakWithSwap: "1073741824\n"})
	if g.limits.Mem = 1 << 30; !g.HitLimit() {
		t.Error("a task with half of its limit in swap has not hit it")
	}
	if !g.reset() || g.HitLimit() {
		t.Error("the next task does not start afresh")
	}
	if (files{"memory.memsw.usage_in_bytes": "536870912\n"}).put(t, dir); g.reset() {
		t.Error("a group that is still charged for swap is used again")
	}
}
