package agent

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/lend"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// The node is observed at the first pace while it has revocable attempts, and otherwise at the second.
	closePace = 500 * time.Millisecond
	loosePace = time.Second
	// estimatorLinger keeps the estimator, and what it has learnt, through a short gap between reservations.
	estimatorLinger = 5 * time.Second
	// relearning is how long an agent that took over revocable attempts gives its estimator before it goes by it.
	relearning = 30 * time.Second
)

// lender runs the estimator and the QoS controller, and makes the node's load of what they say.
// Neither runs while the node is empty, and neither waits for the manager.
type lender struct {
	*Agent
	estimator lend.Estimator
	meter     *meter

	// These belong to the goroutine of protect. throttled has what the keepers were last told.
	throttled []string
	memory    func() isolation.Memory
	observed  int

	mu    sync.Mutex
	level lend.Level
	// pressed is the controller's reason.
	pressed string
	// kills counts the kernel's kills for memory, and judged those that the controller has dealt with.
	kills, judged int
}

func newLender(a *Agent) (*lender, error) {
	estimator, err := lend.New(a.config.Lend)
	gauge := sync.OnceValue(isolation.NewMemoryGauge)
	return &lender{Agent: a, estimator: estimator, meter: &meter{Agent: a}, memory: func() isolation.Memory { return gauge().Read() }}, err
}

// await reports whether the holdings came to pass the test before the agent's end.
func (l *lender) await(test func(holdings) bool) bool {
	for changed := l.roomChanged(); !test(l.attempts.held()); changed = l.roomChanged() {
		select {
		case <-changed:
		case <-l.life.Done():
			return false
		}
	}
	return l.life.Err() == nil
}

func (h holdings) reserves() bool { return h.reserved != lend.Amount{} }

func (h holdings) any() bool { return h != holdings{} }

// estimate follows the estimator for as long as something is reserved.
func (l *lender) estimate() {
	for l.await(holdings.reserves) {
		ctx, cancel := context.WithCancel(l.life)
		go func() {
			defer cancel()
			for reserved := time.Now(); time.Since(reserved) < estimatorLinger && sleep.For(ctx, loosePace); {
				if l.attempts.held().reserves() {
					reserved = time.Now()
				}
			}
		}()
		for level := range lend.Follow(ctx, l.estimator, l.meter.source(ctx)) {
			if level.Faulty {
				l.log.Warn("lending nothing", "why", level.Reason)
			}
			l.update(func() { l.level = level })
		}
	}
}

// update makes a change under the lock, and passes its outcome on to the load.
func (l *lender) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.load.change(func(next *agentv1.Load) {
		next.Lendable = &agentv1.Resources{Cpu: l.level.Lendable.CPU, Mem: l.level.Lendable.Mem}
		var reasons []string
		if l.pressed != "" {
			reasons = append(reasons, "takes no revocable work: "+l.pressed)
		}
		if l.level.Reason != "" {
			reasons = append(reasons, "not lending: "+l.level.Reason)
		}
		next.Pressed, next.Reason = l.pressed != "" || l.kills > l.judged, strings.Join(reasons, "; ")
	})
}

// noteKills presses the node before it reports an attempt that the kernel has evicted.
func (l *lender) noteKills(states []*keeperv1.State) {
	if slices.ContainsFunc(states, (*keeperv1.State).GetKilledForMemory) {
		l.update(func() { l.kills, l.pressed = l.kills+1, cmp.Or(l.pressed, "it has run out of memory") })
	}
}

// protect carries out the QoS controller's corrections.
func (l *lender) protect() {
	for c := range lend.Corrections(l.observations()) {
		l.update(func() { l.pressed, l.judged = c.Pressed, l.observed })
		orders := map[string]*keeperv1.Orders{}
		about := func(id string) *keeperv1.Orders {
			name, _ := l.attempts.find(id)
			if orders[name] == nil {
				orders[name] = &keeperv1.Orders{}
			}
			return orders[name]
		}
		// A throttle is repeated, since a keeper that loses its connection ends it.
		for _, id := range c.Throttled {
			about(id).Throttles = append(about(id).Throttles, &keeperv1.Throttle{Attempt: id, On: true})
		}
		for _, id := range l.throttled {
			if _, still := slices.BinarySearch(c.Throttled, id); !still {
				about(id).Throttles = append(about(id).Throttles, &keeperv1.Throttle{Attempt: id})
			}
		}
		if len(l.throttled) == 0 && len(c.Throttled) > 0 {
			l.metrics.throttles.Inc()
			l.log.Info("throttling revocable attempts", "attempts", len(c.Throttled), "why", c.Pressed)
		}
		l.throttled = c.Throttled
		for _, e := range c.Evictions {
			l.log.InfoContext(l.about(e.ID), "evicting a revocable attempt", "attempt", e.ID, "why", e.Why)
			cause := "evicted"
			if e.Outgrown {
				cause = "oom"
			}
			about(e.ID).Stops = append(about(e.ID).Stops, &keeperv1.Stop{
				Attempt: e.ID, Cause: cause, Grace: durationpb.New(e.Grace), IfRevocable: true, Message: e.Why,
			})
		}
		for name, o := range orders {
			l.dispatcher.tell(name, o)
		}
	}
}

// observations also keeps the load's figures of use up to date. It rests from
// when the node is empty, and the load says so, until an attempt arrives.
func (l *lender) observations() iter.Seq[lend.Observation] {
	return func(yield func(lend.Observation) bool) {
		var unsureUntil time.Time
		if l.attempts.held().revocable != (lend.Amount{}) {
			unsureUntil = time.Now().Add(relearning)
		}
		for l.await(func(h holdings) bool { return h.any() || l.unsettled() }) {
			since, stalled := time.Now(), l.memory().Stalled
			for busy := true; busy; {
				pace, age := loosePace, loosePace
				if l.attempts.held().revocable != (lend.Amount{}) {
					pace, age = closePace, freshEnough
				}
				if !sleep.For(l.life, pace) {
					return
				}
				now := l.meter.read(l.life, later(since.Add(pace/2), time.Now().Add(-age))).time
				o, memory := l.observe(now.Sub(since)), l.memory()
				if o.Reserved != (lend.Amount{}) || len(o.Borrowers) > 0 {
					o.TotalMem, o.AvailableMem = memory.Total, memory.Available
					o.Stalled = (memory.Stalled - stalled).Seconds() / now.Sub(since).Seconds()
				}
				o.Unsure, since, stalled = now.Before(unsureUntil), now, memory.Stalled
				if !yield(o) {
					return
				}
				busy = l.attempts.held().any() || l.unsettled()
			}
		}
	}
}

// unsettled reports whether the load still has something to take back, or the table something to tell.
func (l *lender) unsettled() bool {
	load := l.load.current()
	return load.Pressed || len(load.Jobs) > 0 || l.attempts.hasSpent()
}

func (l *lender) observe(over time.Duration) lend.Observation {
	o, use := l.attempts.survey(over)
	l.load.change(func(next *agentv1.Load) {
		next.Used, next.RevocableUsed, next.Jobs = use.Used, use.RevocableUsed, use.Jobs
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	o.Time, o.Capacity = time.Now(), lend.Amount{CPU: l.info.Capacity.Cpu, Mem: l.info.Capacity.Mem}
	o.Lendable, o.Killed, l.observed = l.level.Lendable, l.kills > l.judged, l.kills
	return o
}
