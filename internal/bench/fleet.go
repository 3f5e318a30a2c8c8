package bench

import (
	"context"
	"crypto/tls"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/sched"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// redialWithin bounds the random pause before a simulated agent dials again.
const redialWithin = time.Second

// lastingNode is a simulated agent that outlasts its sessions, and opens each with the attempts that it has.
type lastingNode struct {
	spec   sched.NodeSpec
	config *tls.Config
	// brief has each task succeed as soon as it is launched.
	brief bool
	tally *tally

	mu       sync.Mutex
	attempts []*agentv1.Report
}

// tally counts what all the agents have seen.
type tally struct {
	mu sync.Mutex
	counts
}

type counts struct {
	sessions, launched, forgotten int
	// firstLaunch is the first since it was cleared.
	firstLaunch time.Time
}

func (t *tally) change(f func(*counts)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f(&t.counts)
}

func (t *tally) read() counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts
}

func success() *agentv1.Exit {
	return &agentv1.Exit{Cause: "exited", Code: new(int32(0)), Time: timestamppb.Now()}
}

// run holds one session after another, with each manager in turn, until ctx ends.
func (n *lastingNode) run(ctx context.Context, managers []string) {
	for turn := 0; ctx.Err() == nil; turn++ {
		n.hold(ctx, managers[turn%len(managers)])
		sleep.For(ctx, rand.N(redialWithin))
	}
}

// hold has one session. However it ends, the next makes up for it, and the tally shows what is missing.
func (n *lastingNode) hold(ctx context.Context, manager string) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	n.mu.Lock()
	attempts := slices.Clone(n.attempts)
	n.mu.Unlock()
	session, err := openSession(ctx, manager, n.config, n.spec, attempts)
	if err != nil {
		return
	}
	n.tally.change(func(c *counts) { c.sessions++ })
	defer n.tally.change(func(c *counts) { c.sessions-- })
	_ = session.serve(func(orders *agentv1.SessionResponse) {
		if exits := n.obey(orders); len(exits) > 0 {
			session.report(exits)
		}
	})
}

func (n *lastingNode) obey(orders *agentv1.SessionResponse) (exits []*agentv1.Report) {
	n.mu.Lock()
	defer n.mu.Unlock()
	launched := 0
	for _, launch := range orders.Launches {
		for _, t := range launch.Tasks {
			report := &agentv1.Report{Key: t.Key}
			if n.attempts, launched = append(n.attempts, report), launched+1; n.brief {
				report.Exit, exits = success(), append(exits, report)
			}
		}
	}
	before := len(n.attempts)
	for _, key := range orders.Forgets {
		n.attempts = slices.DeleteFunc(n.attempts, func(r *agentv1.Report) bool {
			return r.Key.Job == key.Job && r.Key.Rank == key.Rank && r.Exit != nil
		})
	}
	n.tally.change(func(c *counts) {
		if c.launched, c.forgotten = c.launched+launched, c.forgotten+before-len(n.attempts); launched > 0 && c.firstLaunch.IsZero() {
			c.firstLaunch = time.Now()
		}
	})
	return exits
}

// endOne has a task succeed, which the next session reports.
func (n *lastingNode) endOne() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.attempts[0] = &agentv1.Report{Key: n.attempts[0].Key, Exit: success()}
}
