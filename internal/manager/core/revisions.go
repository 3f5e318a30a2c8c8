package core

import (
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

// maxRevisions is how many a job keeps, so that one transaction can delete them all with their environments.
const maxRevisions = 100

// revision is one state of a job's specification.
type revision struct {
	*jobspec.Plan
	*keptRevision
	launches []*agentv1.Launch // for each group, without tasks or the job's environment; made on first use
}

func (e *entry) plan() *revision { return e.revisions[len(e.revisions)-1].open() }

// revision returns the one with that number, or nil if the job no longer keeps it.
func (e *entry) revision(number int) *revision {
	if i, ok := slices.BinarySearchFunc(e.revisions, number, func(r *keptRevision, number int) int { return r.number - number }); ok {
		return e.revisions[i].open()
	}
	return nil
}

// revisionOf returns the latest with that version, or nil.
func (e *entry) revisionOf(version int) *revision {
	for _, r := range slices.Backward(e.revisions) {
		if r.version == version {
			return r.open()
		}
	}
	return nil
}

func (c *Core) addRevision(e *entry, r *keptRevision, plan *jobspec.Plan) {
	c.shelf.keep(r, plan)
	r.env.users++
	e.revisions = append(e.revisions, r)
	for _, part := range plan.Parts {
		e.noteSize(part.Size, "")
	}
}

func (r *revision) weight() int { return len(r.encoded) + weighGroups(r.Plan) }

// environmentOf returns the stored environment with that digest, or a new one.
func (c *Core) environmentOf(digest []byte, variables []string) *environment {
	if env := c.environments[string(digest)]; env != nil {
		return env
	}
	return newEnvironment(&recordv1.Environment{Digest: digest, Variables: variables})
}

// reserveRevision begins a step that adds one.
func (c *Core) reserveRevision(plan *jobspec.Plan, env *environment) {
	c.reserve(stepOps, proto.Size(plan.Spec)+env.bytes+stepBytes/4)
}

// storeRevision has a job's newest revision written.
func (c *Core) storeRevision(e *entry) {
	r := e.plan()
	if r.env.users == 1 {
		c.environments[string(r.env.Digest)] = r.env
		c.touch(ref{kind: environmentRecord, name: string(r.env.Digest)})
	}
	c.touch(ref{kind: revisionRecord, job: e, number: r.number})
}

func (c *Core) checkRevisions(e *entry) error {
	if len(e.revisions) >= maxRevisions {
		return refuse(connect.CodeResourceExhausted, "job %s has its limit of %d revisions; to change it further, submit it again", e.name, maxRevisions)
	}
	if c.recordsFull() && e.Lasting() {
		return errRecordsFull()
	}
	return nil
}

// revise gives a job its next revision, within a step that reserveRevision began.
func (c *Core) revise(now time.Time, e *entry, plan *jobspec.Plan, env *environment, version int, event, what string) {
	old := e.plan()
	next := &keptRevision{number: e.Revision + 1, version: version, env: env, size: old.size, starts: old.starts, encoded: encodeSpec(plan)}
	if e.Kind == job.Service {
		next.size = plan.Life.Ranks.Len()
		c.addWeight(e, weighTasks(plan)-weighTasks(old.Plan))
	}
	c.addRevision(e, next, plan)
	e.Revise(now, plan.Life, version, event, what)
	c.addWeight(e, e.plan().weight())
	c.storeRevision(e)
	c.sched.Amend(e.app, int(plan.Spec.Priority), e.asks, plan.Spec.Time.AsDuration())
	if e.master != nil {
		c.amendMaster(e)
	}
	if e.Lasting() {
		c.reshapeAsks(now, e)
		c.nudge(e)
	}
	c.changed(now, e)
}

// askSpecs returns what a job asks for. While canaries are on trial, a service's second ask is for its old version.
func (e *entry) askSpecs() []sched.AskSpec {
	specs := e.plan().Asks()
	if e.Kind == job.Service && e.Rollout.Forward() {
		old := e.revision(e.Rollout.FromRevision).Asks()[0]
		specs[1].Parts, specs[1].Require = old.Parts, old.Require
	}
	return specs
}

// reshapeAsks replaces those that are for another size or other nodes than the job now wants.
func (c *Core) reshapeAsks(now time.Time, e *entry) {
	for i, spec := range e.askSpecs() {
		if old := e.asks[i]; old.Parts[0].Size != spec.Parts[0].Size || !maps.Equal(old.Require, spec.Require) {
			c.sched.SetWanted(now, old, 0)
			e.asks[i] = c.sched.AddAsk(e.app, spec)
			e.asks[i].Data, c.masters.gateChanged = i, true
		}
	}
}

// pruneRevisions deletes those that a long-lived job can no longer need, one step each.
func (c *Core) pruneRevisions(e *entry) {
	if e.pace.pruned == e.Revision {
		return
	}
	e.pace.pruned = e.Revision
	needed := map[int]bool{e.Revision: true, e.Rollout.FromRevision: true}
	if previous := e.revisionOf(e.Rollout.Previous); previous != nil {
		needed[previous.number] = true
	}
	for _, a := range e.Live() {
		needed[a.Revision] = true
		if held := e.allocations[a.Allocation]; held != nil && held.prefetch != nil {
			needed[held.prefetch.next.Revision] = true
		}
		if task := e.launched(a.Index); task != nil {
			needed[int(task.Program.Revision)], needed[int(task.Next.GetRevision())] = true, true
		}
	}
	for _, r := range slices.Clone(e.revisions) {
		if !needed[r.number] {
			c.step()
			e.revisions = slices.DeleteFunc(e.revisions, func(other *keptRevision) bool { return other == r })
			c.addWeight(e, -r.open().weight())
			c.touch(ref{kind: revisionRecord, job: e, number: r.number})
			c.dropEnvironment(r.env)
		}
	}
}

func (c *Core) dropEnvironment(env *environment) {
	if env.users--; env.users == 0 {
		delete(c.environments, string(env.Digest))
		c.touch(ref{kind: environmentRecord, name: string(env.Digest)})
	}
}
