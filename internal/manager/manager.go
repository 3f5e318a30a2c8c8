package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/manager/core"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/record"
	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/statedir"
	"github.com/heddle-scheduler/heddle/internal/store"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
)

// The defaults of a manager's settings.
const (
	DefaultListen      = "127.0.0.1:7420"
	DefaultNodeTimeout = time.Minute
	DefaultTokenLife   = time.Hour
	DefaultGrantLife   = time.Hour
	DefaultGrantLimit  = 64
	DefaultLease       = 3 * time.Second
	DefaultRetention   = 7 * 24 * time.Hour
)

// Config is a manager's settings.
type Config struct {
	Dir    string
	Listen string
	// Advertise is the host, with or without a port, by which others reach the manager. By default it is detected.
	Advertise string
	// Cluster, if set, is the name that a new cluster gets, and that an old one must have.
	Cluster string
	Core    core.Config
	// CertificateLife is that of the nodes', lone proxies' and manager's certificates.
	CertificateLife time.Duration
	// Etcd, if it has endpoints, holds the records instead of the folder. Lease is then how long the others wait for a silent leader.
	Etcd  store.External
	Lease time.Duration
	// ResetAdmin gives the first admin a new token, once this manager leads.
	ResetAdmin bool
	// Queues, if set, replaces the queue file in force.
	Queues *queuefile.File
	Log    *slog.Logger
	// MemoryTarget is how many bytes the process may take to spare itself collections.
	MemoryTarget int64
	// Tracer and Metrics may be nil.
	Tracer  *telemetry.Tracer
	Metrics prometheus.Registerer
	// WrapKV, if set, stands between the manager and etcd.
	WrapKV func(clientv3.KV) clientv3.KV
}

// Manager is a running manager.
type Manager struct {
	config   Config
	log      *slog.Logger
	observer *observer
	address  string // as advertised
	local    string // as this machine reaches it
	started  time.Time
	etcd     *store.Etcd
	store    *store.Store
	// loop has ended, and has no term, while this manager is a standby.
	loop   atomic.Pointer[loop]
	roster atomic.Pointer[roster]
	// changed tells of a new loop, the end of a term, and a new roster.
	changed sleep.Beacon
	// settled is closed once the manager leads, or knows the cluster and its leader.
	settled  chan struct{}
	settle   func()
	joinFile sync.Mutex
	samples  samples
	// elected is set from this manager's first term on, which may be long before it has loaded the state.
	elected atomic.Bool
	// founded is the incarnation of the cluster that this manager has tried to found, until a commit has shown whether it did.
	founded string

	// These do not change once the manager has settled. Until then adminMu guards them.
	cluster   *recordv1.Cluster // a copy, for its name and keys
	authority *auth.Authority

	adminMu sync.Mutex
	// admin is the first admin's token, and adminWritten the last that went into the folder.
	admin, adminWritten string

	ctx      context.Context
	stop     context.CancelCauseFunc
	running  sync.WaitGroup
	cleanups []func()
}

// Start opens a manager's store, or founds a cluster there, and serves it until Close. It returns once the manager leads or is a standby.
func Start(ctx context.Context, config Config) (*Manager, error) {
	config.Core.TokenLife = cmp.Or(config.Core.TokenLife, DefaultTokenLife)
	config.Core.GrantLife, config.Core.GrantLimit = cmp.Or(config.Core.GrantLife, DefaultGrantLife), cmp.Or(config.Core.GrantLimit, DefaultGrantLimit)
	config.Lease = cmp.Or(config.Lease, DefaultLease)
	if config.Tracer != nil {
		config.Core.Facts, config.Core.Sample = true, config.Tracer.Sample
	}
	m := &Manager{config: config, log: config.Log, observer: newObserver(config), started: time.Now(), settled: make(chan struct{})}
	m.settle = sync.OnceFunc(func() { close(m.settled) })
	m.loop.Store(endedLoop())
	m.roster.Store(&roster{})
	m.ctx, m.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := m.start(ctx); err != nil {
		// A step of the start fails when the manager does, and knows less of why.
		err = cmp.Or(context.Cause(m.ctx), err)
		m.Close()
		return nil, m.explain(err)
	}
	return m, nil
}

func (m *Manager) start(ctx context.Context) error {
	lock, err := statedir.Lock(m.config.Dir)
	if err != nil {
		return err
	}
	m.cleanups = append(m.cleanups, func() { lock.Close() })
	used, err := m.inspectFolder()
	if err != nil {
		return err
	}
	listener, err := m.listen()
	if err != nil {
		return err
	}
	m.cleanups = append(m.cleanups, func() { listener.Close() })
	m.running.Go(m.paceCollector)
	if err := m.openStore(ctx, used); err != nil {
		return err
	}
	m.running.Go(m.campaign)
	if m.etcd.Embedded == nil {
		m.running.Go(func() { m.stop(m.followRoster()) })
	}
	if err := m.awaitSettled(ctx); err != nil {
		return err
	}
	if err := m.etcd.Mark(); err != nil {
		return err
	}
	changed := m.changed.Next()
	if err := m.writeFiles(); err != nil {
		return err
	}
	m.running.Go(func() { m.keepFiles(changed) })
	m.running.Go(func() { watchAuthority(m.ctx, m.log, m.authority.Expires()) })
	m.running.Go(m.takeSamples)
	m.running.Go(func() { m.observer.writeJobLines(m.ctx) })
	telemetry.Register(m.config.Metrics, &stateMetrics{manager: m})
	telemetry.Register(m.config.Metrics, sizeMetrics{m})
	return m.serve(listener)
}

func (m *Manager) awaitSettled(ctx context.Context) error {
	// By then the key of this manager's own last run is gone.
	for late := time.After(2 * max(m.config.Lease, DefaultLease)); ; {
		select {
		case <-m.settled:
			return nil
		case <-m.ctx.Done():
			return context.Cause(m.ctx)
		case <-ctx.Done():
			return ctx.Err()
		case <-late:
			if managers := m.roster.Load().managers; len(managers) > 0 && managers[0] == m.address && !m.elected.Load() {
				m.log.Warn("another manager leads under this one's address, so this one waits; give each its own --advertise", "address", m.address)
			}
		}
	}
}

func (m *Manager) openStore(ctx context.Context, used bool) (err error) {
	if m.etcd, err = store.Open(ctx, m.config.Dir, used, m.config.Core.StoreBytes, m.config.Etcd, m.log); err != nil {
		return err
	}
	m.cleanups = append(m.cleanups, m.etcd.Close)
	if err := m.checkStore(ctx); err != nil {
		return err
	}
	if m.etcd.Embedded == nil && m.config.Core.StoreBytes == 0 {
		if m.config.Core.StoreBytes, err = store.Quota(ctx, m.etcd.Client); err != nil {
			return err
		}
	}
	kv := m.etcd.Client.KV
	if m.config.WrapKV != nil {
		kv = m.config.WrapKV(kv)
	}
	m.store = store.New(kv, m.etcd.Prefix)
	m.store.SetQuota(cmp.Or(m.config.Core.StoreBytes, store.DefaultQuota))
	return nil
}

func (m *Manager) serve(listener net.Listener) error {
	tlsConfig, err := m.serverTLS()
	if err != nil {
		return err
	}
	server := m.newServer()
	port := newFront(m, listener, tlsConfig)
	m.running.Go(port.run)
	m.running.Go(func() { m.stop(server.Serve(port)) })
	m.running.Go(func() {
		<-m.ctx.Done()
		server.Close()
		listener.Close()
	})
	return nil
}

// explain adds the way back to an error about the state.
func (m *Manager) explain(err error) error {
	switch {
	case m.etcd != nil && m.etcd.Embedded == nil && (errors.Is(err, record.ErrDamaged) || errors.As(err, new(record.TooNewError))):
		return fmt.Errorf("%v: %w", m.etcd, err)
	case errors.Is(err, record.ErrDamaged):
		return fmt.Errorf("%s: %w\nMove that folder aside, and put back a backup with `heddle restore`. "+
			"With no backup, the manager then starts a new, empty cluster, which agents and users must then join afresh", m.config.Dir, err)
	case errors.As(err, new(record.TooNewError)):
		return fmt.Errorf("%s: %w", m.config.Dir, err)
	}
	return err
}

// Wait returns nil when ctx ends, or the error with which the manager has failed.
func (m *Manager) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-m.ctx.Done():
		return m.explain(context.Cause(m.ctx))
	}
}

// Close stops the manager. Tasks go on.
func (m *Manager) Close() {
	m.stop(nil)
	m.running.Wait()
	for i := len(m.cleanups) - 1; i >= 0; i-- {
		m.cleanups[i]()
	}
	m.cleanups = nil
}
