package manager

import (
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/manager/core"
)

func (m jobService) SubmitJobs(ctx context.Context, request *heddlev1.SubmitJobsRequest) (*heddlev1.SubmitJobsResponse, error) {
	count := len(request.Requests)
	if count > client.MaxSubmitJobs {
		return nil, connect.NewError(connect.CodeInvalidArgument,
			fmt.Errorf("the call submits %d jobs, and the limit is %d; make several calls, or use an array", count, client.MaxSubmitJobs))
	}
	submissions, results := make([]*core.Submission, count), make([]*heddlev1.SubmitResult, count)
	for i, one := range request.Requests {
		var err error
		if submissions[i], err = core.Prepare(one, callerOf(ctx).traceContext); err != nil {
			results[i] = submitResult(nil, err)
		}
	}
	for l, next := m.loop.Load(), 0; ; {
		// A turn ends when the store has enough to do, so that one call holds up no other for long.
		reached, err := asUser(ctx, l, func(c *core.Core, now time.Time, caller *core.User) (int, error) {
			i := next
			for ; i < count && !c.Full(); i++ {
				if results[i] == nil {
					results[i] = submitResult(c.Submit(now, caller, submissions[i]))
					// A job that starts in the batch that makes it has its record written once.
					c.Advance(now)
				}
			}
			return i, nil
		})
		if err != nil {
			return nil, err
		}
		for _, result := range results[next:reached] {
			m.observer.submitted(result.Job)
		}
		if next = reached; next == count {
			return &heddlev1.SubmitJobsResponse{Results: results}, nil
		}
	}
}

func submitResult(job *heddlev1.Job, err error) *heddlev1.SubmitResult {
	if err == nil {
		return &heddlev1.SubmitResult{Job: job}
	}
	return &heddlev1.SubmitResult{Code: int32(connect.CodeOf(err)), Message: core.MessageOf(err)}
}
