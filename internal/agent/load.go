package agent

import (
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// loadPace is the least time between two loads, unless the second is urgent.
	loadPace = time.Second
	// A change of less than these, or of less than a twentieth, is noise.
	cpuNoise = 20
	memNoise = 4 << 20
)

// load is the node's levels, on their way to the manager. It keeps only the newest, and nothing waits for its reader.
type load struct {
	// news says that take may have something.
	news chan struct{}
	room *sleep.Beacon

	mu sync.Mutex
	// newest and sent are replaced, never changed.
	newest, sent *agentv1.Load
	sentAt       time.Time
	// later announces a change that came too soon after the last.
	later *time.Timer
}

func newLoad(room *sleep.Beacon) *load {
	return &load{news: make(chan struct{}, 1), room: room, newest: &agentv1.Load{}}
}

// current returns the newest load, which must not be changed.
func (l *load) current() *agentv1.Load {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.newest
}

// setPlaced says how many wishes of proxies wait on the node, and what their allocations hold.
func (l *load) setPlaced(queued int, placed []*agentv1.JobUse) {
	if now := l.current(); int(now.Queued) != queued || !samePlaced(now.Placed, placed) {
		l.change(func(next *agentv1.Load) { next.Queued, next.Placed = int32(queued), placed })
	}
}

func samePlaced(old, now []*agentv1.JobUse) bool {
	return slices.EqualFunc(old, now, func(old, now *agentv1.JobUse) bool {
		return old.Job == now.Job && old.Cpu == now.Cpu && old.Mem == now.Mem
	})
}

// offersMore reports whether the manager has yet to hear of room for which wishes may be waiting.
func (l *load) offersMore() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	old, now := l.sent.GetLendable(), l.newest.Lendable
	return l.newest.Queued > 0 && (now.GetCpu() > old.GetCpu() || now.GetMem() > old.GetMem() || l.sent.GetPressed() && !l.newest.Pressed)
}

// change replaces fields in a copy of the newest load. What they point to is shared, and must stay as it is.
func (l *load) change(edit func(next *agentv1.Load)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.newest
	l.newest = &agentv1.Load{
		Used: old.Used, RevocableUsed: old.RevocableUsed, Lendable: old.Lendable,
		Pressed: old.Pressed, Reason: old.Reason, Jobs: old.Jobs, Queued: old.Queued, Placed: old.Placed,
	}
	edit(l.newest)
	if old.Pressed != l.newest.Pressed || !proto.Equal(old.Lendable, l.newest.Lendable) {
		l.room.Signal()
	}
	if l.due() {
		sleep.Wake(l.news)
	}
}

// restart returns the load with which a new session begins.
func (l *load) restart() *agentv1.Load {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent, l.sentAt = l.newest, time.Time{}
	return l.newest
}

// take returns the newest load if the manager should have it now, or nil.
func (l *load) take() *agentv1.Load {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.due() {
		return nil
	}
	l.sent, l.sentAt = l.newest, time.Now()
	return l.sent
}

// due sets the timer for a change that must wait. The caller holds mu.
func (l *load) due() bool {
	if l.sent == nil || isUrgent(l.sent, l.newest) {
		return true
	}
	if !differs(l.sent, l.newest) {
		return false
	}
	wait := loadPace - time.Since(l.sentAt)
	if wait > 0 && l.later == nil {
		l.later = time.AfterFunc(wait, func() { sleep.Wake(l.news) })
	} else if wait > 0 {
		l.later.Reset(wait)
	}
	return wait <= 0
}

// isUrgent reports whether the manager would place work amiss without the change.
func isUrgent(old, now *agentv1.Load) bool {
	fell := func(old, now, noise int64) bool { return old-now > max(old/10, noise) || old > 0 && now == 0 }
	return old.Pressed != now.Pressed || !samePlaced(old.Placed, now.Placed) ||
		fell(old.Lendable.GetCpu(), now.Lendable.GetCpu(), cpuNoise) || fell(old.Lendable.GetMem(), now.Lendable.GetMem(), memNoise)
}

func differs(old, now *agentv1.Load) bool {
	amounts := func(old, now *agentv1.Resources) bool {
		return moved(old.GetCpu(), now.GetCpu(), cpuNoise) || moved(old.GetMem(), now.GetMem(), memNoise)
	}
	// Small as it may be, a change in what is lendable decides whether a task fits. So it has a finer scale.
	return old.Reason != now.Reason || old.Queued != now.Queued ||
		amounts(old.Used, now.Used) || amounts(old.RevocableUsed, now.RevocableUsed) || amounts(old.Lendable, now.Lendable) ||
		max(now.Lendable.GetCpu()-old.Lendable.GetCpu(), old.Lendable.GetCpu()-now.Lendable.GetCpu()) > max(old.Lendable.GetCpu()/50, cpuNoise) ||
		!slices.EqualFunc(old.Jobs, now.Jobs, func(old, now *agentv1.JobUse) bool {
			return old.Job == now.Job && !moved(old.Cpu, now.Cpu, cpuNoise) && !moved(old.Mem, now.Mem, memNoise)
		})
}

// moved always tells of a fall to nothing, or of a rise from it by more than a trace.
func moved(old, now, noise int64) bool {
	if old == 0 {
		return now > noise/4
	}
	return max(now-old, old-now) > max(old/20, noise) || now == 0
}
