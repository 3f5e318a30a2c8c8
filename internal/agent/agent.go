package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"

	"github.com/heddle-scheduler/heddle/internal/keeper"
	"github.com/heddle-scheduler/heddle/internal/member"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/statedir"
	"github.com/heddle-scheduler/heddle/internal/tasklog"
)

// Agent is one node.
type Agent struct {
	config       Config
	log          *slog.Logger
	info         *agentv1.NodeInfo
	gpus         gpus
	images       images
	lock         io.Closer
	journal      *journal
	membership   *member.Membership
	attempts     *table
	dispatcher   *dispatcher
	tokens       *tokens
	preparations *preparations
	placements   *placements
	load         *load
	lender       *lender
	metrics      *metrics
	fitness      *fitness
	connections  connections
	// address is the one in the latest hello. No launch runs while it changes.
	address string

	ready     chan struct{}
	readyOnce sync.Once
	// life ends with Close, which waits for the goroutines in work.
	life    context.Context
	endLife context.CancelFunc
	work    sync.WaitGroup
	close   func() error
}

// Open locks the state folder, takes over the attempts of an earlier agent there, and makes sure of a keeper.
func Open(config Config) (*Agent, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	a := &Agent{config: config, log: config.Log, metrics: newMetrics(config.Metrics), preparations: newPreparations(), ready: make(chan struct{})}
	if a.fitness, err = newFitness(a); err != nil {
		return nil, err
	}
	a.attempts = newTable(witness{config.Tracer, a.metrics, a.fitness, a.Name})
	a.load = newLoad(&a.attempts.room)
	if a.lender, err = newLender(a); err != nil {
		return nil, err
	}
	if a.lock, err = statedir.Lock(config.Dir); err != nil {
		return nil, err
	}
	a.life, a.endLife = context.WithCancel(context.Background())
	a.close = sync.OnceValue(a.shutDown)
	if err := a.open(); err != nil {
		return nil, errors.Join(err, a.Close())
	}
	a.metrics.levels.set(a, true)
	a.work.Go(a.expireLogs)
	a.work.Go(a.tokens.keepFresh)
	a.work.Go(a.lender.estimate)
	a.work.Go(a.lender.protect)
	a.fitness.start()
	return a, nil
}

func (a *Agent) open() error {
	// All that can be refused is read before anything is written.
	stored, err := readState(a.config)
	if err != nil {
		return err
	}
	keepers, err := keeper.List(a.config.keepersDir())
	if err != nil {
		return err
	}
	a.membership, err = member.New(member.Config{
		Kind: "node", Dir: a.config.Dir, Name: a.config.Name, JoinToken: a.config.JoinToken, Log: a.log,
		Save: func(identity *keeperv1.Identity) error { return a.journal.saveIdentity(identity) },
	}, stored.identity)
	if err != nil {
		return err
	}
	layout, err := a.config.cgroups()
	if err != nil {
		return err
	}
	a.gpus, layout = a.config.findGPUs(layout)
	a.info = a.config.nodeInfo(layout, a.gpus)
	a.findRuntime()
	spawner, err := keeper.NewSpawner(keeper.Options{
		Root: a.config.keepersDir(), Logs: a.config.logsDir(),
		Command: a.config.KeeperCommand, Unit: a.config.KeeperUnit, Cgroups: layout, Ephemeral: a.config.Ephemeral, Caches: a.config.caches(),
	})
	if err != nil {
		return err
	}

	if a.tokens, err = openTokens(a); err != nil {
		return err
	}
	if a.journal, err = openJournal(a.config, a.membership.Identity); err != nil {
		return err
	}
	for _, dir := range []string{a.config.keepersDir(), a.config.logsDir()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return fmt.Errorf("preparing the state folder: %w", err)
		}
	}
	a.dispatcher, a.placements = newDispatcher(a, spawner), newPlacements(a)
	return a.dispatcher.takeOver(stored.records, keepers)
}

// Name returns the node's name.
func (a *Agent) Name() string { return a.membership.Name }

// Ready is closed when a manager first welcomes the agent.
func (a *Agent) Ready() <-chan struct{} { return a.ready }

// Close lets go of the state folder, after Run has returned. Tasks go on, unless the agent is ephemeral.
func (a *Agent) Close() error { return a.close() }

func (a *Agent) shutDown() error {
	a.metrics.levels.set(a, false)
	if a.placements != nil {
		a.placements.server.Close()
	}
	a.endLife()
	a.work.Wait()
	a.connections.closeAll()
	var failures []error
	if a.dispatcher != nil {
		failures = append(failures, a.dispatcher.close())
	}
	if a.tokens != nil {
		failures = append(failures, a.tokens.close())
	}
	if a.journal != nil {
		failures = append(failures, a.journal.close())
	}
	return errors.Join(append(failures, a.lock.Close())...)
}

func (a *Agent) expireLogs() {
	retention := a.config.LogRetention
	for {
		next, err := tasklog.Expire(a.life, a.config.logsDir(), retention, a.attempts.has)
		if err != nil {
			a.log.Warn("cannot remove expired logs", "error", err)
		}
		// Each pass visits every log, so those that are due close together go in one.
		if !sleep.For(a.life, max(next, retention/100)) {
			return
		}
	}
}
