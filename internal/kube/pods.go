package kube

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	v1 "k8s.io/api/core/v1"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/kube/translate"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
	"github.com/heddle-scheduler/heddle/internal/trace"
)

// pod is one of this scheduler's, or another's that is on a node.
type pod struct {
	object     *v1.Pod
	ours       bool
	since      time.Time
	requests   translate.Amounts
	ports      []translate.Port
	repulsions []translate.Repulsion
	claims     []string

	// node is where it is counted: where it is bound, or from its placement until its binding is known to have failed.
	node        *node
	bound, gone bool
	evicting    bool
	allocation  *heddlev1.ShimAllocation
	// wants is the application of its labels, as they were when it last had no node.
	wants       translate.Application
	application *application
	gang        *gang
	gangSize    int
	// provisional says that it went to its node with a gang that has not yet been whole.
	provisional bool

	// rule is nil while something keeps it from being asked for.
	rule *translate.Rule
	ask  *ask
	// setbacks counts the placements and asks that came to nothing, after which it rests.
	setbacks int
	resting  bool
	reason   reason
	reported report
	span     *telemetry.Span
}

type application struct {
	translate.Application
	pods set[*pod]
}

func (p *pod) name() string { return p.object.Namespace + "/" + p.object.Name }

func (p *pod) leaving() bool { return p.evicting || p.object.DeletionTimestamp != nil }

// traced returns a context with which a line in the log names the pod's trace.
func (p *pod) traced() context.Context {
	if p.span == nil {
		return context.Background()
	}
	return telemetry.WithContext(context.Background(), p.span.Context)
}

func (p *pod) finishSpan(err error) {
	if p.span != nil {
		p.span.Finish(err)
	}
}

func byAge(pods []*pod) []*pod {
	slices.SortFunc(pods, func(a, b *pod) int {
		return cmp.Or(a.since.Compare(b.since), cmp.Compare(a.object.Name, b.object.Name))
	})
	return pods
}

func (s *Scheduler) podChanged(object *v1.Pod, gone bool) {
	p, ours := s.pods[object.UID], object.Spec.SchedulerName == s.Name
	ended := object.Status.Phase == v1.PodSucceeded || object.Status.Phase == v1.PodFailed
	// A pod that finishes before the rest of its gang is bound still counts towards it.
	awaited := ours && object.Status.Phase == v1.PodSucceeded && isProvisional(object)
	if gone || ended && !awaited || !ours && object.Spec.NodeName == "" {
		if p != nil {
			s.forget(p)
		}
		return
	}
	if p == nil {
		p = s.newPod(object, ours)
	}
	p.object = object
	if ours {
		s.dirtyPods.add(p)
	}
	if object.Spec.NodeName != "" && !isProvisional(object) {
		p.provisional = false
	}
	if ended {
		s.vacate(p)
		s.noteBound(p)
		return
	}
	n, requests := p.node, translate.Requests(object)
	if object.Spec.NodeName != "" {
		n = s.nodeNamed(object.Spec.NodeName)
		s.noteBound(p)
	}
	if n != p.node || !maps.Equal(requests, p.requests) {
		s.uncount(p)
		if p.requests = requests; n != nil {
			s.count(p, n)
		}
	}
}

func (s *Scheduler) newPod(object *v1.Pod, ours bool) *pod {
	p := &pod{
		object: object, ours: ours, since: time.Now(), bound: object.Spec.NodeName != "", provisional: ours && isProvisional(object),
		ports: translate.Ports(object), repulsions: translate.Repulsions(object), claims: translate.Claims(object),
	}
	// The time of creation keeps its place across restarts, but is only good to the second.
	if created := object.CreationTimestamp.Time; p.since.Sub(created) > 2*time.Second || !s.listed {
		p.since = created
	}
	s.pods[object.UID] = p
	if ours {
		_ = s.classify(p) // If it waits, the error comes up again.
	}
	if ours && !p.bound {
		p.span = s.Tracer.Start(trace.Parse(object.Annotations["traceparent"]), "pod",
			trace.Attribute{Key: "k8s.namespace.name", Value: object.Namespace}, trace.Attribute{Key: "k8s.pod.name", Value: object.Name},
			trace.Attribute{Key: "k8s.pod.uid", Value: string(object.UID)})
	}
	return p
}

// classify reads a pod's application and gang from its labels.
func (s *Scheduler) classify(p *pod) error {
	declared, err := translate.GangOf(p.object)
	p.wants, p.gangSize = translate.ApplicationOf(p.object), declared.Size
	s.joinGang(p, declared.Name)
	return err
}

// noteBound follows the answer to a binding, and the informer's word of it, in either order.
func (s *Scheduler) noteBound(p *pod) {
	if !p.bound {
		p.bound = true
		s.metrics.wait.Observe(max(time.Since(p.since).Seconds(), 0))
		p.finishSpan(nil)
	}
}

// vacate ends all that a pod holds or asks for.
func (s *Scheduler) vacate(p *pod) {
	s.withdraw(p.ask)
	s.release(p)
	s.uncount(p)
	s.join(p, nil)
	s.setWaiting(p, false)
}

func (s *Scheduler) forget(p *pod) {
	s.vacate(p)
	s.joinGang(p, "")
	p.gone = true
	p.finishSpan(errors.New("the pod ended or was deleted before it was bound"))
	delete(s.pods, p.object.UID)
}

func (s *Scheduler) setWaiting(p *pod, is bool) {
	if !is {
		p.reason, p.rule = reason{}, nil
		delete(s.waiting, p)
		delete(s.mounting, p)
	} else if s.waiting.add(p); len(p.claims) > 0 {
		s.mounting.add(p)
	}
}

func (s *Scheduler) reconcilePod(p *pod) {
	switch {
	case p.gone:
		return
	case p.node != nil:
		s.withdraw(p.ask)
		s.setWaiting(p, false)
		s.hold(p, false)
	case p.bound: // It has finished.
	case p.leaving() || len(p.object.Spec.SchedulingGates) > 0:
		s.vacate(p)
	default:
		s.setWaiting(p, true)
		if s.prepare(p); p.rule != nil && p.gang == nil {
			s.want([]*pod{p})
		}
	}
	if p.gang != nil {
		s.dirtyGangs.add(p.gang)
	}
}

// prepare gives a waiting pod its rule, or else its reason.
func (s *Scheduler) prepare(p *pod) {
	p.rule = nil
	gangErr := s.classify(p)
	volumes, volumeErr := s.storage.Of(p.object)
	switch unsupported := translate.Unsupported(p.object, p.requests); {
	case len(unsupported) > 0:
		s.setReason(p, reason{reasonUnsupported, "Heddle does not support " + strings.Join(unsupported, ", nor ") + "; remove that, or use another scheduler"})
	case gangErr != nil:
		s.setReason(p, reason{reasonUnsupported, gangErr.Error()})
	case volumeErr != nil:
		s.setReason(p, reason{reasonVolume, volumeErr.Error()})
	case !p.resting:
		p.rule = translate.RuleOf(p.object, volumes, s.forbidden(p)).Sharing(s.shared(p))
		return
	}
	s.withdraw(p.ask)
}

// rest keeps a pod from being asked for, for longer after each setback.
func (s *Scheduler) rest(p *pod, why reason) {
	s.withdraw(p.ask)
	s.setReason(p, why)
	p.rule = nil
	if !p.resting {
		s.after(time.Second<<min(p.setbacks, 5), func() {
			p.resting = false
			s.dirtyPods.add(p)
		})
		p.resting, p.setbacks = true, p.setbacks+1
	}
	s.dirtyPods.add(p)
}

// join moves a pod, which holds nothing, to an application or to none.
func (s *Scheduler) join(p *pod, to *translate.Application) {
	if a := p.application; a != nil && (to == nil || to.ID != a.ID) {
		if delete(a.pods, p); len(a.pods) == 0 {
			delete(s.applications, a.ID)
			s.shim.RemoveApplication(a.ID)
		}
		p.application = nil
	}
	if to == nil || p.application != nil {
		return
	}
	a := s.applications[to.ID]
	if a == nil || a.Priority < to.Priority {
		a = cmp.Or(a, &application{pods: set[*pod]{}})
		a.Application, s.applications[to.ID] = *to, a
		s.shim.PutApplication(&heddlev1.ShimApplication{Id: a.ID, User: a.User, Queue: a.Queue, PreferredQueue: a.PreferredQueue, Priority: a.Priority, Gang: a.Gang})
	}
	a.pods.add(p)
	p.application = a
}

// hold has the manager count a pod that is on a node, unless it already does so at the right size.
func (s *Scheduler) hold(p *pod, anyway bool) {
	if p.allocation != nil && p.allocation.Node != p.node.name {
		s.release(p) // Someone else bound it first.
	}
	resources := p.requests.Bounded().Wire()
	if p.allocation == nil {
		s.join(p, &p.wants)
		p.allocation = &heddlev1.ShimAllocation{Id: string(p.object.UID), Application: p.application.ID, Node: p.node.name, StartedAt: timestamppb.Now(), Time: limitOf(p)}
		if started := p.object.Status.StartTime; started != nil {
			p.allocation.StartedAt = timestamppb.New(started.Time)
		}
		s.allocations[p.allocation.Id] = p
	} else if !anyway && maps.Equal(resources, p.allocation.Resources) {
		return
	}
	p.allocation = proto.CloneOf(p.allocation)
	p.allocation.Resources = resources
	s.shim.Hold(p.allocation)
}

func (s *Scheduler) release(p *pod) {
	if p.allocation != nil {
		s.shim.Release(p.allocation.Id)
		delete(s.allocations, p.allocation.Id)
		p.allocation = nil
	}
}
