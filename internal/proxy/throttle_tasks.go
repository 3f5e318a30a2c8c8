package proxy

import (
	"context"
	"fmt"
	"maps"
	"path"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// The limits on one kind of call of one attempt. Each rate has a burst of one second's.
const (
	taskRate  = 500
	taskBytes = 32 << 20
	// taskOpen has room for an mpirun that follows a guest on each of some thousand nodes.
	taskOpen = 4096
	// taskQueue is how long a call waits for its turn. Refusing sooner would have all who wait come back together.
	taskQueue = time.Second
)

// taskThrottle limits coordination, guests and a task's changes to itself. Nothing is shared between attempts, so a gang's allowance
// grows with it and a flood slows only its sender. Nor is anything shared between kinds of call, so a task
// that floods keys can still release its lock. A call that waits at the manager holds only a place in its lane.
type taskThrottle struct {
	next    interceptor
	metrics metrics

	mu    sync.Mutex
	lanes map[taskLaneKey]*taskLane
	// sweepAt is the number of lanes at which to drop the idle ones.
	sweepAt int
}

type taskLaneKey struct {
	caller    auth.Attempt
	procedure string
}

type taskLane struct {
	calls, bytes *rate.Limiter
	open         int
}

func newTaskThrottle(l link) *taskThrottle {
	return &taskThrottle{next: l.next, metrics: l.metrics, lanes: map[taskLaneKey]*taskLane{}}
}

func (t *taskThrottle) intercept(ctx context.Context, c *call) (proto.Message, error) {
	l, wait, err := t.enter(c)
	if err != nil {
		t.metrics.countThrottled("refused")
		return nil, err
	} else if wait > 0 {
		t.metrics.countThrottled("delayed")
	}
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		l.open--
	}()
	if wait > 0 && !sleep.For(ctx, wait) {
		return nil, ctx.Err()
	}
	return t.next.intercept(ctx, c)
}

// enter gives a call a place in its lane, and returns how long it must wait there.
func (t *taskThrottle) enter(c *call) (*taskLane, time.Duration, error) {
	size, name := proto.Size(c.request), path.Base(c.procedure)
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	l := t.lane(taskLaneKey{c.caller, c.procedure}, now)
	switch {
	case l.open == taskOpen:
		return nil, 0, tryAgain(fmt.Sprintf("a task is limited to %d calls of %s at once", taskOpen, name), taskQueue)
	case shortfall(l.calls, now, 1) > taskQueue:
		return nil, 0, tryAgain(fmt.Sprintf("a task is limited to %d calls of %s a second", taskRate, name), taskQueue)
	case shortfall(l.bytes, now, size) > taskQueue:
		return nil, 0, tryAgain(fmt.Sprintf("a task is limited to %s of %s a second", resource.Format(resource.Mem, taskBytes), name), taskQueue)
	}
	l.open++
	return l, max(l.calls.ReserveN(now, 1).DelayFrom(now), l.bytes.ReserveN(now, size).DelayFrom(now)), nil
}

// lane finds or adds a lane. One that is empty and owes nothing is as good as new, so those of ended attempts need no notice.
func (t *taskThrottle) lane(key taskLaneKey, now time.Time) *taskLane {
	if l := t.lanes[key]; l != nil {
		return l
	}
	if len(t.lanes) >= t.sweepAt {
		maps.DeleteFunc(t.lanes, func(_ taskLaneKey, l *taskLane) bool {
			return l.open == 0 && l.calls.TokensAt(now) >= taskRate && l.bytes.TokensAt(now) >= taskBytes
		})
		t.sweepAt = 2 * (len(t.lanes) + 1)
	}
	t.lanes[key] = &taskLane{calls: rate.NewLimiter(taskRate, taskRate), bytes: rate.NewLimiter(taskBytes, taskBytes)}
	return t.lanes[key]
}
