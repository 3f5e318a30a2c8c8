package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

// gate counts what the admitted masters themselves hold, or are about to, under each ceiling.
// Without it, masters could take all the room that their own tasks then wait for.
type gate struct {
	*Core
	ceilings map[*usage][]sched.Ceiling
	held     map[sched.Ceiling]resource.Vector
	// shut has the ceilings at which a master waits, so that smaller ones do not keep passing it.
	shut map[sched.Ceiling]string
}

// openGate admits the masters that there is a share for. One that has started stays admitted, since its tasks run on while it restarts.
func (c *Core) openGate(now time.Time) {
	g := gate{c, map[*usage][]sched.Ceiling{}, map[sched.Ceiling]resource.Vector{}, map[sched.Ceiling]string{}}
	var waiting []*entry
	ofUser, turn := map[string]int{}, map[*entry]int{}
	for _, e := range c.masters.jobs.Values() {
		m := e.master
		m.gated, m.admitted = "", m.admitted && (e.Wanted(0) > 0 || !e.Started.IsZero())
		switch {
		case e.External:
		case m.admitted:
			g.count(e)
			ofUser[e.user]++
		case e.Wanted(0) > 0:
			waiting = append(waiting, e)
		}
	}
	// Users take turns, and each one's priorities order their own.
	slices.SortStableFunc(waiting, func(a, b *entry) int { return cmp.Compare(b.app.Priority, a.app.Priority) })
	for _, e := range waiting {
		ofUser[e.user]++
		turn[e] = ofUser[e.user]
	}
	slices.SortFunc(waiting, func(a, b *entry) int { return cmp.Or(turn[a]-turn[b], cmp.Compare(a.id, b.id)) })
	for _, e := range waiting {
		if e.master.gated = g.refusal(e); e.master.gated == "" {
			e.master.admitted = true
			g.count(e)
			c.syncMaster(now, e)
		}
	}
	c.masters.gateChanged = false
}

func (g gate) over(e *entry) []sched.Ceiling {
	if g.ceilings[e.usage] == nil {
		g.ceilings[e.usage] = g.sched.Ceilings(e.usage.queue, e.user)
	}
	return g.ceilings[e.usage]
}

// count leaves out a master that no node can hold, which would otherwise keep its share for ever.
func (g gate) count(e *entry) {
	if e.Started.IsZero() {
		if _, never := g.sched.Impossible(&e.app.AppSpec, e.asks[0].AskSpec); never {
			return
		}
	}
	for _, ceiling := range g.over(e) {
		g.held[ceiling] = g.held[ceiling].Add(e.plan().Parts[0].Size)
	}
}

// refusal says why a master must wait, or is empty. One may always run under a ceiling, however large it is.
func (g gate) refusal(e *entry) string {
	share := g.queues.Queue(e.usage.queue).MasterShare()
	for _, ceiling := range g.over(e) {
		held, key := g.held[ceiling], ceiling
		// Queues have different shares of one ceiling, so each waits for itself.
		key.Queue += " " + e.usage.queue
		for name, amount := range e.plan().Parts[0].Size.All() {
			most := ceiling.Most.Get(name)
			if g.shut[key] == "" && held.Get(name) > 0 && float64(held.Get(name)+amount) > share*float64(most) {
				g.shut[key] = fmt.Sprintf("masters may hold %.4g%% (master_share) of the %s %s %s, and already have %s",
					100*share, name, resource.Format(name, most), describeCeiling(ceiling), resource.Format(name, held.Get(name)))
			}
		}
		if g.shut[key] != "" {
			return g.shut[key]
		}
	}
	return ""
}

func describeCeiling(c sched.Ceiling) string {
	switch {
	case c.Queue == "":
		return "in the cluster"
	case c.User == "":
		return "that queue " + c.Queue + " allows"
	}
	return "that queue " + c.Queue + " allows each user"
}
