package sched

import (
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// queue is a node of the tree. Only a leaf has users.
type queue struct {
	rung
	QueueConfig
	account
	path     string
	above    *queue
	children []*queue
	draining bool

	guaranteed resource.Vector
	userMax    []limit
	perUser    map[string]*account // only with a UserMax
	yielding   resource.Vector     // its allocations that are not guaranteed
	revocable  resource.Vector     // among those
	apps       int

	members   map[string]*member
	roster    []*member // in the order of their first apps
	lines     []*line
	turns     heap[*Ask] // in a FIFO queue, all that wait
	atTheHead *Ask
	active    int // the members that wait or hold
	past      decayed
	served    uint64 // placements so far
}

// Configure replaces the tree of queues. What runs stays, and what waits keeps its time of
// waiting. A queue that is left out keeps its maxima, and drains, for as long as it has apps.
func (s *Scheduler) Configure(config Config) {
	build := func() {
		config.Draining = slices.Concat(config.Draining, s.InUse())
		s.config, s.queues, s.aging, s.pass = config, map[string]*queue{}, heap[*rung]{}, pass{grown: s.grown}
		s.root = s.newQueue(nil, QueueConfig{Queues: config.Queues, Weight: 1, Policy: Fair, PreemptAfter: Never}, "")
		for _, app := range s.apps {
			s.attach(app)
			app.member.chargeYielding(Revocable, app.occupied)
			for _, a := range app.allocations {
				s.charge(a, a.Size)
			}
		}
		s.resize()
	}
	if s.root == nil {
		build()
	} else {
		s.refile(nil, build)
	}
}

// InUse returns, under their paths, what the queues with apps would keep if they were removed.
func (s *Scheduler) InUse() (kept []QueueConfig) {
	if s.root != nil {
		s.root.walk(func(q *queue) {
			if q.apps > 0 && q.above != nil && s.queues[q.path] == q {
				kept = append(kept, QueueConfig{Name: q.path, Max: q.Max, UserMax: q.UserMax})
			}
		})
	}
	return kept
}

func (s *Scheduler) newQueue(above *queue, config QueueConfig, path string) *queue {
	q := &queue{QueueConfig: config, path: path, above: above}
	q.queue, q.owner = q, q
	if above != nil {
		q.parent, above.children = &above.rung, append(above.children, q)
	}
	if s.queues[path] == nil {
		s.queues[path] = q
	}
	for _, child := range config.Queues {
		s.newQueue(q, child, strings.TrimPrefix(path+"."+child.Name, "."))
	}
	return q
}

// queueAt returns the queue with a path, and makes one that drains if there is none.
func (s *Scheduler) queueAt(path string) *queue {
	if q := s.queues[path]; q != nil {
		return q
	}
	config := QueueConfig{Name: path[strings.LastIndexByte(path, '.')+1:]}
	if i := slices.IndexFunc(s.config.Draining, func(c QueueConfig) bool { return c.Name == path }); i >= 0 {
		config.Max, config.UserMax = s.config.Draining[i].Max, s.config.Draining[i].UserMax
	}
	return s.drainingQueue(s.queueAt(path[:max(strings.LastIndexByte(path, '.'), 0)]), config, path)
}

func (s *Scheduler) drainingQueue(above *queue, config QueueConfig, path string) *queue {
	config.Weight, config.Policy, config.PreemptAfter = 1, above.Policy, above.PreemptAfter
	q := s.newQueue(above, config, path)
	q.draining = true
	s.resolve(q)
	return q
}

// leafAt returns where a path's apps are counted. Apps of a queue that has children, as
// after a change of the tree, are in a child with the same path, so that they have a share.
func (s *Scheduler) leafAt(path string) *queue {
	q := s.queueAt(path)
	for _, child := range q.children {
		if child.path == path {
			return child
		}
	}
	if len(q.children) > 0 && len(q.roster) == 0 || q == s.root || len(q.roster) == 0 && s.drainsBeneath(path) {
		own := s.drainingQueue(q, QueueConfig{}, path)
		own.Policy, own.Spread, own.PreemptByPriority, own.PriorityAcrossUsers = q.Policy, q.Spread, q.PreemptByPriority, q.PriorityAcrossUsers
		return own
	}
	return q
}

func (s *Scheduler) drainsBeneath(path string) bool {
	return slices.ContainsFunc(s.config.Draining, func(c QueueConfig) bool { return strings.HasPrefix(c.Name, path+".") })
}

func (s *Scheduler) attach(app *App) {
	app.member, app.lastLine = s.memberOf(s.leafAt(app.Queue), app.User), nil
	for q := app.member.leaf; q != nil && !app.Auxiliary; q = q.above {
		q.apps++
	}
}

func (s *Scheduler) detach(app *App) {
	for q := app.member.leaf; q != nil && !app.Auxiliary; q = q.above {
		q.apps--
	}
}

// walk visits a queue, then those beneath it.
func (q *queue) walk(visit func(*queue)) {
	visit(q)
	for _, child := range q.children {
		child.walk(visit)
	}
}

func (q *queue) eachLeaf(visit func(*queue)) {
	q.walk(func(q *queue) {
		if len(q.roster) > 0 {
			visit(q)
		}
	})
}

// eachAsk visits the asks that wait in a leaf.
func (q *queue) eachAsk(visit func(*Ask)) {
	for _, l := range q.lines {
		l.asks.each(visit)
	}
	for _, c := range q.turns.cells {
		if c.item.line == nil {
			visit(c.item)
		}
	}
}

// resize works out again all that depends on the cluster's capacity.
func (s *Scheduler) resize() {
	s.resized, s.rethink = false, true
	s.version++
	s.root.walk(s.resolve)
	for i := 0; i < len(s.nodes) && s.hopefuls > 0; i++ {
		s.hopeOn(s.nodes[i])
	}
	s.root.eachLeaf(func(leaf *queue) {
		for _, m := range leaf.roster {
			s.reckon(m)
			s.loosen(m)
			for _, acc := range m.limited {
				acc.keptFor = nil
			}
		}
		for _, l := range leaf.lines {
			s.rankLine(l)
		}
		for _, m := range leaf.roster {
			s.reorder(m)
		}
	})
}

func (s *Scheduler) resolve(q *queue) {
	q.guaranteed = resource.Vector{}
	for _, a := range q.Guaranteed {
		q.guaranteed = q.guaranteed.With(a.Name, q.guaranteed.Get(a.Name)+a.Of(s.capacity, false))
	}
	q.limits, q.userMax = s.limitsOf(q.Max), s.limitsOf(q.UserMax)
	for _, acc := range q.perUser {
		acc.limits = q.userMax
	}
}

// within reports whether q is outer, or beneath it.
func (q *queue) within(outer *queue) bool {
	for q != nil && q != outer {
		q = q.above
	}
	return q != nil
}
