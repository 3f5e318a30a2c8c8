package sched

import (
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// advise says what would let an ask start sooner. Where it names a change that starts it now, it has tried that change.
func (s *Scheduler) advise(a *Ask, sh *shape, e *Explanation, preempts bool) (advice []string) {
	add := func(format string, args ...any) { advice = append(advice, fmt.Sprintf(format, args...)) }
	switch e.Code {
	case ReasonNoNodes:
		add("add a node that can hold it, or cancel it and ask for less")
		return advice
	case ReasonNodesClosed:
		add("resume the drained nodes, or bring back those out of reach; `heddle nodes` shows which")
		return advice
	case ReasonQueueLimit, ReasonUserLimit:
		add("wait for other jobs under that limit to end, use another queue, or ask an admin to raise the limit")
	case ReasonReserved:
		if limit, ok := s.longestFit(sh); ok {
			add("with a time limit of %s or less it would start now", resource.FormatDuration(limit))
		} else {
			add("with any time limit it would start now")
		}
	case ReasonResources, ReasonFragmentation:
		if advice = s.adviseSmaller(a, sh); s.lends && a.App.Class != Revocable {
			if bins, _ := s.find(query{shape: sh}, s.poolOf(sh, lentView, a.Same), 0); bins != nil {
				add("with --revocable it would start now, on what other tasks have reserved and do not use, and be evicted when they need it")
			}
		}
	}
	if a.App.Class == Guaranteed && e.Code != ReasonResources && e.Code != ReasonFragmentation {
		if bins, _ := s.find(query{shape: sh}, s.poolOf(sh, clearView, a.Same), 0); bins != nil {
			add("with --preemptible it would start now, and yield to any other job")
		}
	}
	if slices.ContainsFunc(e.Ahead, func(other *App) bool { return other.member == a.App.member }) && a.App.member.leaf.Policy != FIFO {
		add("a higher priority would put it before your own other jobs")
	}
	if l := a.line; !preempts && l != nil && l.contends() && s.guaranteeFor(l) != nil && (e.Code == ReasonResources || e.Code == ReasonFragmentation) {
		add("it is within the guarantee of queue %s, but preempting cannot make room: what is in its way is its own queue's, or within other guarantees", s.guaranteeFor(l).path)
	}
	if l := a.line; preempts {
		add("it will preempt other jobs in %s, unless room comes free first", resource.FormatDuration(time.Duration(max(l.preemptsFrom()-s.now, 0))))
	} else if q := s.queueAhead(a); q != nil {
		add("queue %s has jobs waiting and holds less of its share, so it is served first", q.path)
	}
	if e.Start.IsZero() && a.App.Class == Guaranteed && (e.Code == ReasonResources || e.Code == ReasonFragmentation) {
		add("there is no estimate, as jobs in its way have no time limit or are too many")
	}
	return advice
}

// longestFit returns the longest limit, in whole seconds, with which a shape fits around the reservations, or false if any would do.
func (s *Scheduler) longestFit(sh *shape) (longest time.Duration, bounded bool) {
	for _, r := range s.reservations {
		if bins, _ := s.find(query{shape: sh, end: r.start}, sh.pool, 0); bins != nil {
			if r.start == someday {
				return 0, false
			}
			longest = max(longest, time.Duration(r.start-s.now).Truncate(time.Second))
		}
	}
	return longest, true
}

// adviseSmaller names the changes to an ask that would each let it fit now.
func (s *Scheduler) adviseSmaller(a *Ask, sh *shape) (advice []string) {
	fits := func(spec AskSpec) bool {
		changed := s.newShape(s.keyOf(&a.App.AppSpec, &spec), &spec)
		defer s.dropShape(changed)
		bins, _ := s.find(query{shape: changed, end: changed.endFrom(s.now)}, changed.pool, 0)
		return bins != nil
	}
	for _, change := range []struct {
		applies bool
		flag    string
		make    func(*AskSpec)
	}{
		{len(a.Require) > len(a.imageLabels()), "--require", func(spec *AskSpec) { spec.Require = a.imageLabels() }},
		{a.Same != "", "--same", func(spec *AskSpec) { spec.Same = "" }},
		{a.Nodes > 0, "--nodes", func(spec *AskSpec) { spec.Nodes = 0 }},
	} {
		spec := *a.AskSpec
		if change.make(&spec); change.applies && fits(spec) {
			advice = append(advice, fmt.Sprintf("without %s it would fit now", change.flag))
		}
	}
	if len(a.Parts) > 1 {
		return advice
	}
	part, spec := a.Parts[0], *a.AskSpec
	with := func(p Part) bool {
		spec.Parts = []Part{p}
		return fits(spec)
	}
	if !sh.single() {
		// A gang that is spread over nodes has at least one task for each.
		fewest := max(a.Nodes, 1)
		if n := largest(int64(part.Count-fewest+1), func(n int64) bool { return with(Part{part.Size, fewest - 1 + int(n)}) }); n > 0 {
			advice = append(advice, fmt.Sprintf("%s would fit now", count(fewest-1+int(n), "task")))
		}
	}
	for name, amount := range part.Size.All() {
		step := int64(resource.Unit)
		if name == resource.Mem {
			step = 1 << 28
		}
		if n := largest((amount+step-1)/step, func(n int64) bool { return with(Part{part.Size.With(name, n*step), part.Count}) }); n > 0 {
			advice = append(advice, fmt.Sprintf("with %s %s for each task it would fit now", name, resource.Format(name, n*step)))
		}
	}
	return advice
}

// largest returns the largest n from 1 to below-1 that is ok, or 0. It takes ok to hold up to some n and not beyond.
func largest(below int64, ok func(int64) bool) int64 {
	return int64(sort.Search(int(below)-1, func(i int) bool { return !ok(int64(i) + 1) }))
}

// queueAhead returns a sibling, of the ask's queue or of one above it, that waits and is served first.
func (s *Scheduler) queueAhead(a *Ask) *queue {
	if a.line == nil || a.App.yields() {
		return nil
	}
	for q := a.App.member.leaf; q.above != nil; q = q.above {
		own := s.queueRank(q, a, mainOrder)
		for _, sibling := range q.above.children {
			var first *line
			sibling.eachLeaf(func(leaf *queue) {
				if i := slices.IndexFunc(leaf.lines, func(l *line) bool { return l.state.in(mainOrder) }); i >= 0 {
					first = leaf.lines[i]
				}
			})
			if sibling != q && first != nil && s.queueRank(sibling, first.asks.first(), mainOrder).before(own) {
				return sibling
			}
		}
	}
	return nil
}
