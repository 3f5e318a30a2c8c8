package sched

import (
	"maps"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// idlePools is how many unused pools are kept, since making one visits all of its nodes.
const idlePools = 16

// view is the room by which a pool judges its nodes.
type view uint8

const (
	firmView  view = iota // what is free, or held only by allocations that yield
	clearView             // what is free
	lentView              // what is free, or still to be lent
	emptyView             // the capacity, whether or not the node is open
)

// view returns the room from which allocations of the class are placed.
func (c Class) view() view {
	return [...]view{Guaranteed: firmView, Preemptible: clearView, Revocable: lentView}[c]
}

// selector says which nodes an ask may use.
type selector struct {
	owner   string
	account string // "" unless some node is for this account alone
	require string // the required labels, canonically
	same    string
	avoid   string // the names of nodes, each between NULs
	confine string // Confinement.key
	view    view
}

// pool indexes the nodes that one selector admits, so that a search never meets a node that labels rule out.
type pool struct {
	selector
	labels   map[string]string
	fence    *fence
	whole    domain             // without same
	domains  map[string]*domain // with same, by that label's value
	byFree   index[*domain]     // by at least what each has free
	sleepers index[*shape]      // by negated need
	nodes    int
	open     int // of those nodes
	reserved int
	users    int // the shapes that use it
}

// domain is the nodes of a pool that one gang may span.
type domain struct {
	pool    *pool
	value   string
	index   index[*seat]
	free    resource.Vector // of all its open nodes
	entry   entry[*domain]
	members int
	visited uint64
}

// seat is a node's membership of a pool.
type seat struct {
	node    *Node
	domain  *domain
	entry   entry[*seat]
	gap     *entry[*seat]   // a reserved node's second offer: all of its room, until the reservation starts
	counted resource.Vector // the node's part of domain.free
}

func canonical(labels map[string]string) string {
	if len(labels) == 0 {
		return ""
	}
	var text []byte
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		text = strconv.AppendQuote(strconv.AppendQuote(text, key), labels[key])
	}
	return string(text)
}

// usePool returns the pool for a selector. Each call is matched by one of dropPool.
func (s *Scheduler) usePool(sel selector, labels map[string]string) *pool {
	p := s.pools[sel]
	switch {
	case p == nil:
		p = &pool{selector: sel, labels: labels, fence: fenceOf(sel.confine), domains: map[string]*domain{}}
		p.whole.pool = p
		s.pools[sel], s.poolList = p, append(s.poolList, p)
		for _, n := range s.candidates(labels) {
			p.admit(n)
		}
	case p.users == 0:
		s.idle = without(s.idle, p)
	}
	p.users++
	return p
}

// candidates returns the nodes that have the rarest of the labels.
func (s *Scheduler) candidates(labels map[string]string) []*Node {
	nodes := s.nodes
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if have := s.byLabel[label{key, labels[key]}]; len(have) < len(nodes) {
			nodes = have
		}
	}
	return nodes
}

func (s *Scheduler) dropPool(p *pool) {
	if p.users--; p.users > 0 {
		return
	}
	if s.idle = append(s.idle, p); len(s.idle) <= idlePools {
		return
	}
	p = s.idle[0]
	s.idle = slices.Delete(s.idle, 0, 1)
	delete(s.pools, p.selector)
	s.poolList = without(s.poolList, p)
	for _, n := range s.candidates(p.labels) {
		seats := p.seatsOf(n)
		*seats = slices.DeleteFunc(*seats, func(st *seat) bool { return st.domain.pool == p })
	}
}

func (p *pool) seatsOf(n *Node) *[]*seat {
	if p.view == emptyView {
		return &n.emptySeats
	}
	return &n.seats
}

// seatOf returns a node's seat in the pool, or nil.
func (p *pool) seatOf(n *Node) *seat {
	for _, st := range *p.seatsOf(n) {
		if st.domain.pool == p {
			return st
		}
	}
	return nil
}

func (p *pool) admits(n *Node) bool {
	if n.Owner != p.owner || n.Account != "" && n.Account != p.account {
		return false
	}
	if p.avoid != "" && strings.Contains(p.avoid, "\x00"+n.Name+"\x00") {
		return false
	}
	if p.fence.refusal(n) != "" {
		return false
	}
	for key, want := range p.labels {
		if value, ok := n.Labels[key]; !ok || value != want {
			return false
		}
	}
	_, ok := n.Labels[p.same]
	return ok || p.same == ""
}

// admit seats a node if the selector allows it.
func (p *pool) admit(n *Node) {
	if !p.admits(n) {
		return
	}
	value := n.Labels[p.same]
	d := p.domains[value]
	if p.same == "" {
		d = &p.whole
	} else if d == nil {
		d = &domain{pool: p, value: value}
		d.entry.item, p.domains[value] = d, d
	}
	d.members++
	p.nodes++
	st := &seat{node: n, domain: d}
	st.entry.item = st
	*p.seatsOf(n) = append(*p.seatsOf(n), st)
	st.update()
}

func (st *seat) update() {
	n, d := st.node, st.domain
	v := d.pool.view
	if !n.open && v != emptyView {
		st.withdraw()
		return
	}
	if st.entry.state == nil {
		d.pool.open++
	}
	// Most nodes offer their room as it is, and a copy of what was just written is slow.
	r := &n.room
	if v != firmView || n.reservation != nil {
		r = new(n.roomUntil(v, forever))
	}
	o := r.offer(forever)
	d.index.put(&st.entry, &o)
	if n.reservation == nil || v == emptyView {
		st.closeGap()
	} else {
		if st.gap == nil {
			st.gap = &entry[*seat]{item: st}
			d.pool.reserved++
		}
		*r = n.roomUntil(v, 0)
		o = r.offer(n.reservation.start)
		d.index.put(st.gap, &o)
	}
	st.count(r.free.Max(resource.Vector{}))
}

func (st *seat) closeGap() {
	if st.gap != nil {
		st.domain.index.remove(st.gap)
		st.domain.pool.reserved--
		st.gap = nil
	}
}

func (st *seat) withdraw() {
	if st.entry.state != nil {
		st.domain.pool.open--
		st.domain.index.remove(&st.entry)
		st.closeGap()
		st.count(resource.Vector{})
	}
}

// count makes free the seat's part of its domain's total.
func (st *seat) count(free resource.Vector) {
	d := st.domain
	d.free, st.counted = d.free.Sub(st.counted).Add(free), free
	if d.pool.same != "" {
		rough := d.free
		rough.CPU, rough.Mem, rough.GPU = roundUp(rough.CPU), roundUp(rough.Mem), roundUp(rough.GPU)
		d.pool.byFree.put(&d.entry, &offer{free: rough, bounds: needOf(rough, forever)})
	}
}

// roundUp keeps four bits of an amount, so that domains share states and most changes move none.
func roundUp(amount int64) int64 {
	dropped := int64(1)<<max(bits.Len64(uint64(amount))-4, 0) - 1
	return (amount + dropped) &^ dropped
}

func (st *seat) leave() {
	st.withdraw()
	d := st.domain
	d.pool.nodes--
	if d.members--; d.members == 0 {
		d.pool.byFree.remove(&d.entry)
		delete(d.pool.domains, d.value)
	}
}
