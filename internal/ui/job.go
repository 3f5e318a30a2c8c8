package ui

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/a-h/templ"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
)

// mostGroups is how many of a job's groups its page describes.
const mostGroups = 10

type jobView struct {
	*visit
	job *heddlev1.Job
	// spec is nil for another user's job.
	spec   *heddlev1.JobSpec
	events []*heddlev1.Event
	// why is nil unless something of the job waits.
	why    *heddlev1.Explanation
	tasks  []*heddlev1.Task
	paging paging
	uses   []use
	// log is the task whose output is shown, or nil.
	log *heddlev1.Task
}

func (s *Server) jobPage(ctx context.Context, v *visit) (templ.Component, error) {
	response, err := s.client.Job(ctx, &heddlev1.GetJobRequest{Id: v.query.Get("id")})
	if err != nil {
		return nil, err
	}
	j := &jobView{visit: v, job: response.Job, spec: response.Spec, events: response.Events}
	v.title = fmt.Sprintf("Job %s, %s", j.job.Id, j.job.State)
	if !client.Ended(j.job.State) && (j.job.Counts.GetPending() > 0 || j.job.Master.GetWanted() > 0) {
		if j.why, err = s.client.Explain(ctx, j.job.Id); err != nil {
			return nil, err
		}
	}
	if j.uses, err = s.usesOf(ctx, j.job); err != nil {
		return nil, err
	}
	j.tasks, j.paging, err = fillPage(v, func(token string, size int32) ([]*heddlev1.Task, string, error) {
		page, err := s.client.TasksPage(ctx, &heddlev1.ListTasksRequest{Job: j.job.Id, State: v.query.Get("state"), PageToken: token, PageSize: size})
		return page.GetTasks(), page.GetNextPageToken(), err
	})
	if err == nil && j.spec != nil {
		j.log, err = s.chooseLog(ctx, j)
	}
	return jobBody(j), err
}

func (s *Server) cancelJob(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	if _, err := s.client.Cancel(ctx, r.URL.Query().Get("id")); err != nil {
		http.Error(w, explain(err), statusOf(err))
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// timeline is the stretch of time that the tasks' bars stand for: from the first start on the page to the last end.
type timeline struct{ from, to time.Time }

func (j *jobView) timeline() (t timeline) {
	for _, task := range j.tasks {
		for _, a := range task.Attempts {
			if from, to := j.extent(a); a.StartedAt != nil {
				if t.from.IsZero() || from.Before(t.from) {
					t.from = from
				}
				if to.After(t.to) {
					t.to = to
				}
			}
		}
	}
	return t
}

// extent takes the manager's clock for the present, since that has given the other times.
func (j *jobView) extent(a *heddlev1.Attempt) (from, to time.Time) {
	if a.FinishedAt == nil {
		return a.StartedAt.AsTime(), j.cluster.Time.AsTime()
	}
	return a.StartedAt.AsTime(), a.FinishedAt.AsTime()
}

func (t timeline) seconds() float64 { return max(t.to.Sub(t.from).Seconds(), 0.001) }

func (j *jobView) attemptSpans(t timeline, task *heddlev1.Task) (spans []span) {
	for _, a := range task.Attempts {
		if a.StartedAt == nil {
			continue
		}
		from, to := j.extent(a)
		// Even the shortest attempt can be seen.
		least := t.seconds() / 100
		start := min(from.Sub(t.from).Seconds(), t.seconds()-least)
		spans = append(spans, span{
			class: "attempt " + attemptClass(a), from: start, to: max(to.Sub(t.from).Seconds(), start+least),
			title: fmt.Sprintf("attempt %d on %s, %s: %s", a.Attempt, a.Node, format.Elapsed(a.StartedAt, a.FinishedAt), describeEnd(a)),
		})
	}
	return spans
}

func attemptClass(a *heddlev1.Attempt) string {
	switch {
	case a.FinishedAt == nil:
		return string(format.Busy)
	case a.Cause == client.CauseExited && a.ExitCode.GetValue() == 0:
		return string(format.Good)
	case a.Cause == client.CauseExited:
		return string(format.Bad)
	case format.ToneOf(a.Cause) != "":
		return string(format.ToneOf(a.Cause))
	}
	return "stopped"
}

func describeEnd(a *heddlev1.Attempt) string {
	switch {
	case a.FinishedAt == nil:
		return client.StateRunning
	case a.Cause == client.CauseExited:
		return "exit code " + format.Exit(a.ExitCode)
	}
	return a.Cause
}

// remark is what a task's row says beneath its state.
func remark(job *heddlev1.Job, t *heddlev1.Task) string {
	text := t.Cause
	switch {
	case t.State == client.StateSucceeded || t.State == t.Cause:
		text = ""
	case t.Cause == client.CauseExited:
		text = "exit code " + format.Exit(t.ExitCode)
	case t.State == client.StateRunning && job.Kind == client.KindService:
		text = "version " + t.Version + map[bool]string{true: ", ready", false: ", not ready"}[t.Ready]
	}
	if text != "" && t.Message != "" {
		text += ": "
	}
	return text + t.Message
}
