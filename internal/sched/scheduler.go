package sched

import (
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// Scheduler holds queues, nodes, asks and allocations. One goroutine uses it at a time.
type Scheduler struct {
	config  Config
	root    *queue
	queues  map[string]*queue
	records map[memberKey]*record
	apps    []*App
	runs    mean // of the allocations that have ended
	aging   heap[*rung]

	nodes        []*Node
	owners       map[string]*owner
	pauses       int // the owners that are paused
	byLabel      map[label][]*Node
	labelKeys    map[string]int  // how many nodes have each
	accounts     map[string]bool // the Unix accounts that have had a node to themselves
	capacity     resource.Vector
	resized      bool  // the capacity has changed since shares and percentages were worked out
	yielding     int   // the allocations that are not guaranteed
	lends        bool  // some node has offered to
	lasting      int   // the guaranteed allocations of lasting apps
	lastingEnded int64 // when one of them last did

	pools    map[selector]*pool
	poolList []*pool
	idle     []*pool // oldest first
	shapes   map[shapeKey]*shape
	lines    map[lineKey]*line
	allLines []*line
	looked   int // counts through allLines

	pass
	preemption
	promotion

	now      int64
	seq      uint64 // orders apps, asks and allocations
	version  uint64 // changes with anything that a reason or a preemption depends on
	searches uint64
	placed   []*Allocation // the latest decision's
}

// New returns a scheduler with no nodes.
func New(config Config) *Scheduler {
	s := &Scheduler{
		records: map[memberKey]*record{}, owners: map[string]*owner{}, byLabel: map[label][]*Node{}, labelKeys: map[string]int{}, accounts: map[string]bool{},
		pools: map[selector]*pool{}, shapes: map[shapeKey]*shape{}, lines: map[lineKey]*line{}, version: 1,
	}
	s.due = forever
	s.Configure(config)
	return s
}

// setTime never lets time run backwards.
func (s *Scheduler) setTime(now time.Time) { s.now = max(s.now, now.UnixNano()) }

// endOf returns when something that starts then, with that limit, ends.
func endOf(start int64, limit time.Duration) int64 {
	if limit <= 0 || start >= someday-int64(limit) {
		return forever
	}
	return start + int64(limit)
}

func seconds(nanos int64) float64 { return float64(nanos) / 1e9 }
