package agent

import (
	"context"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/internal/lend"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// readingTimeout is how long a keeper may take over a reading, before its attempts count as using all that they hold.
	readingTimeout = 2 * time.Second
	// freshEnough is the age up to which a reading is shared. It also bounds what an eager estimator costs.
	freshEnough = 100 * time.Millisecond
	// firstInterval is the time over which an estimator's first sample is taken.
	firstInterval = 500 * time.Millisecond
)

// meter has the keepers read what attempts use, and enters that in the table.
type meter struct {
	*Agent
	mu   sync.Mutex
	id   uint64
	last mark
}

// mark is the owners' side of one reading.
type mark struct {
	time time.Time
	// cpu only grows.
	cpu time.Duration
	mem int64
	// whole says that every keeper answered.
	whole bool
}

// read returns a reading that is newer than after.
func (m *meter) read(ctx context.Context, after time.Time) mark {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.last.time.After(after) {
		return m.last
	}
	m.id++
	links, whole := m.dispatcher.linksOf(m.attempts.sizedKeepers())
	for _, l := range links {
		// Requests must not pile up before a keeper that is suspended.
		if l.asked == 0 {
			l.asked = m.id
			m.dispatcher.tell(l.Name(), &keeperv1.Orders{Measure: m.id})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, readingTimeout)
	defer cancel()
	for _, l := range links {
		reading := l.awaitReading(ctx)
		whole = whole && reading.GetId() == m.id
		m.attempts.absorb(reading.GetUses())
	}
	m.last = m.attempts.mark()
	m.last.whole = whole
	return m.last
}

// offer keeps only the newest reading.
func (l *link) offer(reading *keeperv1.Reading) {
	select {
	case <-l.readings:
	default:
	}
	l.readings <- reading
}

// awaitReading returns the answer to the open request, or nil. A keeper may first finish one for an earlier connection.
func (l *link) awaitReading(ctx context.Context) *keeperv1.Reading {
	for {
		select {
		case reading := <-l.readings:
			if reading.Id == l.asked {
				l.asked = 0
				return reading
			}
		case <-ctx.Done():
			return nil
		}
	}
}

// source returns an estimator's view of the meter.
func (m *meter) source(ctx context.Context) lend.Source {
	var before mark
	var counted uint64
	return func() lend.Sample {
		wait := freshEnough - time.Since(before.time)
		if before.time.IsZero() {
			before, wait = m.read(ctx, time.Now()), firstInterval
		}
		sleep.For(ctx, wait)
		now := m.read(ctx, later(before.time, time.Now().Add(-freshEnough)))
		sample := lend.Sample{Time: now.time}
		sample.Reserved, sample.Started, counted = m.attempts.reservedSince(counted)
		sample.Used = lend.Amount{CPU: rate(now.cpu-before.cpu, now.time.Sub(before.time)), Mem: now.mem}
		if !now.whole {
			sample.Used = sample.Reserved
		}
		before = now
		return sample
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// rate is in thousandths of a core.
func rate(used, over time.Duration) int64 {
	return int64(1000 * used.Seconds() / max(over, time.Millisecond).Seconds())
}

// linksOf also reports whether all of those keepers are linked.
func (d *dispatcher) linksOf(keepers []string) (links []*link, all bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, name := range keepers {
		if l := d.links[name]; l != nil {
			links = append(links, l)
		}
	}
	return links, len(links) == len(keepers)
}
