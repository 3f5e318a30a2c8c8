package core

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
)

// RouteTerminal finds who has the terminal of a guest, or of an attempt of a job's first task.
func (c *Core) RouteTerminal(h Holder, request *heddlev1.ResizeTerminalRequest) (Route, error) {
	if err := jobspec.CheckTerminalSize(request.Terminal); err != nil {
		return Route{}, invalid(err)
	}
	route, err := c.RouteInput(h, &heddlev1.WriteInputRequest{Job: request.Job, Attempt: request.Attempt, Guest: request.Guest})
	if err != nil || route.Key == nil {
		return route, err
	}
	// A task need not name its own job.
	e, err := c.findJob(cmp.Or(request.Job, route.Key.Job))
	switch {
	case err != nil:
		return Route{}, err
	case request.Guest != 0 && e.guests.byNumber[request.Guest].Terminal == nil:
		return Route{}, refuse(connect.CodeFailedPrecondition, "guest %d of job %s was launched without a terminal", request.Guest, e.name)
	case request.Guest == 0 && e.plan().Spec.Terminal == nil:
		return Route{}, refuse(connect.CodeFailedPrecondition, "job %s was submitted without a terminal", e.name)
	}
	return route, nil
}

// The manager keeps nothing of a connection: its name says which attempt has it, and under which key.
const connectionFormat = "%d.%d.%s"

var connectionKey = regexp.MustCompile(`^[A-Za-z0-9]{1,64}$`)

// ConnectionName returns what callers name a connection by.
func ConnectionName(attempt *agentv1.AttemptKey, key string) string {
	return fmt.Sprintf(connectionFormat, attempt.GetRank(), attempt.GetAttempt(), key)
}

func (c *Core) jobOfPorts(h Holder, id string) (*entry, error) {
	if h.User == nil {
		return nil, refuse(connect.CodePermissionDenied, "only a user may reach a job's ports through the manager; a task finds them with `heddle discover`")
	}
	return c.ownJob(h.User, id, "reach its ports")
}

// RoutePort finds the running attempt to which a new connection goes. A dry run has no route.
func (c *Core) RoutePort(h Holder, request *heddlev1.OpenConnectionRequest) (Route, error) {
	e, err := c.jobOfPorts(h, request.Job)
	switch {
	case err != nil:
		return Route{}, err
	case !request.DryRun && !connectionKey.MatchString(request.Key):
		return Route{}, refuse(connect.CodeInvalidArgument, "the key %.80q must have 1 to 64 letters and digits", request.Key)
	case e.Ended():
		return Route{}, refuse(connect.CodeFailedPrecondition, "job %s has ended, and its ports with it: its state is %s", e.name, e.State())
	}
	a, err := e.serverOf(request)
	switch {
	case err != nil:
		return Route{}, err
	case a != nil && e.remoteOf(a) != nil:
		return Route{}, errElsewhere(e.remoteOf(a))
	case request.DryRun:
		return Route{}, nil
	case a == nil:
		return Route{}, refuse(connect.CodeUnavailable, "the task of job %s with the port %s does not run yet; `heddle why %[1]s` says what it waits for", e.name, request.Port)
	}
	return c.routeSocket(e, a, connect.CodeUnavailable)
}

// serverOf returns the best attempt that runs and has the port, or nil if one may yet come.
func (e *entry) serverOf(request *heddlev1.OpenConnectionRequest) (*job.Attempt, error) {
	live, which := e.Live(), "job "+e.name
	if request.Rank != nil {
		index, err := e.indexOf(*request.Rank)
		if err != nil {
			return nil, err
		}
		which = fmt.Sprintf("rank %d of %s", *request.Rank, which)
		if state := e.TaskState(index); state != job.Running && state != job.Pending {
			return nil, refuse(connect.CodeFailedPrecondition, "%s does not run: its state is %s", which, state)
		}
		live = slices.DeleteFunc(live, func(a *job.Attempt) bool { return a.Index != index })
	}
	var names []string
	if request.Rank == nil || len(live) == 0 {
		names = slices.Clone(e.plan().Spec.Ports)
	}
	var best *job.Attempt
	for _, a := range live {
		ports := e.portsOf(a)
		if best == nil && len(names) < maxPortsNamed {
			names = slices.Compact(slices.Sorted(slices.Values(append(names, ports...))))
		}
		if slices.Contains(ports, request.Port) && (best == nil || cmp.Or(e.unfitness(a)-e.unfitness(best), a.Index-best.Index) < 0) {
			best = a
		}
	}
	switch {
	case best != nil || slices.Contains(names, request.Port):
		return best, nil
	case len(names) == 0:
		return nil, refuse(connect.CodeNotFound, "%s has no ports; submit it with --port NAME", which)
	}
	return nil, refuse(connect.CodeNotFound, "%s has no port %.80q; its ports are named %s", which, request.Port, strings.Join(names, ", "))
}

// maxPortsNamed bounds the names that a refusal offers.
const maxPortsNamed = 16

// unfitness is least for the attempts that should get new connections.
func (e *entry) unfitness(a *job.Attempt) int {
	switch {
	case e.remoteOf(a) != nil:
		return 3
	case a.Standby:
		return 2
	case !e.isReady(a):
		return 1
	}
	return 0
}

// RouteConnection finds who has a connection, and its key there. The attempt
// may have ended, since what a server sent before its exit is still to be read.
func (c *Core) RouteConnection(h Holder, id, name string) (route Route, key string, err error) {
	e, err := c.jobOfPorts(h, id)
	if err != nil {
		return Route{}, "", err
	}
	var rank, number int32
	if _, err := fmt.Sscanf(name, connectionFormat, &rank, &number, &key); err != nil || !connectionKey.MatchString(key) {
		return Route{}, "", refuse(connect.CodeInvalidArgument, "%.100q is no connection; give what OpenConnection returned", name)
	}
	index, err := e.indexOf(rank)
	if err != nil {
		return Route{}, "", err
	}
	a, err := e.findAttempt(index, number)
	if err != nil {
		return Route{}, "", err
	}
	route, err = c.routeSocket(e, a, connect.CodeAborted)
	return route, key, err
}

// routeSocket answers with the code ifGone for a node that is lost or removed.
func (c *Core) routeSocket(e *entry, a *job.Attempt, ifGone connect.Code) (Route, error) {
	if e.launched(a.Index).GetRemoteIn() != "" {
		return Route{}, refuse(connect.CodeFailedPrecondition, "rank %d of job %s is in another cluster; reach its ports there", e.Ranks.At(a.Index), e.name)
	}
	if n, ok := c.nodes.Get(a.Node); !ok || n.Lost {
		return Route{}, refuse(ifGone, "the task was on node %s, which is lost or removed", a.Node)
	}
	return c.route(e, a)
}
