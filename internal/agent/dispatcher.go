package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/internal/keeper"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

// forgetDelay is how long forgets wait for a launch with which to share a sync.
// One that a crash undoes only makes the manager repeat it.
const forgetDelay = 250 * time.Millisecond

// dispatcher carries the manager's orders to the journal and the keepers.
type dispatcher struct {
	*Agent
	spawner *keeper.Spawner
	// followers holds a goroutine for each keeper.
	followers sync.WaitGroup

	// mu is held from an attempt's record to its keeper's order, and wherever the two are compared.
	mu sync.Mutex
	// links holds the keepers that are connected, and current the one that takes starts, or nil.
	links   map[string]*link
	current *link
	// unsaved is changes that the journal has yet to take. A nil record is a deletion.
	unsaved    map[string]*keeperv1.Record
	flushing   bool
	endSession context.CancelCauseFunc
}

// link is a connected keeper, and the orders that it has yet to be sent.
type link struct {
	*keeper.Handle
	unsent *keeperv1.Orders
	// readings takes the answer to the request asked, which is 0 if none is open. Only the meter uses that.
	readings chan *keeperv1.Reading
	asked    uint64
}

func newDispatcher(a *Agent, spawner *keeper.Spawner) *dispatcher {
	return &dispatcher{
		Agent: a, spawner: spawner, links: map[string]*link{},
		unsaved: map[string]*keeperv1.Record{}, endSession: func(error) {},
	}
}

// beginSession returns the reports for a hello. If they become false, it calls end.
func (d *dispatcher) beginSession(end context.CancelCauseFunc) []*agentv1.Report {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endSession = end
	return d.attempts.takeAllReports()
}

// apply carries out several messages with at most one sync.
func (d *dispatcher) apply(batch []*agentv1.SessionResponse) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var launches []*agentv1.Launch
	for _, message := range batch {
		launches = append(launches, message.Launches...)
	}
	launched := d.launch(launches)
	for _, message := range batch {
		if message.Recheck {
			d.fitness.monitor.Recheck()
		}
		for _, reclass := range message.Reclasses {
			id := formatID(reclass.Key)
			if orders := d.ordersFor(id); orders != nil {
				orders.Reclasses = append(orders.Reclasses, &keeperv1.Reclass{Attempt: id, Revocable: reclass.Revocable})
			}
		}
		for _, stop := range message.Stops {
			id := formatID(stop.Key)
			if orders := d.ordersFor(id); orders != nil {
				orders.Stops = append(orders.Stops, &keeperv1.Stop{Attempt: id, Cause: stop.Cause, Grace: stop.Grace, Delay: stop.Delay})
			}
		}
		for _, retime := range message.Retimes {
			id := formatID(retime.Key)
			if orders := d.ordersFor(id); orders != nil {
				orders.Retimes = append(orders.Retimes, &keeperv1.Retime{Attempt: id, Time: retime.Time})
			}
		}
		for _, resize := range message.Resizes {
			id := formatID(resize.Key)
			if orders := d.ordersFor(id); orders != nil {
				orders.Resizes = append(orders.Resizes, &keeperv1.Resize{Attempt: id, Cpu: resize.Resources.GetCpu(), Mem: resize.Resources.GetMem()})
			}
		}
		for _, key := range message.Forgets {
			d.forget(key)
		}
		for _, request := range message.Prepares {
			d.prepare(request)
		}
		for _, id := range message.Abandons {
			d.abandon(id)
		}
		for _, launch := range message.Launches {
			if launch.Preparation != 0 {
				d.abandon(launch.Preparation)
			}
		}
	}
	for _, l := range d.links {
		if o := l.unsent; len(o.Starts)+len(o.Stops)+len(o.Retimes)+len(o.Resizes)+len(o.Reclasses)+len(o.Prepares)+len(o.Abandons) > 0 {
			l.flush()
		}
	}
	d.attempts.acknowledge(launched)
}

// ordersFor returns where to add an order about a running attempt, or nil. A keeper that is
// not linked now ends the session when it is again, and the next one repeats the order.
func (d *dispatcher) ordersFor(id string) *keeperv1.Orders {
	if name, state := d.attempts.find(id); d.links[name] != nil && state.Exit == nil {
		return d.links[name].unsent
	}
	return nil
}

func (l *link) flush() {
	l.Send(l.unsent)
	l.unsent = &keeperv1.Orders{}
}

// newcomer is an attempt that is about to be recorded, and the keeper that is to get it.
type newcomer struct {
	key *agentv1.AttemptKey
	to  *link
	// size is nil for a guest.
	size *keeperv1.Size
}

// launch records the attempts that are new, and queues their starts. It returns all that the launches name.
func (d *dispatcher) launch(launches []*agentv1.Launch) (named []string) {
	if len(launches) == 0 {
		return nil
	}
	failure := d.ensureKeeper()
	var starting []startingTask
	starts, fresh := map[*link][]*keeperv1.Start{}, map[string]newcomer{}
	// admit reports whether the attempt is to start.
	admit := func(id string, key *agentv1.AttemptKey, to *link, size *keeperv1.Size, err error) bool {
		named = append(named, id)
		if fresh[id].key != nil || d.attempts.has(id) {
			return false
		} else if err != nil {
			d.refuse(id, key, err)
			return false
		}
		fresh[id], d.unsaved[id] = newcomer{key, to, size}, &keeperv1.Record{Keeper: to.Name()}
		return true
	}
	for _, launch := range launches {
		program, err := d.program(launch)
		start := &keeperv1.Start{Program: program}
		for _, task := range launch.Tasks {
			id := formatID(task.Key)
			if task.Key.GetGuest() == 0 && fresh[id].key == nil && d.attempts.noteLaunch(id, launch, task) {
				d.metrics.countLaunch(launch.Revocable)
			}
			if task.Key.GetGuest() == 0 && admit(id, task.Key, d.current, sizeOf(launch), cmp.Or(failure, err)) {
				spec := d.task(id, launch, task)
				start.Tasks, starting = append(start.Tasks, spec), append(starting, startingTask{task, spec, launch.Readiness != nil})
			}
		}
		if len(start.Tasks) > 0 {
			starts[d.current] = append(starts[d.current], start)
		}
	}
	// A new session may repeat a guest's launch together with its host's.
	for _, launch := range launches {
		for _, task := range launch.Tasks {
			if task.Key.GetGuest() == 0 {
				continue
			}
			if to, err := d.keeperOfHost(hostID(task.Key), fresh); admit(formatID(task.Key), task.Key, to, nil, err) {
				starts[to] = append(starts[to], d.guest(launch, task))
			}
		}
	}
	if len(fresh) > 0 && d.record(fresh) {
		d.tokens.equip(starting)
		for l, starts := range starts {
			l.unsent.Starts = starts
		}
	}
	return named
}

// record reports whether the attempts are on disk. Otherwise they have failed.
func (d *dispatcher) record(fresh map[string]newcomer) bool {
	err := d.save()
	for id, n := range fresh {
		if err != nil {
			d.refuse(id, n.key, fmt.Errorf("cannot record the start: %w", err))
		} else {
			d.attempts.add(n.key, n.to.Name(), &keeperv1.State{Attempt: id, Size: n.size})
		}
	}
	return err == nil
}

// keeperOfHost returns where a guest must start, even if that keeper takes no other starts.
func (d *dispatcher) keeperOfHost(host string, fresh map[string]newcomer) (*link, error) {
	if l := fresh[host].to; l != nil {
		return l, nil
	}
	name, state := d.attempts.find(host)
	switch l := d.links[name]; {
	case state == nil || state.Exit != nil:
		return nil, keeper.ErrNoHost
	case l == nil:
		return nil, errors.New("the keeper of the task beside which it was to run does not answer; try again")
	default:
		return l, nil
	}
}

// refuse ends an attempt that no keeper has seen, and that therefore needs no record.
func (d *dispatcher) refuse(id string, key *agentv1.AttemptKey, err error) {
	d.unsaved[id] = nil
	d.attempts.add(key, "", &keeperv1.State{Attempt: id, Exit: keeper.LaunchFailure(d.Name(), err)})
}

// forget keeps an attempt that still runs: its exit is yet to be reported, and forgotten then.
func (d *dispatcher) forget(key *agentv1.AttemptKey) {
	id := formatID(key)
	name, state := d.attempts.find(id)
	if state.GetExit() == nil {
		return
	}
	d.attempts.remove(id)
	if key.Guest == 0 {
		d.tokens.forget(id, key)
	}
	d.unsaved[id] = nil
	if l := d.links[name]; l != nil {
		l.unsent.Forgets = append(l.unsent.Forgets, id)
	}
	if !d.flushing {
		d.flushing = true
		time.AfterFunc(forgetDelay, func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			if d.flushing = false; d.life.Err() == nil {
				d.flush()
			}
		})
	}
}

// flush saves and sends what has been put off.
func (d *dispatcher) flush() {
	if err := d.save(); err != nil {
		d.log.Warn("cannot write the node's state", "error", err)
	}
	for _, l := range d.links {
		if len(l.unsent.Forgets) > 0 {
			l.flush()
		}
	}
}

func (d *dispatcher) save() error {
	if len(d.unsaved) == 0 {
		return nil
	}
	d.attempts.addPlaced(d.unsaved)
	d.attempts.addOrigins(d.unsaved)
	err := d.journal.write(d.unsaved)
	if err == nil {
		clear(d.unsaved)
	}
	return err
}

// tell sends orders that need no record. A keeper that is gone gets none, and its attempts soon end.
func (d *dispatcher) tell(keeper string, orders *keeperv1.Orders) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if l := d.links[keeper]; l != nil {
		l.Send(orders)
	}
}
