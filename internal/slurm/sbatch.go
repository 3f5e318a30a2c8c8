package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobfile"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
)

// translation fills in a job.
type translation struct {
	reader
	spec  *heddlev1.JobSpec
	group *heddlev1.Group
	given func(flag string) bool
	// env is the variables that are known before the job is placed.
	env map[string]string
}

// Apply fills in a job with one group, beneath Heddle's own flags, which given knows by name. It
// returns what the job is to inherit, from the submitter's environment and with Slurm's variables.
func (o *Options) Apply(spec *heddlev1.JobSpec, given func(flag string) bool, environ []string) ([]string, error) {
	if len(spec.Groups) != 1 || spec.Kind != "" && spec.Kind != string(job.Gang) && spec.Kind != string(job.Array) {
		return nil, errors.New("Slurm's options and variables are for a gang or an array with one group; change the job, or give --slurm=false")
	}
	t := &translation{reader: reader{Options: o}, spec: spec, group: spec.Groups[0], given: given, env: map[string]string{}}
	t.direct()
	t.timing()
	t.array()
	t.with("dependency", t.depend)
	t.with("constraint", t.constrain)
	t.size()
	t.files()
	t.with("export", func(list string) (err error) {
		t.env["SLURM_EXPORT_ENV"] = list
		spec.Image = jobspec.Overriding(spec.Image, assigned(list))
		environ, err = Exported(list, environ)
		return err
	})
	for _, entry := range environ {
		if name, _, _ := strings.Cut(entry, "="); name == threadsVariable {
			delete(t.env, name)
		}
	}
	// Of two entries with one name, a job inherits the first.
	return append(entries(t.env), environ...), t.err
}

func (t *translation) isArray() bool { return t.spec.Array != "" || t.spec.Kind == string(job.Array) }

// unless is with, for an option that one of Heddle's flags overrides.
func (t *translation) unless(flag, name string, use func(text string) error) {
	if !t.given(flag) {
		t.with(name, use)
	}
}

func (t *translation) set(flag, text string) error {
	return jobfile.Set(t.spec, strings.ReplaceAll(flag, "-", "_"), text)
}

func (t *translation) direct() {
	for _, same := range [][2]string{{"job-name", "name"}, {"chdir", "chdir"}, {"open-mode", "open-mode"}, {"nodelist", "only-nodes"}, {"exclude", "exclude-nodes"}} {
		t.unless(same[1], same[0], func(text string) error {
			if strings.HasSuffix(same[1], "-nodes") && strings.Contains(text, "/") {
				return fmt.Errorf("%.60q is a file, which is not supported; list the nodes", text)
			}
			return t.set(same[1], text)
		})
	}
	t.unless("queue", "partition", func(text string) error {
		first, _, several := strings.Cut(text, ",")
		if several {
			t.warn("partition", "has several, and a job waits in one queue: %s", first)
		}
		return t.set("queue", first)
	})
	t.with("requeue", func(text string) error {
		if text != "" {
			return fmt.Errorf("%.40q is not supported; use it with no value", text)
		}
		return nil
	})
	t.unless("no-requeue", "no-requeue", func(string) error { return t.set("no-requeue", "true") })
	t.unless("exclusive", "exclusive", func(text string) error {
		if text != "" {
			return fmt.Errorf("%.40q is not supported; use it with no value, for whole nodes", text)
		}
		return t.set("exclusive", "true")
	})
}

// signalNames has Linux's numbers, whatever system the client runs on.
var signalNames = strings.Fields(`0 HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
	CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`)

func (t *translation) timing() {
	t.unless("time", "time", func(text string) error {
		limit, err := parseTime(text)
		if limit > 0 {
			t.spec.Time = durationpb.New(limit)
		}
		return err
	})
	t.unless("signal", "signal", func(text string) error {
		whom, rest, found := strings.Cut(strings.ToUpper(text), ":")
		if !found {
			whom, rest = "", whom
		}
		name, before, _ := strings.Cut(rest, "@")
		if n, err := strconv.Atoi(name); err == nil && n > 0 && n < len(signalNames) {
			name = signalNames[n]
		}
		seconds, err := strconv.ParseUint(cmp.Or(before, "60"), 10, 16)
		if err != nil || strings.Trim(whom, "BR") != "" {
			return fmt.Errorf("%.40q is not of the form [B:]SIGNAL[@SECONDS], with at most 65535 seconds", text)
		}
		if err := t.set("signal", fmt.Sprintf("%s@%ds", name, seconds)); err != nil {
			return err
		}
		if t.spec.Signal.Guests = !strings.Contains(whom, "B"); t.spec.Time.AsDuration() <= time.Duration(seconds)*time.Second {
			t.warn("signal", "is ignored: it needs a --time of more than its %d seconds", seconds)
			t.spec.Signal = nil
		}
		return nil
	})
}

func (t *translation) array() {
	t.unless("array", "array", func(text string) error {
		if list, limit, capped := strings.Cut(text, "%"); list != "" && strings.Trim(list, "0123456789") == "" {
			if text = list + "-" + list; capped {
				text += "%" + limit
			}
		}
		return t.set("array", text)
	})
	if t.err != nil || !t.isArray() {
		return
	}
	if t.spec.Array == "" {
		t.spec.Array, t.group.Count = fmt.Sprintf("0-%d", max(t.group.Count, 1)-1), 0
	}
	ranks, _, err := job.ParseArray(t.spec.Array)
	if t.fail("array", err); err != nil {
		return
	}
	step := "1"
	if list, _, _ := strings.Cut(t.spec.Array, "%"); strings.Contains(list, ":") && !strings.Contains(list, ",") {
		_, step, _ = strings.Cut(list, ":")
	}
	t.env["SLURM_ARRAY_TASK_COUNT"], t.env["SLURM_ARRAY_TASK_STEP"] = strconv.Itoa(ranks.Len()), step
	t.env["SLURM_ARRAY_TASK_MIN"], t.env["SLURM_ARRAY_TASK_MAX"] = strconv.Itoa(ranks.At(0)), strconv.Itoa(ranks.At(ranks.Len()-1))
}

func (t *translation) depend(text string) error {
	if t.given("after-ok") || t.given("after-any") || text == "" {
		return nil
	} else if strings.Contains(text, "?") {
		return errors.New(`"?" is not supported, as a job waits for all that it names; use ","`)
	}
	t.env["SLURM_JOB_DEPENDENCY"] = text
	for item := range strings.SplitSeq(text, ",") {
		kind, ids, _ := strings.Cut(item, ":")
		if strings.Trim(item, "0123456789") == "" {
			kind, ids = "afterany", item
		}
		list := map[string]*[]string{"afterok": &t.spec.AfterOk, "afterany": &t.spec.AfterAny}[kind]
		if list == nil {
			return fmt.Errorf("%.40s is not supported; use afterok or afterany", kind)
		} else if strings.Contains(ids, "_") {
			return fmt.Errorf("%.40s names one task of an array, which is not supported; name the whole array", ids)
		} else if err := jobfile.AddJobs(list, strings.ReplaceAll(ids, ":", ",")); err != nil {
			return err
		}
	}
	return nil
}

// constrain reads a feature as the label FEATURE=true.
func (t *translation) constrain(text string) error {
	if at := strings.IndexAny(text, "|[]*()!"); at >= 0 {
		return fmt.Errorf(`%q is not supported, as a node must have all that a job names; join features with "&"`, text[at:at+1])
	}
	for feature := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '&' || r == ',' }) {
		key, value, isPair := strings.Cut(feature, "=")
		if !isPair {
			value = "true"
		}
		if err := t.require(key, value); err != nil {
			return err
		}
	}
	return nil
}

func (t *translation) require(key, value string) error {
	if _, given := t.spec.Require[key]; given {
		return nil
	}
	return jobfile.SetPair(&t.spec.Require, key, value)
}

func (t *translation) files() {
	if t.spec.Output == "" && len(t.spec.Script) > 0 && !t.given("output") {
		t.spec.Output = batchPattern("slurm-%j.out", t.isArray())
	}
	for _, name := range []string{"output", "error"} {
		t.unless(name, name, func(text string) error {
			return cmp.Or(checkPattern(text, "brS"), t.set(name, batchPattern(discarding(text), t.isArray())))
		})
	}
	t.spec.OpenMode = cmp.Or(t.spec.OpenMode, "truncate")
}
