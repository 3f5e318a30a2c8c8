package sched

import (
	"slices"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// reservation keeps room on some nodes, from a time, for a line's first ask. It holds
// nothing: others may use the room until then. A node has one reservation at most.
type reservation struct {
	line  *line
	start int64
	nodes []*Node
	// missing is how many more units must fit before the ask is worth trying again.
	missing int
	// releases counts those on its nodes since it was planned.
	releases int
}

// A plan looks at this many nodes more than it has units, so that its cost does not grow with the cluster.
const planNodes = 16

// stillGood reports whether a reservation can stand without its ask being tried or its plan made again.
func (s *Scheduler) stillGood(r *reservation) bool {
	sh := r.line.shape
	for _, n := range s.grown {
		if n.open && sh.pool.seatOf(n) != nil {
			r.missing -= sh.slotsIn(&n.room)
		}
	}
	// A large plan is made again only after a like number of releases.
	return r.missing > 0 && r.releases <= len(r.nodes)/planNodes
}

// invalidate has a node's reservation planned again.
func (s *Scheduler) invalidate(n *Node) {
	if n.reservation != nil {
		n.reservation.missing, s.rethink = 0, true
	}
}

// reserve plans the earliest start that it can find for a line's first ask, on nodes that have no reservation.
func (s *Scheduler) reserve(l *line, missing int, previous *reservation) *reservation {
	sh := l.shape
	r := &reservation{line: l, start: forever, missing: missing}
	var kept []*Node
	if previous != nil {
		kept = previous.nodes
	}
	var best []bin
	for _, d := range s.planDomains(sh, kept) {
		f := s.newForecast(s.planCandidates(sh, d, kept))
		if s.lasting > 0 {
			f.keepLasting()
		}
		if start, ok := f.fit(sh); ok && start < r.start {
			r.start, best = start, f.bins
		}
	}
	if best == nil {
		return nil
	}
	for i := range best {
		if b := &best[i]; b.used {
			s.mark(r, b.node, b.contents(sh.units).size)
		}
	}
	s.setState(l, queued)
	l.reservation, s.reservations = r, append(s.reservations, r)
	return r
}

func (s *Scheduler) mark(r *reservation, n *Node, size resource.Vector) {
	n.reservation, n.spare, r.nodes = r, n.room.free.Sub(size), append(r.nodes, n)
	for _, a := range n.allocations {
		if a.end > r.start {
			break
		}
		n.spare = n.spare.Add(a.Size)
	}
	s.refresh(n)
}

// planDomains returns the domains worth a plan: the last plan's, the emptiest few, and one that could hold the shape when idle.
func (s *Scheduler) planDomains(sh *shape, kept []*Node) []*domain {
	p := sh.pool
	if p.same == "" {
		return []*domain{&p.whole}
	}
	var domains []*domain
	add := func(d *domain) bool {
		if d != nil && !slices.Contains(domains, d) {
			domains = append(domains, d)
		}
		return len(domains) < glance/2
	}
	if len(kept) > 0 {
		add(p.domains[kept[0].Labels[p.same]])
	}
	p.byFree.each(&bounds{}, resource.Vector{}, true, add)
	if bins, _ := s.find(query{shape: sh, openOnly: true}, s.poolOf(sh, emptyView, p.same), 0); bins != nil {
		add(p.domains[bins[0].node.Labels[p.same]])
	}
	return domains
}

// planCandidates returns the nodes of a domain for a plan: the last plan's, the
// emptiest, and from those that are large enough as many as it takes.
func (s *Scheduler) planCandidates(sh *shape, d *domain, kept []*Node) (nodes []*Node) {
	s.searches++
	search, units := s.searches, 0
	for _, u := range sh.units {
		units += u.count
	}
	add := func(n *Node) {
		if n.visited != search && n.open && n.reservation == nil {
			n.visited, nodes = search, append(nodes, n)
		}
	}
	for _, n := range kept {
		if st := sh.pool.seatOf(n); st != nil && st.domain == d {
			add(n)
		}
	}
	large := s.poolOf(sh, emptyView, sh.pool.same)
	byCapacity := &large.whole
	if large.same != "" {
		byCapacity = large.domains[d.value]
	}
	for i := range sh.units {
		u, looked := &sh.units[i], 0
		d.index.each(&bounds{}, resource.Vector{}, true, func(st *seat) bool {
			if st.node.Capacity.Covers(u.size) {
				add(st.node)
			}
			looked++
			return looked < units+planNodes
		})
		usable := 0
		(&query{shape: sh, openOnly: true}).seats(byCapacity, u, 1, func(st *seat) bool {
			if add(st.node); st.node.reservation == nil {
				usable++
			}
			return usable < units
		})
	}
	return nodes
}

// cancelReservation drops a reservation, and calls for a new pass.
func (s *Scheduler) cancelReservation(r *reservation) {
	i := slices.Index(s.reservations, r)
	if s.reservations = slices.Delete(s.reservations, i, i+1); i < s.confirmed {
		s.confirmed--
	}
	s.lift(r)
	s.rethink = true
}

// liftUnconfirmed drops the reservations that this pass has not reached. Their holders plan again when it does.
func (s *Scheduler) liftUnconfirmed() {
	for _, r := range s.reservations[s.confirmed:] {
		s.lift(r)
	}
	s.reservations = s.reservations[:s.confirmed]
}

func (s *Scheduler) lift(r *reservation) {
	r.line.reservation = nil
	// Its line may have slept through room that only its own reservation could have used.
	s.unjudged = append(s.unjudged, r.line)
	for _, n := range r.nodes {
		n.reservation = nil
		s.refresh(n)
		s.markGrown(n)
	}
}
