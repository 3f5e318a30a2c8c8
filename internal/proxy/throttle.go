package proxy

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"path"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/internal/member"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// laneShare is the part of each rate, as a divisor, of which each procedure is sure. It exceeds their number.
	laneShare = 16
	// maxOpen bounds the calls of one procedure that are in progress at once.
	maxOpen = 32
	// openRetry is when to come back after that bound, and progressGap the time between merged reports.
	openRetry   = 50 * time.Millisecond
	progressGap = 100 * time.Millisecond
	// maxStagger bounds what other refused callers add to a retry-after.
	maxStagger = time.Second
	// noteLife is how long after a refusal the manager is still told of it.
	noteLife = 10 * time.Second
	// maxMergedMessage is the longest progress message that the manager takes. A longer one goes on to get its refusal.
	maxMergedMessage = 400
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
	record := &proxyv1.Throttle{Asks: make(map[string]int32, len(t.counts))}
	for name, count := range t.counts {
		record.Asks[name] = count
	}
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

func (t *throttle) setCount(name string, count int32) {
	count = max(count, 0)
	t.total += int64(count) - int64(t.counts[name])
	if t.counts[name] = count; count == 0 {
		delete(t.counts, name)
	}
}

func (t *throttle) setAsks(ctx context.Context, c *call, request *heddlev1.SetAsksRequest) (proto.Message, error) {
	if err := acquire(ctx, t.asking); err != nil {
		return nil, err
	}
	defer func() { <-t.asking }()
	if redundant, err := t.judgeAsks(c, request); err != nil {
		return nil, err
	} else if redundant {
		return &heddlev1.SetAsksResponse{}, nil
	}
	if err := t.admit(ctx, c); err != nil {
		return nil, err
	}
	response, err := t.forward(ctx, c)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil && !inDoubt(err) {
		return nil, err
	}
	current := err == nil && sessionOf(c) == t.session
	for _, ask := range request.Asks {
		if delete(t.sent, ask.Name); current && ask.Count > 0 {
			t.sent[ask.Name] = ask
		}
		if err == nil || ask.Count > t.counts[ask.Name] {
			t.setCount(ask.Name, ask.Count)
		}
	}
	if current {
		t.sequence = max(t.sequence, request.Sequence)
	}
	t.changed()
	return response, err
}

// inDoubt reports whether a call that failed may have taken effect, and is worth repeating.
func inDoubt(err error) bool {
	switch connect.CodeOf(err) {
	case connect.CodeUnavailable, connect.CodeUnknown, connect.CodeCanceled, connect.CodeDeadlineExceeded, connect.CodeInternal:
		return true
	}
	return false
}

// judgeAsks refuses a request, or reports whether it would change nothing.
func (t *throttle) judgeAsks(c *call, request *heddlev1.SetAsksRequest) (redundant bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The manager has not seen the numbers of merged requests, so it could not tell.
	if sessionOf(c) == t.session && request.Sequence != 0 && request.Sequence < t.sequence {
		return false, connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf("the request with sequence %d was overtaken by %d", request.Sequence, t.sequence))
	}
	total, named := t.total, make(map[string]bool, len(request.Asks))
	redundant = t.answersFor(c)
	for _, ask := range request.Asks {
		redundant = redundant && !named[ask.Name] && proto.Equal(ask, t.sent[ask.Name])
		if total += int64(max(ask.Count, 0)); !named[ask.Name] {
			total -= int64(t.counts[ask.Name])
		}
		named[ask.Name] = true
	}
	if redundant {
		t.sequence = max(t.sequence, request.Sequence)
	} else if total > int64(t.settings.Asks) && total > t.total {
		limit := fmt.Sprintf("limited to asks for %d allocations (--master-asks)", t.settings.Asks)
		return false, t.refuse(limit, fmt.Sprintf("this request would raise them from %d to %d; ask for fewer", t.total, total), 0)
	}
	return redundant, nil
}

// reportProgress sends a report at once if it can. Otherwise one that the manager would take replaces any that waits.
func (t *throttle) reportProgress(ctx context.Context, c *call, request *heddlev1.ReportProgressRequest) (proto.Message, error) {
	t.mu.Lock()
	mergeable := t.answersFor(c) && request.Fraction >= 0 && request.Fraction <= 1 && len(request.Message) <= maxMergedMessage
	if mergeable {
		merge := t.flushing || len(t.reporting) > 0
		if !merge {
			_, err := t.charge(c, false)
			merge = err != nil
		}
		if merge {
			t.postpone(c)
			t.mu.Unlock()
			return &heddlev1.ReportProgressResponse{}, nil
		}
	}
	older := t.progress
	t.mu.Unlock()
	if !mergeable {
		if err := t.admit(ctx, c); err != nil {
			return nil, err
		}
	}
	if err := acquire(ctx, t.reporting); err != nil {
		return nil, err
	}
	defer func() { <-t.reporting }()
	response, err := t.forward(ctx, c)
	if err == nil {
		t.settle(older)
	}
	return response, err
}

// postpone makes a report the one that waits. The caller holds mu.
func (t *throttle) postpone(c *call) {
	t.progress = c
	if t.changed(); t.flushing {
		return
	}
	t.flushing = true
	t.background(func(ctx context.Context) {
		// The gap also leaves most of a low rate to the other calls.
		for more := true; more && sleep.For(ctx, max(progressGap, 2*time.Second/time.Duration(t.settings.Rate))); {
			t.deliverProgress(ctx)
			t.mu.Lock()
			more = t.progress != nil
			t.flushing = more
			t.mu.Unlock()
		}
	})
}

// deliverProgress sends the report that waits, if there is one. After an outage it still waits.
func (t *throttle) deliverProgress(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, member.AnswerTimeout)
	defer cancel()
	if acquire(ctx, t.reporting) != nil {
		return
	}
	defer func() { <-t.reporting }()
	t.mu.Lock()
	c, wait := t.progress, time.Duration(0)
	if c != nil {
		wait = t.spend(time.Now(), proto.Size(c.request))
	}
	t.mu.Unlock()
	if c == nil || !sleep.For(ctx, wait) {
		return
	}
	if _, err := t.forward(ctx, &call{procedure: c.procedure, caller: c.caller, request: c.request, header: http.Header{}}); err == nil || !inDoubt(err) {
		t.settle(c)
	}
}

// settle drops a report that waited, unless a newer one has taken its place.
func (t *throttle) settle(c *call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c != nil && t.progress == c {
		t.progress = nil
		t.changed()
	}
}
