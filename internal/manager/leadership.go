package manager

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/manager/core"
	"github.com/heddle-scheduler/heddle/internal/record"
	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/store"
)

const (
	// The pause before trying again grows from the first to the second while the store keeps failing.
	firstPause, longestPause = 10 * time.Millisecond, 2 * time.Second
	// fullPause is for a store that defragmenting has not helped, since each try copies all of it.
	fullPause = 30 * time.Second
	// queuesWindow is how long after its start a manager that comes to lead still applies its queue file.
	// Later, a failover would undo what admins have applied since.
	queuesWindow = time.Minute
)

// finalError is a failure that trying again cannot cure.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// campaign leads whenever this manager's turn comes, until it stops.
func (m *Manager) campaign() {
	for pause := firstPause; m.ctx.Err() == nil; {
		term, err := m.etcd.Campaign(m.ctx, m.address, m.config.Lease)
		if err != nil {
			m.setback(m.ctx, "standing for election again", err, &pause)
			continue
		}
		pause = firstPause
		m.lead(term)
		m.changed.Signal()
		if m.ctx.Err() == nil {
			m.log.Warn("this manager no longer leads, and is a standby; running tasks go on", "why", context.Cause(term.Context()))
		}
		term.Resign()
	}
}

// lead runs one loop after another until the term ends: a commit that failed may still have landed, so only the store knows the state.
func (m *Manager) lead(term *store.Term) {
	ctx := term.Context()
	m.elected.Store(true)
	m.observer.terms.Inc()
	m.store.Lead(term)
	var upkeep sync.WaitGroup
	defer upkeep.Wait()
	upkeep.Go(func() { m.store.Tend(ctx, m.etcd.Client, m.log) })
	// A standby has no use for the state, which may be large.
	defer m.loop.Store(endedLoop())
	for pause := firstPause; ctx.Err() == nil; {
		served, err := m.runLoop(term)
		if served {
			pause = firstPause
		}
		if ctx.Err() == nil {
			m.observer.reloads.Inc()
			m.setback(ctx, "loading the state again; running tasks go on", err, &pause)
		}
	}
}

// setback stops the manager, or else does what may help and waits until the next try.
func (m *Manager) setback(ctx context.Context, next string, err error, pause *time.Duration) {
	wait := *pause
	*pause = min(2*wait, longestPause)
	if store.IsFull(err) {
		if failure := store.Recover(ctx, m.etcd.Client, m.log); errors.Is(failure, store.ErrTooLarge) {
			err, wait = failure, fullPause
		} else if failure != nil {
			err = errors.Join(err, failure)
		}
	}
	switch {
	case ctx.Err() != nil:
	case m.hopeless(err):
		m.stop(err)
	default:
		m.log.Warn(next, "why", err)
		sleep.For(ctx, wait)
	}
}

func (m *Manager) hopeless(err error) bool {
	if errors.Is(err, record.ErrDamaged) || errors.As(err, new(record.TooNewError)) || errors.As(err, new(finalError)) {
		return true
	}
	select {
	case <-m.settled:
		return false
	default: // Whoever starts the manager is there to be told.
		return errors.Is(err, store.ErrTooLarge) || errors.Is(err, rpctypes.ErrPermissionDenied) || m.etcd.Embedded != nil && !store.IsFull(err)
	}
}

// runLoop loads the state, and serves it from its first commit until one fails.
func (m *Manager) runLoop(term *store.Term) (served bool, err error) {
	ctx := term.Context()
	if err := m.checkStore(ctx); err != nil {
		return false, err
	}
	config := m.config.Core
	config.Ahead = ahead
	c, err := core.Load(config, m.store.Load(ctx), time.Now)
	if err != nil {
		return false, err
	}
	admin, err := m.establish(c)
	if err != nil {
		return false, finalError{err}
	}
	if m.config.Queues != nil && (m.etcd.Embedded != nil || time.Since(m.started) < queuesWindow) {
		if err := c.SetQueues(m.config.Queues); err != nil {
			return false, finalError{err}
		}
	}
	cluster, l, ended := proto.CloneOf(c.Cluster()), newLoop(c, m.store, term, m.observer), make(chan error, 1)
	go func() { ended <- l.run(ctx) }()
	// Until that commit, another manager could still found the cluster instead.
	if _, err := do(ctx, l, func(time.Time) (any, error) { return nil, nil }); err != nil {
		return false, <-ended
	}
	m.config.Queues, m.config.ResetAdmin, m.founded = nil, false, ""
	if m.etcd.Embedded == nil && m.loop.Load().term != term {
		m.log.Info("this manager leads", "cluster", cluster.Name)
	}
	if err := m.identify(cluster, admin); err != nil {
		m.stop(err)
		return false, <-ended
	}
	m.loop.Store(l)
	m.running.Go(func() { m.tendPeers(l) })
	m.changed.Signal()
	m.settle()
	return true, <-ended
}

// Leads reports whether this manager is the leader, and has loaded the state.
func (m *Manager) Leads() bool {
	term := m.loop.Load().term
	return term != nil && term.Held()
}

// checkStore refuses an external store that is not the folder's. It comes before
// each load, which writes: a restore must find a store that has lost the records empty.
func (m *Manager) checkStore(ctx context.Context) error {
	if m.etcd.Embedded != nil {
		return nil
	}
	roster, err := m.etcd.Roster(ctx)
	if err != nil {
		return err
	}
	cluster, err := clusterOf(roster)
	if err != nil {
		return err
	}
	if err := m.checkCluster(cluster); err != nil {
		return finalError{err}
	}
	return nil
}
