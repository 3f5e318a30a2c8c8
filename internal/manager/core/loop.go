package core

import "time"

// Host does a Loop's I/O.
type Host interface {
	// Commit begins a batch's transaction. If that succeeds, the host calls Committed.
	// If it fails it may still land, so the host drops the loop and its core.
	Commit(*Batch)
	// Release lets out what a committed batch held back.
	Release(*Batch)
}

// Loop decides when a core advances, commits and shows its state. One batch is in flight while the next is made.
type Loop struct {
	core      *Core
	host      Host
	inFlight  *Batch
	committed uint64
	replies   []heldReply // by mark
}

type heldReply struct {
	mark uint64
	send func()
}

// NewLoop drives a core that has just been loaded.
func NewLoop(c *Core, host Host) *Loop { return &Loop{core: c, host: host} }

// Turn follows each request, commit and wake. It reports whether the core takes
// requests, and when it needs another turn even if nothing happens, or zero.
func (l *Loop) Turn(now time.Time) (listens bool, wake time.Time) {
	more := l.core.Advance(now)
	for l.inFlight == nil {
		batch, ok := l.core.Take()
		if !ok {
			break
		}
		if len(batch.Ops) > 0 || batch.Confirm {
			l.inFlight = &batch
			l.host.Commit(&batch)
		} else {
			l.release(&batch)
		}
	}
	switch {
	case l.core.Full():
		return false, time.Time{}
	case more:
		return true, now
	}
	return true, l.core.Wake()
}

// Reply calls send once all that a request has just seen or done is committed.
func (l *Loop) Reply(send func()) {
	if mark := l.core.Mark(); mark > l.committed {
		l.replies = append(l.replies, heldReply{mark, send})
	} else {
		send()
	}
}

// Committed says that the batch in flight has landed.
func (l *Loop) Committed() {
	batch := l.inFlight
	l.inFlight = nil
	l.release(batch)
}

// release lets orders go first, so that a call which is relayed because of a reply finds its attempt launched.
func (l *Loop) release(batch *Batch) {
	l.committed = batch.Number
	l.host.Release(batch)
	for len(l.replies) > 0 && l.replies[0].mark <= l.committed {
		l.replies[0].send()
		l.replies[0], l.replies = heldReply{}, l.replies[1:]
	}
}
