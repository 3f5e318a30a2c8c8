package isolation

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// The controllers in use.
const (
	cpu     = "cpu"
	cpuacct = "cpuacct"
	memory  = "memory"
	pids    = "pids"
	// v2 has no such controller. There the name marks the hierarchy that takes BPF filters.
	devices = "devices"
)

// daemonsLeaf is where an agent moves itself under v2, in which a cgroup
// cannot both hold processes and give controllers to its children.
const daemonsLeaf = "heddle-daemons"

// ErrNotDelegated is the advice for a machine that has cgroups v2, and a process that has none to itself.
var ErrNotDelegated = errors.New("start the agent alone in a delegated cgroup, as `systemd-run [--user] --scope -p Delegate=yes heddle ...` does")

// Hierarchy is a place in one mounted tree of cgroups.
type Hierarchy struct {
	// Base is the cgroup beneath which trees are made.
	Base string
	// Home is a cgroup outside those trees that can hold a process.
	Home        string
	Unified     bool
	Controllers []string
}

func (h Hierarchy) has(controller string) bool { return slices.Contains(h.Controllers, controller) }

// Layout is the hierarchies in which tasks are confined. An empty one means no isolation.
type Layout []Hierarchy

// find returns the index of the hierarchy that has a controller, or -1.
func (l Layout) find(controller string) int {
	return slices.IndexFunc(l, func(h Hierarchy) bool { return h.has(controller) })
}

func (l Layout) unified() int {
	return slices.IndexFunc(l, func(h Hierarchy) bool { return h.Unified })
}

// Kind returns "cgroup-v2", "cgroup-v1" or "none".
func (l Layout) Kind() string {
	switch i := l.find(memory); {
	case i < 0:
		return "none"
	case l[i].Unified:
		return "cgroup-v2"
	}
	return "cgroup-v1"
}

// WeighsCPU reports whether CPU weights apply. systemd often delegates only memory and pids to users.
func (l Layout) WeighsCPU() bool { return l.find(cpu) >= 0 }

// membership is this process's cgroup in one mounted hierarchy.
type membership struct {
	mount, dir  string
	unified     bool
	controllers []string
}

func ownMemberships() ([]membership, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	groups, err := self.Cgroups()
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	return locate(groups, mounts), err
}

// locate finds each cgroup's folder. In a container a mount may show only a part of its hierarchy.
func locate(groups []procfs.Cgroup, mounts []*mountinfo.Info) []membership {
	var found []membership
	for _, group := range groups {
		unified := group.HierarchyID == 0
		// A later mount hides an earlier one at the same place.
		for _, mount := range slices.Backward(mounts) {
			if unified != (mount.FSType == "cgroup2") {
				continue
			}
			if !unified && (len(group.Controllers) == 0 || !slices.Contains(strings.Split(mount.VFSOptions, ","), group.Controllers[0])) {
				continue
			}
			below, ok := strings.CutPrefix(group.Path+"/", strings.TrimSuffix(mount.Root, "/")+"/")
			if ok && !strings.HasPrefix(below, "../") {
				found = append(found, membership{mount.Mountpoint, filepath.Join(mount.Mountpoint, below), unified, group.Controllers})
				break
			}
		}
	}
	return found
}

// detecting keeps the agents of one process from moving it at the same time.
var detecting sync.Mutex

// Detect finds where this process can make cgroups, or says why it cannot.
// Under v2 it may move the process into a new cgroup beneath its own.
func Detect() (Layout, error) {
	detecting.Lock()
	defer detecting.Unlock()
	layout, err := Inspect()
	if err == nil && layout.Kind() == "cgroup-v2" {
		err = layout[0].delegate()
	}
	if err != nil {
		return nil, err
	}
	return layout, nil
}

// Here returns the same hierarchies and controllers at this process's own cgroups, and readies those as Detect does.
func (l Layout) Here() (Layout, error) {
	own, err := ownMemberships()
	if err != nil {
		return nil, fmt.Errorf("finding this process's cgroups: %w", err)
	}
	here := slices.Clone(l)
	for i, h := range l {
		at := slices.IndexFunc(own, func(m membership) bool {
			return m.unified == h.Unified && (m.unified || slices.Equal(m.controllers, h.Controllers))
		})
		if at < 0 {
			return nil, fmt.Errorf("the hierarchy of %s is not mounted for this process", h.Base)
		}
		if here[i].Base, here[i].Home = own[at].dir, own[at].dir; h.Unified && h.has(memory) {
			here[i].Home = filepath.Join(own[at].dir, daemonsLeaf)
			if err := here[i].delegate(); err != nil {
				return nil, err
			}
		}
	}
	return here, nil
}

// Inspect is Detect for a process that will make no cgroups. It changes nothing.
func Inspect() (Layout, error) {
	own, err := ownMemberships()
	if err != nil {
		return nil, fmt.Errorf("finding this process's cgroups: %w", err)
	}
	return choose(own, canCloneIntoCgroup())
}

func choose(own []membership, cloneInto bool) (Layout, error) {
	var v1, v2 Layout
	for _, m := range own {
		h := Hierarchy{Base: m.dir, Home: m.dir, Unified: m.unified, Controllers: m.controllers}
		if m.unified {
			v2 = Layout{h}
		} else if h.has(cpu) || h.has(cpuacct) || h.has(memory) || h.has(pids) {
			v1 = append(v1, h)
		}
	}
	if v1.find(memory) < 0 {
		if v2 == nil {
			return nil, errors.New("no cgroup file system with a memory controller is mounted")
		}
		if !cloneInto {
			return nil, errors.New("cgroups v2 need the clone3 system call of Linux 5.7, which is missing or filtered here")
		}
		return chooseUnified(own[slices.IndexFunc(own, func(m membership) bool { return m.unified })])
	}
	if v1.find(pids) < 0 {
		return nil, errors.New("the pids controller of cgroups v1 is not mounted")
	}
	// A v2 mount without controllers still kills without a race, and counts CPU time in place of cpuacct.
	if v2 != nil && cloneInto && writable(v2[0].Base) == nil {
		v1 = append(slices.DeleteFunc(v1, func(h Hierarchy) bool { return slices.Equal(h.Controllers, []string{cpuacct}) }), v2[0])
	}
	for _, h := range v1 {
		if err := writable(h.Base); err != nil {
			return nil, fmt.Errorf("%w; run the agent as root", err)
		}
	}
	return v1, nil
}

func writable(dir string) error {
	for _, path := range []string{dir, dir + "/cgroup.procs"} {
		if err := unix.Access(path, unix.W_OK); err != nil {
			return fmt.Errorf("cannot write to the cgroup %s: %w", dir, err)
		}
	}
	return nil
}

func chooseUnified(own membership) (Layout, error) {
	h := Hierarchy{Base: own.dir, Home: own.dir, Unified: true}
	if filepath.Base(own.dir) == daemonsLeaf {
		h.Base = filepath.Dir(own.dir)
	}
	if all := readWords(own.mount, "cgroup.controllers"); all != nil && !slices.Contains(all, memory) {
		return nil, fmt.Errorf("%s has no memory controller; add cgroup_enable=memory to the kernel's command line, or give it to this container", own.mount)
	}
	if err := writable(h.Base); err != nil {
		return nil, fmt.Errorf("%w; %w", err, ErrNotDelegated)
	}
	available := readWords(h.Base, "cgroup.controllers")
	for _, controller := range []string{cpu, memory, pids} {
		if slices.Contains(available, controller) {
			h.Controllers = append(h.Controllers, controller)
		} else if controller != cpu {
			return nil, fmt.Errorf("the cgroup %s lacks the %s controller; %w", h.Base, controller, ErrNotDelegated)
		}
	}
	// Only the machine's root cgroup has no type, and only it is exempt from the rule.
	if readWords(h.Base, "cgroup.type") != nil {
		if others := otherPids(h.Base); len(others) > 0 {
			return nil, fmt.Errorf("the cgroup %s also holds process %d; %w", h.Base, others[0], ErrNotDelegated)
		}
		h.Home = filepath.Join(h.Base, daemonsLeaf)
	}
	return Layout{h}, nil
}

// delegate readies this process's v2 cgroup to give controllers to its children.
func (h Hierarchy) delegate() (err error) {
	if h.Home != h.Base {
		err = moveSelf(h.Home)
	}
	if err == nil {
		err = h.enable(h.Base)
	}
	if err != nil {
		return fmt.Errorf("%w; %w", err, ErrNotDelegated)
	}
	return nil
}

// enable gives the hierarchy's controllers to the children of dir. Under v1 they have them already.
func (h Hierarchy) enable(dir string) error {
	controllers := slices.DeleteFunc(slices.Clone(h.Controllers), func(name string) bool { return name == devices })
	if !h.Unified || len(controllers) == 0 {
		return nil
	}
	return write(dir, "cgroup.subtree_control", "+"+strings.Join(controllers, " +"))
}

// moveSelf moves this whole process into a cgroup, which it makes if need be.
func moveSelf(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil && !os.IsExist(err) {
		return err
	}
	return write(dir, "cgroup.procs", "0")
}

// canCloneIntoCgroup asks for a child in an impossible cgroup. A kernel that
// knows the field calls it invalid; an older one, or a filter, says something else.
func canCloneIntoCgroup() bool {
	args := [11]uint64{0: unix.CLONE_INTO_CGROUP, 10: math.MaxUint64}
	_, _, errno := unix.RawSyscall(unix.SYS_CLONE3, uintptr(unsafe.Pointer(&args)), unsafe.Sizeof(args), 0)
	return errno == unix.EINVAL
}
