package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/kube/kubeapi"
	"github.com/heddle-scheduler/heddle/internal/kube/translate"
	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
	"github.com/heddle-scheduler/heddle/internal/version"
)

const (
	// batch is the most changes, and the most events, that the loop takes in one turn.
	batch = 256
	// maxBinding is how many pods may be on their way to a node before no more placements are taken.
	maxBinding = 1024
	// sweepInterval is how often rules that nothing uses are forgotten, and old events repeated.
	sweepInterval = time.Minute
	reachInterval = 10 * time.Second
)

// Config is what a scheduler works with.
type Config struct {
	API     *kubeapi.Client
	Manager client.Config
	// Name is the schedulerName of its pods, and Nodes selects the nodes that it places them on.
	Name  string
	Nodes labels.Selector
	// Concurrency is how many bindings and evictions may be in flight.
	Concurrency int
	// GangTimeout is how long a gang may stay partly bound.
	GangTimeout time.Duration
	// ReasonRate is how many reasons are asked for, and how many written, in a second.
	ReasonRate float64
	Log        *slog.Logger
	Tracer     *telemetry.Tracer
	Metrics    prometheus.Registerer
}

type set[T comparable] map[T]struct{}

func (s set[T]) add(item T) { s[item] = struct{}{} }

// Scheduler binds pods where the manager says. Only the loop touches the fields from pods on.
type Scheduler struct {
	Config
	shim      *client.Shim
	writer    *writer
	metrics   *metrics
	inbox     chan func()
	stopped   chan struct{}
	connected atomic.Bool
	unwritten workqueue.TypedDelayingInterface[types.UID]

	pods         map[types.UID]*pod
	nodes        map[string]*node
	gangs        map[gangKey]*gang
	applications map[string]*application
	asks         map[string]*ask
	allocations  map[string]*pod
	rules        map[string]*rule
	repulsions   map[string]*repulsion
	storage      translate.Storage
	attachLimits map[string]*storagev1.CSINode
	// claimed counts the pods on nodes that use each claim, by NAMESPACE/NAME.
	claimed    map[string]int64
	ruleTokens [maxRuleTokens]*rule
	portTokens int
	// waiting is its own pods that have no node, and mounting those of them that have claims.
	waiting, mounting set[*pod]

	dirtyPods  set[*pod]
	dirtyNodes set[*node]
	dirtyGangs set[*gang]
	// unsent is the asks of this flush. They go last, so that a node is told once of all their new rules.
	unsent []*heddlev1.ShimAsk

	questions        questions
	lastAsk          int64
	binding          int
	listed, draining bool
	// ctx ends with Run, for the calls that the loop starts.
	ctx context.Context
}

// New returns a scheduler that has not yet reached either side.
func New(config Config) (*Scheduler, error) {
	s := newScheduler(config)
	manager, err := client.New(config.Manager, client.RideThrough(func(err error) {
		s.setConnected(false)
		s.Log.Warn("the manager is out of reach; nothing is placed until it is back", "error", err)
	}))
	if err != nil {
		return nil, err
	}
	s.shim = manager.NewShim(client.ShimOptions{Program: "heddle-kube", Version: version.String(), Preempts: true})
	return s, nil
}

func newScheduler(config Config) *Scheduler {
	return &Scheduler{
		writer: &writer{api: config.API, slots: make(chan struct{}, config.Concurrency), settle: 2 * kubeapi.Timeout},
		Config: config, metrics: newMetrics(config.Metrics), inbox: make(chan func(), batch), stopped: make(chan struct{}),
		unwritten: workqueue.NewTypedDelayingQueue[types.UID](), questions: questions{limiter: rate.NewLimiter(rate.Limit(config.ReasonRate), reasonBurst)},
		pods: map[types.UID]*pod{}, nodes: map[string]*node{}, gangs: map[gangKey]*gang{}, applications: map[string]*application{},
		asks: map[string]*ask{}, allocations: map[string]*pod{}, rules: map[string]*rule{}, repulsions: map[string]*repulsion{},
		storage:      translate.Storage{Claims: map[string]*v1.PersistentVolumeClaim{}, Volumes: map[string]*v1.PersistentVolume{}},
		attachLimits: map[string]*storagev1.CSINode{}, claimed: map[string]int64{}, waiting: set[*pod]{}, mounting: set[*pod]{},
		dirtyPods: set[*pod]{}, dirtyNodes: set[*node]{}, dirtyGangs: set[*gang]{},
	}
}

// Connected reports whether it has listed the cluster and has a session with the manager.
func (s *Scheduler) Connected() bool { return s.connected.Load() }

func (s *Scheduler) setConnected(is bool) {
	s.connected.Store(is)
	if s.metrics.connected.Set(0); is {
		s.metrics.connected.Set(1)
	}
}

// Responds reports whether the loop, which must have been started, takes a turn before the context ends.
func (s *Scheduler) Responds(ctx context.Context) bool { return s.call(ctx, func() {}) }

// Drain makes Run return nil once the outcome of every binding is known.
func (s *Scheduler) Drain() { s.post(func() { s.draining = true }) }

// Run schedules until it is drained, the context ends, or the manager turns it away. All its calls are cancelled when it returns.
func (s *Scheduler) Run(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	s.ctx = ctx
	defer func() {
		stop(nil)
		close(s.stopped)
		s.unwritten.ShutDown()
		s.setConnected(false)
		for _, p := range s.pods {
			p.finishSpan(errors.New("the scheduler stopped first"))
		}
	}()
	events := make(chan *heddlev1.ShimEvent, batch)
	go s.writeReasons(ctx)
	go func() {
		// A replay replaces all that the shim is charged for, so the session opens only once all is known.
		if s.watch(ctx) && s.call(ctx, func() { s.listed = true; s.flush() }) {
			stop(s.listen(ctx, events))
		}
	}()
	sweeps := time.Tick(sweepInterval)
	for !s.draining || s.binding > 0 {
		taking := events
		if s.draining || s.binding >= maxBinding {
			taking = nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-sweeps:
			s.sweepRules()
			s.repeatEvents()
			s.flush()
		case change := <-s.inbox:
			change()
			s.catchUp()
		case event := <-taking:
			s.catchUp() // Placements are checked against the newest truth.
			s.take(event)
			for range len(events) {
				s.take(<-events)
			}
			s.flush()
		}
	}
	return nil
}

func (s *Scheduler) catchUp() {
	for range len(s.inbox) {
		(<-s.inbox)()
	}
	s.flush()
}

// post has the loop run f. It waits while the loop is behind, so the loop itself must not use it.
func (s *Scheduler) post(f func()) {
	select {
	case s.inbox <- f:
	case <-s.stopped:
	}
}

// call has the loop run f, and reports whether it has.
func (s *Scheduler) call(ctx context.Context, f func()) bool {
	done := make(chan struct{})
	select {
	case s.inbox <- func() { f(); close(done) }:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *Scheduler) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() { s.post(f) })
}

func informer[T kubeapi.Object](s *Scheduler, path, resource string, example T, changed func(T, bool)) cache.Controller {
	return kubeapi.Informer(s.API, path, resource, example, func(object T, gone bool) { s.post(func() { changed(object, gone) }) })
}

// watch starts the informers, and reports whether each has posted its first list.
func (s *Scheduler) watch(ctx context.Context) bool {
	var synced []cache.InformerSynced
	for _, i := range []cache.Controller{
		informer(s, "/api/v1", "nodes", &v1.Node{}, s.nodeChanged),
		informer(s, "/api/v1", "pods", &v1.Pod{}, s.podChanged),
		informer(s, "/api/v1", "persistentvolumeclaims", &v1.PersistentVolumeClaim{}, s.claimChanged),
		informer(s, "/api/v1", "persistentvolumes", &v1.PersistentVolume{}, s.volumeChanged),
		informer(s, "/apis/storage.k8s.io/v1", "csinodes", &storagev1.CSINode{}, s.attachLimitsChanged),
	} {
		go i.RunWithContext(ctx)
		synced = append(synced, i.HasSynced)
	}
	go s.reportAbsence(ctx)
	return cache.WaitForCacheSync(ctx.Done(), synced...)
}

// reportAbsence logs when the API server goes out of reach and when it is back, since informers wait for it in silence.
func (s *Scheduler) reportAbsence(ctx context.Context) {
	for absent := false; ; {
		err := s.API.Reach(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil && !absent {
			s.Log.Warn("the API server is out of reach; nothing is bound until it is back", "error", err)
		} else if err == nil && absent {
			s.Log.Info("the API server is back")
		}
		if absent = err != nil; !sleep.For(ctx, reachInterval) {
			return
		}
	}
}

func (s *Scheduler) listen(ctx context.Context, events chan<- *heddlev1.ShimEvent) error {
	for event, err := range s.shim.Events(ctx) {
		if err != nil {
			return fmt.Errorf("the session with the manager has ended: %w", err)
		}
		if event.GetSynced() != nil {
			s.setConnected(true)
			s.Log.Info("scheduling", "scheduler_name", s.Name, "shim", s.shim.Welcome().GetName())
		}
		select {
		case events <- event:
		case <-ctx.Done():
		}
	}
	return nil
}

func (s *Scheduler) take(event *heddlev1.ShimEvent) {
	switch event := event.Event.(type) {
	case *heddlev1.ShimEvent_Placement:
		s.place(event.Placement)
	case *heddlev1.ShimEvent_Preemption:
		s.preempt(event.Preemption)
	case *heddlev1.ShimEvent_Reason:
		s.explained(event.Reason)
	case *heddlev1.ShimEvent_Refusal:
		s.refused(event.Refusal)
	}
}

// flush tells the manager of all that has changed. Nodes go first, so that nothing is placed by what they were.
func (s *Scheduler) flush() {
	for s.listed && len(s.dirtyNodes)+len(s.dirtyPods)+len(s.dirtyGangs) > 0 {
		s.flushNodes()
		for _, p := range byAge(drain(&s.dirtyPods)) {
			s.reconcilePod(p)
		}
		for _, g := range drain(&s.dirtyGangs) {
			s.reconcileGang(g)
		}
	}
	s.flushAsks()
	s.metrics.waiting.Set(float64(len(s.waiting)))
	s.metrics.binding.Set(float64(s.binding))
	s.metrics.allocations.Set(float64(len(s.allocations)))
}

// drain replaces a set with an empty one, since a map that was once large stays slow to walk.
func drain[T comparable](s *set[T]) (items []T) {
	for item := range *s {
		items = append(items, item)
	}
	if len(items) > 0 {
		*s = set[T]{}
	}
	return items
}
