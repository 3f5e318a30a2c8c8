package sched

// line is one user's waiting asks of one shape in one queue. Only its first is ever tried.
type line struct {
	rung
	member   *member
	shape    *shape
	asks     askList
	lastSpec *AskSpec // of the ask that was last looked up
	state    lineState
	parkedOn *account
	servedAt int64 // when it was last given anything

	reservation    *reservation
	firm, starving bool
	failedAt       int64 // when no preemption could help it

	listed bool // among its owner's paused lines

	blocked bool // only while passBlocked has its queue's turn move on

	inShape, inLeaf, inAll int
}

type lineKey struct {
	member *member
	shape  *shape
}

type lineState uint8

const (
	gone        lineState = iota
	queued                // in the main order, which also gives out reservations
	backfilling           // also in the order of backfill, as it may fit around the reservations
	scavenging            // it yields, and may fit
	dormant               // it yields, and does not fit
	parked                // at a limit
	hopeless              // the open nodes could not hold it even if they were idle
	paused                // with its owner
)

// in reports whether a line in this state stands in an order.
func (st lineState) in(o order) bool {
	switch o {
	case mainOrder:
		return st == queued || st == backfilling
	case backfillOrder:
		return st == backfilling
	}
	return st == scavenging
}

// file puts an ask into its line or takes it out, as it now waits or not.
func (s *Scheduler) file(a *Ask) {
	leaf := a.App.member.leaf
	if leaf.Policy != FIFO || a.App.yields() || a.steppedAside {
		a.steppedAside = a.steppedAside && a.waits()
		s.setInLine(a, a.waits())
		return
	}
	if a.waits() {
		leaf.turns.set(a, &a.turn, rank{leaf.passing(a), float64(a.App.seq), a.seq})
	} else {
		leaf.turns.remove(&a.turn)
	}
	s.nextInTurn(leaf)
}

// nextInTurn has only the first ask of a FIFO queue in a line, so that nothing passes it. One that
// waits at its own user's limit, for nodes that are not there, for lasting allocations or for its owner, steps aside and holds nobody up.
func (s *Scheduler) nextInTurn(leaf *queue) {
	for {
		var first *Ask
		if !leaf.turns.empty() {
			first = leaf.turns.first()
			s.setInLine(first, true)
		}
		if leaf.atTheHead != nil && leaf.atTheHead != first {
			s.setInLine(leaf.atTheHead, false)
		}
		if leaf.atTheHead = first; first == nil || !first.line.stuck() {
			return
		}
		leaf.turns.remove(&first.turn)
		first.steppedAside, leaf.atTheHead = true, nil
	}
}

func (l *line) stuck() bool {
	acc := l.parkedOn
	return l.state == hopeless || l.state == paused || l.blocked || acc != nil && (acc.user != "" || acc.blocks(l))
}

func (s *Scheduler) setInLine(a *Ask, in bool) {
	l := a.line
	switch {
	case in && l == nil:
		l = s.lineFor(a)
		a.line = l
		l.member.waiting++
		l.asks.add(a)
		if l.asks.first() == a {
			s.newFirst(l)
		}
	case !in && l != nil:
		first := l.asks.first() == a
		a.line = nil
		l.member.waiting--
		if l.asks.remove(a); first {
			s.newFirst(l)
		}
	}
}

// newFirst follows a change of a line's first ask that was not a placement.
func (s *Scheduler) newFirst(l *line) {
	s.version++
	s.giveUpPlace(l)
	if l.asks.empty() {
		s.dropLine(l)
		return
	}
	s.watchForPreemption(l)
	s.admit(l)
}

// served follows a placement, or a claim, for a line's first ask.
func (s *Scheduler) served(l *line) {
	a, m := l.asks.first(), l.member
	l.servedAt, a.since = s.now, s.now
	m.noteTurn(s.now)
	s.giveUpPlace(l)
	switch {
	case a.waits():
		a.predicted = s.predict(a)
	case a.turn != 0:
		s.file(a)
	default:
		a.line, a.steppedAside = nil, false
		l.member.waiting--
		if l.asks.remove(a); l.asks.empty() {
			s.dropLine(l)
		}
	}
	s.rankLine(l)
	s.reorder(m)
}

// giveUpPlace frees what was kept for a line's first ask.
func (s *Scheduler) giveUpPlace(l *line) {
	s.unfirm(l)
	if l.reservation != nil {
		s.cancelReservation(l.reservation)
	}
	for _, acc := range l.member.limited {
		if acc.keptFor == l {
			acc.keptFor = nil
			s.markLoose(acc)
		}
	}
}

func (s *Scheduler) lineFor(a *Ask) *line {
	if l := a.App.lastLine; l != nil && !l.asks.empty() && l.lastSpec == a.AskSpec {
		return l
	}
	m, key := a.App.member, s.keyOf(&a.App.AppSpec, a.AskSpec)
	sh := s.shapes[key]
	if sh == nil {
		sh = s.newShape(key, a.AskSpec)
		s.shapes[key] = sh
	}
	l := s.lines[lineKey{m, sh}]
	if l == nil {
		l = &line{member: m, shape: sh, inShape: len(sh.lines), inLeaf: len(m.leaf.lines), inAll: len(s.allLines)}
		s.allLines = append(s.allLines, l)
		l.rung = rung{parent: &m.rung, line: l}
		s.lines[lineKey{m, sh}], sh.lines, m.leaf.lines = l, append(sh.lines, l), append(m.leaf.lines, l)
		m.addPresence(1)
		s.countContender(l, 1)
	}
	a.App.lastLine, l.lastSpec = l, a.AskSpec
	return l
}

func (s *Scheduler) dropLine(l *line) {
	s.setState(l, gone)
	s.aging.remove(&l.ageSlot)
	sh, leaf := l.shape, l.member.leaf
	delete(s.lines, lineKey{l.member, sh})
	l.member.addPresence(-1)
	s.countContender(l, -1)
	s.allLines[len(s.allLines)-1].inAll = l.inAll
	s.allLines = swapOut(s.allLines, l.inAll)
	leaf.lines[len(leaf.lines)-1].inLeaf = l.inLeaf
	leaf.lines = swapOut(leaf.lines, l.inLeaf)
	sh.lines[len(sh.lines)-1].inShape = l.inShape
	if sh.lines = swapOut(sh.lines, l.inShape); len(sh.lines) == 0 {
		s.dropShape(sh)
		delete(s.shapes, sh.key)
	}
}

// swapOut replaces the item at i by the last one.
func swapOut[T any](list []*T, i int) []*T {
	last := len(list) - 1
	list[i], list[last] = list[last], nil
	return list[:last]
}

func (s *Scheduler) setState(l *line, state lineState) {
	if l.parkedOn != nil {
		l.parkedOn.parked, l.parkedOn = without(l.parkedOn.parked, l), nil
	}
	before := l.state
	l.state = state
	for o := range orders {
		if before.in(o) != state.in(o) {
			s.rerank(&l.rung, o)
		}
	}
}

// admit has the next pass look at a line afresh.
func (s *Scheduler) admit(l *line) {
	if l.shape.yields() {
		s.setState(l, scavenging)
		s.rerank(&l.rung, spareOrder)
		return
	}
	s.setState(l, queued)
	s.rerank(&l.rung, mainOrder)
	s.unjudged, s.rethink = append(s.unjudged, l), true
}

// rouse lets a line whose shape may fit try for the room that the reservations leave.
func (s *Scheduler) rouse(l *line) {
	switch l.state {
	case queued, hopeless:
		// A holder was tried just before, with more room than this.
		if l.reservation == nil {
			s.setState(l, backfilling)
		}
	case dormant:
		s.setState(l, scavenging)
	}
}
