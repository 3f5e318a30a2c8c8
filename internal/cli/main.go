package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
	"github.com/heddle-scheduler/heddle/internal/version"
)

// exitHeddle is the code of run and wait when Heddle failed, because the lower codes are the job's.
const exitHeddle = 125

// Options is what only some builds of heddle have.
type Options struct {
	// StartLocal starts a throwaway cluster of that many nodes for "run --local".
	// An interrupt does not end its context, since the job must be stopped first.
	// Its daemons export their spans through the command's tracer, which may be nil.
	StartLocal func(ctx context.Context, nodes int, tracer *telemetry.Tracer) (cfg client.Config, stop func(), err error)
	// LocalFlags are the flags of "run" that set up that cluster's nodes.
	LocalFlags *pflag.FlagSet
	// Commands are the daemons, shown in their own help group.
	Commands []*cobra.Command
	// Tools are the simulators and benchmarks, which need no cluster, shown in their own help group.
	Tools []*cobra.Command
}

// app is one invocation.
type app struct {
	Options
	stdin          *os.File
	stdout, stderr io.Writer
	interrupts     *interrupts
	configPath     string
	json           bool
	// console is set for --pty.
	console *console
	// These are set by startSpan.
	tracer *telemetry.Tracer
	span   *telemetry.Span
}

// exitCode ends a command that has already said all there is to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// Main runs a command and returns its exit code. It prints errors on standard
// error. SIGINT or SIGTERM cancels the command's context.
func Main(args []string, opts Options) int {
	a := &app{Options: opts, stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, interrupts: newInterrupts()}
	defer a.interrupts.listen()()
	return a.execute(args)
}

// Root returns the commands, to be described and not run.
func Root(opts Options) *cobra.Command { return (&app{Options: opts}).rootCommand() }

func (a *app) execute(args []string) (code int) {
	defer func() { a.finishSpan(code) }()
	ctx, stop := a.interrupts.context()
	defer stop()
	root := a.rootCommand()
	if len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		a.addCompletion(root)
	}
	// Cobra takes nil to mean the process's own arguments.
	root.SetArgs(append([]string{}, args...))
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	unknown, isUnknown := errors.AsType[*client.UnknownOutcomeError](err)
	signal, interrupted := errors.AsType[interrupt](context.Cause(ctx))
	if interrupted && !isUnknown && errors.Is(err, context.Canceled) {
		return signal.exitCode()
	}
	a.report(err)
	if isUnknown {
		a.note("repeat the command with --key %s, which returns that job or makes it, and never makes a second", unknown.Key)
	}
	if _, ok := cmd.Annotations[passesExitCode]; ok {
		return exitHeddle
	}
	return 1
}

// passesExitCode marks a command that exits as a job did.
const passesExitCode = "passes-exit-code"

const daemonsGroup, toolsGroup = "Daemons:", "Simulating:"

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "heddle",
		Short: "Heddle runs jobs on a cluster of Linux machines",
		Example: `  heddle run --local -n 4 --cpu 0.1 -- sh -c 'echo rank $HEDDLE_RANK of $HEDDLE_SIZE'
  heddle submit --array 0-99 --mem 2Gi -- ./simulate`,
		Version:          version.String(),
		Args:             exactly(),
		RunE:             func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		PersistentPreRun: a.startSpan,
		SilenceErrors:    true,
		SilenceUsage:     true,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetVersionTemplate("heddle {{.Version}}\n")
	root.SetFlagErrorFunc(explainFlagError)
	root.PersistentFlags().StringVar(&a.configPath, "config", "", "a client's configuration `FILE` (default $HEDDLE_CONFIG, else the one from up or login)")
	addGroup(root, "Jobs:", a.runCommand(), a.submitCommand(), a.jobsCommand(), a.jobCommand(), a.tasksCommand(),
		a.whyCommand(), a.logsCommand(), a.waitCommand(), a.cancelCommand(), a.holdCommand(), a.releaseCommand(),
		a.updateCommand(), a.rerunCommand(), a.execCommand(), a.forwardCommand())
	addGroup(root, "Services and masters:", a.rolloutCommand(), a.rollbackCommand(), a.scaleCommand(), a.restartCommand(), a.resizeCommand())
	addGroup(root, "Inside a task:", a.barrierCommand(), a.kvCommand(), a.lockCommand(), a.electCommand(), a.leaderCommand(),
		a.announceCommand(), a.discoverCommand(), a.rshCommand())
	addGroup(root, "The cluster:", a.uiCommand(), a.nodesCommand(), a.topCommand(), a.queuesCommand(), a.usageCommand(), a.usersCommand(), a.shimsCommand(),
		a.peersCommand(), a.routersCommand(), a.backupCommand(), a.loginCommand(), a.doctorCommand())
	addGroup(root, daemonsGroup, a.Commands...)
	addGroup(root, toolsGroup, a.Tools...)
	root.AddCommand(a.versionCommand())
	addOwnCommands(root)
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	if len(commands) > 0 {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
	}
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

type runFunc = func(*cobra.Command, []string) error

// connected makes the body of a command that calls the cluster.
func (a *app) connected(body func(ctx context.Context, c *client.Client, args []string) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		defer c.Close()
		return a.interrupts.unlessRepeated(func() error { return body(cmd.Context(), c, args) })
	}
}

func (a *app) connect(options ...client.Option) (*client.Client, error) {
	cfg, err := client.LoadConfig(a.configPath)
	if err != nil {
		return nil, err
	}
	return client.New(cfg, options...)
}

// rideThrough makes a client wait out a manager's restart, and say so.
func rideThrough(out *output.Merger) client.Option {
	return client.RideThrough(func(err error) { out.Note("%s; waiting for the manager to come back", format.Printable(err.Error())) })
}

func (a *app) note(text string, args ...any) {
	fmt.Fprintf(a.stderr, "heddle: %s\n", format.Printable(fmt.Sprintf(text, args...)))
}

func (a *app) report(err error) {
	for line := range strings.SplitSeq(err.Error(), "\n") {
		a.note("%s", line)
	}
}

func (a *app) versionCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "version",
		Short:   "Print this program's version",
		Example: "  heddle version",
		Args:    exactly(),
		RunE: func(*cobra.Command, []string) error {
			if a.json {
				return a.printJSON(map[string]string{"version": version.String()})
			}
			return a.println("heddle " + version.String())
		},
	})
}
