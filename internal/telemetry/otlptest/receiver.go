package otlptest

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	collectorv1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

// patience is how long Await waits, on a machine that may be very busy.
const patience = time.Minute

// Mode is how a receiver treats what is sent to it.
type Mode int

const (
	// Up takes every span.
	Up Mode = iota
	// Down closes each connection. The port stays bound, so that no other test can get it.
	Down
	// Stuck answers nothing until the mode changes, and then as Busy does.
	Stuck
	// Busy answers that the sender should try again.
	Busy
	// Refusing answers that the request is bad.
	Refusing
	// Picky takes all but the first span of each request, and says so.
	Picky
	// Throttling answers as Busy does, and asks for a Pause first.
	Throttling
)

// Pause is what a Throttling receiver asks for.
const Pause = time.Second

// Receiver takes spans by OTLP over HTTP with protobuf, and over gRPC, on one port.
type Receiver struct {
	// URL is the endpoint for either protocol.
	URL string

	t  testing.TB
	mu sync.Mutex
	// changed is closed and replaced at each change of the fields below.
	changed     chan struct{}
	mode        Mode
	spans       []Span
	turnedAway  int
	header      http.Header
	connections map[net.Conn]bool
}

// Start returns a receiver that is up until the test ends.
func Start(t testing.TB) *Receiver {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &Receiver{URL: "http://" + listener.Addr().String(), t: t, changed: make(chan struct{}), connections: map[net.Conn]bool{}}
	const export = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/traces", r.serveHTTP)
	mux.Handle(export, connect.NewUnaryHandler(export, r.serveGRPC))
	server := &http.Server{Handler: mux, Protocols: new(http.Protocols), ConnState: r.track}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }() // It ends with Close.
	t.Cleanup(func() { server.Close() })
	return r
}

// Env returns the variables with which a process exports here, over HTTP and with little delay.
// Add OTEL_EXPORTER_OTLP_PROTOCOL=grpc for gRPC.
func (r *Receiver) Env() []string {
	return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + r.URL, "OTEL_BSP_SCHEDULE_DELAY=20"}
}

func (r *Receiver) change(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
	close(r.changed)
	r.changed = make(chan struct{})
}

// Set changes the mode.
func (r *Receiver) Set(mode Mode) {
	r.change(func() {
		if r.mode = mode; mode == Down {
			for conn := range r.connections {
				conn.Close()
			}
		}
	})
}

func (r *Receiver) track(conn net.Conn, state http.ConnState) {
	r.change(func() {
		switch {
		case state == http.StateNew && r.mode == Down:
			r.turnedAway++
			conn.Close()
		case state == http.StateNew:
			r.connections[conn] = true
		case state == http.StateClosed:
			delete(r.connections, conn)
		}
	})
}

// until waits for a condition, which is called with the lock held.
func (r *Receiver) until(ctx context.Context, holds func() bool) bool {
	for {
		r.mu.Lock()
		ok, changed := holds(), r.changed
		r.mu.Unlock()
		if ok {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func (r *Receiver) take(ctx context.Context, header http.Header, request *collectorv1.ExportTraceServiceRequest) (*collectorv1.ExportTraceServiceResponse, error) {
	response := &collectorv1.ExportTraceServiceResponse{}
	var mode Mode
	r.change(func() {
		switch mode, r.header = r.mode, header; mode {
		case Up:
			r.spans = append(r.spans, spansOf(request)...)
		case Picky:
			r.spans = append(r.spans, spansOf(request)[1:]...)
			response.PartialSuccess = &collectorv1.ExportTracePartialSuccess{RejectedSpans: 1, ErrorMessage: "not that one"}
		default:
			r.turnedAway++
		}
	})
	busy := connect.NewError(connect.CodeUnavailable, errors.New("busy"))
	switch mode {
	case Up, Picky:
		return response, nil
	case Throttling:
		detail, _ := connect.NewErrorDetail(&errdetails.RetryInfo{RetryDelay: durationpb.New(Pause)}) // It is a constant.
		busy.AddDetail(detail)
	case Refusing:
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("refused"))
	case Stuck:
		r.until(ctx, func() bool { return r.mode != Stuck })
	}
	return nil, busy
}

func (r *Receiver) serveGRPC(ctx context.Context, request *connect.Request[collectorv1.ExportTraceServiceRequest]) (*connect.Response[collectorv1.ExportTraceServiceResponse], error) {
	response, err := r.take(ctx, request.Header(), request.Msg)
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(response), nil
}

func (r *Receiver) serveHTTP(w http.ResponseWriter, request *http.Request) {
	var message collectorv1.ExportTraceServiceRequest
	body, err := io.ReadAll(request.Body)
	if err != nil || proto.Unmarshal(body, &message) != nil {
		r.change(func() { r.header = request.Header })
		http.Error(w, "not protobuf", http.StatusBadRequest)
		return
	}
	switch response, err := r.take(request.Context(), request.Header, &message); {
	case err == nil:
		body, _ = proto.Marshal(response) // Its one text is a constant.
		w.Header().Set("Content-Type", "application/x-protobuf")
		_, _ = w.Write(body)
	case connect.CodeOf(err) == connect.CodeUnavailable:
		if busy, ok := errors.AsType[*connect.Error](err); ok && len(busy.Details()) > 0 {
			w.Header().Set("Retry-After", strconv.Itoa(int(Pause/time.Second)))
		}
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

// Spans returns what has been taken so far, in order.
func (r *Receiver) Spans() Spans {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.spans)
}

// Header returns the headers of the latest request.
func (r *Receiver) Header() http.Header {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.header
}

func (r *Receiver) await(what string, holds func() bool) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if !r.until(ctx, holds) {
		r.t.Fatalf("the receiver never got %s; it has:\n%v", what, r.Spans())
	}
}

// Await returns the spans once they satisfy a condition, or fails the test.
func (r *Receiver) Await(what string, holds func(Spans) bool) Spans {
	r.t.Helper()
	r.await(what, func() bool { return holds(r.spans) })
	return r.Spans()
}

// AwaitSpan returns the first span of a service with that name, and with the attributes that follow as keys and values.
func (r *Receiver) AwaitSpan(service, name string, attributes ...string) Span {
	r.t.Helper()
	find := func(spans Spans) Spans { return spans.Named(service, name, attributes...) }
	return find(r.Await("the span "+name+" of "+service, func(spans Spans) bool { return len(find(spans)) > 0 }))[0]
}

// AwaitTurnedAway returns once a connection or a request has been turned away.
func (r *Receiver) AwaitTurnedAway() {
	r.t.Helper()
	r.await("anything to turn away", func() bool { return r.turnedAway > 0 })
}
