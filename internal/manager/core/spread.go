package core

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	peerv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
)

const (
	// One plan has at most this many orders for a stand-in, and stops adding them past this size.
	maxOrders     = 256
	maxOrderBytes = 256 << 10
)

// spread is the part of a master's job that is at other clusters. Its proxy decides where each ask
// goes and talks to the stand-ins. The manager records what they hold, and makes the master's events of that.
type spread struct {
	standIns map[string]*standIn
	// directed is the session whose proxy has asked for a plan. Until one has, home takes all that it can.
	directed int32
	// version is the plan's. It and the orders' serials go on from the clock, since neither is stored.
	version int64
}

func (e *entry) planTopic() Topic { return Topic{Job: e.name, Item: "plan"} }

// replan tells the job's proxy that its plan has changed, and returns a number that no change has had.
func (c *Core) replan(e *entry) int64 {
	s := &e.master.spread
	s.version = max(s.version+1, nanos(c.now))
	c.announce(e.planTopic())
	return s.version
}

// policy returns which of a master's asks may leave home. A stand-in's never do.
func (c *Core) policy(e *entry) string {
	if e.External || c.federation.peers.Len() == 0 {
		return queuefile.FederateHome
	}
	return c.queues.Queue(e.plan().Spec.Queue).Federate()
}

// spreads reports whether the job's proxy decides where an ask goes.
func (c *Core) spreads(e *entry, ask *heddlev1.Ask) bool {
	m := e.master
	return m.spread.directed == m.Session && m.Session != 0 && c.mayLeave(e, ask)
}

// hasElsewhere reports whether an ask may go to a peer that is not known to refuse the job's user.
func (c *Core) hasElsewhere(e *entry, ask *heddlev1.Ask) bool {
	return c.mayLeave(e, ask) && slices.ContainsFunc(c.federation.peers.Values(), func(p *peerCluster) bool {
		return p.heard == nil || slices.Contains(p.heard.Users, e.user)
	})
}

func (c *Core) mayLeave(e *entry, ask *heddlev1.Ask) bool {
	policy := c.policy(e)
	return policy == queuefile.FederateSplit || policy == queuefile.FederateLabels && len(ask.Require) > 0
}

// respread follows a change to the peers or the queues.
func (c *Core) respread() {
	for _, e := range c.masters.jobs.Values() {
		if e.master.spread.directed != 0 {
			c.syncMaster(c.now, e)
			c.replan(e)
		}
	}
}

// alias returns an ask's name at peers. A stand-in may still hold allocations of an earlier ask that had the same name.
func (a *masterAsk) alias() string {
	if a.knownAs == "" {
		shape := shapeOf(a.Ask)
		shape.Name = a.Name
		content, _ := proto.MarshalOptions{Deterministic: true}.Marshal(shape) // It came in through protobuf.
		sum := sha256.Sum256(content)
		a.knownAs = clip(a.Name, 64) + "-" + hex.EncodeToString(sum[:6])
	}
	return a.knownAs
}

func (m *master) askKnownAs(alias string) *masterAsk {
	if i := slices.IndexFunc(m.asks, func(a *masterAsk) bool { return a.alias() == alias }); i >= 0 {
		return m.asks[i]
	}
	return nil
}

// Plan returns what a master's proxy needs to spread its asks.
func (c *Core) Plan(now time.Time, p Peer, request *proxyv1.GetPlanRequest) (*proxyv1.GetPlanResponse, Wait, error) {
	e, err := c.applicant(now, p, request.Applicant)
	if err != nil {
		return nil, Wait{}, err
	}
	m := e.master
	if m.spread.directed != m.Session {
		m.spread.directed = m.Session
		c.syncMaster(now, e)
		c.replan(e)
	}
	for _, s := range m.standIns() {
		if int(s.Era) != c.era() {
			c.giveUpStandIn(now, s, "the cluster was restored from a backup, and its stand-in in "+s.Cluster+" has gone on since")
		}
	}
	plan := &proxyv1.GetPlanResponse{
		Version: m.spread.version, HomeFirst: c.policy(e) == queuefile.FederateLabels, LastEpoch: m.LastEpoch, Timeout: durationpb.New(c.config.NodeTimeout),
	}
	for _, a := range m.asks {
		if c.spreads(e, a.Ask) && !a.local {
			plan.Asks = append(plan.Asks, c.spreadAsk(e, a))
		}
	}
	if len(plan.Asks)+len(m.StandIns) > 0 {
		plan.Clusters = c.spreadClusters(e)
	}
	if plan.Version != request.KnownVersion {
		return plan, Wait{}, nil
	}
	return plan, Wait{Topic: e.planTopic()}, nil
}

func (c *Core) spreadAsk(e *entry, a *masterAsk) *proxyv1.SpreadAsk {
	view := &proxyv1.SpreadAsk{Ask: a.Ask, Alias: a.alias(), Held: map[string]int32{"": int32(a.held)}, Share: a.share}
	maps.Copy(view.Held, a.remote)
	if view.Missing = int32(e.master.missing(a)); e.HeldBy != "" {
		view.Missing = 0
	}
	if view.Missing > 0 {
		_, view.Impossible = c.impossibleBeside(e, a.Ask, *a.wish.AskSpec)
	}
	return view
}

func (c *Core) spreadClusters(e *entry) []*proxyv1.SpreadCluster {
	all := []*proxyv1.SpreadCluster{{Level: c.Level(), Usable: true}}
	for _, p := range c.federation.peers.Values() {
		cluster := &proxyv1.SpreadCluster{Name: p.Name, Level: p.heard.GetLevel(), Usable: p.admits(e.user)}
		if s := e.master.standIn(p.Name); s != nil {
			cluster.Epoch, cluster.Orders = s.Epoch, s.orders()
		}
		all = append(all, cluster)
	}
	return all
}

// SetShares takes a proxy's word on how much of each ask is for this cluster.
func (c *Core) SetShares(now time.Time, p Peer, request *proxyv1.SetSharesRequest) error {
	e, err := c.applicant(now, p, request.Applicant)
	if err != nil {
		return err
	}
	for _, a := range e.master.asks {
		if share := request.Shares[a.alias()]; share != nil {
			a.share = share
		}
	}
	c.syncMaster(now, e)
	return nil
}

// Introduce returns what lets a proxy drive a job's stand-in at a peer, and the pass for the caller to sign.
func (c *Core) Introduce(now time.Time, from Peer, request *proxyv1.IntroduceRequest) (*proxyv1.IntroduceResponse, auth.Pass, error) {
	e, err := c.applicant(now, from, request.Applicant)
	if err != nil {
		return nil, auth.Pass{}, err
	}
	m, p := e.master, c.peerNamed(request.Cluster)
	s := m.standIn(request.Cluster)
	if request.Epoch != 0 && (s == nil || s.Epoch != request.Epoch) || s == nil && (p == nil || c.policy(e) == queuefile.FederateHome) {
		return nil, auth.Pass{}, errNoStandIn(e, request.Cluster)
	}
	master := e.revision(e.Latest(0).Revision)
	if s == nil {
		c.step()
		m.LastEpoch = max(m.LastEpoch+1, nanos(now))
		m.StandIns = append(m.StandIns, &recordv1.StandIn{Cluster: p.Name, Epoch: m.LastEpoch, Version: int32(master.version), Era: int32(c.era())})
		s = c.addStandIn(e, m.StandIns[len(m.StandIns)-1])
		c.changed(now, e)
	}
	response := &proxyv1.IntroduceResponse{Card: p.card(), Epoch: s.Epoch, Relayed: s.Relayed}
	if s.Job != "" {
		response.StandIn = &peerv1.StandIn{Job: s.Job, Incarnation: s.Incarnation}
	} else {
		response.Open = &peerv1.OpenStandInRequest{Spec: c.standInSpec(e, cmp.Or(e.revisionOf(int(s.Version)), master)), Traceparent: e.span.String()}
	}
	return response, auth.Pass{Cluster: c.cluster.Name, Role: auth.RoleJob, Issued: nanos(now), User: e.user, Job: e.name, Epoch: s.Epoch}, nil
}

func errNoStandIn(e *entry, cluster string) error {
	return refuse(connect.CodeNotFound, "job %s has given up that stand-in in cluster %.80s, or may have none there", e.name, cluster)
}

// standInSpec returns what a job's tasks take from it, wherever they run.
func (c *Core) standInSpec(e *entry, rev *revision) *heddlev1.JobSpec {
	spec, env := rev.Spec, variablesOf(rev)
	env[heddlev1.HomeJobVariable] = qualified(c.cluster.Name, e.name)
	return &heddlev1.JobSpec{
		Name: spec.Name, Kind: spec.Kind, External: true, Queue: spec.Queue, Priority: spec.Priority, Time: spec.Time, Env: env, Chdir: spec.Chdir, Output: spec.Output,
		ErrorOutput: spec.ErrorOutput, OpenMode: spec.OpenMode,
		Grace: spec.Grace, Notice: spec.Notice, IdleTimeout: spec.IdleTimeout, Artifacts: spec.Artifacts, LaunchTimeout: spec.LaunchTimeout,
		Preemptible: spec.Preemptible, Revocable: spec.Revocable, Promote: spec.Promote, Image: jobspec.Overriding(spec.Image, spec.Groups[0].Env),
	}
}

// variablesOf returns the environment that a master's tasks start from.
func variablesOf(rev *revision) map[string]string {
	env := map[string]string{}
	for _, variable := range slices.Concat(rev.Env, jobspec.Variables(rev.Spec.Groups[0].Env)) {
		key, value, _ := strings.Cut(variable, "=")
		env[key] = value
	}
	return env
}

// elsewhere returns what the job's proxy has said of the asks that it spreads, or "".
func (c *Core) elsewhere(e *entry) string {
	if e.master == nil {
		return ""
	}
	for _, a := range e.master.asks {
		if text := a.share.GetElsewhere(); text != "" && e.master.missing(a) > 0 && c.spreads(e, a.Ask) {
			return "the ask " + a.Name + " " + clip(text, maxReason)
		}
	}
	return ""
}
