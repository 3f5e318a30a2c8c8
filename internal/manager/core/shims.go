package core

import (
	"maps"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/tidwall/btree"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
	"github.com/heddle-scheduler/heddle/internal/suggest"
)

const maxShims = 1000

// shims is the other systems that use the scheduler.
type shims struct {
	byName      btree.Map[string, *shim]
	byToken     map[string]*shim
	lastSession int64
	// victims waits for shims' answers to preemptions, and spared for the time when one may be a victim again.
	victims, spared timeline[*shimAllocation]
}

// shim is an identity, and what it is charged for. Its objects are its session's: they are not stored.
type shim struct {
	*recordv1.Shim
	accounts []*usage
	session  *shimSession
	since    time.Time
	// standIn holds its last known totals in the scheduler until a session has replayed.
	standIn *sched.Node
}

func (c *Core) addShim(r *recordv1.Shim) *shim {
	s := &shim{Shim: r}
	c.shims.byName.Set(r.Name, s)
	c.shims.byToken[string(r.TokenDigest)] = s
	return s
}

func (c *Core) touchShim(s *shim) { c.touch(ref{kind: shimRecord, name: s.Name}) }

// standInFor counts a shim's last known totals, on a node that nothing can be placed on.
func (c *Core) standInFor(now time.Time, s *shim) {
	// No name has a space, so no app has this owner.
	s.standIn = c.sched.AddNode(sched.NodeSpec{Owner: s.Name + " away", Capacity: vectorOf(s.Capacity)})
	for _, u := range s.accounts {
		if u.held != (resource.Vector{}) {
			held := &sched.Allocation{App: c.sched.AddApp(sched.AppSpec{ID: s.Name, User: u.user, Queue: u.queue}), Node: s.standIn, Size: u.held, Start: now}
			c.sched.Restore(now, held)
			c.sched.Protect(held, true)
		}
	}
}

func (c *Core) dropStandIn(now time.Time, s *shim) {
	for _, held := range slices.Collect(s.standIn.Allocations()) {
		c.discard(now, held)
		c.sched.RemoveApp(held.App)
	}
	c.sched.RemoveNode(s.standIn)
	s.standIn = nil
}

// discard frees an allocation whose end must not teach the scheduler how long tasks run.
func (c *Core) discard(now time.Time, held *sched.Allocation) {
	c.sched.Doom(held)
	c.sched.Release(now, held)
}

// resumeShims gives each shim the accounts that were stored for its users.
func (l *loader) resumeShims(now time.Time) {
	for _, r := range l.past {
		name, _, found := strings.Cut(r.User, ":")
		if s, ok := l.shims.byName.Get(name); ok && found {
			u := l.usageOf(r.Queue, r.User)
			u.shim, u.held, s.accounts = s, vectorOf(r.Held), append(s.accounts, u)
		}
	}
	for _, s := range l.shims.byName.Values() {
		l.standInFor(now, s)
	}
}

// checkFreeName keeps a shim from passing for a user in the queue file, and the other way round.
func (c *Core) checkFreeName(name string) error {
	if _, taken := c.users.Get(name); taken {
		return refuse(connect.CodeAlreadyExists, "there is already a user %q; `heddle users renew %[1]s` gives them a new configuration, and `heddle users set` changes them", name)
	}
	if _, taken := c.shims.byName.Get(name); taken {
		return refuse(connect.CodeAlreadyExists, "there is already a shim %q; `heddle shims renew %[1]s` gives it a new configuration", name)
	}
	return nil
}

// AddShim makes a shim whose token has the given digest.
func (c *Core) AddShim(now time.Time, caller *User, request *heddlev1.AddShimRequest, digest []byte) (*heddlev1.Shim, error) {
	if err := RequireAdmin(caller, "add a shim"); err != nil {
		return nil, err
	}
	if err := CheckName("shim name", request.Name); err != nil {
		return nil, invalid(err)
	}
	for _, name := range slices.Sorted(maps.Keys(request.MaxCapacity)) {
		// One at a time, since a total may be more than any one node or task can have.
		if err := resource.CheckName(name); err != nil {
			return nil, invalid(err)
		} else if amount := request.MaxCapacity[name]; !(amount >= 0) || len(request.MaxCapacity) > maxShimResources {
			return nil, refuse(connect.CodeInvalidArgument, "max_capacity takes at most %d amounts, each 0 or more", maxShimResources)
		}
	}
	if err := c.checkFreeName(request.Name); err != nil {
		return nil, err
	} else if c.shims.byName.Len() >= maxShims {
		return nil, refuse(connect.CodeResourceExhausted, "the cluster has its limit of %d shims; `heddle shims remove` frees a place", maxShims)
	}
	c.step()
	s := c.addShim(&recordv1.Shim{Name: request.Name, TokenDigest: digest, MaxCapacity: request.MaxCapacity})
	c.open.tokens = append(c.open.tokens, TokenChange{New: string(digest)})
	c.standInFor(now, s)
	c.touchShim(s)
	return s.view(), nil
}

func (c *Core) adminShim(caller *User, name, deed string) (*shim, error) {
	if err := RequireAdmin(caller, deed); err != nil {
		return nil, err
	}
	if s, ok := c.shims.byName.Get(name); ok {
		return s, nil
	}
	return nil, connect.NewError(connect.CodeNotFound, suggest.Unknown("shim", clip(name, 80), c.shims.byName.Keys()))
}

// replaceShimToken begins a step. With a nil digest, the shim has no token.
func (c *Core) replaceShimToken(now time.Time, s *shim, digest []byte) {
	c.step()
	c.endShimSession(now, s, ErrBadToken())
	c.open.tokens = append(c.open.tokens, TokenChange{Old: string(s.TokenDigest), New: string(digest)})
	delete(c.shims.byToken, string(s.TokenDigest))
	if s.TokenDigest = digest; digest != nil {
		c.shims.byToken[string(digest)] = s
	}
	c.touchShim(s)
}

// RenewShim replaces a shim's token.
func (c *Core) RenewShim(now time.Time, caller *User, name string, digest []byte) (*heddlev1.Shim, error) {
	s, err := c.adminShim(caller, name, "renew a shim")
	if err != nil {
		return nil, err
	}
	c.replaceShimToken(now, s, digest)
	return s.view(), nil
}

// RemoveShim forgets a shim. Its record goes last, so that a crash leaves nothing charged to nobody.
func (c *Core) RemoveShim(now time.Time, caller *User, name string) error {
	s, err := c.adminShim(caller, name, "remove a shim")
	if err != nil {
		return err
	}
	c.endShimSession(now, s, ErrBadToken())
	c.dropStandIn(now, s)
	for _, u := range s.accounts {
		c.step()
		c.charge(now, u, resource.Vector{}.Sub(u.held))
		u.shim = nil
	}
	c.replaceShimToken(now, s, nil)
	c.shims.byName.Delete(name)
	return nil
}

// ListShims returns a page of shims.
func (c *Core) ListShims(request *heddlev1.ListShimsRequest) *heddlev1.ListShimsResponse {
	page, next := pageByName(&c.shims.byName, request.PageToken, request.PageSize, (*shim).view)
	return &heddlev1.ListShimsResponse{Shims: page, NextPageToken: next}
}

func (s *shim) state() string {
	switch {
	case s.session == nil:
		return "disconnected"
	case s.standIn != nil:
		return "replaying"
	}
	return "connected"
}

func (s *shim) view() *heddlev1.Shim {
	var held resource.Vector
	for _, u := range s.accounts {
		held = held.Add(u.held)
	}
	view := &heddlev1.Shim{
		Name: s.Name, State: s.state(), Program: s.Program, Version: s.Version, Capabilities: s.Capabilities, Nodes: s.Nodes,
		Capacity: vectorOf(s.Capacity).Map(), Allocated: held.Map(), Since: stamp(s.since), MaxCapacity: s.MaxCapacity,
	}
	if k := s.session; k != nil {
		view.Allocations, view.Asks, view.Reason = int32(len(k.allocations)), int32(len(k.asks)), k.pauseReason()
	} else if held != (resource.Vector{}) {
		view.Reason = "its last known use stays charged until it is back, or is removed"
	}
	return view
}
