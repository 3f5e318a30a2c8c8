package proxy

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/heddle-scheduler/heddle/internal/member"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1/proxyv1connect"
	"github.com/heddle-scheduler/heddle/internal/proxy/placer"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// streamLinger is how long a stream that is not needed stays open, which spares the next wish a handshake.
	streamLinger = time.Minute
	// maxResponseBytes has room for a node's standings after a long wait.
	maxResponseBytes = 16 << 20
)

// streams is one book's streams to nodes. The place's mu guards it.
type streams struct {
	place *place
	book  *placer.Book
	ctx   context.Context
	end   context.CancelFunc
	// stirs has, for each node that has a goroutine, what wakes that.
	stirs map[string]chan struct{}
}

type placeStream = connect.BidiStreamForClientSimple[proxyv1.PlaceRequest, proxyv1.PlaceResponse]

func newStreams(p *place) *streams {
	s := &streams{place: p, book: p.book, stirs: map[string]chan struct{}{}}
	s.ctx, s.end = context.WithCancel(p.life)
	return s
}

// stir follows each step of the book's. The caller holds mu.
func (s *streams) stir() {
	for _, node := range s.book.TakeStirred() {
		if stir := s.stirs[node]; stir != nil {
			sleep.Wake(stir)
		} else if s.book.Needs(node) {
			stir := make(chan struct{}, 1)
			s.stirs[node] = stir
			s.place.background(func(context.Context) { s.keepOpen(node, stir) })
		}
	}
}

// keepOpen holds a stream to a node for as long as the book needs one.
func (s *streams) keepOpen(node string, stir chan struct{}) {
	for {
		var candidate *proxyv1.Candidate
		var first *proxyv1.PlaceRequest
		s.place.update(func(*placer.Book) {
			if s.book.Needs(node) {
				candidate, first = s.book.Open(time.Now(), node)
			} else {
				delete(s.stirs, node)
			}
		})
		if first == nil {
			return
		}
		err := s.run(candidate, first, stir)
		if connect.CodeOf(err) == connect.CodePermissionDenied {
			s.place.log.Debug("a node refuses a grant", "node", node, "error", err)
		}
		var wait time.Duration
		s.place.update(func(*placer.Book) { wait = s.book.Cut(time.Now(), node, err != nil) })
		if !sleep.For(s.ctx, wait) {
			return
		}
	}
}

// run returns nil once the stream has long been of no use. Nothing is heard from it afterwards.
func (s *streams) run(node *proxyv1.Candidate, first *proxyv1.PlaceRequest, stir chan struct{}) error {
	ctx, cancel := context.WithCancelCause(s.ctx)
	defer cancel(nil)
	client, err := s.place.cluster.dial(ctx, node)
	if err != nil {
		return err
	}
	stream, err := proxyv1connect.NewPlacementServiceClient(client, member.LineURL,
		connect.WithAcceptCompression("gzip", nil, nil), connect.WithReadMaxBytes(maxResponseBytes)).Place(ctx)
	if err != nil {
		return err
	}
	heard := make(chan struct{})
	go func() {
		defer close(heard)
		for ctx.Err() == nil {
			if response, err := stream.Receive(); err != nil {
				cancel(err)
			} else {
				s.place.update(func(*placer.Book) { s.book.Hear(time.Now(), node.Name, response) })
			}
		}
	}()
	err = s.send(ctx, stream, node.Name, first, stir)
	cancel(nil)
	_ = stream.CloseRequest()
	<-heard
	_ = stream.CloseResponse()
	return err
}

func (s *streams) send(ctx context.Context, stream *placeStream, node string, request *proxyv1.PlaceRequest, stir chan struct{}) error {
	idle := time.NewTimer(streamLinger)
	defer idle.Stop()
	for needed := true; needed; s.place.look(func(*placer.Book) { request = s.book.Next(node) }) {
		if request == nil {
			select {
			case <-stir:
			case <-idle.C:
				s.place.look(func(*placer.Book) { needed = s.book.Needs(node) })
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			idle.Reset(streamLinger)
			continue
		}
		// A launch that a restart lost would leave its name and its rank free to be used again.
		if slices.ContainsFunc(request.Wishes, func(wish *proxyv1.Wish) bool { return wish.Request != nil }) {
			if err := s.place.commit(); err != nil {
				return err
			}
		}
		// When the stream has ended, Send says only that, and Receive says why.
		if err := stream.Send(request); errors.Is(err, io.EOF) {
			<-ctx.Done()
			return context.Cause(ctx)
		} else if err != nil {
			return err
		}
	}
	return nil
}
