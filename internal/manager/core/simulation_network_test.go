package core

import (
	"slices"
	"time"

	"connectrpc.com/connect"
)

// site is a machine's place in the network.
type site struct {
	cutUntil time.Time
	streams  []*stream
}

// silence is how long either end of a stream waits for a heartbeat.
var silence = 4 * testConfig.Heartbeat()

func (s *simulation) latency() time.Duration {
	if s.strikes("delay", s.rates.delay) {
		return s.between(100*time.Millisecond, silence/2)
	}
	return s.between(50*time.Microsecond, 10*time.Millisecond)
}

// partition cuts a site off. What is sent meanwhile arrives afterwards, unless its stream has timed out.
func (s *simulation) partition(at *site, d time.Duration) {
	if s.now.Before(at.cutUntil) {
		return
	}
	at.cutUntil = s.now.Add(d)
	for _, st := range at.streams {
		if notice := silence - time.Duration(s.Int64N(int64(silence/4))); d > notice {
			s.after(notice, st.abandon)
		}
		if d > silence {
			s.after(silence, func() { st.m.act(func() { st.silent = silence; st.endAtManager() }) })
		}
	}
}

// lane carries one direction of a stream, in order.
type lane struct {
	s       *simulation
	at      *site
	waiting []func()
	blocked time.Time // until then, this one connection loses its packets
}

func (l *lane) send(arrive func()) {
	if l.waiting = append(l.waiting, arrive); len(l.waiting) == 1 {
		l.s.after(l.s.latency(), l.pump)
	}
}

func (l *lane) pump() {
	if wait := max(l.at.cutUntil.Sub(l.s.now), l.blocked.Sub(l.s.now)); wait > 0 {
		// TCP has backed off by then.
		l.s.after(wait+l.s.between(time.Millisecond, 3*time.Second), l.pump)
		return
	}
	arrived := l.waiting
	l.waiting = nil
	for _, arrive := range arrived {
		arrive()
	}
}

// stream is an agent's or a shim's session.
type stream struct {
	m                   *simManager
	up, down            lane
	number              uint64
	dialed              time.Time
	session             SessionID
	silent              time.Duration
	abandoned, finished bool // at the client, and at the manager

	receive    func(Order)
	lost       func() // at the client
	disconnect func() // in the manager's loop
}

// dial returns nil if the manager cannot be reached.
func (s *simulation) dial(from *site, m *simManager) *stream {
	if m == nil || !m.serving || s.now.Before(from.cutUntil) || s.now.Before(m.stalled) {
		return nil
	}
	m.opened++
	st := &stream{m: m, number: m.opened, up: lane{s: s, at: from}, down: lane{s: s, at: from}, dialed: s.now}
	over := func(old *stream) bool { return old.abandoned && old.finished }
	from.streams, m.streams = append(slices.DeleteFunc(from.streams, over), st), append(slices.DeleteFunc(m.streams, over), st)
	return st
}

// tell has the manager's loop run a request.
func (st *stream) tell(request func(*Core)) {
	st.up.send(func() {
		if !st.finished {
			st.m.post(func() { request(st.m.core) })
		}
	})
}

// greet opens the session. Its welcome waits for the commit, and the client does not wait for ever.
func (st *stream) greet(open func(*Core) (SessionID, error), welcomed func()) {
	answered := false
	if s := st.m.s; s.strikes("held-up hello", s.rates.delay) {
		st.up.blocked = s.now.Add(s.between(3*time.Second, silence))
	}
	st.tell(func(c *Core) {
		var err error
		st.session, err = open(c)
		// The welcome leaves before the session's orders, which its own commit releases.
		held := st.receive
		var early []Order
		st.receive = func(order Order) { early = append(early, order) }
		st.m.loop.Reply(func() {
			if err != nil {
				st.endAtManager()
				return
			}
			st.toClient(func() {
				answered, st.receive = true, held
				welcomed()
				for _, order := range early {
					held(order)
				}
			})
		})
	})
	st.m.s.after(3*time.Second, func() {
		if !answered {
			st.abandon()
		}
	})
}

func (st *stream) toClient(arrive func()) {
	if !st.finished {
		st.down.send(func() {
			if !st.abandoned {
				arrive()
			}
		})
	}
}

func (st *stream) deliver(order Order) {
	if order.Err != nil {
		st.endAtManager()
	} else {
		st.toClient(func() { st.receive(order) })
	}
}

// abandon closes the client's end. What it has sent is still on its way.
func (st *stream) abandon() {
	if !st.abandoned {
		st.abandoned = true
		st.up.send(st.endAtManager)
		st.lost()
	}
}

func (st *stream) endAtManager() {
	if !st.finished {
		st.finished = true
		st.down.send(st.abandon)
		if !st.m.dead {
			st.m.post(st.disconnect)
		}
	}
}

// caller is a program that makes calls, for as long as it lives.
type caller struct {
	*simulation
	from  *site
	lives func() bool
}

// await makes a call until it is answered, as the client does. A try can be lost either way, and a copy can arrive long after the answer.
// Unlike a real one, a call that waits is never made again of its own accord, so a wake-up that is missed hangs it.
func await[R any](by caller, call func(*Core) (R, Wait, error), done func(R, error)) {
	s, over := by.simulation, false
	again := func() {
		if !over {
			over = true
			s.after(max(s.between(10*time.Millisecond, 5*time.Second), by.from.cutUntil.Sub(s.now)), func() { await(by, call, done) })
		}
	}
	if !by.lives() {
		return
	}
	if s.strikes("repeated call", s.rates.repeat) {
		s.after(s.between(time.Millisecond, 10*time.Second), func() {
			if m := s.leader; m.serving {
				m.post(func() { _, _, _ = call(m.core) })
			}
		})
	}
	s.after(s.latency(), func() {
		m := s.leader
		if !m.serving || s.now.Before(by.from.cutUntil) || s.strikes("lost call", s.rates.loss) {
			again()
			return
		}
		m.onDeath = append(m.onDeath, again)
		serveCall(m, call, func(response R, err error) {
			if m != s.leader || s.now.Before(by.from.cutUntil) || connect.CodeOf(err) == connect.CodeUnavailable || s.strikes("lost answer", s.rates.loss) {
				again()
				return
			}
			over = true
			s.after(s.latency(), func() {
				if by.lives() {
					done(response, err)
				}
			})
		})
	})
}

func serveCall[R any](m *simManager, call func(*Core) (R, Wait, error), reply func(R, error)) {
	m.post(func() {
		response, wait, err := call(m.core)
		if err != nil || wait == (Wait{}) {
			m.loop.Reply(func() { reply(response, err) })
			return
		}
		woken := false
		wake := func() {
			if !woken {
				woken = true
				serveCall(m, call, reply)
			}
		}
		if m.watchers = append(m.watchers, &watcher{wait.Topic, wake}); !wait.Deadline.IsZero() {
			m.s.after(max(wait.Deadline.Sub(m.s.now), 0), wake)
		}
	})
}

// ask is await for a call that does not wait.
func ask[R any](by caller, call func(*Core) (R, error), done func(R, error)) {
	await(by, func(c *Core) (R, Wait, error) {
		response, err := call(c)
		return response, Wait{}, err
	}, done)
}
