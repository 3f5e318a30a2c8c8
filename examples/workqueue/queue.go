package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
)

const scanInterval = time.Second

// piece is one try at one file.
type piece struct {
	file string
	try  int
}

func (p piece) name() string { return fmt.Sprintf("%s#%d", p.file, p.try) }

type queue struct {
	master    *client.Master
	folder    string
	command   []string
	most      int
	cpu       float64
	revocable bool

	seen    map[string]bool
	backlog []piece
	// unstarted pieces wait for the next scan, by when their names should be free again.
	unstarted []piece
	running   map[string]piece
	// slots holds, for each allocation that can be used, the name of its task or "".
	slots        map[string]string
	asked        int
	done, failed int
}

func (q *queue) run(ctx context.Context) error {
	for _, a := range q.master.Snapshot().Allocations {
		if a.EndsAt == nil {
			q.slots[a.Id] = ""
		}
	}
	for _, task := range q.master.Snapshot().Tasks {
		q.slots[task.Allocation] = task.Name
	}
	for {
		if err := q.scan(); err != nil {
			return err
		}
		summary := fmt.Sprintf("%d of %d done, %d failed", q.done, len(q.seen), q.failed)
		if err := q.master.Progress(ctx, float64(q.done)/float64(max(len(q.seen), 1)), summary); err != nil {
			return err
		}
		if q.left() == 0 {
			log.Print(summary)
			return q.master.Finish(ctx, int32(min(q.failed, 1)), summary)
		}
		if err := q.work(ctx); err != nil {
			return err
		}
	}
}

func (q *queue) left() int { return len(q.backlog) + len(q.unstarted) + len(q.running) }

func (q *queue) scan() error {
	q.backlog, q.unstarted = append(q.backlog, q.unstarted...), nil
	entries, err := os.ReadDir(q.folder)
	for _, entry := range entries {
		if file := entry.Name(); !q.seen[file] && !entry.IsDir() && !strings.HasPrefix(file, ".") {
			q.seen[file], q.backlog = true, append(q.backlog, piece{file, 1})
		}
	}
	return err
}

// work deals with events until the next scan is due, or nothing is left.
func (q *queue) work(ctx context.Context) error {
	if err := q.adjust(ctx); err != nil || q.left() == 0 {
		return err
	}
	untilScan, cancel := context.WithTimeout(ctx, scanInterval)
	defer cancel()
	for event, err := range q.master.Events(untilScan) {
		if errors.Is(err, context.DeadlineExceeded) {
			break
		} else if err != nil {
			return err
		}
		q.note(event)
		if err := q.adjust(ctx); err != nil || q.left() == 0 {
			return err
		}
	}
	return nil
}

func (q *queue) note(event *heddlev1.MasterEvent) {
	switch e := event.Event.(type) {
	case *heddlev1.MasterEvent_Granted:
		for _, a := range e.Granted.Allocations {
			q.slots[a.Id] = ""
		}
	case *heddlev1.MasterEvent_Preempting:
		// Its task may yet finish in time, but it gets no other.
		delete(q.slots, e.Preempting.Id)
	case *heddlev1.MasterEvent_AllocationEnded:
		delete(q.slots, e.AllocationEnded.Id)
	case *heddlev1.MasterEvent_TaskEnded:
		task := e.TaskEnded
		if q.slots[task.Allocation] == task.Name {
			q.slots[task.Allocation] = ""
		}
		// An eviction takes the allocation too, and a piece must not be offered to it before that event has come.
		if task.Cause == client.CauseEvicted {
			delete(q.slots, task.Allocation)
		}
		// An earlier master's task is counted when its name comes up in the backlog.
		if p, ok := q.running[task.Name]; ok {
			delete(q.running, task.Name)
			q.settle(p, task)
		}
	}
}

func (q *queue) settle(p piece, task *heddlev1.MasterTask) {
	switch {
	case task.State == client.StateSucceeded:
		q.done++
	case task.Unstarted:
		// Going on to the next try would leave this name free, and a later master would run the piece again under it.
		q.unstarted = append(q.unstarted, p)
	case slices.Contains([]string{client.CausePreempted, client.CauseEvicted, client.CauseNodeLost}, task.Cause):
		q.backlog = append(q.backlog, piece{p.file, p.try + 1})
	default:
		log.Printf("%s failed: rank %d, %s", p.file, task.Rank, task.Cause)
		q.failed++
	}
}

// adjust fills idle allocations from the backlog, and then grows or shrinks to fit what is left.
func (q *queue) adjust(ctx context.Context) error {
	var spare []string
	for id := range q.slots {
		usable := true
		for usable && q.slots[id] == "" && len(q.backlog) > 0 {
			var err error
			if usable, err = q.launch(ctx, id); err != nil {
				return err
			}
		}
		if q.slots[id] == "" {
			spare = append(spare, id)
			delete(q.slots, id)
		}
	}
	// The count goes down before the release, or the allocations would be granted again.
	if want := min(len(q.backlog)+len(q.running), q.most); want != q.asked {
		ask := &heddlev1.Ask{Name: "worker", Count: int32(want), Resources: map[string]float64{"cpu": q.cpu}, Revocable: q.revocable}
		if err := q.master.SetAsks(ctx, ask); err != nil {
			return err
		}
		q.asked = want
	}
	return q.master.Release(ctx, spare...)
}

// launch offers an allocation the first piece of the backlog, and reports whether the job still holds that allocation.
func (q *queue) launch(ctx context.Context, allocation string) (usable bool, err error) {
	p := q.backlog[0]
	task, err := q.master.Launch(ctx, &heddlev1.LaunchTaskRequest{
		Name: p.name(), Allocation: allocation, Command: append(slices.Clone(q.command), filepath.Join(q.folder, p.file)),
	})
	if code := connect.CodeOf(err); code == connect.CodeNotFound || code == connect.CodeFailedPrecondition {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("launching %s: %w", p.name(), err)
	}
	q.backlog = q.backlog[1:]
	if client.Ended(task.State) {
		q.settle(p, task)
		return true, nil
	}
	q.running[task.Name] = p
	if task.Allocation == allocation {
		q.slots[allocation] = task.Name
	}
	return true, nil
}
