//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/isolation"
)

// hall is a cluster of machines on one switch. Its namespaces belong to the test's thread, so
// only the test's own goroutine may start a process or touch a disk, and nothing dials from here.
type hall struct {
	*cluster
	// network has the switch, and is where commands run.
	network  *os.File
	machines []*machine
	// keeperNames has every keeper that was ever seen, for the search for their cgroups.
	keeperNames map[string]bool
}

// machine is a daemon with a network namespace and a small disk of its own, which is restarted when it ends.
type machine struct {
	*daemonProcess
	h       *hall
	name    string
	network *os.File
	// off keeps the daemon from being restarted.
	off     bool
	started time.Time
	// full says that the disk is, and wasFull that it has been since the daemon started.
	full, wasFull bool
	gaveUp        int
}

// privateMounts gives the test's thread mounts of its own, so that none outlasts a test that is killed.
func privateMounts(t *testing.T) {
	require(t, os.Geteuid() == 0, "root")
	leaveTheNetwork(t)
	require(t, unix.Unshare(unix.CLONE_NEWNS) == nil, "the right to make a mount namespace")
	check(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	// Keepers put their tasks' tokens here, where the test can see whether any are left.
	check(unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755,size=16m"))
}

// mountDisk puts a disk of that size at a folder, after privateMounts.
func (c *cluster) mountDisk(folder, size string) {
	check(os.Mkdir(c.path(folder), 0o700))
	check(unix.Mount("tmpfs", c.path(folder), "tmpfs", 0, "mode=700,nr_inodes=2000,size="+size))
	c.Cleanup(func() { check(unix.Unmount(c.path(folder), unix.MNT_DETACH)) })
}

// fillDisk takes every free block of the disk at a folder, and perhaps every inode. It returns what frees them.
func (c *cluster) fillDisk(folder string, inodes bool) (free func()) {
	ballast := c.path(folder + "/ballast")
	check(os.Mkdir(ballast, 0o700))
	file := must(os.Create(ballast + "/blocks"))
	defer file.Close()
	var err error
	for zeros := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(zeros)
	}
	for i := 0; inodes && (i == 0 || err == nil); i++ {
		err = os.WriteFile(fmt.Sprint(ballast, "/", i), nil, 0o600)
	}
	if !errors.Is(err, unix.ENOSPC) {
		c.Fatalf("filling %s: %v", folder, err)
	}
	return func() { check(os.RemoveAll(ballast)) }
}

func newHall(t *testing.T) *hall {
	privateMounts(t)
	h := &hall{cluster: newFolder(t), network: threadsNetwork(t), keeperNames: map[string]bool{}}
	h.env = append(h.env, "HEDDLE_CONFIG="+h.path("manager/admin.yaml"))
	h.ip("link add switch type bridge", "address add 203.0.113.100/24 dev switch", "link set switch address 02:00:00:00:00:64 up")
	return h
}

func threadsNetwork(t *testing.T) *os.File {
	file := must(os.Open("/proc/thread-self/ns/net"))
	t.Cleanup(func() { file.Close() })
	return file
}

func enter(network *os.File) { check(unix.Setns(int(network.Fd()), unix.CLONE_NEWNET)) }

func (h *hall) ip(commands ...string) {
	h.Helper()
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	out, err := ip.CombinedOutput()
	require(h.T, err == nil, fmt.Sprintf("ip with bridges: %q: %v %s", commands, err, out))
}

// addMachine starts a daemon whose folder, and whose port on the switch, have that name.
func (h *hall) addMachine(name, disk string, args ...string) *machine {
	h.mountDisk(name, disk)
	check(unix.Unshare(unix.CLONE_NEWNET))
	m := &machine{h: h, name: name, network: threadsNetwork(h.T), started: time.Now()}
	h.machines = append(h.machines, m)
	h.ip(fmt.Sprintf("link add eth0 type veth peer name %s netns /proc/%d/fd/%d", name, os.Getpid(), h.network.Fd()),
		fmt.Sprintf("address add 203.0.113.%d/24 dev eth0", len(h.machines)), "link set lo up", "link set eth0 up")
	m.daemonProcess = h.daemon(name, append(args, "--dir", name)...)
	h.Cleanup(m.scrap)
	enter(h.network)
	m.plug()
	return m
}

// plug connects the machine. The manager's port is isolated, which cuts it off only from others that are.
func (m *machine) plug() {
	m.h.ip("link set " + m.name + " master switch up")
	if m.args[0] == "manager" {
		m.isolate("on")
	}
}

// unplug drops the machine's packets, and tells neither side.
func (m *machine) unplug() { m.h.ip("link set " + m.name + " nomaster") }

func (m *machine) isolate(how string) {
	m.h.ip("link set " + m.name + " type bridge_slave isolated " + how)
}

func (d *daemonProcess) ended() bool {
	return must(must(procfs.NewProc(d.cmd.Process.Pid)).Stat()).State == "Z"
}

// supervise does what a service manager would. Only a full disk is a reason for a daemon to end by itself.
func (m *machine) supervise() {
	keepers, _ := os.ReadDir(m.h.path(m.name + "/keepers"))
	for _, k := range keepers {
		m.h.keeperNames[k.Name()] = true
	}
	if m.cmd != nil && m.ended() {
		m.kill()
		if m.gaveUp++; !m.wasFull {
			m.h.Errorf("the daemon of %s ended by itself", m.name)
		}
	}
	if m.cmd == nil && !m.off && time.Since(m.started) > 500*time.Millisecond {
		m.started, m.wasFull = time.Now(), m.full
		enter(m.network)
		m.start()
		enter(m.h.network)
	}
}

// keeperProcesses leaves out a keeper's child that has yet to run its own program.
func (m *machine) keeperProcesses() (found []*os.Process) {
	all := m.h.keepers(m.name)
	for _, p := range all {
		stat, err := p.Stat()
		if err == nil && !slices.ContainsFunc(all, func(parent procfs.Proc) bool { return parent.PID == stat.PPID }) {
			found = append(found, must(os.FindProcess(p.PID)))
		}
	}
	return found
}

// signalAll ignores those that have ended meanwhile.
func signalAll(processes []*os.Process, s syscall.Signal) {
	for _, p := range processes {
		_ = p.Signal(s)
	}
}

// scrap leaves nothing of a machine, in whatever state a failure has caught it.
func (m *machine) scrap() {
	m.kill()
	m.h.until("the keepers of "+m.name+" have ended", func() bool {
		keepers := m.keeperProcesses()
		signalAll(keepers, syscall.SIGCONT)
		signalAll(keepers, syscall.SIGTERM)
		return len(keepers) == 0
	})
	if layout, err := isolation.Inspect(); err == nil && m == m.h.machines[0] {
		for name := range m.h.keeperNames {
			m.h.until("a keeper's cgroups are empty", func() bool { return len(must(layout.Tree("heddle-"+name).Sweep())) == 0 })
		}
	}
}
