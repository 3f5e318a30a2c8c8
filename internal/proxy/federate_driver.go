package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/internal/member"
	"github.com/heddle-scheduler/heddle/internal/peer"
	peerv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1/peerv1connect"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// peerTimeout is how long a peer has to answer, beyond any wait that it was asked for.
	peerTimeout = 10 * time.Second
	// repeatAsks is when unchanged asks are sent again, in case a proxy that was replaced has had the last word.
	repeatAsks = 10 * time.Second
)

// driver carries orders to one stand-in, and its events home. It has goroutines and a connection to itself.
type driver struct {
	*spreader
	name string
	ctx  context.Context
	end  context.CancelFunc
	// Both tell of a new plan: one the goroutine that steers, and one that which relays.
	aimed, replanned chan struct{}

	// The spreader's mu guards these. epoch is 0 until the manager has begun the stand-in.
	epoch      int64
	asks       []*heddlev1.Ask
	orders     []*peerv1.Order
	attachment *attachment
	// failing is since when the peer has not answered.
	failing time.Time
}

// attachment is a way to a stand-in that is open.
type attachment struct {
	link    *peer.Link
	standIn *peerv1.StandIn
	peers   peerv1connect.PeerServiceClient
	masters heddlev1connect.MasterServiceClient
}

// peerError is the failure of a call to the peer, and not to the job's own manager.
type peerError struct{ error }

func (e peerError) Unwrap() error { return e.error }

func newDriver(ctx context.Context, s *spreader, cluster string, epoch int64) *driver {
	d := &driver{spreader: s, name: cluster, epoch: epoch, aimed: make(chan struct{}, 1), replanned: make(chan struct{}, 1)}
	d.ctx, d.end = context.WithCancel(ctx)
	return d
}

// aim gives the driver its part of a plan. The caller holds mu.
func (d *driver) aim(asks []*heddlev1.Ask, orders []*peerv1.Order) {
	d.asks, d.orders = asks, orders
	sleep.Wake(d.aimed)
	sleep.Wake(d.replanned)
}

// run returns once the job has given the stand-in up, or the session is over.
func (d *driver) run() {
	defer func() {
		// The plan may be slow to show the end, and would start another driver at once.
		sleep.For(d.ctx, retryDelay)
		d.end()
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.drivers, d.name)
		sleep.Wake(d.stirred)
	}()
	for turn := 0; ; turn++ {
		err := d.attach(turn)
		if failure, theirs := errors.AsType[peerError](err); theirs && d.ctx.Err() == nil && d.hopeless(failure) {
			why := peer.Describe(failure)
			d.log.Warn("giving up a job's stand-in", "job", d.applicant.Key.Job, "cluster", d.name, "why", why)
			d.bar(d.name, "", why)
			_, err = d.relay(d.ctx, &proxyv1.RelayRequest{Lost: fmt.Sprintf("its stand-in in cluster %s is lost: %s", d.name, why)})
		}
		if _, theirs := errors.AsType[peerError](err); !theirs && isGone(err) || !sleep.For(d.ctx, retryDelay) {
			return
		}
	}
}

// hopeless reports whether a peer has refused for good, or has been failing for the node timeout. A pass that it refuses may only be old.
func (d *driver) hopeless(failure peerError) bool {
	if connect.IsWireError(failure) && !inDoubt(failure) && connect.CodeOf(failure) != connect.CodeUnauthenticated {
		return true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failing.IsZero() {
		d.failing = time.Now()
	}
	return time.Since(d.failing) >= d.plan.Timeout.AsDuration()
}

// askPeer makes one call to the peer.
func askPeer[Request, Response any](ctx context.Context, d *driver, wait time.Duration, method func(context.Context, Request) (Response, error), request Request) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, wait+peerTimeout)
	defer cancel()
	response, err := method(ctx, request)
	if err != nil {
		return response, peerError{err}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failing = time.Time{}
	return response, nil
}

func (d *driver) relay(ctx context.Context, request *proxyv1.RelayRequest) (*proxyv1.RelayResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, member.AnswerTimeout)
	defer cancel()
	request.Applicant, request.Cluster, request.Epoch = d.applicant, d.name, d.currentEpoch()
	return d.cluster.spread.Relay(ctx, request)
}

func (d *driver) currentEpoch() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.epoch
}

// attach opens the stand-in if need be, and drives it until a call fails. Each turn begins with another of the peer's managers.
func (d *driver) attach(turn int) error {
	limited, cancel := context.WithTimeout(d.ctx, member.AnswerTimeout)
	defer cancel()
	introduction, err := d.cluster.spread.Introduce(limited, &proxyv1.IntroduceRequest{Applicant: d.applicant, Cluster: d.name, Epoch: d.currentEpoch()})
	if err != nil {
		return err
	}
	d.mu.Lock()
	d.epoch = introduction.Epoch
	d.mu.Unlock()
	card := introduction.Card
	turn %= len(card.Managers)
	card.Managers = slices.Concat(card.Managers[turn:], card.Managers[:turn])
	link, err := peer.NewLink(card)
	if err != nil {
		return peerError{err}
	}
	defer link.Close()
	client := link.As(introduction.Pass)
	at := &attachment{link, introduction.StandIn, peerv1connect.NewPeerServiceClient(client, peer.URL, peer.Options()), heddlev1connect.NewMasterServiceClient(client, peer.URL, peer.Options())}
	if at.standIn == nil {
		opened, err := askPeer(d.ctx, d, 0, at.peers.OpenStandIn, introduction.Open)
		if err != nil {
			return err
		}
		if _, err := d.relay(d.ctx, &proxyv1.RelayRequest{Opened: opened.StandIn}); err != nil {
			return err
		}
		at.standIn = opened.StandIn
	}
	d.mu.Lock()
	d.attachment = at
	d.mu.Unlock()
	both, ctx := errgroup.WithContext(d.ctx)
	both.Go(func() error { return d.steer(ctx, at) })
	both.Go(func() error { return d.relayNews(ctx, at, introduction.Relayed) })
	return both.Wait()
}

// steer sends the newest asks and orders whenever there is something new in them.
func (d *driver) steer(ctx context.Context, at *attachment) error {
	for sent := (*peerv1.SteerRequest)(nil); ; {
		d.mu.Lock()
		request := &peerv1.SteerRequest{StandIn: at.standIn, Asks: d.asks, Orders: d.orders}
		d.mu.Unlock()
		if !proto.Equal(request, sent) {
			response, err := askPeer(ctx, d, 0, at.peers.Steer, request)
			if err != nil {
				return err
			}
			for alias, why := range response.Refusals {
				d.bar(d.name, alias, why)
			}
			if sent = request; len(response.Receipts) > 0 {
				if _, err := d.relay(ctx, &proxyv1.RelayRequest{Receipts: response.Receipts}); err != nil {
					return err
				}
			}
		}
		select {
		case <-d.aimed:
		case <-time.After(repeatAsks):
			sent = nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// relayNews acknowledges an event only once the job's manager has committed it.
func (d *driver) relayNews(ctx context.Context, at *attachment, relayed int64) error {
	for {
		read, err := askPeer(ctx, d, peerTimeout, at.peers.ReadNews, &peerv1.ReadNewsRequest{StandIn: at.standIn, Acknowledged: relayed, Wait: durationpb.New(peerTimeout)})
		if err != nil {
			return err
		} else if len(read.News) == 0 {
			continue
		}
		response, err := d.relay(ctx, &proxyv1.RelayRequest{News: read.News})
		if err != nil {
			return err
		}
		// The manager stops short while the master is behind, and the plan changes when that reads on.
		if relayed = response.Relayed; relayed < read.News[len(read.News)-1].Event.GetNumber() && !sleep.Until(ctx, d.replanned) {
			return ctx.Err()
		}
	}
}
