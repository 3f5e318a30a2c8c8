package sched

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// AppSpec describes an owner of asks and allocations: a job, or a shim's application.
type AppSpec struct {
	ID string
	// Owner and Account are matched against those of NodeSpec.
	Owner, Account string
	// Queue is a path. One that the configuration lacks is made, and drains.
	User, Queue string
	Priority    int
	// Class and Promote are those with which its allocations begin.
	Class   Class
	Promote bool
	// Gang says that its allocations are preempted all together or not at all.
	Gang bool
	// Fragile says that preemption ends it for good, so it is the last choice.
	Fragile bool
	// Auxiliary says that it is a part of another app, which outlives it, so a queue does not count it.
	Auxiliary bool
	// Lasting says that its allocations may never end, or not before its other asks are served. No room is kept for an ask that needs them gone.
	Lasting bool
}

func (a *AppSpec) yields() bool { return a.Class != Guaranteed }

// App is an owner of asks and allocations. Its exported fields are for reading.
type App struct {
	AppSpec
	// Data belongs to the scheduler's owner.
	Data any

	seq         uint64
	index       int
	owner       *owner
	member      *member
	allocations []*Allocation
	occupied    resource.Vector
	// These spare a run of equal asks their own specifications, and the lookups of their line.
	lastSpec *AskSpec
	lastLine *line
}

// Part is Count allocations of one size.
type Part struct {
	Size  resource.Vector
	Count int
}

// AskSpec is a wish for allocations. Unless it is a gang it has one part, whose allocations are placed one by one.
type AskSpec struct {
	Parts []Part
	// Gang places all the parts at once, or none.
	Gang bool
	// Nodes, if not 0, spreads a gang evenly over exactly that many nodes.
	Nodes int
	// Require is labels that every node must have, and Same a label with one value across a gang's nodes.
	Require map[string]string
	Same    string
	// Avoid names nodes that it must not use.
	Avoid []string
	// Confine narrows its nodes for good.
	Confine Confinement
	// Limit is how long each allocation will be held at most, or 0 if that is not known.
	Limit time.Duration
}

func (a *AskSpec) equal(b *AskSpec) bool {
	return slices.Equal(a.Parts, b.Parts) && a.Gang == b.Gang && a.Nodes == b.Nodes && a.Same == b.Same && a.Limit == b.Limit &&
		len(a.Require) == len(b.Require) && (len(a.Require) == 0 || maps.Equal(a.Require, b.Require)) && slices.Equal(a.Avoid, b.Avoid) &&
		slices.Equal(a.Confine.Only, b.Confine.Only) && slices.Equal(a.Confine.Exclude, b.Confine.Exclude) && a.Confine.MaxCPU == b.Confine.MaxCPU
}

// whole reports whether placing the ask takes more than finding one node for one allocation.
func (a *AskSpec) whole() bool {
	return a.Gang && (len(a.Parts) > 1 || a.Parts[0].Count > 1 || a.Same != "")
}

// Ask is a wish that the scheduler holds. Its exported fields are for reading.
type Ask struct {
	*AskSpec // never changed, since equal asks share it
	App      *App
	// Prefer is the nodes to try first, unless it is a gang. It and Data belong to the scheduler's owner.
	Prefer []*Node
	Data   any

	seq          uint64
	wanted       int
	claims       []*claim // placements that wait for their victims; they count as wanted
	began        int64    // when it began to wait
	since        int64    // that, or its latest placement
	predicted    float64  // seconds for which an allocation will probably be held
	line         *line    // nil unless it waits in one
	prev, next   *Ask     // in its line's chain
	slot         slot     // or in its line's heap
	turn         slot     // in a FIFO queue, unless it has stepped aside
	steppedAside bool
}

// Wanted returns how many more placements the ask waits for. A gang is one placement.
func (a *Ask) Wanted() int { return a.wanted }

func (a *Ask) waits() bool { return a.wanted > len(a.claims) }

// AddApp registers an app. Among equals, apps are served in the order in which they were added.
func (s *Scheduler) AddApp(spec AppSpec) *App {
	s.seq++
	app := &App{AppSpec: spec, seq: s.seq, index: len(s.apps), owner: s.ownerOf(spec.Owner)}
	s.apps = append(s.apps, app)
	s.attach(app)
	return app
}

// RemoveApp forgets an app that wants nothing and holds nothing.
func (s *Scheduler) RemoveApp(app *App) {
	s.apps[len(s.apps)-1].index = app.index
	s.apps = swapOut(s.apps, app.index)
	s.detach(app)
}

// AddAsk registers an ask that wants nothing until SetWanted says so. The scheduler keeps spec's slices and maps.
func (s *Scheduler) AddAsk(app *App, spec AskSpec) *Ask {
	s.seq++
	return &Ask{AskSpec: app.share(&spec), App: app, seq: s.seq}
}

// share returns a copy of spec, or the last one that it returned if that is equal.
func (app *App) share(spec *AskSpec) *AskSpec {
	if app.lastSpec == nil || !app.lastSpec.equal(spec) {
		app.lastSpec = new(*spec)
	}
	return app.lastSpec
}

// SetWanted says how many more placements an ask waits for, and since when if
// it wanted none before. At 0 the scheduler holds nothing of it.
func (s *Scheduler) SetWanted(since time.Time, a *Ask, wanted int) {
	if wanted == a.wanted {
		return
	}
	if s.setTime(since); a.wanted == 0 {
		a.began = since.UnixNano()
		a.since, a.predicted = a.began, s.predict(a)
		for _, part := range a.Parts {
			a.App.owner.mix.learn(part.Size, a.tasksOf(part, wanted))
		}
	}
	for a.wanted = wanted; len(a.claims) > wanted; {
		s.dropClaim(a.claims[len(a.claims)-1])
	}
	s.file(a)
}

// Amend changes an app's priority, and the limit of the given asks of it. They keep their time of waiting.
func (s *Scheduler) Amend(app *App, priority int, asks []*Ask, limit time.Duration) {
	s.refile(app, func() {
		app.Priority = priority
		for _, a := range asks {
			spec := *a.AskSpec
			spec.Limit = limit
			a.AskSpec = app.share(&spec)
			a.predicted = s.predict(a)
		}
	})
}

// Avoid changes the nodes that an ask must not use. It keeps its time of waiting.
func (s *Scheduler) Avoid(a *Ask, nodes []string) {
	if !slices.Equal(a.Avoid, nodes) {
		spec := *a.AskSpec
		spec.Avoid = nodes
		s.refile(a.App, func() { a.AskSpec = &spec })
	}
}

// refile takes the waiting asks of one app, or of all, out of every order while change runs.
func (s *Scheduler) refile(app *App, change func()) {
	for _, c := range slices.Clone(s.claims) {
		if app == nil || c.ask.App == app {
			s.dropClaim(c)
		}
	}
	var asks []*Ask
	s.root.eachLeaf(func(leaf *queue) {
		if app == nil || app.member.leaf == leaf {
			leaf.eachAsk(func(a *Ask) {
				if app == nil || a.App == app {
					asks = append(asks, a)
				}
			})
		}
	})
	slices.SortFunc(asks, func(a, b *Ask) int { return cmp.Compare(b.seq, a.seq) })
	wanted := make([]int, len(asks))
	for i, a := range asks {
		wanted[i], a.wanted = a.wanted, 0
		s.file(a)
	}
	change()
	for i, a := range slices.Backward(asks) {
		a.wanted = wanted[i]
		s.file(a)
	}
}

// tasksOf returns how many allocations of a part that many placements make.
func (a *AskSpec) tasksOf(part Part, placements int) int {
	if a.Gang {
		return part.Count * placements
	}
	return placements
}

// total returns the size of one placement.
func (a *AskSpec) total() (sum resource.Vector) {
	if !a.Gang {
		return a.Parts[0].Size
	}
	for _, part := range a.Parts {
		sum = sum.Add(part.Size.Times(part.Count))
	}
	return sum
}
