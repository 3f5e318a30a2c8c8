package core

import (
	"cmp"
	"errors"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/coord"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
)

const (
	// What one call may write: the counter, its receipt and item, and two old receipts with their rounds.
	callOps        = 8
	valuePageBytes = 1 << 20
)

// Wait says when a call that is not done is worth making again. The zero value is for one that is done.
type Wait struct {
	Topic Topic
	// Deadline, if not zero, counts as a change.
	Deadline time.Time
}

// change runs a call's change to what its job's tasks share, as one step.
func (c *Core) change(h Holder, id, callID string, bytes int, apply func(*entry, coord.Call) error) error {
	if h.User != nil {
		return refuse(connect.CodePermissionDenied, "only a job's own tasks can change what they share; run the command in one, with `heddle exec ID -- COMMAND`")
	}
	e, a, err := c.coordinator(h, id, false)
	if err != nil {
		return err
	}
	if e.shared == nil {
		e.shared = c.newShared(nil)
	}
	c.reserve(callOps, callOps*(recordOverhead+itemBound(nil))+bytes)
	err = apply(e, coord.Call{Member: e.memberOf(a), ID: callID})
	c.storeShared(e, true)
	return refusalOf(err)
}

// act is change for a call that a master may make only while it has control.
func (c *Core) act(h Holder, id, callID string, bytes int, apply func(*entry, coord.Call) error) error {
	return c.change(h, id, callID, bytes, func(e *entry, call coord.Call) error {
		if err := e.checkControl(e.attemptFor(call.Member)); err != nil {
			return err
		}
		return apply(e, call)
	})
}

func refusalOf(err error) error {
	refusal, ok := errors.AsType[*coord.Refusal](err)
	if !ok {
		return err
	}
	codes := [...]connect.Code{coord.Invalid: connect.CodeInvalidArgument, coord.Conflict: connect.CodeFailedPrecondition, coord.Exhausted: connect.CodeResourceExhausted}
	return connect.NewError(codes[refusal.Fault], err)
}

// reading returns a job for its user, an admin or a task of that user's, with what its tasks share.
func (c *Core) reading(h Holder, id string) (*entry, *shared, error) {
	caller := h.User
	if caller == nil {
		own, _, err := c.coordinator(h, id, true)
		if err != nil {
			return nil, nil, err
		}
		caller, id = &User{Name: own.user}, cmp.Or(id, own.name)
	}
	switch e, err := c.ownJob(caller, id, "read what its tasks share"); {
	case err != nil:
		return nil, nil, err
	case e.Ended():
		return nil, nil, refuse(connect.CodeFailedPrecondition, "job %s has ended, and what its tasks shared went with it", e.name)
	case e.shared == nil:
		return e, c.newShared(nil), nil
	default:
		return e, e.shared, nil
	}
}

// Arrive counts a task at a barrier.
func (c *Core) Arrive(now time.Time, h Holder, request *heddlev1.ArriveRequest) (*heddlev1.ArriveResponse, Wait, error) {
	if err := jobspec.CheckDuration("the timeout", request.Timeout); err != nil {
		return nil, Wait{}, invalid(err)
	}
	var wait Wait
	err := c.act(h, request.Job, request.CallId, 0, func(e *entry, call coord.Call) error {
		arrival := coord.Arrival{Name: request.Name, Parties: int(request.Parties), Phase: coord.Phase(request.Phase), Timeout: request.Timeout.AsDuration()}
		if arrival.Parties == 0 && e.Kind == job.Gang && !e.plan().Spec.Once {
			arrival.Parties = e.Ranks.Len()
		}
		waiting, err := e.shared.Arrive(now, call, arrival, e.roster())
		if waiting != nil {
			wait = Wait{e.topicOf(waiting.Round), waiting.Deadline}
		}
		return err
	})
	return &heddlev1.ArriveResponse{Passed: wait == Wait{}}, wait, err
}

// SetValue sets or deletes a key.
func (c *Core) SetValue(_ time.Time, h Holder, request *heddlev1.SetValueRequest) (*heddlev1.SetValueResponse, error) {
	response := &heddlev1.SetValueResponse{}
	return response, c.act(h, request.Job, request.CallId, min(len(request.Value), coord.MaxValue), func(e *entry, call coord.Call) (err error) {
		write := coord.Write{Value: coord.Value{Key: request.Key, Data: request.Value}, Delete: request.Delete, IfVersion: request.IfVersion}
		if !request.Keep {
			write.Epoch = e.Gang.Attempt
		}
		if c.recordsFull() && !request.Delete && len(request.Value) > coord.MaxText {
			return refuse(connect.CodeResourceExhausted, "the cluster's records are at their limit, so it takes no value over %d bytes until some jobs end", coord.MaxText)
		}
		response.Version, err = e.shared.Set(call, write)
		return err
	})
}

func valueView(v *coord.Value) *heddlev1.KeyValue {
	if v == nil {
		return nil
	}
	return &heddlev1.KeyValue{Key: v.Key, Value: v.Data, Version: v.Version}
}

// waitIf returns the wait for an item, if the caller already knows it as it is.
func (e *entry) waitIf(known bool, kind coord.Kind, name string) Wait {
	if !known {
		return Wait{}
	}
	return Wait{Topic: e.topicOf(coord.ID{Kind: kind, Name: name})}
}

// GetValue reads a key.
func (c *Core) GetValue(_ time.Time, h Holder, request *heddlev1.GetValueRequest) (*heddlev1.GetValueResponse, Wait, error) {
	e, s, err := c.reading(h, request.Job)
	if err := cmp.Or(err, refusalOf(coord.CheckName(request.Key))); err != nil {
		return nil, Wait{}, err
	}
	v := valueView(s.Value(request.Key))
	return &heddlev1.GetValueResponse{Value: v}, e.waitIf(v.GetVersion() == request.KnownVersion, coord.ValueItem, request.Key), nil
}

// ListValues returns a page of keys.
func (c *Core) ListValues(_ time.Time, h Holder, request *heddlev1.ListValuesRequest) (*heddlev1.ListValuesResponse, error) {
	_, s, err := c.reading(h, request.Job)
	if err != nil {
		return nil, err
	}
	page, bytes := &heddlev1.ListValuesResponse{}, 0
	for v := range s.Values(request.Prefix, request.PageToken) {
		if len(page.Values) == maxPage || bytes >= valuePageBytes {
			page.NextPageToken = v.Key
			break
		}
		page.Values, bytes = append(page.Values, valueView(v)), bytes+len(v.Data)
	}
	return page, nil
}

// AcquireLock takes a lock if it is free.
func (c *Core) AcquireLock(_ time.Time, h Holder, request *heddlev1.AcquireLockRequest) (*heddlev1.AcquireLockResponse, Wait, error) {
	var wait Wait
	response := &heddlev1.AcquireLockResponse{}
	err := c.act(h, request.Job, request.CallId, 0, func(e *entry, call coord.Call) (err error) {
		response.Fence, err = e.shared.Acquire(call, request.Name, request.Value)
		wait = e.waitIf(response.Fence == 0, coord.LockItem, request.Name)
		return err
	})
	return response, wait, err
}

// ReleaseLock undoes an AcquireLock.
func (c *Core) ReleaseLock(_ time.Time, h Holder, request *heddlev1.ReleaseLockRequest) (*heddlev1.ReleaseLockResponse, error) {
	return &heddlev1.ReleaseLockResponse{}, c.change(h, request.Job, request.CallId, 0, func(e *entry, call coord.Call) error {
		return e.shared.Release(call, request.Name)
	})
}

// GetLock says who holds a lock.
func (c *Core) GetLock(_ time.Time, h Holder, request *heddlev1.GetLockRequest) (*heddlev1.GetLockResponse, Wait, error) {
	e, s, err := c.reading(h, request.Job)
	if err := cmp.Or(err, refusalOf(coord.CheckName(request.Name))); err != nil {
		return nil, Wait{}, err
	}
	response := &heddlev1.GetLockResponse{}
	if l := s.Lock(request.Name); l != nil {
		response.Lock = &heddlev1.Lock{Name: l.Name, Rank: int32(l.Rank), Attempt: int32(l.Attempt), Fence: l.Fence, Value: l.Value}
	}
	return response, e.waitIf(response.Lock.GetFence() == request.KnownFence, coord.LockItem, request.Name), nil
}
