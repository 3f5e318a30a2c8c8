package member

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1/agentv1connect"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// DirectProtocol is offered in a TLS hello to ask a standby to answer itself instead of passing the connection on.
const DirectProtocol = "heddle-direct"

const (
	// maxManagers bounds the addresses that are kept. Those of managers that no longer run go first.
	maxManagers = 9
	// When no manager has said that it leads after this long, one is tried all the same: it may pass the connection
	// on to a leader that is not known, or say what is wrong. The longer time is for an election and a load.
	firstPatience, laterPatience = time.Second, 15 * time.Second
	// joinPatience, more in each round, is how long a manager that may be paused keeps a daemon from joining at another.
	joinPatience          = 2 * time.Second
	firstRetry, lastRetry = 50 * time.Millisecond, 2 * time.Second
)

// ErrNewLeader ends the visit to a manager.
var ErrNewLeader = errors.New("another manager leads")

// merge returns the addresses of both lists, the first one's first. One that is down now may be the next to lead.
func merge(first, rest []string) (merged []string) {
	for _, address := range slices.Concat(first, rest) {
		if !slices.Contains(merged, address) && len(merged) < max(maxManagers, len(first)) {
			merged = append(merged, address)
		}
	}
	return merged
}

// Visit is the time spent with one manager.
type Visit struct {
	Address string
	// Context ends with ErrNewLeader when another manager says that it leads.
	Context context.Context
	// Client, if not nil, has a connection to the manager already, which ends with Context.
	Client *http.Client
	End    context.CancelCauseFunc
}

// Follower finds the leader. A leader that is paused or cut off closes no connection, so the follower holds
// a call on each standby, which returns when that one has taken over. With one manager it does nothing.
type Follower struct {
	ctx        context.Context
	membership *Membership
	elected    chan *Visit

	mu      sync.Mutex
	config  *tls.Config
	known   []string
	watches map[string]context.CancelFunc
	current *Visit
	turn    int
	// patience is how long Next waits to be told.
	patience time.Duration
}

// NewFollower returns a follower of the membership's managers, which ends with ctx.
func NewFollower(ctx context.Context, m *Membership) *Follower {
	return &Follower{ctx: ctx, membership: m, known: m.Identity.Managers, elected: make(chan *Visit, 1), watches: map[string]context.CancelFunc{}, patience: firstPatience}
}

// Next returns the manager to visit: the leader if one says so in time, and otherwise each in turn.
// The caller ends the visit. Before the daemon has joined, the managers do not tell it, so config is nil.
func (f *Follower) Next(config *tls.Config) *Visit {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current, f.config = nil, config; config != nil && len(f.known) > 1 && len(f.elected) == 0 {
		f.watch(f.known)
	}
	if len(f.watches)+len(f.elected) > 0 {
		timeout := time.After(f.patience)
		f.patience = firstPatience
		f.mu.Unlock()
		var elected *Visit
		select {
		case elected = <-f.elected:
		case <-timeout:
		case <-f.ctx.Done():
		}
		f.mu.Lock()
		f.current = elected
	}
	if len(f.elected) > 0 {
		if f.current != nil {
			f.current.End(ErrNewLeader)
		}
		f.current = <-f.elected
	}
	if f.current == nil {
		f.current = f.newVisit(f.known[f.turn%len(f.known)])
		if end := f.current.End; config == nil && len(f.known) > 1 {
			time.AfterFunc(time.Duration(1+f.turn/len(f.known))*joinPatience, func() { end(context.DeadlineExceeded) })
		}
		f.turn++
	}
	return f.current
}

func (f *Follower) newVisit(address string) *Visit {
	v := &Visit{Address: address}
	v.Context, v.End = context.WithCancelCause(f.ctx)
	return v
}

// Forget drops the connections that were made in advance, after the daemon has given up the key that they show.
func (f *Follower) Forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watch(nil)
	f.dropElected()
}

func (f *Follower) dropElected() {
	select {
	case earlier := <-f.elected:
		earlier.End(ErrNewLeader)
	default:
	}
}

// Learn takes and stores what the visit's manager says: those that run, itself first, or none if there can be no other.
func (f *Follower) Learn(running []string) {
	f.mu.Lock()
	if f.turn = 0; len(running) == 0 {
		f.known = []string{f.current.Address}
		f.watch(nil)
	} else {
		f.known, f.patience = merge(running, f.known), laterPatience
		f.watch(running[1:])
	}
	known := f.known
	f.mu.Unlock()
	f.membership.keepManagers(known)
}

func (m *Membership) keepManagers(managers []string) {
	m.saving.Lock()
	defer m.saving.Unlock()
	// A failover changes only the order, which is not worth a sync.
	if slices.Equal(slices.Sorted(slices.Values(managers)), slices.Sorted(slices.Values(m.Identity.Managers))) {
		return
	}
	m.Identity.Managers = managers
	if err := m.config.Save(m.Identity); err != nil {
		m.config.Log.Warn("cannot save the list of managers", "error", err)
	}
}

// watch holds a call on those managers, and no others.
func (f *Follower) watch(managers []string) {
	for address, stop := range f.watches {
		if !slices.Contains(managers, address) {
			stop()
			delete(f.watches, address)
		}
	}
	for _, address := range managers {
		if f.watches[address] != nil {
			continue
		}
		config := f.config.Clone()
		config.NextProtos = []string{"http/1.1", DirectProtocol}
		ctx, stop := context.WithCancel(f.ctx)
		f.watches[address] = stop
		go func() {
			defer stop()
			f.await(ctx, address, config)
		}()
	}
}

func (f *Follower) await(ctx context.Context, address string, config *tls.Config) {
	for retry := firstRetry; ctx.Err() == nil; retry = min(2*retry, lastRetry) {
		v := f.newVisit(address)
		v.Client = NewClient(v.Context, config)
		_, err := agentv1connect.NewLeaderServiceClient(v.Client, "https://"+address, connect.WithAcceptCompression("gzip", nil, nil)).AwaitLead(ctx, &agentv1.AwaitLeadRequest{})
		if err == nil && f.elect(ctx, v) {
			return
		}
		v.End(nil)
		sleep.For(ctx, retry/2+rand.N(retry/2))
	}
}

// elect makes v the next visit, unless its watch has been stopped.
func (f *Follower) elect(ctx context.Context, v *Visit) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	if delete(f.watches, v.Address); f.current != nil {
		f.current.End(ErrNewLeader)
	}
	f.dropElected()
	f.elected <- v
	return true
}
