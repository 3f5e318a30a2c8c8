package sched

// askList keeps a line's asks by their place. Nearly all arrive in that order, and those
// form a chain, in which an ask comes and goes at no cost. The others are in a heap.
type askList struct {
	head, tail *Ask
	others     heap[*Ask]
	least      *Ask
}

// place orders one user's equal asks. It changes only while an ask is in no line.
func (a *Ask) place() rank { return rank{-int64(a.App.Priority), float64(a.App.seq), a.seq} }

func (l *askList) empty() bool { return l.least == nil }

func (l *askList) first() *Ask { return l.least }

func (l *askList) add(a *Ask) {
	switch at := a.place(); {
	case l.tail == nil:
		l.head, l.tail = a, a
	case l.tail.place().before(at):
		a.prev, l.tail.next, l.tail = l.tail, a, a
		return
	default:
		l.others.set(a, &a.slot, at)
	}
	l.findLeast()
}

func (l *askList) remove(a *Ask) {
	if a.slot != 0 {
		l.others.remove(&a.slot)
		l.findLeast()
		return
	}
	if a.prev == nil {
		l.head = a.next
	} else {
		a.prev.next = a.next
	}
	if a.next == nil {
		l.tail = a.prev
	} else {
		a.next.prev = a.prev
	}
	a.prev, a.next = nil, nil
	l.findLeast()
}

func (l *askList) findLeast() {
	if l.least = l.head; !l.others.empty() && (l.head == nil || l.others.cells[0].before(l.head.place())) {
		l.least = l.others.first()
	}
}

// each visits the asks in no particular order.
func (l *askList) each(visit func(*Ask)) {
	for a := l.head; a != nil; a = a.next {
		visit(a)
	}
	for _, c := range l.others.cells {
		visit(c.item)
	}
}
