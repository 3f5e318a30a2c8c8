package ui

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/a-h/templ"

	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/format"
)

// mostQueues is how many a page shows.
const mostQueues = 500

type queuesView struct {
	*visit
	queues []*heddlev1.Queue
	// more is how many are left out.
	more int
	// scale is the length of every bar of a resource, so that queues can be compared: the cluster's capacity, unless a queue has more.
	scale map[string]float64
}

func (s *Server) queuesPage(ctx context.Context, v *visit) (templ.Component, error) {
	queues, err := all(v, s.client.Queues(ctx, nil))
	if err != nil {
		return nil, err
	}
	samples, err := s.client.Samples(ctx, &heddlev1.ListSamplesRequest{Span: durationpb.New(time.Minute)})
	typed := strings.ToLower(strings.TrimSpace(v.query.Get("q")))
	queues = slices.DeleteFunc(queues, func(q *heddlev1.Queue) bool { return !strings.Contains(strings.ToLower(q.Name), typed) })
	view := &queuesView{visit: v, queues: queues[:min(len(queues), mostQueues)], more: len(queues) - mostQueues, scale: map[string]float64{}}
	for _, sample := range samples.GetSamples() {
		maps.Copy(view.scale, sample.Capacity)
	}
	for _, q := range view.queues {
		for _, name := range resourcesOf(q) {
			view.scale[name] = max(view.scale[name], q.Allocated[name]+yielding(q, name), q.Guaranteed[name], q.Max[name])
		}
	}
	return queuesBody(view), err
}

// resourcesOf returns those that a queue has a setting for, holds or waits for.
func resourcesOf(q *heddlev1.Queue) []string {
	return slices.DeleteFunc(format.ResourceNames(q.Allocated, q.Guaranteed, q.Max, q.Pending, q.Preemptible, q.Revocable), func(name string) bool {
		_, limited := q.Max[name]
		return !limited && q.Allocated[name]+q.Guaranteed[name]+q.Pending[name]+yielding(q, name) == 0
	})
}

func yielding(q *heddlev1.Queue, name string) float64 { return q.Preemptible[name] + q.Revocable[name] }

// branch cuts a queue's path before its own name. In a search its parent may be missing, so it keeps the whole.
func (v *queuesView) branch(q *heddlev1.Queue) (depth int, name string) {
	if v.query.Get("q") != "" {
		return 0, q.Name
	}
	return strings.Count(q.Name, "."), q.Name[strings.LastIndexByte(q.Name, '.')+1:]
}

func queueSpans(q *heddlev1.Queue, name string) []span {
	held, guaranteed := q.Allocated[name], q.Guaranteed[name]
	return []span{
		{class: "promised", to: guaranteed},
		{class: "used", to: min(held, guaranteed)},
		{class: "reserved", from: guaranteed, to: held},
		{class: "revocable", from: held, to: held + yielding(q, name)},
	}
}

// standing says how a queue's share of a resource stands against its guarantee.
func standing(q *heddlev1.Queue, name string) string {
	parts := []string{format.Level(name, q.Allocated[name]) + " held"}
	if q.Guaranteed[name] > 0 {
		parts[0] = format.Level(name, q.Allocated[name]) + " of " + format.Level(name, q.Guaranteed[name]) + " guaranteed"
	}
	if limit, limited := q.Max[name]; limited {
		parts = append(parts, "at most "+format.Level(name, limit))
	}
	if yielding(q, name) > 0 {
		parts = append(parts, format.Level(name, yielding(q, name))+" that yields")
	}
	if q.Pending[name] > 0 {
		parts = append(parts, format.Level(name, q.Pending[name])+" waiting")
	}
	return strings.Join(parts, ", ")
}
