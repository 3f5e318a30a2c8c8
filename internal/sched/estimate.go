package sched

import (
	"slices"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// forecastWork bounds an estimate: the placements that are ahead, times the nodes and allocations that each meets.
const forecastWork = 500_000

// estimator works out one ask's start, as if everything ran to its limit and what is ahead went first.
type estimator struct {
	*Scheduler
	ask   *Ask
	ahead []*Ask
	work  int
}

// estimate returns when an ask starts, or forever if that is not known.
func (s *Scheduler) estimate(a *Ask, sh *shape, ahead []*Ask) int64 {
	e := &estimator{Scheduler: s, ask: a, ahead: ahead, work: forecastWork}
	if l := a.line; l != nil && l.reservation != nil && l.asks.first() == a {
		e.ahead = nil
	}
	for _, r := range slices.Backward(s.reservations) {
		if holder := r.line.asks.first(); holder != a && !slices.Contains(e.ahead, holder) && (a.line == nil || a.line.reservation == nil) {
			e.ahead = slices.Insert(slices.Clone(e.ahead), 0, holder)
		}
	}
	nodes := slices.DeleteFunc(slices.Clone(s.candidates(a.Require)), func(n *Node) bool { return !n.open || !sh.pool.admits(n) })
	start := int64(forever)
	if len(e.ahead)*len(nodes) >= e.work && a.Same == "" {
		return forever
	}
	for _, domain := range byValue(nodes, a.Same) {
		f := s.newForecast(domain)
		for i := 0; i < len(e.ahead) && e.work > 0; i++ {
			e.runAhead(f, e.ahead[i])
		}
		if at, ok := f.fit(sh); ok {
			start = min(start, at)
		}
	}
	for _, acc := range a.App.member.limited {
		start = max(start, e.underLimitsAt(acc))
	}
	if e.work <= 0 {
		return forever
	}
	return start
}

// stillAhead reports whether the placement of another ask, after so many, comes first at that time. An array's age starts afresh with each.
func (e *estimator) stillAhead(other *Ask, placed int, at int64) bool {
	aged := seconds(at-e.ask.since) > oldAfter*e.runs.get()
	passes := placed > 0 && aged && e.ask.App.member.leaf.Policy == Fair && !outranks(other.App, e.ask.App)
	return placed < other.wanted && e.work > 0 && !passes
}

// runAhead places an ask in a forecast, if it could use all of the forecast's nodes.
func (e *estimator) runAhead(f *forecast, a *Ask) {
	sh := e.newShape(e.keyOf(&a.App.AppSpec, a.AskSpec), a.AskSpec)
	defer e.dropShape(sh)
	idle, cost := make([]bin, len(f.bins)), 16
	for i, b := range f.bins {
		idle[i].room, cost = emptyRoom(b.node.Capacity), cost+1+len(f.ending[i])/16
	}
	e.work -= cost
	if slices.ContainsFunc(f.bins, func(b bin) bool { return !sh.pool.admits(b.node) }) || !pack(sh.units, sh.apart, idle) {
		return
	}
	for placed := 0; e.stillAhead(a, placed, f.now); placed++ {
		if _, ok := f.fit(sh); ok {
			f.occupy(sh)
		}
		e.work -= cost + placed/16
	}
}

// underLimitsAt returns when enough has ended for the ask, and those ahead of it, to be within an account's limits.
func (e *estimator) underLimitsAt(acc *account) int64 {
	need := e.ask.total()
	if acc.exceeded(resource.Vector{}, need) != nil {
		return forever
	}
	if !slices.ContainsFunc(acc.limits, func(l limit) bool { return need.Get(l.name) > 0 }) {
		return 0
	}
	var ending heap[resource.Vector]
	for _, app := range e.apps {
		if !slices.Contains(app.member.limited, acc) {
			continue
		}
		for _, a := range app.allocations {
			if a.Class == Guaranteed {
				ending.set(a.Size, new(slot), rank{tier: a.end})
			}
		}
	}
	used, now := acc.used, e.now
	start := func(b *Ask) {
		for acc.exceeded(used, b.total()) != nil && !ending.empty() {
			first := ending.cells[0]
			used, now = used.Sub(first.item), max(now, first.tier)
			ending.remove(first.slot)
		}
		used, e.work = used.Add(b.total()), e.work-1
		ending.set(b.total(), new(slot), rank{tier: endOf(now, b.Limit)})
	}
	for _, b := range e.ahead {
		for placed := 0; slices.Contains(b.App.member.limited, acc) && e.stillAhead(b, placed, now); placed++ {
			start(b)
		}
	}
	start(e.ask)
	return now
}
