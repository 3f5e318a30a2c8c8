package sleep

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestForEndsWithItsTimeOrItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		began := time.Now()
		if going := For(ctx, time.Second); !going || time.Since(began) != time.Second {
			t.Errorf("a second's sleep gave %v after %v", going, time.Since(began))
		}
		if going := For(ctx, time.Hour); going || time.Since(began) != 3*time.Second {
			t.Errorf("a sleep past the deadline gave %v after %v", going, time.Since(began))
		}
	})
}

func TestAnEndedContextWinsOverNews(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	news := make(chan struct{}, 1)
	for range 100 {
		if Wake(news); Until(ctx, news) {
			t.Fatal("Until says that a cancelled context is going")
		}
	}
}

func TestWakesAreKeptAndMerged(t *testing.T) {
	news := make(chan struct{}, 1)
	Wake(news)
	Wake(news)
	if len(news) != 1 || !Until(t.Context(), news) || len(news) != 0 {
		t.Error("two wakes did not wake the reader exactly once")
	}
}

func TestASignalWakesOnlyThoseWhoCameBeforeIt(t *testing.T) {
	var b Beacon
	b.Signal()
	first, second := b.Next(), b.Next()
	b.Signal()
	<-first
	<-second
	select {
	case <-b.Next():
		t.Error("an earlier signal woke a later waiter")
	default:
	}
}
