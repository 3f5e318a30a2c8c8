package router

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/peer"
	peerv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1/peerv1connect"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	pollPace = time.Second
	// After patience a cluster is left out of a list or a choice. After pollTimeout its connection is given up, with all calls on it.
	patience    = 2 * time.Second
	pollTimeout = 5 * time.Second

	noAnswer = "it does not answer"
)

// cluster is the router's own, or a peer of that.
type cluster struct {
	name string
	own  bool
	card *heddlev1.Card
	link *peer.Link
	pass atomic.Pointer[string]
	life context.Context
	end  context.CancelFunc

	mu sync.Mutex
	// heard is its latest answer, and silence says why it has not answered since.
	heard   *peerv1.SurveyResponse
	silence string
	// asked is the start of the poll that is under way, if one is.
	asked time.Time
	// sent is what this router has chosen it for that its level does not show yet.
	sent map[string]float64
	// fits holds the shapes that it has said it would take, since the latest poll.
	fits map[shape]bool
}

func (r *Router) newCluster(card *heddlev1.Card) (*cluster, error) {
	link, err := peer.NewLink(card)
	if err != nil {
		return nil, err
	}
	c := &cluster{name: card.Cluster, card: card, link: link, sent: map[string]float64{}, fits: map[shape]bool{}}
	c.life, c.end = context.WithCancel(r.life)
	context.AfterFunc(c.life, link.Close)
	return c, nil
}

// followPeer has a goroutine to itself, so a peer that hangs holds up no other.
func (r *Router) followPeer(c *cluster) {
	for refused := false; c.life.Err() == nil; {
		err := r.poll(c, func(ctx context.Context) (*peerv1.SurveyResponse, error) {
			response, err := c.survey(ctx)
			if connect.CodeOf(err) == connect.CodeUnauthenticated && !refused {
				// Another router's removal revokes this one's passes too, which is no outage.
				pause(ctx, patience/2, r.refetch())
				return c.survey(ctx)
			}
			return response, err
		})
		refused = connect.CodeOf(err) == connect.CodeUnauthenticated
		sleep.For(c.life, pollPace)
	}
}

func (c *cluster) survey(ctx context.Context) (*peerv1.SurveyResponse, error) {
	return peerv1connect.NewPeerServiceClient(c.link.As(*c.pass.Load()), peer.URL, peer.Options()).Survey(ctx, &peerv1.SurveyRequest{})
}

// poll makes one call for a cluster's level, and takes its outcome for the cluster's health.
func (r *Router) poll(c *cluster, ask func(context.Context) (*peerv1.SurveyResponse, error)) error {
	ctx, cancel := context.WithTimeout(c.life, pollTimeout)
	defer cancel()
	c.mu.Lock()
	c.asked = time.Now()
	clear(c.fits)
	counted := maps.Clone(c.sent)
	c.mu.Unlock()
	response, err := ask(ctx)
	if c.life.Err() != nil {
		return c.life.Err()
	} else if err != nil && ctx.Err() != nil {
		c.link.Redial()
	}
	c.mu.Lock()
	was := c.silence
	if c.asked = (time.Time{}); err != nil {
		if c.silence = peer.Describe(err); peer.Distrusts(err) {
			// It admits nobody, so no list and no key waits for it.
			c.heard = &peerv1.SurveyResponse{}
		}
	} else {
		c.heard, c.silence = response, ""
		for name, amount := range counted {
			if c.sent[name] -= amount; c.sent[name] <= 0 {
				delete(c.sent, name)
			}
		}
	}
	c.mu.Unlock()
	up := r.up.WithLabelValues(c.name)
	if err == nil {
		if up.Set(1); was != "" {
			r.config.Log.Info("a cluster is in reach", "cluster", c.name)
		}
	} else if up.Set(0); was == "" {
		r.config.Log.Warn("a cluster is out of reach", "cluster", c.name, "why", peer.Describe(err))
	}
	return err
}

// down says why the cluster is not worth waiting for, if it is not.
func (c *cluster) down() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.silence == "" && !c.asked.IsZero() && time.Since(c.asked) > patience {
		return noAnswer
	}
	return c.silence
}

// mayAdmit is false only if the cluster's latest answer did not have the user.
func (c *cluster) mayAdmit(user string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, mapped := slices.BinarySearch(c.heard.GetUsers(), user)
	return c.own || c.heard == nil || mapped
}
