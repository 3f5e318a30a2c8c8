package jobspec

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

// Plan is a checked specification, and what it means to the pure packages. It does not change.
type Plan struct {
	// Spec has its defaults filled in, and its environment moved to Env.
	Spec *heddlev1.JobSpec
	Env  []string
	Life job.Spec
	// Parts has the size and count of each group.
	Parts []sched.Part
	// These say that Check supplied the grace period or a master's notice, which a queue may therefore shorten.
	DefaultedGrace, DefaultedNotice bool
}

// NewPlan restates a specification that Check once accepted. It applies no
// limit again, so that a stored job still opens after a limit has changed.
func NewPlan(spec *heddlev1.JobSpec, env []string) (*Plan, error) {
	array, err := readArray(spec, job.RestoreArray)
	if err != nil {
		return nil, err
	}
	return newPlan(spec, env, array)
}

// array is what a specification's array says. It has no ranks if there is none.
type array struct {
	ranks job.Ranks
	limit int
}

func readArray(spec *heddlev1.JobSpec, parse func(string) (job.Ranks, int, error)) (a array, err error) {
	if spec.Array != "" {
		a.ranks, a.limit, err = parse(spec.Array)
	}
	return a, err
}

func newPlan(spec *heddlev1.JobSpec, env []string, array array) (*Plan, error) {
	p := &Plan{Spec: spec, Env: env, Life: job.Spec{Kind: job.Kind(spec.Kind), Retries: int(spec.Retries), NoRequeue: spec.NoRequeue, External: spec.External}}
	p.Life.RetryWindow = spec.RetryWindow.AsDuration()
	p.Parts, p.Life.Groups = make([]sched.Part, 0, len(spec.Groups)), make([]int, 0, len(spec.Groups))
	total := 0
	for _, g := range spec.Groups {
		size, err := resource.FromMap(g.Resources)
		if err != nil {
			return nil, err
		}
		p.Parts = append(p.Parts, sched.Part{Size: size, Count: int(g.Count)})
		p.Life.Groups = append(p.Life.Groups, int(g.Count))
		total += int(g.Count)
	}
	if spec.Once || spec.EndsWith != "" {
		p.Life.Deciders = deciders(spec)
	}
	if p.Life.Ranks, p.Life.Cap = array.ranks, array.limit; spec.Array == "" {
		p.Life.Ranks = job.Sequence(total)
	}
	return p, nil
}

// Revise returns the plan with the changes that edit makes to a copy of its queue, priority, times, resources or a service's count.
func (p *Plan) Revise(edit func(*heddlev1.JobSpec)) (*Plan, error) {
	spec := proto.CloneOf(p.Spec)
	edit(spec)
	if err := cmp.Or(checkTimes(spec), checkWarning(spec)); err != nil {
		return nil, err
	}
	revised := &Plan{Spec: spec, Env: p.Env, Life: p.Life, Parts: slices.Clone(p.Parts)}
	for i, g := range spec.Groups {
		size, err := resource.FromMap(g.Resources)
		if err != nil {
			return nil, err
		}
		revised.Parts[i].Size = size
	}
	if count := int(spec.Groups[0].Count); p.Life.Kind == job.Service {
		revised.Parts[0].Count, revised.Life.Groups, revised.Life.Ranks = count, []int{count}, job.Sequence(count)
	}
	return revised, nil
}

// Asks returns what the job asks of the scheduler, numbered as job.Job.Wanted numbers them.
func (p *Plan) Asks() []sched.AskSpec {
	ask := sched.AskSpec{Parts: p.Parts, Require: p.Require(), Limit: p.Spec.Time.AsDuration(), Confine: p.confinement()}
	if p.Spec.External {
		return nil
	}
	if p.Life.Kind == job.Gang {
		ask.Gang, ask.Nodes, ask.Same = true, int(p.Spec.Nodes), p.Spec.Same
		return []sched.AskSpec{ask}
	}
	if p.Life.Kind == job.Service {
		ask.Parts = []sched.Part{{Size: p.Parts[0].Size, Count: 1}}
		return []sched.AskSpec{ask, ask}
	}
	asks := make([]sched.AskSpec, len(p.Parts))
	for i := range asks {
		ask.Parts = p.Parts[i : i+1]
		asks[i] = ask
	}
	return asks
}

// Command returns a group's program and arguments, from whichever field has them.
func Command(g *heddlev1.Group) [][]byte {
	if len(g.CommandBytes) > 0 {
		return g.CommandBytes
	}
	command := make([][]byte, len(g.Command))
	for i, arg := range g.Command {
		command[i] = []byte(arg)
	}
	return command
}
