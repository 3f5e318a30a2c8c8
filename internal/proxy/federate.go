package proxy

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	peerv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// maxSpreaders leaves room for a master, its standby and their successors.
const maxSpreaders = 4

// federate spreads one job's asks over clusters. The master's calls go to its own manager, which records them and answers
// at once, and a spreader carries them on to the stand-ins. So no call waits for a peer, and there is nothing here to recover.
type federate struct {
	link
	mu        sync.Mutex
	spreaders map[session]*spreader
}

func newFederate(l link, _ []byte) (interceptor, error) {
	return &federate{link: l, spreaders: map[session]*spreader{}}, nil
}

// spreaderFor starts one at the first call of a session that this proxy sees. It returns nil if there are too many.
func (f *federate) spreaderFor(caller *call, in *heddlev1.MasterSession) *spreader {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := session{caller.caller, in.GetNumber()}
	if f.spreaders[key] == nil && in != nil && len(f.spreaders) < maxSpreaders {
		s := newSpreader(f.link, &proxyv1.Applicant{Key: keyOf(caller.caller), Node: caller.caller.Node, Session: in})
		f.spreaders[key] = s
		f.background(func(ctx context.Context) {
			s.run(ctx)
			f.mu.Lock()
			defer f.mu.Unlock()
			delete(f.spreaders, key)
		})
	}
	return f.spreaders[key]
}

func (f *federate) intercept(ctx context.Context, c *call) (proto.Message, error) {
	var s *spreader
	if request, ok := c.request.(inSession); ok && isMasters(c.request) {
		s = f.spreaderFor(c, request.GetSession())
	}
	// A manager that has not been asked for a plan grants all at home.
	if _, asks := c.request.(*heddlev1.SetAsksRequest); asks && s != nil && !sleep.Until(ctx, s.planned) {
		return nil, ctx.Err()
	}
	response, err := f.next.intercept(ctx, c)
	if snapshot, ok := response.(*heddlev1.RegisterResponse); ok {
		f.spreaderFor(c, snapshot.Session)
	} else if where := elsewhereIn(err); where != nil && s != nil {
		return s.forward(ctx, where, c.request, err)
	}
	return response, err
}

func elsewhereIn(err error) *proxyv1.Elsewhere {
	if refusal, ok := errors.AsType[*connect.Error](err); ok {
		for _, detail := range refusal.Details() {
			if value, err := detail.Value(); err == nil {
				if where, ok := value.(*proxyv1.Elsewhere); ok {
					return where
				}
			}
		}
	}
	return nil
}

// forward takes a change in place to the stand-in that has the allocation, after the manager has vouched for the master.
func (s *spreader) forward(ctx context.Context, where *proxyv1.Elsewhere, request proto.Message, refusal error) (proto.Message, error) {
	at := s.attachmentIn(where.Cluster)
	if at == nil {
		return nil, connect.NewError(connect.CodeUnavailable, fmt.Errorf("the proxy has no link to cluster %s; try again", where.Cluster))
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	response, err := callStandIn(ctx, at.masters, &heddlev1.MasterSession{Job: at.standIn.Job, Number: peerv1.StandInSession}, where.Cluster+"/", proto.Clone(request))
	switch code := connect.CodeOf(err); {
	case response == nil && err == nil:
		return nil, refusal
	case code == connect.CodeNotFound:
		return nil, connect.NewError(connect.CodeUnavailable, fmt.Errorf("cluster %s has yet to start the task; try again", where.Cluster))
	case code == connect.CodeAborted:
		// That code would tell the master to exit.
		return nil, connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf("the job's allocations in cluster %s are ending", where.Cluster))
	case err != nil:
		return nil, at.link.Answer(err)
	}
	switch response := response.(type) {
	case interface{ GetAllocation() *heddlev1.Allocation }:
		if a := response.GetAllocation(); a != nil {
			a.Id, a.Node, a.Ask = where.Cluster+"/"+a.Id, where.Cluster+"/"+a.Node, where.Ask
		}
	case interface{ GetTask() *heddlev1.MasterTask }:
		if task := response.GetTask(); task != nil {
			task.Allocation = where.Cluster + "/" + task.Allocation
		}
	}
	return response, nil
}

// callStandIn changes the request. It returns nothing for a call that no stand-in answers.
func callStandIn(ctx context.Context, to heddlev1connect.MasterServiceClient, in *heddlev1.MasterSession, prefix string, request proto.Message) (proto.Message, error) {
	switch r := request.(type) {
	case *heddlev1.ResizeAllocationRequest:
		r.Session, r.Id = in, strings.TrimPrefix(r.Id, prefix)
		return to.ResizeAllocation(ctx, r)
	case *heddlev1.SetAllocationClassRequest:
		r.Session, r.Id = in, strings.TrimPrefix(r.Id, prefix)
		return to.SetAllocationClass(ctx, r)
	case *heddlev1.ReinitializeTaskRequest:
		r.Session = in
		return to.ReinitializeTask(ctx, r)
	case *heddlev1.CommitTaskRequest:
		r.Session = in
		return to.CommitTask(ctx, r)
	case *heddlev1.RollBackTaskRequest:
		r.Session = in
		return to.RollBackTask(ctx, r)
	}
	return nil, nil
}
