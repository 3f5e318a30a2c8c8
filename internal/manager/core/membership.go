package core

import (
	"bytes"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
)

const maxNodes = 100_000

// IssueJoinToken returns the time of issue for a new join token. It is after every
// revocation so far and before the next, even if the clock stands still or steps back.
func (c *Core) IssueJoinToken(now time.Time) time.Time {
	c.lastIssued = max(c.lastIssued, nanos(now), c.cluster.JoinNotBefore)
	return timeOf(c.lastIssued)
}

// RevokeJoinTokens revokes every join token that has been issued.
func (c *Core) RevokeJoinTokens(now time.Time) {
	c.step()
	c.cluster.JoinNotBefore = nanos(c.IssueJoinToken(now)) + 1
	c.touch(ref{kind: clusterRecord})
}

// Join gives a name to the holder of a key, whose join token the caller has found genuine and issued at that time.
func (c *Core) Join(now, issued time.Time, name string, publicKey []byte, proxy bool) error {
	if nanos(issued) < c.cluster.JoinNotBefore {
		return refuse(connect.CodeUnauthenticated, "the join token was revoked at %s, by the removal of a node or by --revoke-all; get a new one with `heddle nodes token`",
			timeOf(c.cluster.JoinNotBefore).UTC().Format(time.RFC3339))
	}
	if err := CheckName("node name", name); err != nil {
		return invalid(err)
	}
	n, taken := c.nodes.Get(name)
	switch {
	case taken && !proxy && bytes.Equal(n.PublicKey, publicKey), proxy && c.proxies[name] != nil && bytes.Equal(c.proxies[name], publicKey):
		return nil
	case taken || c.proxies[name] != nil:
		return refuse(connect.CodeAlreadyExists, "a node or proxy named %q has already joined; choose another --name or, if that one is gone for good, run `heddle nodes remove %s`", name, name)
	case c.nodes.Len()+len(c.proxies) >= maxNodes:
		return refuse(connect.CodeResourceExhausted, "the cluster has its limit of %d nodes; `heddle nodes remove` frees the place of one that is gone", maxNodes)
	}
	c.step()
	c.admitPeer(now, name, publicKey, proxy)
	return nil
}

// admitPeer is part of a step.
func (c *Core) admitPeer(now time.Time, name string, publicKey []byte, proxy bool) {
	if proxy {
		c.proxies[name] = publicKey
		c.touch(ref{kind: proxyRecord, name: name})
		return
	}
	n := c.addNode(&recordv1.Node{Name: name, PublicKey: publicKey})
	c.fallSilent(now, n, 0)
	c.nodeChanged(n)
}

// RemoveNode revokes a node, or a lone proxy, and frees its name. It also revokes the join tokens, since the node may have a copy of any.
func (c *Core) RemoveNode(now time.Time, caller *User, request *heddlev1.RemoveNodeRequest) error {
	if caller.Admin && c.proxies[request.Name] != nil {
		c.RevokeJoinTokens(now)
		c.barReadmission(c.proxies[request.Name])
		delete(c.proxies, request.Name)
		c.touch(ref{kind: proxyRecord, name: request.Name})
		return nil
	}
	n, err := c.adminNode(caller, request.Name, "remove a node")
	if err != nil {
		return err
	}
	if running := len(runningOn(n)) + len(n.unknown); running > 0 && n.session != 0 && !request.Force {
		return refuse(connect.CodeFailedPrecondition, "node %s is connected and has running tasks (%d); let them end with `heddle nodes drain %s --wait`, or kill them with --force",
			n.Name, running, n.Name)
	}
	// The agent gets no more orders, and hears why only with the last step, which makes it true.
	session := n.session
	n.session = 0
	c.lose(now, n, "the node was removed")
	c.RevokeJoinTokens(now)
	c.step()
	c.setLoad(n, nil)
	c.barReadmission(n.PublicKey)
	c.nodes.Delete(n.Name)
	c.nodeChanged(n)
	n.session = session
	c.endSession(n, errRemoved(n.Name))
	if n.place != nil {
		c.sched.RemoveNode(n.place)
		c.masters.gateChanged = true
	}
	return nil
}

func errRemoved(name string) error {
	return refuse(connect.CodeUnauthenticated, "the node %q was removed from the cluster", name)
}
