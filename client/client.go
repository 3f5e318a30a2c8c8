package client

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
)

// A connection that is silent for this long is pinged, and after as long again it is dead.
const pingInterval = 5 * time.Second

// With several managers, a leader that is paused or cut off must be given up by the time that the next one leads.
const shortPingInterval, shortPingTimeout = time.Second, 2 * time.Second

// Client calls one cluster as one user. It is safe for concurrent use.
type Client struct {
	cluster      heddlev1connect.ClusterServiceClient
	coordination heddlev1connect.CoordinationServiceClient
	federation   heddlev1connect.FederationServiceClient
	jobs         heddlev1connect.JobServiceClient
	masters      heddlev1connect.MasterServiceClient
	nodes        heddlev1connect.NodeServiceClient
	ports        heddlev1connect.PortServiceClient
	queues       heddlev1connect.QueueServiceClient
	rollouts     heddlev1connect.RolloutServiceClient
	routers      heddlev1connect.RouterServiceClient
	shims        heddlev1connect.ShimServiceClient
	users        heddlev1connect.UserServiceClient

	user        string
	dialer      *dialer
	transport   *http.Transport
	patience    time.Duration
	rideThrough bool
	onOutage    func(error)
	// epoch is odd during an outage. A call can end only the epoch in which it
	// began, so that many calls that fail together report one outage.
	epoch atomic.Int64
}

// extensible lets a struct gain fields of any type: no program can compare one that has it, or fill it in without names.
type extensible [0]func()

// Option changes how a client behaves.
type Option func(*Client)

// RideThrough makes every call that is safe to repeat wait, for as long as its
// context lasts, for a manager that the client had reached and then lost.
// If notify is not nil, it is called once at the start of each outage.
func RideThrough(notify func(error)) Option {
	return func(c *Client) { c.rideThrough, c.onOutage = true, notify }
}

// Patience sets how long a call is retried before it fails. The default is five seconds.
func Patience(d time.Duration) Option {
	return func(c *Client) { c.patience = d }
}

// New returns a client, which connects at its first call. It uses no HTTP proxy.
func New(cfg Config, options ...Option) (*Client, error) {
	roots, err := cfg.check()
	if err != nil {
		return nil, err
	}
	c := &Client{user: cfg.User, patience: 5 * time.Second, dialer: &dialer{
		managers: slices.Clone(cfg.Managers),
		tls:      managerOrRouter(roots),
	}}
	c.transport = newTransport(c.dialer.dial)
	if len(cfg.Managers) > 1 {
		c.transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: shortPingInterval, PingTimeout: shortPingTimeout}
	}
	for _, option := range options {
		option(c)
	}
	// The dialer chooses the manager, so one URL stands for all of them.
	const url = "https://" + heddlev1.ServerName
	doer := bearer{transport: c.transport, header: "Bearer " + cfg.Token}
	plain := uncompressed()
	c.cluster = heddlev1connect.NewClusterServiceClient(doer, url, plain)
	c.coordination = heddlev1connect.NewCoordinationServiceClient(doer, url, plain)
	c.federation = heddlev1connect.NewFederationServiceClient(doer, url, plain)
	c.jobs = heddlev1connect.NewJobServiceClient(doer, url, plain)
	c.masters = heddlev1connect.NewMasterServiceClient(doer, url, plain)
	c.nodes = heddlev1connect.NewNodeServiceClient(doer, url, plain)
	c.ports = heddlev1connect.NewPortServiceClient(doer, url, plain)
	c.queues = heddlev1connect.NewQueueServiceClient(doer, url, plain)
	c.rollouts = heddlev1connect.NewRolloutServiceClient(doer, url, plain)
	c.routers = heddlev1connect.NewRouterServiceClient(doer, url, plain)
	c.shims = heddlev1connect.NewShimServiceClient(doer, url, plain)
	c.users = heddlev1connect.NewUserServiceClient(doer, url, plain)
	return c, nil
}

func newTransport(dial func(ctx context.Context, network, address string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialTLSContext:     dial,
		ForceAttemptHTTP2:  true,
		DisableCompression: true,
		IdleConnTimeout:    90 * time.Second,
		HTTP2:              &http.HTTP2Config{SendPingTimeout: pingInterval, PingTimeout: pingInterval},
	}
}

// uncompressed turns gzip off, since setting it up costs the manager more than most answers do.
func uncompressed() connect.ClientOption { return connect.WithAcceptCompression("gzip", nil, nil) }

// Close closes the connections that no call is using.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Cluster describes the cluster, and the caller as the cluster knows them.
func (c *Client) Cluster(ctx context.Context) (*heddlev1.GetClusterResponse, error) {
	return call(ctx, c.retrier(), c.cluster.GetCluster, &heddlev1.GetClusterRequest{})
}

// Samples returns the totals of the cluster's nodes over time. The request may be nil.
func (c *Client) Samples(ctx context.Context, request *heddlev1.ListSamplesRequest) (*heddlev1.ListSamplesResponse, error) {
	return call(ctx, c.retrier(), c.cluster.ListSamples, clone(request))
}

// bearer sends requests with the token. Unlike an http.Client, it follows no redirect.
type bearer struct {
	transport *http.Transport
	header    string
	// traceparent is for the calls whose context has none.
	traceparent string
}

func (b bearer) Do(request *http.Request) (*http.Response, error) {
	request.Header.Set("Authorization", b.header)
	setTraceparent(request, b.traceparent)
	return b.transport.RoundTrip(request)
}
