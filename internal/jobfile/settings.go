package jobfile

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/suggest"
	"github.com/heddle-scheduler/heddle/internal/yamlfile"
)

const (
	kindGang    = "gang"
	kindArray   = "array"
	kindService = "service"
	kindMaster  = "master"
)

type spec = heddlev1.JobSpec

// settings holds the job's keys that take one value.
var settings = map[string]func(s *spec, text string) error{
	"name":   func(s *spec, text string) error { s.Name = text; return nil },
	"queue":  func(s *spec, text string) error { s.Queue = text; return nil },
	"same":   func(s *spec, text string) error { s.Same = text; return nil },
	"chdir":  func(s *spec, text string) error { s.Chdir = text; return nil },
	"output": func(s *spec, text string) error { s.Output = text; return nil },
	"kind": func(s *spec, text string) error {
		return setWord(&s.Kind, "kind", text, kindGang, kindArray, kindService, kindMaster)
	},
	"gpu_bind":       func(s *spec, text string) error { return setWord(&s.GpuBind, "binding", text, "node", "task") },
	"priority":       func(s *spec, text string) error { return setInt(&s.Priority, text, math.MinInt32, math.MaxInt32) },
	"nodes":          func(s *spec, text string) error { return setInt(&s.Nodes, text, 1, job.MaxGangTasks) },
	"retries":        func(s *spec, text string) error { return setInt(&s.Retries, text, 0, math.MaxInt32) },
	"no_requeue":     func(s *spec, text string) error { return setBool(&s.NoRequeue, text) },
	"preemptible":    func(s *spec, text string) error { return setBool(&s.Preemptible, text) },
	"revocable":      func(s *spec, text string) error { return setBool(&s.Revocable, text) },
	"promote":        func(s *spec, text string) error { return setBool(&s.Promote, text) },
	"wait_for_nodes": func(s *spec, text string) error { return setBool(&s.WaitForNodes, text) },
	"grace":          func(s *spec, text string) error { return setDuration(&s.Grace, text) },
	"external":       func(s *spec, text string) error { return setBool(&s.External, text) },
	"notice":         func(s *spec, text string) error { return setDuration(&s.Notice, text) },
	"once":           func(s *spec, text string) error { return setBool(&s.Once, text) },
	"ends_with":      func(s *spec, text string) error { s.EndsWith = text; return nil },
	"linger":         func(s *spec, text string) error { return setDuration(&s.Linger, text) },
	"ready_after":    func(s *spec, text string) error { return setDuration(&readiness(s).After, text) },
	"ready_interval": setReadyInterval,
	"ready_command":  setReadyCommand,
	"ready_tcp":      setReadyTCP,
	"ready_http":     setReadyHTTP,
	"retry_window":   setRetryWindow,
	"launch_timeout": setLaunchTimeout,
	"idle_timeout":   setIdleTimeout,
	"time":           setTime,
	"array":          setArray,
	"signal":         setSignal,
	"image":          setImage,
	"no_entrypoint":  setNoEntrypoint,
	"error":          func(s *spec, text string) error { s.ErrorOutput = text; return nil },
	"open_mode":      func(s *spec, text string) error { return setWord(&s.OpenMode, "mode", text, "append", "truncate") },
	"exclusive":      func(s *spec, text string) error { return setBool(&s.Exclusive, text) },
	"slurm":          func(s *spec, text string) error { return setBool(&s.Slurm, text) },
	"only_nodes":     func(s *spec, text string) error { return setNodes(&s.OnlyNodes, text) },
	"exclude_nodes":  func(s *spec, text string) error { return setNodes(&s.ExcludeNodes, text) },
	"mem_per_node":   func(s *spec, text string) error { return SetNodeResource(s, resource.Mem, text) },
	"gpu_per_node":   func(s *spec, text string) error { return SetNodeResource(s, resource.GPU, text) },
}

// Set gives a value to one of the job's keys that take just one, such as "time".
func Set(s *heddlev1.JobSpec, key, text string) error {
	set, ok := settings[key]
	if !ok {
		return fmt.Errorf("unknown setting %q", key)
	}
	if err := checkText(text); err != nil {
		return err
	}
	return set(s, text)
}

// SetCount sets the number of a group's tasks.
func SetCount(g *heddlev1.Group, text string) error {
	return setInt(&g.Count, text, 1, job.MaxArrayTasks)
}

// SetCommand sets a group's program and arguments, which need not be UTF-8.
func SetCommand(g *heddlev1.Group, words []string) error {
	g.Command, g.CommandBytes = nil, nil
	switch {
	case len(words) == 0 || words[0] == "":
		return errors.New("the program's name is empty")
	case slices.ContainsFunc(words, func(word string) bool { return strings.ContainsRune(word, 0) }):
		return errors.New("an argument has a NUL character, which no program can be given")
	case !slices.ContainsFunc(words, func(word string) bool { return !utf8.ValidString(word) }):
		g.Command = words
		return nil
	}
	for _, word := range words {
		g.CommandBytes = append(g.CommandBytes, []byte(word))
	}
	return nil
}

// SetResource sets how much of a resource each of a group's tasks claims.
func SetResource(g *heddlev1.Group, name, text string) error {
	if err := resource.CheckName(name); err != nil {
		return err
	}
	amount, err := resource.Parse(name, text)
	if err != nil {
		// Any name can be a resource's, but only memory has units.
		if _, sizeErr := resource.Parse(resource.Mem, text); sizeErr == nil && suggest.Closest(name, []string{resource.Mem, "ram"}) != "" {
			return fmt.Errorf("the resource %q takes no unit; did you mean %q?", name, resource.Mem)
		}
		return err
	}
	put(&g.Resources, name, resource.ToFloat(name, amount))
	return nil
}

// SetPair adds a variable or a label to a map, which may be nil.
func SetPair(pairs *map[string]string, name, value string) error {
	if name == "" || strings.Contains(name, "=") {
		return fmt.Errorf(`the name %q is empty or has "="`, name)
	}
	if err := checkText(name); err != nil {
		return err
	}
	if checkText(value) != nil {
		return fmt.Errorf("the value of %s is not UTF-8 or has a NUL character", name)
	}
	put(pairs, name, value)
	return nil
}

// AddJobs adds the ids in text, which commas separate, to a list of dependencies.
func AddJobs(ids *[]string, text string) error {
	for id := range strings.SplitSeq(text, ",") {
		if id = strings.TrimSpace(id); id == "" {
			return errors.New("a job's id is empty")
		}
		*ids = append(*ids, id)
	}
	return checkText(text)
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

func checkText(text string) error {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return fmt.Errorf("%q is not UTF-8 or has a NUL character", text)
	}
	return nil
}

func setWord(field *string, what, text string, known ...string) error {
	if !slices.Contains(known, text) {
		return suggest.Unknown(what, text, known)
	}
	*field = text
	return nil
}

func setInt(field *int32, text string, least, most int64) error {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return fmt.Errorf("%q is not a whole number", text)
	case n < least:
		return fmt.Errorf("%s is too small; the least is %d", text, least)
	case n > most:
		return fmt.Errorf("%s is past the limit of %d", text, most)
	}
	*field = int32(n)
	return nil
}

func setBool(field *bool, text string) (err error) {
	*field, err = yamlfile.ParseBool(text)
	return err
}

func setDuration(field **durationpb.Duration, text string) error {
	d, err := resource.ParseDuration(text)
	if err == nil {
		*field = durationpb.New(d)
	}
	return err
}

// setPositive is setDuration for a time that cannot be 0.
func setPositive(field **durationpb.Duration, text, ifZero string) error {
	err := setDuration(field, text)
	if err == nil && (*field).AsDuration() == 0 {
		return errors.New(ifZero)
	}
	return err
}

func setTime(s *spec, text string) error {
	return setPositive(&s.Time, text, "a limit of 0 leaves no time to run; for no limit, leave it out")
}

func setIdleTimeout(s *spec, text string) error {
	return setPositive(&s.IdleTimeout, text, "an idle timeout of 0 leaves no time to launch a task; give a longer one")
}

func setLaunchTimeout(s *spec, text string) error {
	return setPositive(&s.LaunchTimeout, text, "a launch timeout of 0 leaves the nodes no time to prepare; give a longer one")
}

func setArray(s *spec, text string) error {
	s.Array = text
	_, _, err := job.ParseArray(text)
	return err
}

// signals are those of Linux that a program can catch, whatever system the client runs on.
var signals = strings.Fields(`HUP INT QUIT ILL TRAP ABRT BUS FPE USR1 SEGV USR2 PIPE ALRM TERM
	CHLD CONT TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`)

func setSignal(s *spec, text string) error {
	name, before, ok := strings.Cut(text, "@")
	if !ok {
		return fmt.Errorf("%q does not say how long before the time limit; write it like USR1@5m", text)
	}
	s.Signal = &heddlev1.Signal{}
	name, s.Signal.Guests = strings.CutPrefix(name, "guests:")
	if err := setWord(&s.Signal.Name, "signal", strings.TrimPrefix(strings.ToUpper(name), "SIG"), signals...); err != nil {
		return err
	}
	return setDuration(&s.Signal.Before, before)
}
