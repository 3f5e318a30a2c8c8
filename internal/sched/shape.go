package sched

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// shapeKey is all that decides whether an ask fits.
type shapeKey struct {
	selector
	size  resource.Vector // of an ask that is placed one allocation at a time
	gang  string          // a gang's parts and spread, canonically
	limit time.Duration
}

// shape is what equal asks share. When it does not fit it sleeps, for all of
// them, until a node of its pool gains room that it could use.
type shape struct {
	key   shapeKey
	pool  *pool
	kin   []*pool // the same nodes in other views, or by topology; each is taken on first need
	units []unit  // largest first
	apart bool    // each unit needs a node of its own
	total resource.Vector
	lines []*line

	sleep   entry[*shape]
	missing int // how many more units must fit before it is worth trying again

	blockedAt int64

	reason        Reason
	reasonVersion uint64
}

func (sh *shape) asleep() bool { return sh.sleep.state != nil }

func (sh *shape) single() bool { return sh.key.gang == "" }

// yields reports whether the shape evicts nothing, and need not end before any reservation.
func (sh *shape) yields() bool { return sh.key.view == clearView || sh.key.view == lentView }

// endFrom returns until when the shape needs room that it takes at start.
func (sh *shape) endFrom(start int64) int64 {
	if sh.yields() {
		return 0
	}
	return endOf(start, sh.key.limit)
}

func (s *Scheduler) keyOf(app *AppSpec, spec *AskSpec) shapeKey {
	key := shapeKey{selector: selector{owner: app.Owner, require: canonical(spec.Require), same: spec.Same}, limit: spec.Limit}
	if len(s.accounts) > 0 && s.accounts[app.Account] {
		key.account = app.Account
	}
	key.confine = spec.Confine.key()
	if len(spec.Avoid) > 0 {
		key.avoid = "\x00" + strings.Join(spec.Avoid, "\x00") + "\x00"
	}
	if app.yields() {
		key.view, key.limit = app.Class.view(), 0
	}
	if !spec.whole() {
		key.size = spec.Parts[0].Size
		return key
	}
	text := fmt.Append(nil, spec.Nodes)
	for _, part := range spec.Parts {
		text = fmt.Append(text, ";", part.Count)
		for name, amount := range part.Size.All() {
			text = fmt.Append(text, ",", name, "=", amount)
		}
	}
	key.gang = string(text)
	return key
}

func (s *Scheduler) newShape(key shapeKey, spec *AskSpec) *shape {
	sh := &shape{key: key, pool: s.usePool(key.selector, spec.Require), apart: spec.whole() && spec.Nodes > 0}
	sh.sleep.item = sh
	if sh.apart {
		sh.units = deal(spec.Parts, spec.Nodes)
	} else {
		for i, part := range spec.Parts {
			u := unit{tasks: []portion{{part: i, count: 1, size: part.Size}}, size: part.Size, count: 1}
			if spec.whole() {
				u.count = part.Count
			}
			sh.units = append(sh.units, u)
		}
	}
	for _, u := range sh.units {
		sh.total = sh.total.Add(u.size.Times(u.count))
	}
	slices.SortStableFunc(sh.units, func(a, b unit) int { return b.size.Compare(a.size) })
	return sh
}

// poolOf returns a shape's nodes in the given view, in domains by the given label.
func (s *Scheduler) poolOf(sh *shape, v view, same string) *pool {
	if sh.pool.view == v && sh.pool.same == same {
		return sh.pool
	}
	for _, p := range sh.kin {
		if p.view == v && p.same == same {
			return p
		}
	}
	sel := sh.key.selector
	sel.view, sel.same = v, same
	sh.kin = append(sh.kin, s.usePool(sel, sh.pool.labels))
	return sh.kin[len(sh.kin)-1]
}

func (s *Scheduler) dropShape(sh *shape) {
	sh.pool.sleepers.remove(&sh.sleep)
	s.dropPool(sh.pool)
	for _, p := range sh.kin {
		s.dropPool(p)
	}
}

// deal spreads a gang's tasks over nodes like cards, so that each group is as
// even as the whole, and returns the distinct hands.
func deal(parts []Part, nodes int) []unit {
	var units []unit
	var hand []portion
	for node := range nodes {
		hand = hand[:0]
		var size resource.Vector
		dealt := 0
		for i, part := range parts {
			count := part.Count / nodes
			if (node-dealt%nodes+nodes)%nodes < part.Count%nodes {
				count++
			}
			if dealt += part.Count; count > 0 {
				hand = append(hand, portion{part: i, count: count, size: part.Size})
				size = size.Add(part.Size.Times(count))
			}
		}
		if last := len(units) - 1; last >= 0 && slices.Equal(units[last].tasks, hand) {
			units[last].count++
		} else {
			units = append(units, unit{tasks: slices.Clone(hand), size: size, count: 1})
		}
	}
	return units
}
