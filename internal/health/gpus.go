package health

import (
	"context"
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// gpuRests is how many intervals pass between two looks at healthy GPUs, since each starts nvidia-smi.
	gpuRests    = 10
	gpuPatience = time.Minute
)

// Devices is a node's GPUs, as the agent found them at its start.
type Devices interface {
	// Count is how many are offered, and Real how many of those are hardware.
	Count() int
	Real() int
	// Fixed reports whether the count was given, not detected.
	Fixed() bool
	// Answering counts the real ones that still work. The error may say why that is not all.
	Answering(context.Context) (int, error)
}

// NoteGPUFailure says that a task with a GPU has failed, which brings the next look forward.
func (m *Monitor) NoteGPUFailure() { sleep.Wake(m.failedOnGPU) }

// expectedGPUs returns how many real ones a node that had some should have. A recheck accepts
// a loss, unless a fixed count would then have tasks placed on devices that are not there.
func expectedGPUs(devices Devices, had int, afresh bool) int {
	if afresh && devices.Real() == devices.Count() {
		return devices.Real()
	}
	if devices.Fixed() {
		had = min(had, devices.Count())
	}
	return max(had, devices.Real())
}

func (m *Monitor) gpuCheck(devices Devices, expected int, afresh bool) check {
	found, justFound := devices.Real(), !afresh
	run := func(ctx context.Context, _ bool) string {
		switch {
		case found < expected && devices.Fixed():
			return fmt.Sprintf("the node has %d of its %d GPUs; restart its agent once they are back, or with --gpu %[1]d", found, expected)
		case found < expected:
			return fmt.Sprintf("the node has %d of its %d GPUs; restart its agent once they are back, or accept that with `heddle nodes resume`", found, expected)
		case justFound:
			justFound = false
			return ""
		}
		answering, err := devices.Answering(ctx)
		if answering == found {
			return ""
		}
		problem := fmt.Sprintf("%d of the node's %d GPUs answer; to go on without the rest, restart its agent and resume the node", answering, found)
		if err != nil {
			problem += " (" + err.Error() + ")"
		}
		return problem
	}
	return check{name: GPUs, patience: gpuPatience, run: run, rest: func(ctx context.Context, failing bool) {
		if sleep.For(ctx, m.settings.Interval); failing {
			return
		}
		select {
		case <-time.After((gpuRests - 1) * m.settings.Interval):
		case <-m.failedOnGPU:
		case <-ctx.Done():
		}
	}}
}
