package format

import (
	"fmt"
	"slices"
	"strings"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// The classes of jobs and tasks.
const (
	Guaranteed  = "guaranteed"
	Preemptible = "preemptible"
	Revocable   = "revocable"
)

var States = []string{client.StatePending, client.StateRunning, client.StateSucceeded, client.StateFailed, client.StateCancelled}

func Counts(c *heddlev1.Counts) string {
	var parts []string
	for i, count := range []int32{c.GetPending(), c.GetRunning(), c.GetSucceeded(), c.GetFailed(), c.GetCancelled()} {
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", count, States[i]))
		}
	}
	return strings.Join(parts, ", ")
}

func TaskCount(job *heddlev1.Job) int32 {
	c := job.GetCounts()
	return c.GetPending() + c.GetRunning() + c.GetSucceeded() + c.GetFailed() + c.GetCancelled()
}

// Outcome says in a sentence how a job stands.
func Outcome(job *heddlev1.Job) string {
	verb := "is " + job.State
	switch job.State {
	case client.StateSucceeded, client.StateFailed:
		verb = job.State
	case client.StateCancelled:
		verb = "was cancelled"
	}
	if job.Reason == "" {
		return fmt.Sprintf("job %s %s", job.Id, verb)
	}
	return Printable(fmt.Sprintf("job %s %s: %s", job.Id, verb, job.Reason))
}

// RollingOut reports whether a job has a rollout under way.
func RollingOut(job *heddlev1.Job) bool {
	return job.Rollout != nil && !client.RolloutEnded(job.Rollout.State)
}

// Rollout says in a sentence how a rollout stands.
func Rollout(r *heddlev1.Rollout) string {
	var text string
	switch from, to := r.GetFromVersion(), r.GetToVersion(); r.GetState() {
	case client.RolloutCommitted:
		return fmt.Sprintf("version %s was committed, in place of %s", to, from)
	case client.RolloutRolledBack:
		return strings.TrimSuffix(fmt.Sprintf("version %s was rolled back to %s: %s", to, from, r.Failure), ": ")
	case client.RolloutFailed:
		return strings.TrimSuffix(fmt.Sprintf("the rollout from version %s to %s failed: %s", from, to, r.Failure), ": ")
	case client.RolloutRollingBack:
		text = fmt.Sprintf("rolling back from version %s to %s (%s)", to, from, r.Failure)
	case client.RolloutCanary:
		text = fmt.Sprintf("trying version %s beside %s", to, from)
	default:
		text = fmt.Sprintf("rolling from version %s to %s", from, to)
	}
	return strings.TrimSuffix(fmt.Sprintf("%s, %d of %d ready; %s", text, r.GetReady(), r.GetTasks(), r.GetMessage()), "; ")
}

// UnfinishedTasks leaves out the ranks that a service was scaled down from.
func UnfinishedTasks(job *heddlev1.Job) int32 {
	return job.GetCounts().GetPending() + job.GetCounts().GetRunning()
}

// Tasks counts a job's tasks by state, and a service's by readiness too.
func Tasks(job *heddlev1.Job) string {
	if job.Kind != client.KindService || job.GetCounts().GetRunning() == 0 {
		return Counts(job.Counts)
	}
	return fmt.Sprintf("%s (%d ready)", Counts(job.Counts), job.Ready)
}

// Standing gives a job's reason, or else what there is to say of its version.
func Standing(job *heddlev1.Job) string {
	switch {
	case RollingOut(job):
		return strings.TrimPrefix(job.Reason+"; "+Rollout(job.Rollout), "; ")
	case job.Reason == "" && job.Rollout != nil && !client.Ended(job.State):
		return "runs version " + job.Version
	}
	return job.Reason
}

// Class goes by what a job holds, since promotion and demotion change that, and else by what it asked for.
func Class(job *heddlev1.Job) string {
	held, revocable := Resources(job.Allocated), Resources(job.AllocatedRevocable)
	switch {
	case revocable != "" && revocable != held:
		return "mixed"
	case revocable != "" || held == "" && job.Revocable:
		return Revocable
	case job.Preemptible:
		return Preemptible
	}
	return Guaranteed
}

// Progress returns the part of a job that is done, from 0 to 1: of an array's tasks, or as its master has said.
func Progress(job *heddlev1.Job) (done float64, known bool) {
	if said := job.GetMaster().GetProgress(); said > 0 {
		return min(said, 1), true
	}
	if all := TaskCount(job); job.Kind == client.KindArray && all > 1 {
		return float64(all-UnfinishedTasks(job)) / float64(all), true
	}
	return 0, false
}

// GroupCommand is Command for a group, whose words need not be UTF-8.
func GroupCommand(group *heddlev1.Group) string {
	words := slices.Clone(group.Command)
	for _, word := range group.CommandBytes {
		words = append(words, string(word))
	}
	return Command(words)
}

// CPUTime writes what a task's latest attempt has used.
func CPUTime(t *heddlev1.Task) string {
	if t.CpuSeconds <= 0 {
		return ""
	}
	return resource.FormatDuration(time.Duration(t.CpuSeconds * float64(time.Second)))
}

// PeakMem writes the most that a task's latest attempt has held.
func PeakMem(t *heddlev1.Task) string {
	if t.PeakMem <= 0 {
		return ""
	}
	return Amount(resource.Mem, t.PeakMem)
}
