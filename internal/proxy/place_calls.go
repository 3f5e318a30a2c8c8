package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/proxy/placer"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// maxWait is the longest that ReadEvents waits, as at the manager.
	maxWait = 20 * time.Second
	// grantPatience is how long an ask waits for the session's first grant and list of nodes.
	grantPatience = 10 * time.Second
	// handoffPatience is how long a standby's DeclareReady waits for the manager to catch up with the proxy.
	handoffPatience = 5 * time.Second
)

// errTermOver is for a call that began just before a registration. A repeat gets the right answer.
var errTermOver = errors.New("a master has just registered or ended; try again")

// act is during for a master's call. It returns once the change is on disk.
func (p *place) act(t *term, change func(*placer.Book) error) error {
	var err error = connect.NewError(connect.CodeUnavailable, errTermOver)
	if p.during(t, func(b *placer.Book) { err = change(b) }); err != nil {
		return err
	}
	return p.commit()
}

func (p *place) look(read func(*placer.Book)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	read(p.book)
}

// answer drops the response of a call that has failed.
func answer(response proto.Message, err error) (proto.Message, error) {
	if err != nil {
		return nil, err
	}
	return response, nil
}

// serve answers a call of the book's master, or forwards it.
func (p *place) serve(ctx context.Context, t *term, c *call) (proto.Message, error) {
	switch request := c.request.(type) {
	case *heddlev1.SetAsksRequest:
		return answer(&heddlev1.SetAsksResponse{}, p.setAsks(ctx, t, c, request))
	case *heddlev1.ReadEventsRequest:
		return p.readEvents(ctx, t, c, request)
	case *heddlev1.LaunchTaskRequest:
		return p.launch(ctx, t, c, request)
	}
	var merging bool
	if p.look(func(b *placer.Book) { merging = b.Merging() }); !merging {
		return p.next.intercept(ctx, c)
	}
	switch request := c.request.(type) {
	case *heddlev1.StopTaskRequest:
		var done bool
		if err := p.act(t, func(b *placer.Book) error { done = b.Stop(request.Name); return nil }); done || err != nil {
			return answer(&heddlev1.StopTaskResponse{}, err)
		}
	case *heddlev1.ReleaseAllocationsRequest:
		return answer(&heddlev1.ReleaseAllocationsResponse{}, p.release(ctx, t, c, request))
	case *heddlev1.ReportProgressRequest:
		if isValidProgress(request) {
			p.during(t, func(b *placer.Book) { b.SetProgress(request) })
			p.changed()
			return &heddlev1.ReportProgressResponse{}, nil
		}
	case *heddlev1.FinishRequest:
		if err := p.tell(ctx, t, p.tellProgress); err != nil {
			return nil, err
		}
	default:
		if response, err := p.fixed(request); response != nil || err != nil {
			return response, err
		}
	}
	return p.next.intercept(ctx, c)
}

// fixed answers the calls that would change a placed allocation or its task's program. For any other it returns nothing.
func (p *place) fixed(request proto.Message) (proto.Message, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var task *heddlev1.MasterTask
	var id string
	switch request := request.(type) {
	case interface{ GetName() string }:
		task = p.book.Task(request.GetName())
		id = task.GetAllocation()
	case interface{ GetId() string }:
		id = request.GetId()
	}
	if task == nil && !p.book.Placed(id) {
		return nil, nil
	}
	switch request := request.(type) {
	case *heddlev1.RollBackTaskRequest:
		return &heddlev1.RollBackTaskResponse{Task: task}, nil
	case *heddlev1.CommitTaskRequest:
		if request.Version == task.Version {
			return &heddlev1.CommitTaskResponse{Task: task}, nil
		}
	}
	return nil, connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(
		"the proxy has placed the allocation %.40s, so its size, its class and its task's program cannot change; for one that can, ask with promote or without revocable", id))
}

// turns takes asking and then telling.
func (p *place) turns(ctx context.Context) (leave func(), err error) {
	if err := acquire(ctx, p.asking); err != nil {
		return nil, err
	}
	if err := acquire(ctx, p.telling); err != nil {
		<-p.asking
		return nil, err
	}
	return func() { <-p.telling; <-p.asking }, nil
}

func (p *place) register(ctx context.Context, c *call) (proto.Message, error) {
	leave, err := p.turns(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	response, err := p.next.intercept(ctx, c)
	if err != nil {
		return nil, err
	}
	snapshot, master := response.(*heddlev1.RegisterResponse), &proxyv1.Caller{Key: keyOf(c.caller), Node: c.caller.Node}
	p.update(func(b *placer.Book) {
		if p.heir = nil; snapshot.Standby {
			b.StandBy()
			p.heir, _ = newBook(&proxyv1.Place{})
			b = p.heir
		}
		b.Register(master, snapshot)
		p.beginTerm()
	})
	p.changed()
	return answer(snapshot, p.commit())
}

// serveStandby forwards every call. A standby gets the manager's events, and nothing is placed for it until it has taken over.
func (p *place) serveStandby(ctx context.Context, c *call) (proto.Message, error) {
	if _, ok := c.request.(*heddlev1.DeclareReadyRequest); ok {
		// An end that the old master has had from the proxy would otherwise be new to the standby too.
		patient, cancel := context.WithTimeout(ctx, handoffPatience)
		p.await(patient, func(b *placer.Book) bool { return !b.Owes() })
		cancel()
	}
	response, err := p.next.intercept(ctx, c)
	read, ok := response.(*heddlev1.ReadEventsResponse)
	if !ok {
		return response, err
	}
	p.update(func(*placer.Book) {
		if !follows(p.heir, c) {
			return
		}
		p.heir.Passed(c.request.(*heddlev1.ReadEventsRequest).Acknowledged, read.Events)
		if slices.ContainsFunc(read.Events, func(event *heddlev1.MasterEvent) bool { return event.GetTookOver() != nil }) {
			p.streams.end()
			p.book, p.heir = p.heir, nil
			p.streams = newStreams(p)
			p.beginTerm()
			p.changed()
		}
	})
	return read, nil
}

func (p *place) readEvents(ctx context.Context, t *term, c *call, request *heddlev1.ReadEventsRequest) (proto.Message, error) {
	var merging, known bool
	p.look(func(b *placer.Book) { merging, known = b.Merging(), b.Knows(request.Acknowledged) })
	if !merging || !known {
		if response, err := p.readDirect(ctx, t, c, request, merging); response != nil || err != nil {
			return response, err
		}
	}
	var err error
	if p.during(t, func(b *placer.Book) { err = b.Acknowledge(request.Acknowledged) }); err != nil {
		return nil, err
	}
	response := &heddlev1.ReadEventsResponse{}
	patient, cancel := context.WithTimeout(ctx, min(request.Wait.AsDuration(), maxWait))
	defer cancel()
	var current bool
	p.await(patient, func(b *placer.Book) bool {
		current, response.Events = follows(b, c), b.Events()
		return !current || len(response.Events) > 0
	})
	if !current {
		// The manager says why the session is over.
		return p.next.intercept(ctx, withRequest(c, &heddlev1.ReadEventsRequest{Session: request.Session}))
	} else if len(response.Events) == 0 {
		return response, nil
	}
	return answer(response, p.commit())
}

// readDirect passes a read to the manager, and returns nothing if the book is to answer after all.
// Once it is merging, the manager is only asked to vouch for a number that a restart has lost.
func (p *place) readDirect(ctx context.Context, t *term, c *call, request *heddlev1.ReadEventsRequest, merging bool) (proto.Message, error) {
	reading, cancel := context.WithCancel(ctx)
	defer cancel()
	if merging {
		c = withRequest(c, &heddlev1.ReadEventsRequest{Session: request.Session, Acknowledged: request.Acknowledged})
	} else {
		defer context.AfterFunc(t.direct, cancel)()
	}
	response, err := p.next.intercept(reading, c)
	interrupted := err != nil && reading.Err() != nil && ctx.Err() == nil
	if p.life.Err() != nil {
		return nil, connect.NewError(connect.CodeUnavailable, errors.New("the proxy is closing; try again"))
	}
	if err != nil && !interrupted {
		return nil, err
	}
	var current bool
	p.update(func(b *placer.Book) {
		if current, merging = follows(b, c), b.Merging(); current && err == nil {
			b.Passed(request.Acknowledged, response.(*heddlev1.ReadEventsResponse).Events)
		}
	})
	switch {
	case interrupted && !current:
		return p.next.intercept(ctx, withRequest(c, &heddlev1.ReadEventsRequest{Session: request.Session}))
	case interrupted:
		// The acknowledgement may not have arrived, so the call begins again.
		return p.intercept(ctx, c)
	case merging && current:
		return nil, nil
	}
	return response, nil
}

func withRequest(c *call, request proto.Message) *call {
	return &call{procedure: c.procedure, caller: c.caller, request: request, header: c.header}
}

func (p *place) setAsks(ctx context.Context, t *term, c *call, request *heddlev1.SetAsksRequest) error {
	if err := acquire(ctx, p.asking); err != nil {
		return err
	}
	defer func() { <-p.asking }()
	var mayPlace bool
	if p.look(func(b *placer.Book) { mayPlace = b.MayPlace(request.Asks) }); mayPlace {
		patient, cancel := context.WithTimeout(ctx, grantPatience)
		_ = sleep.Until(patient, t.granted) && sleep.Until(patient, t.listed)
		cancel()
	}
	for {
		var plan placer.Plan
		var err error
		if p.look(func(b *placer.Book) { plan, err = b.PlanAsks(time.Now(), request) }); err != nil {
			return err
		}
		if len(plan.Forward)+len(plan.Take) == 0 && len(plan.Local) > 0 {
			return p.act(t, func(b *placer.Book) error { b.Place(plan.Local, request.Sequence); return nil })
		}
		if err := p.tell(ctx, t, func(ctx context.Context, t *term) error { return p.carryOut(ctx, t, c, plan) }); !errors.Is(err, errNotTaken) {
			return err
		}
	}
}

var errNotTaken = errors.New("the manager keeps the asks")

// carryOut follows a plan that needs the manager. The caller holds telling.
func (p *place) carryOut(ctx context.Context, t *term, c *call, plan placer.Plan) (err error) {
	request := c.request.(*heddlev1.SetAsksRequest)
	if len(plan.Take) > 0 {
		if err = p.showAsks(ctx, t, plan.Take); err == nil {
			err = p.fetch(ctx, t, 0)
		} else if !inDoubt(err) {
			p.update(func(b *placer.Book) { b.Refused() })
			return errNotTaken
		}
	}
	if err == nil && (len(plan.Forward) > 0 || len(plan.Local) == 0) {
		_, err = p.next.intercept(ctx, withRequest(c, &heddlev1.SetAsksRequest{Session: request.Session, Asks: plan.Forward, Sequence: request.Sequence}))
	}
	if err != nil {
		p.during(t, func(b *placer.Book) { b.Retell(plan.Take) })
		return err
	}
	return p.act(t, func(b *placer.Book) error {
		b.Forwarded(plan.Forward, request.Sequence)
		b.Place(plan.Local, request.Sequence)
		return nil
	})
}

func (p *place) launch(ctx context.Context, t *term, c *call, request *heddlev1.LaunchTaskRequest) (proto.Message, error) {
	response, digest := &heddlev1.LaunchTaskResponse{}, auth.DigestOfName(request.Name)
	start := func(b *placer.Book) (err error) {
		if response.Task, err = b.Launch(time.Now(), request); err == nil {
			p.names[digest] = struct{}{}
		}
		return err
	}
	var placed, claimed bool
	var err error = connect.NewError(connect.CodeUnavailable, errTermOver)
	p.during(t, func(b *placer.Book) {
		_, used := p.names[digest]
		switch placed, err = b.Merging() && b.Placed(request.Allocation), nil; {
		case b.Merging() && p.claims[request.Name] > 0:
			err = connect.NewError(connect.CodeUnavailable, fmt.Errorf("another launch of %.80q is in progress; try again", request.Name))
		case b.Task(request.Name) != nil, placed && !used:
			err = start(b)
		default:
			claimed, p.names[digest] = true, struct{}{}
			p.claims[request.Name]++
		}
	})
	if err != nil {
		return nil, err
	} else if !claimed {
		return answer(response, p.commit())
	}
	defer p.look(func(*placer.Book) {
		if p.claims[request.Name]--; p.claims[request.Name] == 0 {
			delete(p.claims, request.Name)
		}
	})
	if !placed {
		return p.next.intercept(ctx, c)
	} else if err := jobspec.CheckLaunch(proto.CloneOf(request)); err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	// The name may only have been in a launch that was refused.
	if response.Task, err = p.lookUp(ctx, t, request.Name); response.Task == nil && err == nil {
		err = p.act(t, start)
	}
	return answer(response, err)
}

// release forwards the manager's part first, since only that can be refused.
func (p *place) release(ctx context.Context, t *term, c *call, request *heddlev1.ReleaseAllocationsRequest) error {
	var placed, rest []string
	if p.look(func(b *placer.Book) { placed, rest = b.Split(request.Ids) }); len(rest) > 0 {
		if _, err := p.next.intercept(ctx, withRequest(c, &heddlev1.ReleaseAllocationsRequest{Session: request.Session, Ids: rest})); err != nil {
			return err
		}
	}
	return p.act(t, func(b *placer.Book) error { b.Release(placed); return nil })
}
