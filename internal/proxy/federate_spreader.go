package proxy

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/member"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/proxy/splitter"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// barTime is how long a cluster that has refused an ask, or ended a stand-in, is left alone.
const barTime = 30 * time.Second

// spreader follows one session's plan: it splits the asks, and keeps a driver for each stand-in.
type spreader struct {
	link
	applicant *proxyv1.Applicant
	// planned is closed once the manager has been asked for the first plan.
	planned chan struct{}
	stirred chan struct{}
	// splitters are by the ask's alias, and belong to the goroutine of run.
	splitters map[string]*splitter.Splitter

	mu      sync.Mutex
	plan    *proxyv1.GetPlanResponse
	drivers map[string]*driver
	bars    map[barred]bar
}

// barred is an ask in a cluster or, with no alias, every ask there.
type barred struct{ cluster, alias string }

type bar struct {
	why   string
	until time.Time
}

func newSpreader(l link, applicant *proxyv1.Applicant) *spreader {
	return &spreader{
		link: l, applicant: applicant, planned: make(chan struct{}), stirred: make(chan struct{}, 1),
		drivers: map[string]*driver{}, bars: map[barred]bar{},
	}
}

// run returns when the session is over. The stand-ins go on, for the next master.
func (s *spreader) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var work sync.WaitGroup
	defer work.Wait()
	work.Go(func() {
		defer cancel()
		s.keepPlanned(ctx)
	})
	for sleep.Until(ctx, s.stirred) {
		if shares := s.step(ctx, &work); len(shares) > 0 {
			// The next plan shows whether they have arrived.
			limited, stop := context.WithTimeout(ctx, member.AnswerTimeout)
			_, _ = s.cluster.spread.SetShares(limited, &proxyv1.SetSharesRequest{Applicant: s.applicant, Shares: shares})
			stop()
		}
	}
}

func (s *spreader) keepPlanned(ctx context.Context) {
	asked := sync.OnceFunc(func() { close(s.planned) })
	defer asked()
	for request := (&proxyv1.GetPlanRequest{Applicant: s.applicant}); ctx.Err() == nil; {
		limited, stop := context.WithTimeout(ctx, maxWait+member.AnswerTimeout)
		plan, err := s.cluster.spread.GetPlan(limited, request)
		stop()
		asked()
		if _, wrong := member.Refusal(err, connect.CodeInvalidArgument); wrong || isGone(err) {
			return
		} else if err != nil {
			// A standby refuses until it has taken over.
			if request.KnownVersion = 0; connect.CodeOf(err) == connect.CodeUnimplemented {
				sleep.For(ctx, refusedRetry)
			}
			sleep.For(ctx, retryDelay)
			continue
		}
		request.KnownVersion, request.Wait = plan.Version, durationpb.New(maxWait)
		if slices.ContainsFunc(plan.Asks, func(a *proxyv1.SpreadAsk) bool { return a.Missing > 0 }) {
			request.Wait = durationpb.New(splitter.Patience / 4)
		}
		s.mu.Lock()
		s.plan = plan
		s.mu.Unlock()
		sleep.Wake(s.stirred)
	}
}

// step hands each driver its part of the plan, and returns the shares of which the manager must hear.
func (s *spreader) step(ctx context.Context, work *sync.WaitGroup) map[string]*proxyv1.Share {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, shares, asks, splitters := time.Now(), map[string]*proxyv1.Share{}, map[string][]*heddlev1.Ask{}, map[string]*splitter.Splitter{}
	for key, b := range s.bars {
		if now.After(b.until) {
			delete(s.bars, key)
		}
	}
	for _, a := range s.plan.Asks {
		if splitters[a.Alias] = s.splitters[a.Alias]; splitters[a.Alias] == nil {
			splitters[a.Alias] = &splitter.Splitter{}
		}
		if share := s.split(now, a, splitters[a.Alias], asks); !proto.Equal(share, a.Share) {
			shares[a.Alias] = share
		}
	}
	s.splitters = splitters
	inPlan := map[string]bool{}
	for _, c := range s.plan.Clusters {
		d := s.drivers[c.Name]
		if d == nil && c.Name != "" && (c.Epoch != 0 || len(asks[c.Name]) > 0) {
			d = newDriver(ctx, s, c.Name, c.Epoch)
			s.drivers[c.Name] = d
			work.Go(d.run)
		}
		// A plan that was made before the stand-in began says nothing of it.
		if inPlan[c.Name] = d != nil && (d.epoch == c.Epoch || d.epoch == 0 || d.epoch > s.plan.LastEpoch); inPlan[c.Name] {
			d.aim(asks[c.Name], c.Orders)
		}
	}
	for name, d := range s.drivers {
		if !inPlan[name] && d.epoch != 0 && d.epoch <= s.plan.LastEpoch {
			d.end()
		}
	}
	return shares
}

// split adds an ask's parts to the peers' asks, and returns home's share. The caller holds mu.
func (s *spreader) split(now time.Time, a *proxyv1.SpreadAsk, by *splitter.Splitter, asks map[string][]*heddlev1.Ask) *proxyv1.Share {
	var able []splitter.Cluster
	var waitsIn, refusals []string
	for _, c := range s.plan.Clusters {
		why := s.bars[barred{c.Name, ""}].why + s.bars[barred{c.Name, a.Alias}].why
		if why != "" {
			refusals = append(refusals, fmt.Sprintf("is refused by cluster %s: %s", c.Name, why))
		} else if c.Usable && (c.Name != "" || !a.Impossible) {
			room := splitter.Room(a.Ask.Resources, c.Level.GetCapacity(), c.Level.GetAllocated())
			able = append(able, splitter.Cluster{Name: c.Name, Held: int(a.Held[c.Name]), Room: room})
		}
	}
	share, atHome := &proxyv1.Share{}, len(able) > 0 && able[0].Name == ""
	for i, sought := range by.Step(now, splitter.Demand{Missing: int(a.Missing), Gang: a.Ask.Gang, FirstAlone: s.plan.HomeFirst && atHome}, able) {
		// A cluster that is asked for nothing more gets the count 0, so that it does not replace what the master releases.
		if name, count := able[i].Name, int32(able[i].Held+sought); sought > 0 && name == "" {
			share.Count = count
		} else if sought > 0 {
			asks[name], waitsIn = append(asks[name], askAt(name, a, count)), append(waitsIn, name)
		}
	}
	if len(waitsIn) > 0 {
		refusals = slices.Insert(refusals, 0, "waits in "+strings.Join(waitsIn, ", "))
	} else if a.Missing > 0 && len(able) == 0 {
		refusals = slices.Insert(refusals, 0, "fits in no cluster that answers and admits its user")
	}
	if a.Missing > 0 {
		share.Elsewhere = strings.Join(refusals, ", and ")
	}
	return share
}

// askAt returns an ask as a peer is to have it.
func askAt(cluster string, a *proxyv1.SpreadAsk, count int32) *heddlev1.Ask {
	ask := proto.CloneOf(a.Ask)
	ask.Name, ask.Count, ask.Prefer = a.Alias, count, nil
	for _, node := range a.Ask.Prefer {
		if name, there := strings.CutPrefix(node, cluster+"/"); there {
			ask.Prefer = append(ask.Prefer, name)
		}
	}
	return ask
}

// bar keeps an ask, or with no alias every ask, from a cluster for a time.
func (s *spreader) bar(cluster, alias, why string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bars[barred{cluster, alias}] = bar{why, time.Now().Add(barTime)}
	sleep.Wake(s.stirred)
}

func (s *spreader) attachmentIn(cluster string) *attachment {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.drivers[cluster]; d != nil {
		return d.attachment
	}
	return nil
}
