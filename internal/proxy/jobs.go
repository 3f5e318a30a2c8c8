package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/member"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// saveDelay is how long changes gather for one sync, and so how much a crash can lose.
const saveDelay = 100 * time.Millisecond

// job is one job's chain. It lasts from the job's first call until all who called have ended.
type job struct {
	id      string
	chain   interceptor
	durable map[string]durable
	// lost says why the job's state could not be recovered. Such a job has no chain.
	lost  error
	life  context.Context
	end   context.CancelFunc
	dirty atomic.Bool
	// newest is the highest number among the callers of rank 0.
	newest atomic.Int32

	// The proxy's mu guards these. callers have made a master's calls, and are stored with the state
	// that those leave. visitors have made only others, so a gang's coordination writes nothing.
	callers, visitors map[auth.Attempt]bool
	// recorded is set once the job may have a record.
	recorded bool
}

func jobID(who auth.Attempt) string { return who.Incarnation + "/" + who.Job }

func (p *Proxy) restore(stored *snapshot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, record := range stored.jobs {
		j := p.addJob(id, record.States, nil)
		j.recorded = true
		for _, caller := range record.Callers {
			who := attemptOf(caller.Key, caller.Node)
			if p.attempt(who, time.Time{}); j.lost != nil {
				p.fail(j, who)
			}
			j.setCaller(who, true)
		}
	}
	for id, damage := range stored.damaged {
		p.addJob(id, nil, damage).recorded = true
		sleep.Wake(p.occupied)
	}
}

// addJob makes a job's chain, from the manager's end. The caller holds mu.
func (p *Proxy) addJob(id string, states map[string][]byte, lost error) *job {
	j := &job{id: id, chain: forwarder{p}, durable: map[string]durable{}, lost: lost, callers: map[auth.Attempt]bool{}, visitors: map[auth.Attempt]bool{}}
	j.life, j.end = context.WithCancel(p.life)
	p.jobs[id] = j
	p.metrics.jobs.Inc()
	for _, name := range slices.Backward(p.settings.Interceptors) {
		if j.lost != nil {
			break
		}
		j.chain, j.lost = interceptorKinds()[name](link{
			settings: p.settings, log: p.log, metrics: p.metrics, next: j.chain, life: j.life, cluster: p.cluster,
			save:       func() error { return p.saveNow(j) },
			changed:    func() { p.touch(j) },
			newest:     j.newest.Load,
			background: func(work func(context.Context)) { p.spawn(func() { work(j.life) }) },
		}, states[name])
		if d, ok := j.chain.(durable); ok {
			j.durable[name] = d
		}
	}
	if j.lost != nil {
		p.log.Error("a job's state cannot be recovered, so that job fails", "job", id, "error", j.lost)
	}
	return j
}

// chainFor returns the chain for a caller's job.
func (p *Proxy) chainFor(caller bearer, asMaster bool) (interceptor, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.attempt(caller.Attempt, caller.expires)
	j := p.jobs[jobID(caller.Attempt)]
	if j == nil {
		j = p.addJob(jobID(caller.Attempt), nil, nil)
	}
	if j.lost != nil {
		p.fail(j, caller.Attempt)
		return nil, connect.NewError(connect.CodeAborted, errors.New(j.lossMessage()))
	}
	if !asMaster {
		j.visitors[caller.Attempt] = true
	} else if !j.callers[caller.Attempt] {
		j.setCaller(caller.Attempt, true)
		j.recorded = true
		p.touch(j)
	}
	return j.chain, nil
}

// setCaller adds or removes one. The caller holds the proxy's mu.
func (j *job) setCaller(who auth.Attempt, calls bool) {
	if j.callers[who] = true; !calls {
		delete(j.callers, who)
	}
	if who.Rank != 0 {
		return
	}
	var newest int32
	for caller := range j.callers {
		if caller.Rank == 0 {
			newest = max(newest, caller.Number)
		}
	}
	j.newest.Store(newest)
}

func (j *job) lossMessage() string {
	return fmt.Sprintf("the proxy could not recover this job's state after a restart: %v; submit the job again", j.lost)
}

// fail has the manager fail a job whose state is lost, once for each of its attempts. The caller holds mu.
func (p *Proxy) fail(j *job, who auth.Attempt) {
	if j.callers[who] {
		return
	}
	j.setCaller(who, true)
	request := &proxyv1.FailJobRequest{Key: keyOf(who), Node: who.Node, Message: j.lossMessage()}
	p.spawn(func() {
		for {
			ctx, cancel := context.WithTimeout(j.life, member.AnswerTimeout)
			_, err := p.manager.FailJob(ctx, request)
			cancel()
			if err == nil || isGone(err) || !sleep.For(j.life, retryDelay) {
				return
			}
		}
	})
}

// release forgets an attempt that has ended, and its job with the last who called. The caller holds mu.
func (p *Proxy) release(who auth.Attempt) {
	delete(p.attempts, who)
	j := p.jobs[jobID(who)]
	if j == nil || !j.callers[who] && !j.visitors[who] {
		return
	}
	if delete(j.visitors, who); j.callers[who] {
		j.setCaller(who, false)
		p.touch(j)
	}
	if j.deserted() {
		p.drop(j)
	}
}

func (j *job) deserted() bool { return len(j.callers)+len(j.visitors) == 0 }

func (p *Proxy) drop(j *job) {
	j.end()
	delete(p.jobs, j.id)
	p.metrics.jobs.Dec()
	if j.recorded {
		p.dropped[j.id] = true
		sleep.Wake(p.unsaved)
	}
}

func (p *Proxy) touch(j *job) {
	j.dirty.Store(true)
	sleep.Wake(p.unsaved)
}

// saveNow is touch for a change that must be on disk before anything shows it.
func (p *Proxy) saveNow(j *job) error {
	if err := j.life.Err(); err != nil {
		return err
	}
	j.dirty.Store(true)
	return p.saveJobs()
}

func (p *Proxy) keepSaved() {
	for failing := false; sleep.Until(p.life, p.unsaved) && sleep.For(p.life, saveDelay); {
		err := p.saveJobs()
		if err != nil && !failing {
			p.log.Warn("cannot save the proxy's state; it keeps trying", "error", err)
		}
		failing = err != nil
	}
}

// saveJobs writes what has changed. The record of a job whose state is lost stays as it is, so that it still fails after another restart.
func (p *Proxy) saveJobs() (err error) {
	p.saving.Lock()
	defer p.saving.Unlock()
	records := map[string]*proxyv1.Job{}
	var changed []*job
	p.mu.Lock()
	for id := range p.dropped {
		records[id] = nil
	}
	clear(p.dropped)
	for id, j := range p.jobs {
		if j.lost == nil && j.dirty.Swap(false) {
			changed, records[id] = append(changed, j), &proxyv1.Job{States: map[string][]byte{}}
			for who := range j.callers {
				records[id].Callers = append(records[id].Callers, &proxyv1.Caller{Key: keyOf(who), Node: who.Node})
			}
		}
	}
	p.mu.Unlock()
	for _, j := range changed {
		for name, d := range j.durable {
			state, failure := proto.Marshal(d.state())
			records[j.id].States[name], err = state, errors.Join(err, failure)
		}
	}
	if err == nil && len(records) > 0 {
		err = p.store.saveJobs(records)
	}
	if err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		for id := range records {
			if j := p.jobs[id]; j != nil {
				j.recorded = true
				p.touch(j)
			} else {
				p.dropped[id] = true
				sleep.Wake(p.unsaved)
			}
		}
	}
	return err
}
