package core

import (
	"errors"
	"fmt"
	"iter"
	"time"

	"connectrpc.com/connect"
	"github.com/tidwall/btree"

	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

// placementBudget is how many allocations one Advance makes before requests get their turn.
const placementBudget = 512

// Config is a manager's settings.
type Config struct {
	// Ahead, if set, may make the steps of a load on another core while the earlier ones run.
	Ahead func(iter.Seq[func() error]) iter.Seq[func() error]
	// NodeTimeout is how long a node may be silent before its attempts count as lost.
	NodeTimeout time.Duration
	// Retention is how long a job is kept after its end.
	Retention time.Duration
	// TokenLife is how long a task's token is good for.
	TokenLife time.Duration
	// A proxy's grant is good for GrantLife, and for GrantLimit allocations on each node.
	GrantLife  time.Duration
	GrantLimit int
	// StoreBytes is the store's quota, of which unfinished jobs may take three eighths and ended ones one. The default is 8 GiB.
	StoreBytes int64
	// Facts has each Batch say what spans can be made of it. Sample, if set, says whether a job that begins a trace is sampled.
	Facts  bool
	Sample func(traceID [16]byte) bool
}

// Core is a cluster's whole state. One goroutine uses it at a time.
type Core struct {
	config  Config
	cluster *recordv1.Cluster
	lastJob uint64
	sched   *sched.Scheduler
	// now is the latest time that the core was told. Reads work out their reasons as of it.
	now time.Time

	queues       *queuefile.File
	queuesRecord *recordv1.Queues
	usage        btree.Map[string, *usage] // by the record's key

	users   btree.Map[string, *User]
	byToken map[string]*User

	nodes       btree.Map[string, *node]
	liveness    liveness
	lastSession SessionID
	lastIssued  int64     // the time of the latest join token
	nextDrain   time.Time // the earliest deadline of a drain that has not been acted on

	jobs, active btree.Map[uint64, *entry]
	byKey        map[submissionKey]*entry
	alike        alike
	shelf        *shelf
	environments map[string]*environment
	ended        []*entry // whose dependents have not been told
	history      history
	activeBytes  int64

	deadlines       deadlines
	preparing       map[uint64]*entry      // by the preparation's id
	prefetching     map[uint64]*allocation // likewise
	lastPreparation uint64
	nudged          []*entry

	// After a restore: how many unknown tasks each job has, and the jobs whose doubted attempts may be due to end.
	unknown map[string]int
	settled []*entry

	waits  waits
	totals Totals

	federation federation
	routers    routers

	shims   shims
	masters masters
	proxies map[string][]byte // the lone ones' public keys

	open   openBatch
	sealed []Batch
	// lastBatch is the number of the newest sealed batch.
	lastBatch uint64
}

// Cluster returns the cluster's identity, or nil before Found.
func (c *Core) Cluster() *recordv1.Cluster { return c.cluster }

// Found gives a new cluster its identity.
func (c *Core) Found(cluster *recordv1.Cluster) {
	c.step()
	c.cluster = cluster
	c.touch(ref{kind: clusterRecord})
}

// SetTime tells the core the time before a read.
func (c *Core) SetTime(now time.Time) { c.now = now }

// Advance does the work that time and earlier events call for. It reports
// whether it stopped short, and should be called again as soon as the core is not Full.
func (c *Core) Advance(now time.Time) (more bool) {
	c.SetTime(now)
	c.checkSilence(now)
	c.checkDrains(now)
	c.meetDeadlines(now)
	c.meetShimDeadlines(now)
	c.settleDoubts(now)
	c.tendNudged(now)
	if c.masters.gateChanged {
		c.openGate(now)
	}
	c.followEnds(now)
	if c.expire(now) {
		more = true
	}
	for budget := placementBudget; budget > 0 && !c.Full(); {
		decision, ok := c.sched.Next(now)
		switch {
		case !ok:
			c.noteWaits(now)
			return more || c.masters.gateChanged || len(c.nudged) > 0 || len(c.ended)+len(c.settled) > 0
		case len(decision.Victims) > 0:
			c.totals.Preempted += int64(len(decision.Victims))
			c.preempt(now, decision)
		case len(decision.Promoted) > 0:
			c.totals.Promoted += int64(len(decision.Promoted))
			c.promoted(now, decision.Promoted)
		default:
			c.totals.Placed += int64(len(decision.Allocations))
			c.start(now, decision)
		}
		budget -= len(decision.Allocations) + len(decision.Victims) + len(decision.Promoted)
	}
	return true
}

// Wake returns when Advance must be called even if nothing happens, or zero.
func (c *Core) Wake() time.Time {
	_, wake := c.history.next(c.config.Retention)
	for _, due := range [...]time.Time{c.liveness.nextCheck, c.sched.Wake(), c.deadlines.next(), c.nextDrain, c.waits.next(), c.shims.victims.next(), c.shims.spared.next()} {
		wake = earliest(wake, due)
	}
	return wake
}

// earliest takes zero for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func refuse(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

func invalid(err error) error { return connect.NewError(connect.CodeInvalidArgument, err) }

// MessageOf returns the words of a refusal, without its code.
func MessageOf(err error) string {
	if refusal, ok := errors.AsType[*connect.Error](err); ok {
		return refusal.Message()
	}
	return err.Error()
}
