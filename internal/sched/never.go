package sched

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/suggest"
)

// Impossible says why the registered nodes, or a limit, could never hold an ask, or returns false. One that is to be promoted must fit the limits.
func (s *Scheduler) Impossible(app *AppSpec, spec *AskSpec) (Reason, bool) {
	key := s.keyOf(app, spec)
	key.view = emptyView
	sh := s.newShape(key, spec)
	defer s.dropShape(sh)
	if !s.couldFit(sh, false) {
		return Reason{ReasonNoNodes, s.whyNever(app, spec, sh)}, true
	}
	if s.resized {
		s.resize()
	}
	for q := s.queues[app.Queue]; q != nil && (app.Class == Guaranteed || app.Promote); q = q.above {
		for _, acc := range [...]*account{&q.account, {owner: q, user: app.User, limits: q.userMax}} {
			if l := acc.exceeded(resource.Vector{}, sh.total); l != nil {
				return Reason{acc.code(), fmt.Sprintf("it needs %s %s at once, and %s", l.name, resource.Format(l.name, sh.total.Get(l.name)), acc.describe(l))}, true
			}
		}
	}
	return Reason{}, false
}

// FitsWithout reports whether the open nodes, apart from those named, would hold an ask if they were idle.
func (s *Scheduler) FitsWithout(a *Ask, nodes []string) bool {
	spec := *a.AskSpec
	spec.Avoid = nodes
	sh := s.newShape(s.keyOf(&a.App.AppSpec, &spec), &spec)
	defer s.dropShape(sh)
	return s.couldFit(sh, true)
}

// couldFit reports whether the nodes, or the open ones, would hold a shape if they were idle.
func (s *Scheduler) couldFit(sh *shape, openOnly bool) bool {
	if openOnly && sh.pool.open == 0 {
		return false
	}
	bins, _ := s.find(query{shape: sh, openOnly: openOnly}, s.poolOf(sh, emptyView, sh.key.same), 0)
	return bins != nil
}

func (s *Scheduler) whyNever(app *AppSpec, spec *AskSpec, sh *shape) string {
	if sh.pool.nodes == 0 {
		return s.whyNoNode(app, spec)
	}
	var largest, total resource.Vector
	slots := make([]int, len(sh.units))
	for _, n := range s.candidates(spec.Require) {
		if sh.pool.admits(n) {
			largest, total = largest.Max(n.Capacity), total.Add(n.Capacity)
			r := emptyRoom(n.Capacity)
			for i := range sh.units {
				slots[i] += sh.units[i].fits(&r, sh.apart)
			}
		}
	}
	nodes, each := count(sh.pool.nodes, "node"), "a task"
	if sh.pool.nodes < s.ownerOf(app.Owner).nodes {
		nodes = count(sh.pool.nodes, "eligible node")
	}
	if sh.apart {
		each = "each node's share"
	}
	for _, u := range sh.units {
		for name, amount := range u.size.All() {
			if most := largest.Get(name); most == 0 {
				return fmt.Sprintf("%s needs %s %s, and none of %s has any%s", each, name, resource.Format(name, amount), nodes, s.likelyResource(app.Owner, name))
			} else if amount > most {
				return fmt.Sprintf("%s needs %s %s, and no node has more than %s (of %s)",
					each, name, resource.Format(name, amount), resource.Format(name, most), nodes)
			}
		}
	}
	for i, u := range sh.units {
		switch {
		case slots[i] == 0:
			return fmt.Sprintf("%s needs %v, and none of %s has all of that", each, u.size, nodes)
		case sh.apart && (slots[i] < u.count || sh.pool.nodes < spec.Nodes):
			return fmt.Sprintf("the gang needs %s with %v each, and only %d of %s could hold that", count(spec.Nodes, "node"), u.size, slots[i], nodes)
		case slots[i] < u.count:
			return fmt.Sprintf("the gang needs %s of %v at once, and %s with %v in all could hold only %d",
				count(u.count, "task"), u.size, nodes, total, slots[i])
		}
	}
	if spec.Same != "" {
		return fmt.Sprintf("the gang needs %v under one value of the label %q, and none of its %s could hold that",
			sh.total, spec.Same, count(len(sh.pool.domains), "value"))
	}
	return fmt.Sprintf("the gang needs %v at once, and its tasks cannot be packed onto %s with %v in all", sh.total, nodes, total)
}

// whyNoNode explains a selector that admits no node.
func (s *Scheduler) whyNoNode(app *AppSpec, spec *AskSpec) string {
	own := s.nodesOf(app.Owner)
	if len(own) == 0 {
		return "no node has joined the cluster"
	}
	if why := spec.Confine.whyNone(own); why != "" {
		return why
	}
	nodes, keys, pairs := count(len(own), "node"), map[string]bool{}, map[string]bool{}
	for _, n := range own {
		for key, value := range n.Labels {
			keys[key], pairs[key+"="+value] = true, true
		}
	}
	if spec.needsImages() && !keys[ImagesLabel] {
		return fmt.Sprintf("none of %s can run images; each agent's log says what it lacks, such as runc", nodes)
	}
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(spec.Require)) {
		pair := key + "=" + spec.Require[key]
		if labels = append(labels, pair); !pairs[pair] {
			return fmt.Sprintf("none of %s has the label %s%s", nodes, pair, likely(pair, slices.Collect(maps.Keys(pairs))))
		}
	}
	if spec.Same != "" && !keys[spec.Same] {
		return fmt.Sprintf("none of %s has the label %s%s", nodes, spec.Same, likely(spec.Same, slices.Collect(maps.Keys(keys))))
	} else if spec.Same != "" {
		labels = append(labels, spec.Same)
	}
	confined := fenceOf(spec.Confine.key())
	if confined != nil {
		nodes = "the nodes that the job may use"
	}
	for _, n := range s.candidates(spec.Require) {
		anyAccount := pool{selector: selector{owner: app.Owner, account: n.Account, same: spec.Same}, labels: spec.Require, fence: confined}
		if anyAccount.admits(n) {
			return fmt.Sprintf("no node runs jobs of the account %q: the agent of %s runs only those of %q, as it is not root and has no --share-account",
				app.Account, n.Name, n.Account)
		}
	}
	return fmt.Sprintf("none of %s has the labels %s", nodes, strings.Join(labels, " and "))
}

func (s *Scheduler) likelyResource(owner, wanted string) string {
	var known []string
	for name := range s.ownerOf(owner).capacity.All() {
		known = append(known, name)
	}
	return likely(wanted, known)
}

func likely(word string, known []string) string {
	slices.Sort(known)
	// cpu and gpu are one letter apart, and neither is a slip for the other.
	if closest := suggest.Closest(word, known); closest != "" && closest != word && word != resource.GPU {
		return fmt.Sprintf(" (did you mean %s?)", closest)
	}
	return ""
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
