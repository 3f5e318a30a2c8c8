package telemetry

import (
	"cmp"
	"context"
	"encoding/binary"
	"log/slog"
	"math/rand/v2"
	"os"
	"time"

	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	oteltrace "go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/heddle-scheduler/heddle/internal/trace"
)

// Unless a sampler is chosen, a service starts traces only within a budget of spans. That is
// every job of most clusters, and it caps what tracing costs the busiest. Nobody knows how many
// spans a trace will have, so it costs traceCost to start, and its facts are paid for as they come.
const (
	spanRate, spanBurst = 2000, 4000
	traceCost           = 20
	// maxDebt is the most that a flood of facts can take from the future: ten seconds' worth.
	maxDebt = 10 * spanRate
)

// Tracer records the spans of one service. A nil Tracer records nothing, and passes contexts on.
// It is safe for concurrent use, and only Close waits.
type Tracer struct {
	queue   *queue
	service *service
	// budget is nil if a sampler was chosen.
	budget *rate.Limiter
}

// StartTracing returns the process's tracer, or nil if the OTEL_* variables name no collector.
// The service's name applies unless they give another. Nothing is dialled before there is a span to send.
func StartTracing(name string, log *slog.Logger) *Tracer {
	s, on := environment{os.Getenv, log}.settings()
	if !on {
		return nil
	}
	otel.SetLogger(sdkLog(log))
	return newTracer(startQueue(s, log), &service{name: name})
}

func newTracer(q *queue, s *service) *Tracer {
	t := &Tracer{queue: q, service: s}
	if q.settings.sampler == nil {
		t.budget = rate.NewLimiter(spanRate, spanBurst)
	}
	return t
}

// Hosted returns a tracer for another daemon in this process, such as "agent". It shares this one's
// buffer and needs no Close. Its service is heddle-ROLE, or NAME-ROLE if the variables name the process.
func (t *Tracer) Hosted(role string) *Tracer {
	if t == nil {
		return nil
	}
	return newTracer(t.queue, &service{name: "heddle", suffix: "-" + role})
}

// Close makes one attempt, of at most that long, to send the spans that are left.
func (t *Tracer) Close(patience time.Duration) {
	if t != nil {
		t.queue.close(patience)
	}
}

// Sample decides whether a trace that has no parent is recorded. With no tracer
// it says yes, since a no would also silence the processes further on.
func (t *Tracer) Sample(id [16]byte) bool { return t == nil || t.sample(trace.Context{}, id) }

func (t *Tracer) sample(parent trace.Context, id [16]byte) bool {
	switch {
	case t.budget == nil:
		decision := t.queue.settings.sampler.ShouldSample(sdktrace.SamplingParameters{ParentContext: withParent(context.Background(), parent), TraceID: id})
		return decision.Decision == sdktrace.RecordAndSample
	case parent.Valid():
		return parent.Sampled
	}
	return t.budget.AllowN(time.Now(), traceCost)
}

// Record exports facts as spans with exactly their ids, if they are sampled. They must not change afterwards.
func (t *Tracer) Record(facts ...trace.Fact) {
	if t == nil || len(facts) == 0 {
		return
	}
	if now := time.Now(); t.budget != nil && t.budget.TokensAt(now) > -maxDebt {
		t.budget.ReserveN(now, min(len(facts), spanBurst))
	}
	for i := range facts {
		// A root has had its decision. A sampler that ignores parents can still leave out another's trace.
		if f := &facts[i]; f.Context.Sampled && (!f.Parent.Valid() || t.sample(f.Parent, f.Context.Trace)) {
			t.queue.add(t.service, oteltrace.SpanKindInternal, f)
		}
	}
}

// Span is a fact that is still happening. Its owner may change any field before Finish.
type Span struct {
	trace.Fact
	// Server marks the span of a call that this process serves.
	Server bool
	tracer *Tracer
}

// Start begins a span beneath parent, or a new trace if that is not valid.
// With no tracer the span's Context is the parent, so it can always be passed on.
func (t *Tracer) Start(parent trace.Context, name string, attributes ...trace.Attribute) *Span {
	s := &Span{tracer: t, Fact: trace.Fact{Name: name, Context: parent, Parent: parent, Start: time.Now(), Attributes: attributes}}
	if t == nil {
		return s
	}
	if !parent.Valid() {
		binary.BigEndian.PutUint64(s.Context.Trace[:8], rand.Uint64())
		binary.BigEndian.PutUint64(s.Context.Trace[8:], rand.Uint64())
	}
	binary.BigEndian.PutUint64(s.Context.Span[:], cmp.Or(rand.Uint64(), 1))
	s.Context.Sampled = t.sample(parent, s.Context.Trace)
	return s
}

// Set adds an attribute: a string, a bool, an integer or a float64.
func (s *Span) Set(key string, value any) {
	s.Attributes = append(s.Attributes, trace.Attribute{Key: key, Value: value})
}

// Finish exports the span, as failed if err is not nil. It ends now, unless End is set. A second call does nothing.
func (s *Span) Finish(err error) {
	t := s.tracer
	if s.tracer = nil; t == nil || !s.Context.Sampled {
		return
	}
	if s.End.IsZero() {
		s.End = time.Now()
	}
	if err != nil {
		s.Failure = err.Error()
	}
	kind := oteltrace.SpanKindInternal
	if s.Server {
		kind = oteltrace.SpanKindServer
	}
	t.queue.add(t.service, kind, &s.Fact)
}
