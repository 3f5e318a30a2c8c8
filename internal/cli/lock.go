package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
)

const (
	fenceVariable = "HEDDLE_FENCE"
	// These are a shell's codes.
	exitCannotRun, exitNotFound = 126, 127
)

// holding is one use of lock or elect.
type holding struct {
	*app
	name, value string
	try         bool
	timeout     *durationpb.Duration
	signals     chan os.Signal
}

func (a *app) lockCommand() *cobra.Command {
	h := &holding{app: a}
	cmd := h.command(&cobra.Command{
		Use:   "lock NAME [flags] -- COMMAND...",
		Short: "Run a command while no other of the job holds the lock",
		Long: `Run a command while no other of the job holds the lock, and exit as it did, or with 125 without the lock.
The command gets the lock's fencing number as $HEDDLE_FENCE, and the signals that this one gets.`,
		Example: "  heddle lock results -- sh -c 'cat part.$HEDDLE_RANK >> all'",
	}, aName)
	cmd.Flags().BoolVar(&h.try, "try", false, "fail at once if the lock is held")
	return cmd
}

func (a *app) electCommand() *cobra.Command {
	return (&holding{app: a}).command(&cobra.Command{
		Use:   "elect NAME VALUE [flags] -- COMMAND...",
		Short: "Run a command once this task is the leader",
		Long: `Run a command once this task is the leader, and exit as it did. When it ends, another candidate takes over.
This is "heddle lock", with a value that "heddle leader" shows to others.`,
		Example: "  heddle elect primary $HEDDLE_NODE:5432 -- ./serve",
	}, aName, "a value")
}

func (h *holding) command(cmd *cobra.Command, wanted ...string) *cobra.Command {
	cmd.Annotations, cmd.Args = map[string]string{passesExitCode: ""}, thenCommand(wanted...)
	timeoutFlag(cmd, &h.timeout, "fail if its turn has not come after this `TIME` (default: no limit)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if h.try && h.timeout != nil {
			return errors.New("--try does not wait, and --timeout does; give only one")
		}
		if h.name = args[0]; len(wanted) > 1 {
			h.value = args[1]
		}
		c, err := client.NewCoordinator()
		if err := cmp.Or(err, checkName(args)); err != nil {
			return err
		}
		defer c.Close()
		// Signals are this command's own to deal with, since no exit may skip the release.
		return h.run(context.WithoutCancel(cmd.Context()), c, args[len(wanted):])
	}
	return cmd
}

func (h *holding) run(ctx context.Context, c *client.Coordinator, command []string) error {
	h.signals = make(chan os.Signal, 8)
	defer signal.Stop(h.signals)
	h.catch(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	var lock *client.Lock
	err := h.untilSignal(ctx, 0, func(ctx context.Context) (err error) {
		lock, err = h.acquire(ctx, c)
		return err
	})
	if lock == nil {
		return err
	}
	if err == nil {
		h.catch(syscall.SIGUSR1, syscall.SIGUSR2)
		err = h.supervise(command, lock.Fence())
	}
	signal.Ignore(syscall.SIGUSR1, syscall.SIGUSR2)
	var failure error
	_ = h.untilSignal(ctx, partingWait, func(ctx context.Context) error { failure = lock.Unlock(ctx); return nil })
	if failure != nil && connect.CodeOf(failure) != connect.CodeAborted {
		h.note("the lock %q may stay held until this task ends: %v", h.name, failure)
	}
	return err
}

// catch leaves alone a signal that is ignored, as under nohup, so that the command inherits that.
func (h *holding) catch(signals ...os.Signal) {
	for _, s := range signals {
		if !signal.Ignored(s) {
			signal.Notify(h.signals, s)
		}
	}
}

// untilSignal runs work, whose context ends so long after a signal. It then returns that signal's exit code.
func (h *holding) untilSignal(ctx context.Context, grace time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	select {
	case err := <-done:
		return err
	case s := <-h.signals:
		defer time.AfterFunc(grace, cancel).Stop()
		<-done
		return exitCode(interrupt{s.(syscall.Signal)}.exitCode())
	}
}

func (h *holding) acquire(ctx context.Context, c *client.Coordinator) (lock *client.Lock, err error) {
	if h.try {
		if lock, err = c.TryLock(ctx, h.name); lock == nil && err == nil {
			err = fmt.Errorf("the lock %q is held; to wait for it, leave out --try", h.name)
		}
		return lock, err
	}
	err = within(ctx, h.timeout, fmt.Sprintf("the lock %q did not come free", h.name), func(ctx context.Context) (err error) {
		lock, err = c.Campaign(ctx, h.name, h.value)
		return err
	})
	return lock, err
}

// supervise runs the command to its end, and returns its exit code.
func (h *holding) supervise(command []string, fence int64) error {
	child := exec.Command(command[0], command[1:]...)
	child.Stdin, child.Stdout, child.Stderr = h.stdin, h.stdout, h.stderr
	child.Env = append(os.Environ(), fmt.Sprint(fenceVariable, "=", fence))
	if errors.Is(child.Err, exec.ErrDot) {
		// The user's PATH says so, and a shell would obey it.
		child.Err = nil
	}
	if err := child.Start(); err != nil {
		h.note("cannot run %s: %v", format.Command(command[:1]), cmp.Or(errors.Unwrap(err), err))
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return exitCode(exitNotFound)
		}
		return exitCode(exitCannotRun)
	}
	done := make(chan error, 1)
	go func() { done <- child.Wait() }()
	for {
		select {
		case s := <-h.signals:
			_ = child.Process.Signal(s)
		case err := <-done:
			exit, failed := errors.AsType[*exec.ExitError](err)
			if !failed {
				return err
			}
			if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
				return exitCode(interrupt{status.Signal()}.exitCode())
			}
			return exitCode(exit.ExitCode())
		}
	}
}

func (a *app) leaderCommand() *cobra.Command {
	var w waitFlags
	cmd := &cobra.Command{
		Use:     "leader NAME",
		Short:   "Print the leader's value, or the rank that holds a lock",
		Example: "  heddle leader primary --wait",
		Args:    exactly(aName),
	}
	w.add(cmd, "there is a leader")
	line := func(l *heddlev1.Lock) string {
		if l == nil {
			return ""
		}
		return cmp.Or(l.Value, format.Int(l.Rank))
	}
	value := func(l *heddlev1.Lock) any {
		if l == nil {
			return nil
		}
		return map[string]any{"name": l.Name, "value": l.Value, "rank": l.Rank, "attempt": l.Attempt, "fence": l.Fence}
	}
	return a.reading(cmd, func(ctx context.Context, c *client.Coordinator, args []string) error {
		return subject[*heddlev1.Lock]{
			get: c.Leader, watch: c.WatchLeader, line: line, value: value, missed: fmt.Sprintf("no task became the leader of %q", args[0]),
			awaited: func(l *heddlev1.Lock) bool { return l != nil },
			print: func(l *heddlev1.Lock) error {
				switch {
				case l == nil:
					return fmt.Errorf("%q has no leader; to wait for one, give --wait", args[0])
				case a.json:
					return a.printJSON(value(l))
				}
				return a.println(format.Printable(line(l)))
			},
		}.show(ctx, a, args[0], w)
	})
}
