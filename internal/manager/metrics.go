package manager

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/heddle-scheduler/heddle/internal/manager/core"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
	"github.com/heddle-scheduler/heddle/internal/store"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
)

const (
	// maxQueueLabels is how many queues have metrics of their own. Those nearest the root come first, and include the rest.
	maxQueueLabels = 100
	// A reading walks every node and unfinished job in the loop, so scrapes within statsLife of it share it.
	statsLife     = time.Second
	statsPatience = 5 * time.Second
)

// stateMetrics reads the core's numbers when they are scraped.
type stateMetrics struct {
	manager *Manager

	mu     sync.Mutex
	stats  core.Stats
	err    error
	readAt time.Time
}

// Describe names nothing, since which series there are depends on the state.
func (*stateMetrics) Describe(chan<- *prometheus.Desc) {}

func (s *stateMetrics) read(l *loop) (core.Stats, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.readAt) >= statsLife || l.term == nil {
		ctx, cancel := context.WithTimeout(context.Background(), statsPatience)
		defer cancel()
		s.stats, s.err = do(ctx, l, func(time.Time) (core.Stats, error) { return l.core.Stats(), nil })
		s.readAt = time.Now()
	}
	return s.stats, s.err
}

func (s *stateMetrics) Collect(metrics chan<- prometheus.Metric) {
	out, l := telemetry.Samples(metrics), s.manager.loop.Load()
	out.Gauge("heddle_manager_requests_waiting", "Requests that wait for a turn of the manager's loop.", float64(len(l.requests)))
	out.Flag("heddle_manager_leader", "Whether this manager leads. A standby has none of the cluster's metrics.", s.manager.Leads())
	out.Gauge("heddle_managers", "Managers that run, as this one last saw them.", float64(len(s.manager.Managers())))
	stats, err := s.read(l)
	out.Flag("heddle_manager_serving", "Whether the manager could read its committed state. If not, the cluster's metrics are missing.", err == nil)
	if err != nil {
		return
	}
	out.Gauge("heddle_manager_commit_backlog", "Batches that wait for the store. At 4 the manager takes no more requests.", float64(stats.Backlog))
	byState := func(name, help string, counts map[string]int, states ...string) {
		for _, state := range states {
			out.Gauge(name, help, float64(counts[state]), "state", state)
		}
	}
	byState("heddle_jobs", "Unfinished jobs.", stats.Jobs, "pending", "running")
	byState("heddle_tasks", "Unfinished tasks.", stats.Tasks, "pending", "running")
	byState("heddle_nodes", "Agents' nodes.", stats.Nodes, "ready", "draining", "drained", "unreachable", "lost")
	byState("heddle_shims", "Shims.", stats.Shims, "connected", "replaying", "disconnected")
	amounts(out, "heddle_capacity", "What the nodes of agents and shims have", stats.Capacity.Map())
	amounts(out, "heddle_used", "What tasks on agents' nodes use", stats.Used.Map())
	amounts(out, "heddle_lendable", "What nodes offer to revocable tasks", stats.Lendable.Map())
	amounts(out, "heddle_lent", "What revocable tasks hold of that offer", stats.Lent.Map())
	collectTotals(out, stats.Totals)
	collectQueues(out, stats.Queues)
}

// amounts leaves out named resources, since nodes can make up any number of names.
func amounts(out telemetry.Samples, name, help string, values map[string]float64, labels ...string) {
	for _, r := range []string{resource.CPU, resource.Mem, resource.GPU} {
		out.Gauge(name, help+", in cores, bytes or devices.", values[r], append(labels, "resource", r)...)
	}
}

func collectTotals(out telemetry.Samples, t core.Totals) {
	out.Counter("heddle_jobs_submitted_total", "Jobs accepted.", float64(t.Submitted))
	out.Counter("heddle_placements_total", "Allocations that the scheduler has placed.", float64(t.Placed))
	out.Counter("heddle_preemptions_total", "Allocations chosen to make room for others.", float64(t.Preempted))
	out.Counter("heddle_promotions_total", "Revocable allocations that became guaranteed.", float64(t.Promoted))
	for _, state := range []string{"succeeded", "failed", "cancelled"} {
		out.Counter("heddle_jobs_ended_total", "Jobs that have ended.", float64(t.JobsEnded[state]), "state", state)
	}
	for cause, count := range t.Exits {
		out.Counter("heddle_exits_total", "Attempts that have ended.", float64(count), "cause", cause)
	}
	waits := prometheus.NewDesc("heddle_wait_seconds", "Waits that ended in a placement: of jobs, of tasks that run again, and of shims' asks.", nil, nil)
	out <- prometheus.MustNewConstSummary(waits, uint64(t.Waits), t.Waited.Seconds(), nil)
}

func collectQueues(out telemetry.Samples, queues []sched.QueueStatus) {
	out.Gauge("heddle_queues", "Queues, including any that have no metrics of their own.", float64(len(queues)))
	byDepth := slices.SortedStableFunc(slices.Values(queues), func(a, b sched.QueueStatus) int { return strings.Count(a.Path, ".") - strings.Count(b.Path, ".") })
	for _, q := range byDepth[:min(len(byDepth), maxQueueLabels)] {
		amounts(out, "heddle_queue_guaranteed", "What a queue is guaranteed", q.Guaranteed.Map(), "queue", q.Path)
		amounts(out, "heddle_queue_allocated", "What a queue holds against its limits", q.Allocated.Map(), "queue", q.Path)
		amounts(out, "heddle_queue_preemptible", "What a queue's preemptible tasks hold", q.Preemptible.Map(), "queue", q.Path)
		amounts(out, "heddle_queue_revocable", "What a queue's revocable tasks hold", q.Revocable.Map(), "queue", q.Path)
		amounts(out, "heddle_queue_pending", "What a queue's asks wait for", q.Pending, "queue", q.Path)
	}
}

// sizeMetrics tells what the manager and its store take, which a standby can too.
type sizeMetrics struct{ manager *Manager }

// Describe names nothing, since the store may not answer.
func (sizeMetrics) Describe(chan<- *prometheus.Desc) {}

func (s sizeMetrics) Collect(samples chan<- prometheus.Metric) {
	out, m := telemetry.Samples(samples), s.manager
	out.Gauge("heddle_manager_live_heap_bytes", "The heap that the latest collection kept.", float64(liveHeap()))
	out.Gauge("heddle_store_quota_bytes", "The quota that the bounds on jobs follow.", float64(cmp.Or(m.config.Core.StoreBytes, store.DefaultQuota)))
	if file, used, err := store.Size(m.ctx, m.etcd.Client); err == nil {
		out.Gauge("heddle_store_file_bytes", "The largest file of etcd's members, which is what the quota counts.", float64(file))
		out.Gauge("heddle_store_used_bytes", "The part of that file that is not free.", float64(used))
	}
}
