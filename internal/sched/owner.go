package sched

import (
	"slices"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// owner is Heddle itself or one shim. Owners share the queues, and nothing else.
type owner struct {
	nodes    int
	capacity resource.Vector
	mix      mix
	paused   bool
	lines    []*line // that have stood aside for the pause
}

func (s *Scheduler) ownerOf(name string) *owner {
	if s.owners[name] == nil {
		s.owners[name] = &owner{}
	}
	return s.owners[name]
}

// Pause stops or resumes placing for an owner. Meanwhile its asks keep their time of waiting, and hold nobody up.
func (s *Scheduler) Pause(name string, pause bool) {
	o := s.ownerOf(name)
	if o.paused == pause {
		return
	}
	if o.paused = pause; pause {
		s.pauses++
		// Its reservations are given up as the pass reaches them.
		s.rethink = true
		return
	}
	s.pauses--
	s.version++
	for _, l := range o.lines {
		if l.listed = false; l.state == paused {
			s.admit(l)
		}
	}
	o.lines = nil
}

// standsAside takes a line out of every order if its owner is paused.
func (s *Scheduler) standsAside(l *line) bool {
	if s.pauses == 0 {
		return false
	}
	o := s.ownerOf(l.shape.key.owner)
	if !o.paused {
		return false
	}
	s.giveUpPlace(l)
	if s.setState(l, paused); !l.listed {
		l.listed, o.lines = true, append(o.lines, l)
	}
	s.nextInTurn(l.member.leaf)
	return true
}

// Protect says whether an allocation is safe from preemption. If it was a victim, what waited for it looks elsewhere.
func (s *Scheduler) Protect(a *Allocation, protected bool) {
	s.version++
	if a.protected = protected; !protected || !a.doomed {
		return
	}
	for _, c := range slices.Clone(s.claims) {
		if c.awaited[a] {
			s.dropClaim(c)
		}
	}
	s.buried(a)
	a.doomed = false
}

// SomeDevices returns devices for an allocation that was made elsewhere, or nil if the node has too few left.
func (n *Node) SomeDevices(gpu int64) []int {
	if n.clear.holds(resource.Vector{GPU: gpu}) == 0 {
		return nil
	}
	return n.clear.devicesFor(gpu, n.links)
}

// nodesOf returns an owner's nodes, so that no message tells of another's.
func (s *Scheduler) nodesOf(name string) []*Node {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *Node) bool { return n.Owner != name })
}
