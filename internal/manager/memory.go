package manager

import (
	"cmp"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// DefaultMemoryTarget leaves room within 1 GB for the program and an embedded store's file.
const DefaultMemoryTarget = 700 << 20

const (
	// smallHeap is that of a manager whose collections are too short to matter.
	smallHeap = 64 << 20
	// With roomForGaps to spare, gaps in the heap do not endanger the target.
	roomForGaps = 1 << 30
	// Percentages of the live heap, as in GOGC.
	leastGarbage, usualGarbage, ampleGarbage = 7, 100, 300
)

// paceCollector trades memory for speed, up to the target. A collection visits every node's connection,
// and at Go's own pace that takes a fifth of a busy manager's time. An operator's setting holds.
func (m *Manager) paceCollector() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	target, collected := cmp.Or(m.config.MemoryTarget, DefaultMemoryTarget), make(chan struct{}, 1)
	percent, state := usualGarbage, growth{window: target / 2}
	set := func(wanted int) {
		if wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
	defer set(usualGarbage)
	for {
		// Nothing refers to it, so the next collection ends it. A load grows the heap too fast for a timer.
		runtime.AddCleanup(new(*byte), func(c chan struct{}) { c <- struct{}{} }, collected)
		select {
		case <-collected:
			live, stacks := liveHeap(), readMetric("/memory/classes/heap/stacks:bytes")
			state.note(live+stacks, readMetric("/gc/heap/allocs:bytes"))
			set(garbagePercent(target, live, stacks, !state.steady))
		case <-m.ctx.Done():
			return
		}
	}
}

// growth tells whether the state is steady: it has kept little of a window of allocations. One collection would tell too little.
type growth struct {
	window, kept, allocated int64
	steady                  bool
}

func (g *growth) note(kept, allocated int64) {
	if since := allocated - g.allocated; since >= g.window {
		g.steady, g.kept, g.allocated = kept-g.kept < since/16, kept, allocated
	}
}

// garbagePercent gives garbage what the target leaves. A manager at more than one and a half times the target could not meet it anyway, and
// comes back to Go's own pace. Go's memory limit would not do: it counts the gaps in the heap, and can leave garbage no room at all.
func garbagePercent(target, live, stacks int64, growing bool) int {
	if live < smallHeap {
		return usualGarbage
	}
	spare := target - live - stacks
	if spare < 0 {
		return int(min(max(-100*spare/target-50, leastGarbage), usualGarbage))
	}
	// What a growing manager keeps lies scattered among garbage, of sizes that later work may not use. Much garbage then leaves lasting gaps.
	if growing && spare < roomForGaps {
		spare = min(spare, target/10)
	}
	// Go takes the percentage of the heap and of what is in use of the stacks.
	return int(min(max(100*spare/(live+stacks/2), leastGarbage), ampleGarbage))
}

func readMetric(name string) int64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

func liveHeap() int64 { return readMetric("/gc/heap/live:bytes") }
