package sched

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

const (
	// A mix knows this many kinds, and halves their weights whenever they add up to mixMemory.
	mixKinds  = 40
	mixMemory = 4096
	// mostWeight is the most that one ask counts, so that one large array does not make the mix forget all else.
	mostWeight = 64
	// strandedWeight is how much of a GPU's worth is lost if it is free, but the CPU or memory to use it is not.
	strandedWeight = 0.35

	// rivals is how many states of nodes, from the tightest, a placement weighs against each other.
	rivals = 16
	// In thousandths of a GPU: what a looser node must save to be chosen, and what it costs to break into an idle one.
	leastSaving, idleCost = 5, 20
)

// mix is the sizes of the tasks that have lately asked for GPUs, and how often. A placement
// uses it to leave room that such tasks can use, rather than merely little room.
type mix struct {
	kinds []kind // by their amount of GPU
	total float64
}

// kind stands for sizes that are nearly the same, by the first of them.
type kind struct {
	cpu, mem, gpu int64
	weight        float64
}

// learn notes that count tasks of a size have arrived.
func (m *mix) learn(size resource.Vector, count int) {
	if size.GPU == 0 {
		return
	}
	weight := float64(min(count, mostWeight))
	at := slices.IndexFunc(m.kinds, func(k kind) bool {
		return k.gpu == size.GPU && roundUp(k.cpu) == roundUp(size.CPU) && roundUp(k.mem) == roundUp(size.Mem)
	})
	if at < 0 {
		if len(m.kinds) == mixKinds {
			rarest := slices.MinFunc(m.kinds, func(a, b kind) int { return cmp.Compare(a.weight, b.weight) })
			m.kinds, m.total = without(m.kinds, rarest), m.total-rarest.weight
		}
		at, _ = slices.BinarySearchFunc(m.kinds, size.GPU, func(k kind, gpu int64) int { return cmp.Compare(k.gpu, gpu) })
		m.kinds = slices.Insert(m.kinds, at, kind{cpu: size.CPU, mem: size.Mem, gpu: size.GPU})
	}
	m.kinds[at].weight += weight
	if m.total += weight; m.total >= mixMemory {
		for i := range m.kinds {
			m.kinds[i].weight /= 2
		}
		m.total /= 2
	}
}

// worth returns how many thousandths of GPUs in a room the next task could use, on average.
func (m *mix) worth(cpu, mem int64, devices []int64) (sum float64) {
	var gpu, usable int64
	var slots float64
	for i := range m.kinds {
		k := &m.kinds[i]
		if k.gpu != gpu {
			count, each := perDevice(k.gpu)
			var pieces uint32
			gpu, usable = k.gpu, 0
			for _, free := range devices {
				if free >= each {
					pieces, usable = pieces+uint32(free)/uint32(each), usable+free
				}
			}
			slots = float64(pieces / uint32(count))
		}
		if slots == 0 || k.cpu > cpu || k.mem > mem {
			continue
		}
		served := 1.0
		if need := slots * float64(k.cpu); need > float64(cpu) {
			served = float64(cpu) / need
		}
		if need := slots * float64(k.mem); served*need > float64(mem) {
			served = float64(mem) / need
		}
		sum += k.weight * float64(usable) * (1 - strandedWeight*(1-served))
	}
	return sum / m.total
}

// loss returns the least that a room's worth falls by taking a size, which it holds, and for a fraction the device on which it does so.
func (m *mix) loss(r *room, size resource.Vector) (loss float64, device int) {
	if r.free.GPU <= 0 {
		return 0, 0
	}
	var few [16]int64
	devices := append(few[:0], r.devices...)
	before, cpu, mem := m.worth(r.free.CPU, r.free.Mem, devices), r.free.CPU-size.CPU, r.free.Mem-size.Mem
	count, each := perDevice(size.GPU)
	if each == resource.Unit {
		for i := range devices {
			if count > 0 && devices[i] == each {
				devices[i], count = 0, count-1
			}
		}
		return before - m.worth(cpu, mem, devices), 0
	}
	device = -1
	for i, free := range r.devices {
		if free < each || slices.Contains(r.devices[:i], free) {
			continue
		}
		devices[i] -= each
		if l := before - m.worth(cpu, mem, devices); device < 0 || l < loss-leastSaving || l <= loss+leastSaving && free < r.devices[device] {
			loss, device = l, i
		}
		devices[i] = free
	}
	return loss, device
}

// thriftiest returns the node, among the tightest few of a domain that hold a single shape, where that wastes the least. Linked devices come first.
func (q *query) thriftiest(d *domain) (best *Node) {
	need, tried := needOf(q.total, q.end), 0
	var least float64
	var bestLinked bool
	d.index.root.walk(&need, false, func(s *state[*seat]) bool {
		if !s.free.Covers(q.total) {
			return true
		}
		n := s.first.item.node
		linked := n.links == nil || need.devices < 2
		for e, seen := s.first, 0; !linked && e != nil && seen < glance; e, seen = e.next, seen+1 {
			if linked = e.item.node.clear.linked(int(need.devices), e.item.node.links); linked {
				n = e.item.node
			}
		}
		r := n.roomUntil(d.pool.view, q.end)
		loss, _ := q.mix.loss(&r, q.total)
		if len(n.allocations) == 0 && r.free.GPU > 0 {
			loss += idleCost
		}
		if best == nil || linked && !bestLinked || linked == bestLinked && loss < least-leastSaving {
			best, least, bestLinked = n, loss, linked
		}
		tried++
		return tried < rivals && (least > leastSaving || !bestLinked)
	})
	return best
}

// devicesOn returns the devices for a single shape on a node whose free room holds it.
func (q *query) devicesOn(n *Node) []int {
	if gpu := q.total.GPU; q.mix != nil && gpu > 0 && gpu < resource.Unit {
		if _, device := q.mix.loss(&n.clear, q.total); n.clear.devices[device] < resource.Unit {
			return []int{device}
		}
		// Among idle devices the links decide.
		return n.clear.devicesFor(resource.Unit, n.links)
	}
	return n.clear.devicesFor(q.total.GPU, n.links)
}
