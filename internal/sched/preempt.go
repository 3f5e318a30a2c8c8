package sched

import (
	"cmp"
	"slices"
	"time"
)

const (
	// A search for victims that fails has looked at every node, so it is repeated
	// only this often, only after a change, and for this many lines at a time.
	preemptionRest     = int64(time.Second)
	preemptionFailures = 16
)

// preemption is the state of taking room back.
type preemption struct {
	claims []*claim
	ripe   []*claim // whose victims have gone
	doomed []*Allocation

	contenders int     // the lines that could ever preempt
	due        int64   // when the next of them has waited long enough
	round      []*line // those still to be tried in this round
	failures   int
	notBefore  int64
	roundAt    int64
	changedAt  int64  // the first round in the present state
	roundSaw   uint64 // the version at the end of the last round
}

// contends reports whether a line could ever preempt a guaranteed allocation.
func (l *line) contends() bool {
	leaf := l.member.leaf
	if l.shape.yields() || leaf.PreemptAfter == Never {
		return false
	}
	for q := leaf; q != nil; q = q.above {
		if len(q.Guaranteed) > 0 {
			return true
		}
	}
	return leaf.PreemptByPriority
}

func (l *line) preemptsFrom() int64 {
	return l.asks.first().began + int64(l.member.leaf.PreemptAfter)
}

func (s *Scheduler) countContender(l *line, change int) {
	if l.contends() {
		s.contenders += change
	}
}

func (s *Scheduler) watchForPreemption(l *line) {
	if l.contends() {
		s.due = min(s.due, l.preemptsFrom())
	}
}

func (s *Scheduler) nextRound() int64 {
	switch {
	case s.contenders == 0:
		return forever
	case s.roundSaw != s.version:
		return max(min(s.due, s.roundAt+preemptionRest), s.notBefore)
	}
	return max(s.due, s.notBefore)
}

// PausePreemption stops nothing that is guaranteed until then, as while nodes with room may still be coming back.
func (s *Scheduler) PausePreemption(until time.Time) { s.notBefore = until.UnixNano() }

// Wake returns when Next must be called even if nothing happens, or zero.
func (s *Scheduler) Wake() time.Time {
	if at := s.nextRound(); at != forever {
		return time.Unix(0, at)
	}
	return time.Time{}
}

func (s *Scheduler) preemptionDue() bool { return len(s.round) > 0 || s.nextRound() <= s.now }

// preempt tries to make room for the next line of a round.
func (s *Scheduler) preempt() Decision {
	if len(s.round) == 0 {
		s.beginRound()
		return Decision{}
	}
	l := s.round[0]
	if l.state != gone && !s.standsAside(l) && l.contends() && l.preemptsFrom() <= s.now && s.entitled(l) {
		if p := s.planPreemption(l); p != nil {
			return s.claim(l, p)
		}
		l.failedAt = s.now
		s.failures++
	}
	if s.round = s.round[1:]; s.failures == preemptionFailures && len(s.round) > 0 {
		// Those that were not reached come first in the next round, unless they too have failed in this state.
		if s.round[0].failedAt < s.changedAt {
			s.roundSaw = 0
		}
		s.round = nil
	}
	return Decision{}
}

func (s *Scheduler) beginRound() {
	if s.roundSaw != s.version && s.roundSaw != 0 {
		s.changedAt = s.now
	}
	s.due, s.roundAt, s.roundSaw, s.failures = forever, s.now, s.version, 0
	s.root.eachLeaf(func(leaf *queue) {
		for _, l := range leaf.lines {
			switch {
			case !l.contends():
			case l.preemptsFrom() > s.now:
				s.watchForPreemption(l)
			case s.entitled(l):
				s.round = append(s.round, l)
			}
		}
	})
	slices.SortFunc(s.round, func(a, b *line) int {
		x, y := a.asks.first(), b.asks.first()
		return cmp.Or(
			cmp.Compare(a.failedAt, b.failedAt),
			cmp.Compare(a.member.leaf.passing(x), b.member.leaf.passing(y)),
			s.userRank(x, mainOrder, nil).compare(s.userRank(y, mainOrder, nil)))
	})
}

// entitled reports whether a line's first ask has any right to preempt.
func (s *Scheduler) entitled(l *line) bool {
	return l.member.leaf.PreemptByPriority || s.guaranteeFor(l) != nil
}

// guaranteeFor returns the first queue, from the leaf up, whose guarantee has room for a line's first ask.
func (s *Scheduler) guaranteeFor(l *line) *queue {
	q := l.member.leaf
	for q != nil && !q.guarantees(l) {
		q = q.above
	}
	return q
}

// guarantees reports whether the ask needs something that the queue is guaranteed, and stays within all such guarantees.
func (q *queue) guarantees(l *line) (some bool) {
	for name, guaranteed := range q.guaranteed.All() {
		if need := l.shape.total.Get(name); need > 0 {
			if q.used.Get(name)+need > guaranteed {
				return false
			}
			some = true
		}
	}
	return some
}

// displace claims a place for a line's first ask that only allocations which yield are in the way of.
func (s *Scheduler) displace(l *line, d *Decision, bins []bin) (missing int) {
	p := s.newPlan(l)
	for i := range bins {
		if b := &bins[i]; b.used {
			o := p.option(b.node, b.contents(l.shape.units))
			if o == nil {
				return 1
			}
			p.apply(o)
		}
	}
	*d = s.claim(l, p)
	return 0
}

// planPreemption returns the cheapest way that it finds to start a line's first ask, or nil. It changes nothing.
func (s *Scheduler) planPreemption(l *line) *plan {
	nodes := slices.DeleteFunc(slices.Clone(s.candidates(l.shape.pool.labels)), func(n *Node) bool {
		return !n.open || l.shape.pool.seatOf(n) == nil
	})
	// At a limit, victims from beneath it free both the limit and the nodes.
	scopes := []*account{nil}
	if acc := s.limitedBy(l); acc != nil {
		scopes = []*account{acc, nil}
	}
	for _, scope := range scopes {
		var best *plan
		found := 0
		for _, domain := range byValue(nodes, l.shape.key.same) {
			p := s.newPlan(l)
			p.forceful, p.scope = true, scope
			if !p.fitNodes(domain) || !p.fitLimits() || !p.worthwhile() {
				continue
			}
			if best == nil || p.cost.before(best.cost) {
				best = p
			}
			if found++; found == glance {
				break
			}
		}
		if best != nil {
			return best
		}
	}
	return nil
}

// byValue splits nodes by a label's value.
func byValue(nodes []*Node, key string) (domains [][]*Node) {
	if key == "" {
		return [][]*Node{slices.Clone(nodes)}
	}
	index := map[string]int{}
	for _, n := range nodes {
		i, seen := index[n.Labels[key]]
		if !seen {
			i, index[n.Labels[key]], domains = len(domains), len(domains), append(domains, nil)
		}
		domains[i] = append(domains[i], n)
	}
	return domains
}
