package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/heddle-scheduler/heddle/internal/launch"
	"github.com/heddle-scheduler/heddle/internal/placement"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

const placementOff = "off"

// CheckPlacement refuses a bad Config.Placement.
func CheckPlacement(address string) error {
	if address == "" || address == placementOff {
		return nil
	}
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return fmt.Errorf("--placement is %q; give off, :PORT, or HOST:PORT such as 0.0.0.0:7430", address)
	}
	return nil
}

// placements takes the work that proxies place on this node.
type placements struct {
	*Agent
	server *placement.Server
	// Only Run uses these. listening is where proxies find the server.
	listening string
	warned    bool
	standing  *keeperv1.Standing
}

func newPlacements(a *Agent) *placements {
	p := &placements{Agent: a, standing: &keeperv1.Standing{}}
	a.journal.recall(standingKey, p.standing)
	p.server = placement.NewServer(placement.NewNode(p, launch.Vector(a.info.Capacity), a.info.Account), p, a.log)
	p.server.Update(p.applyStanding)
	return p
}

// connect comes before each session, so proxies reach a node that has restarted while its manager is down.
// It also points the node's tasks at the manager, which is why no placed task may start meanwhile.
func (p *placements) connect(ctx context.Context, config *tls.Config, manager string) {
	address := p.info.Address
	if address == "" {
		address = addressFacing(ctx, manager)
	}
	p.dispatcher.mu.Lock()
	p.address = address
	p.tokens.connect(config, manager)
	p.dispatcher.mu.Unlock()

	p.server.Identify(config, p.membership.Identity.Ca)
	if p.listening != "" || p.config.Placement == placementOff {
		return
	}
	if err := p.listen(address, manager); err != nil && !p.warned {
		p.warned = true
		p.log.Warn("the node takes no work from proxies; give it another address with --placement", "error", err)
	}
}

// listen opens the port that was given, or else the last one again if that is free.
func (p *placements) listen(own, manager string) error {
	host, port, _ := net.SplitHostPort(p.config.Placement)
	if at, _, _ := net.SplitHostPort(manager); at == "localhost" || net.ParseIP(at).IsLoopback() {
		host = cmp.Or(host, "127.0.0.1")
	}
	host = cmp.Or(host, own)
	ports, last := []string{port}, p.journal.placementPort()
	if port == "" || port == "0" {
		ports = []string{cmp.Or(last, "0"), "0"}
	}
	var listener net.Listener
	var err error
	for _, port := range ports {
		if listener, err = net.Listen("tcp", net.JoinHostPort(host, port)); err == nil {
			break
		}
	}
	if err != nil {
		return err
	}
	if port = strconv.Itoa(listener.Addr().(*net.TCPAddr).Port); port != last {
		if err := p.journal.savePlacementPort(port); err != nil {
			p.log.Warn("cannot write the node's state", "error", err)
		}
	}
	if net.ParseIP(host).IsUnspecified() {
		host = own
	}
	p.listening = net.JoinHostPort(host, port)
	p.server.Serve(listener)
	return nil
}

// hear comes before the dispatcher applies a message, so that a placed task's end is taken in before it is forgotten.
func (p *placements) hear(message *agentv1.SessionResponse) {
	p.raiseIdle(message)
	if !p.hearStanding(message) && len(message.Revoked) == 0 && !slices.ContainsFunc(message.Forgets, p.attempts.isPlaced) {
		return
	}
	p.server.Update(func(n *placement.Node) {
		p.applyStanding(n)
		for _, job := range message.Revoked {
			n.Revoke(job)
		}
	})
}

func (p *placements) Report(key *agentv1.AttemptKey) *agentv1.Report { return p.attempts.reportOf(key) }

func (p *placements) Placed() int { return p.attempts.countPlaced() }

func (p *placements) Changed() <-chan struct{} { return p.roomChanged() }

// Carry sends the orders the way of the manager's own.
func (p *placements) Carry(orders placement.Orders) {
	message := &agentv1.SessionResponse{Stops: orders.Stops}
	for _, start := range orders.Starts {
		p.attempts.markPlaced(formatID(start.Launch.Tasks[0].Key), start.Placed)
		message.Launches = append(message.Launches, start.Launch)
	}
	p.dispatcher.apply([]*agentv1.SessionResponse{message})
}
