package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/auth"
	peerv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/seeded"
)

// pair is a master at home in east, with room only in west, and the part of a proxy that carries messages between them.
type pair struct {
	*fakeMaster
	west *world
	// These are what the proxy was last told, which may be out of date.
	plan         *proxyv1.GetPlanResponse
	introduction *proxyv1.IntroduceResponse
	pass         auth.Pass
	// held, running and ended are what the master knows from its events.
	held, running, ended map[string]bool
}

func newPair(t fataler, room int64) *pair {
	east, west := newWorld(t, cores(1)), newWorld(t, cores(room))
	for name, w := range map[string]*world{"east": east, "west": west} {
		w.cluster.Name, w.cluster.CaCertificate = name, []byte(name)
		w.Found(w.cluster)
	}
	for _, way := range [][2]*world{{east, west}, {west, east}} {
		w, other := way[0], way[1].cluster
		_, err := w.AddPeer(w.admin(), &heddlev1.Card{Cluster: other.Name}, other.CaCertificate)
		w.ok(err)
		_, err = w.MapUser(w.now, w.admin(), &heddlev1.MapUserRequest{Peer: other.Name, TheirUser: FirstAdmin, User: FirstAdmin})
		w.ok(err)
		w.settle()
	}
	file, err := queuefile.Parse("queues", []byte("federate: split\nqueues: [{name: default}]"))
	east.ok(err)
	east.ok(east.SetQueues(file))
	p := &pair{fakeMaster: east.startMaster(nil), west: west, held: map[string]bool{}, running: map[string]bool{}, ended: map[string]bool{}}
	p.sync()
	return p
}

func passOf(cluster string, role auth.Role) *auth.Pass {
	return &auth.Pass{Cluster: cluster, Authority: auth.Fingerprint([]byte(cluster)), Role: role}
}

func (p *pair) applicant() (Peer, *proxyv1.Applicant) {
	return Peer{Name: "n0", PublicKey: []byte("n0")}, &proxyv1.Applicant{Key: p.holder.Key, Node: "n0", Session: p.snapshot.Session}
}

// flush commits all that a world has done, as an answer does before it leaves.
func flush(w *world) {
	for w.commit() {
		w.load()
	}
}

func (p *pair) sync() {
	request := p.NextSync("west")
	flush(p.world)
	response, err := p.west.Sync(p.west.now, passOf("east", auth.RoleManager), request)
	p.ok(err)
	flush(p.west)
	p.Synced(p.now, "west", request, response)
}

func (p *pair) replan() {
	from, applicant := p.applicant()
	plan, _, err := p.Plan(p.now, from, &proxyv1.GetPlanRequest{Applicant: applicant})
	if flush(p.world); err == nil {
		p.plan = proto.CloneOf(plan)
	}
}

func (p *pair) relay(request *proxyv1.RelayRequest) (*proxyv1.RelayResponse, error) {
	from, applicant := p.applicant()
	request.Applicant, request.Cluster, request.Epoch = applicant, "west", p.introduction.Epoch
	return p.Relay(p.now, from, request)
}

func (p *pair) attach() {
	from, applicant := p.applicant()
	introduction, pass, err := p.Introduce(p.now, from, &proxyv1.IntroduceRequest{Applicant: applicant, Cluster: "west"})
	if flush(p.world); err != nil {
		return
	}
	p.introduction, p.pass = introduction, pass
	if p.pass.Authority = auth.Fingerprint([]byte("east")); introduction.StandIn == nil {
		s, err := Prepare(&heddlev1.SubmitJobRequest{Spec: introduction.Open.Spec}, "")
		p.ok(err)
		introduction.StandIn, err = p.west.OpenStandIn(p.west.now, &p.pass, s)
		p.ok(err)
		flush(p.west)
		_, err = p.relay(&proxyv1.RelayRequest{Opened: introduction.StandIn})
		p.ok(err)
		flush(p.world)
	}
}

// steer asks west for what is missing and more, so that there is surplus.
func (p *pair) steer(more int32) {
	if p.introduction == nil || len(p.plan.GetClusters()) == 0 {
		return
	}
	request := &peerv1.SteerRequest{StandIn: p.introduction.StandIn}
	if west := p.plan.Clusters[1]; west.Epoch == p.introduction.Epoch {
		request.Orders = west.Orders
	}
	for _, a := range p.plan.Asks {
		if a.Missing > 0 {
			request.Asks = append(request.Asks, &heddlev1.Ask{Name: a.Alias, Count: a.Held["west"] + a.Missing + more, Resources: a.Ask.Resources, Gang: a.Ask.Gang})
		}
	}
	response, err := p.west.Steer(p.west.now, &p.pass, request)
	if flush(p.west); err == nil {
		_, _ = p.relay(&proxyv1.RelayRequest{Receipts: response.Receipts})
	}
}

// news leaves what it relays uncommitted, unless it is to be acknowledged.
func (p *pair) news(acknowledge bool) {
	if p.introduction == nil {
		return
	}
	read, _, err := p.west.ReadNews(p.west.now, Holder{Pass: &p.pass}, &peerv1.ReadNewsRequest{StandIn: p.introduction.StandIn, Acknowledged: p.introduction.Relayed})
	if flush(p.west); err != nil {
		return
	}
	if response, err := p.relay(&proxyv1.RelayRequest{News: read.News}); err == nil && acknowledge {
		flush(p.world)
		p.introduction.Relayed = response.Relayed
	}
}

// read holds the master's events against what it knows: each thing begins and ends once, and in order.
func (p *pair) read() {
	response, _, err := p.ReadEvents(p.now, p.holder, &heddlev1.ReadEventsRequest{Session: p.snapshot.Session, Acknowledged: p.seen})
	if flush(p.world); err != nil {
		return
	}
	for _, event := range response.Events {
		p.seen = event.Number
		for _, a := range event.GetGranted().GetAllocations() {
			if _, before := p.held[a.Id]; before {
				p.Fatalf("%s is granted twice", a.Id)
			}
			p.held[a.Id] = true
		}
		if ended := event.GetAllocationEnded(); ended != nil {
			if !p.held[ended.Id] {
				p.Fatalf("%s ends, but is not held", ended.Id)
			}
			p.held[ended.Id] = false
		}
		if task := event.GetTaskEnded(); task != nil {
			if p.ended[task.Name] || !p.held[task.Allocation] {
				p.Fatalf("%v ends twice, or after its allocation", task)
			}
			p.ended[task.Name] = true
			delete(p.running, task.Name)
		}
	}
}

func (p *pair) act(t *rapid.T) {
	s, name := p.snapshot.Session, fmt.Sprint("t", rapid.IntRange(0, 12).Draw(t, "task"))
	allocation := rapid.SampledFrom(append(slices.Sorted(maps.Keys(p.held)), "west/9.9")).Draw(t, "allocation")
	var err error
	switch rapid.SampledFrom([]string{"ask", "launch", "launch", "launch", "stop", "release"}).Draw(t, "call") {
	case "ask":
		gang := rapid.Bool().Draw(t, "gang")
		_, err = p.SetAsks(p.now, p.holder, &heddlev1.SetAsksRequest{Session: s, Asks: []*heddlev1.Ask{{Name: fmt.Sprint(gang), Gang: gang, Count: rapid.Int32Range(0, 3).Draw(t, "count")}}})
	case "launch":
		_, err = p.LaunchTask(p.now, p.holder, &heddlev1.LaunchTaskRequest{Session: s, Name: name, Allocation: allocation, Command: []string{name}})
		if err == nil && !p.ended[name] {
			p.running[name] = true
		}
	case "stop":
		_, err = p.StopTask(p.now, p.holder, &heddlev1.StopTaskRequest{Session: s, Name: name})
	default:
		_, err = p.ReleaseAllocations(p.now, p.holder, &heddlev1.ReleaseAllocationsRequest{Session: s, Ids: []string{allocation}})
	}
	if code := connect.CodeOf(err); code != connect.CodeNotFound && code != connect.CodeFailedPrecondition {
		p.ok(err)
	}
	flush(p.world)
}

// crashWith loses a world's memory after only some of its batches have landed.
func crashWith(t *rapid.T, w *world) {
	for range rapid.IntRange(0, 2).Draw(t, "batches") {
		w.commit()
	}
	w.crash()
	w.connectAll()
}

func (p *pair) round() {
	p.sync()
	p.attach()
	p.replan()
	p.steer(0)
	p.west.finishAll()
	p.news(true)
	p.read()
}

func (p *pair) recount() {
	e, _ := p.findJob(p.id)
	for _, a := range e.master.asks {
		held := 0
		for _, s := range e.master.standIns() {
			held += len(slices.DeleteFunc(s.all(), func(r *remote) bool { return r.Allocation.Ask != a.Name }))
		}
		if heldBy(a) != a.held+held {
			p.Fatalf("the ask %s counts %v at peers, and holds %d", a.Name, a.remote, held)
		}
	}
}

func TestAStandInAndItsHomeAgreeUnderFaults(t *testing.T) {
	seeded.Check(t, 150, func(t *rapid.T) {
		p, started := newPair(t, 4), map[string]strayKey{}
		t.Repeat(map[string]func(*rapid.T){
			"act": p.act, "act again": p.act, "act once more": p.act,
			"round": func(*rapid.T) {
				p.attach()
				p.replan()
				p.steer(0)
				p.west.settle()
				p.news(true)
				p.read()
			},
			"read":   func(*rapid.T) { p.read() },
			"plan":   func(*rapid.T) { p.replan() },
			"steer":  func(t *rapid.T) { p.steer(rapid.Int32Range(0, 1).Draw(t, "more")); p.west.settle() },
			"news":   func(t *rapid.T) { p.news(rapid.Bool().Draw(t, "acknowledge")) },
			"sync":   func(*rapid.T) { p.sync() },
			"unused": func(*rapid.T) { p.west.pass(time.Minute + time.Second); p.west.settle() },
			"exit": func(t *rapid.T) {
				if a := p.west.agents[0]; len(a.running()) > 0 {
					a.exit(rapid.SampledFrom(a.running()).Draw(t, "attempt"), 0)
					p.west.settle()
				}
			},
			"crash": func(t *rapid.T) { crashWith(t, rapid.SampledFrom([]*world{p.world, p.west}).Draw(t, "cluster")) },
			"lose": func(t *rapid.T) {
				if rapid.IntRange(0, 3).Draw(t, "odds") == 0 {
					p.Unsynced(p.now, "west", "silent")
					p.world.pass(testConfig.NodeTimeout)
					p.SetTime(p.now)
					p.Unsynced(p.now, "west", "silent")
				}
			},
			"": func(*rapid.T) {
				p.recount()
				for _, attempt := range p.west.agents[0].attempts {
					name, key := string(attempt.launch.Command[0]), strayKeyOf(attempt.Key)
					if before, ok := started[name]; ok && before != key {
						t.Fatalf("%s has started as %v and as %v", name, before, key)
					}
					started[name] = key
				}
			},
		})
		for range 4 {
			p.round()
		}
		if len(p.running) > 0 {
			t.Fatalf("the master never hears of the end of %v", p.running)
		}
		p.windUp()
	})
}

func (p *pair) windUp() {
	_, err := p.Cancel(p.now, p.admin(), p.id)
	p.ok(err)
	for range 3 {
		p.finishAll()
		p.sync()
		p.west.finishAll()
	}
	for _, w := range []*world{p.world, p.west} {
		if w.settle(); w.active.Len() > 0 {
			p.Fatalf("cluster %s still has the job %v", w.cluster.Name, w.job(w.active.Values()[0].name))
		}
		if w.activeBytes != 0 || w.peerNamed("west") != nil && w.peerNamed("west").abroad.Len() > 0 {
			p.Fatalf("cluster %s is idle, but counts %d bytes or a stand-in", w.cluster.Name, w.activeBytes)
		}
	}
}

func TestSurplusIsGivenBackUnseen(t *testing.T) {
	p := newPair(t, 4)
	p.replan()
	p.ok(p.tryAsk(&heddlev1.Ask{Name: "worker", Count: 2}))
	p.attach()
	p.replan()
	p.steer(2)
	p.west.settle()
	p.round()
	p.round()
	if len(p.held) != 2 || p.west.job("1").Master.Allocations != 2 {
		t.Fatalf("the master has heard of %v, and west holds %v", p.held, p.west.job("1").Master)
	}
}

func TestALargeGangIsRelayedWholeOrNotAtAll(t *testing.T) {
	for batches := range 5 {
		p := newPair(t, 300)
		p.replan()
		p.ok(p.tryAsk(&heddlev1.Ask{Name: "ranks", Count: 300, Gang: true}))
		p.attach()
		p.replan()
		p.steer(0)
		p.west.settle()
		p.news(false)
		for range batches {
			p.commit()
		}
		if p.crash(); p.job(p.id).Master.Allocations%300 != 0 {
			t.Fatalf("after %d batches the job has %v", batches, p.job(p.id).Master)
		}
		p.news(true)
		if p.read(); len(p.held) != 300 {
			t.Fatalf("after %d batches the master has heard of %d", batches, len(p.held))
		}
	}
}

func TestAPeerHasOnlyItsOwnRights(t *testing.T) {
	p := newPair(t, 1)
	p.replan()
	p.attach()
	west, other := p.west, p.west.submit(specOf(1, func(spec *heddlev1.JobSpec) { spec.Kind, spec.External = "master", true }))
	manager, router, renamed := passOf("east", auth.RoleManager), passOf("east", auth.RoleRouter), passOf("north", auth.RoleRouter)
	renamed.Cluster = "east"
	failure := func(_ any, err error) error { return err }
	for name, c := range map[string]struct {
		err  error
		want connect.Code
	}{
		"a manager as a user":         {failure(west.Visitor(manager, FirstAdmin)), connect.CodePermissionDenied},
		"an unmapped user":            {failure(west.Visitor(router, "bob")), connect.CodePermissionDenied},
		"another cluster of the name": {failure(west.Visitor(renamed, FirstAdmin)), connect.CodeUnauthenticated},
		"a router as a manager":       {failure(west.Sync(west.now, router, &peerv1.SyncRequest{})), connect.CodePermissionDenied},
		"another job's log":           {failure(west.RouteLog(Holder{Pass: manager}, &heddlev1.ReadLogRequest{Job: other})), connect.CodePermissionDenied},
		"another job's master":        {failure(west.Register(west.now, Holder{Pass: &p.pass}, &heddlev1.RegisterRequest{Job: other})), connect.CodeAborted},
		"a user as a stand-in's":      {failure(west.Register(west.now, Holder{User: west.admin()}, &heddlev1.RegisterRequest{Job: "1"})), connect.CodePermissionDenied},
		"a task that is not its own": {
			failure(p.SetValue(p.now, Holder{Pass: passOf("west", auth.RoleManager), Key: p.holder.Key}, &heddlev1.SetValueRequest{Job: p.id, CallId: "c", Key: "k"})), connect.CodeAborted,
		},
	} {
		if connect.CodeOf(c.err) != c.want {
			t.Errorf("%s gets %v, want %v", name, c.err, c.want)
		}
	}
	if u, err := west.Visitor(router, FirstAdmin); err != nil || u.Admin {
		t.Errorf("a user who is mapped to an admin is %v, %v", u, err)
	}
}

func TestWhenEitherSideEndsTheTrustTheOtherLetsGo(t *testing.T) {
	for _, remover := range []string{"east", "west"} {
		p := newPair(t, 2)
		p.replan()
		p.ok(p.tryAsk(&heddlev1.Ask{Name: "worker", Count: 2}))
		p.round()
		one, other := p.world, p.west
		if remover == "west" {
			one, other = other, one
		}
		p.ok(one.RemovePeer(one.now, one.admin(), other.cluster.Name))
		_, err := one.Sync(one.now, passOf(other.cluster.Name, auth.RoleManager), &peerv1.SyncRequest{})
		if refusal, ok := errors.AsType[*connect.Error](err); !ok || refusal.Meta().Get(peerv1.StrangerHeader) == "" {
			t.Fatalf("%s answers %v", remover, err)
		}
		other.Distrusted(other.now, remover, MessageOf(err))
		p.west.finishAll()
		if p.read(); fmt.Sprint(p.held) != "map[west/1.1:false west/1.2:false]" || p.west.job("1").State != "cancelled" {
			t.Errorf("after %s has ended it, the master has %v, and its stand-in is %s", remover, p.held, p.west.job("1").State)
		}
		if _, err := p.west.Rerun(p.west.now, p.west.admin(), &heddlev1.RerunJobRequest{Id: "1"}, ""); !strings.Contains(fmt.Sprint(err), "rerun job east/1") {
			t.Errorf("a stand-in's rerun gives %v", err)
		}
	}
}

func TestUnmappingAUserWhoIsNotMappedFails(t *testing.T) {
	p := newPair(t, 1)
	if _, err := p.MapUser(p.now, p.admin(), &heddlev1.MapUserRequest{Peer: "west", TheirUser: "admn"}); !strings.Contains(fmt.Sprint(err), `did you mean "admin"`) {
		t.Errorf("got %v", err)
	}
}

func TestAStandInGetsTheJobsLatestLimitAndPriority(t *testing.T) {
	p := newPair(t, 1)
	_, err := p.Update(p.now, p.admin(), &heddlev1.UpdateJobRequest{Id: p.id, Time: durationpb.New(time.Hour), Priority: new(int32(3))})
	p.ok(err)
	p.replan()
	p.attach()
	if spec := p.introduction.Open.Spec; spec.Time.AsDuration() != time.Hour || spec.Priority != 3 {
		t.Errorf("it has the limit %v and the priority %d", spec.Time, spec.Priority)
	}
}
