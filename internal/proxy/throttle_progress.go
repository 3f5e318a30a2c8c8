package proxy

import (
	"context"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	"github.com/heddle-scheduler/heddle/internal/member"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// progressGap is the least time between merged reports.
const progressGap = 100 * time.Millisecond

// isValidProgress reports whether the manager would take a report. Any other must go on to get its refusal.
func isValidProgress(report *heddlev1.ReportProgressRequest) bool {
	return report.Fraction >= 0 && report.Fraction <= 1 && len(report.Message) <= jobspec.MaxProgress
}

// reportProgress sends a report at once if it can. Otherwise one that the manager would take replaces any that waits.
func (t *throttle) reportProgress(ctx context.Context, c *call, request *heddlev1.ReportProgressRequest) (proto.Message, error) {
	t.mu.Lock()
	mergeable := t.answersFor(c) && isValidProgress(request)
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
