package sched

import "github.com/heddle-scheduler/heddle/internal/resource"

// glance is how many nodes or domains a mere preference looks at.
const glance = 8

// query is one search for where a shape fits.
type query struct {
	*shape
	end      int64 // until when it needs the room; 0 ignores reservations
	loosest  bool  // the emptiest nodes first
	openOnly bool  // in the empty view, leave out nodes that are closed
	mix      *mix  // if set, a single shape goes where it leaves the most that is of use to this
}

// seats yields the seats of a domain that may hold n of a unit.
func (q *query) seats(d *domain, u *unit, n int, yield func(*seat) bool) {
	need := u.need(n, q.end)
	d.index.each(&need, u.size.Times(n), q.loosest, func(st *seat) bool { return q.openOnly && !st.node.open || yield(st) })
}

// findNode returns the first node of a domain that holds a single shape, with linked devices if one of the first few has them.
func (q *query) findNode(d *domain) (found *Node) {
	if q.mix != nil {
		return q.thriftiest(d)
	}
	need, tried := needOf(q.total, q.end), 0
	d.index.each(&need, q.total, q.loosest, func(st *seat) bool {
		n := st.node
		if q.openOnly && !n.open {
			return true
		}
		linked := need.devices < 2 || n.clear.linked(int(need.devices), n.links)
		if linked || found == nil {
			found = n
		}
		tried++
		return !linked && tried < glance
	})
	return found
}

// domains yields the domains that have the shape's total free: the tightest few, then the rest from the emptiest.
func (q *query) domains(p *pool, yield func(*domain) bool) {
	if p.same == "" {
		yield(&p.whole)
		return
	}
	need := bounds{cpu: q.total.CPU, mem: q.total.Mem, devices: q.total.GPU / resource.Unit}
	tried, stopped := 0, false
	try := func(d *domain) bool {
		if d.free.Covers(q.total) {
			tried, stopped = tried+1, !yield(d)
		}
		return !stopped
	}
	if q.loosest || !p.byFree.each(&need, q.total, false, func(d *domain) bool { return try(d) && tried < glance }) && !stopped {
		p.byFree.each(&need, q.total, true, try)
	}
}

// find returns where a shape fits in a pool, or nil and how many more of its units must fit first.
// It gives up after that many domains, if tries is not 0.
func (s *Scheduler) find(q query, p *pool, tries int) (bins []bin, missing int) {
	missing = 1
	try := func(d *domain) bool {
		var short int
		if bins, short = s.packInto(q, d); p.same == "" {
			missing = short
		}
		tries--
		return bins == nil && tries != 0
	}
	if p.same == "" || p != q.pool || !q.asleep() || q.end == 0 && !q.yields() {
		q.domains(p, try)
		return bins, missing
	}
	// It fitted nowhere when it fell asleep.
	s.searches++
	search := s.searches
	for _, n := range s.grown {
		if st := p.seatOf(n); st != nil && st.domain.visited != search {
			if st.domain.visited = search; !try(st.domain) {
				break
			}
		}
	}
	return bins, missing
}

// packInto plans a shape within one domain.
func (s *Scheduler) packInto(q query, d *domain) (bins []bin, missing int) {
	if q.single() {
		if n := q.findNode(d); n != nil {
			return []bin{{node: n, units: []int{1}, used: true}}, 0
		}
		return nil, 1
	}
	s.searches++
	g := gathering{query: q, domain: d, search: s.searches}
	if len(q.units) > 1 {
		g.mixed()
	} else if u := &q.units[0]; q.loosest && g.apartIfPossible(u) {
		return g.bins, 0
	} else if found := g.fewest(u); found < u.count {
		return nil, u.count - found
	}
	if !pack(q.units, q.apart, g.bins) {
		return nil, 1
	}
	return g.bins, 0
}

// gathering collects the nodes of a domain on which a gang's packing is tried.
type gathering struct {
	query
	domain *domain
	search uint64
	bins   []bin
}

// gather takes nodes that are not yet taken and hold n of the unit, for as long as more says.
func (g *gathering) gather(u *unit, n int, more func(holds int) bool) {
	g.seats(g.domain, u, n, func(st *seat) bool {
		if st.node.visited == g.search {
			return true
		}
		r := st.node.roomUntil(g.domain.pool.view, g.end)
		holds := u.fits(&r, g.apart || len(u.tasks) > 1)
		if holds < n {
			return true
		}
		st.node.visited, g.bins = g.search, append(g.bins, bin{node: st.node, room: r})
		return more(holds)
	})
}

// apartIfPossible gives each unit a node of its own. If it cannot, it leaves nothing taken.
func (g *gathering) apartIfPossible(u *unit) bool {
	g.gather(u, 1, func(int) bool { return len(g.bins) < u.count })
	enough := len(g.bins) == u.count
	for i := range g.bins {
		g.bins[i].units, g.bins[i].used, g.bins[i].node.visited = []int{1}, true, 0
	}
	if !enough {
		g.bins = nil
	}
	return enough
}

// fewest gathers nearly as few nodes as can hold a gang of one kind of unit, and
// returns how many units they hold. It looks for nodes that hold all that is
// left, then half of that, and so on.
func (g *gathering) fewest(u *unit) (found int) {
	each := 1
	if root := g.domain.index.root; root != nil && !g.apart {
		each = resource.Vector{CPU: root.most.cpu, Mem: root.most.mem}.Holds(resource.Vector{CPU: u.size.CPU, Mem: u.size.Mem})
		if devices := u.size.GPU / resource.Unit; devices > 0 {
			each = min(each, int(root.most.devices/devices))
		}
	}
	for each = min(each, u.count); each > 0 && found < u.count; {
		g.gather(u, each, func(holds int) bool {
			found += holds
			return u.count-found >= each
		})
		if left := u.count - found; left < each {
			each = left
		} else {
			each /= 2
		}
	}
	return found
}

// mixed gathers one node that holds the whole gang, then for each kind of
// unit as many nodes as the gang has units, which is enough for any packing.
func (g *gathering) mixed() {
	whole := bin{units: make([]int, len(g.units))}
	units := 0
	for i, u := range g.units {
		whole.units[i], units = u.count, units+u.count
	}
	if !g.apart {
		if g.gather(new(whole.contents(g.units)), 1, func(int) bool { return false }); len(g.bins) > 0 {
			return
		}
	}
	for i := range g.units {
		taken := 0
		g.gather(&g.units[i], 1, func(int) bool {
			taken++
			return taken < units
		})
	}
}
