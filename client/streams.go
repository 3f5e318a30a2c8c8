package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
)

// ReadLog reads one part of an attempt's output, for callers that share a few
// reads among many attempts. Others use [Client.Log]. Even with [RideThrough],
// it answers "unavailable" for a node that stays out of reach.
func (c *Client) ReadLog(ctx context.Context, request *heddlev1.ReadLogRequest) (*heddlev1.ReadLogResponse, error) {
	r := c.retrier()
	r.viaNode, r.outlastAnswer = true, false
	return call(ctx, r, c.jobs.ReadLog, request)
}

// Log yields an attempt's output from the request's offset, with no byte lost
// or repeated when a connection breaks. With Wait it goes on until the attempt
// has ended or its node is lost; without, until it has caught up.
func (c *Client) Log(ctx context.Context, request *heddlev1.ReadLogRequest) iter.Seq2[*heddlev1.ReadLogResponse, error] {
	return func(yield func(*heddlev1.ReadLogResponse, error) bool) {
		next := clone(request)
		if err := c.pinAttempt(ctx, next); err != nil {
			yield(nil, err)
			return
		}
		r := c.retrier()
		r.viaNode, r.outlastAnswer = true, false
		if next.Wait {
			r.endless()
		}
		readLog(ctx, r, c.jobs, next, yield)
	}
}

// readLog yields a log's parts, and moves next's offset past them.
func readLog(ctx context.Context, r policy, jobs heddlev1connect.JobServiceClient, next *heddlev1.ReadLogRequest, yield func(*heddlev1.ReadLogResponse, error) bool) {
	for {
		part, err := call(ctx, r, jobs.ReadLog, next)
		if err != nil {
			yield(nil, err)
			return
		}
		empty := len(part.Chunks) == 0 && !part.Truncated
		last := part.Done || empty && !next.Wait
		next.Offset = part.NextOffset
		if (!empty || part.Done) && !yield(part, nil) || last {
			return
		}
	}
}

// pinAttempt replaces "the latest" by a number, since an offset means nothing in another attempt's log.
func (c *Client) pinAttempt(ctx context.Context, request *heddlev1.ReadLogRequest) error {
	if request.Attempt != 0 {
		return nil
	}
	task, err := c.Task(ctx, request.Job, request.Rank)
	if err != nil {
		return err
	}
	if request.Attempt = task.Attempt; task.Attempt == 0 {
		return coded(connect.CodeFailedPrecondition, "rank %d of job %s has not started", request.Rank, request.Job)
	}
	return nil
}

// Feed copies input to the standard input of a job that was submitted with
// Stdin, and then closes that. The attempt is a watch's InputAttempt. Feed
// returns early, with no error, if the task wants no more. Ending the context
// does not interrupt a read of input.
func (c *Client) Feed(ctx context.Context, job string, attempt int32, input io.Reader) error {
	return feed(ctx, c.access(job, true).waiting(), c.jobs, &heddlev1.WriteInputRequest{Job: job, Attempt: attempt}, input)
}

func feed(ctx context.Context, r policy, jobs heddlev1connect.JobServiceClient, next *heddlev1.WriteInputRequest, input io.Reader) error {
	buffer := make([]byte, heddlev1.MaxInputBytes)
	for {
		n, readErr := input.Read(buffer)
		eof := errors.Is(readErr, io.EOF)
		if n > 0 || eof {
			next.Data, next.Eof = buffer[:n], eof
			response, err := call(ctx, r, jobs.WriteInput, next)
			if err != nil || eof || response.Closed {
				return err
			}
			next.Offset += int64(n)
		}
		if readErr != nil {
			return fmt.Errorf("reading the input: %w", readErr)
		}
	}
}
