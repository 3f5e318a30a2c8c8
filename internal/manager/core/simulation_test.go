package core

import (
	"cmp"
	"flag"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"testing"
	"time"

	"github.com/tidwall/btree"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the simulation's first seed")
	seedCount = flag.Uint64("seeds", 150, "how many seeds the simulation tries; with 1, it logs each step")
)

// mostSteps ends a run in which something spins.
const mostSteps = 400_000

// simulation is a cluster on a simulated clock, network and store, around the production Loop and Core. Its seed decides everything.
type simulation struct {
	*world // the clock, the store's records, and the core that was loaded last
	*rand.Rand
	agenda *btree.BTreeG[appointment]
	made   int
	log    func(format string, args ...any)
	counts map[string]int

	// calm is set once the faults have stopped. Until then, rates has the chance of each kind that strikes a message or a commit.
	calm  bool
	rates struct{ loss, repeat, delay, doubt float64 }

	fence          int // as the store's commit number, it turns away the commits of earlier loads
	leader, former *simManager
	nodes          []*simAgent
	shims          []*simShim
	users          site
	jobs           []*simJob
	runs           map[string][]*simTask // by job
}

type appointment struct {
	at     time.Time
	number int
	do     func()
}

// violation is what a failed check panics with.
type violation string

type panicker struct{}

func (panicker) Helper()                           {}
func (panicker) Fatalf(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

func (s *simulation) after(d time.Duration, do func()) {
	s.made++
	s.agenda.Set(appointment{s.now.Add(d), s.made, do})
}

// between draws a time whose logarithm is uniform, so that races at each scale are met.
func (s *simulation) between(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), s.Float64()))
}

// strikes decides whether a fault happens, and counts it.
func (s *simulation) strikes(name string, chance float64) bool {
	if s.calm || s.Float64() >= chance {
		return false
	}
	s.counts[name]++
	return true
}

func oneOf[T any](s *simulation, choices ...T) T { return choices[s.IntN(len(choices))] }

// runFor keeps the appointments of that much time, and stops early once done, if given, holds.
func (s *simulation) runFor(d time.Duration, done func() bool) {
	end := s.now.Add(d)
	for done == nil || !done() {
		next, ok := s.agenda.Min()
		if !ok || next.at.After(end) {
			s.now = end
			return
		}
		if s.counts["steps"]++; s.counts["steps"] > mostSteps {
			s.Fatalf("it has not come to rest after %d steps", mostSteps)
		}
		s.agenda.Delete(next)
		s.now = next.at
		next.do()
	}
}

// simulate returns how often each thing happened, and what went wrong, if anything.
func simulate(seed uint64, log func(format string, args ...any)) (counts map[string]int, failure string) {
	s := &simulation{world: newWorld(panicker{}), Rand: rand.New(rand.NewPCG(seed, 0)), counts: map[string]int{}, runs: map[string][]*simTask{}}
	s.agenda = btree.NewBTreeGOptions(func(a, b appointment) bool { return cmp.Or(a.at.Compare(b.at), a.number-b.number) < 0 }, btree.Options{NoLocks: true})
	began := s.now
	if s.log = func(string, ...any) {}; log != nil {
		s.log = func(format string, args ...any) {
			log("%10.4f %s", s.now.Sub(began).Seconds(), fmt.Sprintf(format, args...))
		}
	}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			failure = fmt.Sprintf("at %.4f s: %s", s.now.Sub(began).Seconds(), cause)
		default:
			failure = fmt.Sprintf("%v\n%s", cause, debug.Stack())
		}
	}()
	counts = s.counts
	s.build()
	s.runStorm()
	s.checkRecovery()
	return counts, ""
}

func TestSimulation(t *testing.T) {
	t.Parallel()
	var log func(string, ...any)
	if *seedCount == 1 {
		log = t.Logf
	}
	totals, failed := map[string]int{}, 0
	for seed := *firstSeed; seed < *firstSeed+*seedCount && failed < 10; seed++ {
		counts, failure := simulate(seed, log)
		if failure != "" {
			failed++
			t.Errorf("replay with -run 'Simulation$' -seed %d -seeds 1: %s", seed, failure)
		}
		for name, count := range counts {
			totals[name] += count
		}
	}
	t.Log(totals)
	for _, name := range []string{"adopted", "fenced", "preempted", "evicted", "full backlog", "late commit", "overtaken hello", "barrier", "lock", "master's task", "shim's placement"} {
		if totals[name] == 0 && *seedCount >= 100 && failed == 0 {
			t.Errorf("no run reached %q", name)
		}
	}
}

// That also shows that the order of a map decides nothing in the manager.
func TestASeedReplaysItsSimulation(t *testing.T) {
	t.Parallel()
	for seed := range max(*seedCount/10, 1) {
		var sums [2]uint64
		for i := range sums {
			sum := fnv.New64()
			simulate(*firstSeed+seed, func(format string, args ...any) { _, _ = fmt.Fprintf(sum, format, args...) })
			sums[i] = sum.Sum64()
		}
		if sums[0] != sums[1] {
			t.Errorf("two runs of the seed %d differ", *firstSeed+seed)
		}
	}
}
