package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/launch"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	peerv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/record"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// standIn is what a job's home knows of the job that holds its allocations at a peer.
type standIn struct {
	*recordv1.StandIn
	job *entry
	// remotes are its allocations by id, and due those with an order that it is not known to have carried out.
	remotes, due map[string]*remote
}

// remote is an allocation at a peer. Its task is one of the job's own, with a rank, a name and
// attempts, so those stay unique and known whatever becomes of the peer. It holds nothing in the scheduler.
type remote struct {
	*recordv1.Remote
	at   *standIn
	task *recordv1.Task
	// These are not stored, so a manager that loads repeats every order.
	serial   int64
	launched bool
}

// standIn takes nil, for a job of another kind.
func (m *master) standIn(cluster string) *standIn {
	if m == nil {
		return nil
	}
	return m.spread.standIns[cluster]
}

func (m *master) standIns() []*standIn {
	return each(m.status().GetStandIns(), func(r *recordv1.StandIn) *standIn { return m.standIn(r.Cluster) })
}

func (c *Core) addStandIn(e *entry, r *recordv1.StandIn) *standIn {
	m, s := e.master, &standIn{StandIn: r, job: e, remotes: map[string]*remote{}, due: map[string]*remote{}}
	if m.spread.standIns == nil {
		m.spread.standIns = map[string]*standIn{}
	}
	m.spread.standIns[r.Cluster] = s
	c.peerNamed(r.Cluster).abroad.Set(e.id, e)
	return s
}

func (s *standIn) all() []*remote {
	return each(slices.Sorted(maps.Keys(s.remotes)), func(id string) *remote { return s.remotes[id] })
}

// isRemote reports whether an allocation's id is, or may once have been, that of one at a peer.
func (m *master) isRemote(id string) bool { return m.LastEpoch != 0 && strings.Contains(id, "/") }

// remote returns one that the master was granted, and that has not ended.
func (m *master) remote(id string) *remote {
	cluster, _, _ := strings.Cut(id, "/")
	if s := m.standIn(cluster); s != nil && s.remotes[id] != nil && s.remotes[id].Allocation.Ask != "" {
		return s.remotes[id]
	}
	return nil
}

// remoteOf returns the allocation of an attempt that runs at a peer, or nil.
func (e *entry) remoteOf(a *job.Attempt) *remote {
	if id := e.launched(a.Index).GetRemoteIn(); id != "" && !a.Ended() {
		return e.master.remote(id)
	}
	return nil
}

// addRemote counts an allocation whose record is, or is about to be, vouched for.
func (c *Core) addRemote(s *standIn, r *recordv1.Remote) *remote {
	held, e := &remote{Remote: r, at: s}, s.job
	s.remotes[r.Allocation.Id] = held
	e.attemptBytes = max(e.attemptBytes, attemptOverhead+nameBytes+deviceBytes*len(r.Allocation.Gpus))
	if a := e.master.ask(r.Allocation.Ask); a != nil {
		if a.remote == nil {
			a.remote = map[string]int32{}
		}
		a.remote[s.Cluster]++
	}
	return held
}

func (c *Core) touchRemote(r *remote) {
	c.touch(ref{kind: remoteRecord, job: r.at.job, name: r.Allocation.Id})
}

func (e *entry) remoteRecord(id string) (string, *recordv1.Record) {
	cluster, _, _ := strings.Cut(id, "/")
	if s := e.master.standIn(cluster); s != nil && s.remotes[id] != nil {
		return record.RemoteKey(e.id, id), &recordv1.Record{Record: &recordv1.Record_Remote{Remote: s.remotes[id].Remote}}
	}
	return record.RemoteKey(e.id, id), nil
}

// order has the job's proxy bring the stand-in up to date on an allocation.
func (c *Core) order(r *remote) {
	r.serial, r.at.due[r.Allocation.Id] = c.replan(r.at.job), r
}

// orders returns the oldest of those that are due.
func (s *standIn) orders() (orders []*peerv1.Order) {
	bytes := 0
	for _, r := range slices.SortedFunc(maps.Values(s.due), func(a, b *remote) int { return cmp.Compare(a.serial, b.serial) }) {
		if len(orders) == maxOrders || bytes >= maxOrderBytes {
			break
		}
		order := &peerv1.Order{Allocation: strings.TrimPrefix(r.Allocation.Id, s.Cluster+"/"), Serial: r.serial, Release: r.Released}
		if task := r.task; task != nil {
			if !r.launched {
				order.Launch, order.Rank = s.launchOf(task), task.Rank
			}
			if s.job.StopCause(s.job.attemptOf(task)) != "" {
				order.Stop = task.Name
			}
		}
		orders, bytes = append(orders, order), bytes+proto.Size(order)
	}
	return orders
}

// launchOf returns the request for a task. That of a later version than the stand-in's brings what a rollout may have changed.
func (s *standIn) launchOf(task *recordv1.Task) *heddlev1.LaunchTaskRequest {
	p := task.Program
	request := &heddlev1.LaunchTaskRequest{
		Name: task.Name, Command: p.Command, Env: p.Env, Chdir: p.Chdir, Version: p.Version, Artifacts: p.Artifacts, Ports: p.Ports, Readiness: p.Readiness,
	}
	if rev := s.job.revision(int(p.Revision)); rev.version != int(s.Version) {
		request.Env, request.Chdir, request.Artifacts = taskVariablesOf(rev), cmp.Or(p.Chdir, rev.Spec.Chdir), launch.Artifacts(rev.Spec.Artifacts, p.Artifacts)
		maps.Copy(request.Env, p.Env)
	}
	return request
}

// launchRemote is launchHere for a task that its stand-in starts once the job's proxy has told it.
func (c *Core) launchRemote(now time.Time, e *entry, request *heddlev1.LaunchTaskRequest) (*recordv1.Task, error) {
	r := e.master.remote(request.Allocation)
	switch {
	case r == nil || r.Released || r.Allocation.EndsAt != nil:
		return nil, refuse(connect.CodeFailedPrecondition, "the allocation %.200s has ended, or is ending; its event says why", request.Allocation)
	case r.task != nil:
		return nil, errOccupied(r.task, request.Allocation)
	}
	if err := c.checkRoomForTask(e); err != nil {
		return nil, err
	}
	c.step()
	size, _ := resource.FromMap(r.Allocation.Resources) // It was checked when it came.
	task := &recordv1.Task{Job: e.id, Name: request.Name, Program: e.newProgram(request, 1, size), RemoteIn: r.Allocation.Id}
	a := c.addTask(now, e, task, job.Slot{Node: r.Allocation.Node, Devices: convert[int](r.Allocation.Gpus)})
	a.Revision, r.task, r.launched = int(task.Program.Revision), task, false
	c.recordStart(e, a)
	c.order(r)
	return task, nil
}

func (c *Core) releaseRemote(now time.Time, r *remote) {
	if !r.Released {
		c.step()
		r.Released = true
		c.touchRemote(r)
		c.order(r)
		c.changed(now, r.at.job)
	}
}

// endRemoteTask ends a step.
func (c *Core) endRemoteTask(now time.Time, r *remote, exit job.Exit) {
	e, task := r.at.job, r.task
	a := e.attemptOf(task)
	e.End(now, a, exit)
	c.traceAttempt(e, a)
	c.touchAttempt(e, a)
	c.editTask(e, task, func() { task.Program, task.Upgrade = outline(task.Program), "" })
	r.task = nil
	c.emit(e, &heddlev1.MasterEvent{Event: &heddlev1.MasterEvent_TaskEnded{TaskEnded: e.taskForMaster(task)}})
	c.changed(now, e)
	c.leaveShared(e, e.memberOf(a))
}

// endRemote is part of a step, for an allocation that has no task.
func (c *Core) endRemote(now time.Time, r *remote, cause string) {
	s, e, id := r.at, r.at.job, r.Allocation.Id
	delete(s.remotes, id)
	delete(s.due, id)
	c.touchRemote(r)
	if a := e.master.ask(r.Allocation.Ask); a != nil {
		if a.remote[s.Cluster]--; a.remote[s.Cluster] == 0 {
			delete(a.remote, s.Cluster)
		}
		c.emitEnded(e, id, a.Name, cause)
		c.forgetIfSpent(now, e, a)
	}
	c.changed(now, e)
}

// giveUpStandIn ends all that a stand-in holds, one step each: as lost for the reason given, or
// with none because it has stopped with its job. Its cluster cancels it when it next hears from this one.
func (c *Core) giveUpStandIn(now time.Time, s *standIn, why string) {
	e := s.job
	if c.step(); why != "" && s.Lost == "" {
		if s.Lost = clip(why, maxMessage); s.Job != "" {
			e.Note(now, "stand_in_lost", "%s", s.Lost)
		}
		c.publish(e)
	}
	for _, r := range s.all() {
		exit := job.Exit{Cause: job.NodeLost, Code: job.NoCode, Message: s.Lost, Time: now}
		if r.task != nil {
			if c.step(); s.Lost == "" {
				exit.Cause = job.ByCancel
				// It may have written more while it was stopped.
				c.noteOutput(e, e.attemptOf(r.task), r.launched)
			}
			c.endRemoteTask(now, r, exit)
		}
		c.step()
		c.endRemote(now, r, string(job.NodeLost))
	}
	c.step()
	delete(e.master.spread.standIns, s.Cluster)
	e.master.StandIns = slices.DeleteFunc(e.master.StandIns, func(r *recordv1.StandIn) bool { return r == s.StandIn })
	c.peerNamed(s.Cluster).abroad.Delete(e.id)
	c.announce(SyncTopic(s.Cluster))
	c.replan(e)
	c.changed(now, e)
}

// closeStandIns follows the start of a job's end. The job waits only for those in which tasks run.
func (c *Core) closeStandIns(now time.Time, e *entry) {
	for _, s := range e.master.standIns() {
		if c.announce(SyncTopic(s.Cluster)); !slices.ContainsFunc(s.all(), func(r *remote) bool { return r.task != nil }) {
			c.giveUpStandIn(now, s, "")
		}
	}
}

// noteOutput is part of a step.
func (c *Core) noteOutput(e *entry, a *job.Attempt, has bool) {
	if has && !a.HasOutput {
		a.HasOutput = true
		e.addOutput(a)
		c.touchAttempt(e, a)
		c.announce(Topic{Job: e.name})
	}
}

// restoreRemotes takes a loaded job's allocations at peers, once its asks are known.
func (l *loader) restoreRemotes(e *entry, records []*recordv1.Remote) error {
	for _, r := range e.master.status().GetStandIns() {
		if l.peerNamed(r.Cluster) == nil {
			return fmt.Errorf("it has a stand-in in %q, which is no peer", r.Cluster)
		}
		l.addStandIn(e, r)
	}
	for _, r := range records {
		cluster, _, _ := strings.Cut(r.Allocation.GetId(), "/")
		if s := e.master.standIn(cluster); s == nil || s.Epoch != r.Epoch || s.Relayed < r.Event {
			l.inert = append(l.inert, ref{kind: remoteRecord, job: e, name: r.Allocation.GetId()})
		} else if held := l.addRemote(s, r); r.Released {
			l.order(held)
		}
	}
	for _, a := range e.Live() {
		if task := e.launched(a.Index); task.GetRemoteIn() != "" {
			r := e.remoteOf(a)
			if r == nil {
				return fmt.Errorf("rank %d runs at a peer with no allocation", task.Rank)
			}
			r.task = task
			l.order(r)
		}
	}
	return nil
}

// resumeStandIns finishes giving up those that a crash left half way.
func (l *loader) resumeStandIns(now time.Time, e *entry) {
	for _, s := range e.master.standIns() {
		if s.Lost != "" {
			l.giveUpStandIn(now, s, s.Lost)
		}
	}
}

// errElsewhere refuses a change that only an allocation's own cluster can make. The job's proxy takes a master's there.
func errElsewhere(r *remote) error {
	refusal := connect.NewError(connect.CodeFailedPrecondition,
		fmt.Errorf("the allocation %s is in cluster %s; do that there, to job %s", r.Allocation.Id, r.at.Cluster, qualified(r.at.Cluster, r.at.Job)))
	if detail, err := connect.NewErrorDetail(&proxyv1.Elsewhere{Cluster: r.at.Cluster, Ask: r.Allocation.Ask}); err == nil {
		refusal.AddDetail(detail)
	}
	return refusal
}

// remoteCaller returns the attempt at a peer for which that peer's manager calls. The id, unless it is empty, must be its job's.
func (c *Core) remoteCaller(h Holder, id string) (*entry, *job.Attempt, error) {
	p, err := c.issuer(h.Pass, auth.RoleManager)
	if err != nil {
		return nil, nil, err
	}
	e, _ := c.findJob(h.Key.GetJob())
	if e == nil || id != "" && id != e.name {
		return nil, nil, errAttemptOver(h.Key)
	}
	index, known := e.Ranks.Index(int(h.Key.Rank))
	if !known || e.Latest(index) == nil {
		return nil, nil, errAttemptOver(h.Key)
	}
	switch a := e.Latest(index); {
	case e.remoteOf(a) == nil || e.remoteOf(a).at.Cluster != p.Name || int(h.Key.Attempt) < a.Number:
		return nil, nil, errAttemptOver(h.Key)
	case int(h.Key.Attempt) > a.Number:
		return nil, nil, refuse(connect.CodeUnavailable, "the job's home has yet to hear of that attempt")
	default:
		return e, a, nil
	}
}

// routeRemote finds the log of an attempt that ran at a peer.
func (c *Core) routeRemote(task *recordv1.Task, a *job.Attempt) (Route, error) {
	cluster, id, _ := strings.Cut(task.RemoteIn, "/")
	standIn, _, _ := strings.Cut(id, ".")
	switch p := c.peerNamed(cluster); {
	case p == nil:
		return Route{}, refuse(connect.CodeFailedPrecondition, "the log is in cluster %s, which is no longer a peer", cluster)
	case c.isLost(p):
		return Route{}, refuse(connect.CodeFailedPrecondition, "the log is in cluster %s, which is lost; it can be read again if that comes back", cluster)
	case p.silence != "":
		return Route{}, refuse(connect.CodeUnavailable, "cluster %s is out of reach", cluster)
	}
	return Route{Cluster: cluster, Key: &agentv1.AttemptKey{Job: standIn, Rank: task.Rank, Attempt: int32(a.Number)}, Running: !a.Ended()}, nil
}

// silentPeerOf explains a job whose tasks at a peer may only seem to run.
func (c *Core) silentPeerOf(e *entry) (code, text string) {
	for _, s := range e.master.standIns() {
		if c.peerNamed(s.Cluster).silence != "" && len(s.remotes) > 0 {
			return "cluster_unreachable", fmt.Sprintf("cluster %s, with %d of its allocations, is out of reach; they count as lost after %s of silence",
				s.Cluster, len(s.remotes), resource.FormatDuration(c.config.NodeTimeout))
		}
	}
	return "", ""
}
