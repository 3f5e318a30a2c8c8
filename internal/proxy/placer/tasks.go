package placer

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	"github.com/heddle-scheduler/heddle/internal/placement"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
)

// maxTasks bounds the tasks of whose ends the manager has yet to tell.
const maxTasks = 2 * jobspec.MaxAsked

// allocation is one that the proxy has placed.
type allocation struct {
	*proxyv1.PlacedAllocation
	ask  *ask
	node *node
	task *proxyv1.PlacedTask
}

func (a *allocation) id() string { return a.Allocation.Id }

func running(task *proxyv1.PlacedTask) bool { return task.Task.State == string(job.Running) }

func (b *Book) hold(a *allocation) {
	b.allocations.Set(a.id(), a)
	a.ask.held++
	a.ask.placed++
	a.node.held++
}

// Placed reports whether an id is that of an allocation that the proxy has placed, which may have ended.
func (b *Book) Placed(id string) bool {
	_, managers := b.granted[id]
	return jobspec.IsPlacedID(b.master.GetKey().GetJob(), id) && !managers
}

// Task returns a task that the manager may not know as well as the proxy does, or nil.
func (b *Book) Task(name string) *heddlev1.MasterTask {
	task, _ := b.tasks.Get(name)
	return proto.CloneOf(task.GetTask())
}

// Launch starts a task in a placed allocation. The caller has made sure that the manager knows no task of that name.
func (b *Book) Launch(now time.Time, request *heddlev1.LaunchTaskRequest) (*heddlev1.MasterTask, error) {
	request = proto.CloneOf(request)
	if err := jobspec.CheckLaunch(request); err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	if task := b.Task(request.Name); task != nil {
		return task, nil
	}
	a, held := b.allocations.Get(request.Allocation)
	switch {
	case !held:
		return nil, refuse(connect.CodeFailedPrecondition, "the allocation %.40s has ended; its event says why", request.Allocation)
	case a.task != nil:
		return nil, refuse(connect.CodeFailedPrecondition, "the task %q still runs in the allocation %s", a.Task, a.id())
	case len(b.events.Queue) >= jobspec.MaxEvents:
		return nil, refuse(connect.CodeResourceExhausted, "%d events are unacknowledged, which is the limit; read them before you launch more", len(b.events.Queue))
	case !b.granting(now):
		return nil, refuse(connect.CodeUnavailable, "the proxy can start no more tasks until it has heard from the manager; try again")
	}
	request.Session = nil
	a.task = &proxyv1.PlacedTask{Request: request, Task: &heddlev1.MasterTask{
		Name: request.Name, Rank: b.nextRank, Allocation: a.id(), State: string(job.Running), Attempt: 1, Version: request.Version, Ready: request.Readiness == nil,
	}}
	a.Task, b.nextRank, b.unsaved = request.Name, b.nextRank+1, true
	b.tasks.Set(a.Task, a.task)
	b.tell(a.node, a.id())
	return b.Task(a.Task), nil
}

// hostOf returns the allocation in which one of the book's tasks runs, or nil.
func (b *Book) hostOf(task *proxyv1.PlacedTask) *allocation {
	if a, held := b.allocations.Get(task.GetTask().GetAllocation()); held && a.task == task {
		return a
	}
	return nil
}

// Stop stops a task, and reports whether it is one of the book's.
func (b *Book) Stop(name string) bool {
	task, ours := b.tasks.Get(name)
	a := b.hostOf(task)
	if a == nil {
		return ours
	}
	task.Stop, task.Task.Ready, b.unsaved = true, false, true
	if b.tell(a.node, a.id()); a.Detached && !task.Doubtful {
		task.Stray = true
		b.inquiries.Insert(name)
	}
	return true
}

// Release gives placed allocations back.
func (b *Book) Release(ids []string) {
	for _, id := range ids {
		if a, held := b.allocations.Get(id); held && !a.Released {
			if a.Released = true; a.task != nil {
				b.Stop(a.Task)
			}
			b.doom(a, placement.Released)
		}
	}
}

// doom ends an allocation now if it is idle, and otherwise with its task.
func (b *Book) doom(a *allocation, cause string) {
	if a.Ending, b.unsaved = cmp.Or(a.Ending, cause), true; a.task == nil {
		b.endAllocation(a)
	} else {
		b.tell(a.node, a.id())
	}
}

func (b *Book) endAllocation(a *allocation) {
	b.allocations.Delete(a.id())
	a.ask.held--
	a.ask.placed--
	a.node.held--
	b.forgetIfSpent(a.ask)
	b.tell(a.node, a.id())
	b.emit(&heddlev1.MasterEvent{Event: &heddlev1.MasterEvent_AllocationEnded{AllocationEnded: &heddlev1.AllocationEnded{Id: a.id(), Ask: a.ask.Name, Cause: a.Ending}}})
}

// ended returns a task as the manager will show it after an exit.
func ended(task *heddlev1.MasterTask, exit *agentv1.Exit) *heddlev1.MasterTask {
	task = proto.CloneOf(task)
	task.State, task.Cause, task.Message, task.Ready = string(job.Failed), exit.Cause, exit.Message, false
	if exit.Code != nil {
		task.ExitCode = wrapperspb.Int32(*exit.Code)
	}
	if cause := job.Cause(exit.Cause); cause == job.Exited && exit.GetCode() == 0 {
		task.State = string(job.Succeeded)
	} else if cause == job.ByCancel {
		task.State = string(job.Cancelled)
	}
	return task
}

// endTask tells the master of the end of an allocation's task.
func (b *Book) endTask(a *allocation, end *heddlev1.MasterTask) {
	a.task.Task, a.task.Request, a.task.Doubtful = end, nil, false
	a.task, a.Task = nil, ""
	b.emit(&heddlev1.MasterEvent{Event: &heddlev1.MasterEvent_TaskEnded{TaskEnded: end}})
	if cause := job.Cause(end.Cause); cause == job.NodeLost || cause == job.Evicted && a.Ending == "" {
		a.Ending = end.Cause
	}
	if a.Ending != "" || a.Detached {
		b.doom(a, placement.Released)
	}
}

// lose ends a task of which no node has reported an exit.
func (b *Book) lose(a *allocation, exit *agentv1.Exit) {
	end := ended(a.task.Task, exit)
	a.task.Lost, end.Unstarted = true, a.task.Unstarted
	b.endTask(a, end)
}

// Inquiry returns a task about which the manager must be asked, and whether to stop it or only to look it up. The name is empty if there is none.
func (b *Book) Inquiry() (name string, stop bool) {
	for b.inquiries.Len() > 0 {
		name, _ = b.inquiries.Min()
		if task, _ := b.tasks.Get(name); task.GetStray() || task.GetDoubtful() {
			return name, task.Stray
		}
		b.inquiries.Delete(name)
	}
	return "", false
}

// Answer takes the manager's answer to an inquiry: for a look-up, whether it has such a task. If so, its events tell of the end.
func (b *Book) Answer(name string, stop, known bool) {
	task, ours := b.tasks.Get(name)
	switch a := b.hostOf(task); {
	case !ours:
	case stop:
		task.Stray = false
	case a != nil && known:
		task.Doubtful, task.Stray = false, task.Stop
	case a != nil:
		task.Unstarted = true
		b.lose(a, &agentv1.Exit{Cause: string(job.NodeLost), Message: fmt.Sprintf("the agent of node %s lost the allocation before the task started", a.node.Name)})
	}
}

func (b *Book) emit(event *heddlev1.MasterEvent) {
	b.events.add(event, 0)
	b.unsaved = true
}

// Fetched takes in events of the manager's, which may be repeated.
// Until the book is Merging, its caller passes them to the master itself.
func (b *Book) Fetched(events []*heddlev1.MasterEvent) {
	m := &b.events
	for _, event := range events {
		// One that passed before the merging began has been noted.
		absorbed := event.Number > max(m.Fetched, m.Shown) && b.absorb(event)
		if !b.Merging() {
			m.Shown = max(m.Shown, event.Number)
		} else if event.Number > m.Fetched {
			if !absorbed {
				m.add(event, event.Number)
			}
			m.Fetched, b.unsaved = event.Number, true
		}
	}
}

// absorb notes an event of the manager's, and reports whether the master hears of it from the book instead.
func (b *Book) absorb(event *heddlev1.MasterEvent) bool {
	switch e := event.Event.(type) {
	case *heddlev1.MasterEvent_Granted:
		for _, view := range e.Granted.Allocations {
			b.countGranted(view.Id, view.Ask)
			b.giveSurplusBack(view.Ask)
		}
	case *heddlev1.MasterEvent_TookOver:
		for _, told := range e.TookOver.Asks {
			b.setAsk(told, false, false)
		}
	case *heddlev1.MasterEvent_TaskChanged:
		task, ours := b.tasks.Get(e.TaskChanged.Name)
		if ours && running(task) {
			task.Task.Ready = e.TaskChanged.Ready
		}
		return ours && !running(task)
	case *heddlev1.MasterEvent_Preempting:
		_, held := b.allocations.Get(e.Preempting.Id)
		return !held && b.Placed(e.Preempting.Id)
	case *heddlev1.MasterEvent_TaskEnded:
		task, ours := b.tasks.Get(e.TaskEnded.Name)
		if !ours || task.Task.Rank != e.TaskEnded.Rank {
			return false
		}
		if a := b.hostOf(task); a != nil {
			b.endTask(a, e.TaskEnded)
		}
		b.tasks.Delete(e.TaskEnded.Name)
		b.echoes[task.Task.Allocation]++
		return true
	case *heddlev1.MasterEvent_AllocationEnded:
		id := e.AllocationEnded.Id
		if b.echoes[id] == 0 {
			b.uncountGranted(id)
			return false
		}
		if b.echoes[id]--; b.echoes[id] == 0 {
			delete(b.echoes, id)
		}
		return true
	}
	return false
}

// Split divides ids into those of the allocations that the proxy has placed, and the rest.
func (b *Book) Split(ids []string) (placed, rest []string) {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !b.Placed(id) }), slices.DeleteFunc(slices.Clone(ids), b.Placed)
}
