package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/jobfile"
)

func (a *app) execCommand() *cobra.Command {
	var rank *int32
	var node string
	var pty bool
	request := &heddlev1.LaunchTaskRequest{Beside: &heddlev1.Host{}}
	cmd := &cobra.Command{
		Use:   "exec ID [flags] -- COMMAND...",
		Short: "Run a command beside a running task, and exit as it did",
		Long: `Run a command beside a running task, and exit as it did, or with 125 if Heddle failed or stopped it.
It has the task's account, folder, variables and limits, and ends with the task.
Ctrl-C stops the command and leaves the job alone. With --pty it has a terminal, and gets Ctrl-C itself.`,
		Example: `  heddle exec 12 -- nvidia-smi
  heddle exec 12 --pty -- bash
  heddle exec 12 --rank 3 -- sh -c 'tail $TMPDIR/*.log'`,
		Annotations: map[string]string{passesExitCode: ""},
		Args:        thenCommand(aJobID),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch onNode := cmd.Flags().Changed("node"); {
			case rank != nil && onNode:
				return errors.New("--rank and --node each choose the task; give only one")
			case rank != nil:
				request.Beside.Task = &heddlev1.Host_Rank{Rank: *rank}
			case onNode:
				request.Beside.Task = &heddlev1.Host_Node{Node: node}
			}
			request.Stdin = pty || !isDevNull(a.stdin)
			if pty {
				if err := a.giveGuestTerminal(cmd.Context(), request); err != nil {
					return err
				}
				defer a.console.close()
			}
			return a.runGuest(cmd.Context(), args[0], request, args[1:])
		},
	}
	numberFlag(cmd, &rank, 0, "rank", "run beside the task with this `RANK` (default: the lowest that runs)")
	cmd.Flags().BoolVar(&pty, "pty", false, ptyUsage)
	cmd.Flags().StringVar(&node, "node", "", "run beside the job's first task on the node with this `NAME`")
	cmd.Flags().Func("env", "set the variable `NAME=VALUE`, on top of the task's (repeatable)", func(text string) error {
		return pair("NAME=VALUE", func(_ *heddlev1.JobSpec, name, value string) error { return jobfile.SetPair(&request.Env, name, value) })(nil, text)
	})
	cmd.Flags().Func("chdir", "run in the folder `DIR` (default: the task's)", func(text string) (err error) {
		request.Chdir, err = jobfile.AbsolutePath(text)
		return err
	})
	return cmd
}

// giveGuestTerminal opens the console. The task's own TERM would describe the terminal from which the job was submitted.
func (a *app) giveGuestTerminal(ctx context.Context, request *heddlev1.LaunchTaskRequest) (err error) {
	if a.console, err = a.openConsole(ctx); err != nil {
		return err
	}
	request.Terminal = a.console.size()
	if _, given := request.Env["TERM"]; given || os.Getenv("TERM") == "" {
		return nil
	}
	return jobfile.SetPair(&request.Env, "TERM", os.Getenv("TERM"))
}

func (a *app) rshCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rsh [SSH OPTIONS] HOST WORDS...",
		Short: "Run a shell command on another of the job's nodes, in place of ssh",
		Long: `Run a shell command on another of the job's nodes, for launchers that expect ssh. HOST is a node's name or address.
The words are joined with spaces and given to sh. Of ssh's options, -n means no input and the rest are ignored.`,
		Example:            "  heddle rsh n2 hostname",
		Annotations:        map[string]string{passesExitCode: ""},
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && (args[0] == "--help" || args[0] == "-h") {
				return cmd.Help()
			}
			host, words, noInput := parseSSH(args)
			switch {
			case len(words) == 0:
				return fmt.Errorf("a host and a command are needed; the usage is: %s", strings.TrimSuffix(cmd.UseLine(), " [flags]"))
			case !a.viaTask():
				return errors.New(`rsh works only inside a task; from outside, use "heddle exec ID --node NAME -- COMMAND..."`)
			case host == "localhost":
				host = cmp.Or(os.Getenv("HEDDLE_NODE"), host)
			}
			request := &heddlev1.LaunchTaskRequest{Beside: &heddlev1.Host{Task: &heddlev1.Host_Node{Node: host}}, Stdin: !noInput && !isDevNull(a.stdin)}
			return a.runGuest(cmd.Context(), os.Getenv(jobVariable), request, []string{"/bin/sh", "-c", strings.Join(words, " ")})
		},
	}
}

// sshValueOptions are the letters of OpenSSH's options that take a value.
const sshValueOptions = "BbcDEeFIiJLlmOoPpQRSWw"

// parseSSH splits ssh's arguments. Options may come both before and just after the host, up to a "--".
func parseSSH(args []string) (host string, words []string, noInput bool) {
	for options := true; len(args) > 0; args = args[1:] {
		switch arg := args[0]; {
		case options && arg == "--":
			options = false
		case options && len(arg) > 1 && arg[0] == '-':
			letters := arg[1:]
			if at := strings.IndexAny(letters, sshValueOptions); at >= 0 {
				if at == len(letters)-1 && len(args) > 1 {
					args = args[1:]
				}
				letters = letters[:at]
			}
			noInput = noInput || strings.Contains(letters, "n")
		case host == "":
			host = arg[strings.LastIndex(arg, "@")+1:]
		default:
			return host, args, noInput
		}
	}
	return host, nil, noInput
}

// visit sees one guest from its launch to its end.
type visit struct {
	*app
	out *output.Merger
	// stopping ends when the guest is to be stopped, with the reason as its cause. stopped is closed once the manager has agreed.
	stopping context.Context
	stop     context.CancelCauseFunc
	stopped  chan struct{}
}

func (a *app) runGuest(ctx context.Context, job string, request *heddlev1.LaunchTaskRequest, command []string) error {
	words := &heddlev1.Group{}
	if err := cmp.Or(jobfile.SetCommand(words, command), ctx.Err()); err != nil {
		return err
	}
	request.Command, request.CommandBytes = words.Command, words.CommandBytes
	v := &visit{app: a, out: output.NewMerger(a.stdout, a.stderr, false), stopped: make(chan struct{})}
	launch := client.LaunchGuest
	if !a.viaTask() || job != os.Getenv(jobVariable) {
		c, err := a.connect(rideThrough(v.out))
		if err != nil {
			return err
		}
		defer c.Close()
		launch = func(ctx context.Context, request *heddlev1.LaunchTaskRequest) (*client.Guest, error) {
			return c.LaunchGuest(ctx, job, request)
		}
	}
	a.interrupts.outliveTerminal()
	v.stopping, v.stop = context.WithCancelCause(ctx)
	defer v.stop(nil)
	// An interrupt stops the guest. The work of seeing it to its end goes on.
	work, endWork := context.WithCancel(context.WithoutCancel(ctx))
	defer endWork()
	done := make(chan error, 1)
	go func() {
		guest, err := launch(work, request)
		if err == nil {
			defer guest.Close()
			err = v.attend(work, guest, request.Stdin)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case signal := <-a.interrupts.second:
		select {
		case <-v.stopped:
		case <-time.After(partingWait):
			a.note("the command may run on until its task ends, because the manager did not answer")
		}
		return exitCode(signal.exitCode())
	}
}

func (v *visit) attend(ctx context.Context, guest *client.Guest, input bool) error {
	defer context.AfterFunc(v.stopping, func() {
		if err := guest.Stop(ctx); err == nil {
			close(v.stopped)
		} else if ctx.Err() == nil {
			v.out.Note("the command is not stopped: %s", format.Printable(err.Error()))
		}
	})()
	v.console.attach(ctx, 1, guest.ResizeTerminal)
	if input {
		go v.feed(ctx, guest)
	}
	lost := v.copyOutput(ctx, guest)
	end, err := guest.Wait(ctx)
	if err != nil {
		return fmt.Errorf("lost track of the command: %w", err)
	}
	cause := context.Cause(v.stopping)
	signal, interrupted := errors.AsType[interrupt](cause)
	itself := end.Cause == client.CauseExited || end.Cause == client.CauseSignalled
	switch {
	case errors.Is(cause, syscall.EPIPE):
		return exitCode(interrupt{syscall.SIGPIPE}.exitCode())
	case interrupted && !itself:
		return exitCode(signal.exitCode())
	case cause != nil && !interrupted:
		return cause
	case !itself || end.ExitCode == nil:
		return errors.New(strings.TrimSuffix(fmt.Sprintf("the command beside rank %d ended with the cause %s: %s", end.Rank, end.Cause, end.Message), ": "))
	case lost != nil && end.ExitCode.Value == 0:
		// Whoever reads the output must not take it for whole.
		return fmt.Errorf("the command succeeded, but some of its output is missing: %w", lost)
	case lost != nil:
		v.out.Note("some of the output is missing: %s", format.Printable(lost.Error()))
	}
	return exitCode(end.ExitCode.Value)
}

// copyOutput returns why it could not read all. If it cannot write, it has the guest stopped.
func (v *visit) copyOutput(ctx context.Context, guest *client.Guest) (lost error) {
	for part, err := range guest.Output(ctx) {
		if err != nil {
			return err
		}
		if part.Truncated {
			lost = errors.New("it overran the node's cap on a log before it was read, or the node's disk was full")
		}
		for _, chunk := range part.Chunks {
			to := v.stdout
			if chunk.Stderr {
				to = v.stderr
			}
			if _, err := to.Write(chunk.Data); err != nil {
				v.stop(fmt.Errorf("writing the output: %w", err))
				return nil
			}
		}
	}
	return lost
}

func (v *visit) feed(ctx context.Context, guest *client.Guest) {
	// A guest has no later attempt, so this feeder keeps nothing.
	input := &replay{ctx: ctx, feeder: &feeder{reads: make(chan inputRead)}}
	go pump(ctx, v.stdin, input.reads)
	if err := feedFailure(ctx, guest.Feed(ctx, input)); err != nil {
		v.stop(err)
	}
}
