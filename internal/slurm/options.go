package slurm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/internal/suggest"
)

// arity says whether an option takes a value. An optional one must be joined to it.
type arity int

const (
	none arity = iota
	required
	optional
)

type treatment int

const (
	honoured treatment = iota
	// silent options ask for what happens anyway, and ignored ones get a warning.
	silent
	ignored
	refused
)

type option struct {
	name      string
	arity     arity
	treatment treatment
	// note says why it is ignored, or what to do about its refusal.
	note string
}

// table holds a command's options, under "--name" and "-n".
type table map[string]*option

// add takes words like "n,ntasks=" for a required value and "exclusive?" for an optional one.
func (t table) add(how treatment, note, words string) table {
	for word := range strings.FieldsSeq(words) {
		o := &option{treatment: how, note: note, arity: map[byte]arity{'=': required, '?': optional}[word[len(word)-1]]}
		o.name = strings.TrimRight(word, "=?")
		if letter, name, ok := strings.Cut(o.name, ","); ok {
			o.name, t["-"+letter] = name, o
		}
		t["--"+o.name] = o
	}
	return t
}

const (
	noEffect     = "it changes nothing here"
	noEquivalent = "Heddle has nothing like it, so remove it"
)

func shared() table {
	return table{}.
		add(honoured, "", `J,job-name= N,nodes= n,ntasks= ntasks-per-node= tasks-per-node= c,cpus-per-task= w,nodelist= x,exclude= D,chdir=
			o,output= e,error= open-mode= export= gres= G,gpus= gpus-per-node= gpus-per-task= t,time= exclusive?`).
		add(silent, "", `Q,quiet v,verbose`).
		add(ignored, "Heddle sends no mail", `mail-type= mail-user=`).
		add(ignored, "use is charged to the user and the queue", `A,account= wckey= q,qos=`).
		add(ignored, "tasks are not bound to cores", `hint= mem-bind= threads-per-core= ntasks-per-core= ntasks-per-socket= sockets-per-node=
			cores-per-socket= B,extra-node-info= gres-flags= cpu-freq= gpu-freq=`).
		add(ignored, noEffect, `comment= acctg-freq= profile= network= prefer= switches= contiguous time-min= use-min-nodes delay-boot= power=
			mcs-label= s,oversubscribe extra= stepmgr resv-ports? consolidate-segments spread-segments`).
		add(refused, noEquivalent, `bb= bbf= cluster-constraint= M,clusters= container= S,core-spec= thread-spec= deadline= gid= uid= k,no-kill?
			propagate? reboot reservation= tmp= spread-job gpu-bind= gpus-per-socket= ntasks-per-gpu= h,help usage V,version
			container-id= runtime= mem-update= oom-kill-step? resources= segment= tres-bind=`).
		add(refused, "use --cpus-per-task and --gpus-per-task", `tres-per-task=`).
		add(refused, "name the nodes with --nodelist", `F,nodefile=`).
		add(refused, "use --cpus-per-task", `mincpus=`)
}

var sbatchTable = shared().
	add(honoured, "", `p,partition= mem= mem-per-cpu= mem-per-gpu= cpus-per-gpu= a,array= d,dependency= C,constraint= signal= requeue? no-requeue`).
	add(silent, "", `parsable ignore-pbs wait-all-nodes=`).
	add(ignored, "use #HEDDLE --priority", `nice? priority=`).
	add(ignored, "a job whose dependency has failed is always cancelled", `kill-on-invalid-dep=`).
	add(refused, noEquivalent, `batch= b,begin= export-file= get-user-env?`).
	add(refused, "give it to srun", `m,distribution= O,overcommit`).
	add(refused, `use "heddle hold ID"`, `H,hold`).
	add(refused, `use "heddle wait ID"`, `W,wait`).
	add(refused, "use --dry-run", `test-only`).
	add(refused, "redirect the input in the script", `i,input=`).
	add(refused, "use #HEDDLE --resource NAME=N", `L,licenses=`).
	add(refused, "put the command in the script", `wrap=`)

var srunTable = shared().
	add(honoured, "", `l,label K,kill-on-bad-exit? m,distribution= O,overcommit overlap r,relative= i,input= mpi= jobid= Q,quiet exact`).
	add(silent, "", `u,unbuffered X,disable-status quit-on-interrupt cpu-bind= cpu_bind= hint= mem-bind= threads-per-core= T,threads= msg-timeout=
		slurmd-debug= mem= mem-per-cpu= mem-per-gpu= p,partition= A,account= q,qos= treewidth= parsable`).
	add(ignored, "a step waits for all of its tasks; -K stops it at the first failure", `W,wait=`).
	add(ignored, noEffect, `compress? nice? priority= cpus-per-gpu=`).
	add(refused, noEquivalent, `accel-bind= bcast? bcast-exclude= b,begin= C,constraint= d,dependency= epilog= prolog= task-epilog= task-prolog= het-group=
		H,hold I,immediate? L,licenses= multi-prog Z,no-allocate E,preserve-env pty? send-libs? signal= test-only x11? async external-launcher
		ignore-signals= wait-for-children`)

// srunVariables stand for options that srun was not given. Of two for one option, the first holds.
var srunVariables = [][2]string{
	{"SRUN_EXPORT_ENV", "export"}, {"SLURM_EXPORT_ENV", "export"}, {"SRUN_OUTPUT", "output"}, {"SRUN_ERROR", "error"}, {"SRUN_INPUT", "input"},
	{"SLURM_OPEN_MODE", "open-mode"}, {"SLURM_LABELIO", "label"}, {"SLURM_WORKING_DIR", "chdir"}, {"SLURM_REMOTE_CWD", "chdir"},
	{"SLURM_DISTRIBUTION", "distribution"}, {"SLURM_OVERCOMMIT", "overcommit"}, {"SLURM_OVERLAP", "overlap"}, {"SLURM_EXACT", "exact"},
	{"SLURM_KILL_BAD_EXIT", "kill-on-bad-exit"}, {"SLURM_MPI_TYPE", "mpi"}, {"SLURM_TIMELIMIT", "time"},
	{"SLURM_STEP_GRES", "gres"}, {"SLURM_GRES", "gres"},
}

// inherit adds the srunVariables. One for an option with no value counts if it is "yes" or a number above 0.
func (o *Options) inherit(get func(string) string) {
	for _, pair := range srunVariables {
		text, opt := get(pair[0]), srunTable["--"+pair[1]]
		if on := opt.arity != none || number(text) > 0 || strings.EqualFold(text, "yes"); on && text != "" && !o.has(opt.name) {
			o.put(opt, value{text, pair[0] + ": "})
		}
	}
}

// find takes any start of a long name that only one option has, as getopt does.
func (t table) find(flag string) (*option, error) {
	if o := t[flag]; o != nil {
		return o, nil
	}
	known := slices.Sorted(maps.Keys(t))
	alike := slices.DeleteFunc(slices.Clone(known), func(name string) bool { return !strings.HasPrefix(name, flag) })
	switch closest := suggest.Closest(flag, known); {
	case len(alike) == 1:
		return t[alike[0]], nil
	case len(alike) > 1:
		return nil, fmt.Errorf("%s could be %s or %s; write it in full", flag, alike[0], alike[1])
	case closest != "" && len(flag) > 2:
		return nil, fmt.Errorf("unknown option %.60s; did you mean %s?", flag, closest)
	}
	return nil, fmt.Errorf("unknown option %.60s", flag)
}

// Options is what sbatch or srun was given. The last of a name holds. The zero value has none.
type Options struct {
	values map[string]value
	// Warnings name what is left without effect.
	Warnings []string
}

type value struct{ text, where string }

// Add reads the words of one #SBATCH line. Messages about them start with where.
func (o *Options) Add(where string, words []string) error {
	rest, err := o.parse(sbatchTable, where+": ", words)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", where, err)
	case len(rest) > 0 && (rest[0] == "hetjob" || rest[0] == "packjob"):
		return fmt.Errorf("%s: %s is not supported; a job file can have groups of different sizes", where, rest[0])
	case len(rest) > 0:
		return fmt.Errorf("%s: %.60q is not an option; quote a value with spaces, put none around =, and start a comment with #", where, rest[0])
	}
	return nil
}

// parse returns the words from the first that is no option.
func (o *Options) parse(t table, where string, words []string) (rest []string, err error) {
	for len(words) > 0 && len(words[0]) > 1 && words[0][0] == '-' {
		word := words[0]
		if words = words[1:]; word == "--" {
			break
		}
		flag, text, joined := strings.Cut(word, "=")
		long := word[1] == '-'
		if !long {
			flag, text, joined = word[:2], word[2:], len(word) > 2
		}
		opt, err := t.find(flag)
		switch {
		case err != nil:
			return nil, err
		case opt.treatment == refused:
			return nil, fmt.Errorf("--%s is not supported: %s", opt.name, opt.note)
		case opt.arity == none && joined && long:
			return nil, fmt.Errorf("--%s takes no value, and has %.40q", opt.name, text)
		case opt.arity == none && joined:
			words, text = append([]string{"-" + text}, words...), ""
		case opt.arity == required && !joined && len(words) == 0:
			return nil, fmt.Errorf("--%s needs a value", opt.name)
		case opt.arity == required && !joined:
			text, words = words[0], words[1:]
		}
		o.put(opt, value{text, where})
	}
	return words, nil
}

func (o *Options) put(opt *option, v value) {
	if o.values == nil {
		o.values = map[string]value{}
	}
	switch name := opt.name; {
	case opt.treatment == ignored:
		o.Warnings = append(o.Warnings, fmt.Sprintf("%s--%s is ignored: %s", v.where, name, opt.note))
	case name == "requeue":
		delete(o.values, "no-requeue")
		o.values[name] = v
	case name == "tasks-per-node":
		o.values["ntasks-per-node"] = v
	case opt.treatment == honoured:
		o.values[name] = v
	}
}

func (o *Options) has(name string) bool {
	_, ok := o.values[name]
	return ok
}

func (o *Options) text(name string) string { return o.values[name].text }

// reader keeps the first fault among the options that it reads.
type reader struct {
	*Options
	err error
}

// with calls use if the option was given.
func (r *reader) with(name string, use func(text string) error) {
	if v, ok := r.values[name]; ok && r.err == nil {
		r.fail(name, use(v.text))
	}
}

func (r *reader) fail(name string, err error) {
	if err != nil {
		r.err = cmp.Or(r.err, fmt.Errorf("%s--%s: %w", r.values[name].where, name, err))
	}
}

func (r *reader) warn(name, format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf("%s--%s %s", r.values[name].where, name, fmt.Sprintf(format, args...)))
}

// count returns a number from 1, or 0 if the option was not given.
func (r *reader) count(name string) (n int) {
	r.with(name, func(text string) (err error) {
		n, err = parseCount(text, 1)
		return err
	})
	return n
}
