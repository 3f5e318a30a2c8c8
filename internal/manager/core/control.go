package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// administers reports whether the caller is an admin of the cluster, or of the job's queue.
func (c *Core) administers(caller *User, e *entry) bool {
	q := c.queues.Queue(e.plan().Spec.Queue)
	return caller.Admin || q != nil && q.MayAdminister(caller.Name)
}

// managedJob finds a job for something that its user, or an admin of its queue, may do.
func (c *Core) managedJob(caller *User, id, deed string) (*entry, error) {
	if e, err := c.findJob(id); err == nil && c.administers(caller, e) {
		return e, nil
	}
	return c.ownJob(caller, id, deed)
}

func (c *Core) unfinishedJob(caller *User, id, deed string) (*entry, error) {
	e, err := c.managedJob(caller, id, deed)
	switch {
	case err != nil:
		return nil, err
	case e.Ended():
		return nil, refuse(connect.CodeFailedPrecondition, "job %s has ended as %s, so it is too late to %s", e.name, e.Outcome, deed)
	case e.Ending():
		return nil, refuse(connect.CodeFailedPrecondition, "job %s is being stopped, so it is too late to %s", e.name, deed)
	}
	return e, nil
}

// Cancel starts to stop a job.
func (c *Core) Cancel(now time.Time, caller *User, id string) (*heddlev1.Job, error) {
	e, err := c.managedJob(caller, id, "cancel it")
	if err != nil && caller.Admin && c.unknown[id] > 0 {
		return c.cancelLost(id), nil
	} else if err != nil {
		return nil, err
	}
	c.cancelUnknown(e.name)
	c.dismiss(now, e, "cancelled by "+caller.Name)
	return c.jobView(caller, e), nil
}

// dismiss cancels a job, as a step, unless it is already ending.
func (c *Core) dismiss(now time.Time, e *entry, why string) {
	if !e.Ending() {
		c.step()
		stop := e.Cancel(now, job.ByCancel, why)
		c.changed(now, e)
		c.stop(e, stop)
	}
}

// Hold keeps a job from starting any more tasks. An admin's hold replaces the user's own.
func (c *Core) Hold(now time.Time, caller *User, id string) (*heddlev1.Job, error) {
	e, err := c.unfinishedJob(caller, id, "hold it")
	if err != nil {
		return nil, err
	}
	if holder, restored := e.holder(), e.restored(); holder == "" || holder == e.user && caller.Name != e.user {
		c.step()
		if e.Hold(now, caller.Name); restored {
			e.HeldBy = restoredAnd(caller.Name)
		}
		c.changed(now, e)
	}
	return c.jobView(caller, e), nil
}

// Release ends a hold. Only an admin can end an admin's.
func (c *Core) Release(now time.Time, caller *User, id string) (*heddlev1.Job, error) {
	e, err := c.managedJob(caller, id, "release it")
	if err != nil {
		return nil, err
	}
	return c.releaseTo(now, caller, e, "")
}

// releaseTo leaves a job held by holder, or by nobody.
func (c *Core) releaseTo(now time.Time, caller *User, e *entry, holder string) (*heddlev1.Job, error) {
	switch {
	case e.HeldBy == "" || e.Ended():
	case e.HeldBy != caller.Name && !c.administers(caller, e):
		return nil, refuse(connect.CodePermissionDenied, "job %s was put on hold by %s, so only an admin may release it", e.name, e.HeldBy)
	case e.restored() && c.unknown[e.name] > 0:
		return nil, refuse(connect.CodeFailedPrecondition, "job %s has %d tasks that began after the backup and still run, so they would run twice at once; wait for them, or cancel the job", e.name, c.unknown[e.name])
	case e.restored() && c.liveness.silent.Len() > 0:
		name, _, _ := c.liveness.silent.Min()
		return nil, refuse(connect.CodeFailedPrecondition, "node %s, among %d, has not said what it runs since the restore; wait until it is back or lost, or remove it", name, c.liveness.silent.Len())
	default:
		c.step()
		if e.Release(now, caller.Name); holder != "" {
			e.Hold(now, holder)
		}
		c.settleSoon(e)
		c.changed(now, e)
	}
	return c.jobView(caller, e), nil
}

// Update gives a job its next revision, unless that would change nothing.
func (c *Core) Update(now time.Time, caller *User, request *heddlev1.UpdateJobRequest) (*heddlev1.Job, error) {
	e, err := c.unfinishedJob(caller, request.Id, "update it")
	if err != nil {
		return nil, err
	}
	old := e.plan()
	plan, err := old.Revise(func(spec *heddlev1.JobSpec) {
		if request.Time != nil {
			spec.Time = request.Time
		}
		if request.Priority != nil {
			spec.Priority = *request.Priority
		}
	})
	if err != nil {
		return nil, invalid(err)
	}
	if proto.Equal(plan.Spec, old.Spec) {
		return c.jobView(caller, e), nil
	}
	limit, what := plan.Spec.Time.AsDuration(), "no time limit"
	if err := cmp.Or(c.checkRevisions(e), c.checkUpdate(caller, e, limit)); err != nil {
		return nil, err
	}
	if limit > 0 {
		what = "time limit " + resource.FormatDuration(limit)
	}
	if limit != old.Spec.Time.AsDuration() {
		// It may have been placed by backfill, on the strength of the old limit.
		c.requeue(now, e)
	}
	c.reserveRevision(plan, old.env)
	c.revise(now, e, plan, old.env, e.Version, "updated", fmt.Sprintf("by %s, to priority %d and %s", caller.Name, plan.Spec.Priority, what))
	for _, number := range slices.Sorted(maps.Keys(e.allocations)) {
		if held := e.allocations[number]; held.ask == nil && held.Limit != limit {
			c.sched.SetLimit(held.Allocation, limit)
			for _, a := range held.attempts {
				c.amend(running{held, a})
			}
		}
	}
	return c.jobView(caller, e), nil
}

func (c *Core) checkUpdate(caller *User, e *entry, limit time.Duration) error {
	spec := e.plan().Spec
	switch before := spec.Time.AsDuration(); {
	case limit == before || c.administers(caller, e) || before == 0 || limit > 0 && limit < before:
		return nil
	case len(e.allocations) > 0:
		// It may have started by backfill, on the strength of its limit.
		return refuse(connect.CodePermissionDenied, "job %s is running, so only an admin of queue %s may raise its time limit", e.name, spec.Queue)
	case c.queues.Queue(spec.Queue) == nil:
		// Its max_time left the file with it.
		return refuse(connect.CodePermissionDenied, "queue %s was removed and drains, so only an admin of the cluster may raise the time limit of job %s; ask one, or submit it to another queue",
			spec.Queue, e.name)
	}
	return checkTime(c.queues.Queue(spec.Queue), limit)
}
