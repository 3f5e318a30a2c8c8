package placement

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

const (
	queued = proxyv1.Standing_STATE_QUEUED
	held   = proxyv1.Standing_STATE_HELD
	over   = proxyv1.Standing_STATE_ENDED
)

// rig is a node of four cores, with an agent that does as it is told.
type rig struct {
	*testing.T
	*Node
	now        time.Time
	free, kept int64
	pressed    bool
	records    map[int32]*agentv1.Report
	// waiting is how many more records the manager has yet to make the agent forget.
	waiting int
	starts  int
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, now: time.Now(), free: 4000, records: map[int32]*agentv1.Report{}}
	r.Node = NewNode(r, resource.Vector{CPU: 4000}, "ann")
	return r
}

func (r *rig) Room() Room {
	return Room{resource.Vector{CPU: r.free}, resource.Vector{CPU: r.kept}, r.pressed}
}

func (r *rig) Report(key *agentv1.AttemptKey) *agentv1.Report { return r.records[key.Rank] }
func (r *rig) Placed() int                                    { return len(r.records) + r.waiting }

func (r *rig) grant(job string) *proxyv1.Grant {
	return &proxyv1.Grant{
		Incarnation: "i", Job: job, Session: 2, ExpiresAt: timestamppb.New(r.now.Add(time.Hour)), NodeLimit: 8, FirstRank: 100, EndRank: 200,
		Template: &agentv1.Launch{Account: "ann"}, Queue: job, Weight: 1, IdleTimeout: durationpb.New(time.Minute),
	}
}

// caller is one stream, and the latest standing of each of its wishes.
type caller struct {
	*rig
	stream    *Stream
	standings map[string]*proxyv1.Standing
}

func (r *rig) call(grant *proxyv1.Grant) *caller {
	r.Helper()
	c := &caller{r, &Stream{}, map[string]*proxyv1.Standing{}}
	if _, err := r.Hear(r.now, c.stream, []*proxyv1.Grant{grant}, nil); err != nil {
		r.Fatal(err)
	}
	return c
}

func (c *caller) send(wish *proxyv1.Wish) {
	c.Helper()
	wish.Ask, wish.Size = "w", &agentv1.Resources{Cpu: 1000}
	orders, err := c.Hear(c.now, c.stream, nil, []*proxyv1.Wish{wish})
	if err != nil {
		c.Fatal(err)
	}
	for _, start := range orders.Starts {
		c.records[start.Launch.Tasks[0].Key.Rank] = &agentv1.Report{Placed: start.Placed}
		c.starts, c.free = c.starts+1, c.free-1000
	}
	c.Step(c.now)
}

func (c *caller) wish(ids ...string) {
	for _, id := range ids {
		c.send(&proxyv1.Wish{Id: id})
	}
}

func (c *caller) launch(id string, rank int32) {
	c.send(&proxyv1.Wish{Id: id, Held: true, Rank: rank, Request: &heddlev1.LaunchTaskRequest{Name: fmt.Sprint(id, rank), Allocation: id, Command: []string{"work"}}})
}

func (r *rig) exit(rank int32, cause string) {
	r.records[rank].Exit, r.free = &agentv1.Exit{Cause: cause}, r.free+1000
	r.Step(r.now)
}

func (c *caller) want(id string, state proxyv1.Standing_State, words string) {
	c.Helper()
	c.Step(c.now)
	for _, standing := range c.Take(c.stream).GetStandings() {
		c.standings[standing.Id] = standing
	}
	if got := c.standings[id]; got.GetState() != state || !strings.Contains(got.Cause+": "+got.Message, words) {
		c.Errorf("%s stands as %v; want %v and %q", id, got, state, words)
	}
}

func TestAStreamWithASpentGrantIsRefused(t *testing.T) {
	for words, spoil := range map[string]func(*rig, *proxyv1.Grant){
		"expired":             func(r *rig, _ *proxyv1.Grant) { r.now = r.now.Add(time.Hour) },
		"revoked":             func(r *rig, _ *proxyv1.Grant) { r.Revoke("7") },
		"another incarnation": func(r *rig, _ *proxyv1.Grant) { r.SetIncarnation("j") },
		"only the jobs of":    func(_ *rig, g *proxyv1.Grant) { g.Template.Account = "bob" },
		"superseded": func(r *rig, g *proxyv1.Grant) {
			r.Close(r.call(r.grant("7")).stream)
			r.Step(r.now)
			g.Session--
		},
	} {
		r := newRig(t)
		grant := r.grant("7")
		spoil(r, grant)
		if _, err := r.Hear(r.now, &Stream{}, []*proxyv1.Grant{grant}, nil); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func TestALaunchThatTheGrantNoLongerCoversStartsNothing(t *testing.T) {
	for words, spoil := range map[string]func(*caller) (rank int32){
		"outside the grant's block": func(*caller) int32 { return 200 },
		"has been used":             func(c *caller) int32 { delete(c.records, 100); return 100 },
		"expired":                   func(c *caller) int32 { c.now = c.now.Add(time.Hour); return 101 },
		"revoked":                   func(c *caller) int32 { c.Revoke("7"); return 101 },
		"drained":                   func(c *caller) int32 { c.SetDrained(true); return 101 },
		"for the manager to record": func(c *caller) int32 { c.waiting = MaxRecords - 1; return 101 },
	} {
		r := newRig(t)
		c := r.call(r.grant("7"))
		c.wish("a", "b")
		c.launch("a", 100)
		r.exit(100, "exited")
		c.launch("b", spoil(c))
		if c.want("b", over, words); r.starts != 1 {
			t.Errorf("%s: %d tasks have started", words, r.starts)
		}
	}
}

func TestTheLastTaskThatANodeKeepsForTheManager(t *testing.T) {
	for waiting, starts := range map[int]int{4095: 1, 4096: 0} {
		r := newRig(t)
		c := r.call(r.grant("7"))
		c.wish("a")
		c.waiting = waiting
		if c.launch("a", 100); r.starts != starts {
			t.Errorf("with %d waiting, %d have started", waiting, r.starts)
		}
	}
}

func TestAJobGetsNoMoreThanItsGrantsLimit(t *testing.T) {
	r := newRig(t)
	grant := r.grant("7")
	grant.NodeLimit = 2
	c := r.call(grant)
	c.wish("a", "b", "c")
	c.want("c", over, "allows the job 2")
	c.send(&proxyv1.Wish{Id: "a", Release: true})
	c.wish("d")
	c.want("d", held, "")
}

func TestAnAllocationEndsWhenUnusedOrEvicted(t *testing.T) {
	r := newRig(t)
	c := r.call(r.grant("7"))
	c.wish("idle", "busy")
	c.launch("busy", 100)
	c.launch("busy", 100)
	if due := r.Step(r.now); !due.Equal(r.now.Add(time.Minute)) || r.starts != 1 {
		t.Fatalf("the next step is due after %v, and %d tasks have started", due.Sub(r.now), r.starts)
	}
	r.now = r.now.Add(time.Minute)
	c.want("idle", over, Unused)
	c.want("busy", held, "")
	r.exit(100, "evicted")
	c.want("busy", over, "evicted")
	if r.Busy() {
		t.Error("the node still watches its agent")
	}
}

func TestTheQueueIsBoundedAndServedByWeight(t *testing.T) {
	r := newRig(t)
	r.pressed = true
	var callers []*caller
	for i := range MaxQueued/MaxQueuedOfJob + 1 {
		grant := r.grant(fmt.Sprint(i))
		if i == 1 {
			grant.Weight = 3
		}
		callers = append(callers, r.call(grant))
		callers[i].wish("a", "b", "c", "d", "e")
		callers[i].want("e", over, "queue is full")
	}
	light, heavy, last := callers[0], callers[1], callers[len(callers)-1]
	light.want("d", queued, "")
	last.want("a", over, "queue is full")
	for _, c := range callers[2:] {
		r.Close(c.stream)
	}
	r.pressed = false
	light.want("a", held, "")
	light.want("b", queued, "")
	heavy.want("c", held, "")
	heavy.want("d", queued, "")
}

func TestATenantLastsThroughARestore(t *testing.T) {
	r := newRig(t)
	r.SetIncarnation("i")
	old := r.grant("7")
	c := r.call(old)
	c.wish("before", "idle")
	c.launch("before", 100)
	r.Revoke("7")

	r.SetIncarnation("j")
	c = &caller{r, &Stream{}, c.standings}
	hear := func(grants []*proxyv1.Grant, wishes ...*proxyv1.Wish) Orders {
		orders, err := r.Hear(r.now, c.stream, grants, wishes)
		if err != nil {
			t.Fatal(err)
		}
		return orders
	}
	hear([]*proxyv1.Grant{old}, &proxyv1.Wish{Id: "before", Held: true, Rank: 100}, &proxyv1.Wish{Id: "idle", Held: true})
	c.want("before", held, "")
	c.want("idle", over, "another incarnation")

	renewed := r.grant("7")
	renewed.Incarnation, renewed.FirstRank, renewed.EndRank = "j", 300, 400
	hear([]*proxyv1.Grant{old, renewed})
	c.wish("late", "after")
	c.launch("late", 101)
	c.want("late", over, "another incarnation")
	c.launch("after", 300)
	stops := hear([]*proxyv1.Grant{renewed}, &proxyv1.Wish{Id: "before", Release: true}, &proxyv1.Wish{Id: "after", Release: true}).Stops
	if len(stops) != 2 || stops[0].Key.Incarnation != "i" || stops[1].Key.Incarnation != "j" {
		t.Errorf("the stops are %v; want one of each incarnation", stops)
	}
	if _, err := r.Hear(r.now, &Stream{}, []*proxyv1.Grant{old}, nil); err == nil {
		t.Error("a grant from before the restore has replaced one from after it")
	}
}

func TestNoWishGetsRoomThatIsKeptForTheManager(t *testing.T) {
	r := newRig(t)
	c := r.call(r.grant("7"))
	c.wish("a")
	r.kept = 4000
	c.wish("b")
	c.want("a", held, "")
	c.want("b", queued, "")
	r.kept = 2000
	c.want("b", held, "")
	c.launch("a", 100)
	if jobs := r.Held(); len(jobs) != 1 || jobs[0].Job != "7" || jobs[0].Cpu != 2000 {
		t.Fatalf("the manager is told of %v", jobs)
	}
}

func TestOnlyTheIdleAllocationsThatLackRoomAreEvicted(t *testing.T) {
	r := newRig(t)
	c := r.call(r.grant("7"))
	c.wish("a", "b", "c", "d")
	c.launch("d", 100)
	r.free -= 100
	c.want("a", held, "")
	r.free -= 1900
	c.want("a", over, "evicted: its room has gone")
	c.want("b", over, "evicted: its room has gone")
	c.want("c", held, "")
	c.want("d", held, "")
}

func TestALaunchWithNoRoomStartsNothing(t *testing.T) {
	for words, spoil := range map[string]func(*rig){
		"its room has gone": func(r *rig) { r.free = 0 },
		"under pressure":    func(r *rig) { r.pressed = true },
	} {
		r := newRig(t)
		c := r.call(r.grant("7"))
		c.wish("a")
		spoil(r)
		c.launch("a", 100)
		if c.want("a", over, words); r.starts != 0 {
			t.Errorf("%s: the task has started", words)
		}
	}
}

func TestAnAllocationEndsWithItsLastTask(t *testing.T) {
	r := newRig(t)
	c := r.call(r.grant("7"))
	c.wish("a")
	c.launch("a", 100)
	c.send(&proxyv1.Wish{Id: "a", Held: true, Rank: 100, Last: true})
	c.want("a", held, "")
	r.Close(c.stream)
	if r.exit(100, "exited"); len(r.Held()) > 0 {
		t.Fatalf("the node holds %v", r.Held())
	}
}
