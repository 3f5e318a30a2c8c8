package keeper

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestExitsWaitOnlyWhileForksDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := &keeper{changed: map[*task]struct{}{}, news: make(chan struct{}, 1)}
		exit := func(forking int32) {
			k.forking.Store(forking)
			k.mu.Lock()
			defer k.mu.Unlock()
			k.announceExit(&task{})
		}
		told := func(when string, want bool) {
			t.Helper()
			if synctest.Wait(); (len(k.news) > 0) != want {
				t.Fatalf("%s, the agent is told: %v", when, !want)
			} else if want {
				<-k.news
			}
		}
		exit(forkBacklog)
		told("at the first exit", true)
		exit(forkBacklog - 1)
		told("with few forks waiting", true)
		exit(forkBacklog)
		exit(forkBacklog)
		time.Sleep(exitGap - 1)
		told("just before the gap is over", false)
		time.Sleep(time.Nanosecond)
		told("after the gap", true)
		exit(forkBacklog)
		exit(0)
		told("once the forks are done", true)
		time.Sleep(exitGap)
		told("with nothing left", false)
	})
}
