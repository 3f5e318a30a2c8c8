package core

import (
	"bytes"
	"encoding/pem"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/tidwall/btree"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/auth"
	peerv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/suggest"
)

const (
	maxPeers       = 64
	maxMappedUsers = 2000
)

// federation is the other clusters that this one trusts.
type federation struct {
	peers btree.Map[string, *peerCluster]
	// level is this cluster's own, as of levelAt.
	level   *peerv1.Level
	levelAt time.Time
}

// peerCluster is one of them. Only its record is stored.
type peerCluster struct {
	*recordv1.Peer
	fingerprint string
	// heard is its latest answer. silence says why the calls since silentSince have failed.
	heard       *peerv1.SyncResponse
	silence     string
	silentSince time.Time
	// visitors are its unfinished stand-ins here, and abroad the jobs that have one there.
	visitors, abroad btree.Map[uint64, *entry]
}

// CardsTopic tells of a change to Cards.
func CardsTopic() Topic { return Topic{Item: "cards"} }

func (c *Core) addPeer(r *recordv1.Peer) *peerCluster {
	p := &peerCluster{Peer: r, fingerprint: auth.Fingerprint(r.CaCertificate)}
	c.federation.peers.Set(r.Name, p)
	return p
}

func (c *Core) peerNamed(name string) *peerCluster {
	p, _ := c.federation.peers.Get(name)
	return p
}

func (c *Core) touchPeer(p *peerCluster) { c.touch(ref{kind: peerRecord, name: p.Name}) }

// AddPeer trusts the cluster of a card, whose authority is given in DER.
func (c *Core) AddPeer(caller *User, card *heddlev1.Card, ca []byte) (*heddlev1.Peer, error) {
	if err := RequireAdmin(caller, "add a peer"); err != nil {
		return nil, err
	}
	if err := CheckName("cluster's name", card.Cluster); err != nil {
		return nil, invalid(err)
	}
	p := c.peerNamed(card.Cluster)
	switch {
	case bytes.Equal(ca, c.cluster.CaCertificate):
		return nil, refuse(connect.CodeInvalidArgument, "that is this cluster's own card; add the other cluster's here, and this one there")
	case card.Cluster == c.cluster.Name:
		return nil, refuse(connect.CodeAlreadyExists, "this cluster is named %s too, and peers need different names", card.Cluster)
	case p != nil && !bytes.Equal(ca, p.CaCertificate):
		return nil, refuse(connect.CodeAlreadyExists, "the peer %s has another certificate authority than this card; if that cluster was made anew, first run `heddle peers remove %[1]s`", p.Name)
	case p == nil && c.federation.peers.Len() >= maxPeers:
		return nil, refuse(connect.CodeResourceExhausted, "the cluster has its limit of %d peers; `heddle peers remove` frees a place", maxPeers)
	case p == nil:
		p = c.addPeer(&recordv1.Peer{Name: card.Cluster, CaCertificate: ca})
	}
	c.step()
	p.Managers = card.Managers
	c.touchPeer(p)
	c.announce(CardsTopic())
	c.respread()
	return c.peerView(p), nil
}

func (c *Core) adminPeer(caller *User, name, deed string) (*peerCluster, error) {
	if err := RequireAdmin(caller, deed); err != nil {
		return nil, err
	}
	if p := c.peerNamed(name); p != nil {
		return p, nil
	}
	return nil, connect.NewError(connect.CodeNotFound, suggest.Unknown("peer", clip(name, 80), c.federation.peers.Keys()))
}

// RemovePeer ends the trust in a cluster. Its record goes last, so that a crash leaves no work that belongs to nobody.
func (c *Core) RemovePeer(now time.Time, caller *User, name string) error {
	p, err := c.adminPeer(caller, name, "remove a peer")
	if err != nil {
		return err
	}
	c.partFrom(now, p, "cluster "+name+" is no longer a peer")
	c.step()
	c.federation.peers.Delete(name)
	c.touchPeer(p)
	c.announce(CardsTopic())
	c.respread()
	return nil
}

// partFrom ends the stand-ins that this cluster and a peer have at each other.
func (c *Core) partFrom(now time.Time, p *peerCluster, why string) {
	for _, e := range p.visitors.Values() {
		c.dismiss(now, e, why)
	}
	c.loseAllAt(now, p, why)
}

// MapUser says as whom one of a peer's users works here.
func (c *Core) MapUser(now time.Time, caller *User, request *heddlev1.MapUserRequest) (*heddlev1.Peer, error) {
	p, err := c.adminPeer(caller, request.Peer, "map a user")
	if err != nil {
		return nil, err
	}
	if err := CheckName("user name", request.TheirUser); err != nil {
		return nil, invalid(err)
	}
	if request.User != "" {
		if _, err := c.findUser(request.User); err != nil {
			return nil, err
		} else if p.Users[request.TheirUser] == "" && len(p.Users) >= maxMappedUsers {
			return nil, refuse(connect.CodeResourceExhausted, "the peer %s has its limit of %d mapped users", p.Name, maxMappedUsers)
		}
	} else if p.Users[request.TheirUser] == "" {
		// A slip in the name must not look as if the user had been shut out.
		return nil, connect.NewError(connect.CodeNotFound, suggest.Unknown("mapped user", request.TheirUser, slices.Sorted(maps.Keys(p.Users))))
	}
	for _, e := range p.visitors.Values() {
		if e.origin.User == request.TheirUser && e.user != request.User {
			c.dismiss(now, e, "its user is no longer mapped to "+e.user)
		}
	}
	c.step()
	if p.Users == nil {
		p.Users = map[string]string{}
	}
	if p.Users[request.TheirUser] = request.User; request.User == "" {
		delete(p.Users, request.TheirUser)
	}
	c.touchPeer(p)
	return c.peerView(p), nil
}

// ListPeers returns all peers.
func (c *Core) ListPeers() []*heddlev1.Peer { return each(c.federation.peers.Values(), c.peerView) }

func (c *Core) peerView(p *peerCluster) *heddlev1.Peer {
	return &heddlev1.Peer{
		Name: p.Name, State: c.peerState(p), Reason: p.silence, Managers: p.Managers, Users: maps.Clone(p.Users), Admits: p.heard.GetUsers(),
		Capacity: p.heard.GetLevel().GetCapacity(), Allocated: p.heard.GetLevel().GetAllocated(),
		StandInsHere: int32(p.visitors.Len()), StandInsThere: int32(p.abroad.Len()),
	}
}

func (c *Core) peerState(p *peerCluster) string {
	switch {
	case c.isLost(p):
		return "lost"
	case p.silence != "":
		return "unreachable"
	case p.heard == nil:
		return "connecting"
	}
	return "ready"
}

func (c *Core) isLost(p *peerCluster) bool {
	return p.silence != "" && c.now.Sub(p.silentSince) >= c.config.NodeTimeout
}

// admits reports whether the peer answers, and would take a user's work.
func (p *peerCluster) admits(user string) bool {
	_, mapped := slices.BinarySearch(p.heard.GetUsers(), user)
	return mapped && p.silence == ""
}

// Cards returns the peers'.
func (c *Core) Cards() []*heddlev1.Card {
	return each(c.federation.peers.Values(), (*peerCluster).card)
}

func (p *peerCluster) card() *heddlev1.Card {
	return &heddlev1.Card{Cluster: p.Name, Managers: p.Managers, Ca: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.CaCertificate}))}
}

// RefusePass returns the answer to a pass that does not count.
func RefusePass(why error) error {
	refusal := connect.NewError(connect.CodeUnauthenticated, why)
	if _, stranger := errors.AsType[*auth.StrangerError](why); stranger {
		refusal.Meta().Set(peerv1.StrangerHeader, "true")
	}
	return refusal
}

// issuer returns the peer that signed a genuine pass, if that has the role and still counts.
func (c *Core) issuer(pass *auth.Pass, role auth.Role) (*peerCluster, error) {
	switch p := c.peerNamed(pass.Cluster); {
	case p == nil || p.fingerprint != pass.Authority:
		return nil, RefusePass(&auth.StrangerError{Cluster: pass.Cluster})
	case pass.Role != role:
		return nil, refuse(connect.CodePermissionDenied, "this call is not for the pass of a peer's %.40s", pass.Role)
	case role == auth.RoleRouter && pass.Issued < p.RoutersNotBefore:
		return nil, refuse(connect.CodeUnauthenticated, "cluster %s has revoked the router's pass", p.Name)
	default:
		return p, nil
	}
}

// Visitor returns the user as whom a peer's router may act for one of its own.
func (c *Core) Visitor(pass *auth.Pass, theirs string) (*User, error) {
	p, err := c.issuer(pass, auth.RoleRouter)
	if err != nil {
		return nil, err
	}
	return c.mapped(p, theirs)
}

// mapped never has an admin's rights, so trusting a peer does not hand it the cluster.
func (c *Core) mapped(p *peerCluster, theirs string) (*User, error) {
	u, ok := c.users.Get(p.Users[theirs])
	switch {
	case !ok:
		return nil, refuse(connect.CodePermissionDenied, "user %.80s of cluster %s may not work in %s; its admin can allow that with `heddle peers map %[2]s %.80[1]s USER`", theirs, p.Name, c.cluster.Name)
	case len(u.TokenDigest) == 0:
		return nil, refuse(connect.CodePermissionDenied, "user %s of cluster %s is mapped to %s, who is revoked", theirs, p.Name, u.Name)
	}
	return &User{Name: u.Name, Account: u.Account, TokenDigest: u.TokenDigest, Created: u.Created}, nil
}

// local returns a name without this cluster's own in front, as a router shows it.
func (c *Core) local(name string) string {
	if cluster, rest, ok := strings.Cut(name, "/"); ok && cluster == c.cluster.GetName() {
		return rest
	}
	return name
}

func qualified(cluster, name string) string { return cluster + "/" + name }
