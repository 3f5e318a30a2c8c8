package sched

import (
	"slices"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// limit is the most of one resource.
type limit struct {
	name   string
	amount int64
}

// account is the guaranteed allocations of a queue, or of one user in it, and their limits.
type account struct {
	owner   *queue
	user    string // "" for the queue's own
	used    resource.Vector
	lasting resource.Vector // a part of used
	limits  []limit
	parked  []*line
	// keptFor is a line that did not fit under the limits even after a release. Once it is
	// old, later lines must leave room for it, or small ones could keep it out for ever.
	keptFor *line
	// keptUntil is when its reservation starts, if it has one. What ends before then need leave it nothing.
	keptUntil int64
	keeping   bool // keptFor has been old, which a growing mean run time must not undo
	loose     bool // it is in pass.loosened
	hopes     hopes
}

func (s *Scheduler) limitsOf(amounts []Amount) (limits []limit) {
	for _, a := range amounts {
		limits = append(limits, limit{a.Name, a.Of(s.capacity, true)})
	}
	return limits
}

func (q *queue) accountOf(user string) *account {
	if q.perUser == nil {
		q.perUser = map[string]*account{}
	}
	if q.perUser[user] == nil {
		q.perUser[user] = &account{owner: q, user: user, limits: q.userMax}
	}
	return q.perUser[user]
}

// exceeded returns the first limit that need would pass on top of used, or nil.
func (acc *account) exceeded(used, need resource.Vector) *limit {
	for i := range acc.limits {
		l := &acc.limits[i]
		if amount := need.Get(l.name); amount > 0 && used.Get(l.name)+amount > l.amount {
			return l
		}
	}
	return nil
}

// limitedBy returns the first account whose limits keep a line's first ask from starting, or nil.
func (s *Scheduler) limitedBy(l *line) *account {
	if l.shape.yields() {
		return nil
	}
	for _, acc := range l.member.limited {
		if acc.exceeded(acc.used.Add(s.keptFrom(acc, l)), l.shape.total) != nil {
			return acc
		}
	}
	return nil
}

// keptFrom returns what a line must leave under an account's limits for another.
func (s *Scheduler) keptFrom(acc *account, l *line) resource.Vector {
	if acc.keptFor == nil || acc.keptFor == l {
		return resource.Vector{}
	}
	kept, a := acc.keptFor.asks.first(), l.asks.first()
	acc.keeping = acc.keeping || kept.App.member.leaf.Policy != Fair || s.old(kept.since)
	if !acc.keeping || l.shape.endFrom(s.now) <= acc.keptUntil || outranks(a.App, kept.App) {
		return resource.Vector{}
	}
	return acc.keptFor.shape.total
}

// outranks reports whether one app's priority passes another's.
func outranks(a, b *App) bool {
	return a.Priority > b.Priority && a.member.leaf == b.member.leaf && (a.member == b.member || a.member.leaf.PriorityAcrossUsers)
}

func (s *Scheduler) park(l *line, acc *account) {
	if l.reservation != nil {
		s.cancelReservation(l.reservation)
	}
	s.unfirm(l)
	s.setState(l, parked)
	l.parkedOn, acc.parked = acc, append(acc.parked, l)
	// A line that waits at one limit must not hold room under another, or two could wait for each other.
	for _, other := range l.member.limited {
		if other != acc && other.keptFor == l {
			other.keptFor = nil
			s.markLoose(other)
		}
	}
	if acc.keptFor == l {
		acc.keptUntil = 0
	}
	s.nextInTurn(l.member.leaf)
}

// noteKeptStarts lets work backfill under a limit that is kept for a line which now waits for nodes.
func (s *Scheduler) noteKeptStarts() {
	for _, r := range s.reservations {
		for _, acc := range r.line.member.limited {
			if acc.keptFor == r.line && acc.keptUntil != r.start {
				acc.keptUntil = r.start
				s.markLoose(acc)
			}
		}
	}
}

// loosen follows a release by a member.
func (s *Scheduler) loosen(m *member) {
	for _, acc := range m.limited {
		s.markLoose(acc)
	}
}

func (s *Scheduler) markLoose(acc *account) {
	if s.relieve(acc); len(acc.parked) > 0 && !acc.loose {
		acc.loose, s.loosened, s.rethink = true, append(s.loosened, acc), true
	}
}

// unpark admits the lines that now fit under the limits that stopped them.
func (s *Scheduler) unpark() {
	for _, acc := range s.loosened {
		acc.loose = false
		var oldest *line
		acc.parked = slices.DeleteFunc(acc.parked, func(l *line) bool {
			if acc.exceeded(acc.used.Add(s.keptFrom(acc, l)), l.shape.total) == nil {
				l.parkedOn = nil
				s.admit(l)
				return true
			}
			if acc.keptFor == nil && (oldest == nil || l.asks.first().since < oldest.asks.first().since) && !acc.blocks(l) {
				oldest = l
			}
			return false
		})
		if oldest != nil && s.couldFit(oldest.shape, true) {
			acc.keptFor, acc.keeping, acc.keptUntil = oldest, false, 0
		}
	}
	s.loosened = s.loosened[:0]
}
