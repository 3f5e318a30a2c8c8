package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
	"github.com/heddle-scheduler/heddle/internal/trace"
)

// freeRetries is how many of a pod's placements may turn out to be out of date before it rests.
const freeRetries = 3

// binding is what a goroutine needs to bind one pod. It does not touch pod.
type binding struct {
	pod    *pod
	object *v1.Pod
	node   string
	span   *telemetry.Span
}

// place takes a placement if all of it still holds, and starts its bindings.
func (s *Scheduler) place(placement *heddlev1.ShimPlacement) {
	a := s.asks[placement.Ask]
	if a != nil {
		s.withdraw(a)
		err := s.assume(a, placement)
		if err == nil {
			s.bind(a, trace.Parse(placement.Traceparent))
			return
		}
		s.metrics.outdated.Inc()
		s.Log.DebugContext(a.pods[0].traced(), "a placement no longer holds", "ask", a.id, "reason", err)
		for _, p := range a.pods {
			s.uncount(p)
			if s.dirtyPods.add(p); p.setbacks < freeRetries {
				p.setbacks++
			} else {
				s.rest(p, reason{reasonPlacement, err.Error()})
			}
		}
	}
	for _, allocation := range placement.Allocations {
		s.shim.Release(allocation.Id)
	}
}

// assume counts each pod on its node, and if all fit gives them their allocations.
func (s *Scheduler) assume(a *ask, placement *heddlev1.ShimPlacement) error {
	if len(placement.Allocations) != len(a.pods) {
		return fmt.Errorf("the manager gave %d allocations for %d pods", len(placement.Allocations), len(a.pods))
	}
	given := map[*pod]*heddlev1.ShimAllocation{}
	for _, allocation := range placement.Allocations {
		part := int(allocation.Part)
		if part < 0 || part >= len(a.parts) || len(a.parts[part]) == 0 {
			return fmt.Errorf("the manager gave too many allocations for part %d", part)
		}
		p := a.parts[part][0]
		if why := s.objection(p, allocation.Node); why != "" {
			return fmt.Errorf("the manager chose the node %s for the pod %s, but %s", allocation.Node, p.object.Name, why)
		}
		s.count(p, s.nodes[allocation.Node])
		given[p], a.parts[part] = allocation, a.parts[part][1:]
	}
	s.flushNodes() // The manager must know which ports are taken before it has their tokens back.
	for p, allocation := range given {
		p.allocation, s.allocations[allocation.Id] = allocation, p
		s.setWaiting(p, false)
		// Removing a node drops its allocations, and this one may have been removed and put again since the placement came.
		s.hold(p, p.node.toldBefore > a.number)
	}
	return nil
}

func (s *Scheduler) bind(a *ask, placement trace.Context) {
	bindings := make([]binding, len(a.pods))
	for i, p := range a.pods {
		// A gang's ask is in the trace of its first pod, and the others link to it.
		parent, link := p.span.Context, placement
		if i == 0 && placement.Valid() {
			parent, link = placement, trace.Context{}
		}
		span := s.Tracer.Start(parent, "bind", trace.Attribute{Key: "k8s.pod.name", Value: p.object.Name}, trace.Attribute{Key: "k8s.node.name", Value: p.node.name})
		span.Link = link
		bindings[i] = binding{p, p.object, p.node.name, span}
	}
	s.binding += len(bindings)
	g := a.pods[0].gang
	if g == nil || g.whole() {
		// Of a whole gang, each further pod has an ask of its own.
		b := bindings[0]
		go func(ctx context.Context) { s.finish(b, s.writer.bind(ctx, b.object, b.node, nil, 0)) }(s.ctx)
		return
	}
	for _, p := range a.pods {
		p.provisional = true
	}
	g.binding = true
	go s.bindGang(s.ctx, g, bindings)
}

// bindGang binds nothing unless the server says that it would take every binding. After that it persists.
func (s *Scheduler) bindGang(ctx context.Context, g *gang, bindings []binding) {
	annotations := map[string]string{gangAnnotation: g.name}
	err := each(bindings, func(b binding) error {
		if err := s.writer.try(ctx, func() error { return s.API.Bind(ctx, b.object, b.node, annotations, true) }); err != nil {
			return fmt.Errorf("a trial of binding the gang's pod %s failed: %w", b.object.Name, err)
		}
		return nil
	})
	refused := false
	if err != nil {
		for _, b := range bindings {
			s.finish(b, err)
		}
	} else {
		refused = nil != each(bindings, func(b binding) error {
			err := s.writer.bind(ctx, b.object, b.node, annotations, s.GangTimeout)
			if s.finish(b, err); !errors.Is(err, errGone) {
				return err
			}
			return nil
		})
	}
	s.post(func() {
		if g.binding = false; refused {
			g.deadline = time.Now() // It has had its time.
		}
		s.dirtyGangs.add(g)
	})
}

// each calls f for all items at once, and returns the error of the first that has one.
func each[T any](items []T, f func(T) error) error {
	errs := make([]error, len(items))
	var calls sync.WaitGroup
	for i, item := range items {
		calls.Go(func() { errs[i] = f(item) })
	}
	calls.Wait()
	return cmp.Or(errs...)
}

// finish hands the loop a binding's known outcome.
func (s *Scheduler) finish(b binding, err error) {
	b.span.Finish(err)
	s.post(func() {
		p := b.pod
		switch s.binding--; {
		case s.ctx.Err() != nil: // It was cut short, and nothing is known.
		case err == nil:
			s.metrics.bindings.WithLabelValues("bound").Inc()
			s.Log.DebugContext(p.traced(), "bound a pod", "pod", p.name(), "node", b.node)
			s.noteBound(p)
		case p.gone || p.bound:
			s.metrics.bindings.WithLabelValues("gone").Inc()
		default:
			s.metrics.bindings.WithLabelValues("failed").Inc()
			s.Log.WarnContext(p.traced(), "a binding failed", "pod", p.name(), "node", b.node, "error", err)
			p.provisional = false
			s.vacate(p)
			s.rest(p, reason{reasonBinding, err.Error()})
		}
	})
}
