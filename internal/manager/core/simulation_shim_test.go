package core

import (
	"fmt"
	"maps"
	"slices"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

// shimCores is what each of a shim's two nodes has. Its allocations are of one core.
const shimCores = 2

// simShim keeps the rules of shim_service.proto.
type simShim struct {
	s    *simulation
	name string
	site
	stream   *stream
	replayed bool
	instance int64
	lastAsk  int
	asks     map[string]*heddlev1.ShimAsk
	held     map[string]*heddlev1.ShimAllocation
	granted  map[string]bool
}

func (sh *simShim) connect() {
	s, m := sh.s, sh.s.leader
	retry := func() {
		sh.stream, sh.replayed = nil, false
		s.after(max(s.between(10*time.Millisecond, 20*time.Second), sh.cutUntil.Sub(s.now)), sh.connect)
	}
	st := s.dial(&sh.site, m)
	if sh.stream = st; st == nil {
		retry()
		return
	}
	st.lost, st.disconnect = retry, func() { m.core.DisconnectShim(s.now, sh.name, st.session) }
	st.receive = func(order Order) {
		for _, event := range order.Shim.Events {
			sh.take(event)
			sh.send(&heddlev1.ScheduleRequest{Acknowledged: event.Number})
		}
	}
	greeting := &heddlev1.Greeting{Protocol: 1, Instance: sh.instance, Window: oneOf[int32](s, 0, 1, 2), Capabilities: []string{"preemption"}}
	var welcome *heddlev1.ShimWelcome
	st.greet(func(c *Core) (session SessionID, err error) {
		if session, welcome, err = c.Greet(s.now, []byte(sh.name), greeting); err != nil {
			// Its supervisor starts a new instance.
			s.log("shim %s is refused: %v", sh.name, err)
			sh.instance = 0
		}
		return session, err
	}, func() {
		sh.instance = welcome.Instance
		sh.replay()
	})
}

func (sh *simShim) replay() {
	sh.replayed = true
	for _, name := range []string{"n0", "n1"} {
		sh.change(nodeChange(&heddlev1.ShimNode{Name: name, Capacity: map[string]float64{"cpu": shimCores}}))
	}
	for _, queue := range simQueues {
		sh.change(appChange(queue))
	}
	for _, id := range slices.Sorted(maps.Keys(sh.held)) {
		sh.change(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Allocation{Allocation: sh.held[id]}})
	}
	for _, id := range slices.Sorted(maps.Keys(sh.asks)) {
		sh.change(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Ask{Ask: sh.asks[id]}})
	}
	sh.send(&heddlev1.ScheduleRequest{Replayed: true})
}

func (sh *simShim) change(change *heddlev1.ShimChange) {
	sh.send(&heddlev1.ScheduleRequest{Changes: []*heddlev1.ShimChange{change}})
}

func (sh *simShim) send(request *heddlev1.ScheduleRequest) {
	if st := sh.stream; sh.replayed {
		st.tell(func(c *Core) {
			if err := c.HearShim(sh.s.now, sh.name, st.session, request); err != nil {
				st.endAtManager()
			}
		})
	}
}

func (sh *simShim) want() {
	sh.lastAsk++
	count := 1 + sh.s.Int32N(3)
	ask := &heddlev1.ShimAsk{
		Id: fmt.Sprint("a", sh.lastAsk), Application: oneOf(sh.s, simQueues...), Gang: count > 1,
		Parts: []*heddlev1.ShimPart{{Count: count, Resources: map[string]float64{"cpu": 1}}},
	}
	sh.asks[ask.Id] = ask
	sh.change(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Ask{Ask: ask}})
}

func (sh *simShim) take(event *heddlev1.ShimEvent) {
	s := sh.s
	if refusal := event.GetRefusal(); refusal != nil {
		s.Fatalf("shim %s is refused: %v", sh.name, refusal)
	}
	if victim := event.GetPreemption().GetAllocation(); victim != "" {
		if s.strikes("spared victim", 0.2) {
			sh.change(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Spare{Spare: victim}})
		} else {
			s.after(s.between(time.Millisecond, 10*time.Second), func() { sh.release(victim) })
		}
	}
	p := event.GetPlacement()
	if p == nil {
		return
	}
	s.counts["shim's placement"]++
	s.log("shim %s is given %d for %s", sh.name, len(p.Allocations), p.Ask)
	if ask := sh.asks[p.Ask]; ask == nil || int(ask.Parts[0].Count) != len(p.Allocations) {
		s.Fatalf("shim %s is given %v for the ask %v", sh.name, p, ask)
	}
	delete(sh.asks, p.Ask)
	for _, a := range p.Allocations {
		beside := 0
		for _, other := range sh.held {
			if other.Node == a.Node {
				beside++
			}
		}
		if sh.granted[a.Id] || beside == shimCores {
			s.Fatalf("shim %s is given %v again, or on a full node", sh.name, a)
		}
		sh.held[a.Id], sh.granted[a.Id] = a, true
		s.after(s.between(time.Millisecond, 90*time.Second), func() { sh.release(a.Id) })
	}
}

func (sh *simShim) release(id string) {
	delete(sh.held, id)
	sh.change(&heddlev1.ShimChange{Change: &heddlev1.ShimChange_Release{Release: id}})
}
