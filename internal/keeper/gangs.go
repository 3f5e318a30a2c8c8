package keeper

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/account"
	"github.com/heddle-scheduler/heddle/internal/gang"
	"github.com/heddle-scheduler/heddle/internal/pmi"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

// pmiVariables lead a program to descriptor 3, which a guest does not have.
var pmiVariables = []string{"PMI_FD", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"}

// localGang is what the tasks of one attempt of a gang share on this node.
type localGang struct {
	k  *keeper
	id string
	// tasks is guarded by the keeper's mu.
	tasks int

	mu sync.Mutex
	// port is nil but on the node of rank 0.
	port *port
	// node and dir, the folder of the host files, are set by the first task to get that far.
	node   *gang.Node
	dir    string
	closed bool
}

// joinGang comes before the abandon that follows a start, so a prepared port is never free between them. The caller holds mu.
func (k *keeper) joinGang(spec *keeperv1.Gang) *localGang {
	g := k.gangs[spec.Id]
	if g == nil {
		g = &localGang{k: k, id: spec.Id}
		k.gangs[g.id] = g
		if blocks, number := spec.Layout.GetBlocks(), spec.Layout.GetPort(); number != 0 && len(blocks) > 0 && blocks[0].FirstNode == spec.NodeRank {
			g.port = k.ports.join(int(number))
		}
	}
	g.tasks++
	return g
}

func (g *localGang) leave() {
	g.k.mu.Lock()
	g.tasks--
	last := g.tasks == 0
	if last {
		delete(g.k.gangs, g.id)
	}
	g.k.mu.Unlock()
	if !last {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	g.k.ports.release(g.port)
	if g.node != nil {
		g.node.Close()
		_ = os.RemoveAll(g.dir)
	}
}

func gangConfig(program *keeperv1.Program) gang.Config {
	spec := program.Gang
	return gang.Config{
		Job: spec.Job, Attempt: int(spec.Attempt), Size: int(spec.Size),
		NodeRank: int(spec.NodeRank), NodeCount: int(spec.NodeCount), LocalSize: int(spec.LocalSize),
		Layout: spec.Layout, Endpoint: spec.Endpoint, CA: program.Ca,
	}
}

func gangTask(spec *keeperv1.Task) gang.Task {
	return gang.Task{Rank: int(spec.Rank), LocalRank: int(spec.LocalRank), GPUs: int(spec.Gpus)}
}

// open sets node and dir, which never change afterwards.
func (g *localGang) open(program *keeperv1.Program, who *account.Account) (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return errStopped
	} else if g.node != nil {
		return nil
	}
	config := gangConfig(program)
	if config.Layout.GetPort() == 0 {
		if g.port, err = g.k.ports.pickAny(); err != nil {
			return err
		}
		config.Layout = proto.CloneOf(config.Layout)
		config.Layout.Port = int32(g.port.number)
	}
	g.node = gang.New(config)
	if err := g.writeFiles(g.k.tokens.folderFor(who), program.Ca); err != nil {
		g.k.log.Warn("a gang starts without its host files", "gang", g.id, "error", err)
	}
	return nil
}

// writeFiles puts the host files beside the tokens, under a name that only the gang's tasks learn.
func (g *localGang) writeFiles(parent *tokenFolder, ca []byte) error {
	files := g.node.Files()
	if len(files) == 0 {
		return nil
	}
	if _, err := parent.prepare(ca); err != nil {
		return err
	}
	g.dir = filepath.Join(parent.path, "gang-"+rand.Text())
	err := errors.Join(os.Mkdir(g.dir, 0o755), os.Chmod(g.dir, 0o755))
	for name, content := range files {
		if path := filepath.Join(g.dir, name); err == nil {
			err = errors.Join(os.WriteFile(path, content, 0o644), os.Chmod(path, 0o644))
		}
	}
	return err
}

func (g *localGang) vacatePort() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.k.ports.vacate(g.port)
}

// pmiService answers one task's descriptor 3.
type pmiService struct {
	// outcome delivers one value, which may be nil, and is nil itself once that is taken or if nothing is served.
	outcome <-chan *gang.Abort
	end     context.CancelFunc
	// abort is why the task has failed, if PMI knows better than its exit code.
	abort *gang.Abort
}

// servePMI returns the task's end of the channel.
func (r *run) servePMI() (*os.File, error) {
	ours, theirs, err := pmi.Channel()
	if err != nil {
		return nil, err
	}
	ctx, end := context.WithCancel(context.Background())
	outcome := make(chan *gang.Abort, 1)
	r.pmi = pmiService{outcome: outcome, end: end}
	go func() { outcome <- r.gang.node.Serve(ctx, gangTask(r.spec), ours, r.token.current) }()
	return theirs, nil
}

// takeOutcome reports whether the task must be killed. One that is being stopped keeps that cause, and its grace period.
func (r *run) takeOutcome(abort *gang.Abort) bool {
	if r.pmi.outcome = nil; r.stoppedFor == "" {
		r.pmi.abort = abort
	}
	return r.pmi.abort != nil
}

// endPMI follows the end of the task's processes.
func (r *run) endPMI() {
	if r.pmi.end != nil {
		r.pmi.end()
	}
	if r.pmi.outcome != nil {
		r.takeOutcome(<-r.pmi.outcome)
	}
}
