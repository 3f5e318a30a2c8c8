package ui

import (
	"context"
	"slices"
	"strings"

	"github.com/a-h/templ"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/format"
)

// unfinished is offered beside the states.
const unfinished = "unfinished"

func (s *Server) jobsPage(ctx context.Context, v *visit) (templ.Component, error) {
	request := &heddlev1.ListJobsRequest{Search: v.query.Get("q"), Queue: v.query.Get("queue"), AllUsers: v.query.Get("of") != "me"}
	if state := v.query.Get("state"); state != unfinished {
		request.State, request.Finished = state, true
	}
	jobs, p, err := s.listJobs(ctx, v, request)
	if err == nil && p.first == "" {
		jobs = s.putNamedFirst(ctx, strings.TrimSpace(request.Search), jobs)
	}
	return jobsBody(v, jobs, p), err
}

// putNamedFirst leads with the job that has an id, which newer ones with those digits in their names could push to a later page.
func (s *Server) putNamedFirst(ctx context.Context, id string, jobs []*heddlev1.Job) []*heddlev1.Job {
	if id == "" {
		return jobs
	}
	named, err := s.client.Job(ctx, &heddlev1.GetJobRequest{Id: id})
	if err != nil {
		return jobs
	}
	return slices.Insert(slices.DeleteFunc(jobs, func(j *heddlev1.Job) bool { return j.Id == named.Job.Id }), 0, named.Job)
}

func (s *Server) listJobs(ctx context.Context, v *visit, request *heddlev1.ListJobsRequest) ([]*heddlev1.Job, paging, error) {
	request.NewestFirst = true
	return fillPage(v, func(token string, size int32) ([]*heddlev1.Job, string, error) {
		request.PageToken, request.PageSize = token, size
		page, err := s.client.JobsPage(ctx, request)
		v.miss(page.GetMissingClusters())
		return page.GetJobs(), page.GetNextPageToken(), err
	})
}

// taskSpans draws a job's tasks by state, those that are done first.
func taskSpans(job *heddlev1.Job) (spans []span) {
	c, at := job.GetCounts(), 0.0
	for i, count := range []int32{c.GetSucceeded(), c.GetFailed(), c.GetCancelled(), c.GetRunning()} {
		class := []string{string(format.Good), string(format.Bad), "stopped", string(format.Busy)}[i]
		spans, at = append(spans, span{class: class, from: at, to: at + float64(count)}), at+float64(count)
	}
	return spans
}
