package placer

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"pgregory.net/rapid"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	"github.com/heddle-scheduler/heddle/internal/placement"
	"github.com/heddle-scheduler/heddle/internal/seeded"
)

func (w *world) wantHoldings(want ...int) {
	w.Helper()
	if !slices.Equal(w.holdings(), want) {
		w.Fatalf("the nodes hold %v, want %v", w.holdings(), want)
	}
}

func (w *world) anyHeld() string { return slices.Min(slices.Collect(maps.Keys(w.held))) }

func TestTwoChoicesBalanceTheLoad(t *testing.T) {
	w := newWorld(t, slices.Repeat([]int64{64}, 40)...)
	w.ask(800)
	w.settle()
	// With one choice, the loads would have a deviation of 4.4.
	if held := w.holdings(); len(w.held) != 800 || slices.Max(held) > 23 {
		t.Fatalf("the nodes hold %v, for a mean of 20", held)
	}
}

func TestAPreferredNodeIsFilledFirst(t *testing.T) {
	w := newWorld(t, 8, 3)
	w.ask(4, "gone", "n1")
	w.settle()
	w.wantHoldings(1, 3)
}

func TestAMasterThatDoesNotReadGetsOnlyItsWindow(t *testing.T) {
	w := newWorld(t, 90, 90)
	w.ask(150)
	for range 10 {
		for _, n := range w.nodes {
			n.send()
			n.serve()
			n.hear()
		}
	}
	if got := len(w.book.Events()); got != jobspec.GrantWindow {
		t.Fatalf("%d grants are unacknowledged", got)
	}
	if w.settle(); len(w.held) != 150 {
		t.Fatalf("once it reads, it holds %d", len(w.held))
	}
}

func TestAWishThatWaitsIsPlacedAgainAndAFullClusterIsQuiet(t *testing.T) {
	w := newWorld(t, 2, 2, 2)
	for _, n := range w.nodes {
		n.taken = n.cpu
	}
	w.ask(1)
	w.settle()
	// A node on which it does not wait gains room.
	free := w.nodes[slices.IndexFunc(w.nodes, func(n *fakeNode) bool { return n.node.Queued() == 0 })]
	free.taken = 1000
	w.list()
	if w.pass(firstPatience - 50*time.Millisecond); len(w.held) != 0 {
		t.Fatal("the wish has moved before its time")
	}
	if w.pass(50 * time.Millisecond); len(w.held) != 1 || slices.ContainsFunc(w.nodes, func(n *fakeNode) bool { return n.node.Queued() > 0 }) {
		t.Fatalf("after its patience the master holds %v", w.held)
	}

	w.ask(5000)
	w.sent = 0
	if w.pass(time.Minute); w.sent > 100 || len(w.book.wishes) != len(w.nodes)*placement.MaxQueuedOfJob {
		t.Fatalf("in a minute with no room, %d wishes were sent, and %d wait", w.sent, len(w.book.wishes))
	}
	w.nodes[0].taken -= 1000
	if w.settle(); len(w.held) != 2 {
		t.Fatalf("room that a node gains is not granted at once: the master holds %v", w.held)
	}
	w.ask(0)
	if w.settle(); slices.ContainsFunc(w.nodes, func(n *fakeNode) bool { return n.node.Queued() > 0 }) {
		t.Fatal("wishes outlast their ask")
	}
}

func TestTheManagersGrantsCountAsHeld(t *testing.T) {
	w := newWorld(t, 8)
	w.book.Forwarded([]*heddlev1.Ask{{Name: "w", Count: 2, Revocable: true}}, 0)
	w.events = []*heddlev1.MasterEvent{
		{Number: 1, Event: &heddlev1.MasterEvent_Granted{Granted: &heddlev1.Granted{Allocations: []*heddlev1.Allocation{{Id: "7.2", Ask: "w"}, {Id: "7.3", Ask: "w"}}}}},
	}
	// The master never gets this answer, so it must have the event again from the book.
	w.book.Passed(0, w.events)
	w.ask(3)
	w.talk()
	if w.settle(); len(w.held) != 3 {
		t.Fatalf("the master holds %v", w.held)
	}
	w.wantHoldings(1)
	w.events = append(w.events, &heddlev1.MasterEvent{Number: 2, Event: &heddlev1.MasterEvent_AllocationEnded{AllocationEnded: &heddlev1.AllocationEnded{Id: "7.2"}}})
	w.talk()
	w.settle()
	w.wantHoldings(2)
}

func TestAsksAreDividedAndRefusedAsTheManagerWould(t *testing.T) {
	w := newWorld(t, 2)
	w.ask(1)
	plan := func(asks ...*heddlev1.Ask) (Plan, error) {
		return w.book.PlanAsks(w.now, &heddlev1.SetAsksRequest{Asks: asks})
	}
	for _, ask := range []*heddlev1.Ask{
		{Name: "guaranteed", Count: 1},
		{Name: "gang", Count: 1, Revocable: true, Gang: true},
		{Name: "promoted", Count: 1, Revocable: true, Promote: true},
		{Name: "gpu", Count: 1, Revocable: true, Resources: map[string]float64{"gpu": 1}},
		{Name: "licence", Count: 1, Revocable: true, Resources: map[string]float64{"licence": 1}},
		{Name: "large", Count: 1, Revocable: true, Resources: map[string]float64{"cpu": 3}},
		{Name: "labelled", Count: 1, Revocable: true, Require: map[string]string{"disk": "ssd"}},
		{Name: "invalid", Count: -1, Revocable: true},
	} {
		if got, err := plan(ask, &heddlev1.Ask{Name: "w", Count: 2}); err != nil || len(got.Forward) != 1 || got.Forward[0] != ask || len(got.Local) != 1 || !got.Local[0].Revocable {
			t.Errorf("%s: %v, %v", ask.Name, got, err)
		}
	}
	for words, asks := range map[string][]*heddlev1.Ask{
		"only its count":  {{Name: "w", Count: 1, Resources: map[string]float64{"cpu": 1}}},
		"twice":           {{Name: "w", Count: 1}, {Name: "w", Count: 2}},
		"its count is -1": {{Name: "w", Count: -1}},
		"the limits are":  {{Name: "more", Count: 10_000, Revocable: true}},
	} {
		if _, err := plan(asks...); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func TestANodeOutOfReachLosesItsTasksAndTheManagerGetsTheAsk(t *testing.T) {
	w := newWorld(t, 2)
	w.ask(2)
	w.settle()
	w.launch(w.anyHeld())
	w.settle()
	w.nodes[0].off = true
	w.nodes[0].cut()
	if w.pass(nodeTimeout - time.Second); len(w.held) != 2 {
		t.Fatalf("before the timeout the master holds %v", w.held)
	}
	if w.pass(time.Second); len(w.held) != 0 || w.ends["t0"].GetCause() != "node_lost" {
		t.Fatalf("after it the master holds %v, and has seen %v", w.held, w.ends)
	}
	if name, stop := w.book.Inquiry(); name != "t0" || !stop {
		t.Fatal("the manager is not asked to stop the task, which may still run")
	}
	w.pass(strandedTime)
	if _, set := w.book.Untold(); len(set) != 1 || set[0].Count != 2 {
		t.Fatalf("the manager is to place %v", set)
	}
}

func TestAnExpiredGrantStartsNothingButEndsAreStillTold(t *testing.T) {
	w := newWorld(t, 2)
	w.ask(1)
	w.settle()
	w.launch(w.anyHeld())
	w.settle()
	w.book.List(nil, false)
	w.now = w.now.Add(2 * time.Hour)
	w.nodes[0].cut()
	w.settle()
	w.nodes[0].exit(blockSize, "exited")
	if w.settle(); w.ends["t0"].GetState() != "succeeded" || len(w.held) != 0 {
		t.Fatalf("the master holds %v, and has seen %v", w.held, w.ends)
	}
	w.grant()
	w.pass(time.Second)
	w.now = w.now.Add(2 * time.Hour)
	if _, err := w.book.Launch(w.now, &heddlev1.LaunchTaskRequest{Name: "late", Allocation: w.anyHeld(), Command: []string{"work"}}); connect.CodeOf(err) != connect.CodeUnavailable {
		t.Fatalf("a launch under an expired grant: %v", err)
	}
}

func TestALaunchThatIsRepeatedAfterItsNodeHasForgottenItStartsNothing(t *testing.T) {
	w := newWorld(t, 1)
	n := w.nodes[0]
	w.ask(1)
	w.settle()
	w.launch(w.anyHeld())
	n.send()
	n.serve()
	n.cut()
	n.exit(blockSize, "exited")
	n.report()
	n.restart()
	if w.settle(); len(w.ends) != 0 {
		t.Fatalf("only the manager knows how it ended, and the master has seen %v", w.ends)
	}
	w.talk()
	if w.settle(); w.ends["t0"].GetState() != "succeeded" {
		t.Fatalf("the master has seen %v", w.ends)
	}
}

func TestBesideAStandbyEndsComeFromTheManager(t *testing.T) {
	w := newWorld(t, 3)
	n := w.nodes[0]
	w.ask(3)
	w.settle()
	for _, id := range slices.Sorted(maps.Keys(w.held))[:2] {
		w.launch(id)
	}
	w.settle()
	n.exit(blockSize, "exited")
	w.settle()
	w.book.StandBy()
	n.exit(blockSize+1, "exited")
	if w.settle(); len(w.ends) != 1 || len(w.held) != 1 || !w.book.Owes() {
		t.Fatalf("the master holds %v, and has seen %v", w.held, w.ends)
	}
	n.report()
	for range 2 {
		w.talk()
		w.settle()
	}
	if len(w.ends) != 2 || len(w.held) != 0 || w.book.Dealt() != int64(len(w.events)) {
		t.Fatalf("the master holds %v, has seen %v, and has dealt with %d of the manager's events", w.held, w.ends, w.book.Dealt())
	}
}

func (w *world) faults() map[string]func(*rapid.T) {
	node := func(t *rapid.T) *fakeNode { return rapid.SampledFrom(w.nodes).Draw(t, "node") }
	held := func(t *rapid.T, act func(id string)) {
		if len(w.held) > 0 {
			act(rapid.SampledFrom(slices.Sorted(maps.Keys(w.held))).Draw(t, "allocation"))
			w.book.Step(w.now)
			w.save()
		}
	}
	actions := map[string]func(*rapid.T){
		"ask":     func(t *rapid.T) { w.ask(rapid.Int32Range(0, 8).Draw(t, "count")) },
		"read":    func(t *rapid.T) { w.read(rapid.IntRange(0, 4).Draw(t, "most")) },
		"stop":    func(t *rapid.T) { held(t, func(id string) { w.book.Stop(w.held[id]) }) },
		"release": func(t *rapid.T) { held(t, func(id string) { w.book.Release([]string{id}) }) },
		"report":  func(t *rapid.T) { node(t).report() },
		"talk":    func(*rapid.T) { w.talk() },
		"renew":   func(*rapid.T) { w.grant() },
		"settle":  func(*rapid.T) { w.settle() },
		"exit": func(t *rapid.T) {
			if n := node(t); len(n.running()) > 0 {
				n.exit(n.running()[0], rapid.SampledFrom([]string{"exited", "exited", "evicted"}).Draw(t, "cause"))
			}
		},
		"wait": func(t *rapid.T) {
			w.now = w.now.Add(rapid.SampledFrom([]time.Duration{time.Second, time.Second, nodeTimeout, idleTimeout}).Draw(t, "time"))
			w.book.Step(w.now)
		},
		"fail": func(t *rapid.T) {
			rapid.SampledFrom([]func(){node(t).cut, node(t).restart, w.load, func() { w.register(); w.ask(4) }}).Draw(t, "fault")()
		},
	}
	for _, turn := range []string{"1", "2", "3"} {
		actions["launch "+turn] = func(t *rapid.T) { held(t, w.launch) }
		actions["carry "+turn] = func(t *rapid.T) {
			n := node(t)
			for _, step := range rapid.SliceOfN(rapid.IntRange(0, 2), 1, 4).Draw(t, "steps") {
				[]func() bool{n.send, n.serve, n.hear}[step]()
			}
		}
	}
	return actions
}

// The world itself checks that no task starts twice, and that each end is true and told once.
func TestEachTaskStartsAtMostOnceAndEndsOnceUnderFaults(t *testing.T) {
	seeded.Check(t, 300, func(t *rapid.T) {
		w := newWorld(t, 2, 3)
		w.ask(4)
		w.settle()
		actions := w.faults()
		for range 3 {
			t.Repeat(actions)
		}

		w.grant()
		w.ask(3)
		for rounds := 0; rounds < 10+len(w.launched); rounds++ {
			for _, n := range w.nodes {
				for _, rank := range n.running() {
					n.exit(rank, "exited")
				}
				n.report()
			}
			w.talk()
			w.now = w.now.Add(time.Second)
			w.settle()
		}
		if len(w.ends) != len(w.launched) || len(w.held) < 3 || w.book.Dealt() != int64(len(w.events)) || len(w.book.echoes)+len(w.book.granted) > 0 {
			t.Fatalf("of %d tasks, %d have ended; the master holds %v; the book is %v", len(w.launched), len(w.ends), w.held, w.book.State())
		}
		for _, task := range w.book.tasks.Values() {
			if !task.Lost || task.Unstarted || w.known[task.Task.Name] != nil {
				t.Fatalf("the book keeps %v", task)
			}
		}
	})
}

func (w *world) wantShown(held int32, starving bool) {
	w.Helper()
	got := w.book.Holdings()
	if w.book.Shown(got); len(got) != 1 || got[0].Held != held || got[0].Starving != starving || len(w.book.Holdings()) > 0 {
		w.Fatalf("the manager is shown %v; want %d held, and starving %v, once", got, held, starving)
	}
}

func TestAStarvingAskIsShownAndASurplusGivenBack(t *testing.T) {
	w := newWorld(t, 3)
	w.nodes[0].taken = 2000
	w.ask(2)
	w.settle()
	w.talk()
	w.wantShown(1, false)
	w.pass(starvingTime)
	w.wantShown(1, true)
	w.book.ShowAgain()
	w.wantShown(1, true)

	// The node and the manager both grant the second.
	w.nodes[0].taken = 1000
	w.settle()
	w.events = []*heddlev1.MasterEvent{
		{Number: 1, Event: &heddlev1.MasterEvent_Granted{Granted: &heddlev1.Granted{Allocations: []*heddlev1.Allocation{{Id: "7.2", Ask: "w"}}}}},
	}
	w.talk()
	if w.settle(); len(w.held) != 2 {
		t.Fatalf("the master holds %v", w.held)
	}
	w.wantShown(1, false)
}

func TestAJobOnHoldKeepsWhatItHasAndGetsNoMore(t *testing.T) {
	w := newWorld(t, 3)
	w.nodes[0].taken = 2000
	w.ask(3)
	w.settle()
	w.book.SetHeld(true)
	w.settle()
	w.nodes[0].taken = 0
	w.pass(2 * strandedTime)
	w.wantHoldings(1)
	w.book.SetHeld(false)
	w.settle()
	w.wantHoldings(3)
}

func TestATaskThatNeverStartedLeavesTheBookOnceItsEndIsAcknowledged(t *testing.T) {
	w := newWorld(t, 1)
	n := w.nodes[0]
	w.ask(1)
	w.settle()
	w.launch(w.anyHeld())
	n.taken = n.cpu
	n.send()
	n.serve()
	if n.hear(); w.book.Task("t0").GetCause() != "evicted" || !w.book.Task("t0").Unstarted {
		t.Fatalf("a repeated launch would get %v", w.book.Task("t0"))
	}
	if w.settle(); !w.ends["t0"].GetUnstarted() || w.book.tasks.Len() > 0 {
		t.Fatalf("the master has seen %v, and the book is %v", w.ends, w.book.State())
	}
}

func TestAMadeUpIDIsLeftToTheManager(t *testing.T) {
	w := newWorld(t, 1)
	w.ask(1)
	if w.settle(); w.book.Placed("7.rubbish") || !w.book.Placed(w.anyHeld()) {
		t.Fatalf("7.rubbish counts as placed, or %s does not", w.anyHeld())
	}
}
