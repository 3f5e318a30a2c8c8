package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"slices"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

// Submit submits a job. It makes a key if the request has none, so that its
// retries make no second job. If it gives up without knowing whether the job
// exists, the error is an [*UnknownOutcomeError].
//
// Through a router it first has a home chosen, and then tries only there.
func (c *Client) Submit(ctx context.Context, request *heddlev1.SubmitJobRequest) (*heddlev1.Job, error) {
	s, r := newSubmission(request), c.retrier()
	var response *heddlev1.SubmitJobResponse
	err := c.submit(ctx, r, []*submission{s}, func([]*submission) (err error) {
		response, err = c.jobs.SubmitJob(ctx, s.request)
		return err
	})
	if s.refusal != nil {
		return nil, s.refusal
	}
	return response.GetJob(), submissionError(r, s.request.Key, err)
}

// Submitted is what [Client.Submit] would have returned for one request.
type Submitted struct {
	Job *heddlev1.Job
	Err error
}

// MaxSubmitJobs is the most jobs that a manager takes in one call.
const MaxSubmitJobs = 1000

// batchBytes keeps a call well within what a manager reads.
const batchBytes = 1 << 20

// SubmitAll submits jobs in order, with far fewer calls than [Client.Submit] would
// make, and returns a result for each. A job that is refused does not stop the
// others. A call that fails does, and the jobs that were not sent have its error.
// Through a router, the order holds among the jobs of each home.
func (c *Client) SubmitAll(ctx context.Context, requests []*heddlev1.SubmitJobRequest) []Submitted {
	results := make([]Submitted, 0, len(requests))
	var failure error
	for len(results) < len(requests) && failure == nil {
		var some []Submitted
		some, failure = c.submitBatch(ctx, nextBatch(requests[len(results):]))
		results = append(results, some...)
	}
	for len(results) < len(requests) {
		results = append(results, Submitted{Err: failure})
	}
	return results
}

// submitBatch returns a result for each submission, even if it fails.
func (c *Client) submitBatch(ctx context.Context, batch []*submission) (results []Submitted, failure error) {
	r, answers, sent := c.retrier(), map[*submission]*heddlev1.SubmitResult{}, false
	failure = c.submit(ctx, r, batch, func(open []*submission) error {
		open = slices.DeleteFunc(slices.Clone(open), func(s *submission) bool { return answers[s] != nil })
		request := &heddlev1.SubmitJobsRequest{}
		for _, s := range open {
			request.Requests = append(request.Requests, s.request)
		}
		response, err := c.jobs.SubmitJobs(ctx, request)
		if sent = sent || c.dialer.reached() && marked(err, heddlev1.NeedsHomeHeader) == ""; err != nil {
			return err
		} else if len(response.Results) != len(open) {
			return connect.NewWireError(connect.CodeInternal, fmt.Errorf("the manager answered %d submissions with %d results", len(open), len(response.Results)))
		}
		for i, result := range response.Results {
			// A router's call to one home has failed, and only that one's jobs are sent again.
			if code := connect.Code(result.Code); code == connect.CodeUnavailable || code == connect.CodeUnknown {
				err = connect.NewWireError(code, errors.New(result.Message))
			} else {
				answers[open[i]] = result
			}
		}
		return err
	})
	for _, s := range batch {
		answer, result := answers[s], Submitted{Err: cmp.Or(s.refusal, failure)}
		switch {
		case answer.GetJob() != nil:
			result = Submitted{Job: answer.Job}
		case answer != nil:
			result.Err = submissionError(r, s.request.Key, coded(connect.Code(answer.Code), "%s", answer.Message))
			if r.doubtful && s.pinned && c.dialer.sawManager.Load() {
				// A manager refuses a key whose home is a peer, whatever became of the job there.
				result.Err = &UnknownOutcomeError{Key: s.request.Key, Err: coded(connect.Code(answer.Code), "%s", answer.Message)}
			}
		case s.refusal == nil && sent:
			// Even a plain refusal, as of a token just revoked, can come after the first jobs were made.
			result.Err = &UnknownOutcomeError{Key: s.request.Key, Err: failure}
		}
		results = append(results, result)
	}
	return results, failure
}

// nextBatch returns as many of the first requests as go in one call.
func nextBatch(requests []*heddlev1.SubmitJobRequest) (batch []*submission) {
	bytes := 0
	for _, request := range requests[:min(len(requests), MaxSubmitJobs)] {
		if bytes += proto.Size(request); bytes > batchBytes && len(batch) > 0 {
			break
		}
		batch = append(batch, newSubmission(request))
	}
	return batch
}

// Rerun submits an ended job's specification as a new job, with keys as in [Client.Submit].
func (c *Client) Rerun(ctx context.Context, request *heddlev1.RerunJobRequest) (*heddlev1.Job, error) {
	request = clone(request)
	request.Key = cmp.Or(request.Key, rand.Text())
	r := c.retrier()
	response, err := call(ctx, r, c.jobs.RerunJob, request)
	return response.GetJob(), submissionError(r, request.Key, err)
}

func submissionError(r *retrier, key string, err error) error {
	if !r.unsure(err) {
		return err
	}
	return &UnknownOutcomeError{Key: key, Err: err}
}

// clone copies a caller's request, which may be nil, so that it can be changed.
func clone[Request any, Pointer interface {
	*Request
	proto.Message
}](request Pointer) Pointer {
	if request == nil {
		return new(Request)
	}
	return proto.CloneOf(request)
}

// Cancel starts to stop a job, and does not wait for its end.
func (c *Client) Cancel(ctx context.Context, id string) (*heddlev1.Job, error) {
	response, err := call(ctx, c.retrier(), c.jobs.CancelJob, &heddlev1.CancelJobRequest{Id: id})
	return response.GetJob(), err
}

// Hold keeps a job from starting any more tasks, until [Client.Release]. What runs goes on.
func (c *Client) Hold(ctx context.Context, id string) (*heddlev1.Job, error) {
	response, err := call(ctx, c.retrier(), c.jobs.HoldJob, &heddlev1.HoldJobRequest{Id: id})
	return response.GetJob(), err
}

// Release ends a hold.
func (c *Client) Release(ctx context.Context, id string) (*heddlev1.Job, error) {
	response, err := call(ctx, c.retrier(), c.jobs.ReleaseJob, &heddlev1.ReleaseJobRequest{Id: id})
	return response.GetJob(), err
}

// ReleaseRestored ends the hold of a restore, and leaves one that a user or an admin has put on the job.
func (c *Client) ReleaseRestored(ctx context.Context, id string) (*heddlev1.Job, error) {
	response, err := call(ctx, c.retrier(), c.jobs.ReleaseJob, &heddlev1.ReleaseJobRequest{Id: id, OnlyRestored: true})
	return response.GetJob(), err
}

// Update changes an unfinished job's time limit, its priority, or both.
func (c *Client) Update(ctx context.Context, request *heddlev1.UpdateJobRequest) (*heddlev1.Job, error) {
	response, err := call(ctx, c.retrier(), c.jobs.UpdateJob, request)
	return response.GetJob(), err
}

// Explain says why a job waits.
func (c *Client) Explain(ctx context.Context, id string) (*heddlev1.Explanation, error) {
	request := &heddlev1.ExplainJobRequest{Job: &heddlev1.ExplainJobRequest_Id{Id: id}}
	response, err := call(ctx, c.retrier(), c.jobs.ExplainJob, request)
	return response.GetExplanation(), err
}

// ExplainSpec says why a job would wait, without submitting it. It fails as [Client.Submit] would.
func (c *Client) ExplainSpec(ctx context.Context, spec *heddlev1.JobSpec) (*heddlev1.Explanation, error) {
	request := &heddlev1.ExplainJobRequest{Job: &heddlev1.ExplainJobRequest_Spec{Spec: spec}}
	response, err := call(ctx, c.retrier(), c.jobs.ExplainJob, request)
	return response.GetExplanation(), err
}

// Job returns a job with its specification and events.
func (c *Client) Job(ctx context.Context, request *heddlev1.GetJobRequest) (*heddlev1.GetJobResponse, error) {
	return call(ctx, c.retrier(), c.jobs.GetJob, request)
}

// Jobs lists jobs, oldest first. A nil request lists the caller's that have not ended.
func (c *Client) Jobs(ctx context.Context, request *heddlev1.ListJobsRequest) iter.Seq2[*heddlev1.Job, error] {
	return mergedPages(request.GetPageToken(), func(token string) ([]*heddlev1.Job, mergedPage, error) {
		page := clone(request)
		page.PageToken = token
		response, err := c.JobsPage(ctx, page)
		return response.GetJobs(), response, err
	})
}

// JobsPage returns one page of [Client.Jobs], for a caller that hands the next one's token to somebody else.
func (c *Client) JobsPage(ctx context.Context, request *heddlev1.ListJobsRequest) (*heddlev1.ListJobsResponse, error) {
	return call(ctx, c.retrier(), c.jobs.ListJobs, clone(request))
}

// Tasks lists a job's tasks by rank.
func (c *Client) Tasks(ctx context.Context, request *heddlev1.ListTasksRequest) iter.Seq2[*heddlev1.Task, error] {
	return pages(request.GetPageToken(), func(token string) ([]*heddlev1.Task, string, error) {
		page := clone(request)
		page.PageToken = token
		response, err := c.TasksPage(ctx, page)
		return response.GetTasks(), response.GetNextPageToken(), err
	})
}

// TasksPage is to [Client.Tasks] what [Client.JobsPage] is to [Client.Jobs].
func (c *Client) TasksPage(ctx context.Context, request *heddlev1.ListTasksRequest) (*heddlev1.ListTasksResponse, error) {
	return call(ctx, c.retrier(), c.jobs.ListTasks, request)
}

// Task returns one task of a job.
func (c *Client) Task(ctx context.Context, job string, rank int32) (*heddlev1.Task, error) {
	for task, err := range c.Tasks(ctx, &heddlev1.ListTasksRequest{Job: job, Rank: &rank}) {
		return task, err
	}
	return nil, coded(connect.CodeNotFound, "job %s has no rank %d", job, rank)
}

// Watch yields a job's newest state, at once and when it changes, until the
// job has ended. If the request asks for outputs, each attempt is announced
// once, however often the connection breaks.
func (c *Client) Watch(ctx context.Context, request *heddlev1.WatchJobRequest) iter.Seq2[*heddlev1.WatchJobResponse, error] {
	ended := func(update *heddlev1.WatchJobResponse) bool { return Ended(update.GetJob().GetState()) }
	return func(yield func(*heddlev1.WatchJobResponse, error) bool) {
		announced := attemptSet{}
		for update, err := range watch(ctx, c, c.jobs.WatchJob, request, ended) {
			if err == nil {
				update.Outputs = slices.DeleteFunc(update.Outputs, func(a *heddlev1.Attempt) bool { return !announced.add(a) })
			}
			if !yield(update, err) {
				return
			}
		}
	}
}

// attemptSet holds a bit for each attempt, because an array can have millions.
type attemptSet map[[2]int32]uint64

// add reports whether the attempt is new.
func (s attemptSet) add(a *heddlev1.Attempt) bool {
	word, bit := [2]int32{a.Attempt, a.Rank >> 6}, uint64(1)<<(a.Rank&63)
	before := s[word]
	s[word] = before | bit
	return before&bit == 0
}

// Wait returns a job once it has ended. That the job failed is no error.
func (c *Client) Wait(ctx context.Context, id string) (*heddlev1.Job, error) {
	var job *heddlev1.Job
	for update, err := range c.Watch(ctx, &heddlev1.WatchJobRequest{Id: id}) {
		if err != nil {
			return nil, err
		}
		job = update.Job
	}
	return job, nil
}
