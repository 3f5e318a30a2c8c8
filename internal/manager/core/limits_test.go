package core

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// The limits are as docs/limits.md has them, and not from the code's constants.

func errOf[T any](_ T, err error) error { return err }

func wantLimit(t *testing.T, err error, limit int) {
	t.Helper()
	if err == nil || !regexp.MustCompile(fmt.Sprintf(`\b%d\b`, limit)).MatchString(err.Error()) {
		t.Errorf("past the limit: %v; want a refusal with %d", err, limit)
	}
}

// refusal returns the shim's latest, if these changes led to one.
func (s *fakeShim) refusal(changes ...*heddlev1.ShimChange) error {
	s.said = nil
	s.send(changes...)
	for s.commit() {
	}
	if s.read(); len(s.said) > 0 {
		return errors.New(s.said[len(s.said)-1])
	}
	return nil
}

func TestLimitsOnOneRequest(t *testing.T) {
	letters := func(n int) string { return strings.Repeat("x", n) }
	hello := func(w *world, info *agentv1.NodeInfo) error {
		return errOf(w.Connect(w.now, "n0", []byte("n0"), 0, &agentv1.Hello{Info: info}))
	}
	master := func(w *world) *fakeMaster { return w.startMaster(nil) }
	asks := func(n int, count int32) (all []*heddlev1.Ask) {
		for i := range n {
			all = append(all, &heddlev1.Ask{Name: fmt.Sprint(i), Count: count})
		}
		return all
	}
	for _, c := range []struct {
		what  string
		limit int
		try   func(w *world, n int) error
	}{
		{"a submission's key", 128, func(w *world, n int) error { return errOf(w.trySubmit(specOf(1, nil), letters(n))) }},
		{"a user's name", 63, func(w *world, n int) error {
			return errOf(w.AddUser(w.now, w.admin(), &heddlev1.AddUserRequest{Name: letters(n), Account: "a"}, []byte("a")))
		}},
		{"an account", 63, func(w *world, n int) error {
			return errOf(w.AddUser(w.now, w.admin(), &heddlev1.AddUserRequest{Name: "a", Account: letters(n)}, []byte("a")))
		}},
		{"a node's name", 63, func(w *world, n int) error { return w.Join(w.now, w.now, letters(n), []byte("a"), false) }},
		{"a cluster's name", 63, func(w *world, n int) error {
			return errOf(w.AddPeer(w.admin(), &heddlev1.Card{Cluster: letters(n)}, []byte("a")))
		}},
		{"a node's GPUs", 256, func(w *world, n int) error {
			return hello(w, &agentv1.NodeInfo{Capacity: &agentv1.Resources{Gpu: int64(n) * resource.Unit}})
		}},
		{"a node's labels", 64, func(w *world, n int) error {
			info := &agentv1.NodeInfo{Capacity: &agentv1.Resources{}, Labels: map[string]string{}}
			for i := range n {
				info.Labels[fmt.Sprint(i)] = "a"
			}
			return hello(w, info)
		}},
		{"a node's named resources", 32, func(w *world, n int) error {
			info := &agentv1.NodeInfo{Capacity: &agentv1.Resources{Named: map[string]int64{}}}
			for i := range n {
				info.Capacity.Named[fmt.Sprint(i)] = 1
			}
			return hello(w, info)
		}},
		{"asks", 256, func(w *world, n int) error {
			m, all := master(w), asks(n, 1)
			return cmp.Or(m.tryAsk(all[1:]...), m.tryAsk(all[0]))
		}},
		{"allocations asked for", 10_000, func(w *world, n int) error {
			return master(w).tryAsk(append(asks(1, 1), &heddlev1.Ask{Name: "rest", Count: int32(n - 1)})...)
		}},
		{"the bytes of asks", 64 << 10, func(w *world, n int) error {
			ask := &heddlev1.Ask{Name: "a", Count: 1, Resources: map[string]float64{"cpu": 1, "mem": 0}, Prefer: []string{letters(20_000)}}
			ask.Prefer[0] += letters(n - proto.Size(ask))
			return master(w).tryAsk(ask)
		}},
		{"the message of progress", 400, func(w *world, n int) error {
			m := master(w)
			return errOf(w.ReportProgress(w.now, m.holder, &heddlev1.ReportProgressRequest{Session: m.snapshot.Session, Message: letters(n)}))
		}},
		{"the message of a finish", 400, func(w *world, n int) error {
			m := master(w)
			return errOf(w.Finish(w.now, m.holder, &heddlev1.FinishRequest{Session: m.snapshot.Session, Message: letters(n)}))
		}},
		{"a shim's changes", 1000, func(w *world, n int) error {
			s := w.addFakeShim("a", 1)
			return w.HearShim(w.now, s.name, s.session, &heddlev1.ScheduleRequest{Changes: slices.Repeat([]*heddlev1.ShimChange{{}}, n)})
		}},
	} {
		t.Run(c.what, func(t *testing.T) {
			if err := c.try(newWorld(t, cores(2)), c.limit); err != nil {
				t.Errorf("at the limit: %v", err)
			}
			wantLimit(t, c.try(newWorld(t, cores(2)), c.limit+1), c.limit)
		})
	}
}

func TestLimitsOnCounts(t *testing.T) {
	type adder = func(name string) error
	for _, c := range []struct {
		what string
		// before is how many there are once prepare has returned.
		limit, before int
		prepare       func(w *world) adder
	}{
		{"nodes and lone proxies", 100_000, 99_998, func(w *world) adder {
			for i := range 99_997 {
				w.proxies[fmt.Sprint("p", i)] = []byte("key")
			}
			return func(name string) error { return w.Join(w.now, w.now, name, []byte(name), false) }
		}},
		{"shims", 1000, 0, func(w *world) adder {
			return func(name string) error {
				return errOf(w.AddShim(w.now, w.admin(), &heddlev1.AddShimRequest{Name: name}, []byte(name)))
			}
		}},
		{"routers", 100, 0, func(w *world) adder {
			return func(name string) error { return errOf(w.AddRouter(w.admin(), name, []byte(name))) }
		}},
		{"peers", 64, 0, func(w *world) adder {
			return func(name string) error {
				return errOf(w.AddPeer(w.admin(), &heddlev1.Card{Cluster: name}, []byte(name)))
			}
		}},
		{"mapped users", 2000, 1999, func(w *world) adder {
			w.ok(errOf(w.AddPeer(w.admin(), &heddlev1.Card{Cluster: "west"}, []byte("ca"))))
			p := must(w.adminPeer(w.admin(), "west", ""))
			p.Users = map[string]string{}
			for i := range 1999 {
				p.Users[fmt.Sprint("u", i)] = FirstAdmin
			}
			return func(name string) error {
				return errOf(w.MapUser(w.now, w.admin(), &heddlev1.MapUserRequest{Peer: "west", TheirUser: name, User: FirstAdmin}))
			}
		}},
		{"revisions", 100, 1, func(w *world) adder {
			request := &heddlev1.UpdateJobRequest{Id: w.submit(specOf(1, nil)), Priority: new(int32)}
			return func(string) error {
				*request.Priority--
				return errOf(w.Update(w.now, w.admin(), request))
			}
		}},
		{"guests", 20_000, 0, func(w *world) adder {
			session := &heddlev1.MasterSession{Job: w.submit(specOf(1, nil))}
			w.settle()
			return func(name string) error {
				request := &heddlev1.LaunchTaskRequest{Session: session, Name: name, Command: []string{"a"}, Beside: &heddlev1.Host{Task: &heddlev1.Host_Rank{}}}
				return errOf(w.LaunchTask(w.now, Holder{User: w.admin()}, request))
			}
		}},
		{"a shim's kinds of resource", 64, 1, func(w *world) adder {
			s := w.addFakeShim("a", 1)
			return func(name string) error {
				return s.refusal(nodeChange(&heddlev1.ShimNode{Name: name, Capacity: map[string]float64{name: 1}}))
			}
		}},
		{"a shim's sets of labels", 4096, 0, func(w *world) adder {
			s := w.addFakeShim("a", 1)
			return func(name string) error {
				s.ask(name, "default", 1, func(ask *heddlev1.ShimAsk) { ask.Require = map[string]string{"a": name} })
				return s.refusal()
			}
		}},
	} {
		t.Run(c.what, func(t *testing.T) {
			add := c.prepare(newWorld(t, cores(2)))
			for i := c.before; i < c.limit; i++ {
				if err := add(fmt.Sprint("x", i)); err != nil {
					t.Fatalf("number %d: %v", i+1, err)
				}
			}
			wantLimit(t, add("last"), c.limit)
		})
	}
}

func TestUsersPastAShimsLimitShareOneAccount(t *testing.T) {
	w := newWorld(t)
	w.addFakeShim("a", 1)
	s, _ := w.shims.byName.Get("a")
	for i := range 10_002 {
		want := fmt.Sprint("a:", i)
		if i >= 10_000 {
			want = "a:"
		}
		if u, err := w.accountFor(s, &heddlev1.ShimApplication{User: fmt.Sprint(i)}); err != nil || u.user != want {
			t.Fatalf("user %d counts in %+v, %v", i, u, err)
		}
	}
}

// Reaching these one by one would take minutes, so each count is set to one below its limit.
func TestTheLastOfALargeLimit(t *testing.T) {
	type adder = func(name string) error
	masterOf := func(w *world) (*fakeMaster, *master) {
		m := w.startMaster(nil)
		return m, must(w.findJob(m.id)).master
	}
	for _, c := range []struct {
		what, refusal string
		prepare       func(w *world) adder
	}{
		{"restores", "100 times", func(w *world) adder {
			w.cluster.Restores = slices.Repeat([]*recordv1.Restore{{}}, 99)
			return func(name string) error { return errOf(w.Restore(w.now, w.now, name)) }
		}},
		{"blocks of ranks", "used up the ranks", func(w *world) adder {
			m, state := masterOf(w)
			state.RankBlocks = 21_373
			return func(string) error {
				peer, applicant := m.applicant()
				return errOf(w.IssueGrant(w.now, peer, &proxyv1.IssueGrantRequest{Applicant: applicant}))
			}
		}},
		{"a master's tasks", "4000000 tasks", func(w *world) adder {
			m, state := masterOf(w)
			state.tasks = make([]*recordv1.Task, 3_999_999, 4_000_001)
			return func(string) error {
				defer func() { state.tasks = append(state.tasks, nil) }()
				return w.checkRoomForTask(must(w.findJob(m.id)))
			}
		}},
		{"unacknowledged events", "10000 events", func(w *world) adder {
			m, state := masterOf(w)
			e := must(w.findJob(m.id))
			emit := func() {
				w.step()
				w.emit(e, &heddlev1.MasterEvent{Event: &heddlev1.MasterEvent_TaskChanged{TaskChanged: &heddlev1.MasterTask{}}})
			}
			for len(state.events) < 9999 {
				emit()
			}
			return func(string) error {
				defer emit()
				return w.checkRoomForTask(e)
			}
		}},
		{"unfinished jobs", "500000 unfinished jobs", func(w *world) adder {
			other := must(w.findJob(w.submit(specOf(1, nil))))
			for id := uint64(1 << 40); w.active.Len() < 499_999; id++ {
				w.active.Load(id, other)
			}
			return func(name string) error { return errOf(w.trySubmit(specOf(1, nil), name)) }
		}},
		{"a shim's objects", "limit of 512Mi", func(w *world) adder {
			s := w.addFakeShim("a", 1)
			state, _ := w.shims.byName.Get("a")
			state.session.bytes = 512 << 20
			return func(name string) error { return s.refusal(nodeChange(&heddlev1.ShimNode{Name: name})) }
		}},
		{"a shim's replay", "limit of 512Mi", func(w *world) adder {
			s := w.addFakeShim("a", 1)
			w.ok(s.greet())
			request := &heddlev1.ScheduleRequest{Changes: []*heddlev1.ShimChange{appChange("default")}}
			state, _ := w.shims.byName.Get("a")
			state.session.bytes = 512<<20 - proto.Size(request) - objectBytes
			return func(string) error { return w.HearShim(w.now, s.name, s.session, request) }
		}},
		{"the records of unfinished jobs", "the limit is 3Gi", func(w *world) adder {
			w.submit(specOf(1, nil))
			w.activeBytes = 3<<30 - w.activeBytes
			return func(string) error { return errOf(w.trySubmit(specOf(1, nil), "")) }
		}},
	} {
		t.Run(c.what, func(t *testing.T) {
			add := c.prepare(newWorld(t, cores(2)))
			if err := add("last"); err != nil {
				t.Errorf("at the limit: %v", err)
			}
			if err := add("past"); !strings.Contains(fmt.Sprint(err), c.refusal) {
				t.Errorf("past the limit: %v", err)
			}
		})
	}
}
