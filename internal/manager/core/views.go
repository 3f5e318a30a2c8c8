package core

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/launch"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

const pausedReason = "most or all nodes are silent, so none counts as lost; `heddle nodes remove` gives one up"

func stamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

func (c *Core) jobView(caller *User, e *entry) *heddlev1.Job {
	spec, counts := e.plan().Spec, e.Counts()
	view := &heddlev1.Job{
		Id: e.name, Name: spec.Name, Kind: spec.Kind, User: e.user, Queue: spec.Queue, State: string(e.State()),
		SubmittedAt: stamp(e.Submitted), StartedAt: stamp(e.Started), FinishedAt: stamp(e.Finished),
		Priority: spec.Priority, Revision: int32(e.Revision), Held: e.HeldBy != "" && !e.Ended(), Preemptible: spec.Preemptible, Revocable: spec.Revocable, Restored: e.restored(), Traceparent: e.span.String(),
		Counts: &heddlev1.Counts{
			Pending: int32(counts.Pending), Running: int32(counts.Running), Succeeded: int32(counts.Succeeded),
			Failed: int32(counts.Failed), Cancelled: int32(counts.Cancelled),
		},
	}
	if len(e.allocations) > 0 {
		view.Allocated, view.AllocatedRevocable, view.Used = e.amounts.held.Map(), e.amounts.revocable.Map(), e.amounts.used.Map()
	}
	if e.origin != nil {
		view.Origin = qualified(e.origin.Cluster, e.origin.Job)
	}
	if e.master != nil {
		view.Master = c.masterView(caller, e)
	}
	if e.Lasting() && !e.External {
		view.Version, view.Rollout = strconv.Itoa(e.Version), c.rolloutView(caller, e)
	}
	if e.Kind == job.Service {
		view.Ready = int32(len(slices.DeleteFunc(e.Live(), func(a *job.Attempt) bool { return !e.isReady(a) })))
	}
	view.ReasonCode, view.Reason = c.reason(caller, e)
	if e.Ended() {
		view.ExitCode = wrapperspb.Int32(int32(e.Failure.Code))
	}
	return view
}

// messageFor returns as much of a failure's or an event's message as the caller may see.
func (e *entry) messageFor(caller *User, message string) string {
	if e.ownedBy(caller) {
		return message
	}
	return job.WithoutDetail(message)
}

func (e *entry) versionOf(a *job.Attempt) string {
	if task := e.launched(a.Index); task != nil {
		return programOf(task, a).GetVersion()
	} else if e.Resident(a.Index) {
		return strconv.Itoa(a.Version)
	}
	return ""
}

func attemptView(caller *User, e *entry, a *job.Attempt) *heddlev1.Attempt {
	view := &heddlev1.Attempt{
		Rank: int32(e.Ranks.At(a.Index)), Attempt: int32(a.Number), Node: a.Node, Gpus: convert[int32](a.Devices),
		StartedAt: stamp(a.Started), FinishedAt: stamp(a.Exit.Time), Cause: string(a.Exit.Cause), Signal: a.Exit.Signal,
		CpuSeconds: a.Exit.CPUTime.Seconds(), PeakMem: float64(a.Exit.PeakMem), HasOutput: a.HasOutput,
		Version: e.versionOf(a), Ready: e.isReady(a), Standby: a.Standby, Ports: a.Ports,
	}
	if e.ownedBy(caller) {
		if view.Message = a.Exit.Message; !a.Ended() {
			view.Message = a.Unready
		}
	}
	if a.Ended() && a.Exit.Code != job.NoCode {
		view.ExitCode = wrapperspb.Int32(a.Exit.Code)
	}
	return view
}

func taskView(caller *User, e *entry, index int) *heddlev1.Task {
	group, _ := e.GroupOf(index)
	g := e.plan().Spec.Groups[group]
	view := &heddlev1.Task{Rank: int32(e.Ranks.At(index)), Group: g.Name, State: string(e.TaskState(index)), Resources: g.Resources}
	if task := e.launched(index); task != nil {
		view.Name, view.Group, view.Resources = task.Name, launch.TaskGroup, vectorOf(programOf(task, e.Latest(index)).Size).Map()
	}
	latest := e.Latest(index)
	if latest != nil {
		for _, a := range e.History(index) {
			view.Attempts = append(view.Attempts, attemptView(caller, e, a))
		}
		a := attemptView(caller, e, latest)
		if held := e.allocations[latest.Allocation]; held != nil {
			if view.Revocable = held.revocable() && !latest.Ended(); e.Resident(index) {
				view.Resources = held.Size.Map()
			}
		}
		view.Version, view.Ready, view.Ports = a.Version, a.Ready, a.Ports
		view.Node, view.Attempt, view.ExitCode, view.Cause, view.Gpus = a.Node, a.Attempt, a.ExitCode, a.Cause, a.Gpus
		view.StartedAt, view.FinishedAt, view.CpuSeconds, view.PeakMem, view.Message = a.StartedAt, a.FinishedAt, a.CpuSeconds, a.PeakMem, a.Message
	}
	// A task that was cancelled while it waited has no attempt to bear the cause.
	if view.State == string(job.Cancelled) && (latest == nil || latest.Outcome == job.Pending || e.Gang.Requeued) {
		view.Cause = string(cmp.Or(e.Failure.Cause, job.ByCancel))
	}
	return view
}

func (c *Core) nodeView(n *node) *heddlev1.Node {
	view := &heddlev1.Node{
		Name: n.Name, State: n.state(), Reason: n.Drain.GetReason(), Version: n.Info.GetVersion(), Labels: n.Info.GetLabels(),
		Address: n.Info.GetAddress(), Isolation: n.Info.GetIsolation(), Account: n.Info.GetAccount(), HealthProblem: n.healthProblem(),
	}
	var capacity, allocated, revocable resource.Vector
	if n.place != nil {
		capacity = n.place.Capacity
		allocated, revocable = n.place.Allocated()
		view.Devices = deviceViews(n.place)
		for held := range n.place.Allocations() {
			if known, ok := held.Data.(*allocation); ok {
				view.Running += int32(len(known.attempts))
			}
		}
		view.Running, view.UnknownJobs = view.Running+int32(len(n.unknown)), n.unknownJobs()
	}
	view.Capacity, view.Allocated = capacity.Map(), allocated.Map()
	n.showLevels(view, revocable)
	for name := range view.Capacity {
		view.Allocated[name] += 0
	}
	switch {
	case view.State == "unreachable" && c.liveness.paused():
		view.Reason = pausedReason
	case view.State == "ready" && len(n.strays) > 0:
		view.Reason = fmt.Sprintf("it takes no tasks until %d replaced attempts on it are dead", len(n.strays))
	case view.Reason == "" && len(n.unknown) > 0:
		view.Reason = fmt.Sprintf("it runs %d tasks that began after the backup, as of job %s", len(n.unknown), view.UnknownJobs[0])
	}
	return view
}

func deviceViews(n *sched.Node) (views []*heddlev1.Device) {
	for _, d := range n.Devices() {
		views = append(views, &heddlev1.Device{Allocated: resource.ToFloat(resource.GPU, d.Reserved), Revocable: resource.ToFloat(resource.GPU, d.Revocable)})
	}
	return views
}

func (n *node) state() string {
	switch {
	case n.Lost:
		return "lost"
	case n.session == 0:
		return "unreachable"
	case n.Drain == nil:
		return "ready"
	case len(heldOn(n))+len(n.unknown) > 0:
		return "draining"
	}
	return "drained"
}
