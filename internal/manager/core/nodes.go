package core

import (
	"fmt"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
	"github.com/heddle-scheduler/heddle/internal/suggest"
	"github.com/heddle-scheduler/heddle/internal/trace"
)

const maxReason = 500

// CheckName refuses what cannot be the name of a node, a user or an account.
func CheckName(what, name string) error {
	if !queuefile.IsUserName(name) {
		return fmt.Errorf("the %s %.80q must have 1 to 63 letters, digits, '.', '_', '@' or '-', and start with a letter, a digit or '_'", what, name)
	}
	return nil
}

// node is a machine that has joined.
type node struct {
	*recordv1.Node
	place *sched.Node // nil before its first hello

	session        SessionID // 0 while it has none
	stream         uint64    // the number of the one that brought its latest hello
	unacknowledged int
	// strays are attempts that run there but not for the manager. The node takes no work until they are dead.
	strays map[strayKey]bool
	lostAt time.Time // while it is silent
	heard  bool      // it has had a session since the load

	span    trace.Context // of its latest connection
	unknown map[strayKey]*unknownTask
	problem string // as its agent last said
	load    *agentv1.Load
	uses    []jobUse
	// placers are the jobs whose proxies hold room there. idle is what the session idleFor was last told.
	placers []*entry
	idle    resource.Vector
	idleFor SessionID
}

func (c *Core) addNode(r *recordv1.Node) *node {
	n := &node{Node: r}
	c.nodes.Set(r.Name, n)
	if !r.Lost {
		c.liveness.watched++
	}
	if r.Info != nil {
		c.describe(n)
	}
	return n
}

// describe tells the scheduler what a node's agent last said of it.
func (c *Core) describe(n *node) {
	spec := sched.NodeSpec{Name: n.Name, Account: n.Info.Account, Capacity: vectorOf(n.Info.Capacity), Labels: jobspec.WithImages(n.Info.Labels, n.Info.RunsImages), Links: convert[int](n.Info.GpuLinks)}
	c.masters.gateChanged = true
	if n.place != nil {
		c.sched.UpdateNode(n.place, spec)
		return
	}
	n.place = c.sched.AddNode(spec)
	n.place.Data = n
}

func (c *Core) updateOpen(n *node) {
	if n.place != nil {
		c.sched.SetOpen(n.place, n.session != 0 && n.Drain == nil && len(n.strays) == 0 && n.unacknowledged < window)
	}
}

// nodeChanged follows every change to a node's record, within the same step.
func (c *Core) nodeChanged(n *node) {
	c.touch(ref{kind: nodeRecord, name: n.Name})
	c.announce(Topic{Node: n.Name})
	c.updateOpen(n)
}

func (c *Core) findNode(name string) (*node, error) {
	if n, ok := c.nodes.Get(name); ok {
		return n, nil
	}
	return nil, connect.NewError(connect.CodeNotFound, suggest.Unknown("node", name[:min(len(name), 80)], c.nodes.Keys()))
}

func (c *Core) adminNode(caller *User, name, deed string) (*node, error) {
	if err := RequireAdmin(caller, deed); err != nil {
		return nil, err
	}
	return c.findNode(name)
}

// Drain stops placing tasks on a node.
func (c *Core) Drain(now time.Time, caller *User, request *heddlev1.DrainNodeRequest) (*heddlev1.Node, error) {
	n, err := c.adminNode(caller, request.Name, "drain a node")
	if err != nil {
		return nil, err
	}
	if err := jobspec.CheckDuration("the deadline", request.Deadline); err != nil {
		return nil, invalid(err)
	}
	if len(request.Reason) > maxReason {
		return nil, refuse(connect.CodeInvalidArgument, "the reason has %d bytes, and the limit is %d", len(request.Reason), maxReason)
	}
	c.step()
	if n.Drain == nil || n.Drain.Automatic {
		n.Drain = &recordv1.Drain{Reason: "drained by " + caller.Name}
	}
	if request.Reason != "" {
		n.Drain.Reason = request.Reason
	}
	if request.Deadline != nil {
		deadline := now.Add(request.Deadline.AsDuration())
		n.Drain.Deadline, c.nextDrain = nanos(deadline), earliest(c.nextDrain, deadline)
	}
	c.nodeChanged(n)
	c.tellDrained(n)
	c.requeueAllOn(now, n)
	return c.nodeView(n), nil
}

// tellDrained keeps proxies' work off a node, too.
func (c *Core) tellDrained(n *node) {
	if m := c.messageFor(n); m != nil {
		m.Drained = new(n.Drain != nil)
	}
}

// checkDrains stops what still runs on the nodes whose deadlines have passed.
func (c *Core) checkDrains(now time.Time) {
	if c.nextDrain.IsZero() || now.Before(c.nextDrain) {
		return
	}
	c.nextDrain = time.Time{}
	for _, n := range c.nodes.Values() {
		deadline := timeOf(n.Drain.GetDeadline())
		if deadline.IsZero() || now.Before(deadline) {
			c.nextDrain = earliest(c.nextDrain, deadline)
			continue
		}
		for _, held := range heldOn(n) {
			c.evict(now, held, "the drain of node "+n.Name+" reached its deadline")
		}
		for _, t := range n.unknownTasks() {
			c.stopUnknown(n, t)
		}
	}
}

// Resume ends a node's drain.
func (c *Core) Resume(caller *User, name string) (*heddlev1.Node, error) {
	n, err := c.adminNode(caller, name, "resume a node")
	if err != nil {
		return nil, err
	}
	c.step()
	n.Drain, n.problem = nil, ""
	c.nodeChanged(n)
	c.tellDrained(n)
	if m := c.messageFor(n); m != nil {
		m.Recheck = true
	}
	return c.nodeView(n), nil
}
