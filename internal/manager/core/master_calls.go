package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
)

// Register starts a master's session, and returns all that its job holds.
func (c *Core) Register(now time.Time, h Holder, request *heddlev1.RegisterRequest) (*heddlev1.RegisterResponse, error) {
	e, a, err := c.jobOf(now, h, request.Job)
	if err != nil {
		return nil, err
	} else if e.Ending() {
		return nil, errEnding(e)
	}
	m := e.master
	snapshot := &heddlev1.RegisterResponse{Session: &heddlev1.MasterSession{Job: e.name, Number: max(m.Session, m.Follower, m.SessionFloor) + 1}, Asks: m.askViews()}
	if a != nil {
		snapshot.Standby, snapshot.Version = a.Standby, e.versionOf(a)
	}
	c.step()
	if m.Follower > m.Session && !snapshot.Standby {
		// The events that it is spared would be lost to the standby.
		e.TurnBack(now, "the old master registered again")
	}
	c.forgetFollower(e)
	c.takeAsksBack(e)
	var spared func(*heddlev1.MasterEvent) bool
	if snapshot.Standby {
		m.Follower, m.Followed, snapshot.Acknowledged = snapshot.Session.Number, m.LastEvent, m.LastEvent
	} else {
		m.Session, m.Sequence, snapshot.Acknowledged = snapshot.Session.Number, 0, m.Acknowledged
		// The snapshot says all that the others did.
		spared = func(event *heddlev1.MasterEvent) bool {
			return event.GetTaskEnded() == nil && event.GetAllocationEnded() == nil
		}
	}
	e.Register(now, int(snapshot.Session.Number))
	c.changed(now, e)
	c.dropEvents(e, spared)
	c.syncMaster(now, e)
	for _, number := range slices.Sorted(maps.Keys(e.allocations)) {
		held := e.allocations[number]
		if held.ask == nil {
			continue
		}
		if held.ending != causeReleased {
			snapshot.Allocations = append(snapshot.Allocations, held.view())
		}
		for _, a := range held.attempts {
			snapshot.Tasks = append(snapshot.Tasks, e.taskForMaster(e.launched(a.Index)))
		}
	}
	for _, s := range m.standIns() {
		for _, r := range s.all() {
			if !r.Released {
				snapshot.Allocations = append(snapshot.Allocations, r.Allocation)
			}
			if r.task != nil {
				snapshot.Tasks = append(snapshot.Tasks, e.taskForMaster(r.task))
			}
		}
	}
	return snapshot, nil
}

// granted returns the grant with an id, or nil if it has ended or is at a peer. It refuses an id that the job never had.
func (e *entry) granted(id string) (*allocation, error) {
	number, ours := e.allocationNumber(id)
	if held := e.master.placed.byID[id]; held != nil || e.master.isRemote(id) || e.master.RankBlocks > 0 && jobspec.IsPlacedID(e.name, id) {
		return held, nil
	}
	held := e.allocations[number]
	if !ours || number < 1 || number > e.lastAllocation || held != nil && (held.ask == nil || held.placed != nil) {
		return nil, refuse(connect.CodeNotFound, "job %s was never granted the allocation %.40q", e.name, id)
	}
	return held, nil
}

// usable is granted for one that must still be the master's to use.
func (e *entry) usable(id string) (*allocation, error) {
	held, err := e.granted(id)
	switch {
	case err != nil:
		return nil, err
	case e.master.remote(id) != nil:
		return nil, errElsewhere(e.master.remote(id))
	case held == nil:
		return nil, refuse(connect.CodeFailedPrecondition, "the allocation %s has ended; its event says why", id)
	case held.ending != "":
		return nil, refuse(connect.CodeFailedPrecondition, "the allocation %s is ending, as %s", id, held.ending)
	case held.placed != nil:
		return nil, errPlaced(id)
	}
	return held, nil
}

// ReleaseAllocations gives grants back, once what runs in them has stopped.
func (c *Core) ReleaseAllocations(now time.Time, h Holder, request *heddlev1.ReleaseAllocationsRequest) (*heddlev1.ReleaseAllocationsResponse, error) {
	e, err := c.directedBy(now, h, request.Session)
	if err != nil {
		return nil, err
	}
	for _, id := range request.Ids {
		if _, err := e.granted(id); err != nil {
			return nil, err
		}
	}
	for _, id := range request.Ids {
		if r := e.master.remote(id); r != nil {
			c.releaseRemote(now, r)
		} else if held, _ := e.granted(id); held != nil {
			c.giveBack(now, held)
		}
	}
	return &heddlev1.ReleaseAllocationsResponse{}, nil
}

func (c *Core) giveBack(now time.Time, held *allocation) {
	switch {
	case held.ending == causeReleased:
	case len(held.attempts) == 0:
		c.takeBack(now, held, causeReleased)
	default:
		c.step()
		c.schedule(held, causeReleased, now)
		c.changed(now, held.job)
	}
}

// ResizeAllocation changes a grant's CPU and memory where it is.
func (c *Core) ResizeAllocation(now time.Time, h Holder, request *heddlev1.ResizeAllocationRequest) (*heddlev1.ResizeAllocationResponse, error) {
	e, err := c.directedBy(now, h, request.Session)
	if err != nil {
		return nil, err
	}
	held, err := e.usable(request.Id)
	if err != nil {
		return nil, err
	}
	size, err := resized(held.Size, request.Resources)
	if err != nil {
		return nil, err
	}
	for _, a := range held.attempts {
		if task := e.launched(a.Index); task.Upgrade != "" {
			return nil, errUpgrading(task)
		}
	}
	c.step()
	if why := c.resizeRunning(now, held, size); why != "" {
		return nil, refuse(connect.CodeFailedPrecondition, "the allocation %s cannot grow now: %s", held.id(), why)
	}
	c.changed(now, e)
	return &heddlev1.ResizeAllocationResponse{Allocation: held.view()}, nil
}

// ReportProgress sets what users see of a master's job.
func (c *Core) ReportProgress(now time.Time, h Holder, request *heddlev1.ReportProgressRequest) (*heddlev1.ReportProgressResponse, error) {
	e, err := c.directedBy(now, h, request.Session)
	if err := cmp.Or(err, checkMessage(request.Message)); err != nil {
		return nil, err
	}
	if inRange := request.Fraction >= 0 && request.Fraction <= 1; !inRange {
		return nil, refuse(connect.CodeInvalidArgument, "the fraction is %v; it must be from 0 to 1", request.Fraction)
	}
	c.step()
	e.master.Progress, e.master.ProgressMessage = request.Fraction, request.Message
	c.changed(now, e)
	return &heddlev1.ReportProgressResponse{}, nil
}

func checkMessage(message string) error {
	if len(message) > jobspec.MaxProgress {
		return refuse(connect.CodeInvalidArgument, "the message has %d bytes, and the limit is %d", len(message), jobspec.MaxProgress)
	}
	return nil
}

// Finish gives a master's job its outcome. A repeat of it succeeds.
func (c *Core) Finish(now time.Time, h Holder, request *heddlev1.FinishRequest) (*heddlev1.FinishResponse, error) {
	e, a, err := c.sessionOf(now, h, request.Session)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(e.checkControl(a), checkMessage(request.Message)); err != nil {
		return nil, err
	}
	var verdict job.Failure
	switch code := int(request.ExitCode); {
	case code < 0 || code > 255:
		return nil, refuse(connect.CodeInvalidArgument, "the exit code is %d; it must be from 0 to 255", code)
	case code > 0:
		verdict = job.Verdict(code, request.Message)
	}
	if e.Ending() && (!e.Closing || e.Failure != verdict) {
		return nil, errEnding(e)
	}
	if !e.Ending() && request.Message != "" {
		c.step()
		e.master.ProgressMessage = request.Message
		c.touch(ref{kind: jobRecord, job: e})
	}
	c.close(now, e, verdict)
	return &heddlev1.FinishResponse{}, nil
}

func askError(ask *heddlev1.Ask, code connect.Code, err error) error {
	return connect.NewError(code, fmt.Errorf("the ask %.80q: %w", ask.GetName(), err))
}
