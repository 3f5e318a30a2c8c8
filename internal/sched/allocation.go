package sched

import (
	"cmp"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// Class says whether an allocation can be taken back.
type Class uint8

// The classes.
const (
	// Guaranteed allocations count against their node and their queue.
	Guaranteed Class = iota
	// Preemptible allocations take what no guaranteed one can use. They are counted apart, and yield to any.
	Preemptible
	// Revocable allocations are like those, and also take what nodes lend.
	Revocable
)

// Allocation is resources held on a node. Once the scheduler holds it, its exported fields are for reading.
type Allocation struct {
	App     *App
	Node    *Node
	Size    resource.Vector
	Devices []int
	Class   Class
	// Promote says that it is revocable, and becomes guaranteed once there is room.
	Promote bool
	// Part is the index of the ask's part that it serves.
	Part int
	// Start and Limit say when it will have ended; with no limit, that is not known.
	Start time.Time
	Limit time.Duration
	// Data belongs to the scheduler's owner.
	Data any

	end       int64
	seq       uint64
	inApp     int
	doomed    bool // it is being stopped
	protected bool
	inDoomed  int
	claim     *claim // set until it is handed to its owner
}

func byEnd(a, b *Allocation) int {
	if a.end != b.end {
		return cmp.Compare(a.end, b.end)
	}
	return cmp.Compare(a.seq, b.seq)
}

func (s *Scheduler) newAllocation(ask *Ask, part int, n *Node, devices []int) *Allocation {
	return &Allocation{
		App: ask.App, Node: n, Size: ask.Parts[part].Size, Devices: devices, Class: ask.App.Class, Promote: ask.App.Promote,
		Part: part, Start: time.Unix(0, s.now), Limit: ask.Limit,
	}
}

// Restore holds an allocation that was made earlier, whether or not it fits.
func (s *Scheduler) Restore(now time.Time, a *Allocation) {
	s.setTime(now)
	s.hold(a)
	a.App.owner.mix.learn(a.Size, 1)
	s.refresh(a.Node)
	s.reorder(a.App.member)
	s.invalidate(a.Node)
}

// Release frees an allocation.
func (s *Scheduler) Release(now time.Time, a *Allocation) {
	s.setTime(now)
	// A gang's tasks end together, and tell no more than one of them does.
	if app := a.App; !a.doomed && (!app.Gang || len(app.allocations) == 1) {
		ran := max(seconds(s.now-a.Start.UnixNano()), 0)
		s.runs.add(ran)
		app.member.noteRun(ran)
	}
	s.free(a)
}

func (s *Scheduler) free(a *Allocation) {
	s.unhold(a)
	if a.doomed {
		s.buried(a)
	}
	if r := a.Node.reservation; r != nil {
		r.releases++
	}
	s.grow(a.Node)
	s.reorder(a.App.member)
	s.loosen(a.App.member)
}

// SetLimit changes how long an allocation will be held at most.
func (s *Scheduler) SetLimit(a *Allocation, limit time.Duration) {
	s.change(a, func() { a.Limit = limit })
}

// change takes an allocation out of all counts while edit runs.
func (s *Scheduler) change(a *Allocation, edit func()) {
	s.unhold(a)
	edit()
	s.hold(a)
	s.grow(a.Node)
	s.invalidate(a.Node)
	s.reorder(a.App.member)
	s.loosen(a.App.member)
}

// Begin moves an allocation's start to now, if it has waited long enough for that to matter.
func (s *Scheduler) Begin(now time.Time, a *Allocation) {
	if s.setTime(now); now.Sub(a.Start) > time.Second {
		a.Start = now
		s.SetLimit(a, a.Limit)
	}
}

// hold counts an allocation everywhere. The caller refreshes its node and reorders its user.
func (s *Scheduler) hold(a *Allocation) {
	s.seq++
	a.seq, a.end = s.seq, endOf(a.Start.UnixNano(), a.Limit)
	list := a.list()
	if n := len(*list); n == 0 || (*list)[n-1].end <= a.end {
		*list = append(*list, a)
	} else {
		at, _ := slices.BinarySearchFunc(*list, a, byEnd)
		*list = slices.Insert(*list, at, a)
	}
	a.inApp, a.App.allocations = len(a.App.allocations), append(a.App.allocations, a)
	s.countOnNode(a, -1)
	s.charge(a, a.Size)
}

func (s *Scheduler) unhold(a *Allocation) {
	list := a.list()
	at, _ := slices.BinarySearchFunc(*list, a, byEnd)
	*list = slices.Delete(*list, at, at+1)
	held := a.App.allocations
	held[len(held)-1].inApp = a.inApp
	a.App.allocations = swapOut(held, a.inApp)
	s.countOnNode(a, +1)
	s.charge(a, resource.Vector{}.Sub(a.Size))
}

func (a *Allocation) list() *[]*Allocation {
	if a.Class != Guaranteed {
		return &a.Node.yielding
	}
	return &a.Node.allocations
}

// countOnNode takes an allocation from its node's rooms (-1), or gives it back (+1).
func (s *Scheduler) countOnNode(a *Allocation, sign int64) {
	n := a.Node
	n.clear.count(a, sign)
	if a.Promote {
		n.hopefuls, s.hopefuls = n.hopefuls-int(sign), s.hopefuls-int(sign)
		s.hopeOn(n)
	}
	if a.Class != Guaranteed {
		s.yielding -= int(sign)
		return
	}
	if n.room.change(a.Size, a.Devices, sign); n.offered != (slack{}) {
		n.capOffer()
	}
	if n.reservation != nil && a.end > n.reservation.start {
		spare := room{free: n.spare}
		spare.change(a.Size, nil, sign)
		n.spare = spare.free
	}
}
