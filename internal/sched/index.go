package sched

import (
	"cmp"
	"math"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// bounds are the dimensions by which an index prunes a search.
type bounds struct {
	cpu, mem int64
	devices  int64 // GPUs that are wholly free
	fraction int64 // the most that is free on one GPU
	until    int64 // when the offer ends
}

// Times inside the package are nanoseconds since 1970, or one of these two.
const (
	forever = math.MaxInt64     // the end of an allocation with no limit
	someday = math.MaxInt64 - 1 // the start of a reservation that waits for such an end
)

func (b *bounds) covers(need *bounds) bool {
	return b.cpu >= need.cpu && b.mem >= need.mem && b.devices >= need.devices &&
		b.fraction >= need.fraction && b.until >= need.until
}

func (b *bounds) raise(to *bounds) {
	b.cpu, b.mem = max(b.cpu, to.cpu), max(b.mem, to.mem)
	b.devices, b.fraction = max(b.devices, to.devices), max(b.fraction, to.fraction)
	b.until = max(b.until, to.until)
}

// negated turns "what covers this need" into "what this offer covers".
func (b bounds) negated() bounds {
	return bounds{-b.cpu, -b.mem, -b.devices, -b.fraction, -b.until}
}

// offer is an index's key. The order of offers is the order of best fit: the
// fewest free GPUs first, so that work without GPUs keeps away from them.
type offer struct {
	free resource.Vector
	bounds
}

func (o *offer) compare(p *offer) int {
	switch a, b := &o.free, &p.free; {
	case a.GPU != b.GPU:
		return cmp.Compare(a.GPU, b.GPU)
	case a.CPU != b.CPU:
		return cmp.Compare(a.CPU, b.CPU)
	case a.Mem != b.Mem:
		return cmp.Compare(a.Mem, b.Mem)
	case *a != *b:
		return a.Compare(*b)
	case o.until != p.until:
		return cmp.Compare(o.until, p.until)
	case o.devices != p.devices:
		return cmp.Compare(o.devices, p.devices)
	}
	return cmp.Compare(o.fraction, p.fraction)
}

// index holds items by offer. Items with equal offers share a state, which a
// search judges once. It is a treap in which each state knows the largest
// bounds beneath it, so a search skips whole subtrees that cannot serve.
type index[T any] struct {
	root  *state[T]
	spare *state[T] // emptied states, linked by left, since most placements empty one and make one
	made  uint64
}

type state[T any] struct {
	left, right *state[T] // beside the start of the offer, so that a descent reads one cache line
	offer
	most        bounds
	parent      *state[T]
	heat        uint64 // the treap's heap order
	first, last *entry[T]
	size        int
}

// entry is an item's place in an index. The item owns its memory.
type entry[T any] struct {
	item       T
	state      *state[T] // nil while it is in no index
	prev, next *entry[T]
}

// put adds e, or moves it.
func (x *index[T]) put(e *entry[T], o *offer) {
	if e.state != nil && e.state.free == o.free && e.state.bounds == o.bounds {
		return
	}
	x.remove(e)
	s := x.stateFor(o)
	e.state, e.prev = s, s.last
	if s.last == nil {
		s.first = e
	} else {
		s.last.next = e
	}
	s.last = e
	s.size++
}

// stateFor finds the state with an offer, or makes it.
func (x *index[T]) stateFor(o *offer) *state[T] {
	var parent *state[T]
	link := &x.root
	for *link != nil {
		parent = *link
		switch c := o.compare(&parent.offer); {
		case c < 0:
			link = &parent.left
		case c > 0:
			link = &parent.right
		default:
			return parent
		}
	}
	s := x.newState(o)
	s.parent, *link = parent, s
	for above := parent; above != nil && !above.most.covers(&s.bounds); above = above.parent {
		above.most.raise(&s.bounds)
	}
	for s.parent != nil && s.heat > s.parent.heat {
		x.rotateUp(s)
	}
	return s
}

func (x *index[T]) newState(o *offer) *state[T] {
	s := x.spare
	if s == nil {
		s = new(state[T])
	}
	x.spare = s.left
	// A multiplicative hash of a counter balances as well as chance, and repeats exactly.
	x.made++
	heat := x.made * 0x9e3779b97f4a7c15
	s.left, s.right, s.offer, s.most, s.heat = nil, nil, *o, o.bounds, (heat^heat>>31)*0xbf58476d1ce4e5b9
	return s
}

func (x *index[T]) remove(e *entry[T]) {
	s := e.state
	if s == nil {
		return
	}
	if e.prev == nil {
		s.first = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		s.last = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.state, e.prev, e.next = nil, nil, nil
	if s.size--; s.size == 0 {
		x.delete(s)
		s.left, x.spare = x.spare, s
	}
}

// recount works out a state's largest bounds again, and reports whether they changed.
func (s *state[T]) recount() bool {
	before := s.most
	s.most = s.bounds
	if s.left != nil {
		s.most.raise(&s.left.most)
	}
	if s.right != nil {
		s.most.raise(&s.right.most)
	}
	return s.most != before
}

// replace puts a subtree, which may be empty, where s is.
func (x *index[T]) replace(s, with *state[T]) {
	switch {
	case s.parent == nil:
		x.root = with
	case s.parent.left == s:
		s.parent.left = with
	default:
		s.parent.right = with
	}
	if with != nil {
		with.parent = s.parent
	}
}

// rotateUp swaps a state with its parent, and keeps the order.
func (x *index[T]) rotateUp(s *state[T]) {
	parent := s.parent
	x.replace(parent, s)
	inner := s.left
	if parent.left == s {
		inner = s.right
		parent.left, s.right = inner, parent
	} else {
		parent.right, s.left = inner, parent
	}
	if inner != nil {
		inner.parent = parent
	}
	parent.parent, s.most = s, parent.most
	parent.recount()
}

func (x *index[T]) delete(s *state[T]) {
	for s.left != nil && s.right != nil {
		if s.left.heat > s.right.heat {
			x.rotateUp(s.left)
		} else {
			x.rotateUp(s.right)
		}
	}
	x.replace(s, cmp.Or(s.left, s.right))
	above := s.parent
	for above != nil && above.recount() {
		above = above.parent
	}
}

// walk yields the states whose bounds cover need, tightest first or, with
// loosest, the other way round. It reports whether it reached the end.
func (s *state[T]) walk(need *bounds, loosest bool, yield func(*state[T]) bool) bool {
	for s != nil && s.most.covers(need) {
		near, far := s.left, s.right
		if loosest {
			near, far = far, near
		}
		if !near.walk(need, loosest, yield) || s.covers(need) && !yield(s) {
			return false
		}
		s = far
	}
	return true
}

// each is walk over the items of the states that also cover size, whose named resources the bounds leave out.
func (x *index[T]) each(need *bounds, size resource.Vector, loosest bool, yield func(T) bool) bool {
	return x.root.walk(need, loosest, func(s *state[T]) bool {
		if !s.free.Covers(size) {
			return true
		}
		for e := s.first; e != nil; e = e.next {
			if !yield(e.item) {
				return false
			}
		}
		return true
	})
}
