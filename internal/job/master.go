package job

import (
	"fmt"
	"slices"
	"time"
)

// MasterStatus is the part of a status that only jobs with a master use.
type MasterStatus struct {
	// Tasks is how many the master has launched. They are numbered from 1.
	Tasks int
	// Failures and Losses are the times of the master's ends that still count.
	Failures, Losses []time.Time
}

// noMaster is the status of all the jobs of other kinds. Nothing writes it.
var noMaster MasterStatus

func newMasterStatus(kind Kind) *MasterStatus {
	if kind == Master {
		return &MasterStatus{}
	}
	return &noMaster
}

// master runs one task, which launches the others. They are never retried: that is the master's to decide.
type master struct{ *Job }

// masterRanks returns the ranks of a job whose master has launched that many tasks.
func (s *Spec) masterRanks(tasks int) Ranks {
	if s.External {
		return Ranks{spans: []span{{first: 1, step: 1, count: tasks}}}
	}
	return Sequence(tasks + 1)
}

// IsMaster reports whether the task with the given index is the job's master.
func (s *Spec) IsMaster(index int) bool { return s.Kind == Master && !s.External && index == 0 }

// Directed reports whether the job has a master that can act.
func (j *Job) Directed() bool {
	return j.Kind == Master && !j.Ending() && len(j.Awaits) == 0 && (j.External || j.TaskState(0) == Running)
}

// Ending reports whether the job has ended, or may start nothing more.
func (j *Job) Ending() bool {
	return j.Ended() || j.Cancelling || j.Closing || j.Gang.concluded()
}

// Register notes that a master has begun a session, which for an external one is the job's start.
func (j *Job) Register(now time.Time, session int) {
	if j.Started.IsZero() {
		j.Started = now
	}
	j.Note(now, "registered", "the master's session %d", session)
}

// Verdict returns the failure of a job whose master has finished it with that code, and perhaps a message.
func Verdict(code int, message string) Failure {
	f := Failure{Cause: Exited, Code: code, Message: fmt.Sprintf("its master finished it with code %d", code)}
	if message != "" {
		f.Message += ": " + message
	}
	return f
}

// Launch begins a task for the master, and returns its first attempt.
func (j *Job) Launch(now time.Time, rank int, slot Slot) *Attempt {
	j.Master.Tasks++
	j.Ranks.spans = j.masterRanks(j.Master.Tasks).spans
	j.SetRank(j.Master.Tasks, rank)
	j.counts.Pending++
	return j.begin(now, j.Ranks.Len()-1, slot)
}

// SetRank gives the launched task with that number a rank, which is that number unless a proxy placed it, or the job is a stand-in.
func (j *Job) SetRank(number, rank int) {
	if rank != number {
		index, _ := Ranks{spans: j.Ranks.spans}.Index(number)
		j.Ranks.replace(index, rank)
	}
}

// Close gives a service or a master's job its verdict, where the zero value is success, and returns the tasks to stop. The master is not among them.
func (j *Job) Close(now time.Time, verdict Failure) (stop []*Attempt) {
	if j.Ending() {
		return nil
	}
	if j.Closing, j.Failure = true, verdict; verdict.Code != 0 {
		j.Note(now, "failed", "%s", verdict.Message)
	}
	for _, a := range j.live {
		if !j.IsMaster(a.Index) || a.Standby {
			stop = append(stop, a)
		}
	}
	return stop
}

// Vacated tells a service or a master's job that it holds no allocation, which it waits for before it ends.
func (j *Job) Vacated(now time.Time) {
	switch {
	case j.Ended() || !j.Ending():
	case j.Cancelling:
		j.finish(now, Cancelled)
	case j.Failure.Code == 0:
		j.finish(now, Succeeded)
	default:
		j.finish(now, Failed)
	}
}

// JudgeBy has a master's next end count against the retries of its own version, which need not be the job's latest.
func (j *Job) JudgeBy(spec Spec) { j.Retries, j.RetryWindow = spec.Retries, spec.RetryWindow }

// Standby returns the master that runs beside the one in control, or nil.
func (j *Job) Standby() *Attempt {
	a := j.newest(0)
	// The master in control may have restarted since it began.
	for a != nil && (!a.Standby || a.Ended()) {
		a = a.Previous
	}
	return a
}

// BeginStandby starts the new version of a master beside the one in control.
func (j *Job) BeginStandby(now time.Time) *Attempt {
	a := j.beginIn(now, 0, j.Latest(0).Slot, j.Rollout.To, true)
	j.Note(now, "standby", "attempt %d of the master, in version %d", a.Number, a.Version)
	return a
}

// TakeOver gives the standby control, and returns the old master, which is to be stopped.
func (j *Job) TakeOver(now time.Time, event int64) (old *Attempt) {
	old, a := j.Latest(0), j.Standby()
	a.Standby, old.Stopping, old.Keeps = false, Restarted, false
	j.Note(now, "took_over", "attempt %d of the master, at event %d", a.Number, event)
	return old
}

func (m master) wanted(int) int {
	if a := m.Latest(0); m.External || m.Closing || a != nil && (a.Outcome != Pending || a.Keeps) {
		return 0
	}
	return 1
}

func (m master) start(now time.Time, _ int, slots []Slot) []*Attempt {
	a := m.begin(now, 0, slots[0])
	m.Note(now, "started", "attempt %d of the master, on node %s", a.Number, a.Node)
	return []*Attempt{a}
}

func (m master) end(now time.Time, a *Attempt) []*Attempt {
	state, failure := m.finalState(a), m.failureOf(a)
	if a.Exit.Cause == ByCancel || a.Exit.Cause == Restarted {
		state = Cancelled
	}
	switch {
	case m.Ending() || m.IsMaster(a.Index) && a != m.Latest(0):
		if a.Keeps = false; a.Standby && !m.Ending() && a.Stopping != ByCancel {
			m.TurnBack(now, failure.Message)
		}
	case !m.IsMaster(a.Index):
		if a.Keeps {
			state = Pending
		}
	case m.isRestart(now, a):
		state = Pending
	case state == Succeeded:
		m.setOutcome(a, state)
		return m.Close(now, Failure{})
	case m.spend(now, a.Exit.Cause):
		state = Pending
		m.Note(now, "requeued", "%s", failure.Message)
	default:
		m.setOutcome(a, state)
		return m.Close(now, failure)
	}
	m.setOutcome(a, state)
	return nil
}

// isRestart reports whether the end of the master in control costs nothing, and decides whether it keeps its allocation.
func (m master) isRestart(now time.Time, a *Attempt) bool {
	message := m.failureOf(a).Message
	if r := m.Rollout; r.Handoff && a.Version != r.To {
		// What it had not acknowledged may have been acted on, so only its own successor can tell what to do.
		m.TurnBack(now, message)
	}
	switch {
	case a.Stopping == Restarted:
		a.Keeps = a.Keeps && a.Exit.Cause != NodeLost && a.Exit.Cause != Evicted
		return true
	case a.exitedToRestart():
		m.Note(now, "restarting", "rank 0 asked for it")
	case a.Exit.succeeded():
		return false
	case m.failsTrial(a):
		m.TurnBack(now, message)
	case a.Stopping == "" && a.FetchFailed(a.Exit.Cause):
		m.Note(now, "restarting", "%s; it tries again with the artifacts that it had", message)
	default:
		return false
	}
	a.Keeps = true
	return true
}

// spend counts a master's end among those within the retry window, and reports whether another attempt follows.
func (m master) spend(now time.Time, cause Cause) bool {
	// A master that is killed has not chosen to end its job, so it counts as one that was lost.
	if cause == Signalled || cause == OOM {
		cause = NodeLost
	}
	s, expired := m.Master, func(t time.Time) bool { return now.Sub(t) >= m.RetryWindow }
	s.Failures, s.Losses = slices.DeleteFunc(s.Failures, expired), slices.DeleteFunc(s.Losses, expired)
	budget := Budget{Failures: len(s.Failures), Losses: len(s.Losses)}
	again := budget.spend(cause, m.Spec)
	if budget.Failures > len(s.Failures) {
		s.Failures = append(s.Failures, now)
	}
	if budget.Losses > len(s.Losses) {
		s.Losses = append(s.Losses, now)
	}
	return again
}

func (master) interrupt(a *Attempt, cause Cause) []*Attempt { return stopAlone(a, cause) }

// adoptable never holds: the master has been told of the loss, and may have acted on it.
func (master) adoptable([]*Attempt) bool { return false }

func (master) adopt([]*Attempt) {}

func (master) restore(*Attempt) {}
