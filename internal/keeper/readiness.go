package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// firstCheck is the wait before the first check. It doubles with each that fails, up to the interval.
	firstCheck = 20 * time.Millisecond
	// maxFailures in a row end a task's readiness.
	maxFailures = 3
	// After freeReasons new reasons in one spell of failures, another is told only once in reasonPace.
	// A check that prints the time would otherwise cost the manager a write each time that it runs.
	freeReasons = 8
	reasonPace  = 30 * time.Second
)

// readiness is what a task's checks have found. The keeper's mu guards it.
type readiness struct {
	ready bool
	// why is empty while the task is ready.
	why string
	// failures and reasons count since the last check that passed.
	failures, reasons int
	toldAt            time.Time
	// withdrawn is final.
	withdrawn bool
}

// take counts the outcome of a check, and reports whether that has changed ready or why.
func (s *readiness) take(failure error, now time.Time) (changed bool) {
	if s.withdrawn {
		return false
	} else if failure == nil {
		changed, *s = !s.ready, readiness{ready: true}
		return changed
	}
	why := shorten(failure.Error(), maxMessage)
	if s.failures++; s.ready && s.failures < maxFailures || why == s.why || s.reasons >= freeReasons && now.Sub(s.toldAt) < reasonPace {
		return false
	}
	s.ready, s.why, s.reasons, s.toldAt = false, why, s.reasons+1, now
	return true
}

// checks is the goroutine that follows a task's readiness. The zero value is that of a task with none.
type checks struct {
	end  context.CancelFunc
	done chan struct{}
}

func (c checks) cancel() {
	if c.end != nil {
		c.end()
	}
}

// wait follows cancel, and returns once no process of a check is left.
func (c checks) wait() {
	if c.done != nil {
		<-c.done
	}
}

// checkFunc returns why a task is not ready, or nil. If ctx ends first, it returns that one's error.
type checkFunc func(ctx context.Context) error

// startChecks follows the start of the main process, and announcePorts.
func (r *run) startChecks(p *plan) {
	ctx, end := context.WithCancel(context.Background())
	done := make(chan struct{})
	r.checks = checks{end: end, done: done}
	t, spec := r.task, r.program.Readiness
	go func() {
		defer close(done)
		switch {
		case len(spec.Command) > 0:
			t.keepChecking(ctx, newCommandCheck(t, p).run)
		case spec.Port != "":
			t.keepChecking(ctx, t.checkPort)
		case sleep.For(ctx, spec.After.AsDuration()):
			t.noteCheck(nil)
		}
	}()
}

// keepChecking runs one check at a time, until ctx ends.
func (t *task) keepChecking(ctx context.Context, check checkFunc) {
	spec := t.program.Readiness
	interval, timeout := max(spec.Interval.AsDuration(), time.Millisecond), spec.Timeout.AsDuration()
	for wait := min(firstCheck, interval); sleep.For(ctx, wait); {
		limited, cancel := context.WithTimeout(ctx, timeout)
		err := check(limited)
		if cancel(); ctx.Err() != nil {
			return
		}
		if wait = min(2*wait, interval); err == nil {
			wait = interval
		} else if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("the readiness check took more than %s", resource.FormatDuration(timeout))
		}
		t.noteCheck(err)
	}
}

func (t *task) noteCheck(failure error) {
	t.k.mu.Lock()
	defer t.k.mu.Unlock()
	if !t.over && t.readiness.take(failure, time.Now()) {
		t.k.announce(t)
	}
}

// withdraw ends the checks of a task that is on its way out, and with them its readiness.
func (r *run) withdraw() {
	r.checks.cancel()
	r.k.mu.Lock()
	defer r.k.mu.Unlock()
	if r.readiness.withdrawn = true; r.readiness.ready {
		r.readiness.ready = false
		r.k.announce(r.task)
	}
}
