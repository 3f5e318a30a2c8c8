package client

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

const (
	// This much beyond the size of a replay may wait for a slow manager. Past it, a replay is less work.
	maxUnsent, maxUnsentBytes = 100_000, 64 << 20
	// maxObjectBytes leaves room for the rest of a message of 4 MiB.
	maxObjectBytes = 4<<20 - 1024
	// maxRefusals is how many of the SDK's own refusals wait for the reader. Later ones are dropped.
	maxRefusals = 1000
)

// ShimOptions is what a shim says of itself.
type ShimOptions struct {
	_ extensible

	// Program and Version are for people.
	Program, Version string
	// Preempts says that it stops what a preemption names. Otherwise its allocations are never victims.
	Preempts bool
	// Window is how many events the manager may be ahead of the reader. 0 is the manager's default.
	Window int
}

// Shim lets another system use the cluster's scheduler. It keeps the system's nodes, applications,
// asks and allocations, sends their changes in the background, and replays them on each connection.
//
// Its methods never block and are safe for concurrent use. They keep the messages that they are
// given, which the caller must not change. Describe what exists first, and then range over [Shim.Events].
type Shim struct {
	client  *Client
	options ShimOptions

	mu           sync.Mutex
	nodes        map[string]*shimNode
	applications map[string]*shimApplication
	asks         map[string]*heddlev1.ShimAsk
	allocations  map[string]*heddlev1.ShimAllocation
	revision     int64
	// refused is the nodes that the manager has refused, and removals counts those removed, each of which may make room for one.
	refused  map[string]bool
	removals int64
	refusals []*heddlev1.ShimEvent // of objects that cannot be sent
	welcome  *heddlev1.ShimWelcome
	session  *shimSession // nil while there is none
}

type shimNode struct {
	*heddlev1.ShimNode
	allocations map[string]bool
	// removals is the shim's count when the node was last sent.
	removals int64
}

type shimApplication struct {
	*heddlev1.ShimApplication
	asks, allocations map[string]bool
}

// NewShim returns a shim with nothing in it. The client must have a shim's configuration, as "heddle shims add" prints it.
func (c *Client) NewShim(options ShimOptions) *Shim {
	return &Shim{
		client: c, options: options, nodes: map[string]*shimNode{}, applications: map[string]*shimApplication{},
		asks: map[string]*heddlev1.ShimAsk{}, allocations: map[string]*heddlev1.ShimAllocation{}, refused: map[string]bool{},
	}
}

// Welcome returns what the manager last said of itself, or nil before the first connection.
func (s *Shim) Welcome() *heddlev1.ShimWelcome {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.welcome
}

// send needs the lock. Without a session, the next replay has the change.
func (s *Shim) send(change *heddlev1.ShimChange) {
	if s.session != nil {
		s.session.add(change, maxUnsent+len(s.nodes)+len(s.applications)+len(s.asks)+len(s.allocations))
	}
}

// sendable needs the lock. It refuses an object that no message can carry, which would break every session that replayed it.
func (s *Shim) sendable(kind, id string, object proto.Message) bool {
	wire, err := proto.Marshal(object)
	if err == nil && len(wire) <= maxObjectBytes {
		return true
	}
	why := fmt.Sprintf("it has %d bytes, and a message has at most 4 MiB", len(wire))
	if err != nil {
		why = "it has text that is not UTF-8"
	}
	if len(s.refusals) < maxRefusals {
		refusal := &heddlev1.ShimRefusal{Kind: kind, Id: id, Message: why}
		s.refusals = append(s.refusals, &heddlev1.ShimEvent{Event: &heddlev1.ShimEvent_Refusal{Refusal: refusal}})
	}
	return false
}

// PutNode adds a node, or changes it. A repeat costs nothing. One that the manager refuses is offered again once another has been removed.
func (s *Shim) PutNode(node *heddlev1.ShimNode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch known := s.nodes[node.Name]; {
	case known != nil && proto.Equal(known.ShimNode, node), !s.sendable("node", node.Name, node):
		return
	case known == nil:
		s.nodes[node.Name] = &shimNode{ShimNode: node, allocations: map[string]bool{}}
	default:
		known.ShimNode = node
	}
	s.offer(s.nodes[node.Name])
}

// offer needs the lock. It sends a node, and after a refusal also the allocations that were refused with it.
func (s *Shim) offer(node *shimNode) {
	node.removals = s.removals
	s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Node{Node: node.ShimNode}})
	if s.refused[node.Name] {
		delete(s.refused, node.Name)
		for id := range node.allocations {
			s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Allocation{Allocation: s.allocations[id]}})
		}
	}
}

// RemoveNode removes a node, with the allocations on it.
func (s *Shim) RemoveNode(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if node := s.nodes[name]; node != nil {
		for id := range node.allocations {
			s.forgetAllocation(id)
		}
		delete(s.nodes, name)
		s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_RemoveNode{RemoveNode: name}})
		delete(s.refused, name)
		s.removals++
		for _, name := range slices.Sorted(maps.Keys(s.refused)) {
			s.offer(s.nodes[name])
		}
	}
}

// PutApplication adds an application, or changes its priority. A repeat costs nothing.
func (s *Shim) PutApplication(application *heddlev1.ShimApplication) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch known := s.applications[application.Id]; {
	case known != nil && proto.Equal(known.ShimApplication, application), !s.sendable("application", application.Id, application):
		return
	case known == nil:
		s.applications[application.Id] = &shimApplication{application, map[string]bool{}, map[string]bool{}}
	default:
		known.ShimApplication = proto.CloneOf(known.ShimApplication)
		known.Priority = application.Priority
	}
	s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Application{Application: application}})
}

// RemoveApplication removes an application, with its asks and allocations.
func (s *Shim) RemoveApplication(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if application := s.applications[id]; application != nil {
		for id := range application.asks {
			s.forgetAsk(id)
		}
		for id := range application.allocations {
			s.forgetAllocation(id)
		}
		delete(s.applications, id)
		s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_RemoveApplication{RemoveApplication: id}})
	}
}

// Ask asks for allocations for an application that was put before. It replaces an ask with the same id.
func (s *Shim) Ask(ask *heddlev1.ShimAsk) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revision++
	ask = proto.CloneOf(ask)
	if ask.Revision = s.revision; ask.Since == nil {
		ask.Since = timestamppb.Now()
	}
	if !s.sendable("ask", ask.Id, ask) {
		s.withdraw(ask.Id)
		return
	}
	if application := s.applications[ask.Application]; application != nil {
		s.forgetAsk(ask.Id)
		s.asks[ask.Id], application.asks[ask.Id] = ask, true
	}
	s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Ask{Ask: ask}})
}

// Withdraw ends an ask. A placement for it that is still on its way is released, and never yielded.
func (s *Shim) Withdraw(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.withdraw(id)
}

func (s *Shim) withdraw(id string) {
	if s.forgetAsk(id) {
		s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Withdraw{Withdraw: id}})
	}
}

// Hold has the manager count an allocation that the system already has, or changes one. Its node and its application must have been put before.
func (s *Shim) Hold(allocation *heddlev1.ShimAllocation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if allocation.StartedAt == nil {
		allocation = proto.CloneOf(allocation)
		allocation.StartedAt = timestamppb.Now()
	}
	if s.sendable("allocation", allocation.Id, allocation) {
		s.keep(allocation)
		s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Allocation{Allocation: allocation}})
	}
}

// Release frees an allocation.
func (s *Shim) Release(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.forgetAllocation(id) {
		s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Release{Release: id}})
	}
}

// Spare answers a preemption that cannot be carried out now.
func (s *Shim) Spare(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.allocations[id] != nil {
		s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Spare{Spare: id}})
	}
}

// Explain asks why an ask waits. The answer is an event, unless the ask has gone or the manager is out of reach.
func (s *Shim) Explain(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asks[id] != nil {
		s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Explain{Explain: id}})
	}
}

func (s *Shim) keep(a *heddlev1.ShimAllocation) {
	if node, application := s.nodes[a.Node], s.applications[a.Application]; node != nil && application != nil {
		s.forgetAllocation(a.Id)
		s.allocations[a.Id], node.allocations[a.Id], application.allocations[a.Id] = a, true, true
	}
}

func (s *Shim) forgetAsk(id string) bool {
	ask := s.asks[id]
	if ask != nil {
		delete(s.applications[ask.Application].asks, id)
		delete(s.asks, id)
	}
	return ask != nil
}

func (s *Shim) forgetAllocation(id string) bool {
	a := s.allocations[id]
	if a != nil {
		delete(s.applications[a.Application].allocations, id)
		delete(s.nodes[a.Node].allocations, id)
		delete(s.allocations, id)
	}
	return a != nil
}

// take notes an event, and reports whether it still concerns the shim.
func (s *Shim) take(event *heddlev1.ShimEvent) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch event := event.Event.(type) {
	case *heddlev1.ShimEvent_Placement:
		return s.takePlacement(event.Placement)
	case *heddlev1.ShimEvent_Preemption:
		return s.allocations[event.Preemption.Allocation] != nil
	case *heddlev1.ShimEvent_Reason:
		return s.asks[event.Reason.Ask] != nil
	case *heddlev1.ShimEvent_Refusal:
		if node := s.nodes[event.Refusal.Id]; node != nil && event.Refusal.Kind == "node" {
			if s.refused[node.Name] = true; node.removals != s.removals {
				s.offer(node) // A removal has crossed the refusal.
			}
		}
	}
	return true
}

func (s *Shim) takePlacement(p *heddlev1.ShimPlacement) bool {
	ask := s.asks[p.Ask]
	current := ask != nil && ask.Revision == p.Revision
	if !current || slices.ContainsFunc(p.Allocations, func(a *heddlev1.ShimAllocation) bool { return s.nodes[a.Node] == nil }) {
		for _, a := range p.Allocations {
			s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Release{Release: a.Id}})
		}
		if current {
			// Its node was removed meanwhile. The manager has counted the placement against the ask, so it gets the ask afresh.
			s.revision++
			ask = proto.CloneOf(ask)
			ask.Revision, s.asks[ask.Id] = s.revision, ask
			s.send(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Ask{Ask: ask}})
		}
		return false
	}
	for _, a := range p.Allocations {
		s.keep(a)
	}
	if ask.Gang || ask.Parts[0].Count == 1 {
		s.forgetAsk(ask.Id)
	} else {
		// The message may still be on its way out.
		s.asks[ask.Id] = proto.CloneOf(ask)
		s.asks[ask.Id].Parts[0].Count--
	}
	return true
}

// replay needs the lock. Applications come in the order of their first asks, which is their order among equals.
func (s *Shim) replay() (changes []*heddlev1.ShimChange) {
	clear(s.refused)
	// Nodes in use go first: if max_capacity leaves some out, what runs must stay charged.
	nodes := slices.SortedFunc(maps.Values(s.nodes), func(a, b *shimNode) int {
		return cmp.Or(min(len(b.allocations), 1)-min(len(a.allocations), 1), cmp.Compare(a.Name, b.Name))
	})
	for _, node := range nodes {
		node.removals, changes = s.removals, append(changes, &heddlev1.ShimChange{Change: &heddlev1.ShimChange_Node{Node: node.ShimNode}})
	}
	asks := slices.SortedFunc(maps.Values(s.asks), func(a, b *heddlev1.ShimAsk) int { return int(a.Revision - b.Revision) })
	put := map[string]bool{}
	putApplication := func(id string) {
		if !put[id] {
			put[id], changes = true, append(changes, &heddlev1.ShimChange{Change: &heddlev1.ShimChange_Application{Application: s.applications[id].ShimApplication}})
		}
	}
	for _, ask := range asks {
		putApplication(ask.Application)
		changes = append(changes, &heddlev1.ShimChange{Change: &heddlev1.ShimChange_Ask{Ask: ask}})
	}
	for id := range s.applications {
		putApplication(id)
	}
	for _, a := range s.allocations {
		changes = append(changes, &heddlev1.ShimChange{Change: &heddlev1.ShimChange_Allocation{Allocation: a}})
	}
	return changes
}
