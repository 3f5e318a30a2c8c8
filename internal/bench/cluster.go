package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/manager"
	managercore "github.com/heddle-scheduler/heddle/internal/manager/core"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/sched"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
)

const (
	// joiners is how many agents join at a time.
	joiners = 32
	// sharedMemory is the memory target of a process that holds all the agents and clients beside the manager.
	sharedMemory = 3 * manager.DefaultMemoryTarget
)

// clusterTarget is a real manager in this process, with a client for each user and a simulated agent for each node.
type clusterTarget struct {
	Options
	dir     string
	opened  time.Time
	manager *manager.Manager
	tracer  *telemetry.Tracer
	clients map[string]*client.Client
	agents  []*node
	inbox   inbox
	// jobs holds those with tasks that have not started, by name.
	jobs map[string]*job

	// life ends at the first failure of a session, or at close.
	life    context.Context
	end     context.CancelCauseFunc
	serving sync.WaitGroup
}

func openCluster(ctx context.Context, o Options, queues *queuefile.File, nodes []sched.NodeSpec) (target, string, error) {
	if err := checkRange("batch", o.Batch, 1, client.MaxSubmitJobs); err != nil {
		return nil, "", err
	}
	if o.Counted && o.JobPerTask {
		return nil, "", errors.New("--counted asks once for each job, and --job-per-task makes a job of each task; give only one")
	}
	if err := raiseFileLimit(len(nodes)); err != nil {
		return nil, "", err
	}
	dir, err := makeFolder()
	if err != nil {
		return nil, "", err
	}
	c := &clusterTarget{Options: o, dir: dir, opened: time.Now(), clients: map[string]*client.Client{}, jobs: map[string]*job{}}
	c.life, c.end = context.WithCancelCause(ctx)
	if err := c.start(queues, nodes); err != nil {
		return nil, "", errors.Join(cmp.Or(ctx.Err(), err), c.close())
	}
	return c, c.describeSubmission(), nil
}

func (c *clusterTarget) start(queues *queuefile.File, nodes []sched.NodeSpec) (err error) {
	log := telemetry.NewLog(os.Stderr, false, slog.LevelWarn)
	c.tracer = telemetry.StartTracing("heddle-manager", log)
	c.manager, err = manager.Start(c.life, manager.Config{
		Dir: c.dir, Listen: "127.0.0.1:0", Queues: queues, MemoryTarget: sharedMemory,
		Core: managercore.Config{NodeTimeout: manager.DefaultNodeTimeout, Retention: manager.DefaultRetention},
		Log:  log, Tracer: c.tracer, Metrics: prometheus.NewRegistry(),
	})
	if err != nil {
		return err
	}
	added, err := addUsers(c.life, c.manager.Admin())
	for i, user := range added {
		c.clients[userName(i)] = user
	}
	if err != nil {
		return err
	}
	return c.addAgents(nodes)
}

func (c *clusterTarget) addAgents(nodes []sched.NodeSpec) error {
	text, err := c.manager.LocalJoinToken(c.life, time.Hour)
	if err != nil {
		return err
	}
	token, err := auth.ParseJoinToken(text)
	if err != nil {
		return err
	}
	c.agents = make([]*node, len(nodes))
	joining, failed := errgroup.WithContext(c.life)
	joining.SetLimit(joiners)
	for i := 0; i < len(nodes) && failed.Err() == nil; i++ {
		c.Progress("joining node %d of %d", i+1, len(nodes))
		joining.Go(func() error {
			a, err := connectNode(c.life, token, nodes[i])
			if err != nil {
				return fmt.Errorf("node %s cannot join: %w", nodes[i].Name, err)
			}
			c.agents[i] = a
			c.serving.Go(func() {
				err := a.serve(func(orders *agentv1.SessionResponse) { c.inbox.put(i, orders) })
				c.end(fmt.Errorf("the session of node %s ended: %w; if the machine is overloaded, try fewer --nodes", nodes[i].Name, err))
			})
			return nil
		})
	}
	return cmp.Or(joining.Wait(), context.Cause(c.life))
}

// worked is the wall clock, since the manager also works between turns.
func (c *clusterTarget) worked() time.Duration { return time.Since(c.opened) }

// burst spreads the wait for a turn's commits over many exits.
func (c *clusterTarget) burst() int { return 256 }

// play returns once the jobs and the exits are committed, and the awaited launches have reached their agents.
func (c *clusterTarget) play(ctx context.Context, t turn) ([]task, error) {
	c.reportExits(t.exits)
	if err := c.submit(t.jobs); err != nil {
		return nil, cmp.Or(ctx.Err(), context.Cause(c.life), err)
	}
	launches, err := c.inbox.take(c.life, t.await, len(t.exits))
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	var started []task
	for _, launch := range launches {
		j := c.jobs[launch.JobName]
		if j == nil {
			return nil, fmt.Errorf("node %s got a launch of job %q, which waits for none", nodeName(launch.node), launch.JobName)
		}
		for _, t := range launch.Tasks {
			devices := make([]int, len(t.Gpus))
			for i, device := range t.Gpus {
				devices[i] = int(device)
			}
			started = append(started, task{job: j, node: launch.node, devices: devices, handle: t.Key})
		}
		if j.launched += len(launch.Tasks); j.launched == j.tasks {
			delete(c.jobs, j.name)
		}
	}
	return started, nil
}

func (c *clusterTarget) reportExits(exits []task) {
	exit := success()
	reports := map[int][]*agentv1.Report{}
	for _, t := range exits {
		reports[t.node] = append(reports[t.node], &agentv1.Report{Key: t.handle.(*agentv1.AttemptKey), Exit: exit})
	}
	for node, list := range reports {
		c.agents[node].report(list)
	}
}

func (c *clusterTarget) close() error {
	c.end(nil)
	c.serving.Wait()
	for _, user := range c.clients {
		user.Close()
	}
	if c.manager != nil {
		c.manager.Close()
	}
	c.tracer.Close(time.Second)
	return os.RemoveAll(c.dir)
}
