package core

import (
	"cmp"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/record"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// The store is kept well below etcd's quota, whose alarm would also stop the
// recording of exits. A job counts for what it may write until it ends, and then for what it wrote.
const (
	maxActiveJobs  = 500_000
	maxHistoryJobs = 100_000
	// largestStore is the quota beyond which the bounds do not grow.
	largestStore = 8 << 30
	jobWeight    = 512
	taskWeight   = 128
	// A short text can stand for many spans, which an ended job still holds in memory.
	spanWeight = 32
)

func (c Config) storeBytes() int64 { return min(cmp.Or(c.StoreBytes, largestStore), largestStore) }

func (c Config) maxActiveBytes() int64 { return c.storeBytes() / 8 * 3 }

// recordsFull reports whether unfinished jobs may add nothing more that a caller can do without.
func (c *Core) recordsFull() bool { return c.activeBytes > c.config.maxActiveBytes() }

func errRecordsFull() error {
	return refuse(connect.CodeResourceExhausted, "the records of unfinished jobs are at their limit; wait for some to end")
}

// environment is stored once for all the revisions that have it.
type environment struct {
	*recordv1.Environment
	users, bytes int
}

func newEnvironment(r *recordv1.Environment) *environment {
	return &environment{Environment: r, bytes: proto.Size(r)}
}

func weigh(plan *jobspec.Plan, specBytes int) int64 {
	weight := jobWeight + specBytes + weighGroups(plan) + weighTasks(plan)
	for _, variable := range plan.Env {
		weight += len(variable)
	}
	return int64(weight)
}

func weighTasks(plan *jobspec.Plan) int {
	if plan.Life.Kind == job.Service {
		return job.KeptAttempts * taskWeight * plan.Life.Ranks.Len()
	}
	return taskWeight * plan.Life.Ranks.Len()
}

// weighGroups counts the groups after the first, which take far more room in memory than in a record.
func weighGroups(plan *jobspec.Plan) int {
	const groupWeight = 512
	return groupWeight * (len(plan.Parts) - 1)
}

func (c *Core) checkRoom(plan *jobspec.Plan) error {
	if c.active.Len() >= maxActiveJobs {
		return refuse(connect.CodeResourceExhausted, "the cluster has its limit of %d unfinished jobs; wait for some to end, or use arrays", maxActiveJobs)
	}
	weight := weigh(plan, proto.Size(plan.Spec))
	if c.activeBytes+weight > c.config.maxActiveBytes() {
		return refuse(connect.CodeResourceExhausted, "the records of unfinished jobs take %s, this job's would take %s, and the limit is %s; wait for some to end",
			resource.Format(resource.Mem, c.activeBytes), resource.Format(resource.Mem, weight), resource.Format(resource.Mem, c.config.maxActiveBytes()))
	}
	// The newest of the ended jobs are kept beyond their bound, on what the unfinished ones leave.
	if c.activeBytes+c.history.bytes+weight > c.config.maxActiveBytes()+c.history.maxBytes {
		return refuse(connect.CodeResourceExhausted, "jobs end faster than the store's quota of %s lets them be kept for a minute; try again then, use arrays, or raise the quota",
			resource.Format(resource.Mem, c.config.storeBytes()))
	}
	return nil
}

// weighEnded returns what an ended job keeps, apart from its environments, which it may share.
func weighEnded(e *entry) int64 {
	weight := jobWeight + proto.Size(e.record())
	for _, kept := range e.revisions {
		rev := kept.open()
		weight += rev.weight() + spanWeight*rev.Life.Ranks.Spans()
	}
	for a := range e.Attempts() {
		weight += proto.Size(e.launched(a.Index))
		weight += taskWeight + len(a.Exit.Message) + deviceBytes*len(a.Devices)
	}
	for _, g := range e.guests.all().ended {
		weight += weighGuest(g)
	}
	return int64(weight)
}

// expire deletes the ended jobs that are past the retention or the bounds, and reports whether more are due.
func (c *Core) expire(now time.Time) (more bool) {
	for {
		e, due := c.history.next(c.config.Retention)
		if e == nil || now.Before(due) {
			return false
		}
		if c.Full() {
			return true
		}
		// One transaction cannot both write a key and delete it.
		if c.open.topics[Topic{Job: e.name}] {
			c.seal()
		}
		c.reserve(1+len(e.revisions), stepBytes)
		c.history.remove(e)
		c.jobs.Delete(e.id)
		if delete(c.byKey, submissionKey{e.user, e.key}); e.origin != nil {
			delete(c.byKey, standInKey(e.origin))
		}
		c.touch(ref{kind: inertRecord, name: record.JobPrefix(e.id)})
		for _, rev := range e.revisions {
			c.dropEnvironment(rev.env)
		}
	}
}
