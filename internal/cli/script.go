package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/table"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/hostlist"
	"github.com/heddle-scheduler/heddle/internal/jobfile"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/script"
	"github.com/heddle-scheduler/heddle/internal/slurm"
)

// sbatchFlags leads from what people often give sbatch on its command line to Heddle's flag.
var sbatchFlags = map[string]string{
	"--dependency": "--after-ok or --after-any", "-d": "--after-ok or --after-any", "--partition": "--queue", "-p": "--queue",
	"--job-name": "--name", "-J": "--name", "--ntasks": "-n", "-N": "--nodes", "--cpus-per-task": "--cpu", "-c": "--cpu", "-t": "--time",
	"--gres": "--gpu-per-node", "--constraint": "--require", "--nodelist": "--only-nodes", "-w": "--only-nodes", "--exclude": "--exclude-nodes",
	"--export": "--env", "-a": "--array", "-o": "--output",
}

func (f *jobFlags) addBatch() {
	f.setting("error", "write standard error to the file `PATTERN`, and not to that of --output")
	f.setting("open-mode", "the `MODE` of opening those files: append (the default) or truncate")
	f.setting("mem-per-node", "memory for each of a gang's nodes, a `SIZE` that its tasks there share")
	f.setting("gpu-per-node", "`DEVICES` for each of a gang's nodes")
	f.toggle("exclusive", "claim all the CPUs of the job's nodes, so that no other job is placed there")
	f.setting("only-nodes", "use no other nodes than these `NAMES`, such as n1,gpu[01-04]")
	f.setting("exclude-nodes", "keep off the nodes with these `NAMES`")
	f.toggle("slurm", "run the command once, with Slurm's variables, srun and scontrol, as a script with #SBATCH lines is")
}

func describeBatch(t *table.Table, spec *heddlev1.JobSpec) {
	t.Field("error", spec.ErrorOutput)
	t.Field("open mode", spec.OpenMode)
	t.Field("exclusive", format.Yes(spec.Exclusive))
	t.Field("only nodes", hostlist.Compress(spec.OnlyNodes))
	t.Field("exclude nodes", hostlist.Compress(spec.ExcludeNodes))
	t.Field("slurm", format.Yes(spec.Slurm))
	if len(spec.Script) > 0 {
		t.Field("script", fmt.Sprintf("%d bytes, copied at submission", len(spec.Script)))
	}
}

// buildScript makes a job of, from weakest to strongest, a script's #SBATCH lines, its #HEDDLE lines and the command line.
func (a *app) buildScript(ctx context.Context, s *submission, args []string) (*heddlev1.JobSpec, error) {
	name, batch, err := a.readScript(ctx, s, args)
	if err != nil {
		return nil, err
	}
	own, sbatch, spec := newJobFlags(), &slurm.Options{}, blankSpec()
	own.set.SetOutput(io.Discard)
	var faults []error
	for _, d := range batch.Directives {
		if where := fmt.Sprintf("%s:%d", name, d.Line); d.Kind == script.Sbatch {
			spec.Slurm, faults = true, append(faults, sbatch.Add(where, d.Words))
		} else if err := own.set.Parse(d.Words); err != nil {
			faults = append(faults, fmt.Errorf(`%s: %w; a #HEDDLE line takes the flags that describe a job, which "heddle submit --help" lists`, where, err))
		} else if len(d.Words) > 0 && own.set.NArg() > 0 {
			faults = append(faults, fmt.Errorf("%s: %.60q is not a flag; quote a value with spaces, and start a comment with #", where, own.set.Arg(0)))
		}
	}
	for _, warning := range batch.Warnings {
		a.note("%s", warning)
	}
	if err := cmp.Or(errors.Join(faults...), own.apply(spec)); err != nil {
		return nil, err
	}
	dropOverridden(spec, s.flags.set.Changed)
	if err := s.edit(spec, slices.Concat([]string{filepath.Base(name)}, args[1:])); err != nil {
		return nil, err
	}
	given := func(flag string) bool { return s.flags.set.Changed(flag) || own.set.Changed(flag) }
	// With Slurm's options, those settle this.
	if spec.Script = batch.Content; !spec.Slurm && cmp.Or(spec.Kind, client.KindGang) == client.KindGang && spec.Array == "" && !given("once") {
		spec.Once = true
	}
	return spec, a.finishSpec(spec, sbatch, given)
}

// dropOverridden lets an amount for each task replace the script's for each node, and the reverse.
func dropOverridden(spec *heddlev1.JobSpec, given func(flag string) bool) {
	for _, name := range []string{resource.Mem, resource.GPU} {
		if given(name) || given(name+"-per-node") {
			delete(spec.NodeResources, name)
			delete(spec.Groups[0].Resources, name)
		}
	}
}

func (a *app) readScript(ctx context.Context, s *submission, args []string) (name string, batch *script.Script, err error) {
	advice := fmt.Sprintf(`to run a program that is on the nodes, put "--" before the command: heddle submit [flags] -- %s`, format.Command(args))
	if ext := filepath.Ext(args[0]); ext == ".yaml" || ext == ".yml" {
		return "", nil, fmt.Errorf("a job file needs -f; did you mean: heddle submit -f %s", format.Command(args[:1]))
	} else if s.file != "" {
		return "", nil, fmt.Errorf("a job comes from a script or from -f, not both; %s", advice)
	}
	file, err := a.readStart(ctx, "script", args[0])
	if err == nil {
		batch, err = script.Read(file.name, file.content)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, script.ErrNotText) {
		err = fmt.Errorf("%w; %s", err, advice)
	}
	return file.name, batch, err
}

// applySlurm returns the environment that the job is to inherit.
func (a *app) applySlurm(spec *heddlev1.JobSpec, sbatch *slurm.Options, given func(flag string) bool, environ []string) ([]string, error) {
	environ, err := sbatch.Apply(spec, given, environ)
	for _, warning := range sbatch.Warnings {
		a.note("%s", warning)
	}
	if err != nil {
		return nil, err
	}
	dir, err := jobfile.AbsolutePath("")
	if err != nil {
		return nil, fmt.Errorf("finding the folder for SLURM_SUBMIT_DIR: %w", err)
	}
	host, _ := os.Hostname()
	return append([]string{"SLURM_SUBMIT_DIR=" + dir, "SLURM_SUBMIT_HOST=" + strings.ToValidUTF8(host, "?")}, environ...), nil
}
