package agent

import (
	"github.com/heddle-scheduler/heddle/internal/launch"
	"github.com/heddle-scheduler/heddle/internal/placement"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// kept is room in which nothing runs, and which no wish gets because the manager may fill it.
type kept struct {
	// idle is the manager's allocations that have no task. They outlast an outage, so this does too.
	idle resource.Vector
	// freed is its attempts that have ended, until their forgets, which follow any launch
	// that takes their place. It counts only in a session.
	freed     resource.Vector
	inSession bool
}

// keepFreed comes just before an attempt gets its exit. The caller holds mu.
func (t *table) keepFreed(a *attempt) {
	if size := a.state.Size; t.placed[a.state.Attempt] == nil {
		a.freed = resource.Vector{CPU: size.GetCpu(), Mem: size.GetMem()}
		t.kept.freed = t.kept.freed.Add(a.freed)
	}
}

// releaseFreed comes as an attempt is removed. The caller holds mu.
func (t *table) releaseFreed(a *attempt) {
	if a.freed != (resource.Vector{}) {
		t.kept.freed = t.kept.freed.Sub(a.freed)
		t.room.Signal()
	}
}

func (t *table) changeKept(edit func(*kept)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit(&t.kept)
	t.room.Signal()
}

func (t *table) setInSession(inSession bool) {
	t.changeKept(func(k *kept) { k.inSession = inSession })
}

// heldAndKept reads the two together, since room passes from one to the other.
func (t *table) heldAndKept() (holdings, resource.Vector) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.kept.inSession {
		return t.holdings, t.kept.idle
	}
	return t.holdings, t.kept.idle.Add(t.kept.freed)
}

func (p *placements) Room() placement.Room {
	load := p.load.current()
	held, kept := p.attempts.heldAndKept()
	reserved, revocable := resource.Vector{CPU: held.reserved.CPU, Mem: held.reserved.Mem}, resource.Vector{CPU: held.revocable.CPU, Mem: held.revocable.Mem}
	all := resource.Vector{CPU: p.info.Capacity.Cpu, Mem: p.info.Capacity.Mem}.Add(launch.Vector(load.Lendable).Min(reserved))
	return placement.Room{Free: all.Sub(reserved).Sub(revocable), Kept: kept, Pressed: load.Pressed}
}

// raiseIdle comes before a message's forgets apply, and applied after its launches have, so the room is never in neither count.
func (p *placements) raiseIdle(message *agentv1.SessionResponse) {
	if message.Idle != nil {
		p.attempts.changeKept(func(k *kept) { k.idle = k.idle.Max(launch.Vector(message.Idle)) })
	}
}

func (p *placements) applied(batch []*agentv1.SessionResponse) {
	var last *agentv1.Resources
	for _, message := range batch {
		if message.Idle != nil {
			last = message.Idle
		}
	}
	if last != nil {
		p.attempts.changeKept(func(k *kept) { k.idle = launch.Vector(last) })
	}
}

// takeLoad lets the wishes have new room first, or both they and the manager would take it.
func (p *placements) takeLoad() *agentv1.Load {
	if p.load.offersMore() {
		p.server.Changed()
	}
	return p.load.take()
}

func (p *placements) SetLevels(queued int, held []*agentv1.JobUse) { p.load.setPlaced(queued, held) }
