package core

import (
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
	"github.com/heddle-scheduler/heddle/internal/trace"
)

// entry is a job with all that the manager keeps beside its life: its owner,
// its specifications, and what it holds and wants of the scheduler.
type entry struct {
	*job.Job
	id            uint64
	name          string // the id as users see it
	user, account string
	key           string
	requestDigest []byte
	traceContext  string // of the submission
	doubted       map[*job.Attempt]bool
	revisions     []*keptRevision

	master         *master          // nil for the other kinds
	origin         *recordv1.Origin // nil unless it is a stand-in
	usage          *usage
	app            *sched.App
	asks           []*sched.Ask
	allocations    map[int64]*allocation
	lastAllocation int64
	amounts        *amounts  // nil until it is needed
	due            time.Time // its place among the deadlines
	dependents     []*entry
	outputs        []output
	lastOutput     int

	shared *shared
	guests *guests // nil until it has had one
	// listings spares the making of a name's entries for each of its watchers.
	listings map[string]*heddlev1.DiscoverResponse

	pace *pace // for a service or a master's job

	// For a gang.
	layout      *layout
	preparation *preparation
	wantedSince time.Time

	// For sizeBound.
	attemptBytes, allocationBytes, longestMessage int
	// weight is what the job counts for in the store.
	weight int64

	// The small fields stand together, so that they need no padding.
	lastGuest  int32
	span       trace.Context
	unsampled  bool
	watched    bool // among the waits
	hasPorts   bool
	nudged     bool
	vacating   bool // its idle allocations have been, or are about to be, taken back
	backingOff bool
}

// amounts is what a job's allocations hold, the revocable part of that, and what its nodes say that its tasks use.
type amounts struct{ held, revocable, used resource.Vector }

func (e *entry) totals() *amounts {
	if e.amounts == nil {
		e.amounts = &amounts{}
	}
	return e.amounts
}

// output is an attempt that has some, numbered in the order in which that became known.
type output struct {
	*job.Attempt
	number int
}

func (e *entry) addOutput(a *job.Attempt) {
	e.lastOutput++
	e.outputs = append(e.outputs, output{a, e.lastOutput})
}

// noteSize keeps sizeBound true for allocations of that size, under an ask of that name.
func (e *entry) noteSize(size resource.Vector, ask string) {
	devices := deviceBytes * int(min(size.GPU/resource.Unit+1, sched.MaxDevices))
	e.attemptBytes = max(e.attemptBytes, attemptOverhead+devices)
	e.allocationBytes = max(e.allocationBytes, attemptOverhead+devices+len(ask)+proto.Size(resourcesOf(size)))
}

// noteAttempt keeps sizeBound true after an attempt has changed.
func (e *entry) noteAttempt(a *job.Attempt) {
	e.longestMessage = max(e.longestMessage, len(a.Exit.Message)+portBytes*len(a.Ports))
	e.hasPorts = e.hasPorts || len(a.Ports) > 0
}

func appSpec(user, account string, spec *heddlev1.JobSpec) sched.AppSpec {
	return sched.AppSpec{
		Account: account, User: user, Queue: spec.Queue, Priority: int(spec.Priority),
		Class: classOf(spec), Promote: spec.Promote, Gang: job.Kind(spec.Kind) == job.Gang, Fragile: spec.NoRequeue || job.Kind(spec.Kind) == job.Master,
		Lasting: job.Kind(spec.Kind) == job.Service || job.Kind(spec.Kind) == job.Master,
	}
}

// index makes a job known, whether it is new or was loaded.
func (c *Core) index(e *entry) {
	e.name = strconv.FormatUint(e.id, 10)
	e.Era = c.era()
	c.setSpan(e)
	c.jobs.Set(e.id, e)
	if e.key != "" {
		c.byKey[submissionKey{e.user, e.key}] = e
	}
	if e.origin != nil {
		c.indexStandIn(e)
	}
	if e.Kind == job.Master && e.master == nil {
		e.master = newMaster(&recordv1.Master{})
	}
	if e.Ended() {
		c.history.add(e)
		return
	}
	if e.Lasting() {
		e.pace = &pace{}
	}
	if c.active.Set(e.id, e); e.restored() {
		e.doubted = map[*job.Attempt]bool{}
	}
	e.weight = weigh(e.plan().Plan, len(e.plan().encoded))
	c.activeBytes += e.weight
	for _, older := range e.revisions[:len(e.revisions)-1] {
		c.addWeight(e, older.open().weight())
	}
	app := appSpec(e.user, e.account, e.plan().Spec)
	app.ID = e.name
	e.app, e.usage = c.sched.AddApp(app), c.usageOf(app.Queue, e.user)
	e.usage.jobs++
	e.app.Data = e
	for i, spec := range e.askSpecs() {
		ask := c.sched.AddAsk(e.app, spec)
		ask.Data, e.asks = i, append(e.asks, ask)
	}
	if e.master != nil {
		c.addMaster(e)
	}
}

// changed follows every change to a job's life, within the same step.
func (c *Core) changed(now time.Time, e *entry) {
	if e.Lasting() && len(e.allocations)+len(e.master.status().GetStandIns()) == 0 {
		e.Vacated(now)
	}
	if e.Lasting() && (e.Rollout.Active() || e.Ending() && !e.vacating) {
		e.vacating = e.Ending()
		c.nudge(e)
	}
	c.syncAsks(now, e)
	c.waits.watch(now, e)
	c.publish(e)
}

// attemptChanged is changed for an event of one attempt, at a cost that does not grow with an array's groups.
// Only a cap lets one group's attempts bear on what another wants.
func (c *Core) attemptChanged(now time.Time, e *entry, a *job.Attempt) {
	if e.Kind != job.Array || e.Cap > 0 || e.Ended() {
		c.changed(now, e)
		return
	}
	group, _ := e.GroupOf(a.Index)
	c.sched.SetWanted(now, e.asks[group], e.Wanted(group))
	c.waits.watch(now, e)
	c.publish(e)
}

// publish has a changed job written and announced, and retires it if it has ended.
func (c *Core) publish(e *entry) {
	c.touch(ref{kind: jobRecord, job: e})
	c.announce(Topic{Job: e.name})
	if e.Ended() && !e.retired() {
		c.active.Delete(e.id)
		c.totals.JobsEnded[string(e.Outcome)]++
		c.traceJob(e)
		c.setJobDue(e, time.Time{})
		c.setRolloutDue(e, time.Time{})
		if e.master != nil {
			c.removeMaster(e)
		}
		c.sched.RemoveApp(e.app)
		e.usage.jobs--
		c.activeBytes -= e.weight
		e.app, e.asks, e.allocations, e.amounts, e.layout, e.plan().launches = nil, nil, nil, nil, nil, nil
		c.history.add(e)
		c.ended = append(c.ended, e)
	}
}

func (e *entry) retired() bool { return e.app == nil }

func (c *Core) syncAsks(since time.Time, e *entry) {
	switch {
	case e.master != nil:
		c.syncMaster(since, e)
	case e.Kind == job.Service:
		c.syncService(since, e)
	case e.Kind == job.Gang && !e.retired():
		c.syncGang(since, e)
	default:
		for i, ask := range e.asks {
			c.sched.SetWanted(since, ask, e.Wanted(i))
		}
	}
}

func (c *Core) touchAttempt(e *entry, a *job.Attempt) {
	e.noteAttempt(a)
	c.relist(e, a)
	c.touch(ref{kind: attemptsRecord, job: e, number: a.Number, chunk: a.Index / job.ChunkSize})
}

func (c *Core) findJob(id string) (*entry, error) {
	number, err := strconv.ParseUint(c.local(id), 10, 64)
	if e, ok := c.jobs.Get(number); ok && err == nil {
		return e, nil
	}
	if err := c.skipped(number); err != nil {
		return nil, err
	}
	if err == nil && number > 0 && number <= c.lastJob {
		return nil, refuse(connect.CodeNotFound, "job %s has expired, with its logs: ended jobs are kept for %s, or less for the user who holds the most once the history reaches its bounds",
			id, resource.FormatDuration(c.config.Retention))
	}
	if cluster, _, ok := strings.Cut(id, "/"); ok && c.peerNamed(cluster) != nil {
		return nil, refuse(connect.CodeNotFound, "job %.80s is in cluster %s, and this is %s; reach it there, or through a router", id, cluster, c.cluster.Name)
	}
	return nil, refuse(connect.CodeNotFound, "there is no job %.40q; `heddle jobs --finished` lists yours", id)
}

// ownJob finds a job for something that only its user or an admin may do.
func (c *Core) ownJob(caller *User, id, deed string) (*entry, error) {
	e, err := c.findJob(id)
	if err == nil && !e.ownedBy(caller) {
		return nil, refuse(connect.CodePermissionDenied, "job %s belongs to %s, and only they or an admin may %s", e.name, e.user, deed)
	}
	return e, err
}

func (e *entry) ownedBy(caller *User) bool { return caller.Admin || caller.Name == e.user }
