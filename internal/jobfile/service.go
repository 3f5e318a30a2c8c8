package jobfile

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/yamlfile"
)

var portName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,31}$`)

// AddPort adds the name of a port, whose number each task's node picks.
func AddPort(s *heddlev1.JobSpec, name string) error {
	switch {
	case !portName.MatchString(name):
		return fmt.Errorf(`a port takes a name, such as http, and the node picks its number; %q is not a letter and then up to 31 letters, digits, "_" or "-"`, name)
	case slices.Contains(s.Ports, name):
		return fmt.Errorf("the port %q is given twice", name)
	}
	s.Ports = append(s.Ports, name)
	return nil
}

func readiness(s *spec) *heddlev1.Readiness {
	if s.Readiness == nil {
		s.Readiness = &heddlev1.Readiness{}
	}
	return s.Readiness
}

// setCheck replaces any other, and keeps the times.
func setCheck(s *spec, command []string, port, path string) {
	r := readiness(s)
	r.Command, r.Port, r.Path = command, port, path
}

func setReadyCommand(s *spec, text string) error {
	if strings.TrimSpace(text) == "" {
		return errors.New("the command is empty")
	}
	setCheck(s, []string{"sh", "-c", text}, "", "")
	return nil
}

func setReadyTCP(s *spec, text string) error {
	setCheck(s, nil, text, "")
	return checkPort(text, "http or 8080")
}

func setReadyHTTP(s *spec, text string) error {
	port, path, _ := strings.Cut(text, "/")
	setCheck(s, nil, port, "/"+path)
	if port == "" || strings.Contains(port, ":") {
		return fmt.Errorf("%q does not start with a port; write it like http/healthz or 8080/healthz", text)
	}
	return checkPort(port, "http/healthz or 8080/healthz")
}

func checkPort(text, example string) error {
	if portName.MatchString(text) || strings.Trim(text, "0123456789") == "" && setInt(new(int32), text, 1, math.MaxUint16) == nil {
		return nil
	}
	return fmt.Errorf("%q is neither a port's name nor a number from 1 to 65535; write it like %s", text, example)
}

func setReadyInterval(s *spec, text string) error {
	return setPositive(&readiness(s).Interval, text, "an interval of 0 leaves no time between checks; give a longer one")
}

func setRetryWindow(s *spec, text string) error {
	return setPositive(&s.RetryWindow, text, `with a window of 0 no failure would ever count; for a program that is always started again, make the kind "service"`)
}

// addChecks lets a file's ready_command be a list, which no shell sees, and refuses a second check.
func addChecks(fields readers, s *spec) {
	viaShell := fields["ready_command"]
	fields["ready_command"] = func(v yamlfile.Value) {
		if v.IsText() {
			viaShell(v)
			return
		}
		g := &heddlev1.Group{}
		readCommand(v, g)
		setCheck(s, g.Command, "", "")
	}
	first := ""
	for _, key := range []string{"ready_command", "ready_tcp", "ready_http"} {
		read := fields[key]
		fields[key] = func(v yamlfile.Value) {
			switch {
			case v.IsNull():
			case first != "":
				v.Errorf("a task has one readiness check, and %q has given it; leave one out", first)
			default:
				first = key
				read(v)
			}
		}
	}
}

// checkServing checks the settings that only a service or a master has.
func checkServing(s *spec) error {
	switch port := s.Readiness.GetPort(); {
	case s.Kind != kindMaster && s.RetryWindow != nil:
		return errors.New(`"retry_window" is for a master; leave it out, or make the kind "master"`)
	case s.Kind != kindMaster && s.Kind != kindService && (s.Readiness != nil || s.Linger != nil):
		return errors.New(`readiness and "linger" are for a service or a master; leave them out, or make the kind "service"`)
	case portName.MatchString(port) && !slices.Contains(s.Ports, port):
		return fmt.Errorf(`the readiness check is of the port %q, which the job does not have; add it with --port %[1]s, or to "ports" in the file`, port)
	}
	return nil
}

func checkService(s *spec, tasks int) error {
	switch {
	case len(s.Groups) > 1:
		return fmt.Errorf("a service has one group, so that it can be scaled, and this has %d; submit a service for each", len(s.Groups))
	case s.Array != "" || s.Nodes != 0 || s.Same != "":
		return errors.New(`a service's tasks are placed one by one; leave out "array", "nodes" and "same"`)
	case s.Retries != 0 || s.NoRequeue:
		return errors.New(`a service's tasks are always started again; leave out "retries" and "no_requeue"`)
	case tasks > job.MaxServiceTasks:
		return fmt.Errorf("a service of %d tasks is past the limit of %d", tasks, job.MaxServiceTasks)
	}
	return nil
}
