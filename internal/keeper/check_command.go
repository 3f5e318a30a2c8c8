package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/process"
)

const (
	// checkVariable has the attempt's mark. Without cgroups it tells a check's processes from its task's.
	checkVariable = "HEDDLE_CHECK"
	// maxTail is how much of a check's output explains its failure.
	maxTail = 200
)

// commandCheck runs a task's readiness command as the task itself runs.
type commandCheck struct {
	task *task
	plan *plan
	args []string
	env  []string
	// search delivers the outcome of a search for the program that is under way.
	search chan located
}

type located struct {
	path string
	err  error
}

func newCommandCheck(t *task, p *plan) *commandCheck {
	c := &commandCheck{task: t, plan: p, args: slices.Clone(t.program.Readiness.Command)}
	if inArtifacts(t.program, c.args[0]) {
		c.args[0] = within(p.env.get(artifactsVariable), c.args[0])
	}
	c.env = append(p.env.without(append([]string{checkVariable}, pmiVariables...)), checkVariable+"="+t.k.dir.mark(t.id))
	return c
}

func (c *commandCheck) run(ctx context.Context) error {
	path, err := c.locate(ctx)
	var status syscall.WaitStatus
	var output tail
	if err == nil {
		status, err = c.capture(ctx, path, &output)
	}
	switch {
	case err != nil:
		return fmt.Errorf("the readiness check did not run: %w", err)
	case status.Signaled():
		return fmt.Errorf("the readiness check was killed by %s%s", unix.SignalName(status.Signal()), output.quote())
	case status.ExitStatus() != 0:
		return fmt.Errorf("the readiness check exited with %d%s", status.ExitStatus(), output.quote())
	}
	return nil
}

// locate visits the paths that the fork needs. A hung file server holds one goroutine, however many checks time out.
func (c *commandCheck) locate(ctx context.Context) (string, error) {
	if c.plan.container != nil {
		return c.args[0], nil
	}
	if c.search == nil {
		search, p := make(chan located, 1), c.plan
		c.search = search
		go func() {
			var path string
			err := p.account.Do(func() (err error) {
				if err := checkFolder(p.dir); err != nil {
					return fmt.Errorf("cannot enter the folder %q: %w", brief(p.dir), err)
				}
				if path, err = findProgram(c.args[0], p.env.get("PATH"), p.dir); err != nil {
					return adviseShell(err, c.args)
				}
				return nil
			})
			search <- located{path, err}
		}()
	}
	select {
	case found := <-c.search:
		c.search = nil
		return found.path, found.err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// capture runs the command with both of its streams going to output.
func (c *commandCheck) capture(ctx context.Context, path string, output io.Writer) (syscall.WaitStatus, error) {
	read, write, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer read.Close()
	if who := c.plan.account; !who.IsSelf() {
		// Otherwise the command could not open /dev/stdout.
		_ = write.Chown(int(who.UID), int(who.GID))
	}
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(output, read)
	}()
	status, err := c.execute(ctx, path, write)
	write.Close()
	// This only passes if a process has escaped with the pipe.
	_ = read.SetReadDeadline(time.Now().Add(recheck))
	<-copied
	return status, err
}

// execute returns once all of the command's processes are gone. With cgroups it is a guest in the task's.
func (c *commandCheck) execute(ctx context.Context, path string, output *os.File) (status syscall.WaitStatus, err error) {
	t, k := c.task, c.task.k
	command := &process.Command{
		Path: path, Args: c.args, Victim: t.wantedRank().victim,
		Attr: syscall.ProcAttr{
			Dir: c.plan.dir, Env: c.env, Files: []uintptr{0, output.Fd(), output.Fd()},
			Sys: &syscall.SysProcAttr{Setsid: true, Credential: c.plan.account.Credential()},
		},
	}
	var group *isolation.Group
	if t.hosting.group != nil {
		if group, err = t.hosting.group.Guest(); err != nil {
			return 0, fmt.Errorf("cannot make its cgroup: %w", err)
		}
		defer k.releaseGroup(group)
		command.Enter = group.Enter
	}
	child, err := c.start(ctx, command, group)
	if err != nil {
		return 0, err
	}
	if (group == nil || !group.WeighsCPU()) && t.wantedRank().priority != isolation.Normal {
		_, _ = process.SetIdle(child.Pid, true), process.SetSessionIdle(child.Pid, true)
	}
	var all members = cgroupMembers{group}
	if group == nil {
		all = &lineage{task: t, main: child, check: true}
	}
	var end process.Ending
	select {
	case end = <-child.Ended:
		if group != nil || end.Orphans {
			k.killAll(all, nil)
		}
		return end.Status, nil
	case <-ctx.Done():
		k.killAll(all, child.Ended)
		return 0, ctx.Err()
	}
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(data []byte) (int, error) {
	*t = append(*t, data[max(len(data)-maxTail, 0):]...)
	*t = slices.Delete(*t, 0, max(len(*t)-maxTail, 0))
	return len(data), nil
}

// quote returns the text on one line, after a colon, or "" if there is none.
func (t *tail) quote() string {
	words := strings.FieldsFunc(string(*t), func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
	if len(words) == 0 {
		return ""
	}
	return ": " + strings.Join(words, " ")
}

// start starts a readiness command, in the task's container if it has one.
func (c *commandCheck) start(ctx context.Context, command *process.Command, group *isolation.Group) (*process.Child, error) {
	if c.plan.container == nil {
		child, err := c.task.k.reaper.Start(command)
		if err != nil {
			return nil, explainExec(command.Path, err)
		}
		return child, nil
	}
	joining := *c.plan.container
	joining.Join = c.task.hosting.pid
	child, err := c.task.k.startContained(command, c.plan.account, joining, group, ctx.Done())
	if errors.Is(err, errStopped) {
		return nil, ctx.Err()
	}
	return child, err
}
