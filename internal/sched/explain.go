package sched

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// Reason says why an ask waits.
type Reason struct {
	Code string
	Text string
}

// The codes of reasons.
const (
	// ReasonNoNodes says that the registered nodes could not hold the ask even if they were idle.
	ReasonNoNodes = "no_nodes"
	// ReasonNodesClosed says that it needs nodes that are drained or out of reach.
	ReasonNodesClosed = "nodes_unavailable"
	// ReasonQueueLimit and ReasonUserLimit say that it would pass a queue's max or user_max.
	ReasonQueueLimit = "queue_limit"
	ReasonUserLimit  = "user_limit"
	// ReasonOrder says that it is not the first in a FIFO queue.
	ReasonOrder = "order"
	// ReasonReserved says that it fits, but only where it would delay a reservation.
	ReasonReserved = "reserved"
	// ReasonFragmentation says that enough is free, but in pieces that are too small.
	ReasonFragmentation = "fragmentation"
	// ReasonResources says that too little is free.
	ReasonResources = "resources"
	// ReasonPreempting says that room is being cleared for it.
	ReasonPreempting = "preempting"
	// ReasonStarting says that it fits, and is about to be placed.
	ReasonStarting = "starting"
)

func (acc *account) code() string {
	if acc.user != "" {
		return ReasonUserLimit
	}
	return ReasonQueueLimit
}

func (acc *account) describe(l *limit) string {
	if acc.user != "" {
		return fmt.Sprintf("queue %s allows each user %s %s (user_max)", acc.owner.path, l.name, resource.Format(l.name, l.amount))
	}
	return fmt.Sprintf("queue %s has a max of %s %s", acc.owner.path, l.name, resource.Format(l.name, l.amount))
}

// Explain says why an ask that wants something has not been placed. It costs about as much as trying to.
func (s *Scheduler) Explain(now time.Time, a *Ask) Reason {
	s.setTime(now)
	if s.resized {
		s.resize()
	}
	if !a.waits() {
		return Reason{ReasonPreempting, fmt.Sprintf("it starts once what it preempts has stopped: %s", count(max(len(a.claims[0].awaited), 1), "task"))}
	}
	l := a.line
	if l == nil {
		leaf := a.App.member.leaf
		return Reason{ReasonOrder, fmt.Sprintf("queue %s is first in, first out, and job %s, the first of %d, still waits",
			leaf.path, leaf.atTheHead.App.ID, len(leaf.turns.cells))}
	}
	sh := l.shape
	if sh.reasonVersion != s.version {
		sh.reason, sh.reasonVersion = s.explainShape(a, sh), s.version
	}
	acc := s.limitedBy(l)
	switch code := sh.reason.Code; {
	case code == ReasonNoNodes || code == ReasonNodesClosed:
	case acc != nil:
		return s.explainLimit(acc, l)
	case code == ReasonReserved:
		return s.explainReserved(l)
	}
	return sh.reason
}

func (s *Scheduler) explainLimit(acc *account, l *line) Reason {
	need, kept := l.shape.total, s.keptFrom(acc, l)
	limit := acc.exceeded(acc.used.Add(kept), need)
	amount := func(v resource.Vector) string { return resource.Format(limit.name, v.Get(limit.name)) }
	holder := "the queue"
	if acc.user != "" {
		holder = acc.user
	}
	text := fmt.Sprintf("%s; %s holds %s, and it needs %s", acc.describe(limit), holder, amount(acc.used), amount(need))
	if acc.exceeded(acc.used, need) == nil {
		text += fmt.Sprintf(", but %s is kept for job %s, which has waited longer", amount(kept), acc.keptFor.asks.first().App.ID)
	}
	return Reason{acc.code(), text}
}

func (s *Scheduler) explainShape(a *Ask, sh *shape) Reason {
	if !s.couldFit(sh, false) {
		return Reason{ReasonNoNodes, s.whyNever(&a.App.AppSpec, a.AskSpec, sh)}
	}
	p := sh.pool
	if !s.couldFit(sh, true) {
		return Reason{ReasonNodesClosed, fmt.Sprintf("it needs %s, which takes nodes that are drained or out of reach: %d of its %s are",
			sh.describe(), p.nodes-p.open, count(p.nodes, "eligible node"))}
	}
	if bins, _ := s.find(query{shape: sh, end: sh.endFrom(s.now)}, p, 0); bins != nil {
		if s.yielding > 0 && !sh.yields() {
			if bins, _ = s.find(query{shape: sh, end: sh.endFrom(s.now)}, s.poolOf(sh, clearView, sh.key.same), 0); bins == nil {
				return Reason{ReasonPreempting, "preemptible or revocable jobs hold its room; it starts once they have been stopped for it"}
			}
		}
		return Reason{ReasonStarting, "it fits, and is about to be placed"}
	}
	bins, missing := s.find(query{shape: sh}, p, 0)
	if bins != nil {
		return Reason{Code: ReasonReserved}
	}
	free := p.whole.free
	p.byFree.each(&bounds{}, resource.Vector{}, false, func(d *domain) bool {
		free = free.Add(d.free)
		return true
	})
	for name, amount := range sh.total.All() {
		if has := free.Get(name); has < amount {
			return Reason{ReasonResources, fmt.Sprintf("it needs %s, and %s %s is %s on its %s",
				sh.describe(), name, resource.Format(name, has), sh.freeWord(), count(p.open, "open node"))}
		}
	}
	return Reason{ReasonFragmentation, s.explainPieces(sh, free, missing)}
}

// explainPieces says how room that is enough in all falls short.
func (s *Scheduler) explainPieces(sh *shape, free resource.Vector, missing int) string {
	text := fmt.Sprintf("it needs %s; %s have %v free in all, but ", sh.describe(), count(sh.pool.open, "node"), only(free, sh.total))
	switch u := &sh.units[0]; {
	case sh.key.same != "":
		return text + fmt.Sprintf("not enough of it under one value of %q", sh.key.same)
	case len(sh.units) > 1:
		return text + "its tasks cannot be packed into the pieces"
	case u.count > 1:
		return text + fmt.Sprintf("in pieces that hold only %d", u.count-missing)
	}
	most, need := sh.pool.whole.index.root.most, needOf(sh.total, 0)
	switch {
	case most.devices < need.devices:
		return text + fmt.Sprintf("no node has more than %s free", count(int(most.devices), "whole GPU"))
	case most.fraction < need.fraction:
		return text + fmt.Sprintf("no GPU has more than %s free", resource.Format(resource.GPU, most.fraction))
	case most.cpu < need.cpu:
		return text + fmt.Sprintf("no node has more than cpu %s free", resource.Format(resource.CPU, most.cpu))
	case most.mem < need.mem:
		return text + fmt.Sprintf("no node has more than mem %s free", resource.Format(resource.Mem, most.mem))
	}
	return text + "no one node has all of it"
}

func (s *Scheduler) explainReserved(l *line) Reason {
	r := s.inTheWay(l)
	if r == nil {
		return Reason{ReasonStarting, "it fits, and is about to be placed"}
	}
	text := fmt.Sprintf("it fits now, but only in room that is reserved on %s for job %s", count(len(r.nodes), "node"), r.line.asks.first().App.ID)
	if r.start == someday {
		return Reason{ReasonReserved, text + ", and it has no time limit"}
	}
	text += ", which starts within " + resource.FormatDuration(time.Duration(max(r.start-s.now, 0)))
	if limit := l.shape.key.limit; limit > 0 {
		return Reason{ReasonReserved, text + "; its own limit is " + resource.FormatDuration(limit)}
	}
	return Reason{ReasonReserved, text + "; it has no time limit"}
}

// inTheWay returns the earliest reservation of another's that keeps a line from free room.
func (s *Scheduler) inTheWay(l *line) (first *reservation) {
	for _, r := range s.reservations {
		if r.line == l || l.shape.endFrom(s.now) <= r.start || first != nil && first.start <= r.start {
			continue
		}
		for _, n := range r.nodes {
			if l.shape.pool.seatOf(n) != nil && l.shape.slotsIn(&n.room) > 0 {
				first = r
				break
			}
		}
	}
	return first
}

func (sh *shape) freeWord() string {
	if sh.key.view == lentView {
		return "free or lendable"
	}
	return "free"
}

func (sh *shape) describe() string {
	switch u := &sh.units[0]; {
	case sh.single():
		return sh.total.String()
	case len(sh.units) > 1:
		return fmt.Sprintf("%v at once", sh.total)
	case sh.apart:
		return fmt.Sprintf("%v on each of %s", u.size, count(u.count, "node"))
	default:
		return fmt.Sprintf("%s of %v at once", count(u.count, "task"), u.size)
	}
}

// only returns v's amounts of the resources that wanted has.
func only(v, wanted resource.Vector) (kept resource.Vector) {
	for name := range wanted.All() {
		kept = kept.With(name, v.Get(name))
	}
	return kept
}
