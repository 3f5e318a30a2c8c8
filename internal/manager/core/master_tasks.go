package core

import (
	"cmp"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// programOf returns what an attempt of a launched task runs, or nil if the task no longer keeps that.
func programOf(task *recordv1.Task, a *job.Attempt) *recordv1.Program {
	for _, p := range [...]*recordv1.Program{task.Program, task.Next} {
		if int(p.GetNumber()) == a.Version {
			return p
		}
	}
	return nil
}

// newProgram returns what a checked request runs, with the job's artifacts as its master in control has them.
func (e *entry) newProgram(request *heddlev1.LaunchTaskRequest, number int32, size resource.Vector) *recordv1.Program {
	p := &recordv1.Program{
		Number: number, Version: request.Version, Size: resourcesOf(size), Command: request.Command, Env: request.Env, Chdir: request.Chdir,
		Artifacts: request.Artifacts, Ports: request.Ports, Readiness: request.Readiness, Revision: int32(e.Revision), ArtifactsFor: e.fetchName(),
	}
	if master := e.Latest(0); !e.External {
		p.Revision, p.ArtifactsFor = int32(master.Revision), e.artifactsFor(master)
	}
	return p
}

func (c *Core) touchTask(e *entry, task *recordv1.Task) {
	c.touch(ref{kind: taskRecord, job: e, number: int(task.Number)})
}

// editTask is part of a step that changes a task's record.
func (c *Core) editTask(e *entry, task *recordv1.Task, edit func()) {
	before := proto.Size(task)
	edit()
	c.addWeight(e, proto.Size(task)-before)
	c.touchTask(e, task)
}

// taskChanged tells the master of a running task's new state.
func (c *Core) taskChanged(now time.Time, e *entry, task *recordv1.Task) {
	c.emit(e, &heddlev1.MasterEvent{Event: &heddlev1.MasterEvent_TaskChanged{TaskChanged: e.taskForMaster(task)}})
	c.changed(now, e)
}

func (m *master) checkEvents() error {
	if unread := len(m.after(m.Acknowledged)); unread >= jobspec.MaxEvents {
		return refuse(connect.CodeResourceExhausted, "%d events are unacknowledged, which is the limit; read them before you go on", unread)
	}
	return nil
}

func (c *Core) checkRoomForTask(e *entry) error {
	switch {
	case len(e.master.tasks) >= job.MaxArrayTasks:
		return refuse(connect.CodeResourceExhausted, "job %s has launched its limit of %d tasks; go on in another job", e.name, job.MaxArrayTasks)
	case c.recordsFull():
		return errRecordsFull()
	}
	return e.master.checkEvents()
}

// addTask is part of a step that begins a task's first attempt. Unless it has a rank, that is its number.
func (c *Core) addTask(started time.Time, e *entry, task *recordv1.Task, slot job.Slot) *job.Attempt {
	m := e.master
	m.tasks = append(m.tasks, task)
	task.Number = int32(len(m.tasks))
	if task.Rank = cmp.Or(task.Rank, task.Number); !e.Ended() {
		m.byName[task.Name] = task
		c.addWeight(e, taskWeight+proto.Size(task))
	}
	c.touchTask(e, task)
	return e.Launch(started, int(task.Rank), slot)
}

// LaunchTask starts a guest, or a task in a grant, unless one of that name was ever launched.
func (c *Core) LaunchTask(now time.Time, h Holder, request *heddlev1.LaunchTaskRequest) (*heddlev1.LaunchTaskResponse, error) {
	if request.Beside != nil {
		return c.launchGuest(h, request)
	}
	e, err := c.directedBy(now, h, request.Session)
	if err != nil {
		return nil, err
	}
	task, err := c.launchTask(now, e, request, 0)
	if err != nil {
		return nil, err
	}
	return &heddlev1.LaunchTaskResponse{Task: e.taskForMaster(task)}, nil
}

// launchTask takes the rank that a stand-in's home has given the task, or 0.
func (c *Core) launchTask(now time.Time, e *entry, request *heddlev1.LaunchTaskRequest, rank int32) (task *recordv1.Task, err error) {
	if err := jobspec.CheckLaunch(request); err != nil {
		return nil, invalid(err)
	}
	m := e.master
	if task := m.byName[request.Name]; task != nil {
		return task, nil
	}
	if _, used := e.Ranks.Index(int(rank)); e.origin != nil && (used || rank < 1) {
		return nil, refuse(connect.CodeInvalidArgument, "the stand-in cannot give a task the rank %d", rank)
	}
	if m.isRemote(request.Allocation) {
		task, err = c.launchRemote(now, e, request)
	} else {
		task, err = c.launchHere(now, e, request, rank)
	}
	if err != nil {
		return nil, err
	}
	if m.Follower > m.Session {
		c.taskChanged(now, e, task)
	} else {
		c.changed(now, e)
	}
	return task, nil
}

// launchHere begins a step, unless it refuses.
func (c *Core) launchHere(now time.Time, e *entry, request *heddlev1.LaunchTaskRequest, rank int32) (*recordv1.Task, error) {
	held, err := e.usable(request.Allocation)
	if err != nil {
		return nil, err
	}
	if len(held.attempts) > 0 {
		return nil, errOccupied(e.launched(held.attempts[0].Index), held.id())
	}
	if err := c.checkRoomForTask(e); err != nil {
		return nil, err
	}
	c.step()
	task := &recordv1.Task{Job: e.id, Rank: rank, Name: request.Name, Program: e.newProgram(request, 1, held.Size)}
	a := c.addTask(now, e, task, job.Slot{Node: held.Node.Name, Allocation: held.number, Devices: held.Devices})
	a.Revision = int(task.Program.Revision)
	c.setDue(held, time.Time{})
	c.runIn(held, a)
	return task, nil
}

func errOccupied(task *recordv1.Task, allocation string) error {
	return refuse(connect.CodeFailedPrecondition, "the task %q still runs in the allocation %s", task.Name, allocation)
}

// taskNamed returns one of the tasks of the job that a session directs.
func (c *Core) taskNamed(now time.Time, h Holder, session *heddlev1.MasterSession, name string) (*entry, *recordv1.Task, error) {
	e, err := c.directedBy(now, h, session)
	if err != nil {
		return nil, nil, err
	}
	if task := e.master.byName[name]; task != nil {
		return e, task, nil
	}
	return nil, nil, refuse(connect.CodeNotFound, "job %s has launched no task %.80q", e.name, name)
}

// StopTask stops a task that still runs.
func (c *Core) StopTask(now time.Time, h Holder, request *heddlev1.StopTaskRequest) (*heddlev1.StopTaskResponse, error) {
	if request.Guest {
		return &heddlev1.StopTaskResponse{}, c.stopGuest(h, request)
	}
	e, task, err := c.taskNamed(now, h, request.Session, request.Name)
	if err != nil {
		return nil, err
	}
	if a := e.attemptOf(task); !a.Ended() {
		c.stopOne(now, e, a, job.ByCancel)
	}
	return &heddlev1.StopTaskResponse{}, nil
}

// runsAgain decides, as a launched task's attempt ends, whether another follows in its allocation.
func runsAgain(held *allocation, task *recordv1.Task, a *job.Attempt, exit job.Exit) bool {
	if held.job.Ending() || held.ending != "" || exit.Cause == job.NodeLost || a.Stopping != "" && a.Stopping != job.Restarted {
		return false
	}
	return a.Stopping == job.Restarted || a.FetchFailed(exit.Cause) || task.Upgrade == upgradeTrial && (exit.Cause != job.Exited || exit.Code != 0)
}

// taskEnded follows the end of an attempt of a task that a master launched, within the same step.
func (c *Core) taskEnded(now time.Time, held *allocation, a *job.Attempt) {
	e := held.job
	task := e.launched(a.Index)
	if a.Waits() {
		c.restartTask(now, held, task, a)
		return
	}
	c.editTask(e, task, func() { task.Program, task.Next, task.Upgrade = outline(task.Program), outline(task.Next), "" })
	c.emit(e, &heddlev1.MasterEvent{Event: &heddlev1.MasterEvent_TaskEnded{TaskEnded: e.taskForMaster(task)}})
	switch {
	case held.node().Lost:
		c.endGrant(now, held, string(job.NodeLost))
	case held.ending != "" || e.Ending() || held.placed != nil:
		c.endGrant(now, held, cmp.Or(held.ending, causeReleased))
	default:
		c.resize(now, held, vectorOf(task.Program.Size))
		c.awaitUse(now, held)
	}
}

// outline returns what is kept of a program that will not run again.
func outline(p *recordv1.Program) *recordv1.Program {
	if p == nil {
		return nil
	}
	return &recordv1.Program{Number: p.Number, Version: p.Version, Size: p.Size}
}
