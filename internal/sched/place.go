package sched

import (
	"slices"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// Decision is a placement, the preemptions that clear the way for one, or a promotion.
type Decision struct {
	Ask *Ask
	// Allocations is what the ask was given: one, or all of a gang's, node by node. It is valid until the next call of Next.
	Allocations []*Allocation
	// Victims are to be stopped and then released. What they free is kept for the ask.
	Victims []*Allocation
	// Promoted have become guaranteed. There is no Ask then.
	Promoted []*Allocation
}

// place fills in d for a line's first ask, or returns how many more of its units must fit first.
// Handing a Decision back through each caller would take a tenth of a placement's time.
func (s *Scheduler) place(l *line, d *Decision) (missing int) {
	sh := l.shape
	// At idle priority a task does best where there is the most to spare.
	q := query{shape: sh, end: sh.endFrom(s.now), loosest: l.member.leaf.Spread || sh.key.view == lentView && sh.single()}
	ask := l.asks.first()
	s.placed = s.placed[:0]
	if mix := &ask.App.owner.mix; mix.total > 0 && sh.single() && !q.loosest {
		q.mix = mix
	}
	v := sh.key.view
	if s.yielding > 0 && !sh.yields() {
		v = clearView // Evicting is the last resort.
	}
	// The common case, without a plan.
	n := q.preferred(ask)
	if n == nil && sh.single() && v == sh.key.view {
		if n = q.findNode(&sh.pool.whole); n == nil {
			return 1
		} else if s.tidier(&q, n) {
			n = nil
		}
	}
	if n != nil {
		s.grantOn(l, d, &q, n)
		return 0
	}
	bins, missing := s.choose(q, v)
	if bins == nil && v != sh.key.view {
		if bins, missing = s.choose(q, sh.key.view); bins != nil {
			return s.displace(l, d, bins)
		}
	}
	switch {
	case bins == nil:
		return missing
	case sh.single():
		s.grantOn(l, d, &q, bins[0].node)
	default:
		s.placed = s.carveAll(s.placed, ask, sh, bins)
		s.grant(l, d)
	}
	return 0
}

func (s *Scheduler) grantOn(l *line, d *Decision, q *query, n *Node) {
	s.placed = append(s.placed, s.newAllocation(l.asks.first(), 0, n, q.devicesOn(n)))
	s.grant(l, d)
}

// carveAll appends the allocations for a plan on free room.
func (s *Scheduler) carveAll(to []*Allocation, ask *Ask, sh *shape, bins []bin) []*Allocation {
	for i := range bins {
		if b := &bins[i]; b.used {
			to = s.carve(to, ask, b.node, new(b.node.clear.clone()), b.contents(sh.units))
		}
	}
	return to
}

// preferred returns the first of an ask's preferred nodes that has room now, or nil.
func (q *query) preferred(a *Ask) *Node {
	for _, n := range a.Prefer {
		if r := n.roomUntil(max(clearView, q.key.view), q.end); q.single() && n.open && q.pool.seatOf(n) != nil && r.holds(q.total) > 0 {
			return n
		}
	}
	return nil
}

// tidier reports whether a look at the topology could do better than this node. Breaking
// into an idle node is best done in the fullest rack, which keeps whole racks free.
func (s *Scheduler) tidier(q *query, n *Node) bool {
	return len(s.labelKeys) > 0 && len(n.allocations) == 0 && !q.loosest &&
		slices.ContainsFunc(s.config.Topology, func(key string) bool { return s.labelKeys[key] > 0 })
}

// choose returns the best place for a shape in one view: on one node that is in use, else in the tightest topology.
func (s *Scheduler) choose(q query, v view) ([]bin, int) {
	bins, missing := s.find(q, s.poolOf(q.shape, v, q.key.same), 0)
	spans := nodesUsed(bins)
	if bins == nil || q.loosest || spans == 1 && !s.tidier(&q, bins[0].node) {
		return bins, missing
	}
	for _, key := range s.config.Topology {
		if key == q.key.same {
			break
		}
		if s.labelKeys[key] == 0 {
			continue
		}
		tight, _ := s.find(q, s.poolOf(q.shape, v, key), 2*glance)
		if tight != nil && oneValue(tight, q.key.same) && (spans > 1 || nodesUsed(tight) == 1 && tight[0].node.Capacity == bins[0].node.Capacity) {
			return tight, 0
		}
	}
	return bins, 0
}

func nodesUsed(bins []bin) (n int) {
	for i := range bins {
		if bins[i].used {
			n++
		}
	}
	return n
}

// oneValue reports whether the nodes all have one value of a label, if one is named.
func oneValue(bins []bin, key string) bool {
	return key == "" || !slices.ContainsFunc(bins, func(b bin) bool {
		value, ok := b.node.Labels[key]
		return !ok || value != bins[0].node.Labels[key]
	})
}

// carve appends allocations for a unit, which r holds, and takes them from r.
func (s *Scheduler) carve(to []*Allocation, ask *Ask, n *Node, r *room, u unit) []*Allocation {
	// Whole devices are chosen for all of the tasks at once, so that they are linked. Fractions
	// are taken in the packer's order, so that they work out as they did in its plan.
	var whole []int
	if !slices.ContainsFunc(u.tasks, func(t portion) bool { return t.size.GPU%resource.Unit != 0 }) {
		whole = r.devicesFor(u.size.GPU, n.links)
	}
	for _, t := range u.tasks {
		for range t.count {
			var devices []int
			if count := int(t.size.GPU / resource.Unit); whole != nil && count > 0 {
				devices, whole = whole[:count:count], whole[count:]
			} else {
				devices = r.devicesFor(t.size.GPU, n.links)
			}
			r.change(t.size, devices, -1)
			to = append(to, s.newAllocation(ask, t.part, n, devices))
		}
	}
	return to
}

// grant holds the allocations in s.placed, and hands them to a line's first ask.
func (s *Scheduler) grant(l *line, d *Decision) {
	s.holdAll(s.placed)
	d.Ask, d.Allocations = l.asks.first(), s.placed
	d.Ask.wanted--
	s.served(l)
	s.watchForStarving(d.Ask, d.Allocations[0])
}

func (s *Scheduler) holdAll(allocations []*Allocation) {
	for i, a := range allocations {
		if s.hold(a); i+1 == len(allocations) || allocations[i+1].Node != a.Node {
			s.refresh(a.Node)
		}
	}
}
