package client

import (
	"context"
	"crypto/rand"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

// longestWait is how long the protocol lets one call wait.
const longestWait = 20 * time.Second

// Coordinator is one job's barriers, keys, locks and registry. It is safe for concurrent use.
//
// In a task, its calls wait for as long as their context lasts through throttling and through
// restarts of the agent, the proxy and the manager, and no change is made twice. A change whose
// context ends may or may not have been made. An error with the code aborted means that the
// task's attempt has ended or was replaced, and that the program should exit.
//
// A watch yields the present state, and then the newest whenever that differs. It can pass over states.
type Coordinator struct{ via access }

// NewCoordinator returns that of the task in which this program runs. It connects at its first call.
func NewCoordinator() (*Coordinator, error) {
	via, err := taskAccess()
	if err != nil {
		return nil, err
	}
	return &Coordinator{via}, nil
}

// Coordinator returns a job's, which its user and admins can only read.
func (c *Client) Coordinator(job string) *Coordinator { return &Coordinator{c.access(job, false)} }

// Of returns the coordinator of another job of the same user, which can only be read. The two share their connections.
func (c *Coordinator) Of(job string) *Coordinator {
	other := *c
	other.via.job = job
	return &other
}

// Close closes the connections that no call is using. It releases nothing.
func (c *Coordinator) Close() { c.via.close() }

// Barrier describes a meeting of tasks. Its name can be used again, for one round after another.
type Barrier struct {
	_ extensible

	Name string
	// Parties is how many tasks must come. By default it is all of a gang's.
	Parties int32
	// Timeout breaks the round, for all in it, if it has not filled this long after the call. By default there is no limit.
	Timeout time.Duration
}

// Arrive waits until all parties have arrived. A task counts once in a round, and still counts if
// the context ends. If the round breaks, by a timeout or because a task has ended, the code is
// failed_precondition and the text names the ranks.
func (c *Coordinator) Arrive(ctx context.Context, b Barrier) error { return c.arrive(ctx, b, "") }

// Enter begins a double barrier, and waits as [Coordinator.Arrive] does.
func (c *Coordinator) Enter(ctx context.Context, b Barrier) error { return c.arrive(ctx, b, "enter") }

// Leave waits until all who entered with this task are leaving. It fails if one of them has ended meanwhile.
func (c *Coordinator) Leave(ctx context.Context, b Barrier) error { return c.arrive(ctx, b, "leave") }

func (c *Coordinator) arrive(ctx context.Context, b Barrier, phase string) error {
	request := &heddlev1.ArriveRequest{Job: c.via.job, CallId: rand.Text(), Name: b.Name, Parties: b.Parties, Phase: phase, Wait: durationpb.New(longestWait)}
	if b.Timeout != 0 {
		request.Timeout = durationpb.New(b.Timeout)
	}
	for {
		if response, err := call(ctx, c.via.brief(), c.via.coordination.Arrive, request); err != nil || response.Passed {
			return err
		}
	}
}

// Announce sets this task's HOST:PORT under a name, until its attempt ends. With no host, it is the node's address.
// An empty address withdraws the task's entry.
func (c *Coordinator) Announce(ctx context.Context, name, address string) error {
	request := &heddlev1.AnnounceRequest{Job: c.via.job, CallId: rand.Text(), Name: name, Address: address}
	_, err := call(ctx, c.via.brief(), c.via.coordination.Announce, request)
	return err
}

// Discover returns what is announced under a name now, by rank.
func (c *Coordinator) Discover(ctx context.Context, name string) ([]*heddlev1.Announcement, error) {
	entries, _, err := c.announcements(name)(ctx, c.via.brief(), "", 0)
	return entries, err
}

// WatchAnnouncements watches what [Coordinator.Discover] returns.
func (c *Coordinator) WatchAnnouncements(ctx context.Context, name string) iter.Seq2[[]*heddlev1.Announcement, error] {
	return c.announcements(name).watch(ctx, c.via.waiting)
}

func (c *Coordinator) announcements(name string) poll[[]*heddlev1.Announcement, string] {
	return func(ctx context.Context, r policy, known string, wait time.Duration) ([]*heddlev1.Announcement, string, error) {
		request := &heddlev1.DiscoverRequest{Job: c.via.job, Name: name, KnownVersion: known, Wait: durationpb.New(wait)}
		response, err := call(ctx, r, c.via.coordination.Discover, request)
		return response.GetEntries(), response.GetVersion(), err
	}
}

// poll reads a state and its version, after waiting up to so long while that is the known one.
type poll[State any, Version comparable] func(ctx context.Context, r policy, known Version, wait time.Duration) (State, Version, error)

func (read poll[State, Version]) watch(ctx context.Context, retrier func() policy) iter.Seq2[State, error] {
	return func(yield func(State, error) bool) {
		var known Version
		for wait := time.Duration(0); ; wait = longestWait {
			state, version, err := read(ctx, retrier(), known, wait)
			if err == nil && wait > 0 && version == known {
				continue
			}
			if known = version; !yield(state, err) || err != nil {
				return
			}
		}
	}
}
