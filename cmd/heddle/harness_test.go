//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

// patience is far longer than anything takes. It only turns a hang into a failure.
const patience = 90 * time.Second

// program is a copy of the test binary that acts as heddle, so that the race detector also watches the daemons.
var program string

func TestMain(m *testing.M) {
	self := must(os.Executable())
	if strings.HasPrefix(filepath.Base(self), "heddle") && !strings.Contains(filepath.Base(self), ".test") {
		main()
	}
	// Under nohup or in a shell's background these are ignored, which children would inherit. A handler is not inherited.
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	dir := must(os.MkdirTemp("", "heddle-test-"))
	program = filepath.Join(dir, "heddle")
	check(os.Chmod(dir, 0o755))
	check(os.WriteFile(program, must(os.ReadFile(self)), 0o755))
	// A task's own heddle is last on its PATH, where one that is installed here would hide it.
	if _, err := exec.LookPath("heddle"); err == nil {
		check(os.Setenv("PATH", dir+":"+os.Getenv("PATH")))
	}
	code := m.Run()
	check(os.RemoveAll(dir))
	os.Exit(code)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// writeProgram keeps other tests from forking meanwhile: a child that held the file open would make it too busy to run.
func writeProgram(path string, content []byte) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	check(os.WriteFile(path, content, 0o755))
}

// require skips a test on a machine that lacks something, but never in CI.
func require(t *testing.T, have bool, what string) {
	t.Helper()
	if !have && os.Getenv("CI") != "" {
		t.Fatalf("CI needs %s", what)
	} else if !have {
		t.Skipf("needs %s", what)
	}
}

// cluster is real daemons, in a folder that is also the tasks' working folder.
type cluster struct {
	*testing.T
	dir     string
	env     []string
	program string
	manager *daemonProcess
	daemons []*daemonProcess
}

type daemonProcess struct {
	c    *cluster
	args []string
	log  string
	cmd  *exec.Cmd
}

// newFolder returns a cluster with no daemons yet.
func newFolder(t *testing.T) *cluster {
	c := &cluster{T: t, dir: must(os.MkdirTemp("", "heddle-e2e-")), program: program}
	check(os.Chmod(c.dir, 0o777))
	c.env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.dir, "TMPDIR=" + c.dir, "GORACE=atexit_sleep_ms=0"}
	t.Cleanup(c.tearDown)
	return c
}

// newCluster starts a manager, to which the commands then go.
func newCluster(t *testing.T, flags ...string) *cluster {
	c := newFolder(t)
	c.env = append(c.env, "HEDDLE_CONFIG="+c.path("manager/admin.yaml"))
	c.manager = c.daemon("manager", append([]string{"manager", "--dir", "manager", "--listen", "127.0.0.1:0"}, flags...)...)
	c.until("the manager serves", func() bool { return c.try("nodes").code == 0 })
	return c
}

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *cluster) agent(name string, flags ...string) *daemonProcess {
	c.Helper()
	d := c.daemon(name, append([]string{"agent", "--dir", name, "--name", name, "--join-file", "manager/join-token"}, flags...)...)
	c.untilNode(name, "ready")
	return d
}

func (c *cluster) daemon(name string, args ...string) *daemonProcess {
	d := &daemonProcess{c: c, args: args, log: c.path(name + ".log")}
	c.daemons = append(c.daemons, d)
	d.start()
	return d
}

func (d *daemonProcess) start() {
	log := must(os.OpenFile(d.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600))
	defer log.Close()
	d.cmd = d.c.command(context.Background(), d.args...)
	d.cmd.Stdout, d.cmd.Stderr = log, log
	check(d.cmd.Start())
}

func (d *daemonProcess) signal(s syscall.Signal) { check(d.cmd.Process.Signal(s)) }

func (d *daemonProcess) stop(s syscall.Signal) {
	if d.cmd != nil {
		_ = d.cmd.Process.Signal(syscall.SIGCONT)
		_ = d.cmd.Process.Signal(s)
		_ = d.cmd.Wait()
		d.cmd = nil
	}
}

func (d *daemonProcess) kill() { d.stop(syscall.SIGKILL) }

func (d *daemonProcess) crash() {
	d.kill()
	d.start()
}

func (c *cluster) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.program, args...)
	cmd.Dir, cmd.Env = c.dir, c.env
	return cmd
}

type result struct {
	out, err string
	code     int
}

// background starts a command, and returns it with a function that waits for it.
func (c *cluster) background(stdin string, args ...string) (*exec.Cmd, func() result) {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	var out, errs bytes.Buffer
	cmd := c.command(ctx, args...)
	if cmd.Stdout, cmd.Stderr = &out, &errs; stdin != "" {
		cmd.Stdin = strings.NewReader(stdin)
	}
	check(cmd.Start())
	return cmd, func() result {
		defer cancel()
		_ = cmd.Wait()
		return result{out.String(), errs.String(), cmd.ProcessState.ExitCode()}
	}
}

func (c *cluster) try(args ...string) result {
	_, wait := c.background("", args...)
	return wait()
}

// heddle runs a command that must succeed, and returns its output.
func (c *cluster) heddle(args ...string) string {
	c.Helper()
	r := c.try(args...)
	if r.code != 0 {
		c.Fatalf("heddle %q: %+v", args, r)
	}
	return strings.TrimSpace(r.out)
}

// fails runs a command that must exit with that code, and say that.
func (c *cluster) fails(code int, text string, args ...string) {
	c.Helper()
	if r := c.try(args...); r.code != code || !strings.Contains(r.err, text) {
		c.Errorf("heddle %q: %+v; want code %d and %q", args, r, code, text)
	}
}

// submit submits a shell script, after flags given as one string.
func (c *cluster) submit(flags, script string) string {
	c.Helper()
	return c.heddle(slices.Concat([]string{"submit"}, strings.Fields(flags), []string{"--", "sh", "-c", script})...)
}

// hold is shell that waits until the test calls release.
const hold = `until [ -e release ]; do sleep 0.05; done`

func (c *cluster) release() { c.write("release", "") }

func (c *cluster) write(name, text string) { check(os.WriteFile(c.path(name), []byte(text), 0o644)) }

// lines returns a file's lines, sorted.
func (c *cluster) lines(name string) []string {
	data, _ := os.ReadFile(c.path(name))
	return sortedLines(string(data))
}

func sortedLines(text string) []string {
	return slices.Sorted(strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' }))
}

// view is the fields of a job, a task or a node that the tests read from its JSON.
type view struct {
	ID, Name, State, Node, Cause, Reason, Isolation string
	Message                                         string
	ReasonCode                                      string `json:"reason_code"`
	ExitCode                                        *int   `json:"exit_code"`
	Rank, Attempt                                   int
	GPUs                                            []int
	CPUSeconds                                      float64 `json:"cpu_seconds"`
	PeakMem                                         float64 `json:"peak_mem"`
	Counts, Allocated                               map[string]float64
	Attempts                                        []view
}

func decode[T any](c *cluster, args ...string) (value T) {
	if !slices.Contains(args, "--json") {
		args = append(args, "--json")
	}
	if r := c.try(args...); r.code == 0 {
		check(json.Unmarshal([]byte(r.out), &value))
	}
	return value
}

func (c *cluster) job(id string) view     { return decode[view](c, "job", id) }
func (c *cluster) tasks(id string) []view { return decode[[]view](c, "tasks", id) }

func (c *cluster) node(name string) view {
	for _, n := range decode[[]view](c, "nodes") {
		if n.Name == name {
			return n
		}
	}
	return view{}
}

func (c *cluster) until(what string, condition func() bool) {
	c.Helper()
	// Most conditions start a process, so a long wait must not ask all the time.
	for began := time.Now(); !condition(); time.Sleep(min(10*time.Millisecond+time.Since(began)/5, 250*time.Millisecond)) {
		if time.Since(began) > patience {
			c.Fatalf("it never came about that %s", what)
		}
	}
}

func (c *cluster) untilNode(name, state string) {
	c.Helper()
	c.until(name+" is "+state, func() bool { return c.node(name).State == state })
}

func (c *cluster) untilLines(name string, n int) {
	c.Helper()
	c.until(fmt.Sprint(name, " has lines: ", n), func() bool { return len(c.lines(name)) >= n })
}

// keepers returns the keepers that this cluster's agents under a folder have started.
func (c *cluster) keepers(folder string) []procfs.Proc {
	return slices.DeleteFunc(must(procfs.AllProcs()), func(p procfs.Proc) bool {
		args, _ := p.CmdLine()
		return len(args) != 3 || args[1] != "keeper" || !strings.HasPrefix(args[2], c.path(folder)+"/")
	})
}

// taskProcesses returns the live processes of this cluster's tasks.
func (c *cluster) taskProcesses() []procfs.Proc {
	return slices.DeleteFunc(must(procfs.AllProcs()), func(p procfs.Proc) bool {
		env, _ := p.Environ()
		return !slices.Contains(env, "TMPDIR="+c.dir) || !slices.ContainsFunc(env, func(v string) bool { return strings.HasPrefix(v, "HEDDLE_JOB=") })
	})
}

// tearDown stops the daemons, and fails a test that leaves a task or a keeper behind.
func (c *cluster) tearDown() {
	for _, p := range c.taskProcesses() {
		c.Errorf("the process %d of a task is left", p.PID)
		_ = syscall.Kill(p.PID, syscall.SIGKILL)
	}
	for _, d := range slices.Backward(c.daemons) {
		d.stop(syscall.SIGTERM)
	}
	for _, d := range c.daemons {
		if log := string(must(os.ReadFile(d.log))); c.Failed() || strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic") {
			c.Errorf("%s:\n%s", filepath.Base(d.log), log)
		}
	}
	c.until("the keepers have left", func() bool { return len(c.keepers("")) == 0 })
	check(os.RemoveAll(c.dir))
}
