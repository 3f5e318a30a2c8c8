package agent

import (
	"testing"
	"testing/synctest"
	"time"

	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

func (l *load) setLendable(cpu int64) {
	l.change(func(next *agentv1.Load) { next.Lendable = &agentv1.Resources{Cpu: cpu} })
}

func TestLoadIsPacedUnlessItIsUrgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoad(&sleep.Beacon{})
		l.restart()
		delay := func(change func()) time.Duration {
			began := time.Now()
			change()
			for timeout := time.After(time.Hour); l.take() == nil; {
				select {
				case <-l.news:
				case <-timeout:
					return time.Hour
				}
			}
			return time.Since(began)
		}
		wantEqual(t, "the delay of the first change", delay(func() { l.setLendable(1000) }), 0)
		wantEqual(t, "the delay of a rise", delay(func() { l.setLendable(2000) }), loadPace)
		wantEqual(t, "the delay of a fall", delay(func() { l.setLendable(1500) }), 0)
		wantEqual(t, "the delay of pressure", delay(func() { l.change(func(next *agentv1.Load) { next.Pressed = true }) }), 0)
		wantEqual(t, "the delay of a queue", delay(func() { l.setPlaced(1, nil) }), loadPace)
		wantEqual(t, "the delay of noise", delay(func() { l.setLendable(1510) }), time.Hour)
	})
}

func TestAStalledSessionGetsOnlyTheNewestLoad(t *testing.T) {
	l := newLoad(&sleep.Beacon{})
	l.restart()
	for cpu := range int64(10_000) {
		l.setLendable(cpu + 1)
	}
	wantEqual(t, "what is lendable", l.take().GetLendable().GetCpu(), 10_000)
	wantEqual(t, "the next load", l.take(), nil)
}
