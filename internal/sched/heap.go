package sched

// rank orders things: by tier, then score, then seq, and the least goes first.
type rank struct {
	tier  int64
	score float64
	seq   uint64
}

func (a rank) before(b rank) bool {
	if a.tier != b.tier {
		return a.tier < b.tier
	}
	if a.score != b.score {
		return a.score < b.score
	}
	return a.seq < b.seq
}

func (a rank) compare(b rank) int {
	switch {
	case a.before(b):
		return -1
	case b.before(a):
		return 1
	}
	return 0
}

// slot is an item's place in a heap, from 1; 0 means that it is not in it.
type slot int32

// heap keeps the item of least rank first. Unlike container/heap it holds the
// ranks itself, so ordering touches no item and calls no function.
type heap[T any] struct{ cells []cell[T] }

type cell[T any] struct {
	rank
	slot *slot
	item T
}

func (h *heap[T]) empty() bool { return len(h.cells) == 0 }

func (h *heap[T]) first() T { return h.cells[0].item }

// set adds an item, whose slot is at, or gives it a new rank.
func (h *heap[T]) set(item T, at *slot, r rank) {
	if *at == 0 {
		h.cells = append(h.cells, cell[T]{r, at, item})
		*at = slot(len(h.cells))
	} else if c := &h.cells[*at-1]; c.rank == r {
		return
	} else {
		c.rank = r
	}
	if len(h.cells) > 1 {
		h.settle(int(*at)-1, cell[T]{r, at, item})
	}
}

// remove takes out the item whose slot is at, if it is there.
func (h *heap[T]) remove(at *slot) {
	if *at == 0 {
		return
	}
	i, last := int(*at)-1, len(h.cells)-1
	moved := h.cells[last]
	h.cells[last], h.cells, *at = cell[T]{}, h.cells[:last], 0
	if i < last {
		h.settle(i, moved)
	}
}

// settle finds c's place, starting from the hole at i.
func (h *heap[T]) settle(i int, c cell[T]) {
	cells, start := h.cells, i
	for i > 0 && c.before(cells[(i-1)/2].rank) {
		cells[i] = cells[(i-1)/2]
		*cells[i].slot = slot(i + 1)
		i = (i - 1) / 2
	}
	for child := 2*i + 1; i >= start && child < len(cells); child = 2*i + 1 {
		if child+1 < len(cells) && cells[child+1].before(cells[child].rank) {
			child++
		}
		if !cells[child].before(c.rank) {
			break
		}
		cells[i] = cells[child]
		*cells[i].slot = slot(i + 1)
		i = child
	}
	cells[i] = c
	*c.slot = slot(i + 1)
}
