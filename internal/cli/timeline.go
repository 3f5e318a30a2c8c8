package cli

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/table"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/trace"
)

const (
	// A timeline has the attempts of all of a job's tasks up to wholeTimeline, and past that of the first tasksPerState in each state.
	wholeTimeline = 64
	tasksPerState = 16
	// attemptsPerTask is how many of a task's latest attempts it has.
	attemptsPerTask = 32
)

// timeline is a job's events, merged with the starts and exits of its attempts.
type timeline struct {
	traceID string
	moments []moment
	// Of the job's tasks, shown were looked at.
	shown, tasks int
}

// moment is an event of the job's, which has a number, or else a change of an attempt.
type moment struct {
	Time    time.Time `json:"time"`
	Type    string    `json:"type"`
	Message string    `json:"message"`
	Number  *int32    `json:"number"`
	Rank    *int32    `json:"rank"`
	Attempt *int32    `json:"attempt"`
	Node    string    `json:"node"`
}

func readTimeline(ctx context.Context, c *client.Client, response *heddlev1.GetJobResponse) (*timeline, error) {
	job := response.Job
	t := &timeline{moments: []moment{}, tasks: int(format.TaskCount(job))}
	if span := trace.Parse(job.Traceparent); span.Valid() {
		t.traceID = hex.EncodeToString(span.Trace[:])
	}
	for _, event := range response.Events {
		t.moments = append(t.moments, moment{Time: event.Time.AsTime(), Type: event.Type, Message: event.Message, Number: &event.Number})
	}
	tasks, err := sampleTasks(ctx, c, job)
	t.shown = len(tasks)
	for _, task := range tasks {
		for _, attempt := range task.Attempts[max(len(task.Attempts)-attemptsPerTask, 0):] {
			t.addAttempt(attempt)
		}
	}
	t.sort()
	return t, err
}

func sampleTasks(ctx context.Context, c *client.Client, job *heddlev1.Job) (tasks []*heddlev1.Task, _ error) {
	take := func(state string, count int32) error {
		if count == 0 {
			return nil
		}
		for task, err := range c.Tasks(ctx, &heddlev1.ListTasksRequest{Job: job.Id, State: state, PageSize: count}) {
			if err != nil {
				return err
			}
			// One that changes its state meanwhile can come twice.
			if !slices.ContainsFunc(tasks, func(other *heddlev1.Task) bool { return other.Rank == task.Rank }) {
				tasks = append(tasks, task)
			}
			if count--; count == 0 {
				break
			}
		}
		return nil
	}
	if count := format.TaskCount(job); count <= wholeTimeline {
		err := take("", count)
		return tasks, err
	}
	n := job.Counts
	for i, count := range []int32{n.Pending, n.Running, n.Succeeded, n.Failed, n.Cancelled} {
		if err := take(format.States[i], min(count, tasksPerState)); err != nil {
			return nil, err
		}
	}
	return tasks, nil
}

func (t *timeline) addAttempt(a *heddlev1.Attempt) {
	add := func(at *timestamppb.Timestamp, kind, what string) {
		if at != nil {
			message := fmt.Sprintf("rank %d, attempt %d, on node %s%s", a.Rank, a.Attempt, a.Node, what)
			t.moments = append(t.moments, moment{Time: at.AsTime(), Type: kind, Message: message, Rank: &a.Rank, Attempt: &a.Attempt, Node: a.Node})
		}
	}
	outcome := ": " + a.Cause
	if a.ExitCode != nil {
		outcome += ", code " + format.Exit(a.ExitCode)
	}
	if a.Message != "" {
		outcome += "; " + a.Message
	}
	add(a.StartedAt, "attempt_started", "")
	add(a.FinishedAt, "attempt_ended", outcome)
}

// sort puts what happened in one step in the order of cause and effect: exits, the job's events, starts, and the job's end.
func (t *timeline) sort() {
	started := map[[2]int32]time.Time{}
	for _, m := range t.moments {
		if m.Type == "attempt_started" {
			started[[2]int32{*m.Rank, *m.Attempt}] = m.Time
		}
	}
	order := func(m moment) int {
		switch {
		case m.Type == "finished":
			return 3
		case m.Number != nil:
			return 1
		case m.Type == "attempt_ended" && m.Time.After(started[[2]int32{*m.Rank, *m.Attempt}]):
			return 0
		}
		return 2
	}
	slices.SortStableFunc(t.moments, func(a, b moment) int {
		if c := a.Time.Compare(b.Time); c != 0 {
			return c
		}
		return order(a) - order(b)
	})
}

func (t *timeline) print(out *table.Table) {
	out.Field("trace", t.traceID)
	out.Header("EVENT", "TIME", "TYPE", "MESSAGE")
	for _, m := range t.moments {
		number := ""
		if m.Number != nil {
			number = format.Int(*m.Number)
		}
		out.Row(number, m.Time.Local().Format(time.DateTime+".000"), m.Type, m.Message)
	}
}

func (t *timeline) sampled() bool { return t.tasks > wholeTimeline && t.shown < t.tasks }
