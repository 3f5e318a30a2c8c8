package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	oteltrace "go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/trace"
)

const (
	// batchBytes keeps a batch well under the 4 MiB that a gRPC server takes by default.
	batchBytes = 1 << 20
	// The pause after a failed export grows from the first to the second.
	firstPause, longestPause = 250 * time.Millisecond, 10 * time.Second
	// longestAsked keeps one wild answer from ending the tracing for good.
	longestAsked    = time.Hour
	warningInterval = time.Minute
)

type item struct {
	trace.Fact
	service *service
	kind    oteltrace.SpanKind
}

// queue holds spans until a collector has taken them. It stands in for the SDK's batch processor, which
// forgets a batch that fails. It holds facts, so all the SDK's work is done by its own goroutine, and none for a drop.
type queue struct {
	settings settings
	log      *slog.Logger

	mu sync.Mutex
	// items include the batch in flight. When they are at their limit, the newest are dropped.
	items []item
	// changed says that there is a first item, or a full batch.
	changed chan struct{}

	exported, overflowed, refused atomic.Int64

	stop context.CancelFunc
	done chan struct{}

	// Only the goroutine touches these, and close after it.
	sender                     sender
	failing                    bool
	reported                   int64
	failureNotes, dropWarnings rate.Sometimes
}

func startQueue(s settings, log *slog.Logger) *queue {
	ctx, stop := context.WithCancel(context.Background())
	q := &queue{
		settings: s, log: log, changed: make(chan struct{}, 1), stop: stop, done: make(chan struct{}), sender: sender{settings: s, log: log},
		failureNotes: rate.Sometimes{Interval: warningInterval}, dropWarnings: rate.Sometimes{Interval: warningInterval},
	}
	go q.run(ctx)
	return q
}

func (q *queue) add(s *service, kind oteltrace.SpanKind, f *trace.Fact) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.items) >= q.settings.queueSize {
		q.overflowed.Add(1)
		return
	}
	q.items = append(q.items, item{*f, s, kind})
	if len(q.items) == 1 || len(q.items) == q.settings.batchSize {
		sleep.Wake(q.changed)
	}
}

func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}

// batch returns the oldest items. They stay in the queue, and add does not touch them.
func (q *queue) batch() []item {
	q.mu.Lock()
	items := q.items[:min(len(q.items), q.settings.batchSize)]
	q.mu.Unlock()
	bytes := 0
	for i := range items {
		if bytes += items[i].size(); bytes > batchBytes && i > 0 {
			return items[:i]
		}
	}
	return items
}

func (q *queue) remove(count int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	clear(q.items[:count])
	if q.items = q.items[count:]; len(q.items) == 0 {
		q.items = nil
	}
}

func (q *queue) run(ctx context.Context) {
	defer close(q.done)
	for q.await(ctx) {
		// What has waited with the first goes now, even if it takes several batches.
		for due, pause := q.length(), firstPause; due > 0 && ctx.Err() == nil; {
			gone, asked := q.export(ctx, true)
			if gone > 0 {
				due, pause = due-gone, firstPause
				continue
			}
			if sleep.For(ctx, max(pause/2+rand.N(pause), min(asked, longestAsked))) {
				pause = min(2*pause, longestPause)
			}
		}
	}
}

// await waits until a batch is full or the oldest item has had its delay. With no items it sets no timer.
func (q *queue) await(ctx context.Context) bool {
	var due <-chan time.Time
	for ctx.Err() == nil {
		if n := q.length(); n >= q.settings.batchSize {
			return true
		} else if n > 0 && due == nil {
			due = time.After(q.settings.delay)
		}
		select {
		case <-due:
			return true
		case <-q.changed:
		case <-ctx.Done():
		}
	}
	return false
}

// export offers the collector one batch, and returns how many items have left the queue, or else the pause that it asks for.
func (q *queue) export(ctx context.Context, retry bool) (gone int, asked time.Duration) {
	defer q.warnOfDrops(false)
	batch := q.batch()
	refused, err := q.sender.send(ctx, batch, retry)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		q.failureNotes.Do(func() {
			q.failing = true
			q.log.Warn("cannot export spans", "why", err)
		})
	} else if err == nil && q.failing {
		q.failing = false
		q.log.Info("exporting spans again")
	}
	if refused == notAnswered {
		return 0, askedPause(err)
	}
	q.exported.Add(int64(len(batch) - refused))
	q.refused.Add(int64(refused))
	q.remove(len(batch))
	return len(batch), 0
}

func (q *queue) warnOfDrops(now bool) {
	overflowed, refused := q.overflowed.Load(), q.refused.Load()
	if overflowed+refused == q.reported {
		return
	}
	warn := func() {
		q.reported = overflowed + refused
		q.log.Warn("spans have been dropped", "buffer_full", overflowed, "refused", refused, "buffer_size", q.settings.queueSize)
	}
	if now {
		warn()
	} else {
		q.dropWarnings.Do(warn)
	}
}

func (q *queue) close(patience time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	q.stop()
	<-q.done
	for q.length() > 0 {
		if gone, _ := q.export(ctx, false); gone == 0 {
			q.log.Info("spans are lost, since the collector did not take them before the exit", "spans", q.length())
			break
		}
	}
	q.warnOfDrops(true)
	q.sender.hangUp()
}
