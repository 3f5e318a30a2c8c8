package core

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	"github.com/heddle-scheduler/heddle/internal/launch"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
)

const (
	// rankBlock is how many ranks a proxy is given at a time.
	rankBlock     = 100_000
	maxRankBlocks = (job.MaxRank - job.FirstPlacedRank) / rankBlock
	namePage      = 20_000
)

// applicant returns the job of the master in control for which a proxy calls.
func (c *Core) applicant(now time.Time, p Peer, a *proxyv1.Applicant) (*entry, error) {
	if _, err := c.vouched(p, a.GetNode(), a.GetKey()); err != nil {
		return nil, err
	}
	return c.directedBy(now, Holder{Key: a.Key}, a.Session)
}

// IssueGrant returns what lets a proxy place a job's revocable tasks, for the caller to sign.
func (c *Core) IssueGrant(now time.Time, p Peer, request *proxyv1.IssueGrantRequest) (*proxyv1.Grant, error) {
	e, err := c.applicant(now, p, request.Applicant)
	if err != nil {
		return nil, err
	}
	m := e.master
	switch {
	case e.HeldBy != "" || e.Standby() != nil:
		return nil, refuse(connect.CodeFailedPrecondition, "job %s is on hold or in a handoff, so only the manager places its tasks", e.name)
	case m.RankBlocks >= maxRankBlocks || len(m.tasks) >= job.MaxArrayTasks || c.recordsFull():
		return nil, refuse(connect.CodeFailedPrecondition, "job %s has used up the ranks for proxies, or the records are at their limit, so only the manager places its tasks", e.name)
	case m.RankBlocks == 0 || request.FirstRank != firstRankOf(m.RankBlocks-1):
		c.step()
		m.RankBlocks++
		c.touch(ref{kind: jobRecord, job: e})
	}
	master, block := e.Latest(0), m.RankBlocks-1
	rev := e.revision(master.Revision)
	template := launch.Copy(rev.launchFor(e, 0))
	template.Command, template.Env, template.Revocable = nil, launch.WithVariables(rev.Env, template.Env), true
	template.ArtifactsFor, template.LaunchTimeout = e.artifactsFor(master), jobspec.LaunchTimeout(rev.Spec)
	grant := &proxyv1.Grant{
		Incarnation: c.cluster.Incarnation, Job: e.name, User: e.user, Proxy: p.Name, ProxyKey: p.PublicKey, ExpiresAt: stamp(now.Add(c.config.GrantLife)),
		NodeLimit: int32(c.config.GrantLimit), Session: m.Session, FirstRank: firstRankOf(block), EndRank: firstRankOf(block + 1), Template: template,
		Queue: e.usage.queue, Weight: 1, IdleTimeout: e.plan().Spec.IdleTimeout, NodeTimeout: durationpb.New(c.config.NodeTimeout),
		Proof: c.proofOf(e, block), Revision: int32(rev.number), Traceparent: e.span.String(), AllRevocable: e.plan().Spec.Revocable && !e.plan().Spec.Promote,
	}
	if q := c.queues.Queue(grant.Queue); q != nil {
		grant.Weight, grant.DefaultMem = q.Weight(), q.DefaultMem
	}
	return grant, nil
}

func firstRankOf(block int32) int32 { return job.FirstPlacedRank + block*rankBlock }

// proofOf returns what only those who have seen a grant can know, so that no other node can claim to run the job's tasks.
func (c *Core) proofOf(e *entry, block int32) []byte {
	mac := hmac.New(sha256.New, c.cluster.TokenKey)
	mac.Write(fmt.Append(nil, "ranks ", c.cluster.Incarnation, " ", e.name, " ", block))
	return mac.Sum(nil)[:16]
}

// blockOf returns the block that a rank is in, if the job's proxies were given it.
func (e *entry) blockOf(rank int32) (block int32, given bool) {
	block = (rank - job.FirstPlacedRank) / rankBlock
	return block, rank >= job.FirstPlacedRank && block < e.master.status().GetRankBlocks()
}

// ListNames returns a page of the names of a job's tasks, and whether there are more.
func (c *Core) ListNames(now time.Time, p Peer, request *proxyv1.ListNamesRequest) (names []string, more bool, _ error) {
	e, err := c.applicant(now, p, request.Applicant)
	if err != nil {
		return nil, false, err
	}
	rest := e.master.tasks[min(max(int(request.From), 0), len(e.master.tasks)):]
	for _, task := range rest[:min(len(rest), namePage)] {
		names = append(names, task.Name)
	}
	return names, len(rest) > namePage, nil
}

// ShowAsks stores the asks that a proxy places, and notes how they fare.
func (c *Core) ShowAsks(now time.Time, p Peer, request *proxyv1.ShowAsksRequest) error {
	e, err := c.applicant(now, p, request.Applicant)
	if err != nil {
		return err
	}
	if len(request.Asks) > 0 {
		if err := c.setAsks(now, e, &heddlev1.SetAsksRequest{Asks: request.Asks}, true); err != nil {
			return err
		}
	}
	for _, holding := range request.Holdings {
		if a := e.master.ask(holding.Ask); a != nil && a.local {
			a.shown = holding
		}
	}
	c.syncMaster(now, e)
	return nil
}

// WatchSession returns what a proxy must know at once of a session that lasts. The job's topic tells of a change.
func (c *Core) WatchSession(now time.Time, p Peer, request *proxyv1.WatchSessionRequest) (*proxyv1.WatchSessionResponse, error) {
	e, err := c.applicant(now, p, request.Applicant)
	if err != nil {
		return nil, err
	}
	return &proxyv1.WatchSessionResponse{Held: e.HeldBy != ""}, nil
}

// CheckPeer refuses a node or a lone proxy that has not joined, or was removed.
func (c *Core) CheckPeer(p Peer) error {
	known := c.proxies[p.Name]
	if own, ok := c.nodes.Get(p.Name); ok && !p.Proxy {
		known = own.PublicKey
	}
	if known == nil || !bytes.Equal(known, p.PublicKey) {
		return refuse(connect.CodeUnauthenticated, "this call needs the certificate of a node or proxy that has joined and was not removed")
	}
	return nil
}

// Candidates returns the nodes on which proxies may place work, in the order of their names. A node that
// has yet to come back after a load is among them, since its proxies have gone on using it.
func (c *Core) Candidates() (all []*proxyv1.Candidate) {
	c.nodes.Scan(func(_ string, n *node) bool {
		if info := n.Info; info.GetPlacementAddress() != "" && n.Drain == nil && !n.Lost && (n.session != 0 || !n.heard) {
			all = append(all, &proxyv1.Candidate{
				Name: n.Name, Address: info.Address, PlacementAddress: info.PlacementAddress, Account: info.Account, Labels: jobspec.WithImages(info.Labels, info.RunsImages),
				Capacity: info.Capacity, PublicKey: n.PublicKey, Room: resourcesOf(n.place.RevocableRoom()), Queued: n.load.GetQueued(),
			})
		}
		return true
	})
	return all
}
