package core

import (
	"fmt"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	peerv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
)

// A stand-in is a job with an external master, which is the proxy of a peer's job. It has one session for its whole life:
// its home decides which master has control, and takes each event once.

// standInKey finds a stand-in, also one that has ended, so that a late call cannot open it again. No user's name has a space.
func standInKey(origin *recordv1.Origin) submissionKey {
	return submissionKey{"peer " + origin.Cluster, fmt.Sprint(origin.Job, " ", origin.Epoch)}
}

func (c *Core) indexStandIn(e *entry) {
	c.byKey[standInKey(e.origin)] = e
	if p := c.peerNamed(e.origin.Cluster); p != nil && !e.Ended() {
		p.visitors.Set(e.id, e)
	}
}

func (c *Core) standInOf(p *peerCluster, origin *peerv1.Origin) *entry {
	return c.byKey[standInKey(&recordv1.Origin{Cluster: p.Name, Job: origin.Job, Epoch: origin.Epoch})]
}

// OpenStandIn makes the stand-in that a pass names, unless it was made before.
func (c *Core) OpenStandIn(now time.Time, pass *auth.Pass, s *Submission) (*peerv1.StandIn, error) {
	p, err := c.issuer(pass, auth.RoleJob)
	if err != nil {
		return nil, err
	}
	e := c.standInOf(p, &peerv1.Origin{Job: pass.Job, Epoch: pass.Epoch})
	if e == nil {
		if e, err = c.admitStandIn(now, p, pass, s); err != nil {
			return nil, err
		}
	}
	return &peerv1.StandIn{Job: e.name, Incarnation: c.cluster.Incarnation}, nil
}

// admitStandIn takes the queue of the same name if the user may submit there, and otherwise the user's default.
func (c *Core) admitStandIn(now time.Time, p *peerCluster, pass *auth.Pass, s *Submission) (*entry, error) {
	owner, err := c.mapped(p, pass.User)
	if err != nil {
		return nil, err
	} else if !s.plan.Spec.External || len(pass.Job) > maxKey {
		return nil, refuse(connect.CodeInvalidArgument, "a stand-in must be a job with an external master")
	}
	q, err := c.queues.Route(owner.Name, s.plan.Spec.Queue)
	if err != nil || !q.MaySubmit(owner.Name) {
		if q, err = c.queues.Route(owner.Name, ""); err != nil {
			return nil, invalid(err)
		}
	}
	s.plan, err = s.plan.Revise(func(spec *heddlev1.JobSpec) {
		if spec.Queue = q.Path; q.MaxTime > 0 && spec.Time.AsDuration() > q.MaxTime {
			spec.Time = durationpb.New(q.MaxTime)
		}
		spec.Grace, spec.Notice = durationpb.New(min(spec.Grace.AsDuration(), q.MaxGrace)), durationpb.New(min(spec.Notice.AsDuration(), q.MaxGrace))
	})
	if err != nil {
		return nil, invalid(err)
	}
	s.origin = &recordv1.Origin{Cluster: p.Name, Job: pass.Job, Epoch: pass.Epoch, User: pass.User}
	e, err := c.admit(now, owner, s)
	if err == nil {
		e.master.Session, e.Started = peerv1.StandInSession, now
		e.Note(now, "registered", "as the stand-in of job %s", qualified(p.Name, pass.Job))
		c.changed(now, e)
	}
	return e, err
}

// passedTo returns the stand-in that a job's pass is for.
func (c *Core) passedTo(pass *auth.Pass, id string) (*entry, error) {
	p, err := c.issuer(pass, auth.RoleJob)
	if err != nil {
		return nil, err
	}
	e := c.standInOf(p, &peerv1.Origin{Job: pass.Job, Epoch: pass.Epoch})
	if e == nil || e.name != id {
		return nil, refuse(connect.CodeAborted, "job %.40s is not, or no longer, the stand-in of job %.80s", id, qualified(p.Name, pass.Job))
	}
	if _, err := c.mapped(p, pass.User); err != nil {
		return nil, err
	}
	return e, nil
}

// steered is passedTo for one that goes on. After a restore its home knows more of it than this cluster does.
func (c *Core) steered(pass *auth.Pass, s *peerv1.StandIn) (*entry, error) {
	e, err := c.passedTo(pass, s.GetJob())
	switch {
	case err != nil:
		return nil, err
	case s.Incarnation != c.cluster.Incarnation:
		return nil, refuse(connect.CodeAborted, "it was restored from a backup")
	case e.Ending():
		return nil, errEnding(e)
	}
	return e, nil
}

// Steer sets a stand-in's asks, and carries out its orders.
func (c *Core) Steer(now time.Time, pass *auth.Pass, request *peerv1.SteerRequest) (*peerv1.SteerResponse, error) {
	e, err := c.steered(pass, request.StandIn)
	if err != nil {
		return nil, err
	} else if len(request.Asks) > jobspec.MaxAsks || len(request.Orders) > maxOrders {
		return nil, refuse(connect.CodeInvalidArgument, "the request has more than %d asks or %d orders", jobspec.MaxAsks, maxOrders)
	}
	response := &peerv1.SteerResponse{Refusals: map[string]string{}}
	var asks []*heddlev1.Ask
	for _, old := range e.master.asks {
		if !slices.ContainsFunc(request.Asks, func(ask *heddlev1.Ask) bool { return ask.Name == old.Name }) {
			asks = append(asks, &heddlev1.Ask{Name: old.Name})
		}
	}
	for _, ask := range append(asks, request.Asks...) {
		if old := e.master.ask(ask.Name); old != nil && old.Count == ask.Count && slices.Equal(old.Prefer, ask.Prefer) {
			continue
		}
		if err := c.setAsks(now, e, &heddlev1.SetAsksRequest{Asks: []*heddlev1.Ask{ask}}, false); err != nil {
			response.Refusals[ask.Name] = MessageOf(err)
		}
	}
	for _, order := range request.Orders {
		response.Receipts = append(response.Receipts, c.carryOut(now, e, order))
	}
	return response, nil
}

// carryOut passes over an allocation that has ended or is ending, of which an event tells.
func (c *Core) carryOut(now time.Time, e *entry, order *peerv1.Order) *peerv1.Receipt {
	receipt := &peerv1.Receipt{Allocation: order.Allocation, Serial: order.Serial}
	if launch := order.Launch; launch != nil {
		launch = proto.CloneOf(launch)
		launch.Allocation, launch.Beside = order.Allocation, nil
		if _, err := e.usable(order.Allocation); err == nil || e.master.byName[launch.Name] != nil {
			receipt.Task = launch.Name
			if _, err := c.launchTask(now, e, launch, order.Rank); err != nil {
				receipt.Refusal = MessageOf(err)
			}
		}
	}
	if task := e.master.byName[order.Stop]; task != nil && !e.attemptOf(task).Ended() {
		c.stopOne(now, e, e.attemptOf(task), job.ByCancel)
	}
	if held, _ := e.granted(order.Allocation); held != nil && order.Release {
		c.giveBack(now, held)
	}
	return receipt
}

// ReadNews acknowledges a stand-in's events, and returns the next.
func (c *Core) ReadNews(now time.Time, h Holder, request *peerv1.ReadNewsRequest) (*peerv1.ReadNewsResponse, Wait, error) {
	e, err := c.steered(h.Pass, request.StandIn)
	if err != nil {
		return nil, Wait{}, err
	}
	session := &heddlev1.MasterSession{Job: e.name, Number: peerv1.StandInSession}
	read, wait, err := c.ReadEvents(now, h, &heddlev1.ReadEventsRequest{Session: session, Acknowledged: request.Acknowledged})
	response := &peerv1.ReadNewsResponse{}
	for _, event := range read.GetEvents() {
		news := &peerv1.News{Event: event}
		if told := taskIn(event); told != nil {
			index, _ := e.Ranks.Index(int(told.Rank))
			if a := e.Attempt(index, int(told.Attempt)); a != nil {
				news.Attempt = attemptView(&User{Name: e.user}, e, a)
			}
		}
		response.News = append(response.News, news)
	}
	return response, wait, err
}

func taskIn(event *heddlev1.MasterEvent) *heddlev1.MasterTask {
	if ended := event.GetTaskEnded(); ended != nil {
		return ended
	}
	return event.GetTaskChanged()
}

// tellHome is part of a step. A stand-in's home must also hear of what no master does, such as that a task has output.
func (c *Core) tellHome(now time.Time, e *entry, a *job.Attempt) {
	if e.origin != nil && !a.Ended() {
		c.taskChanged(now, e, e.launched(a.Index))
	}
}

// HomeCall is the refusal of a stand-in's task's call about what the job's tasks share. That is kept at its home, which must be asked.
type HomeCall struct {
	Cluster string
	// Job is the id to name there, and Key the task as it is known there.
	Job string
	Key *agentv1.AttemptKey
}

func (h *HomeCall) Error() string {
	return fmt.Sprintf("what the tasks of job %s share is kept in cluster %s", h.Key.Job, h.Cluster)
}

// coordinator returns the running attempt that makes a call about what tasks share, here or through a peer.
// With other, the call may name another job than the attempt's.
func (c *Core) coordinator(h Holder, id string, other bool) (*entry, *job.Attempt, error) {
	named := id
	if other {
		named = ""
	}
	if h.Pass != nil {
		return c.remoteCaller(h, named)
	}
	e, a, err := c.taskOf(h, named)
	if err != nil || e.origin == nil {
		return e, a, err
	}
	if id == "" || id == e.name {
		id = e.origin.Job
	}
	return nil, nil, &HomeCall{Cluster: e.origin.Cluster, Job: id, Key: &agentv1.AttemptKey{Job: e.origin.Job, Rank: h.Key.Rank, Attempt: h.Key.Attempt}}
}
