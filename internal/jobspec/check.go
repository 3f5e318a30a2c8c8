package jobspec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/suggest"
)

// Limits on a specification.
const (
	MaxBytes        = 1 << 20 // with its environment, so that it fits one transaction
	MaxGangGroups   = 64      // they are placed together, where an array's are placed one by one
	MaxArrayGroups  = 10_000
	MaxRetries      = 1000
	MaxDependencies = 1000
	MaxName         = 200
	MaxLabels       = 64
	MaxProgress     = 400 // bytes of the message in a report of progress
	maxLabel        = 128
	maxPath         = 4095
	maxString       = 128<<10 - 1 // what Linux passes as one argument or variable
)

// DefaultGrace is the time from TERM to KILL.
const DefaultGrace = 30 * time.Second

// Check returns the plan for a submitted specification, or says what is wrong with it. It leaves spec as it was.
func Check(spec *heddlev1.JobSpec) (*Plan, error) {
	if size := proto.Size(spec); size > MaxBytes {
		return nil, fmt.Errorf("the job takes %d bytes with its environment, and the limit is %d; put large data in a file", size, MaxBytes)
	}
	if spec.GetExternal() && len(spec.Groups) == 0 {
		spec = proto.CloneOf(spec)
		spec.Groups = []*heddlev1.Group{{}}
	}
	if n := len(spec.GetGroups()); n == 0 || n > MaxArrayGroups {
		return nil, fmt.Errorf("a job needs 1 to %d groups, or to %d if it is an array, and this one has %d", MaxGangGroups, MaxArrayGroups, n)
	}
	array, err := readArray(spec, job.ParseArray)
	if err != nil {
		return nil, fmt.Errorf("array: %w", err)
	}
	spec = proto.CloneOf(spec)
	defaultedGrace, defaultedNotice := spec.Grace == nil, spec.Notice == nil
	counts := func(spec *heddlev1.JobSpec) error { return checkCounts(spec, array.ranks) }
	for _, check := range []func(*heddlev1.JobSpec) error{checkKind, checkGroups, counts, checkTimes, checkPlacement, checkLaunching, checkServing, checkRest, checkBatch, checkNodes} {
		if err := check(spec); err != nil {
			return nil, err
		}
	}
	env := Variables(spec.GetEnv())
	spec.Env = nil
	plan, err := newPlan(spec, env, array)
	if err == nil {
		plan.DefaultedGrace, plan.DefaultedNotice = defaultedGrace, defaultedNotice && spec.Notice != nil
	}
	return plan, err
}

// Variables returns KEY=VALUE for each entry, by key.
func Variables(env map[string]string) []string {
	if len(env) == 0 {
		return nil
	}
	variables := make([]string, 0, len(env))
	for _, key := range slices.Sorted(maps.Keys(env)) {
		variables = append(variables, key+"="+env[key])
	}
	return variables
}

func checkKind(spec *heddlev1.JobSpec) error {
	if spec.Kind == "" && spec.Array != "" {
		spec.Kind = string(job.Array)
	}
	spec.Kind = cmp.Or(spec.Kind, string(job.Gang))
	switch job.Kind(spec.Kind) {
	case job.Gang:
		if spec.Array != "" {
			return errors.New("a gang has no array of ranks; leave out array, or make the kind array")
		}
		if n := len(spec.Groups); n > MaxGangGroups {
			return fmt.Errorf("the gang has %d groups, and the limit is %d; if they need not run together, make the kind array", n, MaxGangGroups)
		}
	case job.Array:
		if spec.Nodes != 0 || spec.Same != "" {
			return errors.New("an array's tasks are placed one by one, so nodes and same do not apply to it")
		}
		if spec.Array != "" && len(spec.Groups) > 1 {
			return errors.New("an array with several groups takes its ranks from their counts; leave out array")
		}
	case job.Service:
		if err := checkService(spec); err != nil {
			return err
		}
	case job.Master:
		return checkMaster(spec)
	default:
		return suggest.Unknown("kind", spec.Kind, []string{string(job.Gang), string(job.Array), string(job.Service), string(job.Master)})
	}
	if spec.External || spec.IdleTimeout != nil || spec.Notice != nil || spec.RetryWindow != nil {
		return errors.New("external, idle_timeout, notice and retry_window apply only to the kind master")
	}
	return nil
}

func checkGroups(spec *heddlev1.JobSpec) error {
	names := make(map[string]bool, len(spec.Groups))
	for i, g := range spec.Groups {
		if g.Name == "" && len(spec.Groups) > 1 {
			return fmt.Errorf("group %d needs a name, as the job has several", i+1)
		}
		g.Name = cmp.Or(g.Name, "main")
		if names[g.Name] {
			return fmt.Errorf("two groups have the name %q", g.Name)
		}
		names[g.Name] = true
		if spec.External && len(Command(g)) == 0 {
			g.Command = []string{externalCommand}
		}
		err := cmp.Or(checkText("the name", g.Name, MaxName), checkCommandIn(spec.Image, g), checkResources(g), checkEnv(g.Env))
		if err != nil && len(spec.Groups) > 1 {
			return fmt.Errorf("group %.40q: %w", g.Name, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func checkCommand(g *heddlev1.Group) error {
	command := Command(g)
	switch {
	case len(g.Command) > 0 && len(g.CommandBytes) > 0:
		return errors.New("give command or command_bytes, not both")
	case len(command) == 0 || len(command[0]) == 0:
		return errors.New("the command names no program")
	}
	for i, arg := range command {
		if err := judgeText(string(arg), maxString); err != nil {
			return fmt.Errorf("argument %d of the command %w", i, err)
		}
	}
	return nil
}

func checkResources(g *heddlev1.Group) error {
	size, err := resource.FromMap(g.Resources)
	if _, given := g.Resources[resource.CPU]; !given {
		size.CPU = resource.Unit
	}
	switch {
	case err != nil:
		return err
	case size.CPU == 0:
		return errors.New("a task needs some cpu; the least is 0.001")
	case size.GPU > resource.Unit && size.GPU%resource.Unit != 0:
		return fmt.Errorf("gpu %s is neither whole devices nor a fraction of one", resource.Format(resource.GPU, size.GPU))
	}
	g.Resources = size.Map()
	return nil
}

func checkCounts(spec *heddlev1.JobSpec, ranks job.Ranks) error {
	if first := spec.Groups[0]; spec.Array != "" {
		if first.Count != 0 && int(first.Count) != ranks.Len() {
			return fmt.Errorf("the array has %d ranks, but the group's count is %d; leave out the count", ranks.Len(), first.Count)
		}
		first.Count = int32(ranks.Len())
	} else if len(spec.Groups) == 1 && first.Count == 0 {
		first.Count = max(spec.Nodes, 1)
	}
	total, limit := 0, job.MaxGangTasks
	switch job.Kind(spec.Kind) {
	case job.Array:
		limit = job.MaxArrayTasks
	case job.Service:
		limit = job.MaxServiceTasks
	}
	for _, g := range spec.Groups {
		if g.Count = cmp.Or(g.Count, 1); g.Count < 0 {
			return fmt.Errorf("the count of group %q is %d; it must be 1 or more", g.Name, g.Count)
		}
		total += int(g.Count)
	}
	switch {
	case total > limit:
		return fmt.Errorf("the %s has %d tasks, and the limit is %d", spec.Kind, total, limit)
	case spec.Nodes < 0 || int(spec.Nodes) > total:
		return fmt.Errorf("%d tasks cannot be spread over %d nodes", total, spec.Nodes)
	}
	return nil
}

// CheckDuration refuses a time that is negative or past the limit. It accepts nil.
func CheckDuration(what string, d *durationpb.Duration) error {
	if d != nil && (d.CheckValid() != nil || d.AsDuration() < 0 || d.AsDuration() > resource.MaxDuration) {
		return fmt.Errorf("%s must be from 0 to %s", what, resource.FormatDuration(resource.MaxDuration))
	}
	return nil
}

func checkTimes(spec *heddlev1.JobSpec) error {
	if spec.Grace == nil {
		spec.Grace = durationpb.New(DefaultGrace)
	}
	err := cmp.Or(CheckDuration("time", spec.Time), CheckDuration("grace", spec.Grace), CheckDuration("the signal's time", spec.Signal.GetBefore()))
	if spec.Time.AsDuration() == 0 {
		spec.Time = nil
	}
	if err != nil || spec.Signal == nil {
		return err
	}
	signal := spec.Signal
	signal.Name = strings.TrimPrefix(strings.ToUpper(signal.Name), "SIG")
	if unix.SignalNum("SIG"+signal.Name) == 0 {
		return suggest.Unknown("signal", signal.Name, []string{"USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "XCPU", "URG"})
	}
	return nil
}

// checkWarning comes once the time limit is settled, which the queue may supply.
func checkWarning(spec *heddlev1.JobSpec) error {
	switch before := spec.Signal.GetBefore().AsDuration(); {
	case spec.Signal == nil:
	case spec.Time == nil:
		return errors.New("signal warns of the time limit, so the job needs a time")
	case before >= spec.Time.AsDuration():
		return fmt.Errorf("a signal %s before a time limit of %s would come before the start",
			resource.FormatDuration(before), resource.FormatDuration(spec.Time.AsDuration()))
	}
	return nil
}

// CheckLabels refuses labels, of a node or required of one, that are too many or malformed.
func CheckLabels(labels map[string]string) error {
	if len(labels) > MaxLabels {
		return fmt.Errorf("there are %d labels, and the limit is %d", len(labels), MaxLabels)
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if key == "" || strings.Contains(key, "=") {
			return fmt.Errorf("a label's key cannot be empty or hold '=', as %.40q does", key)
		}
		if err := cmp.Or(checkText("a label's key", key, maxLabel), checkText("the label "+key, labels[key], maxLabel)); err != nil {
			return err
		}
	}
	return nil
}

func checkPlacement(spec *heddlev1.JobSpec) error {
	spec.GpuBind = cmp.Or(spec.GpuBind, "node")
	if binds := []string{"node", "task"}; !slices.Contains(binds, spec.GpuBind) {
		return suggest.Unknown("gpu_bind", spec.GpuBind, binds)
	}
	if spec.Preemptible && spec.Revocable {
		return errors.New("a job cannot be both preemptible and revocable; revocable alone also uses unreserved capacity")
	}
	if key, _, found := strings.Cut(spec.Same, "="); found {
		return fmt.Errorf("same takes a label's key alone, such as %.40q; require takes a value", key)
	}
	return cmp.Or(checkPromote(spec.Revocable, spec.Promote), CheckLabels(spec.Require), checkText("same", spec.Same, maxLabel), checkText("the queue", spec.Queue, MaxName))
}

func checkPromote(revocable, promote bool) error {
	if promote && !revocable {
		return errors.New("promote makes revocable work guaranteed, so it needs revocable")
	}
	return nil
}

func checkRest(spec *heddlev1.JobSpec) error {
	if spec.Name == "" {
		program := programName(spec)
		spec.Name = strings.ToValidUTF8(program[:min(len(program), MaxName)], "?")
	}
	switch dependencies := len(spec.AfterOk) + len(spec.AfterAny); {
	case spec.Retries < 0 || spec.Retries > MaxRetries:
		return fmt.Errorf("retries is %d; it must be from 0 to %d", spec.Retries, MaxRetries)
	case dependencies > MaxDependencies:
		return fmt.Errorf("the job depends on %d others, and the limit is %d", dependencies, MaxDependencies)
	case spec.Chdir != "" && !path.IsAbs(spec.Chdir):
		return fmt.Errorf("chdir must be an absolute path, and %.80q is not", spec.Chdir)
	}
	return cmp.Or(checkText("the name", spec.Name, MaxName), checkText("chdir", spec.Chdir, maxPath), checkOutput("output", spec.Output), checkEnv(spec.Env))
}

func checkEnv(env map[string]string) error {
	if len(env) == 0 {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(env)) {
		if key == "" || strings.Contains(key, "=") {
			return fmt.Errorf("a variable's name cannot be empty or hold '=', as %.40q does", key)
		}
		if err := judgeText(key+"="+env[key], maxString); err != nil {
			return fmt.Errorf("the variable %.40q %w", key, err)
		}
	}
	return nil
}

func checkText(what, text string, limit int) error {
	if err := judgeText(text, limit); err != nil {
		return fmt.Errorf("%s %w", what, err)
	}
	return nil
}

// judgeText's error lacks its subject, which the caller need only spell out then.
func judgeText(text string, limit int) error {
	if len(text) > limit {
		return fmt.Errorf("has %d bytes, and the limit is %d", len(text), limit)
	}
	if strings.ContainsRune(text, 0) {
		return errors.New("has a NUL byte, which no program can be given")
	}
	return nil
}
