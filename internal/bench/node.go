package bench

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/heddle-scheduler/heddle/internal/agent"
	"github.com/heddle-scheduler/heddle/internal/auth"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/sched"
	"github.com/heddle-scheduler/heddle/internal/version"
)

// gangPort is what a simulated node calls free. Nothing listens on it.
const gangPort = 29500

// node is a simulated agent: its own key, certificate and connection, and the whole
// protocol. It has no disk and starts no process, and its tasks end when it is told that they do.
type node struct {
	stream    *connect.BidiStreamForClientSimple[agentv1.SessionRequest, agentv1.SessionResponse]
	heartbeat time.Duration
	idle      *time.Timer

	sending sync.Mutex
	// acks wait for the next reports, as an agent's do.
	acks []*agentv1.Report
}

func join(ctx context.Context, token auth.JoinToken, name string) (*tls.Config, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	key, err := auth.NewKey()
	if err != nil {
		return nil, err
	}
	public, err := auth.PublicKey(key)
	if err != nil {
		return nil, err
	}
	joined, err := agent.NewClient(ctx, token.Managers[0], token.TLS()).Join(ctx, &agentv1.JoinRequest{Name: name, Secret: token.Secret, PublicKey: public})
	if err != nil {
		return nil, err
	}
	return auth.NodeTLS(joined.Ca, joined.Certificate, key)
}

// connectNode joins, and returns once the manager has welcomed the session, which lasts as long as ctx.
func connectNode(ctx context.Context, token auth.JoinToken, spec sched.NodeSpec) (*node, error) {
	config, err := join(ctx, token, spec.Name)
	if err != nil {
		return nil, err
	}
	return openSession(ctx, token.Managers[0], config, spec, nil)
}

// openSession is connectNode for a node that has joined, and has those attempts.
func openSession(ctx context.Context, manager string, config *tls.Config, spec sched.NodeSpec, attempts []*agentv1.Report) (*node, error) {
	stream, err := agent.NewClient(ctx, manager, config).Session(ctx)
	if err != nil {
		return nil, err
	}
	stream.ResponseHeader()
	hello := &agentv1.Hello{Reports: attempts, Info: &agentv1.NodeInfo{
		Version: version.String(), Address: "127.0.0.1", Isolation: "none", Labels: spec.Labels,
		Capacity: &agentv1.Resources{Cpu: spec.Capacity.CPU, Mem: spec.Capacity.Mem, Gpu: spec.Capacity.GPU},
	}}
	// When the stream has ended, Send says only that, and Receive says why.
	if err := stream.Send(&agentv1.SessionRequest{Hello: hello}); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	first, err := stream.Receive()
	if err != nil {
		return nil, err
	}
	n := &node{stream: stream, heartbeat: first.GetWelcome().GetHeartbeat().AsDuration()}
	n.sending.Lock()
	defer n.sending.Unlock()
	n.idle = time.AfterFunc(n.heartbeat, func() { n.report(nil) })
	return n, nil
}

// report sends reports, or with none a heartbeat. A failure shows in serve.
func (n *node) report(reports []*agentv1.Report) {
	n.sending.Lock()
	defer n.sending.Unlock()
	acks := slices.DeleteFunc(n.acks, func(ack *agentv1.Report) bool {
		return slices.ContainsFunc(reports, func(r *agentv1.Report) bool {
			return r.Key.Job == ack.Key.Job && r.Key.Rank == ack.Key.Rank && r.Key.Attempt == ack.Key.Attempt
		})
	})
	n.acks = nil
	n.send(&agentv1.SessionRequest{Reports: append(acks, reports...)})
}

func (n *node) acknowledge(launches []*agentv1.Launch) {
	n.sending.Lock()
	defer n.sending.Unlock()
	for _, launch := range launches {
		for _, t := range launch.Tasks {
			n.acks = append(n.acks, &agentv1.Report{Key: t.Key})
		}
	}
	if len(n.acks) >= agent.AcknowledgeAt {
		n.send(&agentv1.SessionRequest{Reports: n.acks})
		n.acks = nil
	}
}

// send is called with sending held.
func (n *node) send(request *agentv1.SessionRequest) {
	if n.stream.Send(request) == nil {
		n.idle.Reset(n.heartbeat)
	}
}

// prepare answers that the node is ready, since it has nothing to make or fetch.
func (n *node) prepare(orders []*agentv1.Prepare) {
	answers := make([]*agentv1.Prepared, len(orders))
	for i, order := range orders {
		if answers[i] = (&agentv1.Prepared{Id: order.Id}); order.Port {
			answers[i].Port = gangPort
		}
	}
	n.sending.Lock()
	defer n.sending.Unlock()
	n.send(&agentv1.SessionRequest{Prepared: answers})
}

// serve passes on each order and acknowledges its launches, until the session ends.
func (n *node) serve(received func(*agentv1.SessionResponse)) error {
	defer func() {
		_, _ = n.stream.CloseRequest(), n.stream.CloseResponse()
		n.idle.Stop()
	}()
	for {
		orders, err := n.stream.Receive()
		if err != nil {
			return err
		}
		if len(orders.Stops) > 0 {
			return fmt.Errorf("the manager stopped a task of job %s, for the cause %q", orders.Stops[0].Key.GetJob(), orders.Stops[0].Cause)
		}
		if len(orders.Prepares) > 0 {
			n.prepare(orders.Prepares)
		}
		// The acknowledgement must come before the exit, which passing the launch on can bring about.
		n.acknowledge(orders.Launches)
		if len(orders.Launches)+len(orders.Forgets) > 0 {
			received(orders)
		}
	}
}
