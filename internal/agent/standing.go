package agent

import (
	"github.com/heddle-scheduler/heddle/internal/placement"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

var standingKey = []byte("standing")

// hearStanding reports whether the message changes what the node knows of itself. That is
// stored, since proxies also reach a node that has restarted while its manager is down.
func (p *placements) hearStanding(message *agentv1.SessionResponse) bool {
	incarnation, drained := p.standing.Incarnation, p.standing.Drained
	if message.Welcome != nil {
		incarnation = message.Welcome.Incarnation
	}
	if message.Drained != nil {
		drained = *message.Drained
	}
	if incarnation == p.standing.Incarnation && drained == p.standing.Drained {
		return false
	}
	p.standing = &keeperv1.Standing{Incarnation: incarnation, Drained: drained}
	p.remember(standingKey, p.standing)
	return true
}

func (p *placements) applyStanding(n *placement.Node) {
	n.SetIncarnation(p.standing.Incarnation)
	n.SetDrained(p.standing.Drained)
}
