package agent

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/heddle-scheduler/heddle/internal/lend"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
)

// metrics are shared by the agents of one process, and so are their sums.
type metrics struct {
	launches, exits     *prometheus.CounterVec
	launchSeconds       prometheus.Histogram
	sessions, throttles prometheus.Counter
	connected           prometheus.Gauge
	levels              *levels
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	return &metrics{
		launches: telemetry.Register(registerer, prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "heddle_agent_launches_total", Help: "Attempts that the node was told to start.",
		}, []string{"class"})),
		exits: telemetry.Register(registerer, prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "heddle_agent_exits_total", Help: "Attempts that have ended on the node.",
		}, []string{"cause"})),
		launchSeconds: telemetry.Register(registerer, prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "heddle_agent_launch_seconds", Help: "The time from a launch's arrival to the start of its program.", Buckets: telemetry.SecondsBuckets(),
		})),
		sessions: telemetry.Register(registerer, prometheus.NewCounter(prometheus.CounterOpts{
			Name: "heddle_agent_sessions_total", Help: "Sessions that a manager has welcomed.",
		})),
		throttles: telemetry.Register(registerer, prometheus.NewCounter(prometheus.CounterOpts{
			Name: "heddle_agent_throttles_total", Help: "Times that the node began to hold revocable attempts off the CPU.",
		})),
		connected: telemetry.Register(registerer, prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "heddle_agent_connected", Help: "Agents in this process that have a session.",
		})),
		levels: telemetry.Register(registerer, &levels{agents: map[*Agent]bool{}}),
	}
}

func (m *metrics) countLaunch(revocable bool) {
	if revocable {
		m.launches.WithLabelValues("revocable").Inc()
	} else {
		m.launches.WithLabelValues("guaranteed").Inc()
	}
}

// levels reads, at a scrape, what the agents already know.
type levels struct {
	mu     sync.Mutex
	agents map[*Agent]bool
}

func (l *levels) set(a *Agent, open bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.agents[a] = true; !open {
		delete(l.agents, a)
	}
}

func (l *levels) Describe(descriptions chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(l, descriptions)
}

func (l *levels) Collect(metrics chan<- prometheus.Metric) {
	var capacity, guaranteed, revocable, used, lendable lend.Amount
	var running, pressed, queued int
	add := func(sum *lend.Amount, cpu, mem int64) { sum.CPU, sum.Mem = sum.CPU+cpu, sum.Mem+mem }
	l.mu.Lock()
	for a := range l.agents {
		held, load := a.attempts.held(), a.load.current()
		add(&capacity, a.info.Capacity.Cpu, a.info.Capacity.Mem)
		add(&guaranteed, held.reserved.CPU, held.reserved.Mem)
		add(&revocable, held.revocable.CPU, held.revocable.Mem)
		add(&used, load.Used.GetCpu(), load.Used.GetMem())
		add(&lendable, load.Lendable.GetCpu(), load.Lendable.GetMem())
		if running, queued = running+a.attempts.countRunning(), queued+int(load.Queued); load.Pressed {
			pressed++
		}
	}
	l.mu.Unlock()
	out := telemetry.Samples(metrics)
	amount := func(name, help string, value lend.Amount, labels ...string) {
		out.Gauge(name, help+", in cores or bytes.", resource.ToFloat(resource.CPU, value.CPU), append(labels, "resource", resource.CPU)...)
		out.Gauge(name, help+", in cores or bytes.", resource.ToFloat(resource.Mem, value.Mem), append(labels, "resource", resource.Mem)...)
	}
	amount("heddle_agent_capacity", "What the node has", capacity)
	amount("heddle_agent_held", "What running attempts hold", guaranteed, "class", "guaranteed")
	amount("heddle_agent_held", "What running attempts hold", revocable, "class", "revocable")
	amount("heddle_agent_used", "What running attempts use", used)
	amount("heddle_agent_lendable", "What the node offers to revocable tasks", lendable)
	out.Gauge("heddle_agent_attempts", "Attempts and guests that have not ended.", float64(running))
	out.Gauge("heddle_agent_queued", "Allocations that proxies wait for on the node.", float64(queued))
	out.Gauge("heddle_agent_pressed", "Agents in this process that are taking back what they have lent.", float64(pressed))
}
