package sched

import (
	"slices"
	"time"
)

// claim is a placement that waits for its victims to go. It is counted as if it
// had begun, so that what they free cannot go to anyone else, themselves included.
type claim struct {
	ask         *Ask
	allocations []*Allocation
	awaited     map[*Allocation]bool
	// shape is set if any free room would serve as well, which is not so when it waits at a limit.
	shape *shape
}

// Doom says that an allocation is being stopped, so that a preemption counts on its room rather than stop another.
func (s *Scheduler) Doom(a *Allocation) {
	if !a.doomed {
		a.doomed, a.inDoomed, s.doomed = true, len(s.doomed), append(s.doomed, a)
		s.version++
	}
}

// claim commits a plan for a line's first ask.
func (s *Scheduler) claim(l *line, p *plan) Decision {
	c := &claim{ask: l.asks.first(), allocations: p.allocations, awaited: map[*Allocation]bool{}}
	if len(p.limits) == 0 {
		c.shape = s.newShape(l.shape.key, c.ask.AskSpec)
	}
	for _, victim := range p.victims {
		s.Doom(victim)
	}
	for _, a := range s.doomed {
		if p.countsOn(a) && !a.givesWay() {
			c.awaited[a] = true
		}
	}
	for _, a := range c.allocations {
		a.claim = c
		s.invalidate(a.Node)
	}
	s.holdAll(c.allocations)
	c.ask.claims, s.claims = append(c.ask.claims, c), append(s.claims, c)
	if len(c.awaited) == 0 {
		s.ripe = append(s.ripe, c)
	}
	s.served(l)
	return Decision{Ask: c.ask, Victims: p.victims}
}

// buried follows the release of a doomed allocation.
func (s *Scheduler) buried(a *Allocation) {
	s.doomed[len(s.doomed)-1].inDoomed = a.inDoomed
	s.doomed = swapOut(s.doomed, a.inDoomed)
	for _, c := range s.claims {
		if c.awaited[a] {
			if delete(c.awaited, a); len(c.awaited) == 0 {
				s.ripe = append(s.ripe, c)
			}
		}
	}
}

// deliver hands over a claim whose victims have gone.
func (s *Scheduler) deliver() Decision {
	c := s.ripe[0]
	s.forget(c)
	for _, a := range c.allocations {
		s.unhold(a)
		a.claim, a.Start = nil, time.Unix(0, s.now)
		s.invalidate(a.Node)
	}
	s.holdAll(c.allocations)
	c.ask.wanted--
	return Decision{Ask: c.ask, Allocations: c.allocations}
}

// retryClaims moves claims to room that has come free, so that none waits for a slow victim beside an idle node.
func (s *Scheduler) retryClaims() {
	var failed *Ask
	for _, c := range s.claims {
		if len(s.grown) == 0 || c.shape == nil || c.ask == failed || len(c.awaited) == 0 {
			continue
		}
		q := query{shape: c.shape, end: c.shape.endFrom(s.now)}
		bins, _ := s.find(q, s.poolOf(c.shape, clearView, c.ask.Same), 0)
		if bins == nil {
			failed = c.ask
			continue
		}
		given := c.allocations
		c.allocations = s.carveAll(nil, c.ask, c.shape, bins)
		for _, a := range c.allocations {
			a.claim = c
		}
		s.holdAll(c.allocations)
		for _, a := range given {
			s.free(a)
		}
		c.awaited, s.ripe = nil, append(s.ripe, c)
	}
}

func (s *Scheduler) forget(c *claim) {
	if c.shape != nil {
		s.dropShape(c.shape)
	}
	c.ask.claims, s.claims, s.ripe = without(c.ask.claims, c), without(s.claims, c), without(s.ripe, c)
}

// dropClaim puts a claim's ask back in line. Its victims still stop.
func (s *Scheduler) dropClaim(c *claim) {
	s.forget(c)
	for _, a := range c.allocations {
		s.free(a)
	}
	s.file(c.ask)
}

func (s *Scheduler) dropClaimsOn(n *Node) {
	if len(s.claims) == 0 {
		return
	}
	for _, a := range slices.Clone(n.allocations) {
		if a.claim != nil && slices.Contains(s.claims, a.claim) {
			s.dropClaim(a.claim)
		}
	}
}
