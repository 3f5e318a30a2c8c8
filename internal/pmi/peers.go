package pmi

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	keyPrefix = "heddle/pmi/"
	// partBytes leaves room for one more line within a value's 256 KiB.
	partBytes = 240 << 10
	// patientWait is how long a node waits in a barrier between its checks that all ranks still run.
	patientWait = 2 * time.Second
	callTimeout = 30 * time.Second
	// tokenPatience is how long a restarted agent may take to bring a token that works.
	tokenPatience = time.Minute
)

// Coordinated is Peers by way of the job's coordination service.
type Coordinated struct {
	Job             string
	Node, NodeCount int
	// Scope keeps apart the groups of ranks that one job starts, as with srun. Whoever sets it must stop the ranks when one fails.
	Scope string
	// Service returns a client that calls with the token.
	Service func(token func() string) heddlev1connect.CoordinationServiceClient

	// Barriers take turns with two sets of keys: a node that has passed one knows that all have read
	// the keys of the one before. So a job stores no more for a longer run. parts counts this node's in each set.
	parts [2]int
}

// KeysOf returns the prefix of a scope's keys.
func KeysOf(scope string) string { return keyPrefix + scope }

// Meet implements Peers. Its call ids follow from the barrier's number, so any call can be repeated.
func (c *Coordinated) Meet(ctx context.Context, token func() string, number int, lines []string) ([]string, error) {
	service := c.Service(token)
	set := fmt.Sprintf("%s%d/", KeysOf(c.Scope), number%2)
	own := fmt.Sprintf("%s%d/", set, c.Node)
	parts := pack(lines)
	for i := range max(len(parts), c.parts[number%2]) {
		request := &heddlev1.SetValueRequest{Job: c.Job, CallId: fmt.Sprintf("heddle-pmi-%s%d-%d", c.Scope, number, i), Key: own + strconv.Itoa(i), Delete: i >= len(parts)}
		if !request.Delete {
			request.Value = parts[i]
		}
		if _, err := persist(ctx, service.SetValue, request); err != nil {
			return nil, err
		}
	}
	c.parts[number%2] = len(parts)
	if err := c.pass(ctx, service, number); err != nil {
		return nil, err
	}
	var others []string
	for request := (&heddlev1.ListValuesRequest{Job: c.Job, Prefix: set}); ; {
		page, err := persist(ctx, service.ListValues, request)
		if err != nil {
			return nil, err
		}
		for _, part := range page.Values {
			if !strings.HasPrefix(part.Key, own) {
				others = append(others, strings.Split(strings.TrimSuffix(string(part.Value), "\n"), "\n")...)
			}
		}
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return others, nil
		}
	}
}

func pack(lines []string) (parts [][]byte) {
	for _, line := range lines {
		if len(parts) == 0 || len(parts[len(parts)-1]) >= partBytes {
			parts = append(parts, nil)
		}
		last := &parts[len(parts)-1]
		*last = append(append(*last, line...), '\n')
	}
	return parts
}

// pass waits for the other nodes. A node whose ranks have ended without using PMI tells nobody, and a
// barrier of nodes cannot know whom it lacks. So a node that has to wait also joins a barrier of all
// tasks, under a name of its own. That one never fills, and breaks once any task has ended.
func (c *Coordinated) pass(ctx context.Context, service heddlev1connect.CoordinationServiceClient, number int) error {
	arrival := &heddlev1.ArriveRequest{
		Job: c.Job, CallId: fmt.Sprint("heddle-pmi-", c.Scope, number), Name: KeysOf(c.Scope) + "nodes", Parties: int32(c.NodeCount), Wait: durationpb.New(patientWait),
	}
	watch := &heddlev1.ArriveRequest{Job: c.Job, CallId: "heddle-pmi-watch", Name: fmt.Sprint(keyPrefix, "watch/", c.Node), Wait: durationpb.New(0)}
	var broken error
	for {
		// This comes once more after a break, as the task that ended may have passed the barrier first.
		if answer, err := persist(ctx, service.Arrive, arrival); err != nil || answer.Passed {
			return err
		}
		if c.Scope != "" {
			continue
		}
		if broken != nil {
			return fmt.Errorf("%w; every rank must run the same MPI programs", broken)
		}
		// Any other refusal, such as for the job's limit on barriers, says nothing of the ranks.
		if _, err := persist(ctx, service.Arrive, watch); connect.CodeOf(err) == connect.CodeFailedPrecondition {
			broken = err
		}
	}
}

// refusal is the service's answer, in words that lack the name of its code.
type refusal struct{ cause *connect.Error }

func (r refusal) Error() string { return r.cause.Message() }
func (r refusal) Unwrap() error { return r.cause }

// persist repeats a call through any outage: if the endpoint is gone for good, so is this node.
func persist[Request, Response any](ctx context.Context, call func(context.Context, *Request) (*Response, error), request *Request) (*Response, error) {
	var refusedAt time.Time
	for delay := 10 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		bounded, cancel := context.WithTimeout(ctx, callTimeout)
		response, err := call(bounded, request)
		if cancel(); err == nil {
			return response, nil
		}
		cause, ok := errors.AsType[*connect.Error](err)
		switch {
		case !ok:
			return nil, err
		case passing(cause):
			refusedAt = time.Time{}
		case cause.Code() != connect.CodeUnauthenticated, !refusedAt.IsZero() && time.Since(refusedAt) > tokenPatience:
			return nil, refusal{cause}
		case refusedAt.IsZero():
			refusedAt = time.Now()
		}
		if !sleep.For(ctx, delay) {
			return nil, ctx.Err()
		}
	}
}

func passing(err *connect.Error) bool {
	switch err.Code() {
	case connect.CodeUnavailable, connect.CodeCanceled, connect.CodeDeadlineExceeded:
		return true
	case connect.CodeResourceExhausted:
		return err.Meta().Get(heddlev1.RetryAfterHeader) != ""
	case connect.CodeUnknown, connect.CodeInternal, connect.CodeInvalidArgument:
		// A connection that breaks gets any of these, by where in a message it broke.
		return !connect.IsWireError(err) && !errors.Is(err, proto.Error)
	}
	return false
}
