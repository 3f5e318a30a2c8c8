package keeper

import (
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/account"
	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/process"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// recheck is how often the keeper tries again what failed, or what no event may announce.
const recheck = time.Second

// keeper is the state of the keeper process.
type keeper struct {
	dir      folder
	config   *keeperv1.Config
	log      *slog.Logger
	ledger   *ledger
	reaper   *process.Reaper
	scanner  process.Scanner
	accounts *account.Resolver
	pipes    *pipeWatcher
	bin      *bin
	tokens   *tokenFolders
	ports    *ports
	caches   *caches
	// tree is nil without isolation.
	tree *isolation.Tree
	// news says that changed, prepared or reading is not empty, and quiet that it may be time to rest or exit.
	news, quiet chan struct{}
	// measure says that the agent wants a reading.
	measure chan struct{}
	// forking counts the tasks that have their plan, and no process yet.
	forking atomic.Int32

	mu      sync.Mutex
	tasks   map[string]*task
	changed map[*task]struct{}
	gangs   map[string]*localGang
	// preparations, and the answers in prepared, are those of the agent that is connected.
	preparations map[string]*preparation
	prepared     []*keeperv1.Prepared
	// measureID is that of the newest request, and reading the newest answer until it is sent.
	measureID uint64
	reading   *keeperv1.Reading
	// leaders holds the tasks whose main process lives, by its id, which is also its session's.
	leaders map[int]*task
	// running counts the tasks that still hold anything.
	running int
	exits   exitPace
	// deserted is set while no agent is connected, once one has been.
	deserted bool
	// doomed is set once all tasks are to be killed, and closed once none may start.
	doomed, closed bool
}

// accept serves one agent at a time, each to the end of its orders. That is what
// lets the next one trust that an attempt which it is not told of never started.
func (k *keeper) accept(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			k.log.Warn("cannot accept the agent's connection", "error", err)
			time.Sleep(recheck)
			continue
		}
		k.serve(newWire(conn))
	}
}

func (k *keeper) serve(agent *wire) {
	defer agent.Close()
	k.mu.Lock()
	if k.closed {
		k.mu.Unlock()
		return
	}
	k.deserted = false
	for _, t := range k.tasks {
		k.changed[t] = struct{}{}
	}
	k.mu.Unlock()

	var sender sync.WaitGroup
	done := make(chan struct{})
	everything := k.takeChanges()
	sender.Go(func() { k.sendUpdates(agent, everything, done) })
	for {
		orders := &keeperv1.Orders{}
		if agent.receive(orders) != nil {
			break
		}
		k.apply(orders)
	}
	close(done)
	agent.Close()
	sender.Wait()

	k.mu.Lock()
	defer k.mu.Unlock()
	for id := range k.preparations {
		k.abandon(id)
	}
	// Only an agent can tell when a throttle should end.
	for _, t := range k.tasks {
		t.throttle(false)
	}
	k.deserted, k.prepared, k.measureID, k.reading = true, nil, 0, nil
	if k.config.Ephemeral {
		k.doom()
	}
	sleep.Wake(k.quiet)
}

func (k *keeper) sendUpdates(agent *wire, update *keeperv1.Update, done <-chan struct{}) {
	for agent.send(update) == nil {
		for update = nil; len(update.GetStates())+len(update.GetPrepared()) == 0 && update.GetReading() == nil; update = k.takeChanges() {
			select {
			case <-k.news:
			case <-done:
				return
			}
		}
	}
}

func (k *keeper) takeChanges() *keeperv1.Update {
	k.mu.Lock()
	defer k.mu.Unlock()
	update := &keeperv1.Update{Prepared: k.prepared, Reading: k.reading}
	k.prepared, k.reading = nil, nil
	for t := range k.changed {
		update.States = append(update.States, t.state())
	}
	clear(k.changed)
	return update
}

// announce has the task's state sent to the agent. The caller holds mu.
func (k *keeper) announce(t *task) {
	k.changed[t] = struct{}{}
	sleep.Wake(k.news)
}

func (k *keeper) apply(orders *keeperv1.Orders) {
	k.ledger.forget(orders.Forgets)
	// Files are written once the lock is free.
	defer k.replaceTokens(orders.Tokens)
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, start := range orders.Starts {
		for _, spec := range start.Tasks {
			k.start(start.Program, spec)
		}
	}
	for _, resize := range orders.Resizes {
		if t := k.tasks[resize.Attempt]; t != nil {
			t.size = &keeperv1.Size{Cpu: resize.Cpu, Mem: resize.Mem, Revocable: t.size.Revocable}
			sleep.Wake(t.resized)
			k.announce(t)
		}
	}
	k.applyLending(orders)
	for _, stop := range orders.Stops {
		if t := k.tasks[stop.Attempt]; t != nil && (t.size.Revocable || !stop.IfRevocable) {
			t.obey(stop)
		}
	}
	for _, attempt := range orders.Forgets {
		if t := k.tasks[attempt]; t != nil && t.exit != nil {
			delete(k.tasks, attempt)
			delete(k.changed, t)
		}
	}
	for _, watch := range orders.Watches {
		if t := k.tasks[watch.Attempt]; t != nil && t.logEnd > watch.Offset {
			k.announce(t)
		} else if t != nil {
			t.watched = true
		}
	}
	k.applyInput(orders)
	for _, retime := range orders.Retimes {
		if t := k.tasks[retime.Attempt]; t != nil {
			t.setLimit(retime.Time.AsDuration())
		}
	}
	for _, order := range orders.Prepares {
		k.prepare(order)
	}
	for _, id := range orders.Abandons {
		k.abandon(id)
	}
}

// applyInput carries out the orders about standard input and terminals. The caller holds mu.
func (k *keeper) applyInput(orders *keeperv1.Orders) {
	for _, feed := range orders.Feeds {
		if t := k.tasks[feed.Attempt]; t != nil {
			t.feed(feed)
		}
	}
	for _, window := range orders.Windows {
		if t := k.tasks[window.Attempt]; t != nil {
			t.terminal.resize(window.Terminal)
		}
	}
}

// applyLending carries out the orders about classes and use. The caller holds mu.
func (k *keeper) applyLending(orders *keeperv1.Orders) {
	for _, order := range orders.Reclasses {
		if t := k.tasks[order.Attempt]; t != nil && t.exit == nil {
			t.reclass(order.Revocable)
		}
	}
	for _, order := range orders.Throttles {
		if t := k.tasks[order.Attempt]; t != nil {
			t.throttle(order.On)
		}
	}
	if orders.Measure != 0 {
		k.measureID = orders.Measure
		sleep.Wake(k.measure)
	}
}

func (k *keeper) start(program *keeperv1.Program, spec *keeperv1.Task) {
	if k.closed || k.tasks[spec.Attempt] != nil {
		return
	}
	t := newTask(k, program, spec)
	if spec.Host != "" {
		k.tasks[spec.Host].admit(t)
	} else {
		if t.fetch = k.caches.hold(program); t.fetch != nil {
			t.fetch.insistent.Store(true)
		}
		if program.Gang != nil {
			t.gang = k.joinGang(program.Gang)
		}
	}
	k.tasks[t.id] = t
	k.running++
	if k.doomed {
		t.stop(causeNodeLost, 0)
	}
	t.setLimit(t.program.Time.AsDuration())
	go t.run()
}

// doom kills every task, present and future. The caller holds mu.
func (k *keeper) doom() {
	k.doomed = true
	for _, t := range k.tasks {
		t.stop(causeNodeLost, 0)
	}
}

// rest is how long after its last task the keeper returns its garbage to the system.
// An idle process makes none, so it would be minutes before the collector ran by itself.
const rest = 10 * time.Second

// awaitEnd returns once the keeper has nothing left to keep, and has closed its ledger.
func (k *keeper) awaitEnd(terminated <-chan os.Signal) {
	var retry, rested <-chan time.Time
	for {
		select {
		case <-k.quiet:
			rested = time.After(rest)
		case <-rested:
			debug.FreeOSMemory()
		case <-retry:
		case <-terminated:
			k.mu.Lock()
			k.doom()
			k.mu.Unlock()
		}
		closed, err := k.closeIfIdle()
		if closed {
			return
		} else if err != nil {
			retry = time.After(recheck)
		}
	}
}

func (k *keeper) closeIfIdle() (bool, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.running > 0 || !k.deserted && !k.doomed {
		return false, nil
	}
	// Exits that a full disk did not take exist only here, so stay for the next agent.
	if err := k.ledger.close(); err != nil && !k.doomed && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	k.closed = true
	return true, nil
}

func (k *keeper) cleanUp() {
	k.caches.close()
	// No task is left, so neither should any descendant be.
	for {
		reaped := k.reaper.OrphanReaped()
		if !process.HasChildren() {
			break
		}
		table, _ := k.scanner.Scan()
		for _, stray := range table.Family(func(p process.Info) bool { return p.Parent == os.Getpid() }) {
			stray.Signal(unix.SIGKILL)
		}
		select {
		case <-reaped:
		case <-time.After(recheck):
		}
	}
	removeBin(k.config.PublicBin)
	removePublicTokens(k.config.PublicTokens)
	if k.tree != nil {
		if err := k.tree.Vacate(); err != nil {
			k.log.Warn("cannot remove the keeper's cgroups", "error", err)
		}
	}
}
