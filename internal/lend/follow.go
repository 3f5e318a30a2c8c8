package lend

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// The pause before a failed estimator starts again doubles from the first to the longest.
	firstPause   = time.Second
	longestPause = time.Minute
	// rest is the least time between two estimates, so that one that floods costs little.
	rest = 10 * time.Millisecond
)

// Level is what a node can lend now.
type Level struct {
	Lendable Amount
	// Reason says why that is nothing, if the estimator is off, stuck or failing, or gave a reason.
	Reason string
	// Faulty says that the estimator is stuck or failing.
	Faulty bool
}

// Follow runs an estimator until the context ends, and returns its levels as they change. The channel
// holds only the newest, so a reader that stalls holds nothing up. The level falls to nothing when an estimate
// runs out or the estimator fails, and one that has failed is started again after a pause. A level is never
// more than was reserved in the latest sample. The channel closes once the estimator has returned.
//
// Each call starts with nothing learnt, and starts an estimator's program anew.
func Follow(ctx context.Context, estimator Estimator, source Source) <-chan Level {
	f := &follower{levels: make(chan Level, 1), source: source}
	go func() {
		defer f.close()
		for pause := firstPause; ; pause = min(2*pause, longestPause) {
			began := time.Now()
			err := f.run(ctx, estimator)
			if ctx.Err() != nil {
				return
			}
			f.set(Level{Reason: "the estimator failed: " + err.Error(), Faulty: true}, 0)
			if time.Since(began) >= longestPause {
				pause = firstPause
			}
			if !sleep.For(ctx, pause) {
				return
			}
		}
	}()
	return f.levels
}

type follower struct {
	levels chan Level
	source Source

	mu       sync.Mutex
	reserved Amount
	last     *Level
	// expiry belongs to the newest level. One that fires after it was replaced does nothing.
	expiry *time.Timer
}

func (f *follower) run(ctx context.Context, estimator Estimator) error {
	f.mu.Lock()
	f.expire(validity, "the estimator has given no estimate yet")
	f.mu.Unlock()
	for estimate, err := range estimator.Estimates(ctx, f.sample) {
		if err != nil {
			return err
		}
		if estimate.Valid <= 0 {
			estimate.Valid = validity
		}
		f.set(Level{Lendable: estimate.Lendable, Reason: estimate.Reason}, estimate.Valid)
		if !sleep.For(ctx, rest) {
			break
		}
	}
	return errors.New("it ended")
}

// sample lowers the level with the reservation, also while the estimator has nothing new to say.
func (f *follower) sample() Sample {
	s := f.source()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reserved = s.Reserved; f.last != nil {
		f.publish(*f.last)
	}
	return s
}

// set publishes a level that counts for the time given, or with none until the next.
func (f *follower) set(level Level, valid time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.publish(level)
	f.expire(valid, fmt.Sprintf("the estimator is stuck: it has given no estimate for over %s", resource.FormatDuration(min(valid, resource.MaxDuration))))
}

func (f *follower) expire(after time.Duration, reason string) {
	if f.expiry != nil {
		f.expiry.Stop()
	}
	if f.expiry = nil; after == 0 {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(after, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.expiry == timer {
			f.publish(Level{Reason: reason, Faulty: true})
		}
	})
	f.expiry = timer
}

func (f *follower) publish(level Level) {
	if level.Lendable = level.Lendable.within(f.reserved); level.Lendable != (Amount{}) {
		level.Reason = ""
	}
	if f.last != nil && *f.last == level {
		return
	}
	f.last = &level
	replace(f.levels, level)
}

// replace puts a value in a channel that has room for one and no other sender, in place of any that is there.
func replace[T any](newest chan T, value T) {
	select {
	case <-newest:
	default:
	}
	newest <- value
}

func (f *follower) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.expire(0, "")
	f.publish(Level{})
	close(f.levels)
}
