package lend

import (
	"context"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"

	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// estimatorFunc takes one sample, and then does as it likes.
type estimatorFunc func(context.Context, func(Estimate, error) bool)

func (f estimatorFunc) Estimates(ctx context.Context, source Source) iter.Seq2[Estimate, error] {
	return func(yield func(Estimate, error) bool) {
		source()
		f(ctx, yield)
	}
}

func steadySample() Sample {
	return Sample{Time: time.Now(), Reserved: Amount{CPU: 4000, Mem: 1 << 30}, Used: Amount{CPU: 1000, Mem: 1 << 20}}
}

func lendsCPU(cpu int64, valid time.Duration) Estimate {
	return Estimate{Lendable: Amount{CPU: cpu}, Valid: valid}
}

// following is Follow for a test, which waits at its end until the estimator has returned.
func following(t *testing.T, e Estimator, source Source) <-chan Level {
	levels := Follow(t.Context(), e, source)
	t.Cleanup(func() {
		for range levels {
		}
	})
	return levels
}

// levelAfter lets time pass in a bubble, and returns the level that waits then.
func levelAfter(t *testing.T, levels <-chan Level, d time.Duration) Level {
	t.Helper()
	time.Sleep(d)
	if synctest.Wait(); len(levels) != 1 {
		t.Fatalf("%d levels wait", len(levels))
	}
	return <-levels
}

func wantNothingLent(t *testing.T, level Level, reason string) {
	t.Helper()
	if level.Lendable != (Amount{}) || !strings.Contains(level.Reason, reason) {
		t.Errorf("got %+v, want nothing because %q", level, reason)
	}
}

func TestAFloodingEstimatorIsHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var made atomic.Int64
		levels := following(t, estimatorFunc(func(_ context.Context, yield func(Estimate, error) bool) {
			for yield(lendsCPU(made.Add(1), time.Second), nil) {
			}
		}), steadySample)
		if level := levelAfter(t, levels, 10*time.Second); level.Lendable.CPU != made.Load() || made.Load() > 1001 {
			t.Errorf("got %+v after %d estimates in 10s", level, made.Load())
		}
	})
}

func TestAStalledConsumerGetsTheNewestAndStallsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var samples atomic.Int64
		levels := following(t, fixed{Amount{CPU: 1 << 20}}, func() Sample { return Sample{Reserved: Amount{CPU: samples.Add(1)}} })
		if level := levelAfter(t, levels, time.Hour); level.Lendable.CPU != samples.Load() || samples.Load() < 3500 {
			t.Errorf("after an hour, got %+v with %d samples taken", level, samples.Load())
		}
	})
}

func TestAStuckEstimatorLendsNothingUntilItGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		levels := following(t, estimatorFunc(func(ctx context.Context, yield func(Estimate, error) bool) {
			for sleep.For(ctx, time.Minute); yield(lendsCPU(9000, 3*time.Second), nil); {
				sleep.For(ctx, time.Minute)
			}
		}), steadySample)
		wantNothingLent(t, levelAfter(t, levels, validity), "no estimate yet")
		for _, wait := range []time.Duration{55 * time.Second, 58 * time.Second} {
			if level := levelAfter(t, levels, wait); level != (Level{Lendable: Amount{CPU: 4000}}) {
				t.Errorf("got %+v, want all that is reserved and no more", level)
			}
			wantNothingLent(t, levelAfter(t, levels, 3*time.Second), "no estimate for over 3s")
		}
	})
}

func TestAFailingEstimatorLendsNothingAndIsStartedAgainEverLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		starts, began := make(chan int, 20), time.Now()
		levels := following(t, estimatorFunc(func(ctx context.Context, yield func(Estimate, error) bool) {
			starts <- int(time.Since(began).Seconds())
			if !yield(lendsCPU(1000, time.Hour), nil) {
				return
			}
			if len(starts) == 9 {
				sleep.For(ctx, 100*time.Second)
			}
			yield(Estimate{}, errors.New("no sensor"))
		}), steadySample)
		wantNothingLent(t, levelAfter(t, levels, time.Second/2), "failed: no sensor")
		time.Sleep(285 * time.Second)
		var got []int
		for len(starts) > 0 {
			got = append(got, <-starts)
		}
		// The ninth run was a long one, so the pause after it is short again.
		if want := []int{0, 1, 3, 7, 15, 31, 63, 123, 183, 284}; !slices.Equal(got, want) {
			t.Errorf("it started at the seconds %v, want %v", got, want)
		}
	})
}

func TestTheLevelFallsWithTheReservationAndEndsAtNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reserved atomic.Int64
		reserved.Store(4000)
		ctx, cancel := context.WithCancel(t.Context())
		fake := fakeProgram(func(_ io.Reader, out io.Writer) { _, _ = io.WriteString(out, `{"cpu": 3, "valid": "1h"}`+"\n") })
		levels := Follow(ctx, fake, func() Sample { return Sample{Reserved: Amount{CPU: reserved.Load()}} })
		first := levelAfter(t, levels, time.Minute)
		reserved.Store(1000)
		if second := levelAfter(t, levels, pace); first.Lendable.CPU != 3000 || second.Lendable.CPU != 1000 {
			t.Errorf("got %+v and then %+v", first, second)
		}
		cancel()
		wantNothingLent(t, levelAfter(t, levels, 0), "")
		if _, open := <-levels; open {
			t.Error("the channel is still open")
		}
	})
}

func fromFlags(line string) (Estimator, error) {
	var s Settings
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	s.AddFlags(flags)
	if err := flags.Parse(strings.Fields(line)); err != nil {
		return nil, err
	}
	return New(s)
}

func TestFlagsChooseTheEstimator(t *testing.T) {
	for line, want := range map[string]Level{
		"":                                  {Lendable: Amount{CPU: 2840}},
		"--lend-mem --lend-mem-margin 50%":  {Lendable: Amount{CPU: 2840, Mem: 511 << 20}},
		"--lend-fixed cpu=0.5":              {Lendable: Amount{CPU: 500}},
		"--lend fixed --lend-fixed mem=4Gi": {Lendable: Amount{Mem: 1 << 30}},
		"--lend none":                       {Reason: "lending is off (--lend none)"},
	} {
		synctest.Test(t, func(t *testing.T) {
			estimator, err := fromFlags(line)
			if err != nil {
				t.Fatal(err)
			}
			if got := levelAfter(t, following(t, estimator, steadySample), 20*time.Second); got != want {
				t.Errorf("%q: got %+v, want %+v", line, got, want)
			}
		})
	}
}

func TestFlagsThatMakeNoSenseAreRefused(t *testing.T) {
	for line, want := range map[string]string{
		"--lend mesure":                       `did you mean "measure"`,
		"--lend fixed":                        "--lend-fixed cpu=2",
		"--lend program":                      "--lend-program COMMAND",
		"--lend-fixed 2":                      "cpu=CORES",
		"--lend-fixed gpu=1":                  "only cpu and mem",
		"--lend-fixed cpu=0":                  "--lend none",
		"--lend-fixed mem=4":                  "unit",
		"--lend-fixed cpu=1 --lend-program x": "--lend-program would do nothing",
		"--lend none --lend-mem":              "--lend-mem would do nothing",
		"--lend-program x --lend-overruns 1%": "--lend-overruns would do nothing",
		"--lend-mem-margin 10%":               "add --lend-mem",
		"--lend-mem --lend-mem-margin 0.2":    "with its sign",
		"--lend-overruns NaN%":                "from 0.01% to 50%",
	} {
		if _, err := fromFlags(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", line, err, want)
		}
	}
}
