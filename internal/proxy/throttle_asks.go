package proxy

import (
	"context"
	"fmt"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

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
