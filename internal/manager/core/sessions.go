package core

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
	"github.com/heddle-scheduler/heddle/internal/trace"
)

const (
	maxInfoBytes = 64 << 10
	maxCause     = 32
	maxMessage   = 400
	notStarted   = "it had not started"
)

// SessionID names one connection of one agent.
type SessionID uint64

type strayKey struct {
	incarnation, job     string
	rank, attempt, guest int32
}

// Connect starts a node's session, ends any earlier one, and reconciles what the node has with what it should have.
// The host numbers each stream before its agent may say hello. A hello that another has overtaken is refused, since it
// lacks attempts that have started since, and has some that the node has since forgotten.
func (c *Core) Connect(now time.Time, name string, publicKey []byte, stream uint64, hello *agentv1.Hello) (SessionID, error) {
	n, ok := c.nodes.Get(name)
	if !ok || !bytes.Equal(n.PublicKey, publicKey) {
		return 0, errRemoved(name)
	}
	if err := checkInfo(hello.GetInfo()); err != nil {
		return 0, invalid(fmt.Errorf("node %s: %w", name, err))
	}
	overtaken := refuse(connect.CodeAborted, "the node %q has started another session", name)
	if stream < n.stream {
		return 0, overtaken
	}
	c.endSession(n, overtaken)
	c.updateOpen(n)
	c.requeueAllOn(now, n)
	c.dropAllUnknown(now, n)
	c.step()
	// A deposed leader that has not noticed would launch again what the node has since finished for its successor.
	c.open.confirm = true
	c.lastSession++
	n.session, n.stream, n.strays, n.heard = c.lastSession, stream, nil, true
	n.span = trace.Parse(hello.Traceparent)
	c.setLoad(n, nil)
	c.tellDrained(n)
	c.liveness.silent.Delete(name)
	if n.Lost || !proto.Equal(n.Info, hello.Info) {
		if n.Lost {
			c.liveness.watched++
		}
		n.Lost, n.Info = false, hello.Info
		c.describe(n)
		c.nodeChanged(n)
	}
	c.adoptReturned(now, n, hello.Reports)
	c.reconcile(now, n, hello.Reports)
	c.nextDrain = earliest(c.nextDrain, timeOf(n.Drain.GetDeadline()))
	c.announce(Topic{Node: name})
	c.updateOpen(n)
	return n.session, nil
}

func checkInfo(info *agentv1.NodeInfo) error {
	capacity := info.GetCapacity()
	if capacity == nil || proto.Size(info) > maxInfoBytes {
		return errors.New("its description is missing or too large")
	}
	for _, name := range slices.Sorted(maps.Keys(capacity.Named)) {
		if err := resource.CheckName(name); err != nil {
			return err
		}
	}
	return cmp.Or(CheckCapacity(vectorOf(capacity)), jobspec.CheckLabels(info.Labels))
}

// CheckCapacity refuses amounts that no node may have.
func CheckCapacity(capacity resource.Vector) error {
	if capacity.GPU%resource.Unit != 0 || capacity.GPU > sched.MaxDevices*resource.Unit {
		return fmt.Errorf("gpu %s is not a whole number of devices up to %d", resource.Format(resource.GPU, capacity.GPU), sched.MaxDevices)
	}
	_, err := resource.FromMap(capacity.Map())
	return err
}

// locate finds the attempt that a key names, if it was placed on that node.
func (c *Core) locate(n *node, key *agentv1.AttemptKey) (*entry, *job.Attempt) {
	if e, a := c.attemptAt(key); a != nil && a.Node == n.Name {
		return e, a
	}
	return nil, nil
}

func (c *Core) attemptAt(key *agentv1.AttemptKey) (*entry, *job.Attempt) {
	e, _ := c.findJob(key.GetJob())
	if e == nil {
		return nil, nil
	}
	if index, ok := e.Ranks.Index(int(key.Rank)); ok {
		if a := e.Attempt(index, int(key.Attempt)); a != nil && key.Incarnation == c.incarnationOf(a.Era) {
			return e, a
		}
	}
	return nil, nil
}

// adoptReturned takes back what it can of the attempts that were given up with a node.
func (c *Core) adoptReturned(now time.Time, n *node, reports []*agentv1.Report) {
	var gangs []*entry
	members := map[*entry][]*job.Attempt{}
	seen := map[*job.Attempt]bool{}
	for _, r := range reports {
		e, a := c.locate(n, r.Key)
		switch {
		case a == nil || r.Key.Guest != 0 || a.Exit.Cause != job.NodeLost || job.Cause(r.Exit.GetCause()) == job.NodeLost || seen[a]:
			continue
		case e.Kind != job.Gang:
			c.adopt(now, n, e, []*job.Attempt{a})
		case e.Latest(a.Index) == a:
			if members[e] = append(members[e], a); len(members[e]) == 1 {
				gangs = append(gangs, e)
			}
		}
		seen[a] = true
	}
	for _, e := range gangs {
		c.adopt(now, n, e, members[e])
	}
}

// reconcile takes a hello's reports, then repeats the orders that the node has missed.
func (c *Core) reconcile(now time.Time, n *node, reports []*agentv1.Report) {
	known, guests := map[*job.Attempt]bool{}, map[*guest]bool{}
	// What the reports restart is launched at once, so only what ran before them can have been missed.
	expected := runningOn(n)
	// Guests come first, or their hosts' exits would overtake their own.
	for _, r := range reports {
		if r.Key.GetGuest() != 0 {
			guests[c.reportGuest(now, n, r)] = true
		}
	}
	for _, r := range reports {
		if r.Key.GetGuest() == 0 {
			known[c.report(now, n, r)] = true
		}
	}
	for _, r := range expected {
		switch cause := r.job.StopCause(r.attempt); {
		case r.attempt.Ended():
		case known[r.attempt] && cause != "":
			c.amend(r)
			c.stop(r.job, []*job.Attempt{r.attempt})
		case !known[r.attempt] && r.attempt.Era < c.era():
			c.doubt(now, r)
			continue
		case !known[r.attempt] && r.placed != nil:
			c.end(now, r.job, r.attempt, job.Exit{Cause: job.NodeLost, Code: job.NoCode, Message: "its node has no record of it", Time: now})
		case cause != "":
			c.end(now, r.job, r.attempt, job.Exit{Cause: cause, Code: job.NoCode, Message: notStarted, Time: now})
		case !known[r.attempt]:
			c.launch(r.allocation, r.attempt)
			fallthrough
		default:
			c.amend(r)
		}
		if !r.attempt.Ended() && r.placed == nil && (r.ask != nil || r.job.app.Promote) {
			c.orderClass(r)
		}
		c.reconcileGuests(r.allocation, r.attempt, guests)
	}
	if len(c.prefetching) > 0 {
		for _, held := range heldOn(n) {
			c.orderPrefetch(held)
		}
	}
}

// nodeOf returns a node if that session is its present one.
func (c *Core) nodeOf(name string, session SessionID) *node {
	if n, ok := c.nodes.Get(name); ok && session != 0 && n.session == session {
		return n
	}
	return nil
}

// Report takes what an agent says of its attempts. It ignores a session that has ended.
func (c *Core) Report(now time.Time, name string, session SessionID, reports []*agentv1.Report) {
	if n := c.nodeOf(name, session); n != nil {
		for _, r := range reports {
			if r.Key.GetGuest() != 0 {
				c.reportGuest(now, n, r)
			} else {
				c.report(now, n, r)
			}
		}
	}
}

func (c *Core) report(now time.Time, n *node, r *agentv1.Report) *job.Attempt {
	e, a := c.locate(n, r.Key)
	if a == nil && r.Placed != nil {
		e, a = c.adoptPlaced(now, n, r)
	}
	if a != nil && r.HasOutput && !a.HasOutput {
		c.step()
		c.noteOutput(e, a, true)
		c.tellHome(now, e, a)
	}
	switch {
	case a == nil && c.lostTrackOf(r):
		c.noteUnknown(now, n, r)
	case a == nil || a.Ended():
		c.noteStray(n, r)
	case r.Exit == nil:
		c.acknowledge(e.allocations[a.Allocation])
		c.noteServing(now, e, a, r)
	default:
		c.end(now, e, a, exitOf(now, a, r.Exit))
	}
	if r.Exit != nil {
		c.forget(n, r.Key)
	}
	return a
}

func (c *Core) noteStray(n *node, r *agentv1.Report) {
	key := strayKeyOf(r.Key)
	if r.Exit != nil {
		delete(n.strays, key)
	} else if !n.strays[key] {
		if n.strays == nil {
			n.strays = map[strayKey]bool{}
		}
		n.strays[key] = true
		c.fence(n, r.Key)
	}
	c.updateOpen(n)
}

func exitOf(now time.Time, a *job.Attempt, r *agentv1.Exit) job.Exit {
	exit := job.Exit{
		Cause: job.Cause(cmp.Or(clip(r.Cause, maxCause), string(job.LaunchFailed))), Code: job.NoCode, Signal: r.Signal,
		Message: clip(r.Message, maxMessage), CPUTime: r.CpuTime.AsDuration(), PeakMem: r.PeakMem, Time: now,
	}
	if r.Code != nil {
		exit.Code = *r.Code
	}
	// The node's clock tells of an exit during an outage, but is believed only within what is possible.
	if ended := r.Time.AsTime(); ended.After(a.Started) && ended.Before(now) {
		exit.Time = ended
	}
	return exit
}

func clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// Disconnect notes the end of a session that had been silent for that long.
func (c *Core) Disconnect(now time.Time, name string, session SessionID, silentFor time.Duration) {
	if n := c.nodeOf(name, session); n != nil {
		n.session = 0
		c.updateOpen(n)
		c.setLoad(n, nil)
		c.requeueAllOn(now, n)
		c.fallSilent(now, n, silentFor)
		c.announce(Topic{Node: name})
	}
}

func (c *Core) endSession(n *node, why error) {
	if n.session != 0 {
		c.open.orders = append(c.open.orders, Order{Session: n.session, Err: why})
		n.session = 0
	}
}
