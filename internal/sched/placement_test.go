package sched

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/seeded"
)

var epoch = time.Unix(1_000_000, 0)

func drawVector(t *rapid.T, cpu, mem, gpu int64) resource.Vector {
	return resource.Vector{
		CPU: resource.Unit * rapid.Int64Range(1, cpu).Draw(t, "cpu"), Mem: rapid.Int64Range(0, mem).Draw(t, "mem"),
		GPU: resource.Unit * rapid.Int64Range(0, gpu).Draw(t, "gpu"),
	}
}

// bruteForce reports whether tasks can be put into rooms, by trying every way.
func bruteForce(tasks, rooms []resource.Vector) bool {
	if len(tasks) == 0 {
		return true
	}
	for i, free := range rooms {
		if free.Covers(tasks[0]) && !slices.Contains(rooms[:i], free) {
			rest := slices.Clone(rooms)
			if rest[i] = free.Sub(tasks[0]); bruteForce(tasks[1:], rest) {
				return true
			}
		}
	}
	return false
}

func TestMixedGangIsPlacedWheneverItFits(t *testing.T) {
	seeded.Check(t, 3000, func(t *rapid.T) {
		s := New(DefaultConfig())
		var rooms, tasks []resource.Vector
		for i := range rapid.IntRange(1, 5).Draw(t, "nodes") {
			rooms = append(rooms, drawVector(t, 10, 10, 4))
			s.SetOpen(s.AddNode(NodeSpec{Name: fmt.Sprint(i), Capacity: rooms[i]}), true)
		}
		spec := AskSpec{Gang: true}
		for range rapid.IntRange(1, 4).Draw(t, "parts") {
			part := Part{Size: drawVector(t, 5, 4, 1), Count: rapid.IntRange(1, 3).Draw(t, "count")}
			spec.Parts, tasks = append(spec.Parts, part), append(tasks, slices.Repeat([]resource.Vector{part.Size}, part.Count)...)
		}
		app := s.AddApp(AppSpec{Queue: DefaultQueue})
		s.SetWanted(epoch, s.AddAsk(app, spec), 1)
		placement, placed := s.Next(epoch)
		_, never := s.Impossible(&app.AppSpec, &spec)
		if want := bruteForce(tasks, rooms); placed != want || never == want || placed && len(placement.Allocations) != len(tasks) {
			t.Fatalf("placed: %v, impossible: %v, by brute force: %v", placed, never, want)
		}
		for _, n := range s.nodes {
			if held, _ := n.Allocated(); !n.Capacity.Covers(held) {
				t.Fatalf("%v holds %v", n.Capacity, held)
			}
		}
	})
}

func TestIndexAgreesWithAScan(t *testing.T) {
	seeded.Check(t, 200, func(t *rapid.T) {
		var x index[int]
		entries, offers := make([]entry[int], 30), map[int]offer{}
		for range 100 {
			i, r := rapid.IntRange(0, len(entries)-1).Draw(t, "item"), emptyRoom(drawVector(t, 4, 4, 2))
			if entries[i].item = i; rapid.IntRange(0, 3).Draw(t, "remove") == 3 {
				x.remove(&entries[i])
				delete(offers, i)
			} else {
				offers[i] = r.offer(forever)
				x.put(&entries[i], new(offers[i]))
			}
			size := drawVector(t, 4, 4, 2)
			var got, want []int
			x.each(new(needOf(size, 0)), size, false, func(i int) bool { got = append(got, i); return true })
			for i := range entries {
				if o, ok := offers[i]; ok && o.free.Covers(size) {
					want = append(want, i)
				}
			}
			tightestFirst := slices.IsSortedFunc(got, func(a, b int) int { return offers[a].free.Compare(offers[b].free) })
			if slices.Sort(got); !tightestFirst || !slices.Equal(got, want) {
				t.Fatalf("the index finds %v, in order: %v; a scan finds %v", got, tightestFirst, want)
			}
		}
	})
}
