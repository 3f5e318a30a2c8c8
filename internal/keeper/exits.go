package keeper

import (
	"time"

	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// While forkBacklog tasks wait for their fork, room that is freed could not be used any sooner. Exits then go to the
	// agent together, once in exitGap, since each message costs commits and wakes that are more than a short task's work.
	forkBacklog = 8
	exitGap     = 50 * time.Millisecond
)

// exitPace is guarded by the keeper's mu.
type exitPace struct {
	told time.Time
	// held is the timer for the exits that wait, or nil.
	held *time.Timer
}

// announceExit is announce for a task that has just ended. The caller holds mu.
func (k *keeper) announceExit(t *task) {
	k.changed[t] = struct{}{}
	switch wait := time.Until(k.exits.told.Add(exitGap)); {
	case wait <= 0 || k.forking.Load() < forkBacklog:
		k.tellExits()
	case k.exits.held == nil:
		k.exits.held = time.AfterFunc(wait, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.tellExits()
		})
	}
}

func (k *keeper) tellExits() {
	if k.exits.held != nil {
		k.exits.held.Stop()
	}
	k.exits = exitPace{told: time.Now()}
	sleep.Wake(k.news)
}
