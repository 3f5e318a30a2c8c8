package sched

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// An ask is blocked if it cannot fit until a lasting allocation has ended. Room that was kept
// for it could stand idle for ever, and keep from a master the very tasks that let it finish.

// blockedFor is how long a shape counts as blocked before a plan is tried again, which may look at other nodes.
const blockedFor = time.Second

func (s *Scheduler) chargeLasting(a *Allocation, change resource.Vector) {
	if change == a.Size {
		s.lasting++
	} else {
		s.lasting, s.lastingEnded = s.lasting-1, s.now
	}
	for _, acc := range a.App.member.limited {
		if acc.lasting = acc.lasting.Add(change); acc.keptFor != nil && acc.blocks(acc.keptFor) {
			acc.keptFor = nil
			s.markLoose(acc)
		}
	}
}

// blocks reports whether a line would pass the account's limits even if all had ended that ends by itself.
func (acc *account) blocks(l *line) bool { return acc.exceeded(acc.lasting, l.shape.total) != nil }

// stillBlocked spares a large shape a plan in every pass.
func (s *Scheduler) stillBlocked(sh *shape) bool {
	return sh.asleep() && sh.blockedAt > max(s.lastingEnded, s.now-int64(blockedFor))
}

// passBlocked has a line wait with nothing kept for it, and hold nobody up.
func (s *Scheduler) passBlocked(l *line) {
	s.giveUpPlace(l)
	s.passOver(l)
	l.blocked = true
	s.nextInTurn(l.member.leaf)
	l.blocked = false
}

// keepLasting has a forecast not count on the end of any lasting allocation.
func (f *forecast) keepLasting() {
	lasts := func(a *Allocation) bool { return a.App.Lasting && !a.doomed }
	for i, ending := range f.ending {
		if slices.ContainsFunc(ending, lasts) {
			f.ending[i] = slices.DeleteFunc(slices.Clone(ending), lasts)
		}
	}
}
