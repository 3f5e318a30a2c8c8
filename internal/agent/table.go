package agent

import (
	"cmp"
	"slices"
	"sync"
	"time"

	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// AcknowledgeAt is how many unacknowledged launches are worth a message. It is a quarter of the manager's window.
const AcknowledgeAt = 64

// table is the attempts that the node knows, and which of them the manager has yet to hear about.
// It does no I/O, so reports and calls never wait for the journal.
type table struct {
	// news says that something in unreported should not wait.
	news    chan struct{}
	witness witness

	mu         sync.Mutex
	attempts   map[string]*attempt
	unreported map[*attempt]struct{}
	// running counts, for each keeper, its attempts that have not ended.
	running map[string]int
	// placed holds what is known of the attempts that proxies placed.
	placed  map[string]*agentv1.Placed
	origins map[string]*origin
	// arrival tells of each attempt that is added.
	arrival sleep.Beacon
	// holdings sums the sizes of the attempts that have not ended, and room tells of its changes.
	holdings holdings
	room     sleep.Beacon
	kept     kept
	// spent is the CPU time since the last survey, and ownersCPU all that attempts have used while they were not revocable.
	spent     map[share]time.Duration
	ownersCPU time.Duration
	arrivals  uint64
}

type attempt struct {
	key    *agentv1.AttemptKey
	keeper string
	// state is replaced, never changed.
	state   *keeperv1.State
	changed sleep.Beacon
	usage   usage
	// freed is its part of kept.freed.
	freed resource.Vector
}

func newTable(w witness) *table {
	return &table{
		news: make(chan struct{}, 1), spent: map[share]time.Duration{},
		attempts: map[string]*attempt{}, unreported: map[*attempt]struct{}{}, running: map[string]int{},
		placed: map[string]*agentv1.Placed{}, origins: map[string]*origin{}, witness: w,
	}
}

// add enters an attempt that is not in the table, without reporting it.
func (t *table) add(key *agentv1.AttemptKey, keeper string, state *keeperv1.State) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.arrivals++
	t.attempts[state.Attempt] = &attempt{key: key, keeper: keeper, usage: usage{fromStart: state.Size != nil, number: t.arrivals}, state: state}
	if state.Exit == nil {
		t.running[keeper]++
		t.resize(nil, state)
	}
	t.witness.see(t.attempts[state.Attempt], t.origins[state.Attempt])
	t.arrival.Signal()
}

func (t *table) remove(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.attempts[id]; a != nil {
		if a.state.Exit == nil {
			t.countEnd(a.keeper)
			t.resize(a.state, nil)
		}
		t.releaseFreed(a)
		delete(t.attempts, id)
		delete(t.placed, id)
		delete(t.origins, id)
		delete(t.unreported, a)
		a.changed.Signal()
	}
}

func (t *table) countEnd(keeper string) {
	if t.running[keeper]--; t.running[keeper] == 0 {
		delete(t.running, keeper)
	}
}

// update takes in states from the keeper that has those attempts. An exit is final.
func (t *table) update(keeper string, states ...*keeperv1.State) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, state := range states {
		a := t.attempts[state.Attempt]
		if a == nil || a.keeper != keeper || a.state.Exit != nil {
			continue
		}
		if state.Exit != nil {
			t.countEnd(keeper)
			t.keepFreed(a)
			if a.isMetered() {
				t.charge(a, state.Exit.CpuTime.AsDuration())
			}
		}
		if isNews(a.state, state) {
			t.unreported[a] = struct{}{}
			sleep.Wake(t.news)
		}
		t.resize(a.state, state)
		a.state = state
		t.witness.see(a, t.origins[state.Attempt])
		a.changed.Signal()
	}
}

// isNews reports whether a running attempt's report has changed. Its ports are only set once.
func isNews(old, now *keeperv1.State) bool {
	return now.Exit != nil || old.LogEnd == 0 && now.LogEnd > 0 ||
		old.Ready != now.Ready || old.Unready != now.Unready || len(old.Ports) != len(now.Ports)
}

// acknowledge has these attempts reported as they are, after their launch. A report that says no more than that waits for
// others or for a heartbeat, since the manager needs it only for the node's window. That saves most tasks a message.
func (t *table) acknowledge(ids []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		a := t.attempts[id]
		if a == nil {
			continue
		}
		t.unreported[a] = struct{}{}
		if len(t.unreported) >= AcknowledgeAt || t.placed[id] != nil || isNews(&keeperv1.State{}, a.state) {
			sleep.Wake(t.news)
		}
	}
}

func (a *attempt) report() *agentv1.Report {
	s := a.state
	return &agentv1.Report{Key: a.key, HasOutput: s.LogEnd > 0, Exit: s.Exit, Ready: s.Ready, Unready: s.Unready, Ports: s.Ports}
}

func (t *table) takeReports(limit int) []*agentv1.Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	var reports []*agentv1.Report
	// A guest's exit comes before its host's.
	for _, guests := range []bool{true, false} {
		for a := range t.unreported {
			if len(reports) == limit {
				sleep.Wake(t.news)
				return reports
			}
			if (a.key.GetGuest() != 0) == guests {
				reports = append(reports, t.fullReport(a))
				delete(t.unreported, a)
			}
		}
	}
	return reports
}

func (t *table) takeAllReports() []*agentv1.Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.unreported)
	reports := make([]*agentv1.Report, 0, len(t.attempts))
	for id, a := range t.attempts {
		report := t.fullReport(a)
		if a.state.Exit == nil && a.key.GetGuest() == 0 {
			report.Resources, report.Gpus = claimOf(a.state.Size, t.origins[id])
		}
		reports = append(reports, report)
	}
	slices.SortFunc(reports, func(a, b *agentv1.Report) int { return cmp.Compare(b.Key.GetGuest(), a.Key.GetGuest()) })
	return reports
}

// find returns an attempt's keeper and state. The state is nil if the attempt is unknown.
func (t *table) find(id string) (keeper string, state *keeperv1.State) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.attempts[id]; a != nil {
		return a.keeper, a.state
	}
	return "", nil
}

func (t *table) has(id string) bool {
	_, state := t.find(id)
	return state != nil
}

// observation is what find returns, with a channel that is closed when that may be out of date.
type observation struct {
	keeper  string
	state   *keeperv1.State
	changed <-chan struct{}
}

func (t *table) observe(id string) observation {
	t.mu.Lock()
	defer t.mu.Unlock()
	var seen observation
	changed := &t.arrival
	if a := t.attempts[id]; a != nil {
		seen.keeper, seen.state, changed = a.keeper, a.state, &a.changed
	}
	seen.changed = changed.Next()
	return seen
}

// of returns the states of one keeper's attempts.
func (t *table) of(keeper string) map[string]*keeperv1.State {
	t.mu.Lock()
	defer t.mu.Unlock()
	states := map[string]*keeperv1.State{}
	for id, a := range t.attempts {
		if a.keeper == keeper {
			states[id] = a.state
		}
	}
	return states
}

// runningByKeeper returns the ids of the attempts that have not ended.
func (t *table) runningByKeeper() map[string][]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	ids := map[string][]string{}
	for id, a := range t.attempts {
		if a.state.Exit == nil {
			ids[a.keeper] = append(ids[a.keeper], id)
		}
	}
	return ids
}

func (t *table) busy(keeper string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.running[keeper] > 0
}

func (t *table) countRunning() (count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range t.running {
		count += n
	}
	return count
}
