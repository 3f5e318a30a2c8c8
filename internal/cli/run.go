package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/format"
)

// partingWait is how long a second interrupt waits for the cancellation to be acknowledged.
const partingWait = time.Second

func (a *app) runCommand() *cobra.Command {
	var local, tag, pty bool
	cmd := &cobra.Command{
		Use:   "run [flags] {[--] COMMAND... | -f FILE}",
		Short: "Run a job, stream its output and exit as it did",
		Long: `Run a job, stream its output and exit as it did, or with 125 if Heddle failed or stopped it.
Standard input goes to the lowest rank. Ctrl-C cancels the job; a second one leaves at once.`,
		Example: `  heddle run -n 4 --gpu 1 -- python train.py
  heddle run --pty --gpu 1 -- bash
  heddle run --local -n 4 --cpu 0.1 --tag -- hostname`,
		Annotations: map[string]string{passesExitCode: ""},
	}
	s := newSubmission(cmd)
	cmd.Flags().BoolVar(&local, "local", false, "run on a throwaway cluster on this machine")
	cmd.Flags().BoolVar(&tag, "tag", false, tagUsage)
	cmd.Flags().BoolVar(&pty, "pty", false, ptyUsage)
	cmd.Flags().AddFlagSet(a.LocalFlags)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if name := firstGiven(a.LocalFlags); name != "" && !local {
			return fmt.Errorf("--%s sets up a node; give it to heddle agent or heddle up, or add --local", name)
		}
		ctx := cmd.Context()
		spec, err := a.buildSpec(ctx, s, args)
		if err != nil {
			return err
		}
		spec.Stdin = s.file != "-" && !spec.External && !isDevNull(a.stdin)
		if pty {
			if err := a.giveTerminal(ctx, spec, s.file, tag); err != nil {
				return err
			}
			defer a.console.close()
		}
		a.interrupts.outliveTerminal()
		// An interrupt cancels the job. The work of seeing it to its end goes on.
		work, endWork := context.WithCancel(context.WithoutCancel(ctx))
		defer endWork()
		cfg, stopCluster, err := a.chooseCluster(work, local, spec)
		if err != nil {
			return err
		}
		defer stopCluster()
		if s.dryRun {
			return a.dryRunOn(ctx, cfg, spec)
		}
		r := &runner{app: a, out: output.NewMerger(a.stdout, a.stderr, tag), cancelled: make(chan struct{})}
		if r.client, err = client.New(cfg, rideThrough(r.out)); err != nil {
			return err
		}
		defer r.client.Close()
		return r.run(ctx, work, &heddlev1.SubmitJobRequest{Spec: spec, Key: s.key})
	}
	return cmd
}

// giveTerminal opens the console for a job that was read from file, if from any.
func (a *app) giveTerminal(ctx context.Context, spec *heddlev1.JobSpec, file string, tag bool) (err error) {
	switch {
	case file == "-":
		return errors.New("--pty needs standard input for typing, and -f - reads the job from it; name a file")
	case tag:
		return errors.New("--tag would hold back the prompts that --pty shows; give only one")
	}
	if a.console, err = a.openConsole(ctx); err == nil {
		spec.Stdin, spec.Terminal = true, a.console.size()
	}
	return err
}

func isPipe(out io.Writer) bool {
	file, _ := out.(*os.File)
	info, err := file.Stat()
	return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
}

func firstGiven(flags *pflag.FlagSet) (name string) {
	if flags != nil {
		flags.VisitAll(func(f *pflag.Flag) {
			if f.Changed {
				name = cmp.Or(name, f.Name)
			}
		})
	}
	return name
}

func (a *app) chooseCluster(ctx context.Context, local bool, spec *heddlev1.JobSpec) (cfg client.Config, stop func(), err error) {
	switch {
	case !local:
		cfg, err = client.LoadConfig(a.configPath)
		return cfg, func() {}, err
	case a.StartLocal == nil:
		return cfg, nil, errors.New("--local needs Linux; this build of heddle has only the client commands")
	case spec.External:
		return cfg, nil, errors.New(`an external master cannot reach the throwaway cluster of --local; start one with "heddle up"`)
	case a.configPath != "":
		return cfg, nil, errors.New("--local starts a cluster of its own, and --config names another; give only one")
	}
	return a.StartLocal(ctx, max(1, int(spec.Nodes)), a.tracer)
}

func (a *app) dryRunOn(ctx context.Context, cfg client.Config, spec *heddlev1.JobSpec) error {
	c, err := client.New(cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	return a.dryRun(ctx, c, spec)
}

// runner sees one job from its submission to its end.
type runner struct {
	*app
	client *client.Client
	out    *output.Merger
	// stopping ends when the job is to be cancelled, with the reason as its cause.
	stopping context.Context
	stop     context.CancelCauseFunc
	// job is set once the submission is acknowledged, and cancelled is closed once the cancellation is.
	job       atomic.Pointer[heddlev1.Job]
	cancelled chan struct{}
}

func (r *runner) run(ctx, work context.Context, request *heddlev1.SubmitJobRequest) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	work, endWork := context.WithCancel(work)
	r.stopping, r.stop = context.WithCancelCause(ctx)
	defer r.stop(nil)
	// This comes first, so that leaving neither cancels the job nor reports an outage.
	defer endWork()
	done := make(chan error, 1)
	go func() { done <- r.attend(work, request) }()
	var signal interrupt
	select {
	case err := <-done:
		return err
	case signal = <-r.interrupts.second:
	}
	select {
	case <-r.cancelled:
	case <-time.After(partingWait):
		if job := r.job.Load(); job != nil {
			r.note(`job %s may still run, because the manager did not answer; stop it with "heddle cancel %[1]s"`, job.Id)
		} else {
			r.note(`the job may have been submitted; look for it with "heddle jobs"`)
		}
	}
	return exitCode(signal.exitCode())
}

func (r *runner) attend(ctx context.Context, request *heddlev1.SubmitJobRequest) error {
	job, err := r.client.Submit(ctx, request)
	if err != nil {
		return err
	}
	r.job.Store(job)
	id := job.Id
	defer context.AfterFunc(r.stopping, func() { r.cancel(ctx, id) })()
	logs, logsCtx := output.Follow(ctx, r.client, r.out, id, hasOneTask(job) || r.console != nil)
	ignoreLogs := context.AfterFunc(logsCtx, func() { r.stop(context.Cause(logsCtx)) })
	defer ignoreLogs()
	input := &feeder{client: r.client, job: id, stdin: r.stdin, limit: maxReplay, live: r.console != nil, fail: r.stop}
	defer input.stop()
	// Tasks that start together leave the screen to their output. A program at the end of a pipe may be drawing that.
	pending := newWaiting(r.stopping, r.client, r.out, func(job *heddlev1.Job) bool {
		return !isPipe(r.stdout) && (job.State == client.StatePending && (job.StartedAt == nil || r.console == nil) || job.Kind == client.KindArray)
	})
	defer pending.stop()
	for update, err := range r.client.Watch(ctx, &heddlev1.WatchJobRequest{Id: id, Outputs: true}) {
		if err != nil {
			return fmt.Errorf("lost track of job %s, which may still run: %w", id, err)
		}
		if update.Job != nil {
			job = update.Job
			pending.update(job)
			r.console.attach(ctx, update.InputAttempt, func(ctx context.Context, size *heddlev1.Terminal) error {
				return r.client.ResizeTerminal(ctx, id, update.InputAttempt, size)
			})
			if request.Spec.Stdin {
				input.feed(ctx, update.InputAttempt)
			}
		}
		logs.Add(update.Outputs...)
	}
	pending.stop()
	ignoreLogs()
	if _, err := logs.Finish(); err != nil {
		r.stop(err)
	}
	return r.conclude(ctx, job)
}

func (r *runner) cancel(ctx context.Context, id string) {
	if ctx.Err() != nil {
		return
	}
	if _, ok := errors.AsType[interrupt](context.Cause(r.stopping)); ok {
		// A note can block behind output that nobody reads, and the cancellation must not.
		go r.out.Note("cancelling job %s; interrupt again to leave without waiting", id)
	}
	if _, err := r.client.Cancel(ctx, id); err == nil {
		close(r.cancelled)
	} else if ctx.Err() == nil {
		r.out.Note("job %s is not cancelled: %s", id, format.Printable(err.Error()))
	}
}

// conclude says what there is to say about an ended job, and returns the command's outcome.
func (r *runner) conclude(ctx context.Context, job *heddlev1.Job) error {
	cause := context.Cause(r.stopping)
	switch {
	case errors.Is(cause, syscall.EPIPE):
		return exitCode(interrupt{syscall.SIGPIPE}.exitCode())
	case cause != nil && !errors.Is(cause, context.Canceled):
		r.out.Note("%s", format.Printable(cause.Error()))
		r.out.Note("%s", format.Outcome(job))
		return exitCode(exitHeddle)
	case job.State != client.StateSucceeded && !r.exitedPlainly(ctx, job):
		r.out.Note("%s", format.Outcome(job))
	}
	return exitAs(job)
}

// exitedPlainly reports whether a job was one program that chose its exit code, which then says it all.
func (r *runner) exitedPlainly(ctx context.Context, job *heddlev1.Job) bool {
	if job.State != client.StateFailed || !hasOneTask(job) {
		return false
	}
	// The answer only saves a line, so it is not worth waiting out an outage.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for task, err := range r.client.Tasks(ctx, &heddlev1.ListTasksRequest{Job: job.Id}) {
		return err == nil && task.Cause == client.CauseExited
	}
	return false
}

// exitAs returns the outcome of a command that exits as an ended job did.
func exitAs(job *heddlev1.Job) error {
	if job.State == client.StateSucceeded {
		return nil
	}
	return exitCode(cmp.Or(job.GetExitCode().GetValue(), exitHeddle))
}

// hasOneTask reports whether a job will never have a second task. A master can always launch one, and a service be scaled.
func hasOneTask(job *heddlev1.Job) bool {
	return format.TaskCount(job) == 1 && (job.Kind != client.KindMaster && job.Kind != client.KindService || client.Ended(job.State))
}
