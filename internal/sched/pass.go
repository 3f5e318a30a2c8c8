package sched

import "time"

const (
	// maxReservations bounds the work of a pass, and how much can stand idle for waiting asks.
	maxReservations = 4
	// maxLeaders is how many lines that do not fit a pass looks at for them.
	maxLeaders = 2 * maxReservations
)

// pass is the state of one round of decisions, which Next takes a step further.
//
// A pass first leads: it serves the main order, and the first lines that do not
// fit get reservations. Then it wakes what the nodes that have grown could hold,
// and serves that by backfill. Then come preemption and promotion, and last the work that yields.
type pass struct {
	rethink bool // something has happened that calls for a new pass
	leading bool
	leaders int // the lines that did not fit in this pass
	granted int // the reservations that it has given out, apart from those for the starving

	reservations []*reservation // in order
	// confirmed is how many of them this pass has made or kept. The rest stand only until a line that is ahead needs their room.
	confirmed int
	asides    []*rung
	firm      []*line // that come before the main order
	starving  int     // among them

	grown    []*Node
	unjudged []*line
	hopeless []*line
	loosened []*account
	woken    []*shape
}

// Next makes the next decision, if there is one to make.
func (s *Scheduler) Next(now time.Time) (d Decision, ok bool) {
	s.setTime(now)
	if s.resized {
		s.resize()
	}
	for {
		switch {
		case len(s.ripe) > 0:
			d = s.deliver()
		case s.rethink:
			s.beginPass()
		case s.leading:
			s.lead(&d)
		case s.first(backfillOrder) != nil:
			s.fill(s.first(backfillOrder), &d, queued)
		case s.preemptionDue():
			d = s.preempt()
		case len(s.worthy)+len(s.relieved) > 0:
			d = s.promote()
		case s.first(spareOrder) != nil:
			s.fill(s.first(spareOrder), &d, dormant)
		default:
			return Decision{}, false
		}
		if len(d.Allocations)+len(d.Victims)+len(d.Promoted) > 0 {
			return d, true
		}
	}
}

func (s *Scheduler) beginPass() {
	s.retryClaims()
	s.unpark()
	s.age()
	for _, r := range s.asides {
		r.aside = false
		s.rerank(r, mainOrder)
	}
	s.asides = s.asides[:0]
	s.rethink, s.leading, s.leaders, s.granted, s.confirmed = false, true, 0, 0, 0
}

// lead serves the next line in the main order.
func (s *Scheduler) lead(d *Decision) {
	l := s.nextLeader()
	if l == nil {
		s.endLeading()
		return
	}
	if s.standsAside(l) {
		return
	}
	if acc := s.limitedBy(l); acc != nil {
		s.park(l, acc)
		return
	}
	if r := l.reservation; r != nil && r == s.reservations[s.confirmed] && s.stillGood(r) {
		s.confirm(r)
		return
	}
	if p := l.shape.pool; p.open > 0 && p.reserved == p.open && s.confirmed == len(s.reservations) {
		s.passOver(l)
		return
	}
	if l.reservation == nil && s.stillBlocked(l.shape) {
		s.passBlocked(l)
		return
	}
	if l.reservation == nil {
		if missing := s.place(l, d); missing == 0 {
			return
		} else if s.confirmed == len(s.reservations) {
			s.wait(l, missing, nil)
			return
		}
	}
	previous := l.reservation
	s.liftUnconfirmed()
	if missing := s.place(l, d); missing != 0 {
		s.wait(l, missing, previous)
	}
}

// nextLeader returns a firm line that this pass has not seen, or else the first in the main order.
func (s *Scheduler) nextLeader() *line {
	if l := s.nextFirm(); l != nil || s.granted >= maxReservations || s.leaders >= maxLeaders {
		return l
	}
	return s.first(mainOrder)
}

// wait gives a line that does not fit a reservation, or else sets it aside.
func (s *Scheduler) wait(l *line, missing int, previous *reservation) {
	l.shape.putToSleep(missing)
	switch r := s.reserve(l, missing, previous); {
	case r != nil:
		s.confirm(r)
	case l.shape.pool.reserved > 0 && s.couldFit(l.shape, true):
		s.passOver(l)
	case s.lasting > 0 && s.couldFit(l.shape, true):
		l.shape.blockedAt = s.now
		s.passBlocked(l)
	default:
		s.giveUpPlace(l)
		s.setState(l, hopeless)
		s.hopeless = append(s.hopeless, l)
		s.nextInTurn(l.member.leaf)
	}
}

// confirm counts a reservation as this pass's. Each user gets one, and under Easy or FIFO each queue.
func (s *Scheduler) confirm(r *reservation) {
	l := r.line
	// Behind others, an old ask must also have been passed by for that long, or a queue that is over its share could always hold one node.
	if !l.firm && s.old(s.waitingSince(l.asks.first())) && (s.granted == 0 || s.old(l.servedAt)) {
		s.makeFirm(l, false)
	}
	s.confirmed++
	if s.passOver(l); l.starving {
		return
	}
	if s.granted++; l.member.leaf.Policy == Fair {
		s.setAside(&l.member.rung)
	} else {
		s.setAside(&l.member.leaf.rung)
	}
}

func (s *Scheduler) passOver(l *line) {
	if !l.starving {
		s.leaders++
	}
	s.setAside(&l.rung)
}

func (s *Scheduler) setAside(r *rung) {
	r.aside, s.asides = true, append(s.asides, r)
	s.rerank(r, mainOrder)
}

func (s *Scheduler) endLeading() {
	s.liftUnconfirmed()
	s.leading = false
	s.noteKeptStarts()
	s.wakeGrown()
	for _, l := range s.unjudged {
		if l.state == queued && !l.shape.asleep() {
			s.rouse(l)
		}
	}
	clear(s.unjudged)
	s.unjudged = s.unjudged[:0]
}

// fill serves a line from the room that is left, or puts it into the other state.
func (s *Scheduler) fill(l *line, d *Decision, otherwise lineState) {
	if s.standsAside(l) {
		return
	}
	if acc := s.limitedBy(l); acc != nil {
		s.park(l, acc)
		return
	}
	if !l.shape.asleep() {
		missing := s.place(l, d)
		if missing == 0 {
			return
		}
		l.shape.putToSleep(missing)
	}
	s.setState(l, otherwise)
}

// reviveHopeless follows the opening of a node.
func (s *Scheduler) reviveHopeless() {
	for _, l := range s.hopeless {
		if l.state == hopeless {
			s.admit(l)
		}
	}
	s.hopeless = nil
}
