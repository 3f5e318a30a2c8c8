package gang

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/heddle-scheduler/heddle/internal/pmi"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
)

// Config describes an attempt of a gang, and this node's part in it.
type Config struct {
	Job                                           string
	Attempt, Size, NodeRank, NodeCount, LocalSize int
	// Layout has its port filled in.
	Layout *agentv1.Gang
	// Endpoint and CA are those that the tasks get.
	Endpoint string
	CA       []byte
}

// Task is one of the gang's tasks on this node.
type Task struct {
	Rank, LocalRank int
	// GPUs counts those that the task can see.
	GPUs int
}

// Abort ends a task with the cause exited, its Code and its Message. With IfSucceeded, the task has
// already ended, and the Abort replaces only an exit with code 0.
type Abort = pmi.Abort

// Node is shared by the gang's tasks on this node. It is safe for concurrent use.
type Node struct {
	config   Config
	server   *pmi.Server
	endpoint *endpoint
	shared   func() bool
	device   func() string
}

// New returns a Node, which holds nothing but memory until a task uses PMI.
func New(config Config) *Node {
	n := &Node{config: config, endpoint: newEndpoint(config.Endpoint, config.CA)}
	n.shared, n.device = sync.OnceValue(n.sharesAddresses), sync.OnceValue(n.findDevice)
	if !n.ServesPMI() {
		return n
	}
	settings := pmi.Config{Name: n.name(), Size: config.Size, LocalSize: config.LocalSize}
	for _, b := range config.Layout.GetBlocks() {
		settings.Blocks = append(settings.Blocks, pmi.Block{FirstNode: int(b.FirstNode), Nodes: int(b.Nodes), TasksEach: int(b.TasksEach)})
	}
	if config.NodeCount > 1 {
		settings.Peers = &pmi.Coordinated{Job: config.Job, Node: config.NodeRank, NodeCount: config.NodeCount, Service: n.endpoint.service}
	}
	n.server = pmi.NewServer(settings)
	return n
}

// name is the same on all of the attempt's nodes. The port tells apart the jobs of two clusters on one machine.
func (n *Node) name() string {
	return fmt.Sprintf("heddle_%s_%d_%d", n.config.Job, n.config.Attempt, n.config.Layout.GetPort())
}

// ServesPMI reports whether each task needs a pmi.Channel as its descriptor 3.
func (n *Node) ServesPMI() bool { return n.config.Size > 1 && !n.config.Layout.GetOnce() }

// Serve answers one task's PMI requests, and closes conn by the task's end. conn should be from pmi.Channel:
// over a plain socket, a script can run only one program of MPICH 4.0. token returns the task's newest token.
//
// The caller ends ctx when the task has ended, and waits for the result before it reports the exit,
// since a rank that exits with 0 without MPI_Finalize has failed. Serve then returns
// as soon as no process holds the task's end of conn, and within a second in any case.
func (n *Node) Serve(ctx context.Context, t Task, conn io.ReadWriteCloser, token func() string) *Abort {
	if n.server == nil {
		conn.Close()
		return nil
	}
	return n.server.Serve(ctx, t.Rank, conn, token)
}

// Close ends the node's calls and connections.
func (n *Node) Close() {
	if n.server != nil {
		n.server.Close()
	}
	n.endpoint.transport.CloseIdleConnections()
}
