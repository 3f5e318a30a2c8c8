package core

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/coord"
	"github.com/heddle-scheduler/heddle/internal/job"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
)

// heldByRestore stands where a hold has its user's name, which it cannot be. If someone holds the job too, alsoHeldBy and their name follow.
const heldByRestore, alsoHeldBy = "the restore", " and "

const endedUnseen = "it ended after the backup was made, and how is not known"

// A restore moves each number past all that the cluster could have used since the backup: a margin, and a rate for
// each second. So two restores of one backup do not meet either. Jobs' ids move least, since people type them.
const (
	jobMargin, jobRate       = 1_000_000, 10_000
	numberMargin, numberRate = 1_000_000_000, 1_000_000
	// These are of 32 bits, and count things that come seldom.
	sessionMargin, guestMargin, blockMargin = 100_000, 1_000_000, 100
	maxRestores                             = 100
)

// Restored is what a restore did.
type Restored struct {
	Cluster string
	Held    int
	NextJob uint64
}

// Restore starts a new incarnation in a core that was loaded from a backup. No manager
// may serve the state until all of its batches are committed.
func (c *Core) Restore(now, backedUp time.Time, incarnation string) (Restored, error) {
	if len(c.cluster.Restores) >= maxRestores {
		return Restored{}, fmt.Errorf("the cluster has been restored %d times, which is the limit", maxRestores)
	}
	age := int64(max(now.Sub(backedUp), 0) / time.Second)
	ahead := numberMargin + numberRate*age
	r := &recordv1.Restore{
		Incarnation: c.cluster.Incarnation, BackedUp: nanos(backedUp), Restored: nanos(now),
		LastJob: c.lastJob, SkippedTo: c.lastJob + uint64(jobMargin+jobRate*age), CounterFloor: c.counterFloor(),
	}
	for _, e := range c.active.Values() {
		if e.shared != nil {
			r.CounterFloor = max(r.CounterFloor, int64(e.shared.Counter()))
		}
		c.holdForRestore(now, e, backedUp, ahead)
	}
	for _, n := range c.nodes.Values() {
		// It may have been lifted since, and would stop tasks that have come after it.
		if n.Drain.GetDeadline() != 0 {
			c.step()
			n.Drain.Deadline = 0
			c.nodeChanged(n)
		}
	}
	c.RevokeJoinTokens(now)
	c.step()
	// A router that was added after the backup has passes, and no record by which to remove it.
	c.revokeRouterPasses(now)
	r.CounterFloor += ahead
	c.cluster.Incarnation, c.cluster.Restores = incarnation, append(c.cluster.Restores, r)
	c.lastJob, c.shims.lastSession = r.SkippedTo, c.shims.lastSession+ahead
	c.touch(ref{kind: clusterRecord})
	c.touch(ref{kind: countersRecord})
	return Restored{Cluster: c.cluster.Name, Held: c.active.Len(), NextJob: c.lastJob + 1}, nil
}

func (c *Core) holdForRestore(now time.Time, e *entry, backedUp time.Time, ahead int64) {
	c.step()
	e.HeldBy, e.Era, e.doubted = restoredAnd(e.holder()), c.era()+1, map[*job.Attempt]bool{}
	e.Note(now, "restored", "from a backup of %s, and held; what it did after that is not known", backedUp.UTC().Format(time.RFC3339))
	e.lastAllocation, e.lastGuest = e.lastAllocation+ahead, e.lastGuest+guestMargin
	if m := e.master; m != nil {
		m.LastEvent, m.RankBlocks = m.LastEvent+ahead, min(m.RankBlocks+blockMargin, maxRankBlocks)
		m.SessionFloor = max(m.SessionFloor, m.Session, m.Follower) + sessionMargin
	}
	c.changed(now, e)
}

func (e *entry) restored() bool { return strings.HasPrefix(e.HeldBy, heldByRestore) && !e.Ended() }

// holder returns the user or admin who holds a job, with or without a restore, or "".
func (e *entry) holder() string {
	return strings.TrimPrefix(strings.TrimPrefix(e.HeldBy, heldByRestore), alsoHeldBy)
}

func restoredAnd(holder string) string {
	if holder == "" {
		return heldByRestore
	}
	return heldByRestore + alsoHeldBy + holder
}

// ReleaseRestored ends a restore's hold, and leaves that of a user or an admin.
func (c *Core) ReleaseRestored(now time.Time, caller *User, id string) (*heddlev1.Job, error) {
	e, err := c.managedJob(caller, id, "release it")
	if err != nil {
		return nil, err
	} else if !e.restored() {
		return c.jobView(caller, e), nil
	}
	return c.releaseTo(now, caller, e, e.holder())
}

func (c *Core) era() int { return len(c.cluster.Restores) }

func (c *Core) incarnationOf(era int) string {
	if era < c.era() {
		return c.cluster.Restores[era].Incarnation
	}
	return c.cluster.Incarnation
}

func (c *Core) counterFloor() int64 {
	if c.era() == 0 {
		return 0
	}
	return c.cluster.Restores[c.era()-1].CounterFloor
}

// newShared returns what a job's tasks share, with fences above any that a lost incarnation gave out.
func (c *Core) newShared(items []coord.Item) *shared {
	s := &shared{State: coord.Restore(items)}
	s.CountFrom(coord.Counter(c.counterFloor()))
	return s
}

// skipped returns the refusal of an id that a restore has passed over, or nil.
func (c *Core) skipped(id uint64) error {
	for _, r := range c.cluster.GetRestores() {
		if id > r.LastJob && id <= r.SkippedTo {
			return refuse(connect.CodeNotFound, "job %d is not in the backup of %s, from which the cluster was restored; if it was submitted after that, its record is lost",
				id, timeOf(r.BackedUp).UTC().Format(time.RFC3339))
		}
	}
	return nil
}

// Readmit lets a node or a lone proxy back in whose genuine certificate was issued after a backup and before its restore.
// Each key gets that once, so that a removal holds.
func (c *Core) Readmit(now time.Time, p Peer) {
	n, isNode := c.nodes.Get(p.Name)
	if c.era() == 0 || isNode && bytes.Equal(n.PublicKey, p.PublicKey) || bytes.Equal(c.proxies[p.Name], p.PublicKey) {
		return
	}
	key := readmissionKey(p.PublicKey)
	// A certificate says its time in whole seconds.
	i := slices.IndexFunc(c.cluster.Restores, func(r *recordv1.Restore) bool {
		return !p.Issued.Before(timeOf(r.BackedUp).Truncate(time.Second)) && !p.Issued.After(timeOf(r.Restored))
	})
	if i < 0 || c.wasReadmitted(key) || isNode && (p.Proxy || n.heard) || !p.Proxy && c.proxies[p.Name] != nil {
		return
	}
	c.step()
	c.cluster.Restores[i].Readmitted = append(c.cluster.Restores[i].Readmitted, key)
	c.touch(ref{kind: clusterRecord})
	if old := c.proxies[p.Name]; old != nil {
		c.barReadmission(old)
	}
	if isNode {
		c.barReadmission(n.PublicKey)
		n.PublicKey = p.PublicKey
		c.nodeChanged(n)
	} else {
		c.admitPeer(now, p.Name, p.PublicKey, p.Proxy)
	}
}

// readmissionKey is what the cluster's record keeps of a public key.
func readmissionKey(publicKey []byte) uint64 {
	sum := sha256.Sum256(publicKey)
	return binary.BigEndian.Uint64(sum[:])
}

func (c *Core) wasReadmitted(key uint64) bool {
	return slices.ContainsFunc(c.cluster.Restores, func(r *recordv1.Restore) bool { return slices.Contains(r.Readmitted, key) })
}

// barReadmission is part of the step that removes a key, whose certificate may have been renewed after the backup.
func (c *Core) barReadmission(publicKey []byte) {
	if key := readmissionKey(publicKey); c.era() > 0 && !c.wasReadmitted(key) {
		r := c.cluster.Restores[c.era()-1]
		r.Readmitted = append(r.Readmitted, key)
		c.touch(ref{kind: clusterRecord})
	}
}

// doubt notes an attempt from before a restore of which its node has no record. It may have run to its
// end since the backup, so it is never launched again, and it counts as running until an admin has looked.
func (c *Core) doubt(now time.Time, r running) {
	if r.job.restored() && r.job.StopCause(r.attempt) == "" {
		r.job.doubted[r.attempt] = true
		c.announce(Topic{Job: r.job.name})
		return
	}
	c.endDoubted(now, r.job, r.attempt)
}

func (c *Core) endDoubted(now time.Time, e *entry, a *job.Attempt) {
	if !a.Ended() {
		c.end(now, e, a, job.Exit{Cause: job.NodeLost, Code: job.NoCode, Message: endedUnseen, Time: now})
	}
}

func (c *Core) settleSoon(e *entry) {
	if len(e.doubted) > 0 && (len(c.settled) == 0 || c.settled[len(c.settled)-1] != e) {
		c.settled = append(c.settled, e)
	}
}

// settleDoubts ends the doubted attempts of jobs that were released, or are being stopped.
func (c *Core) settleDoubts(now time.Time) {
	for len(c.settled) > 0 {
		e := c.settled[0]
		c.settled = c.settled[1:]
		for _, a := range e.Live() {
			if e.doubted[a] && (!e.restored() || e.StopCause(a) != "") {
				c.endDoubted(now, e, a)
			}
		}
	}
}

func (c *Core) restoredReason(e *entry) string {
	text := "a restore has put it on hold, since it may have got further than the backup knows"
	if holder := e.holder(); holder != "" {
		text += "; " + holder + " holds it too"
	}
	if n := len(e.doubted); n > 0 {
		text += fmt.Sprintf("; %d of its tasks have ended since, in a way that is not known", n)
	}
	if n := c.unknown[e.name]; n > 0 {
		text += fmt.Sprintf("; %d that began after the backup still run", n)
	}
	return text + fmt.Sprintf("; an admin lets it go on with `heddle release %s`, or ends it with `heddle cancel %[1]s`", e.name)
}

// errAbsent answers a token for an attempt that is not running. One that a restore has lost track of must not be told to exit.
func (c *Core) errAbsent(key *agentv1.AttemptKey, a *job.Attempt) error {
	if a == nil && key.GetIncarnation() != c.cluster.Incarnation && c.era() > 0 {
		return refuse(connect.CodeUnavailable, "the cluster was restored from a backup that does not have this task; it runs on, but can make no calls")
	}
	return errAttemptOver(key)
}
