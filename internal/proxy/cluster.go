package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"iter"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/member"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1/proxyv1connect"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// quietTime is how long a node may be silent before it is pinged, and how long it then has to answer.
const quietTime = 5 * time.Second

// cluster is what a proxy reaches by its own identity, for all of its jobs.
type cluster struct {
	grants   proxyv1connect.GrantServiceClient
	spread   proxyv1connect.SpreadServiceClient
	identity atomic.Pointer[tls.Config]
	spawn    func(func())

	mu sync.Mutex
	// list is nil until the manager has been asked. There is one stream from it, which endWatch ends, while there are watchers.
	list     *nodeList
	watchers map[chan struct{}]bool
	endWatch context.CancelFunc
}

// nodeList is the manager's latest, which is live until its stream breaks.
type nodeList struct {
	nodes []*proxyv1.Candidate
	live  bool
}

// watchNodes yields the newest list, at once and after each change, until ctx ends.
func (c *cluster) watchNodes(ctx context.Context) iter.Seq[*nodeList] {
	return func(yield func(*nodeList) bool) {
		changed := make(chan struct{}, 1)
		c.join(changed)
		defer c.leave(changed)
		for sleep.Until(ctx, changed) {
			c.mu.Lock()
			list := c.list
			c.mu.Unlock()
			if list != nil && !yield(list) {
				return
			}
		}
	}
}

func (c *cluster) join(changed chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watchers[changed] = true; len(c.watchers) == 1 {
		var ctx context.Context
		ctx, c.endWatch = context.WithCancel(context.Background())
		c.spawn(func() { c.keepWatching(ctx) })
	}
	sleep.Wake(changed)
}

func (c *cluster) leave(changed chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.watchers, changed); len(c.watchers) == 0 {
		c.endWatch()
		c.list = nil
	}
}

func (c *cluster) keepWatching(ctx context.Context) {
	var nodes []*proxyv1.Candidate
	for {
		stream, err := c.grants.WatchNodes(ctx, &proxyv1.WatchNodesRequest{})
		if err == nil {
			for stream.Receive() {
				nodes = stream.Msg().Nodes
				c.publish(ctx, &nodeList{nodes, true})
			}
			err = stream.Err()
			_ = stream.Close()
		}
		c.publish(ctx, &nodeList{nodes, false})
		wait := retryDelay
		if err != nil && !inDoubt(relay(err)) {
			wait = refusedRetry
		}
		if !sleep.For(ctx, wait) {
			return
		}
	}
}

func (c *cluster) publish(ctx context.Context, list *nodeList) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() != nil || c.list != nil && !c.list.live && !list.live {
		return
	}
	c.list = list
	for changed := range c.watchers {
		sleep.Wake(changed)
	}
}

// dial returns a client of one node, whose connection ends with ctx.
func (c *cluster) dial(ctx context.Context, node *proxyv1.Candidate) (connect.HTTPClient, error) {
	identity := c.identity.Load()
	if identity == nil {
		return nil, errors.New("not connected to the cluster")
	}
	transport := &http.Transport{
		Protocols: &http.Protocols{}, DisableCompression: true, TLSHandshakeTimeout: member.AnswerTimeout,
		HTTP2: &http.HTTP2Config{SendPingTimeout: quietTime, PingTimeout: quietTime},
		TLSClientConfig: auth.ShowAs(identity, &tls.Config{
			// A node's certificate gives it no right to serve and names no host, so its key stands in for both.
			MinVersion: tls.VersionTLS13, InsecureSkipVerify: true,
			VerifyConnection: func(state tls.ConnectionState) error {
				if !bytes.Equal(state.PeerCertificates[0].RawSubjectPublicKeyInfo, node.PublicKey) {
					return fmt.Errorf("the server at %s is not node %s", node.PlacementAddress, node.Name)
				}
				return nil
			},
		}),
		DialContext: func(_ context.Context, network, _ string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: member.DialTimeout}).DialContext(ctx, network, node.PlacementAddress)
			if err == nil {
				context.AfterFunc(ctx, func() { conn.Close() })
			}
			return conn, err
		},
	}
	transport.Protocols.SetHTTP2(true)
	return &http.Client{Transport: transport}, nil
}
