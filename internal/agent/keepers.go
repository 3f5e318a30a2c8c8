package agent

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/heddle-scheduler/heddle/internal/keeper"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/tasklog"
)

const (
	// exitTimeout bounds the wait, at Close, for keepers that are on their way out.
	exitTimeout = 30 * time.Second
	// minKeeperLife paces the replacement of keepers that die young.
	minKeeperLife = 200 * time.Millisecond
)

// takeOver loads the journal's records, and squares them with the keepers that an earlier agent left.
func (d *dispatcher) takeOver(records map[string]*keeperv1.Record, keepers []*keeper.Handle) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	present := map[string]bool{}
	for _, h := range keepers {
		present[h.Name()] = true
	}
	for id, record := range records {
		state := record.Ended
		if state == nil && present[record.Keeper] {
			state = &keeperv1.State{Attempt: id}
		} else if state == nil {
			state = d.lost(id)
		}
		key, _ := parseID(id)
		d.attempts.markPlaced(id, record.Placed)
		d.attempts.inherit(id, record.Origin)
		d.attempts.add(key, record.Keeper, state)
	}
	for _, h := range keepers {
		states, err := h.Connect()
		if errors.Is(err, keeper.ErrGone) {
			remains := d.readRemains(h)
			d.followers.Go(func() { d.bury(h, remains) })
			continue
		} else if err != nil {
			return err
		}
		if d.reconcile(h, states); d.current != d.links[h.Name()] {
			d.log.Info("a keeper of another build or other settings keeps its tasks until they end", "keeper", h.Name())
		}
		d.followers.Go(func() { d.follow(h) })
	}
	return d.ensureKeeper()
}

func (d *dispatcher) ensureKeeper() error {
	if d.current != nil {
		return nil
	}
	h, err := d.spawner.Spawn()
	if err != nil {
		return err
	}
	d.reconcile(h, nil)
	d.followers.Go(func() { d.follow(h) })
	return nil
}

// reconcile links a keeper that has just told all that it knows. The caller holds mu.
func (d *dispatcher) reconcile(h *keeper.Handle, states []*keeperv1.State) {
	l := &link{Handle: h, unsent: &keeperv1.Orders{}, readings: make(chan *keeperv1.Reading, 1)}
	d.links[h.Name()] = l
	if d.current == nil && d.spawner.Matches(h) {
		d.current = l
	}
	unheard := d.attempts.of(h.Name())
	for _, state := range states {
		delete(unheard, state.Attempt)
		// The keeper missed its forget, or the journal is older than the keeper. The manager knows which.
		if key, ok := parseID(state.Attempt); ok && !d.attempts.has(state.Attempt) {
			d.attempts.add(key, h.Name(), state)
			d.unsaved[state.Attempt] = &keeperv1.Record{Keeper: h.Name()}
		}
	}
	d.attempts.update(h.Name(), states...)
	d.tokens.adopt(states)
	for id, state := range unheard {
		if state.Exit == nil {
			d.dropUnstarted(id)
		}
	}
	d.flush()
}

// dropUnstarted takes back an attempt that never reached its keeper. The manager
// launches it again when it misses it in a hello.
func (d *dispatcher) dropUnstarted(id string) {
	d.attempts.remove(id)
	d.unsaved[id] = nil
	d.endSession(errReconcile)
}

func (d *dispatcher) lost(id string) *keeperv1.State {
	state := &keeperv1.State{Attempt: id, Exit: keeper.Lost(d.Name())}
	if _, last := d.attempts.find(id); last != nil {
		state.StartedAt, state.FetchedAt = last.StartedAt, last.FetchedAt
	}
	if tasklog.Seal(filepath.Join(d.config.logsDir(), id)) {
		state.LogEnd = 1
	}
	return state
}

// follow takes in one keeper's updates, until the keeper or the agent ends.
func (d *dispatcher) follow(h *keeper.Handle) {
	for began := time.Now(); ; {
		d.listen(h)
		if !d.reconnect(h) {
			if d.life.Err() != nil {
				return
			}
			d.mu.Lock()
			remains := d.readRemains(h)
			d.mu.Unlock()
			d.followers.Go(func() { d.replace(minKeeperLife - time.Since(began)) })
			d.bury(h, remains)
			return
		}
	}
}

// listen returns when the connection breaks, or when a keeper that was draining has left.
func (d *dispatcher) listen(h *keeper.Handle) {
	d.mu.Lock()
	l := d.links[h.Name()]
	draining := d.current != l
	d.mu.Unlock()
	for !draining || d.attempts.busy(h.Name()) {
		update, err := h.Receive()
		if err != nil {
			return
		}
		d.lender.noteKills(update.States)
		d.attempts.update(h.Name(), update.States...)
		if update.Reading != nil {
			l.offer(update.Reading)
		}
		d.fitness.hear(update.Prepared)
		d.preparations.answer(update.Prepared...)
	}
	h.Close()
	ctx, cancel := context.WithTimeout(d.life, exitTimeout)
	defer cancel()
	if err := h.AwaitExit(ctx); err != nil && d.life.Err() == nil {
		d.log.Warn("an old keeper stays", "error", err)
	}
}

// reconnect reports whether the keeper is linked again. If not, it is gone, or the agent is closing.
func (d *dispatcher) reconnect(h *keeper.Handle) bool {
	d.mu.Lock()
	if d.life.Err() != nil {
		d.mu.Unlock()
		return false
	}
	if d.current == d.links[h.Name()] {
		d.current = nil
	}
	delete(d.links, h.Name())
	d.preparations.lose(h.Name(), d.Name())
	d.mu.Unlock()
	for {
		states, err := h.Connect()
		if errors.Is(err, keeper.ErrGone) {
			return false
		} else if err == nil {
			return d.relink(h, states)
		}
		d.log.Warn("cannot reach a keeper", "error", err)
		if !sleep.For(d.life, maxBackoff) {
			return false
		}
	}
}

func (d *dispatcher) relink(h *keeper.Handle, states []*keeperv1.State) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life.Err() != nil {
		h.Close()
		return false
	}
	d.reconcile(h, states)
	d.endSession(errReconcile)
	return true
}

// replace starts a keeper ahead of need. A launch does not wait for it, but starts one itself.
func (d *dispatcher) replace(delay time.Duration) {
	sleep.For(d.life, delay)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life.Err() == nil {
		if err := d.ensureKeeper(); err != nil {
			d.log.Error("the node has no keeper; the next launch tries again", "error", err)
		}
	}
}

// readRemains takes in what a keeper that is gone had written. The caller holds mu.
func (d *dispatcher) readRemains(h *keeper.Handle) *keeper.Remains {
	remains := h.Remains()
	if words := remains.LastWords(); !remains.Orderly() || words != "" {
		d.log.Warn("a keeper has ended; any tasks that it still had are lost", "keeper", h.Name(), "said", words)
	}
	var ends []*keeperv1.State
	for id, state := range d.attempts.of(h.Name()) {
		if ended := remains.Ended(id); ended != nil {
			ends = append(ends, ended)
		} else if remains.Orderly() && state.Exit == nil {
			d.dropUnstarted(id)
		}
	}
	d.attempts.update(h.Name(), ends...)
	return remains
}

// bury kills what a keeper left running, reports each such attempt as lost once it is gone, and removes the keeper's folder.
func (d *dispatcher) bury(h *keeper.Handle, remains *keeper.Remains) {
	for wait := time.Millisecond; ; wait = min(2*wait, maxBackoff) {
		survivors := remains.Sweep()
		states := d.attempts.of(h.Name())
		// A host lasts as long as its guests.
		lasting := map[string]bool{}
		for id, state := range states {
			if key, _ := parseID(id); state.Exit == nil && survivors.Include(id) {
				lasting[id], lasting[hostID(key)] = true, true
			}
		}
		var lost []*keeperv1.State
		for id, state := range states {
			if state.Exit == nil && !lasting[id] {
				lost = append(lost, d.lost(id))
			}
		}
		d.attempts.update(h.Name(), lost...)
		if survivors.None() {
			break
		}
		if !sleep.For(d.life, wait) {
			return
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, state := range d.attempts.of(h.Name()) {
		d.unsaved[id] = &keeperv1.Record{Keeper: h.Name(), Ended: state}
	}
	err := d.save()
	if err == nil {
		err = remains.Remove()
	}
	if err != nil {
		d.log.Warn("a keeper's folder stays until the agent's next start", "keeper", h.Name(), "error", err)
	}
}

// close leaves the keepers, and waits for those that this ends. The agent's life is over.
func (d *dispatcher) close() error {
	d.mu.Lock()
	d.noteTold()
	d.flush()
	var leaving []*link
	for name, l := range d.links {
		if l.Close(); d.config.Ephemeral && l == d.current || !d.attempts.busy(name) {
			leaving = append(leaving, l)
		}
	}
	d.mu.Unlock()
	d.followers.Wait()

	ctx, cancel := context.WithTimeout(context.Background(), exitTimeout)
	defer cancel()
	var failures []error
	for _, l := range leaving {
		failures = append(failures, l.AwaitExit(ctx))
	}
	return errors.Join(failures...)
}
