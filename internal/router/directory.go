package router

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"connectrpc.com/connect"
	"github.com/google/renameio/v2"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/peer"
	peerv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1"
	routerv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/router/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/router/v1/routerv1connect"
	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/suggest"
	"github.com/heddle-scheduler/heddle/internal/version"
)

const (
	// renewAfter leaves passes and certificate nearly all of their life when the own cluster goes down.
	renewAfter = time.Hour
	// fetchGap bounds the fetches that strangers can cause.
	fetchGap = 100 * time.Millisecond
)

// view is one directory, made ready for use. It never changes.
type view struct {
	directory   *routerv1.Directory
	certificate *tls.Certificate
	own         *cluster
	clusters    map[string]*cluster
	// sorted is by name.
	sorted []*cluster
	// users is by the token's digest.
	users map[string]*user
}

// user is one token's holder. Its life ends when a directory lacks the token.
type user struct {
	name string
	life context.Context
	end  context.CancelFunc
}

func (v *view) named(name string) (*cluster, error) {
	if c := v.clusters[name]; c != nil {
		return c, nil
	}
	return nil, connect.NewError(connect.CodeNotFound, suggest.Unknown("cluster", fmt.Sprintf("%.80s", name), slices.Sorted(maps.Keys(v.clusters))))
}

// openDirectory returns once there is a view, and keeps it fresh from then on.
func (r *Router) openDirectory() (err error) {
	if cache := r.readCache(); cache != nil {
		if r.key = cache.Key; r.adopt(cache.Directory) == nil {
			r.running.Go(func() { r.followDirectory(r.view.Load().own) })
			return nil
		}
	}
	if r.key, err = auth.NewKey(); err != nil {
		return err
	}
	own, err := r.newCluster(r.ownCard(r.config.Identity.Cluster, nil))
	if err != nil {
		return err
	}
	defer own.end()
	r.running.Go(func() { r.followDirectory(own) })
	select {
	case <-r.ready:
		return nil
	case <-r.life.Done():
		return context.Cause(r.life)
	}
}

// followDirectory is also the own cluster's poll. The first directory since the start is always a new one, for the address may be new.
func (r *Router) followDirectory(own *cluster) {
	for renewed := (time.Time{}); r.life.Err() == nil; {
		v, known := r.view.Load(), []byte(nil)
		if v != nil {
			if own = v.own; time.Since(renewed) < renewAfter {
				known = v.directory.Digest
			}
		}
		fetched := r.nextFetch.Swap(new(make(chan struct{})))
		directory, err := r.fetch(own, known)
		switch code := connect.CodeOf(err); {
		case code == connect.CodeUnauthenticated && connect.IsWireError(err):
			_ = os.Remove(r.cachePath()) // Its passes are revoked in any case.
			r.end(fmt.Errorf("cluster %s refuses the token, which is revoked or not a router's; `heddle routers add` or `heddle routers renew` prints a router's configuration", own.name))
		case code == connect.CodeInvalidArgument && connect.IsWireError(err):
			r.end(fmt.Errorf("%s; check --advertise", peer.Describe(err)))
		case directory != nil:
			if err := r.adopt(directory); err != nil {
				r.config.Log.Error("the directory cannot be used", "why", err)
			} else {
				// Rounding drops the monotonic reading, which stands still while the machine sleeps.
				renewed = time.Now().Round(0)
				r.writeCache(directory)
			}
		}
		close(*fetched)
		sleep.For(r.life, fetchGap)
		pause(r.life, pollPace-fetchGap, r.nudge)
	}
}

func (r *Router) fetch(own *cluster, known []byte) (directory *routerv1.Directory, _ error) {
	key, err := auth.PublicKey(r.key)
	if err != nil {
		return nil, err
	}
	request := &routerv1.GetDirectoryRequest{Known: known, PublicKey: key, Address: r.address, Version: version.String()}
	err = r.poll(own, func(ctx context.Context) (*peerv1.SurveyResponse, error) {
		response, err := routerv1connect.NewDirectoryServiceClient(own.link.As(r.config.Identity.Token), peer.URL, peer.Options()).GetDirectory(ctx, request)
		directory = response.GetDirectory()
		return &peerv1.SurveyResponse{Level: response.GetLevel()}, err
	})
	return directory, err
}

// refetch has the directory fetched soon, and returns a channel that is closed once that has been tried.
func (r *Router) refetch() <-chan struct{} {
	fetched := *r.nextFetch.Load()
	sleep.Wake(r.nudge)
	return fetched
}

// ownCard keeps the configuration's addresses, which may be the only ones that work from here.
func (r *Router) ownCard(name string, managers []string) *heddlev1.Card {
	card := &heddlev1.Card{Cluster: name, Ca: r.config.Identity.CA}
	for _, address := range slices.Concat(r.config.Identity.Managers, managers) {
		if !slices.Contains(card.Managers, address) && len(card.Managers) < peer.MaxManagers {
			card.Managers = append(card.Managers, address)
		}
	}
	return card
}

// adopt puts a directory in force. A cluster whose card is the same keeps its connection and its calls.
func (r *Router) adopt(d *routerv1.Directory) error {
	key, err := x509.ParsePKCS8PrivateKey(r.key)
	if err != nil {
		return err
	}
	old := r.view.Load()
	if old == nil {
		old = &view{}
	}
	v := &view{
		directory: d, certificate: &tls.Certificate{Certificate: [][]byte{d.Certificate}, PrivateKey: key},
		clusters: map[string]*cluster{}, users: map[string]*user{},
	}
	for i, p := range slices.Concat([]*routerv1.Peer{{Card: r.ownCard(d.Cluster, d.Managers)}}, d.Peers) {
		c := old.clusters[p.Card.GetCluster()]
		if c == nil || !proto.Equal(c.card, p.Card) {
			if c, err = r.newCluster(p.Card); err != nil && i == 0 {
				return err
			} else if err != nil {
				r.config.Log.Error("a peer's card cannot be used; add it again", "peer", p.Card.GetCluster(), "why", err)
				continue
			}
			c.own = i == 0
		}
		if c.pass.Swap(&p.Pass) == nil && !c.own {
			r.running.Go(func() { r.followPeer(c) })
		}
		v.clusters[c.name] = c
	}
	v.own = v.clusters[d.Cluster]
	for _, name := range slices.Sorted(maps.Keys(v.clusters)) {
		v.sorted = append(v.sorted, v.clusters[name])
	}
	for _, listed := range d.Users {
		u := old.users[string(listed.TokenDigest)]
		if u == nil {
			u = &user{name: listed.Name}
			u.life, u.end = context.WithCancel(r.life)
		}
		v.users[string(listed.TokenDigest)] = u
	}
	if r.view.Swap(v) == nil {
		close(r.ready)
	}
	r.retire(old, v)
	return nil
}

// retire ends what one view has and the next has not.
func (r *Router) retire(old, next *view) {
	for name, c := range old.clusters {
		if next.clusters[name] != c {
			c.end()
			r.up.DeleteLabelValues(name)
		}
	}
	for digest, u := range old.users {
		if next.users[digest] == nil {
			u.end()
		}
	}
}

func (r *Router) cachePath() string {
	return filepath.Join(r.config.Dir, url.PathEscape(r.config.Identity.User+"@"+r.config.Identity.Cluster)+".cache")
}

// readCache returns nil unless there is one of this token's that still works.
func (r *Router) readCache() *routerv1.Cache {
	cache := &routerv1.Cache{}
	data, err := os.ReadFile(r.cachePath())
	if err != nil || proto.Unmarshal(data, cache) != nil || !bytes.Equal(cache.TokenDigest, auth.DigestOf(r.config.Identity.Token)) {
		return nil
	}
	certificate, err := x509.ParseCertificate(cache.Directory.GetCertificate())
	key, _ := auth.PublicKey(cache.Key)
	if err != nil || time.Now().After(certificate.NotAfter) || !bytes.Equal(key, certificate.RawSubjectPublicKeyInfo) {
		return nil
	}
	return cache
}

func (r *Router) writeCache(d *routerv1.Directory) {
	data, err := proto.Marshal(&routerv1.Cache{Directory: d, Key: r.key, TokenDigest: auth.DigestOf(r.config.Identity.Token)})
	if err = errors.Join(err, os.MkdirAll(r.config.Dir, 0o700)); err == nil {
		err = renameio.WriteFile(r.cachePath(), data, 0o600, renameio.WithTempDir(r.config.Dir), renameio.WithStaticPermissions(0o600))
	}
	if err != nil {
		r.config.Log.Warn("the cache cannot be written, so a restart will need the router's own cluster", "why", err)
	}
}

func pause(ctx context.Context, d time.Duration, early <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-early:
	case <-ctx.Done():
	}
}
