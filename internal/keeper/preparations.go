package keeper

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/heddle-scheduler/heddle/internal/gang"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/slurm"
)

// preparation is what the keeper holds for a gang, or a task's next version, that has yet to start.
type preparation struct {
	*keeperv1.Prepare
	k *keeper
	// fetches follows the order of the starts, and has nil for one without artifacts.
	fetches []*fetch
	// port is guarded by the keeper's mu.
	port *port
}

// prepare works on a goroutine of its own, so that a hung file server holds up nothing else. The caller holds mu.
func (k *keeper) prepare(order *keeperv1.Prepare) {
	if k.closed || k.preparations[order.Id] != nil {
		return
	}
	p := &preparation{Prepare: order, k: k}
	for _, start := range order.Starts {
		p.fetches = append(p.fetches, k.caches.hold(start.Program))
	}
	k.preparations[order.Id] = p
	go p.run()
}

// abandon releases what a preparation holds, even if that is stuck. The caller holds mu.
func (k *keeper) abandon(id string) {
	if p := k.preparations[id]; p != nil {
		delete(k.preparations, id)
		k.ports.release(p.port)
		for _, f := range p.fetches {
			k.caches.release(f)
		}
	}
}

func (p *preparation) run() {
	k, outcome := p.k, &agentv1.Prepared{}
	// What is quick to check does not wait for a download.
	failed, err := p.check(false)
	if err == nil && slices.ContainsFunc(p.fetches, func(f *fetch) bool { return f != nil }) {
		failed, err = p.check(true)
	}
	var held *port
	if err == nil && p.Port {
		if held, err = k.ports.pickAny(); err != nil {
			err = transientError{err}
		} else {
			outcome.Port = int32(held.number)
		}
	}
	if err != nil {
		start := p.Starts[failed]
		outcome.Failure, outcome.Rank = LaunchFailure(start.Program.Node, err).Message, start.Tasks[0].Rank
		_, outcome.Transient = errors.AsType[transientError](err)
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	if k.preparations[p.Id] != p {
		k.ports.release(held)
		return
	}
	p.port = held
	k.prepared = append(k.prepared, &keeperv1.Prepared{Id: p.Id, Outcome: outcome})
	sleep.Wake(k.news)
}

// check returns the place of the first start that would fail. Until artifacts are fetched, it passes a program that is one.
func (p *preparation) check(fetched bool) (failed int, err error) {
	if p.Trial {
		return 0, p.k.try(p.Starts[0])
	}
	for i, start := range p.Starts {
		artifacts, image := "", (*keeperv1.FetchedImage)(nil)
		if f := p.fetches[i]; f != nil && fetched {
			if <-f.done; f.err != nil {
				return i, f.err
			}
			artifacts, image = f.dir, f.image
		}
		if err := p.k.rehearse(start, artifacts, image); err != nil {
			return i, err
		}
	}
	return 0, nil
}

// rehearse takes the steps of a start that leave no trace.
func (k *keeper) rehearse(start *keeperv1.Start, artifacts string, image *keeperv1.FetchedImage) error {
	program, spec := start.Program, start.Tasks[0]
	if i := slices.IndexFunc(start.Tasks, func(t *keeperv1.Task) bool { return !t.Idle }); i >= 0 {
		spec = start.Tasks[i]
	}
	p, err := k.draft(program, spec, artifacts, image)
	if err != nil {
		return err
	}
	if len(spec.ClosedDevices) > 0 {
		group, err := k.acquireGroup(program, spec)
		if err != nil {
			return err
		}
		k.releaseGroup(group)
	}
	if program.Container != nil {
		return k.rehearseContainer(p, program, spec)
	}
	return p.account.Do(func() error {
		if err := p.enter(); err != nil || spec.Idle || artifacts == "" && namesArtifact(program) {
			return err
		}
		if program.Slurm && slices.Contains(slurm.Commands, p.args[0]) {
			// The start will put it on the PATH.
			return p.checkOutput(spec)
		} else if err := p.locate(); err != nil {
			return err
		}
		if err := p.checkOutput(spec); err != nil || program.Gang == nil {
			return err
		}
		node := gang.New(gangConfig(program))
		defer node.Close()
		return node.CheckProgram(within(p.dir, p.path), p.args)
	})
}

// checkOutput looks for the folders of the output files, if there are to be any. It runs as the account.
func (p *plan) checkOutput(spec *keeperv1.Task) error {
	for _, name := range []string{spec.Output, spec.ErrorOutput} {
		path := within(p.dir, name)
		folder, _ := filepath.Split(path)
		if name == "" {
			continue
		} else if err := checkFolder(folder); err != nil {
			return fmt.Errorf("cannot open the output file %q: %w", brief(path), err)
		}
	}
	return nil
}
