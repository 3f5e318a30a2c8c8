package core

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

var simCapacity = resource.Vector{CPU: 4 * resource.Unit, GPU: 2 * resource.Unit}

// simAgent keeps the rules of agent.proto. Its records outlast its crashes.
type simAgent struct {
	s    *simulation
	name string
	site
	records   []*simTask
	stream    *stream
	downUntil time.Time
	load      *agentv1.Load
}

// simTask is what really became of one attempt.
type simTask struct {
	*agentv1.Report
	agent     *simAgent
	launch    *agentv1.Launch
	gpus      []int32
	size      resource.Vector
	revocable bool
	stopping  string
	// givenUp is set if a manager has counted its node as lost while the node had a record of it.
	givenUp, fenced bool
	arrived, inTurn bool // at its barrier, and in its lock
}

func (a *simAgent) connect() {
	s, m := a.s, a.s.leader
	if s.former != nil && s.former.serving && s.strikes("dial to a deposed manager", 0.5) {
		m = s.former
	}
	retry := func() {
		a.stream = nil
		s.after(max(s.between(10*time.Millisecond, 3*time.Second), a.downUntil.Sub(s.now), a.cutUntil.Sub(s.now)), a.connect)
	}
	if s.now.Before(a.downUntil) {
		retry()
		return
	}
	st := s.dial(&a.site, m)
	if a.stream = st; st == nil {
		retry()
		return
	}
	hello, load := &agentv1.Hello{Info: &agentv1.NodeInfo{Capacity: resourcesOf(simCapacity)}}, a.load
	for _, t := range a.records {
		hello.Reports = append(hello.Reports, proto.CloneOf(t.Report))
	}
	st.lost = retry
	st.disconnect = func() { m.core.Disconnect(s.now, a.name, st.session, st.silent) }
	st.receive = func(order Order) {
		if a.obey(order.Message); s.strikes("repeated order", s.rates.repeat) {
			a.obey(order.Message)
		}
	}
	s.log("%s says hello, with %d records", a.name, len(hello.Reports))
	st.greet(func(c *Core) (SessionID, error) {
		session, err := c.Connect(s.now, a.name, []byte(a.name), st.number, hello)
		s.log("the hello of %s arrives after %v: %v", a.name, s.now.Sub(st.dialed), err)
		if err != nil {
			s.counts["overtaken hello"]++
		}
		c.SetLoad(a.name, session, load)
		return session, err
	}, func() {})
}

func (a *simAgent) tell(request func(*Core, SessionID)) {
	if st := a.stream; st != nil {
		st.tell(func(c *Core) { request(c, st.session) })
		if a.s.strikes("repeated report", a.s.rates.repeat) {
			st.tell(func(c *Core) { request(c, st.session) })
		}
	}
}

func (t *simTask) report() {
	a, report := t.agent, proto.CloneOf(t.Report)
	a.tell(func(c *Core, session SessionID) { c.Report(a.s.now, a.name, session, []*agentv1.Report{report}) })
}

func (a *simAgent) with(key *agentv1.AttemptKey, do func(*simTask)) (known bool) {
	i := slices.IndexFunc(a.records, func(t *simTask) bool { return strayKeyOf(t.Key) == strayKeyOf(key) })
	if i >= 0 {
		do(a.records[i])
	}
	return i >= 0
}

func (a *simAgent) obey(message *agentv1.SessionResponse) {
	for _, order := range message.Prepares {
		a.prepare(order)
	}
	var begun []*simTask
	for _, launch := range message.Launches {
		for _, order := range launch.Tasks {
			if !a.with(order.Key, (*simTask).report) {
				t := &simTask{Report: &agentv1.Report{Key: order.Key}, agent: a, launch: launch, gpus: order.Gpus, size: vectorOf(launch.Resources), revocable: launch.Revocable}
				a.records, begun = append(a.records, t), append(begun, t)
			}
		}
	}
	for _, order := range message.Resizes {
		a.with(order.Key, func(t *simTask) { t.size = vectorOf(order.Resources) })
	}
	for _, order := range message.Reclasses {
		a.with(order.Key, func(t *simTask) { t.revocable = order.Revocable })
	}
	for _, t := range begun {
		a.s.log("%s starts %v: %s", a.name, t, t.launch.Command[0])
		a.s.checkStart(t)
		// A bare acknowledgement may wait until a later report replaces it.
		if a.s.IntN(2) == 0 {
			t.report()
		}
		t.run()
	}
	for _, order := range message.Stops {
		a.with(order.Key, func(t *simTask) { t.stop(order.Cause, order.Delay.AsDuration()+order.Grace.AsDuration()) })
	}
	for _, key := range message.Forgets {
		a.with(key, func(t *simTask) {
			if t.Exit == nil {
				a.s.Fatalf("%s is told to forget %v, which runs", a.name, t)
			}
			if t.givenUp && !t.fenced {
				a.s.counts["adopted"]++
			}
			a.records = without(a.records, t)
		})
	}
}

func without[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(items, func(other T) bool { return other == item })
}

func (a *simAgent) prepare(order *agentv1.Prepare) {
	st, answer := a.stream, &agentv1.Prepared{Id: order.Id, Port: 20_000}
	if a.s.strikes("hung preparation", a.s.rates.loss) {
		return
	}
	a.s.after(a.s.between(time.Millisecond, 2*time.Second), func() {
		if a.stream == st {
			a.tell(func(c *Core, session SessionID) { c.Prepared(a.s.now, a.name, session, []*agentv1.Prepared{answer}) })
		}
	})
}

func (t *simTask) stop(cause string, within time.Duration) {
	if t.Exit == nil {
		t.agent.s.log("%s stops %v: %s", t.agent.name, t, cause)
		if t.fenced = t.fenced || t.givenUp && cause == "node_lost"; t.fenced {
			t.agent.s.counts["fenced"]++
		}
		t.stopping = cmp.Or(t.stopping, cause)
		t.agent.s.after(t.agent.s.between(time.Millisecond, within+2*time.Millisecond), func() { t.exit(143) })
	}
}

func (t *simTask) exit(code int32) {
	if t.Exit == nil {
		t.Exit = &agentv1.Exit{Cause: cmp.Or(t.stopping, "exited"), Code: &code}
		t.agent.s.log("%v ends on %s: %s, %d", t, t.agent.name, t.Exit.Cause, code)
		t.report()
	}
}

func (a *simAgent) running() []*simTask {
	return slices.DeleteFunc(slices.Clone(a.records), func(t *simTask) bool { return t.Exit != nil })
}

// crash ends the agent for a while, and with the machine also its tasks.
func (a *simAgent) crash(away time.Duration, machine bool) {
	a.downUntil = a.s.now.Add(away)
	if machine {
		a.s.partition(&a.site, away)
	}
	if a.stream != nil {
		a.stream.abandon()
	}
	for _, t := range a.running() {
		if machine {
			t.stopping = "node_lost"
			t.exit(137)
		}
	}
}

// lend changes what the node lends. With nothing to lend, it evicts.
func (a *simAgent) lend(cpu int64) {
	load := &agentv1.Load{Lendable: resourcesOf(cores(cpu)), Pressed: cpu == 0}
	a.load = load
	a.tell(func(c *Core, session SessionID) { c.SetLoad(a.name, session, load) })
	for _, t := range a.running() {
		if t.revocable && load.Pressed {
			a.s.counts["evicted"]++
			t.stop("evicted", time.Second)
		}
	}
}
