package sched

import (
	"math"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// member is one user in one leaf.
type member struct {
	rung
	*record
	leaf           *queue
	used, yielding resource.Vector
	share          float64    // of the cluster, for used
	limited        []*account // those with limits that its allocations count in
	presence       int        // its lines and its allocations
	waiting        int        // its asks in lines

	servedAt int64
	turns    float64 // its part of the leaf's latest placements, as of the leaf's turnsAt-th
	turnsAt  uint64
}

type memberKey struct{ queue, user string }

// record is what is remembered of a user in a queue, also across changes of the tree.
type record struct {
	past decayed
	runs [2]float64 // the latest two, in seconds
	ran  int
}

// decayed is the average of a level over time, in which the past counts less and less.
type decayed struct {
	average, level float64
	at             int64
}

func (d *decayed) advance(now int64, halfLife time.Duration) {
	if now > d.at {
		d.average += (d.level - d.average) * -math.Expm1(-math.Ln2*float64(now-d.at)/float64(halfLife))
		d.at = now
	}
}

// mean is the mean of the latest so many values, roughly.
type mean struct {
	value float64
	count int
}

const (
	meanWindow = 10_000
	// assumedRun stands in for the mean run time until something has ended.
	assumedRun = time.Hour
	// turnDecay makes a member's part of the placements that of about the last eight.
	turnDecay = 7.0 / 8
)

func (m *mean) add(value float64) {
	m.count = min(m.count+1, meanWindow)
	m.value += (value - m.value) / float64(m.count)
}

func (m *mean) get() float64 {
	if m.count == 0 {
		return assumedRun.Seconds()
	}
	return m.value
}

func (s *Scheduler) recordOf(queue, user string) *record {
	r := s.records[memberKey{queue, user}]
	if r == nil {
		r = &record{}
		s.records[memberKey{queue, user}] = r
	}
	return r
}

func (s *Scheduler) memberOf(leaf *queue, user string) *member {
	if m := leaf.members[user]; m != nil {
		return m
	}
	m := &member{record: s.recordOf(leaf.path, user), leaf: leaf}
	m.rung = rung{parent: &leaf.rung, member: m}
	if leaf.members == nil {
		leaf.members = map[string]*member{}
	}
	leaf.members[user], leaf.roster = m, append(leaf.roster, m)
	m.past.advance(s.now, s.config.HalfLife)
	leaf.past.advance(s.now, s.config.HalfLife)
	m.past.level, leaf.past.average = 0, leaf.past.average+m.past.average
	for q := leaf; q != nil; q = q.above {
		if len(q.UserMax) > 0 {
			m.limited = append(m.limited, q.accountOf(user))
		}
		if len(q.Max) > 0 {
			m.limited = append(m.limited, &q.account)
		}
	}
	return m
}

// PastUse returns a user's share of the cluster in a queue, averaged with decay up to now.
func (s *Scheduler) PastUse(now time.Time, queue, user string) float64 {
	past := s.recordOf(queue, user).past
	past.advance(now.UnixNano(), s.config.HalfLife)
	return past.average
}

// RestorePastUse gives a new scheduler what PastUse returned at that time. It comes after
// the allocations are restored, which count as held ever since, and before anything is wanted.
func (s *Scheduler) RestorePastUse(at time.Time, queue, user string, average float64) {
	past := &s.recordOf(queue, user).past
	before := past.average
	past.average, past.at = average, at.UnixNano()
	past.advance(s.now, s.config.HalfLife)
	if s.queues[queue] != nil {
		if m := s.leafAt(queue).members[user]; m != nil {
			m.leaf.past.average += past.average - before
		}
	}
}

// RestoreRun tells a new scheduler how long something ran that has ended, since its rules count in mean run times.
func (s *Scheduler) RestoreRun(ran time.Duration) { s.runs.add(ran.Seconds()) }

// charge adds an allocation's size, or its negative, to all that count it.
func (s *Scheduler) charge(a *Allocation, change resource.Vector) {
	m := a.App.member
	if change == a.Size {
		m.addPresence(1)
	} else {
		m.addPresence(-1)
	}
	if a.Class != Guaranteed {
		m.chargeYielding(a.Class, change)
		return
	}
	m.used = m.used.Add(change)
	for q := m.leaf; q != nil; q = q.above {
		q.used = q.used.Add(change)
	}
	for _, acc := range m.limited {
		if acc.user != "" {
			acc.used = acc.used.Add(change)
		}
	}
	if a.App.Lasting {
		s.chargeLasting(a, change)
	}
	s.reckon(m)
}

func (m *member) chargeYielding(class Class, change resource.Vector) {
	m.yielding = m.yielding.Add(change)
	for q := m.leaf; q != nil; q = q.above {
		if q.yielding = q.yielding.Add(change); class == Revocable {
			q.revocable = q.revocable.Add(change)
		}
	}
}

// reckon brings a member's share and past use up to date.
func (s *Scheduler) reckon(m *member) {
	m.past.advance(s.now, s.config.HalfLife)
	m.leaf.past.advance(s.now, s.config.HalfLife)
	m.share = m.used.Share(s.capacity)
	m.leaf.past.level = max(m.leaf.past.level+m.share-m.past.level, 0)
	m.past.level = m.share
}

func (m *member) addPresence(change int) {
	if m.presence == 0 {
		m.leaf.active++
	}
	if m.presence += change; m.presence == 0 {
		m.leaf.active--
	}
}

func (m *member) noteRun(seconds float64) {
	m.runs[m.ran%2] = seconds
	m.ran++
}

func (m *member) noteTurn(now int64) {
	m.leaf.served++
	m.servedAt, m.turns, m.turnsAt = now, m.recentTurns()+1-turnDecay, m.leaf.served
}

func (m *member) recentTurns() float64 {
	if since := m.leaf.served - m.turnsAt; since < uint64(len(turnDecays)) {
		return m.turns * turnDecays[since]
	}
	return 0
}

// turnDecays has the powers of turnDecay, up to where nothing that matters is left.
var turnDecays = func() (powers [256]float64) {
	for i := range powers {
		powers[i] = math.Pow(turnDecay, float64(i))
	}
	return powers
}()

// predict guesses how long an ask's allocations will be held: as long as its user's last two, within its limit.
func (s *Scheduler) predict(a *Ask) float64 {
	m, limit := a.App.member, a.Limit.Seconds()
	switch {
	case m.ran >= 2 && limit > 0:
		return min((m.runs[0]+m.runs[1])/2, limit)
	case m.ran >= 2:
		return (m.runs[0] + m.runs[1]) / 2
	case limit > 0:
		return limit
	}
	return s.runs.get()
}
