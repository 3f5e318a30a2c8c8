package agent

import (
	"github.com/heddle-scheduler/heddle/internal/lend"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

// holdings is the sum of the sizes of running attempts, by class. An attempt counts from the moment
// that it is recorded. The node does not know of an allocation in which nothing runs.
type holdings struct {
	reserved, revocable lend.Amount
}

func (h *holdings) add(state *keeperv1.State, sign int64) {
	size := state.GetSize()
	if size == nil || state.Exit != nil {
		return
	}
	sum := &h.reserved
	if size.Revocable {
		sum = &h.revocable
	}
	sum.CPU += sign * size.Cpu
	sum.Mem += sign * size.Mem
}

func sizeOf(launch *agentv1.Launch) *keeperv1.Size {
	return &keeperv1.Size{Cpu: launch.Resources.GetCpu(), Mem: launch.Resources.GetMem(), Revocable: launch.Revocable}
}

// claimOf returns what a running attempt keeps from others. A revocable one gives its CPU and memory up to whoever needs them.
// Either argument may be nil.
func claimOf(size *keeperv1.Size, o *origin) (*agentv1.Resources, []int32) {
	if o == nil {
		o = &origin{}
	}
	claim := &agentv1.Resources{Cpu: o.resources.GetCpu(), Mem: o.resources.GetMem(), Gpu: o.resources.GetGpu(), Named: o.resources.GetNamed()}
	if size.GetRevocable() {
		claim.Cpu, claim.Mem = 0, 0
	} else if size != nil {
		claim.Cpu, claim.Mem = size.Cpu, size.Mem
	}
	return claim, o.gpus
}

// resize counts an attempt's new state in place of its old one. Either may be nil. The caller holds mu.
func (t *table) resize(old, now *keeperv1.State) {
	before := t.holdings
	t.holdings.add(old, -1)
	if t.holdings.add(now, 1); t.holdings != before {
		t.room.Signal()
	}
}

func (t *table) held() holdings {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.holdings
}

// roomChanged returns a channel that is closed at the next change of attempts.held, or of
// what load.current says is lendable or pressed. Take it before reading those.
func (a *Agent) roomChanged() <-chan struct{} { return a.attempts.room.Next() }
