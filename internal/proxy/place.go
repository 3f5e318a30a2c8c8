package proxy

import (
	"context"
	crand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/auth"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/proxy/placer"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// place places one job's revocable asks on nodes, without the manager. Its book decides; it does the book's I/O.
type place struct {
	link
	// asking is held through a SetAsks or a Register. telling is held, after that, while the manager
	// is told of asks or progress, which keeps those in order. saving is held through a sync.
	asking, telling chan struct{}
	saving          sync.Mutex

	mu   sync.Mutex
	book *placer.Book
	// heir follows a standby, and becomes the book when that takes over.
	heir *placer.Book
	term *term
	// streams belong to the book, and end with it.
	streams *streams
	// names may have been used, and listed of them are from the manager's list. claims counts the launches of each that are with the manager.
	names  map[auth.NameDigest]struct{}
	listed int32
	claims map[string]int
	// note is the throttle's, from a call that did not reach the manager.
	note  string
	alarm *time.Timer
	// news tells of each change of the book.
	news      sleep.Beacon
	isTelling bool
}

// term is the work for one session, up to its end or a standby's registration.
type term struct {
	ctx       context.Context
	end       context.CancelFunc
	applicant *proxyv1.Applicant
	// granted and listed are closed once the manager has been asked for the grant, and for the nodes.
	granted, listed chan struct{}
	// renew says that the ranks run low, or that the manager is back.
	renew    chan struct{}
	hasGrant bool
	// direct ends the reads that pass straight to the manager, when the merging begins.
	direct    context.Context
	endDirect context.CancelFunc
}

func newBook(saved *proxyv1.Place) (*placer.Book, error) {
	var seed [32]byte
	_, _ = crand.Read(seed[:])
	return placer.New(saved, rand.New(rand.NewChaCha8(seed)))
}

func newPlace(l link, saved []byte) (interceptor, error) {
	p := &place{link: l, asking: make(chan struct{}, 1), telling: make(chan struct{}, 1), names: map[auth.NameDigest]struct{}{}, claims: map[string]int{}}
	record := &proxyv1.Place{}
	err := proto.Unmarshal(saved, record)
	if err == nil {
		p.book, err = newBook(record)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the state of what the proxy has placed: %w", err)
	}
	p.streams = newStreams(p)
	p.alarm = time.AfterFunc(time.Hour, func() { p.update(func(*placer.Book) {}) })
	p.update(func(*placer.Book) { p.beginTerm() })
	return p, nil
}

func (p *place) state() proto.Message {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.book.State()
}

// beginTerm ends the last one, and starts the work for the book's session, if it has one. The caller holds mu.
func (p *place) beginTerm() {
	if p.term != nil {
		p.term.end()
	}
	master, session := p.book.Master()
	if p.term = nil; session == nil {
		return
	}
	t := &term{
		applicant: &proxyv1.Applicant{Key: master.Key, Node: master.Node, Session: session},
		granted:   make(chan struct{}), listed: make(chan struct{}), renew: make(chan struct{}, 1),
	}
	t.ctx, t.end = context.WithCancel(p.life)
	t.direct, t.endDirect = context.WithCancel(t.ctx)
	p.term = t
	p.background(func(context.Context) { p.keepGranted(t) })
	p.background(func(context.Context) { p.keepListed(t) })
	p.background(func(context.Context) { p.keepWatched(t) })
}

// update lets change call the book, takes a step, and sets going whatever that calls for.
func (p *place) update(change func(*placer.Book)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(p.book)
	if p.alarm.Stop(); p.life.Err() != nil {
		return
	}
	if due := p.book.Step(time.Now()); !due.IsZero() {
		p.alarm.Reset(time.Until(due))
	}
	p.streams.stir()
	p.news.Signal()
	if p.book.Unsaved() {
		p.changed()
	}
	t := p.term
	if t == nil {
		return
	}
	if p.book.Merging() && t.direct.Err() == nil {
		t.endDirect()
		p.background(func(context.Context) { p.keepFetched(t) })
	}
	if t.hasGrant && p.book.KeptRank() == 0 {
		sleep.Wake(t.renew)
	}
	if !p.isTelling && p.hasUntold() {
		p.isTelling = true
		p.background(p.tellAll)
	}
}

// during is update for the result of a term's work, which counts only while the term lasts.
func (p *place) during(t *term, change func(*placer.Book)) {
	p.update(func(b *placer.Book) {
		if p.term == t {
			change(b)
		}
	})
}

// await returns once ready, which is called with mu held, reports true. It reports false if ctx ends first.
func (p *place) await(ctx context.Context, ready func(*placer.Book) bool) bool {
	for {
		p.mu.Lock()
		if ready(p.book) {
			p.mu.Unlock()
			return true
		}
		news := p.news.Next()
		p.mu.Unlock()
		if !sleep.Until(ctx, news) {
			return false
		}
	}
}

// commit returns once all that the book has said so far is on disk. Those who call at once share a sync.
func (p *place) commit() error {
	p.saving.Lock()
	defer p.saving.Unlock()
	p.mu.Lock()
	b := p.book
	unsaved := b.Unsaved()
	b.SetUnsaved(false)
	p.mu.Unlock()
	if !unsaved {
		return nil
	}
	err := p.save()
	if err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		b.SetUnsaved(true)
		return connect.NewError(connect.CodeUnavailable, fmt.Errorf("the proxy cannot save its state: %w; try again", err))
	}
	return nil
}

// follows reports whether a call is from a book's master, in its session.
func follows(b *placer.Book, c *call) bool {
	if b == nil {
		return false
	}
	master, current := b.Master()
	return current != nil && sessionOf(c) == session{attemptOf(master.Key, master.Node), current.Number}
}

func (p *place) intercept(ctx context.Context, c *call) (proto.Message, error) {
	if !isMasters(c.request) {
		return p.next.intercept(ctx, c)
	} else if _, ok := c.request.(*heddlev1.RegisterRequest); ok {
		return p.register(ctx, c)
	}
	p.mu.Lock()
	t, current, standby := p.term, follows(p.book, c), follows(p.heir, c)
	if note := c.header.Get(auth.ThrottledHeader); note != "" {
		p.note = note
	}
	p.mu.Unlock()
	if standby {
		return p.serveStandby(ctx, c)
	} else if !current {
		return p.next.intercept(ctx, c)
	}
	response, err := p.serve(ctx, t, c)
	if _, finished := response.(*heddlev1.FinishResponse); finished || connect.CodeOf(err) == connect.CodeAborted {
		p.endSession(t)
	}
	return response, err
}

func (p *place) endSession(t *term) {
	p.during(t, func(b *placer.Book) {
		b.End()
		p.beginTerm()
	})
}

// send makes a call of the proxy's own, in the name of a term's master.
func (p *place) send(ctx context.Context, t *term, procedure string, request proto.Message) (proto.Message, error) {
	c := &call{procedure: procedure, caller: attemptOf(t.applicant.Key, t.applicant.Node), request: request, header: http.Header{}}
	p.mu.Lock()
	if p.note != "" {
		c.header.Set(auth.ThrottledHeader, p.note)
		p.note = ""
	}
	p.mu.Unlock()
	response, err := p.next.intercept(ctx, c)
	if connect.CodeOf(err) == connect.CodeAborted {
		p.endSession(t)
	}
	return response, err
}
