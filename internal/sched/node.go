package sched

import (
	"iter"
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// MaxDevices is the most GPUs that a node can have.
const MaxDevices = 256

// NodeSpec describes a node.
type NodeSpec struct {
	Name string
	// Owner is the shim whose node this is, or "" for Heddle's own. An app gets only its owner's nodes.
	Owner string
	// Account, if set, is the only Unix account whose apps the node takes.
	Account  string
	Capacity resource.Vector
	Labels   map[string]string
	// Links gives, for each GPU, the lowest number among the GPUs that it is linked to. Anything else is ignored.
	Links []int
}

func (n *NodeSpec) equal(o *NodeSpec) bool {
	return n.Owner == o.Owner && n.Account == o.Account && n.Capacity == o.Capacity &&
		maps.Equal(n.Labels, o.Labels) && slices.Equal(n.Links, o.Links)
}

// Node is a machine as the scheduler sees it. Its exported fields are for reading.
type Node struct {
	NodeSpec
	// Data belongs to the scheduler's owner.
	Data any

	// room is what the guaranteed allocations leave, and clear what the others leave of that.
	room, clear room
	allocations []*Allocation // the guaranteed ones, by their ends
	yielding    []*Allocation // the others, likewise
	links       []int
	open        bool
	grown       bool // it is in pass.grown
	worthy      bool // it is in promotion.worthy
	hopefuls    int
	lending

	// reservation, if any, leaves spare for allocations that would outlast its start.
	reservation *reservation
	spare       resource.Vector

	seats      []*seat // in the pools of free room
	emptySeats []*seat // in the pools of capacity
	visited    uint64  // the search that last took this node
}

// Allocations yields the node's allocations, which must not change meanwhile.
func (n *Node) Allocations() iter.Seq[*Allocation] {
	return func(yield func(*Allocation) bool) {
		for _, list := range [...][]*Allocation{n.allocations, n.yielding} {
			for _, a := range list {
				if a.claim == nil && !yield(a) {
					return
				}
			}
		}
	}
}

// Allocated returns the sum of the node's allocations that are not revocable, and of those that are.
func (n *Node) Allocated() (reserved, revocable resource.Vector) {
	for a := range n.Allocations() {
		if a.Class == Revocable {
			revocable = revocable.Add(a.Size)
		} else {
			reserved = reserved.Add(a.Size)
		}
	}
	return reserved, revocable
}

// Device is the thousandths of one GPU that are held, divided as by Allocated.
type Device struct{ Reserved, Revocable int64 }

// Devices returns the node's GPUs by number.
func (n *Node) Devices() []Device {
	devices := make([]Device, len(n.room.devices))
	for a := range n.Allocations() {
		_, each := perDevice(a.Size.GPU)
		for _, number := range a.Devices {
			switch {
			case number >= len(devices):
			case a.Class == Revocable:
				devices[number].Revocable += each
			default:
				devices[number].Reserved += each
			}
		}
	}
	return devices
}

// roomUntil returns the room, in one view, of an allocation that ends then. The caller must not change it.
func (n *Node) roomUntil(v view, end int64) room {
	r := n.room
	switch v {
	case emptyView:
		return emptyRoom(n.Capacity)
	case clearView:
		r = n.clear
	case lentView:
		if r = n.clear; n.pressed {
			r.free = resource.Vector{}
		} else {
			r.free = r.free.Add(r.unlent.vector().Max(resource.Vector{})).Sub(n.occupied)
		}
	}
	if n.reservation != nil && end > n.reservation.start {
		r.free = r.free.Min(n.spare)
	}
	return r
}

type label struct{ key, value string }

// AddNode registers a node. It takes no new allocations until SetOpen says so.
func (s *Scheduler) AddNode(spec NodeSpec) *Node {
	n := &Node{NodeSpec: spec}
	s.register(n)
	return n
}

// UpdateNode changes a node. Its allocations stay, even if they no longer fit.
func (s *Scheduler) UpdateNode(n *Node, spec NodeSpec) {
	if !n.equal(&spec) {
		open := n.open
		s.RemoveNode(n)
		n.NodeSpec = spec
		s.register(n)
		s.SetOpen(n, open)
	}
}

// SetOpen says whether a node may get new allocations.
func (s *Scheduler) SetOpen(n *Node, open bool) {
	if n.open == open {
		return
	}
	if n.open = open; open {
		s.reviveHopeless()
		s.grow(n)
		return
	}
	s.dropClaimsOn(n)
	if n.reservation != nil {
		s.cancelReservation(n.reservation)
	}
	s.refresh(n)
}

func (s *Scheduler) register(n *Node) {
	n.room, n.links = emptyRoom(n.Capacity), n.Links
	if len(n.links) != len(n.room.devices) || slices.ContainsFunc(n.links, func(group int) bool { return group < 0 || group >= len(n.Links) }) {
		n.links = nil
	}
	for _, a := range n.allocations {
		n.room.change(a.Size, a.Devices, -1)
	}
	n.clear, n.lendable = n.room.clone(), slack{}
	for _, a := range n.yielding {
		n.clear.count(a, -1)
	}
	n.capOffer()
	o := s.ownerOf(n.Owner)
	s.nodes, o.nodes, o.capacity = append(s.nodes, n), o.nodes+1, o.capacity.Add(n.Capacity)
	s.capacity, s.resized = s.capacity.Add(n.Capacity), true
	for key, value := range n.Labels {
		s.byLabel[label{key, value}] = append(s.byLabel[label{key, value}], n)
		s.labelKeys[key]++
	}
	for _, p := range s.poolList {
		p.admit(n)
	}
	s.version++
	if n.Account != "" && !s.accounts[n.Account] {
		s.refile(nil, func() { s.accounts[n.Account] = true })
	}
}

// RemoveNode forgets a node, whose allocations must have been released.
func (s *Scheduler) RemoveNode(n *Node) {
	s.SetOpen(n, false)
	s.version++
	for _, seat := range slices.Concat(n.seats, n.emptySeats) {
		seat.leave()
	}
	n.seats, n.emptySeats = nil, nil
	o := s.ownerOf(n.Owner)
	s.nodes, o.nodes, o.capacity = without(s.nodes, n), o.nodes-1, o.capacity.Sub(n.Capacity)
	s.capacity, s.resized = s.capacity.Sub(n.Capacity), true
	for key, value := range n.Labels {
		l := label{key, value}
		if s.byLabel[l] = without(s.byLabel[l], n); len(s.byLabel[l]) == 0 {
			delete(s.byLabel, l)
		}
		if s.labelKeys[key]--; s.labelKeys[key] == 0 {
			delete(s.labelKeys, key)
		}
	}
}

// without removes item from list, keeping the order.
func without[T comparable](list []T, item T) []T {
	if i := slices.Index(list, item); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}

// refresh brings the indexes up to date with a node.
func (s *Scheduler) refresh(n *Node) {
	s.version++
	for _, seat := range n.seats {
		seat.update()
	}
}

// grow is refresh for a node that may offer more than before. The next pass wakes what could now fit.
func (s *Scheduler) grow(n *Node) {
	s.refresh(n)
	s.markGrown(n)
	s.rethink = true
}

func (s *Scheduler) markGrown(n *Node) {
	if s.hopeOn(n); !n.grown {
		n.grown, s.grown = true, append(s.grown, n)
	}
}
