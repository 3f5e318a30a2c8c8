package core

import (
	"slices"
	"time"
)

// simManager is one load of the state. It is the Loop's host, and stands in for the manager's goroutines and for etcd.
type simManager struct {
	s         *simulation
	core      *Core
	loop      *Loop
	fence     int
	serving   bool
	dead      bool
	stalled   time.Time // until then it does nothing
	due       time.Time // of its next turn
	requests  []func()
	streams   []*stream
	opened    uint64
	watchers  []*watcher
	onDeath   []func()
	preempted int64
}

type watcher struct {
	topic Topic
	wake  func()
}

// elect starts a manager. One that still runs goes on for a while, unaware.
func (s *simulation) elect() {
	s.fence++
	s.log("a manager loads")
	s.Core = s.load()
	m := &simManager{s: s, core: s.Core, fence: s.fence}
	m.loop = NewLoop(m.core, m)
	s.checkStore(m.core)
	s.former, s.leader = s.leader, m
	m.post(func() { m.loop.Reply(func() { m.serving = true }) })
}

func (m *simManager) die(away time.Duration) {
	if m.dead {
		return
	}
	m.dead, m.serving = true, false
	m.s.log("the manager of load %d ends", m.fence)
	for _, st := range m.streams {
		st.endAtManager()
	}
	for _, fail := range m.onDeath {
		fail()
	}
	if m.s.leader == m {
		m.s.after(away, func() {
			if m.s.leader == m {
				m.s.elect()
			}
		})
	}
}

// act does something as soon as the manager runs.
func (m *simManager) act(do func()) {
	if wait := m.stalled.Sub(m.s.now); wait > 0 {
		m.s.after(wait, func() { m.act(do) })
	} else if !m.dead {
		do()
	}
}

func (m *simManager) post(request func()) {
	m.requests = append(m.requests, request)
	m.turnAt(m.s.now)
}

func (m *simManager) turnAt(at time.Time) {
	if soon := m.s.now.Add(m.s.between(10*time.Microsecond, time.Millisecond)); at.Before(soon) {
		at = soon
	}
	if m.due.IsZero() || at.Before(m.due) {
		m.due = at
		m.s.after(at.Sub(m.s.now), func() {
			if m.due.Equal(at) {
				m.act(func() { m.due = time.Time{}; m.run() })
			}
		})
	}
}

// run serves the requests that have queued. In production a turn follows each commit, so the core may be full only within a burst.
func (m *simManager) run() {
	for {
		m.core.SetTime(m.s.now)
		for burst := 1 + m.s.IntN(300); burst > 0 && len(m.requests) > 0 && !m.core.Full(); burst-- {
			request := m.requests[0]
			m.requests = m.requests[1:]
			request()
		}
		if !m.turn() || len(m.requests) == 0 {
			return
		}
	}
}

func (m *simManager) turn() bool {
	s := m.s
	before := heldInCapped(m.core)
	listens, wake := m.loop.Turn(s.now)
	if !listens {
		s.counts["full backlog"]++
	}
	s.counts["preempted"] += int(m.core.totals.Preempted - m.preempted)
	m.preempted = m.core.totals.Preempted
	if s.checkTurn(m, before); !wake.IsZero() {
		m.turnAt(wake)
	}
	return listens
}

func (m *simManager) Commit(batch *Batch) {
	s := m.s
	land := func() bool {
		if m.fence != s.fence {
			return false
		}
		s.log("commit of %d records", len(batch.Ops))
		if s.write(*batch); s.IntN(40) == 0 {
			s.checkStore(s.load())
		}
		return true
	}
	took := s.between(100*time.Microsecond, 20*time.Millisecond)
	if s.strikes("slow commit", s.rates.delay) {
		took = s.between(100*time.Millisecond, 5*time.Second)
	}
	if s.strikes("doubtful commit", s.rates.doubt) {
		s.after(took, func() { m.act(func() { m.die(s.between(10*time.Millisecond, 2*time.Second)) }) })
		if s.IntN(3) > 0 {
			s.after(s.between(took/2, 4*time.Second), func() {
				if land() && m.dead {
					s.counts["late commit"]++
				}
			})
		}
		return
	}
	s.after(took/2, func() {
		landed := land()
		s.after(took/2, func() {
			m.act(func() {
				if !landed {
					m.die(0)
					return
				}
				if m.loop.Committed(); m.turn() && len(m.requests) > 0 {
					m.turnAt(s.now)
				}
			})
		})
	})
}

func (m *simManager) Release(batch *Batch) {
	for _, order := range batch.Orders {
		for _, st := range m.streams {
			if st.session == order.Session {
				st.deliver(order)
			}
		}
	}
	for _, topic := range batch.Changed {
		m.watchers = slices.DeleteFunc(m.watchers, func(w *watcher) bool {
			woken := w.topic == topic || topic.Item == AllItems && w.topic.Job == topic.Job && w.topic.Node == topic.Node
			if woken {
				w.wake()
			}
			return woken
		})
	}
}
