package kube

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/kube/translate"
	"github.com/heddle-scheduler/heddle/internal/trace"
)

// maxOwnLabels is how many of a node's own labels go to the manager, which keeps gangs together by them.
const maxOwnLabels = 96

// node is a name that a Node has, or that pods are bound to.
type node struct {
	name string
	// object is nil if there is no such Node.
	object *v1.Node
	// open says that pods may be placed here: it exists, and the node selector takes it.
	open        bool
	allocatable translate.Amounts
	// used counts all of pods, and occupied those of other schedulers.
	pods           set[*pod]
	used, occupied translate.Amounts
	// rules are those that it passes, unless it is stale.
	rules set[*rule]
	stale bool
	// told says that the manager has it, since before the ask numbered toldBefore.
	told       bool
	toldBefore int64
	span       trace.Context
}

func (s *Scheduler) nodeNamed(name string) *node {
	if s.nodes[name] == nil {
		s.nodes[name] = &node{name: name, pods: set[*pod]{}, used: translate.Amounts{}, occupied: translate.Amounts{}, rules: set[*rule]{}}
	}
	return s.nodes[name]
}

func (s *Scheduler) nodeChanged(object *v1.Node, gone bool) {
	n := s.nodeNamed(object.Name)
	old, allocatable := n.object, translate.Allocatable(object)
	n.object, n.open = object, !gone && s.Nodes.Matches(labels.Set(object.Labels))
	relabelled := gone || old == nil || !maps.Equal(old.Labels, object.Labels)
	if gone {
		n.object = nil
	} else if !relabelled && reflect.DeepEqual(old.Spec, object.Spec) && maps.Equal(n.allocatable, allocatable) &&
		slices.Equal(old.Status.DeclaredFeatures, object.Status.DeclaredFeatures) {
		return // It is a heartbeat.
	}
	n.allocatable, n.stale = allocatable, true
	s.dirtyNodes.add(n)
	if relabelled {
		for p := range n.pods {
			s.repulsionsChanged(p)
		}
	}
}

// count adds a pod to a node's use.
func (s *Scheduler) count(p *pod, n *node) {
	p.node = n
	n.pods.add(p)
	s.tally(p, 1)
}

// uncount takes a pod off its node, if it has one.
func (s *Scheduler) uncount(p *pod) {
	if p.node != nil {
		delete(p.node.pods, p)
		s.tally(p, -1)
		p.node = nil
	}
}

func (s *Scheduler) tally(p *pod, sign int64) {
	n := p.node
	if n.used.Add(p.requests, sign); !p.ours {
		n.occupied.Add(p.requests, sign)
	}
	n.stale = n.stale || len(p.ports) > 0 || len(p.claims) > 0
	// The manager counts a plain pod of ours by its allocation.
	if n.stale || !p.ours || !n.open {
		s.dirtyNodes.add(n)
	}
	s.tallyRepulsions(p, sign)
	s.tallyClaims(p, sign)
}

// host returns an open node as rules see it.
func (s *Scheduler) host(n *node) translate.Host {
	host := translate.Host{Node: n.object, Attachable: func(driver string) int { return s.attachable(n, driver) }}
	host.Attached = func(driver, handle string) bool {
		_, has := s.attached(n, driver)[handle]
		return has
	}
	for p := range n.pods {
		host.Ports = append(host.Ports, p.ports...)
	}
	return host
}

// objection returns why a pod cannot go to a node now, or "".
func (s *Scheduler) objection(p *pod, name string) string {
	n := s.nodes[name]
	if n == nil || !n.open {
		return "it has gone"
	}
	for resource, amount := range p.requests {
		if n.used[resource]+amount > n.allocatable[resource] {
			return "it has too little " + resource
		}
	}
	if why := p.rule.Refuses(s.host(n)); why != "" {
		n.stale = true
		s.dirtyNodes.add(n)
		return "it is a node with " + why
	}
	return ""
}

func (s *Scheduler) flushNodes() {
	for _, n := range drain(&s.dirtyNodes) {
		s.judge(n)
		switch ours := n.used[translate.Pods] > n.occupied[translate.Pods]; {
		case n.open:
			s.tell(n, s.describe(n))
		case ours:
			// What runs there stays charged. The rest of the node is nobody's, or another scheduler's.
			held := maps.Clone(n.used)
			held.Add(n.occupied, -1)
			s.tell(n, &heddlev1.ShimNode{Name: n.name, Capacity: held.Bounded().Wire(), Closed: true})
		case n.told:
			s.shim.RemoveNode(n.name)
			s.metrics.nodes.Dec()
			n.told = false
		}
		if n.object == nil && len(n.pods) == 0 {
			delete(s.nodes, n.name)
		}
	}
}

func (s *Scheduler) tell(n *node, message *heddlev1.ShimNode) {
	if !n.told {
		span := s.Tracer.Start(trace.Context{}, "node", trace.Attribute{Key: "k8s.node.name", Value: n.name})
		n.told, n.toldBefore, n.span = true, s.lastAsk+1, span.Context
		span.Finish(nil)
		s.metrics.nodes.Inc()
	}
	message.Traceparent = n.span.String()
	s.shim.PutNode(message)
}

func (s *Scheduler) describe(n *node) *heddlev1.ShimNode {
	occupied := translate.Amounts{}
	for name, amount := range n.occupied {
		if offered := n.allocatable[name]; offered > 0 {
			occupied[name] = min(amount, offered)
		}
	}
	message := &heddlev1.ShimNode{Name: n.name, Capacity: n.allocatable.Wire(), Occupied: occupied.Wire(), Labels: map[string]string{}}
	keys := slices.Sorted(maps.Keys(n.object.Labels))
	for _, key := range keys[:min(len(keys), maxOwnLabels)] {
		message.Labels[key] = n.object.Labels[key]
	}
	for r := range n.rules {
		if message.Labels[r.label()] = passes; r.token != "" {
			message.Capacity[r.token] = ruleTokenCapacity
		}
	}
	for i := range s.portTokens {
		message.Capacity[portToken(i)] = 1
	}
	return message
}

func portToken(i int) string { return fmt.Sprint("host-ports-", i+1) }
