package agent

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/heddle-scheduler/heddle/internal/health"
	"github.com/heddle-scheduler/heddle/internal/placement"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// firstChecks is how long a start waits for the checks, so that a node that is found broken gets no work at all.
const firstChecks = 2 * time.Second

var findingsKey = []byte("findings")

// fitness is the node's health, on its way to the disk, the manager and the proxies.
type fitness struct {
	*Agent
	monitor *health.Monitor
	// level is nil until it is known, and news says that it has changed.
	level atomic.Pointer[agentv1.Health]
	news  chan struct{}
	// trial is the latest.
	trial atomic.Pointer[trial]
}

type trial struct {
	id      string
	outcome chan *agentv1.Prepared
}

func newFitness(a *Agent) (*fitness, error) {
	settings := a.config.Health
	if a.config.Ephemeral {
		// Its only job would wait for good, where a failure says what is wrong.
		settings.Skip = health.BuiltIn()
	}
	monitor, err := health.New(settings)
	return &fitness{Agent: a, monitor: monitor, news: make(chan struct{}, 1)}, err
}

// start returns once the health is known, or is slow to be.
func (f *fitness) start() {
	f.work.Go(f.follow)
	select {
	case <-f.news:
	case <-time.After(firstChecks):
	}
}

func (f *fitness) follow() {
	stored := &keeperv1.Findings{}
	f.journal.recall(findingsKey, stored)
	past, problem := health.Findings{Problems: stored.Problems, GPUs: int(stored.Gpus)}, ""
	for level := range f.monitor.Levels(f.life, health.Node{Name: f.Name(), Dir: f.config.Dir, GPUs: f.gpus.Set, Trial: f.try}, past) {
		if now := level.Problem(); now != problem {
			if problem = now; now != "" {
				f.log.Warn("the node is not healthy, and takes no work", "problem", now)
			} else if level.Known {
				f.log.Info("the node is healthy again")
			}
			f.placements.server.Update(func(n *placement.Node) { n.SetUnhealthy(now != "") })
		}
		if level.Known {
			f.level.Store(&agentv1.Health{Problem: problem})
			sleep.Wake(f.news)
		} else {
			f.level.Store(nil)
		}
		// This comes last, since the problem may be a disk that hangs.
		if !level.Equal(past) {
			past = level.Findings
			f.remember(findingsKey, &keeperv1.Findings{Problems: past.Problems, Gpus: int32(past.GPUs)})
		}
	}
}

// noteExit never waits.
func (f *fitness) noteExit(exit *agentv1.Exit, o *origin) {
	switch {
	case exit.Cause == "launch_failed":
		f.monitor.NoteLaunchFailure()
	case exit.GetCode() != 0 && len(o.gpus) > 0:
		f.monitor.NoteGPUFailure()
	}
}

// try takes a launch of the node's own through the journal and the keeper.
func (f *fitness) try(ctx context.Context) error {
	t := &trial{id: fmt.Sprint("trial/", time.Now().UnixNano()), outcome: make(chan *agentv1.Prepared, 1)}
	f.trial.Store(t)
	task := &keeperv1.Task{}
	f.gpus.show(task, nil)
	start := &keeperv1.Start{Program: &keeperv1.Program{Node: f.Name(), Cpu: resource.Unit, MaxProcesses: f.config.MaxProcesses}, Tasks: []*keeperv1.Task{task}}
	keeper, err := f.dispatcher.beginTrial(&keeperv1.Prepare{Id: t.id, Trial: true, Starts: []*keeperv1.Start{start}})
	if err != nil {
		return err
	}
	defer f.dispatcher.tell(keeper, &keeperv1.Orders{Abandons: []string{t.id}})
	select {
	case outcome := <-t.outcome:
		if outcome.GetFailure() != "" {
			return errors.New(outcome.Failure)
		}
		return nil
	case <-ctx.Done():
		return errors.New("the keeper does not answer")
	}
}

func (d *dispatcher) beginTrial(order *keeperv1.Prepare) (keeper string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.life.Err(); err != nil {
		return "", err
	}
	if err := d.journal.write(nil); err != nil {
		return "", fmt.Errorf("cannot write the node's state: %w", err)
	}
	if err := d.ensureKeeper(); err != nil {
		return "", err
	}
	d.current.Send(&keeperv1.Orders{Prepares: []*keeperv1.Prepare{order}})
	return d.current.Name(), nil
}

// hear takes in a keeper's answers to preparations, of which the trial is one.
func (f *fitness) hear(answers []*keeperv1.Prepared) {
	for _, answer := range answers {
		if t := f.trial.Load(); t != nil && t.id == answer.Id && f.trial.CompareAndSwap(t, nil) {
			t.outcome <- answer.Outcome
		} else if answer.Outcome.GetFailure() != "" {
			f.monitor.NoteLaunchFailure()
		}
	}
}
