package manager

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/heddle-scheduler/heddle/internal/manager/core"
	"github.com/heddle-scheduler/heddle/internal/store"
)

// requestBurst is how many requests the loop takes before it places and commits again.
const requestBurst = 256

func errReloading() error {
	return connect.NewError(connect.CodeUnavailable, errors.New("the manager is loading its state or stopping; try again"))
}

// loop gives a core.Loop its clock, store and sessions, for one load of the state: until a commit fails or the term ends.
// Its memory is never trusted after that: the next loop loads afresh.
type loop struct {
	store    *store.Store
	term     *store.Term
	observer *observer
	requests chan *request
	done     chan struct{}
	tokens   tokenSet
	peers    peerLinks
	streams  atomic.Uint64 // how many agents have opened

	// Only the loop's goroutine touches these.
	core     *core.Core
	steps    *core.Loop
	sessions map[core.SessionID]*session
	shims    map[core.SessionID]*shimSession
	watchers watchers
}

// request is work for the loop's goroutine.
type request struct {
	apply func(now time.Time)
	// shown, if not nil, is closed once the state that apply saw is committed.
	shown chan struct{}
}

func newLoop(c *core.Core, s *store.Store, term *store.Term, o *observer) *loop {
	l := &loop{
		core: c, store: s, term: term, observer: o, requests: make(chan *request, requestBurst), done: make(chan struct{}),
		sessions: map[core.SessionID]*session{}, shims: map[core.SessionID]*shimSession{}, watchers: watchers{},
	}
	for _, digest := range c.Tokens() {
		l.tokens.apply(core.TokenChange{New: digest})
	}
	return l
}

// endedLoop stands in while there is no state. Every request to it fails.
func endedLoop() *loop {
	l := &loop{done: make(chan struct{})}
	close(l.done)
	return l
}

// post hands work to the loop, and waits only for room in its queue.
func (l *loop) post(ctx context.Context, r *request) error {
	select {
	case l.requests <- r:
		return nil
	case <-l.done:
		return errReloading()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// do runs f in the loop, and returns its result once all that f saw or did is committed.
func do[T any](ctx context.Context, l *loop, f func(now time.Time) (T, error)) (T, error) {
	var result, none T
	var failure error
	r := &request{apply: func(now time.Time) { result, failure = f(now) }, shown: make(chan struct{})}
	if err := l.post(ctx, r); err != nil {
		return none, err
	}
	select {
	case <-r.shown:
		// A read needs no commit, so only the lease shows that no other leader has changed the state.
		if !l.term.Held() {
			return none, errReloading()
		}
		return result, failure
	case <-l.done:
		return none, errReloading()
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// run drives the core until ctx ends or a commit fails.
func (l *loop) run(ctx context.Context) error {
	host := &loopHost{loop: l, ctx: ctx, results: make(chan error, 1)}
	l.steps = core.NewLoop(l.core, host)
	defer func() {
		close(l.done)
		// Callers can still reach the loop while the next one loads, which must not take twice the memory.
		l.core, l.steps, l.sessions, l.shims, l.watchers = nil, nil, nil, nil, nil
		host.committing.Wait()
	}()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for l.term.Held() {
		listens, wake := l.steps.Turn(time.Now())
		requests := l.requests
		if !listens {
			requests = nil
		}
		if timer.Stop(); !wake.IsZero() {
			timer.Reset(time.Until(wake))
		}
		select {
		case r := <-requests:
			l.serve(r)
		case err := <-host.results:
			if err != nil {
				return err
			}
			if !l.term.Held() {
				return store.ErrDeposed
			}
			l.steps.Committed()
		case <-timer.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return context.Cause(ctx)
}

// serve applies a request, and those that have queued behind it.
func (l *loop) serve(r *request) {
	now := time.Now()
	l.core.SetTime(now)
	for served := 1; ; served++ {
		r.apply(now)
		if shown := r.shown; shown != nil {
			l.steps.Reply(func() { close(shown) })
		}
		if served == requestBurst || l.core.Full() || len(l.requests) == 0 {
			return
		}
		r = <-l.requests
	}
}

// loopHost is a running loop's core.Host.
type loopHost struct {
	*loop
	ctx        context.Context
	results    chan error
	committing sync.WaitGroup
}

func (h *loopHost) Commit(batch *core.Batch) {
	h.committing.Go(func() {
		began := time.Now()
		err := h.store.Commit(h.ctx, batch.Ops)
		h.observer.commitSeconds.Observe(time.Since(began).Seconds())
		h.results <- err
	})
}

func (h *loopHost) Release(batch *core.Batch) {
	h.observer.committed(batch)
	for _, change := range batch.Tokens {
		h.tokens.apply(change)
	}
	for _, order := range batch.Orders {
		if s := h.sessions[order.Session]; s != nil {
			s.deliver(order)
		} else if s := h.shims[order.Session]; s != nil {
			s.deliver(order)
		}
	}
	for _, topic := range batch.Changed {
		h.watchers.wake(topic)
	}
}
