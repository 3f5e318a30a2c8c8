package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
)

const (
	jobVariable = "HEDDLE_JOB"
	aName       = "a name"
)

// viaTask reports whether to call as the task in which this command runs. --config asks to call as a user.
func (a *app) viaTask() bool {
	return a.configPath == "" && os.Getenv(jobVariable) != "" && os.Getenv(heddlev1.EndpointVariable) != ""
}

type coordinated func(ctx context.Context, c *client.Coordinator, args []string) error

// checkName refuses a first argument, the name or key, that the protocol could not carry.
func checkName(args []string) error {
	if len(args) > 0 && !utf8.ValidString(args[0]) {
		return fmt.Errorf("the name %q is not UTF-8", args[0])
	}
	return nil
}

// inTask makes the body of a command that only a task can give.
func (a *app) inTask(body coordinated) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		c, err := client.NewCoordinator()
		if err := cmp.Or(err, checkName(args)); err != nil {
			return err
		}
		defer c.Close()
		return a.interrupts.unlessRepeated(func() error { return body(cmd.Context(), c, args) })
	}
}

// reading gives a command its body, and the flags with which it also reads from outside the job.
func (a *app) reading(cmd *cobra.Command, body coordinated) *cobra.Command {
	given := cmd.Flags().String("job", "", "read from the job with this `ID` (default: this task's)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		job := cmp.Or(*given, os.Getenv(jobVariable))
		switch {
		case job == "":
			return errors.New("this is not a task, so there is no job to read from; name one with --job ID")
		case checkName(args) != nil:
			return checkName(args)
		case a.viaTask():
			return a.inTask(func(ctx context.Context, c *client.Coordinator, _ []string) error { return body(ctx, c.Of(job), args) })(cmd, args)
		}
		return a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			return body(ctx, c.Coordinator(job), args)
		})(cmd, args)
	}
	return a.withJSON(cmd)
}

// timeoutFlag adds --timeout. The field stays nil without it.
func timeoutFlag(cmd *cobra.Command, field **durationpb.Duration, usage string) {
	timeFlag(cmd, field, "timeout", usage)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *field != nil && (*field).AsDuration() == 0 {
			return errors.New("--timeout: 0 leaves no time to wait; for no limit, leave it out")
		}
		return nil
	}
}

// within runs work under a timeout, which may be nil, and says what had not come about when it ran out.
func within(ctx context.Context, timeout *durationpb.Duration, missed string, work func(context.Context) error) error {
	if timeout == nil {
		return work(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout.AsDuration())
	defer cancel()
	err := work(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s within %s", missed, format.Duration(timeout))
	}
	return err
}

// waitFlags say whether a command shows a state now, once it is there, or at each change.
type waitFlags struct {
	wait, watch bool
	timeout     *durationpb.Duration
}

func (w *waitFlags) add(cmd *cobra.Command, until string) {
	cmd.Flags().BoolVar(&w.wait, "wait", false, "wait until "+until)
	cmd.Flags().BoolVar(&w.watch, "watch", false, "print one line now, and one after each change")
	timeoutFlag(cmd, &w.timeout, "wait, but fail after this `TIME`")
}

// subject is a part of a job's shared state that a command shows.
type subject[State any] struct {
	get     func(context.Context, string) (State, error)
	watch   func(context.Context, string) iter.Seq2[State, error]
	awaited func(State) bool
	// missed says what a wait that timed out did not see.
	missed string
	// line and value spell a state for --watch and for --json. print is for a state that is shown alone.
	line  func(State) string
	value func(State) any
	print func(State) error
}

func (s subject[State]) show(ctx context.Context, a *app, name string, w waitFlags) error {
	waits := w.wait || w.timeout != nil
	switch {
	case w.watch && waits:
		return errors.New("--watch goes on until it is interrupted, and a wait ends; give only one")
	case w.watch:
		return s.follow(ctx, a, name)
	case !waits:
		state, err := s.get(ctx, name)
		if err != nil {
			return err
		}
		return s.print(state)
	}
	return within(ctx, w.timeout, s.missed, func(ctx context.Context) error {
		for state, err := range s.watch(ctx, name) {
			if err != nil {
				return err
			}
			if s.awaited(state) {
				return s.print(state)
			}
		}
		return nil
	})
}

func (s subject[State]) follow(ctx context.Context, a *app, name string) error {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	for state, err := range s.watch(ctx, name) {
		switch {
		case err != nil:
		case a.json:
			err = encoder.Encode(s.value(state))
		default:
			err = a.println(format.Printable(s.line(state)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
