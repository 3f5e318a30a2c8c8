package proxy

import (
	"context"
	"fmt"
	"maps"
	"math"
	"path"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// laneShare is the part of each rate, as a divisor, of which each procedure is sure. It exceeds their number.
	laneShare = 16
	// maxOpen bounds the calls of one procedure that are in progress at once.
	maxOpen = 32
	// openRetry is when to come back after that bound.
	openRetry = 50 * time.Millisecond
	// maxStagger bounds what other refused callers add to a retry-after.
	maxStagger = time.Second
	// noteLife is how long after a refusal the manager is still told of it.
	noteLife = 10 * time.Second
)

// throttle holds one job to its limits, and merges its redundant updates. Calls that are not a master's go to tasks.
type throttle struct {
	link
	tasks *taskThrottle
	// asking and reporting are held while a call of that kind is with the manager, which keeps them in order.
	asking, reporting chan struct{}

	mu           sync.Mutex
	calls, bytes *rate.Limiter
	lanes        map[string]*lane
	// note names the limit that was last met.
	note     string
	notedAt  time.Time
	noteSent bool

	// session is the last that the manager let act, and so never a standby's. Only its calls are answered without
	// the manager, and only while it is sure. Beside a later attempt it is not, since control passes with no word to the proxy.
	session session
	sure    bool
	// sequence is the highest of that session's SetAsks, and sent its asks as the manager has them for certain.
	sequence int64
	sent     map[string]*heddlev1.Ask
	// counts is what the manager has, or may have, of each ask, and total their sum.
	counts map[string]int32
	total  int64
	// progress is a report that was acknowledged and not yet delivered. flushing is set while its goroutine runs.
	progress *call
	flushing bool
}

// lane is one procedure's use. One that stays within its share waits its turn where
// another would be refused, so a flood of one call cannot starve the others.
type lane struct {
	share   *rate.Limiter
	open    int
	waiting bool
	// invited is when the last caller that was refused is due back.
	invited time.Time
}

// invite returns when a refused caller should come back: a call's time after the one before it,
// or they would all come for the same room, and all but one in vain.
func (l *lane) invite(now time.Time, wait time.Duration, perSecond int) time.Duration {
	wait = min(max(wait, l.invited.Sub(now)+time.Second/time.Duration(perSecond)), wait+maxStagger)
	l.invited = now.Add(wait)
	return wait
}

func newThrottle(l link, saved []byte) (interceptor, error) {
	record := &proxyv1.Throttle{}
	if err := proto.Unmarshal(saved, record); err != nil {
		return nil, fmt.Errorf("reading the throttle's state: %w", err)
	}
	t := &throttle{
		link: l, tasks: newTaskThrottle(l), asking: make(chan struct{}, 1), reporting: make(chan struct{}, 1),
		calls: rate.NewLimiter(rate.Limit(l.settings.Rate), l.settings.Rate),
		bytes: rate.NewLimiter(rate.Limit(l.settings.Bytes), int(min(l.settings.Bytes, math.MaxInt32))),
		lanes: map[string]*lane{}, sent: map[string]*heddlev1.Ask{}, counts: map[string]int32{},
	}
	// A crash may have lost the last changes, so the record only counts towards the limit, and merges nothing.
	for name, count := range record.Asks {
		t.setCount(name, count)
	}
	if record.Progress != nil {
		reporter := attemptOf(record.Reporter.GetKey(), record.Reporter.GetNode())
		t.postpone(&call{procedure: heddlev1connect.MasterServiceReportProgressProcedure, caller: reporter, request: record.Progress})
	}
	return t, nil
}

func (t *throttle) state() proto.Message {
	t.mu.Lock()
	defer t.mu.Unlock()
	record := &proxyv1.Throttle{Asks: maps.Clone(t.counts)}
	if c := t.progress; c != nil {
		record.Progress, record.Reporter = c.request.(*heddlev1.ReportProgressRequest), &proxyv1.Caller{Key: keyOf(c.caller), Node: c.caller.Node}
	}
	return record
}

func (t *throttle) intercept(ctx context.Context, c *call) (proto.Message, error) {
	if !isMasters(c.request) {
		return t.tasks.intercept(ctx, c)
	}
	leave, err := t.enter(c)
	if err != nil {
		return nil, err
	}
	defer leave()
	switch request := c.request.(type) {
	case *heddlev1.SetAsksRequest:
		return t.setAsks(ctx, c, request)
	case *heddlev1.ReportProgressRequest:
		return t.reportProgress(ctx, c, request)
	}
	if err := t.admit(ctx, c); err != nil {
		return nil, err
	}
	switch c.request.(type) {
	case *heddlev1.RegisterRequest:
		return t.register(ctx, c)
	case *heddlev1.FinishRequest, *heddlev1.DeclareReadyRequest:
		// After either, the manager would refuse it.
		t.deliverProgress(ctx)
	}
	return t.forward(ctx, c)
}

func (t *throttle) lane(procedure string) *lane {
	if t.lanes[procedure] == nil {
		t.lanes[procedure] = &lane{share: rate.NewLimiter(t.calls.Limit()/laneShare, 1)}
	}
	return t.lanes[procedure]
}

func (t *throttle) enter(c *call) (leave func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sure = t.sure && !t.rivalled()
	l := t.lane(c.procedure)
	if l.open == maxOpen {
		return nil, t.refuse(fmt.Sprintf("limited to %d calls of %s at once", maxOpen, path.Base(c.procedure)), "", openRetry)
	}
	l.open++
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		l.open--
	}, nil
}

// refuse notes a limit for the manager, and returns the answer. With no wait, trying again cannot help. The caller holds mu.
func (t *throttle) refuse(limit, detail string, wait time.Duration) error {
	t.note, t.notedAt, t.noteSent = limit, time.Now(), false
	t.metrics.countThrottled("refused")
	if wait == 0 {
		return connect.NewError(connect.CodeResourceExhausted, fmt.Errorf("the job is %s, and %s", limit, detail))
	}
	return tryAgain("the job is "+limit, wait)
}

func tryAgain(why string, wait time.Duration) error {
	milliseconds := int64((wait + time.Millisecond - 1) / time.Millisecond)
	err := connect.NewError(connect.CodeResourceExhausted, fmt.Errorf("%s; try again in %d ms", why, milliseconds))
	err.Meta().Set(heddlev1.RetryAfterHeader, strconv.FormatInt(milliseconds, 10))
	return err
}

func shortfall(l *rate.Limiter, now time.Time, n int) time.Duration {
	return time.Duration(math.Ceil(max(float64(n)-l.TokensAt(now), 0) / float64(l.Limit()) * float64(time.Second)))
}

// spend takes a call from both rates, on credit if need be, and returns when it may go. The caller holds mu.
func (t *throttle) spend(now time.Time, size int) time.Duration {
	return max(t.calls.ReserveN(now, 1).DelayFrom(now), t.bytes.ReserveN(now, min(size, t.bytes.Burst())).DelayFrom(now))
}

// charge returns how long a call must wait before it goes, or refuses it. The caller holds mu.
func (t *throttle) charge(c *call, mayWait bool) (time.Duration, error) {
	now, size, l := time.Now(), proto.Size(c.request), t.lane(c.procedure)
	forCalls, forBytes := shortfall(t.calls, now, 1), shortfall(t.bytes, now, size)
	if max(forCalls, forBytes) == 0 {
		l.share.AllowN(now, 1)
		return t.spend(now, size), nil
	}
	if mayWait && !l.waiting && size <= t.bytes.Burst()/laneShare && l.share.AllowN(now, 1) {
		return t.spend(now, size), nil
	}
	if forCalls >= forBytes && size <= t.bytes.Burst() {
		return 0, t.refuse(fmt.Sprintf("limited to %d calls a second (--master-rate)", t.settings.Rate), "", l.invite(now, forCalls, t.settings.Rate))
	}
	limit := fmt.Sprintf("limited to %s of requests a second (--master-bytes)", resource.Format(resource.Mem, t.settings.Bytes))
	if size > t.bytes.Burst() {
		return 0, t.refuse(limit, fmt.Sprintf("this one alone has %d bytes; make it smaller", size), 0)
	}
	return 0, t.refuse(limit, "", forBytes)
}

// admit returns once a call is within the rates, or refuses it.
func (t *throttle) admit(ctx context.Context, c *call) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	wait, err := t.charge(c, true)
	if wait == 0 {
		return err
	}
	l := t.lane(c.procedure)
	l.waiting = true
	t.metrics.countThrottled("delayed")
	t.mu.Unlock()
	sleep.For(ctx, wait)
	t.mu.Lock()
	l.waiting = false
	return ctx.Err()
}

func acquire(ctx context.Context, turn chan struct{}) error {
	select {
	case turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
