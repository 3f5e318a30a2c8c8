package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/member"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/proxy/placer"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// refusedRetry is when to ask again for what the manager has refused.
	refusedRetry = 5 * time.Second
	// tellDelay lets changes gather, and keeps the manager's work out of the way of a task's start.
	tellDelay = 50 * time.Millisecond
)

// keepGranted gets the term's grant before it is needed, and renews it.
func (p *place) keepGranted(t *term) {
	asked := sync.OnceFunc(func() { close(t.granted) })
	defer asked()
	for {
		renewAfter, err := p.getGrant(t)
		switch {
		case t.ctx.Err() != nil:
			return
		case connect.CodeOf(err) == connect.CodeAborted:
			p.endSession(t)
		case err != nil && !inDoubt(err):
			p.during(t, func(b *placer.Book) { b.Refused() })
			renewAfter = refusedRetry
		}
		if asked(); !sleep.For(t.ctx, retryDelay) {
			return
		}
		renew := t.renew
		if err != nil {
			renew = nil
		}
		select {
		case <-time.After(renewAfter - retryDelay):
		case <-renew:
		case <-t.ctx.Done():
		}
	}
}

func (p *place) getGrant(t *term) (renewAfter time.Duration, err error) {
	ctx, cancel := context.WithTimeout(t.ctx, member.AnswerTimeout)
	defer cancel()
	request := &proxyv1.IssueGrantRequest{Applicant: t.applicant}
	var names errgroup.Group
	p.look(func(b *placer.Book) {
		// Within a term, every new name passes the proxy.
		if request.FirstRank = b.KeptRank(); !t.hasGrant {
			names.Go(func() error { return p.listNames(ctx, t) })
		}
	})
	response, err := p.cluster.grants.IssueGrant(ctx, request)
	if err := cmp.Or(err, names.Wait()); err != nil {
		return 0, relay(err)
	}
	p.during(t, func(b *placer.Book) {
		err = b.SetGrant(response.Grant)
		t.hasGrant = t.hasGrant || err == nil
		select {
		case <-t.renew:
		default:
		}
	})
	return response.RenewAfter.AsDuration(), err
}

func (p *place) listNames(ctx context.Context, t *term) error {
	for more := true; more; {
		request := &proxyv1.ListNamesRequest{Applicant: t.applicant}
		p.look(func(*placer.Book) { request.From = p.listed })
		response, err := p.cluster.grants.ListNames(ctx, request)
		if err != nil {
			return err
		}
		p.look(func(*placer.Book) {
			const size = len(auth.NameDigest{})
			for digest := range slices.Chunk(response.Digests[:len(response.Digests)/size*size], size) {
				p.names[auth.NameDigest(digest)] = struct{}{}
			}
			p.listed = max(p.listed, request.From+int32(len(response.Digests)/size))
		})
		more = response.More
	}
	return nil
}

func (p *place) keepListed(t *term) {
	asked := sync.OnceFunc(func() { close(t.listed) })
	defer asked()
	live := true
	for list := range p.cluster.watchNodes(t.ctx) {
		// A manager that is back may have been restored, and nodes then honour only a new grant.
		if list.live && !live {
			sleep.Wake(t.renew)
		}
		live = list.live
		p.during(t, func(b *placer.Book) { b.List(list.nodes, list.live) })
		asked()
	}
}

// keepWatched learns of a hold, and of the session's end, however far behind the master is with its events.
func (p *place) keepWatched(t *term) {
	for delay := time.Duration(0); sleep.For(t.ctx, delay); {
		err := p.watchSession(t)
		if isGone(err) {
			p.endSession(t)
		} else if delay = retryDelay; !inDoubt(relay(err)) {
			delay = refusedRetry
		}
	}
}

func (p *place) watchSession(t *term) error {
	stream, err := p.cluster.grants.WatchSession(t.ctx, &proxyv1.WatchSessionRequest{Applicant: t.applicant})
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	for stream.Receive() {
		// In its turn, so that no answer of an earlier manager's comes after it.
		_ = p.tell(t.ctx, t, func(context.Context, *term) error {
			p.during(t, func(b *placer.Book) {
				b.SetHeld(stream.Msg().Held)
				b.ShowAgain()
			})
			return nil
		})
	}
	return cmp.Or(stream.Err(), io.ErrUnexpectedEOF)
}

// keepFetched reads the manager's events for the book, as fast as the master deals with them.
func (p *place) keepFetched(t *term) {
	for sent := int64(-1); p.await(t.ctx, func(b *placer.Book) bool { return b.Dealt() != sent || !b.Behind(sent) }) && t.ctx.Err() == nil; {
		p.look(func(b *placer.Book) { sent = b.Dealt() })
		if err := p.fetch(t.ctx, t, maxWait); err != nil {
			sent = -1
			sleep.For(t.ctx, retryDelay)
		}
	}
}

func (p *place) fetch(ctx context.Context, t *term, wait time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, wait+member.AnswerTimeout)
	defer cancel()
	request := &heddlev1.ReadEventsRequest{Session: t.applicant.Session, Wait: durationpb.New(wait)}
	p.look(func(b *placer.Book) { request.Acknowledged = b.Dealt() })
	// The manager never repeats what is acknowledged.
	if err := p.commit(); err != nil {
		return err
	}
	response, err := p.send(ctx, t, heddlev1connect.MasterServiceReadEventsProcedure, request)
	if err == nil {
		p.during(t, func(b *placer.Book) { b.Fetched(response.(*heddlev1.ReadEventsResponse).Events) })
	}
	return err
}

// hasUntold reports whether tellAll has work. The caller holds mu.
func (p *place) hasUntold() bool {
	show, set := p.book.Untold()
	name, _ := p.book.Inquiry()
	return p.term != nil && (len(show)+len(set)+len(p.book.Holdings()) > 0 || name != "" || p.book.Progress() != nil)
}

// tellAll brings the manager up to date, through any outage.
func (p *place) tellAll(ctx context.Context) {
	for delay := tellDelay; sleep.For(ctx, delay); {
		p.mu.Lock()
		t := p.term
		if p.isTelling = p.hasUntold(); !p.isTelling {
			p.mu.Unlock()
			return
		}
		p.mu.Unlock()
		if delay = tellDelay; errors.Join(p.tell(t.ctx, t, p.tellAsks), p.tell(t.ctx, t, p.tellHoldings), p.tell(t.ctx, t, p.tellProgress), p.inquire(t)) != nil {
			delay = retryDelay
		}
	}
}

// tell runs one exchange with the manager in its turn.
func (p *place) tell(ctx context.Context, t *term, exchange func(context.Context, *term) error) error {
	if err := acquire(ctx, p.telling); err != nil {
		return err
	}
	defer func() { <-p.telling }()
	if t.ctx.Err() != nil {
		return connect.NewError(connect.CodeUnavailable, errTermOver)
	}
	return exchange(ctx, t)
}

func (p *place) showAsks(ctx context.Context, t *term, asks []*heddlev1.Ask) error {
	if _, err := p.cluster.grants.ShowAsks(ctx, &proxyv1.ShowAsksRequest{Applicant: t.applicant, Asks: asks}); err != nil {
		return relay(err)
	}
	return nil
}

// tellAsks sends each ask alone, so that one which the manager refuses takes no other with it.
func (p *place) tellAsks(ctx context.Context, t *term) error {
	var show, set []*heddlev1.Ask
	p.look(func(b *placer.Book) { show, set = b.Untold() })
	for i, ask := range slices.Concat(show, set) {
		ctx, cancel := context.WithTimeout(ctx, member.AnswerTimeout)
		var err error
		asks, shown := []*heddlev1.Ask{ask}, i < len(show)
		if shown {
			err = p.showAsks(ctx, t, asks)
		} else {
			_, err = p.send(ctx, t, heddlev1connect.MasterServiceSetAsksProcedure, &heddlev1.SetAsksRequest{Session: t.applicant.Session, Asks: asks})
		}
		cancel()
		switch {
		case connect.CodeOf(err) == connect.CodeAborted:
			// They wait for the next master.
			p.endSession(t)
			return err
		case err != nil && passing(err):
			return err
		case err != nil && !shown:
			p.log.Warn("the manager refuses an ask that the proxy can no longer place", "job", t.applicant.Key.Job, "ask", ask.Name, "error", err)
		}
		p.during(t, func(b *placer.Book) { b.Told(asks, shown, err != nil) })
	}
	return nil
}

func (p *place) tellHoldings(ctx context.Context, t *term) error {
	request := &proxyv1.ShowAsksRequest{Applicant: t.applicant}
	if p.look(func(b *placer.Book) { request.Holdings = b.Holdings() }); len(request.Holdings) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, member.AnswerTimeout)
	defer cancel()
	if _, err := p.cluster.grants.ShowAsks(ctx, request); err != nil && passing(relay(err)) {
		return err
	}
	p.during(t, func(b *placer.Book) { b.Shown(request.Holdings) })
	return nil
}

func (p *place) tellProgress(ctx context.Context, t *term) error {
	var report *heddlev1.ReportProgressRequest
	if p.look(func(b *placer.Book) { report = b.Progress() }); report == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, member.AnswerTimeout)
	defer cancel()
	if _, err := p.send(ctx, t, heddlev1connect.MasterServiceReportProgressProcedure, report); err != nil && passing(err) {
		return err
	}
	p.during(t, func(b *placer.Book) {
		if b.Progress() == report {
			b.SetProgress(nil)
		}
	})
	return nil
}

// inquire settles the tasks of which their nodes say nothing.
func (p *place) inquire(t *term) error {
	ctx, cancel := context.WithTimeout(t.ctx, member.AnswerTimeout)
	defer cancel()
	for {
		var name string
		var stop bool
		if p.look(func(b *placer.Book) { name, stop = b.Inquiry() }); name == "" {
			return nil
		}
		var task *heddlev1.MasterTask
		var err error
		if stop {
			_, err = p.send(ctx, t, heddlev1connect.MasterServiceStopTaskProcedure, &heddlev1.StopTaskRequest{Session: t.applicant.Session, Name: name})
		} else {
			task, err = p.lookUp(ctx, t, name)
		}
		if err := cmp.Or(ctx.Err(), err); err != nil && (!stop || passing(err)) {
			return err
		}
		p.during(t, func(b *placer.Book) { b.Answer(name, stop, task != nil) })
	}
}

// lookUp returns the manager's task of that name, or nil. A launch in no allocation returns one that exists, and starts nothing.
func (p *place) lookUp(ctx context.Context, t *term, name string) (*heddlev1.MasterTask, error) {
	response, err := p.send(ctx, t, heddlev1connect.MasterServiceLaunchTaskProcedure,
		&heddlev1.LaunchTaskRequest{Session: t.applicant.Session, Name: name, Command: []string{"false"}})
	if connect.CodeOf(err) == connect.CodeNotFound {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return response.(*heddlev1.LaunchTaskResponse).Task, nil
}
