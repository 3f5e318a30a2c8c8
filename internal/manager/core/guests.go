package core

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	"github.com/heddle-scheduler/heddle/internal/launch"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/record"
)

const (
	maxRunningGuests = 20_000
	// keptGuests is how many ended ones a job remembers, for their logs and to tell a repeated launch.
	keptGuests = 1024
)

// guest is a command that runs beside an attempt, in its allocation, and has no bearing on the job.
type guest = recordv1.Guest

// guests is a job's. The zero value has none.
type guests struct {
	byNumber map[int32]*guest
	byName   map[string]*guest
	ended    []*guest // oldest first
}

// all is for reading, and takes nil for none.
func (g *guests) all() guests {
	if g == nil {
		return guests{}
	}
	return *g
}

func (e *entry) hostOf(g *guest) *job.Attempt { return e.Attempt(int(g.Index), int(g.Attempt)) }

func (c *Core) guestKey(e *entry, g *guest) *agentv1.AttemptKey {
	key := c.keyOf(e, e.hostOf(g))
	key.Guest = g.Number
	return key
}

func (e *entry) guestTopic(g *guest) Topic {
	return Topic{Job: e.name, Item: "guest/" + strconv.Itoa(int(g.Number))}
}

func weighGuest(g *guest) int { return taskWeight + proto.Size(g) }

func (e *entry) addGuest(g *guest) {
	if e.guests == nil {
		e.guests = &guests{byNumber: map[int32]*guest{}, byName: map[string]*guest{}}
	}
	all := e.guests
	if all.byNumber[g.Number], all.byName[g.Name] = g, g; g.Cause != "" {
		all.ended = append(all.ended, g)
	}
}

// admitGuest counts one that is known to run.
func (c *Core) admitGuest(held *allocation, g *guest) {
	held.guests = append(held.guests, g)
	c.addWeight(held.job, weighGuest(g))
}

func (c *Core) touchGuest(e *entry, g *guest) {
	c.touch(ref{kind: guestRecord, job: e, number: int(g.Number)})
}

func (e *entry) guestRecord(number int) (string, *recordv1.Record) {
	if g := e.guests.all().byNumber[int32(number)]; g != nil {
		return record.GuestKey(e.id, number), &recordv1.Record{Record: &recordv1.Record_Guest{Guest: g}}
	}
	return record.GuestKey(e.id, number), nil
}

// jobOfGuests returns a job for its user, an admin or one of its own tasks.
func (c *Core) jobOfGuests(h Holder, id string) (*entry, error) {
	if h.User != nil {
		return c.ownJob(h.User, id, "run commands in it")
	}
	e, _, err := c.taskOf(h, id)
	return e, err
}

// launchGuest starts a command beside a running task, unless one of that name is remembered.
func (c *Core) launchGuest(h Holder, request *heddlev1.LaunchTaskRequest) (*heddlev1.LaunchTaskResponse, error) {
	e, err := c.jobOfGuests(h, request.Session.GetJob())
	if err != nil {
		return nil, err
	}
	// This comes first, so that a request with no command asks for a guest's state and can never start one.
	if g := e.guests.all().byName[request.Name]; g != nil {
		return &heddlev1.LaunchTaskResponse{Task: e.guestView(g)}, nil
	}
	if err := jobspec.CheckLaunch(request); err != nil {
		return nil, invalid(err)
	}
	a, err := c.findHost(e, request.Beside)
	switch running := len(e.guests.all().byNumber) - len(e.guests.all().ended); {
	case err != nil:
		return nil, err
	case e.remoteOf(a) != nil:
		return nil, errElsewhere(e.remoteOf(a))
	case a.Ended() || e.StopCause(a) != "":
		return nil, refuse(connect.CodeFailedPrecondition, "rank %d of job %s is being stopped", e.Ranks.At(a.Index), e.name)
	case running >= maxRunningGuests:
		return nil, refuse(connect.CodeResourceExhausted, "job %s runs its limit of %d guests; stop some, or wait for them to end", e.name, maxRunningGuests)
	case c.recordsFull():
		return nil, errRecordsFull()
	}
	c.step()
	e.lastGuest++
	g := &guest{
		Job: e.id, Number: e.lastGuest, Name: request.Name, Index: int32(a.Index), Attempt: int32(a.Number), Env: request.Env, Chdir: request.Chdir,
		Command: jobspec.Command(&heddlev1.Group{Command: request.Command, CommandBytes: request.CommandBytes}), Stdin: request.Stdin, Terminal: request.Terminal,
	}
	held := e.allocations[a.Allocation]
	e.addGuest(g)
	c.admitGuest(held, g)
	c.touchGuest(e, g)
	c.touch(ref{kind: jobRecord, job: e})
	c.orderGuest(held, g)
	return &heddlev1.LaunchTaskResponse{Task: e.guestView(g)}, nil
}

func (c *Core) findHost(e *entry, host *heddlev1.Host) (*job.Attempt, error) {
	if rank, ok := host.Task.(*heddlev1.Host_Rank); ok {
		index, err := e.indexOf(rank.Rank)
		if state := e.TaskState(index); err == nil && state != job.Running {
			err = refuse(connect.CodeFailedPrecondition, "rank %d of job %s does not run: its state is %s", rank.Rank, e.name, state)
		}
		return e.Latest(index), err
	}
	var candidates []*job.Attempt
	name := host.GetNode()
	if n, ok := c.nodes.Get(name); ok {
		for _, r := range runningOn(n) {
			if r.job == e {
				candidates = append(candidates, r.attempt)
			}
		}
	} else {
		candidates = slices.DeleteFunc(e.Live(), func(a *job.Attempt) bool { return name != "" && c.addressOf(a.Node) != name })
	}
	switch {
	case len(candidates) > 0:
		return e.Latest(slices.MinFunc(candidates, func(a, b *job.Attempt) int { return a.Index - b.Index }).Index), nil
	case name != "":
		return nil, refuse(connect.CodeFailedPrecondition, "no task of job %s runs on a node with the name or address %.80q", e.name, name)
	}
	return nil, refuse(connect.CodeFailedPrecondition, "no task of job %s runs: its state is %s", e.name, e.State())
}

// orderGuest sends a guest's launch, which is its host's with another command.
func (c *Core) orderGuest(held *allocation, g *guest) {
	e, m := held.job, c.messageFor(held.node())
	if m == nil {
		return
	}
	a, l := e.hostOf(g), c.layoutOf(e)
	template := launch.WithCommand(held.templateFor(a, l), g.Command, g.Env, g.Chdir)
	template.Output, template.ErrorOutput = "", ""
	task := c.addLaunch(&m.launchList, e, a, template, l)
	task.Key.Guest, task.Stdin, task.Terminal, task.Idle = g.Number, g.Stdin, g.Terminal, false
}

func (c *Core) stopGuest(h Holder, request *heddlev1.StopTaskRequest) error {
	e, err := c.jobOfGuests(h, request.Session.GetJob())
	if err != nil {
		return err
	}
	g := e.guests.all().byName[request.Name]
	if g == nil {
		return refuse(connect.CodeNotFound, "job %s has no guest %.80q", e.name, request.Name)
	}
	if g.Cause == "" && !g.Stopping {
		c.step()
		g.Stopping = true
		c.touchGuest(e, g)
		c.orderGuestStop(e.allocations[e.hostOf(g).Allocation], g)
	}
	return nil
}

func (c *Core) orderGuestStop(held *allocation, g *guest) {
	if m := c.messageFor(held.node()); m != nil {
		m.Stops = append(m.Stops, &agentv1.Stop{Key: c.guestKey(held.job, g), Cause: string(job.ByCancel), Grace: held.job.plan().Spec.Grace})
	}
}

// reportGuest takes what a node says of a guest, which it returns if the manager knows it.
func (c *Core) reportGuest(now time.Time, n *node, r *agentv1.Report) (g *guest) {
	e, a := c.locate(n, r.Key)
	if a != nil {
		if g = e.guests.all().byNumber[r.Key.Guest]; g != nil && e.hostOf(g) != a {
			g = nil
		}
	}
	if g != nil && r.HasOutput && !g.HasOutput && !e.Ended() {
		c.step()
		g.HasOutput = true
		c.touchGuest(e, g)
	}
	switch {
	case g == nil && c.lostTrackOf(r):
		c.noteUnknown(now, n, r)
	case g == nil || g.Cause != "":
		c.noteStray(n, r)
	case r.Exit != nil:
		c.endGuest(e.allocations[a.Allocation], g, exitOf(now, a, r.Exit))
	}
	if r.Exit != nil {
		c.forget(n, r.Key)
	}
	return g
}

// reconcileGuests repeats the orders for an attempt's guests that its node has missed.
func (c *Core) reconcileGuests(held *allocation, host *job.Attempt, known map[*guest]bool) {
	for _, g := range held.guestsOf(host) {
		switch stopping := g.Stopping || held.job.StopCause(host) != ""; {
		case known[g] && g.Stopping:
			c.orderGuestStop(held, g)
		case known[g]:
		case host.Era < c.era() && g.Number <= held.job.lastGuest-guestMargin:
			c.endGuest(held, g, job.Exit{Cause: job.NodeLost, Code: job.NoCode, Message: endedUnseen})
		case stopping:
			c.endGuest(held, g, job.Exit{Cause: job.ByCancel, Code: job.NoCode, Message: notStarted})
		default:
			c.orderGuest(held, g)
		}
	}
}

// endGuests ends those that a host's end has overtaken, one step each.
func (c *Core) endGuests(held *allocation, a *job.Attempt, host job.Exit) {
	exit := job.Exit{Cause: job.ByCancel, Code: job.NoCode, Message: "its host has ended"}
	if host.Cause == job.NodeLost {
		exit.Cause, exit.Message = host.Cause, host.Message
	}
	for _, g := range held.guestsOf(a) {
		c.endGuest(held, g, exit)
	}
}

func (held *allocation) guestsOf(host *job.Attempt) []*guest {
	return slices.DeleteFunc(slices.Clone(held.guests), func(g *guest) bool { return int(g.Attempt) != host.Number })
}

func (c *Core) endGuest(held *allocation, g *guest, exit job.Exit) {
	c.step()
	e, all := held.job, held.job.guests
	c.addWeight(e, -weighGuest(g))
	g.Cause, g.Code, g.Message = string(exit.Cause), exit.Code, exit.Message
	g.Command, g.Env, g.Chdir = nil, nil, ""
	held.guests = slices.DeleteFunc(held.guests, func(other *guest) bool { return other == g })
	c.touchGuest(e, g)
	c.announce(e.guestTopic(g))
	if all.ended = append(all.ended, g); len(all.ended) > keptGuests {
		oldest := all.ended[0]
		all.ended = all.ended[1:]
		delete(all.byNumber, oldest.Number)
		delete(all.byName, oldest.Name)
		c.touchGuest(e, oldest)
	}
}

func (e *entry) restoreGuests(last int32, stored []*guest) error {
	e.lastGuest = last
	for _, g := range stored {
		if a := e.hostOf(g); a == nil || a.Ended() && g.Cause == "" {
			return fmt.Errorf("its guest %d has no host", g.Number)
		}
		e.addGuest(g)
	}
	return nil
}

func (e *entry) guestView(g *guest) *heddlev1.MasterTask {
	a := e.hostOf(g)
	view := &heddlev1.MasterTask{
		Name: g.Name, Rank: int32(e.Ranks.At(a.Index)), Guest: g.Number, Allocation: e.allocationID(a.Allocation),
		State: string(job.Failed), Cause: g.Cause, Message: g.Message,
	}
	switch cause := job.Cause(g.Cause); {
	case cause == "":
		view.State = string(job.Running)
	case cause == job.Exited && g.Code == 0:
		view.State = string(job.Succeeded)
	case cause == job.ByCancel:
		view.State = string(job.Cancelled)
	}
	if g.Cause != "" && g.Code != job.NoCode {
		view.ExitCode = wrapperspb.Int32(g.Code)
	}
	return view
}

func (c *Core) findGuest(h Holder, id string, number int32) (*entry, *guest, error) {
	e, err := c.jobOfGuests(h, id)
	if err != nil {
		return nil, nil, err
	}
	g := e.guests.all().byNumber[number]
	if g == nil {
		err = refuse(connect.CodeNotFound, "job %s has no guest %d; it remembers the last %d that have ended", e.name, number, keptGuests)
	}
	return e, g, err
}

// AwaitGuest waits until the end of a guest whose log is complete has been recorded, so that its reader need not poll for that.
func (c *Core) AwaitGuest(_ time.Time, h Holder, request *heddlev1.ReadLogRequest) (struct{}, Wait, error) {
	e, g, err := c.findGuest(h, request.Job, request.Guest)
	if err != nil || g.Cause != "" {
		return struct{}{}, Wait{}, err
	}
	return struct{}{}, Wait{Topic: e.guestTopic(g)}, nil
}
