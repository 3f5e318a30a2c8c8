package manager

import (
	"context"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	"github.com/heddle-scheduler/heddle/internal/manager/core"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

const (
	sampleInterval = 10 * time.Second
	sampleLife     = 24 * time.Hour
	// mostSamples is how many intervals an answer is cut into.
	mostSamples = 360
)

// samples is the cluster's totals over the last day. It outlasts a reload, but is not stored.
type samples struct {
	mu   sync.Mutex
	kept []core.Sample // oldest first
}

func (m *Manager) takeSamples() {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
		}
		// A standby, or a leader that is loading, leaves a gap.
		l := m.loop.Load()
		if sample, err := do(m.ctx, l, func(time.Time) (core.Sample, error) { return l.core.Sample(), nil }); err == nil {
			m.samples.add(sample)
		}
	}
}

func (s *samples) add(sample core.Sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kept = append(s.since(sample.Time.Add(-sampleLife)), sample)
}

// since needs the lock.
func (s *samples) since(start time.Time) []core.Sample {
	first, _ := slices.BinarySearchFunc(s.kept, start, func(s core.Sample, t time.Time) int { return s.Time.Compare(t) })
	return s.kept[first:]
}

// list returns the means of the samples of a span that ends now. Intervals begin at
// multiples of their length, so that what one call has shown, the next shows unchanged.
func (s *samples) list(now time.Time, span time.Duration) *heddlev1.ListSamplesResponse {
	s.mu.Lock()
	defer s.mu.Unlock()
	interval := (min(span, sampleLife)/mostSamples + sampleInterval - 1).Truncate(sampleInterval)
	response := &heddlev1.ListSamplesResponse{Interval: durationpb.New(max(interval, sampleInterval))}
	for rest := s.since(now.Add(-span)); len(rest) > 0; {
		count := 1
		for interval > sampleInterval && count < len(rest) && rest[count].Time.Truncate(interval).Equal(rest[0].Time.Truncate(interval)) {
			count++
		}
		response.Samples, rest = append(response.Samples, meanOf(rest[:count])), rest[count:]
	}
	return response
}

func meanOf(some []core.Sample) *heddlev1.Sample {
	mean := func(field func(core.Sample) resource.Vector) map[string]float64 {
		means := map[string]float64{}
		for _, name := range []string{resource.CPU, resource.Mem, resource.GPU} {
			for _, s := range some {
				means[name] += resource.ToFloat(name, field(s).Get(name))
			}
			means[name] /= float64(len(some))
		}
		return means
	}
	return &heddlev1.Sample{
		Time:      timestamppb.New(some[0].Time),
		Capacity:  mean(func(s core.Sample) resource.Vector { return s.Capacity }),
		Allocated: mean(func(s core.Sample) resource.Vector { return s.Allocated }),
		Used:      mean(func(s core.Sample) resource.Vector { return s.Used }),
		Lent:      mean(func(s core.Sample) resource.Vector { return s.Lent }),
	}
}

func (m clusterService) ListSamples(ctx context.Context, request *heddlev1.ListSamplesRequest) (*heddlev1.ListSamplesResponse, error) {
	if err := jobspec.CheckDuration("the span", request.Span); err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	now, err := asUser(ctx, m.loop.Load(), func(_ *core.Core, now time.Time, _ *core.User) (time.Time, error) { return now, nil })
	if err != nil {
		return nil, err
	}
	span := time.Hour
	if request.Span != nil {
		span = request.Span.AsDuration()
	}
	return m.samples.list(now, span), nil
}
