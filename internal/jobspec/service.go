package jobspec

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
)

const (
	maxPorts        = 16
	leastInterval   = 10 * time.Millisecond
	defaultInterval = time.Second
	defaultTimeout  = 2 * time.Second
	defaultAfter    = 3 * time.Second
	settleIntervals = 5
)

// DefaultLinger is the time from a task's leaving the registry to its TERM.
const DefaultLinger = time.Second

var portName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,31}$`)

func checkService(spec *heddlev1.JobSpec) error {
	switch {
	case len(spec.Groups) > 1:
		return errors.New("a service has one group, so that it can be scaled; submit a service for each, and let them find each other with `heddle discover`")
	case spec.Array != "" || spec.Nodes != 0 || spec.Same != "":
		return errors.New("a service's tasks are placed one by one, so array, nodes and same do not apply to it")
	case spec.Retries != 0 || spec.NoRequeue:
		return errors.New("a service's tasks are always started again, so retries and no_requeue do not apply to it")
	case spec.Signal != nil:
		return errors.New("signal does not apply to a service; at its time limit its tasks get TERM, and the grace period")
	}
	spec.Stdin = false
	return nil
}

// checkServing covers how a job's tasks are reached, and when they can take work.
func checkServing(spec *heddlev1.JobSpec) error {
	switch kind := job.Kind(spec.Kind); {
	case spec.External && (spec.Readiness != nil || len(spec.Ports) > 0):
		return errors.New("an external master runs on no node, so readiness and ports do not apply to it")
	case kind == job.Service || kind == job.Master:
		if spec.Linger = cmp.Or(spec.Linger, durationpb.New(DefaultLinger)); !spec.External {
			spec.Readiness = cmp.Or(spec.Readiness, &heddlev1.Readiness{})
		}
	case spec.Readiness != nil || spec.Linger != nil:
		return fmt.Errorf("readiness and linger apply only to a service or a master, and the kind is %s", kind)
	}
	return cmp.Or(checkJobTerminal(spec), CheckPorts(spec.Ports), checkReadiness(spec.Readiness, spec.Ports), CheckDuration("linger", spec.Linger))
}

// CheckPorts refuses what cannot be the names of a task's ports.
func CheckPorts(names []string) error {
	if len(names) > maxPorts {
		return fmt.Errorf("there are %d ports, and the limit is %d", len(names), maxPorts)
	}
	variables := map[string]bool{}
	for _, name := range names {
		variable := strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		switch {
		case !portName.MatchString(name):
			return fmt.Errorf("a port takes a name, such as http, and the node picks its number; %.40q is not a letter and then up to 31 letters, digits, '_' or '-'", name)
		case variables[variable]:
			return fmt.Errorf("two ports would both be $HEDDLE_PORT_%s", variable)
		}
		variables[variable] = true
	}
	return nil
}

// HasCheck reports whether readiness takes more than having run for a while.
func HasCheck(r *heddlev1.Readiness) bool { return len(r.GetCommand()) > 0 || r.GetPort() != "" }

// NoCheck returns the readiness of a task that was given none.
func NoCheck() *heddlev1.Readiness { return withTimes(&heddlev1.Readiness{}) }

func withTimes(r *heddlev1.Readiness) *heddlev1.Readiness {
	r.Interval, r.Timeout = cmp.Or(r.Interval, durationpb.New(defaultInterval)), cmp.Or(r.Timeout, durationpb.New(defaultTimeout))
	return r
}

// After returns how long a task runs before it is ready or, with a check, how long a new version must stay ready.
// By default that is long enough for a check that has begun to fail to make the task unready.
func After(r *heddlev1.Readiness) time.Duration {
	switch {
	case r.GetAfter() != nil:
		return r.After.AsDuration()
	case HasCheck(r):
		return settleIntervals * r.Interval.AsDuration()
	}
	return defaultAfter
}

// ForNode returns a readiness with all of its times filled in. It accepts nil.
func ForNode(r *heddlev1.Readiness) *heddlev1.Readiness {
	if r != nil {
		r = proto.CloneOf(r)
		r.After = durationpb.New(After(r))
	}
	return r
}

// checkReadiness fills in the times of the check. It accepts nil.
func checkReadiness(r *heddlev1.Readiness, ports []string) error {
	if r == nil {
		return nil
	}
	withTimes(r)
	_, badPath := url.ParseRequestURI(r.Path)
	switch {
	case len(r.Command) > 0 && r.Port != "":
		return errors.New("readiness takes one check: a command, or a port")
	case r.Path != "" && r.Port == "":
		return errors.New("readiness has a path, and no port to ask for it")
	case r.Path != "" && (badPath != nil || r.Path[0] != '/' || len(r.Path) > maxPath):
		return fmt.Errorf("readiness has the path %.80q; give one such as /healthz", r.Path)
	case r.Port != "" && !IsPort(r.Port) && !slices.Contains(ports, r.Port):
		return fmt.Errorf("readiness checks the port %.40q, which is neither a number from 1 to 65535 nor among the task's ports; add it with --port", r.Port)
	case r.Interval.AsDuration() < leastInterval || r.Timeout.AsDuration() < leastInterval:
		return fmt.Errorf("the interval and the timeout of a readiness check must be at least %s", leastInterval)
	case len(r.Command) > 0:
		if err := checkCommand(&heddlev1.Group{Command: r.Command}); err != nil {
			return fmt.Errorf("readiness: %w", err)
		}
	}
	return cmp.Or(CheckDuration("the interval of readiness", r.Interval), CheckDuration("the timeout of readiness", r.Timeout), CheckDuration("readiness's after", r.After))
}
