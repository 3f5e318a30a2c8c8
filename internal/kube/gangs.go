package kube

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// A gang's bindings are many writes, so the pods themselves record how far it got, for whoever leads next.
// A binding adds the annotation, and once the gang is whole each pod gets the condition. That tells
// a gang that was never whole, which is undone, from one that has lost a pod since, which is left alone.
const (
	gangAnnotation = "heddle/bound-with-gang"
	gangCondition  = "heddle/GangSettled"
)

func isProvisional(pod *v1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.Annotations[gangAnnotation] != "" && condition(pod, gangCondition) == nil
}

type gangKey struct{ namespace, name string }

type gang struct {
	gangKey
	pods set[*pod]
	// binding says that bindings which would make it whole are under way.
	binding bool
	// deadline is when it is undone. It is zero unless the gang is partly bound.
	deadline time.Time
}

// joinGang moves a pod to the gang of that name, or to none.
func (s *Scheduler) joinGang(p *pod, name string) {
	if g := p.gang; g != nil && g.name != name {
		s.withdraw(p.ask)
		delete(g.pods, p)
		s.dirtyGangs.add(g)
		p.gang = nil
	}
	if key := (gangKey{p.object.Namespace, name}); name != "" && p.gang == nil {
		if s.gangs[key] == nil {
			s.gangs[key] = &gang{gangKey: key, pods: set[*pod]{}}
		}
		s.withdraw(p.ask)
		p.gang = s.gangs[key]
		p.gang.pods.add(p)
	}
}

// census is a gang's pods that are not on their way out.
type census struct {
	size, bound                 int
	provisional, ready, blocked []*pod
}

func (g *gang) census() (c census) {
	for p := range g.pods {
		if p.leaving() || p.bound && p.node == nil && !p.provisional {
			continue
		}
		switch c.size = max(c.size, p.gangSize); {
		case p.bound:
			if c.bound++; p.provisional {
				c.provisional = append(c.provisional, p)
			}
		case p.node != nil:
		case p.rule != nil:
			c.ready = append(c.ready, p)
		default:
			c.blocked = append(c.blocked, p)
		}
	}
	return c
}

func (g *gang) whole() bool {
	c := g.census()
	return c.bound >= c.size
}

func (s *Scheduler) reconcileGang(g *gang) {
	if g.binding {
		return
	} else if len(g.pods) == 0 {
		if s.gangs[g.gangKey] == g {
			delete(s.gangs, g.gangKey)
		}
		return
	}
	c := g.census()
	switch {
	case c.bound >= c.size:
		g.deadline = time.Time{}
		s.settle(c.provisional, "Whole")
		for _, p := range c.ready {
			s.want([]*pod{p})
		}
		return
	case len(c.provisional) == 0:
		g.deadline = time.Time{}
	case g.deadline.IsZero():
		g.deadline = time.Now().Add(s.GangTimeout)
		s.after(s.GangTimeout, func() { s.dirtyGangs.add(g) })
	case !time.Now().Before(g.deadline):
		s.undo(g, c)
		return
	}
	s.askForGang(g, c)
}

// askForGang asks for the oldest pods that would make the gang whole, if there are enough.
func (s *Scheduler) askForGang(g *gang, c census) {
	ready, missing := byAge(c.ready), c.size-c.bound
	why := fmt.Sprintf("the gang %s needs %d pods, and has %d that are bound or can be placed", g.name, c.size, c.bound+len(ready))
	if len(c.blocked) > 0 {
		why += fmt.Sprintf("; see why its pod %s waits", byAge(c.blocked)[0].object.Name)
	}
	if i := slices.IndexFunc(ready, func(p *pod) bool { return p.wants.ID != ready[0].wants.ID }); i >= 0 {
		why = fmt.Sprintf("the pods %s and %s of the gang %s name different queues; give all of them one", ready[0].object.Name, ready[i].object.Name, g.name)
	} else if len(ready) >= missing {
		s.want(ready[:missing])
		ready, why = ready[missing:], fmt.Sprintf("the first %d pods of the gang %s are placed before this one", c.size, g.name)
	}
	shared := reason{reasonGang, why}
	if len(c.blocked) > 0 && c.blocked[0].resting && c.blocked[0].reason != (reason{}) {
		shared = c.blocked[0].reason // They rest together, but wake one by one.
	}
	for _, p := range ready {
		s.withdraw(p.ask)
		s.setReason(p, shared)
	}
}

// undo evicts the pods of a gang that has stayed partly bound. Kubernetes has no way to unbind one.
func (s *Scheduler) undo(g *gang, c census) {
	why := fmt.Sprintf("only %d of the %d pods of the gang %s could be bound within %s", c.bound, c.size, g.name, s.GangTimeout)
	s.Log.WarnContext(c.provisional[0].traced(), "undoing a gang", "namespace", g.namespace, "reason", why)
	for _, p := range c.provisional {
		if p.node == nil {
			s.settle([]*pod{p}, "Undone")
		} else {
			s.evict([]*pod{p}, "GangUndone", why)
		}
	}
	g.deadline = time.Time{}
	s.dirtyGangs.add(g)
}

// settle records that these pods are no longer to be undone.
func (s *Scheduler) settle(pods []*pod, how string) {
	for _, p := range pods {
		p.provisional = false
		go s.writeSettled(s.ctx, p.object, how)
	}
}

func (s *Scheduler) writeSettled(ctx context.Context, pod *v1.Pod, how string) {
	settled := v1.PodCondition{Type: gangCondition, Status: v1.ConditionTrue, Reason: how, LastTransitionTime: metav1.Now()}
	for delay := 100 * time.Millisecond; ; delay = min(2*delay, time.Minute) {
		err := s.writer.try(ctx, func() error { return s.API.SetCondition(ctx, pod, settled, false) })
		// The other two say that a new pod has its name.
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsConflict(err) || !sleep.For(ctx, delay) {
			return
		}
		s.Log.Warn("could not record that a gang is settled; trying again", "pod", pod.Namespace+"/"+pod.Name, "error", err)
	}
}
