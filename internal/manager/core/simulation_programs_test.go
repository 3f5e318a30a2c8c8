package core

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

func (t *simTask) String() string {
	return fmt.Sprintf("%s/%d/%d", t.Key.Job, t.Key.Rank, t.Key.Attempt)
}

func (t *simTask) caller() caller {
	return caller{t.agent.s, &t.agent.site, func() bool { return t.Exit == nil }}
}

// run plays the program that the task's command names.
func (t *simTask) run() {
	s, lasts := t.agent.s, t.agent.s.between(time.Millisecond, 90*time.Second)
	switch program := string(t.launch.Command[0]); program {
	case "work":
		s.after(lasts, func() { t.exit(0) })
	case "flaky":
		s.after(lasts, func() { t.exit(int32(s.IntN(2))) })
	case "crash":
		s.after(lasts/100, func() { t.exit(1) })
	case "serve":
		s.after(lasts/30, func() {
			if t.Exit == nil {
				t.Ready, t.Ports = true, map[string]int32{"http": 8000}
				t.report()
			}
		})
	case "meet":
		s.after(lasts/10, t.meet)
	case "queue":
		t.takeTurn()
	case "direct":
		(&simMaster{simTask: t, by: t.caller()}).register()
	default:
		s.Fatalf("there is no program %q", program)
	}
}

// gaveUp ends a task that is refused as a replaced one, or one of a broken gang, would be.
func (t *simTask) gaveUp(err error) bool {
	if err != nil {
		t.agent.s.log("%v is refused: %v", t, err)
		t.agent.s.tolerate(err, connect.CodeAborted, connect.CodeFailedPrecondition)
		t.exit(1)
	}
	return err != nil
}

func (s *simulation) tolerate(err error, codes ...connect.Code) {
	if !slices.Contains(codes, connect.CodeOf(err)) {
		s.ok(err)
	}
}

// meet passes a barrier with the rest of its gang.
func (t *simTask) meet() {
	s := t.agent.s
	t.arrived = true
	await(t.caller(), func(c *Core) (*heddlev1.ArriveResponse, Wait, error) {
		return c.Arrive(s.now, Holder{Key: t.Key}, &heddlev1.ArriveRequest{CallId: "meet", Name: "b"})
	}, func(_ *heddlev1.ArriveResponse, err error) {
		if t.gaveUp(err) {
			return
		}
		arrived := 0
		for _, other := range s.runs[t.Key.Job] {
			if other.Key.Attempt == t.Key.Attempt && other.arrived {
				arrived++
			}
		}
		if s.counts["barrier"]++; arrived != int(t.launch.Size) {
			s.Fatalf("%v passed a barrier at which %d of %d had arrived", t, arrived, t.launch.Size)
		}
		t.takeTurn()
	})
}

// takeTurn holds its job's lock for a while.
func (t *simTask) takeTurn() {
	s, h := t.agent.s, Holder{Key: t.Key}
	await(t.caller(), func(c *Core) (*heddlev1.AcquireLockResponse, Wait, error) {
		return c.AcquireLock(s.now, h, &heddlev1.AcquireLockRequest{CallId: "turn", Name: "l"})
	}, func(_ *heddlev1.AcquireLockResponse, err error) {
		if t.gaveUp(err) {
			return
		}
		for _, other := range s.runs[t.Key.Job] {
			if other.inTurn && other.Exit == nil && !other.givenUp && !t.givenUp {
				s.Fatalf("%v and %v both hold a lock", t, other)
			}
		}
		t.inTurn = true
		s.counts["lock"]++
		s.after(s.between(time.Millisecond, 10*time.Second), func() {
			t.inTurn = false
			ask(t.caller(), func(c *Core) (*heddlev1.ReleaseLockResponse, error) {
				return c.ReleaseLock(s.now, h, &heddlev1.ReleaseLockRequest{CallId: "turn", Name: "l"})
			}, func(_ *heddlev1.ReleaseLockResponse, err error) {
				if !t.gaveUp(err) {
					t.exit(0)
				}
			})
		})
	})
}

// piece is a part of a master's work, as the master's own storage has it.
type piece struct {
	number, try int
	done        bool
}

func (p *piece) name() string { return fmt.Sprint("p", p.number, "-", p.try) }

// simMaster runs each piece until it has succeeded. It hangs if an event goes missing.
type simMaster struct {
	*simTask
	by      caller
	job     *simJob
	session *heddlev1.MasterSession
	seen    int64
	held    map[string]string // each allocation's task, or ""
	ended   map[string]bool
}

func (m *simMaster) register() {
	s, h := m.by.simulation, Holder{Key: m.Key}
	m.job, m.held, m.ended = s.jobNamed(m.launch.JobName), map[string]string{}, map[string]bool{}
	ask(m.by, func(c *Core) (*heddlev1.RegisterResponse, error) {
		return c.Register(s.now, h, &heddlev1.RegisterRequest{Job: m.Key.Job})
	}, func(snapshot *heddlev1.RegisterResponse, err error) {
		if m.gaveUp(err) {
			return
		}
		m.session, m.seen = snapshot.Session, snapshot.Acknowledged
		for _, a := range snapshot.Allocations {
			m.held[a.Id] = ""
		}
		for _, task := range snapshot.Tasks {
			m.note(task)
		}
		ask(m.by, func(c *Core) (*heddlev1.SetAsksResponse, error) {
			return c.SetAsks(s.now, h, &heddlev1.SetAsksRequest{Session: m.session, Asks: []*heddlev1.Ask{m.job.ask}})
		}, func(_ *heddlev1.SetAsksResponse, err error) {
			if !m.gaveUp(err) {
				m.next()
			}
		})
	})
}

func (m *simMaster) note(task *heddlev1.MasterTask) {
	if task.State == "running" {
		m.held[task.Allocation] = task.Name
		return
	}
	if m.held[task.Allocation] == task.Name {
		m.held[task.Allocation] = ""
	}
	for _, p := range m.job.pieces {
		if p.name() == task.Name {
			if p.done = task.State == "succeeded"; !p.done {
				p.try++
			}
		}
	}
}

func (m *simMaster) next() {
	s, busy := m.by.simulation, slices.Collect(maps.Values(m.held))
	if !slices.ContainsFunc(m.job.pieces, func(p *piece) bool { return !p.done }) {
		ask(m.by, func(c *Core) (*heddlev1.FinishResponse, error) {
			return c.Finish(s.now, Holder{Key: m.Key}, &heddlev1.FinishRequest{Session: m.session})
		}, func(_ *heddlev1.FinishResponse, err error) {
			if !m.gaveUp(err) {
				m.exit(0)
			}
		})
		return
	}
	left := slices.IndexFunc(m.job.pieces, func(p *piece) bool { return !p.done && !slices.Contains(busy, p.name()) })
	for _, id := range slices.Sorted(maps.Keys(m.held)) {
		if left >= 0 && m.held[id] == "" {
			m.launchIn(id, m.job.pieces[left].name())
			return
		}
	}
	m.read()
}

func (m *simMaster) launchIn(id, name string) {
	s := m.by.simulation
	request := &heddlev1.LaunchTaskRequest{Session: m.session, Name: name, Allocation: id, Command: []string{oneOf(s, "work", "work", "flaky"), name}}
	ask(m.by, func(c *Core) (*heddlev1.LaunchTaskResponse, error) {
		return c.LaunchTask(s.now, Holder{Key: m.Key}, request)
	}, func(response *heddlev1.LaunchTaskResponse, err error) {
		if code := connect.CodeOf(err); code == connect.CodeNotFound || code == connect.CodeFailedPrecondition {
			s.log("%v cannot launch %s: %v", m, name, err)
			m.read() // The allocation is ending, and an event will say so.
		} else if !m.gaveUp(err) {
			s.counts["master's task"]++
			m.note(response.Task)
			m.next()
		}
	})
}

func (m *simMaster) read() {
	s, request := m.by.simulation, &heddlev1.ReadEventsRequest{Session: m.session, Acknowledged: m.seen}
	await(m.by, func(c *Core) (*heddlev1.ReadEventsResponse, Wait, error) {
		return c.ReadEvents(s.now, Holder{Key: m.Key}, request)
	}, func(response *heddlev1.ReadEventsResponse, err error) {
		if m.gaveUp(err) {
			return
		}
		for _, event := range response.Events {
			s.log("%v reads %d: %s", m, event.Number, describe(event))
			task := event.GetTaskEnded()
			if event.Number <= m.seen || task != nil && m.ended[task.Name] {
				s.Fatalf("%v is told again: %v", m, event)
			}
			if m.seen = event.Number; task != nil {
				m.ended[task.Name] = true
				m.note(task)
			}
			for _, a := range event.GetGranted().GetAllocations() {
				if _, again := m.held[a.Id]; again {
					s.Fatalf("%v is granted %s again", m, a.Id)
				}
				m.held[a.Id] = ""
			}
			delete(m.held, event.GetAllocationEnded().GetId())
		}
		m.next()
	})
}
