package agent

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/internal/keeper"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
)

// preparationLinger is how long a preparation outlasts its session. Its launch may have been
// committed, and come with the next one; or its download may be wanted again.
const preparationLinger = 30 * time.Second

// preparations is those that keepers hold, and the answers that the manager has yet to get. It does no I/O.
type preparations struct {
	// news says that answers is not empty.
	news chan struct{}

	mu      sync.Mutex
	session int
	// open goes by the ids that keepers know, which tell sessions apart.
	open    map[string]*preparation
	answers []*agentv1.Prepared
}

type preparation struct {
	id       uint64
	keeper   string
	rank     int32
	answered bool
	span     *telemetry.Span
}

// These end the span of a preparation. A node's own words can quote what only the job's user may see.
var (
	errNotReady = errors.New("the node could not get ready")
	errGivenUp  = errors.New("given up before the node was ready")
)

func newPreparations() *preparations {
	return &preparations{news: make(chan struct{}, 1), open: map[string]*preparation{}}
}

// name returns a keeper's id for one of this session's. The caller holds mu.
func (ps *preparations) name(id uint64) string { return fmt.Sprintf("%d/%d", ps.session, id) }

func (ps *preparations) add(id uint64, keeper string, rank int32, span *telemetry.Span) (name string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if name = ps.name(id); ps.open[name] == nil {
		ps.open[name] = &preparation{id: id, keeper: keeper, rank: rank, span: span}
	}
	return name
}

// remove returns the keeper that must be told, or "".
func (ps *preparations) remove(id uint64) (name, keeper string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	name = ps.name(id)
	if p := ps.open[name]; p != nil {
		delete(ps.open, name)
		keeper = p.keeper
		p.span.Finish(errGivenUp)
	}
	return name, keeper
}

func (ps *preparations) answer(answers ...*keeperv1.Prepared) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, answer := range answers {
		ps.settle(ps.open[answer.Id], answer.Outcome)
	}
}

// settle queues a preparation's only answer. The caller holds mu.
func (ps *preparations) settle(p *preparation, outcome *agentv1.Prepared) {
	if p != nil && !p.answered {
		p.answered, outcome.Id = true, p.id
		if outcome.Failure != "" {
			p.span.Finish(errNotReady)
		} else {
			p.span.Finish(nil)
		}
		ps.answers = append(ps.answers, outcome)
		sleep.Wake(ps.news)
	}
}

// lose follows the end of a keeper's connection, with which that drops its preparations.
func (ps *preparations) lose(keeper, node string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for name, p := range ps.open {
		if p.keeper == keeper {
			ps.settle(p, &agentv1.Prepared{Failure: "on node " + node + ": the keeper ended during the preparation", Rank: p.rank, Transient: true})
			delete(ps.open, name)
		}
	}
}

func (ps *preparations) takeAnswers() []*agentv1.Prepared {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	n := min(len(ps.answers), maxReports)
	taken := ps.answers[:n:n]
	if ps.answers = ps.answers[n:]; len(ps.answers) > 0 {
		sleep.Wake(ps.news)
	}
	return taken
}

// endSession returns the ids of what is still held, by keeper.
func (ps *preparations) endSession() map[string][]string {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	held := map[string][]string{}
	for name, p := range ps.open {
		held[p.keeper] = append(held[p.keeper], name)
		p.span.Finish(errGivenUp)
	}
	clear(ps.open)
	ps.session, ps.answers = ps.session+1, nil
	return held
}

// prepare queues a preparation for the keeper that takes starts. The caller holds mu.
func (d *dispatcher) prepare(request *agentv1.Prepare) {
	span := d.startPreparing(request)
	order, err := &keeperv1.Prepare{Port: request.Port}, d.ensureKeeper()
	failure := &agentv1.Prepared{Transient: err != nil}
	for _, launch := range request.Launches {
		if err != nil || len(launch.Tasks) == 0 {
			continue
		}
		start := &keeperv1.Start{}
		if start.Program, err = d.program(launch); err != nil || len(order.Starts) == 0 {
			failure.Rank = launch.Tasks[0].Key.GetRank()
		}
		for _, task := range launch.Tasks {
			start.Tasks = append(start.Tasks, d.task(formatID(task.Key), launch, task))
		}
		order.Starts = append(order.Starts, start)
	}
	if err == nil && len(order.Starts) == 0 {
		err = fmt.Errorf("the preparation %d names no task", request.Id)
	}
	if err != nil {
		d.fitness.monitor.NoteLaunchFailure()
		failure.Failure = keeper.LaunchFailure(d.Name(), err).Message
		d.preparations.answer(&keeperv1.Prepared{Id: d.preparations.add(request.Id, "", failure.Rank, span), Outcome: failure})
		d.preparations.remove(request.Id)
		return
	}
	order.Id = d.preparations.add(request.Id, d.current.Name(), failure.Rank, span)
	d.current.unsent.Prepares = append(d.current.unsent.Prepares, order)
}

// abandon queues the release of a preparation. The caller holds mu.
func (d *dispatcher) abandon(id uint64) {
	if name, keeper := d.preparations.remove(id); d.links[keeper] != nil {
		d.links[keeper].unsent.Abandons = append(d.links[keeper].unsent.Abandons, name)
	}
}

// leaveSession follows the last of a session's orders.
func (d *dispatcher) leaveSession() {
	for keeper, names := range d.preparations.endSession() {
		time.AfterFunc(d.config.preparationLinger, func() { d.tell(keeper, &keeperv1.Orders{Abandons: names}) })
	}
}
