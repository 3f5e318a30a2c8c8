package sched

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// Explanation is all that is known of why an ask waits.
type Explanation struct {
	Reason
	Nodes []NodeCount
	// Ahead is the apps in its queue that would be served before it, in order.
	Ahead []*App
	// Start is when the limits of what runs, and of what is ahead, let it start; zero if they do not say.
	Start  time.Time
	Advice []string
}

// NodeCount is how many nodes fail one test first, or pass them all.
type NodeCount struct {
	Test, Message string
	Count         int
}

// Why explains an ask that wants something in full. It looks at every node, and at all that waits in the ask's queue.
func (s *Scheduler) Why(now time.Time, a *Ask) Explanation {
	e := Explanation{Reason: s.Explain(now, a)}
	sh := s.newShape(s.keyOf(&a.App.AppSpec, a.AskSpec), a.AskSpec)
	defer s.dropShape(sh)
	if e.Code == ReasonPreempting {
		return e
	}
	if e.Nodes = s.testNodes(a, sh); e.Code == ReasonStarting {
		e.Start = now
		return e
	}
	ahead := s.ahead(a)
	seen := map[*App]bool{a.App: true}
	for _, other := range ahead {
		if !seen[other.App] {
			seen[other.App], e.Ahead = true, append(e.Ahead, other.App)
		}
	}
	start, l := int64(forever), a.line
	if e.Code != ReasonNoNodes && e.Code != ReasonNodesClosed && a.App.Class == Guaranteed {
		start = s.estimate(a, sh, ahead)
	}
	preempts := l != nil && l.contends() && s.entitled(l) && s.planPreemption(l) != nil
	if preempts {
		start = min(start, max(l.preemptsFrom(), s.now))
	}
	if start < someday {
		e.Start = time.Unix(0, start)
	}
	e.Advice = s.advise(a, sh, &e, preempts)
	return e
}

// WhyIf explains an ask as if it had just been made. The ask stands in a line that no order knows, so nothing that waits is disturbed.
func (s *Scheduler) WhyIf(now time.Time, app AppSpec, spec AskSpec) Explanation {
	s.setTime(now)
	a := s.AddAsk(s.AddApp(app), spec)
	defer s.RemoveApp(a.App)
	a.wanted, a.began, a.since, a.predicted = 1, s.now, s.now, s.predict(a)
	if leaf := a.App.member.leaf; leaf.atTheHead == nil || app.yields() || leaf.passing(a) < leaf.passing(leaf.atTheHead) {
		a.line = &line{member: a.App.member, shape: s.newShape(s.keyOf(&app, &spec), &spec)}
		a.line.asks.add(a)
		defer s.dropShape(a.line.shape)
	}
	e := s.Why(now, a)
	// It would take over the reservations that it comes before.
	if e.Code == ReasonReserved && len(e.Ahead) == 0 && !slices.ContainsFunc(s.reservations, func(r *reservation) bool {
		return r.line.member.leaf != a.App.member.leaf
	}) {
		e = Explanation{Reason: Reason{ReasonStarting, "it fits, and comes before what waits"}, Nodes: e.Nodes, Start: now}
	}
	return e
}

// testNodes counts each node under the first test that it fails, for the ask's largest unit.
func (s *Scheduler) testNodes(a *Ask, sh *shape) (counts []NodeCount) {
	index := map[NodeCount]int{}
	for _, n := range s.nodes {
		if n.Owner != a.App.Owner {
			continue
		}
		test := s.testNode(n, a, sh)
		if _, seen := index[test]; !seen {
			index[test], counts = len(counts), append(counts, test)
		}
		counts[index[test]].Count++
	}
	tests := []string{"label", "account", "avoided", "capacity", "closed", "free", "reserved", "fits"}
	slices.SortStableFunc(counts, func(a, b NodeCount) int { return slices.Index(tests, a.Test) - slices.Index(tests, b.Test) })
	return counts
}

func (s *Scheduler) testNode(n *Node, a *Ask, sh *shape) NodeCount {
	if a.needsImages() && n.Labels[ImagesLabel] == "" {
		return NodeCount{Test: "label", Message: "unable to run images"}
	}
	for _, key := range slices.Sorted(maps.Keys(a.Require)) {
		if value, ok := n.Labels[key]; !ok || value != a.Require[key] {
			return NodeCount{Test: "label", Message: fmt.Sprintf("without the label %s=%s", key, a.Require[key])}
		}
	}
	u := &sh.units[0]
	lacks := func(v view, end int64) string {
		r := n.roomUntil(v, end)
		if u.fits(&r, sh.apart) > 0 {
			return ""
		}
		for name, amount := range u.size.All() {
			if r.free.Get(name) < amount {
				return name + " " + resource.Format(name, amount)
			}
		}
		return "gpu " + resource.Format(resource.GPU, u.size.GPU) + " in one piece"
	}
	_, hasSame := n.Labels[a.Same]
	switch v := sh.key.view; {
	case a.Same != "" && !hasSame:
		return NodeCount{Test: "label", Message: "without the label " + a.Same}
	case n.Account != "" && n.Account != a.App.Account:
		return NodeCount{Test: "account", Message: "for another account's jobs only"}
	case sh.pool.fence.refusal(n) != "":
		return NodeCount{Test: "avoided", Message: sh.pool.fence.refusal(n)}
	case slices.Contains(a.Avoid, n.Name):
		return NodeCount{Test: "avoided", Message: "avoided for a while, after a launch that failed there"}
	case lacks(emptyView, 0) != "":
		return NodeCount{Test: "capacity", Message: "too small, with less than " + lacks(emptyView, 0)}
	case !n.open:
		return NodeCount{Test: "closed", Message: "drained or out of reach"}
	case v == lentView && n.pressed:
		return NodeCount{Test: "closed", Message: "under pressure, and closed to revocable work for now"}
	case lacks(v, 0) != "":
		return NodeCount{Test: "free", Message: "busy, with less than " + lacks(v, 0) + " " + sh.freeWord()}
	case n.reservation != nil && n.reservation.line != a.line && lacks(v, sh.endFrom(s.now)) != "":
		return NodeCount{Test: "reserved", Message: "reserved for job " + n.reservation.line.asks.first().App.ID}
	}
	return NodeCount{Test: "fits", Message: "with room for " + u.size.String()}
}

// ahead returns the asks in a's queue that would be served before it as things stand, in order.
func (s *Scheduler) ahead(a *Ask) []*Ask {
	type ranked struct {
		ask       *Ask
		all, mine rank
	}
	o, leaf := mainOrder, a.App.member.leaf
	if a.App.yields() {
		o = spareOrder
	}
	rankOf := func(b *Ask) ranked {
		r := ranked{b, s.userRank(b, o, nil), s.askRank(b, o, -int64(b.App.Priority), b.since, 0, nil)}
		if l := b.line; l != nil && l.firm && l.asks.first() == b && !outranks(a.App, b.App) {
			r.all.tier, r.mine.tier = -forever, -forever
		}
		return r
	}
	own := rankOf(a)
	var before []ranked
	leaf.eachAsk(func(b *Ask) {
		r := rankOf(b)
		switch {
		case b == a || b.App.yields() && a.App.Class == Guaranteed:
		case b.line != nil && b.line == a.line:
			if b.place().before(a.place()) {
				before = append(before, r)
			}
		case b.App.yields() != a.App.yields(),
			b.App.member == a.App.member && leaf.Policy != FIFO && r.mine.before(own.mine),
			(b.App.member != a.App.member || leaf.Policy == FIFO) && r.all.before(own.all):
			before = append(before, r)
		}
	})
	slices.SortFunc(before, func(x, y ranked) int { return x.all.compare(y.all) })
	asks := make([]*Ask, len(before))
	for i, r := range before {
		asks[i] = r.ask
	}
	return asks
}
