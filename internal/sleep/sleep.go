package sleep

import (
	"context"
	"sync"
	"time"
)

// For waits that long, and reports whether ctx is still going.
func For(ctx context.Context, d time.Duration) bool { return Until(ctx, time.After(d)) }

// Until waits for c to give a value or be closed, and reports whether ctx is still going.
func Until[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Wake tells the one reader of c that there is news, and never blocks. With a buffer of
// one, no news is missed, and all that comes while the reader is busy wakes it once.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Beacon tells any number of waiters of the next change. It costs nothing while there are none.
type Beacon struct {
	mu      sync.Mutex
	changed chan struct{}
}

// Next returns a channel that the next Signal closes. Take it before looking at what may change.
func (b *Beacon) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.changed
}

// Signal wakes all who wait.
func (b *Beacon) Signal() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}
