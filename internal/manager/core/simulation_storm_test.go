package core

import (
	"fmt"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
)

const (
	stormTime = 4 * time.Minute
	// cappedCores is the max of the queue "capped".
	cappedCores = 3
	// With so few services, each of at most three quarter cores, every other job fits beside them on two nodes.
	mostServices = 2
)

var simQueues = []string{"default", "owner", "capped"}

// simJob is what a user knows of a job.
type simJob struct {
	spec *heddlev1.JobSpec
	// id is set once it is acknowledged, and outcome once an answer has shown that.
	id, outcome string
	cancelled   bool
	// For a master.
	ask    *heddlev1.Ask
	pieces []*piece
}

func (s *simulation) jobNamed(name string) *simJob {
	return s.jobs[slices.IndexFunc(s.jobs, func(j *simJob) bool { return j.spec.Name == name })]
}

func (s *simulation) drawQueues() *queuefile.File {
	return must(queuefile.Parse("q", fmt.Appendf(nil,
		"policy: %s\npreempt_after: %s\npreempt_by_priority: %t\nqueues: [{name: default}, {name: owner, guaranteed: {cpu: %d}}, {name: capped, guaranteed: {cpu: 1}, max: {cpu: %d}}]",
		oneOf(s, "default", "default", "easy", "fifo"), oneOf(s, "0", "10s"), s.IntN(2) == 0, 1+s.IntN(6), cappedCores)))
}

// build makes the cluster, and draws how much of each fault this run has. Runs that lack some go deeper with the others.
func (s *simulation) build() {
	for _, rate := range []*float64{&s.rates.loss, &s.rates.repeat, &s.rates.delay, &s.rates.doubt} {
		*rate = oneOf(s, 0, 0.01, 0.04, 0.12)
	}
	s.ok(s.SetQueues(s.drawQueues()))
	for i := range 2 + s.IntN(4) {
		a := &simAgent{s: s, name: fmt.Sprint("n", i)}
		s.ok(s.Join(s.now, s.now, a.name, []byte(a.name), false))
		s.nodes = append(s.nodes, a)
		s.after(0, a.connect)
	}
	for i := range s.IntN(3) {
		sh := &simShim{s: s, name: fmt.Sprint("s", i), asks: map[string]*heddlev1.ShimAsk{}, held: map[string]*heddlev1.ShimAllocation{}, granted: map[string]bool{}}
		must(s.AddShim(s.now, s.admin(), &heddlev1.AddShimRequest{Name: sh.name}, []byte(sh.name)))
		s.shims = append(s.shims, sh)
		s.after(0, sh.connect)
	}
	s.settle()
	s.elect()
}

// runStorm draws the work and the faults. Many follow another closely, to strike while that is under way.
func (s *simulation) runStorm() {
	faults := slices.DeleteFunc(s.faults(), func(func()) bool { return s.IntN(3) == 0 })
	deeds := slices.Concat(faults, s.deeds(), slices.Repeat([]func(){s.submitOne}, 7))
	for at := time.Duration(0); at < stormTime; at += s.between(time.Millisecond, 40*time.Second) {
		s.after(at, oneOf(s, deeds...))
	}
	if s.IntN(60) == 0 {
		s.after(s.between(time.Second, stormTime), s.submitFlood)
	}
	s.runFor(stormTime, nil)
	s.calm = true
	s.log("the faults stop")
}

func (s *simulation) faults() []func() {
	away := func() time.Duration {
		return oneOf(s, s.between(10*time.Millisecond, time.Minute), s.between(time.Minute, 3*time.Minute))
	}
	fault := func(name string, do func(*simAgent, time.Duration)) func() {
		return func() {
			a, d := oneOf(s, s.nodes...), away()
			s.counts[name]++
			s.log("%s (%s, %v)", name, a.name, d)
			do(a, d)
		}
	}
	return []func(){
		fault("manager's crash", func(_ *simAgent, d time.Duration) { s.leader.die(d / 8) }),
		fault("manager's stall", func(_ *simAgent, d time.Duration) { s.leader.stalled = s.now.Add(d / 8) }),
		fault("new leader", func(_ *simAgent, d time.Duration) {
			former := s.leader
			s.elect()
			s.after(d/8, func() { former.die(0) })
		}),
		fault("partition", func(a *simAgent, d time.Duration) { s.partition(&a.site, d) }),
		fault("agent's crash", func(a *simAgent, d time.Duration) { a.crash(d, false) }),
		fault("reboot", func(a *simAgent, d time.Duration) { a.crash(d, true) }),
		fault("broken stream", func(a *simAgent, _ time.Duration) { a.crash(0, false) }),
		fault("shim's outage", func(_ *simAgent, d time.Duration) {
			if len(s.shims) > 0 {
				s.partition(&oneOf(s, s.shims...).site, d)
			}
		}),
		fault("killed master or server", func(a *simAgent, _ time.Duration) {
			for _, t := range a.running() {
				if program := string(t.launch.Command[0]); program == "direct" || program == "serve" {
					t.exit(137)
				}
			}
		}),
	}
}

func (s *simulation) user() caller { return caller{s, &s.users, func() bool { return true }} }

func adminOf(c *Core) *User {
	u, _ := c.users.Get(FirstAdmin)
	return u
}

// change makes a call about a job, and remembers an end that the answer shows.
func (s *simulation) change(j *simJob, what string, call func(*Core, *User) (*heddlev1.Job, error)) {
	s.log("%s job %s", what, j.id)
	ask(s.user(), func(c *Core) (*heddlev1.Job, error) { return call(c, adminOf(c)) }, func(view *heddlev1.Job, err error) {
		if s.tolerate(err, connect.CodeFailedPrecondition); view.GetFinishedAt() != nil {
			j.outcome = view.State
		}
	})
}

func (s *simulation) cancel(j *simJob) {
	j.cancelled = true
	s.change(j, "cancel", func(c *Core, u *User) (*heddlev1.Job, error) { return c.Cancel(s.now, u, j.id) })
}

func (s *simulation) release(j *simJob) {
	s.change(j, "release", func(c *Core, u *User) (*heddlev1.Job, error) { return c.Release(s.now, u, j.id) })
}

func (s *simulation) rollOut(j *simJob, program string) {
	key := fmt.Sprint("v", s.made)
	spec := &heddlev1.JobSpec{Groups: []*heddlev1.Group{{Command: []string{program, key}, Resources: j.spec.Groups[0].Resources}}}
	request := &heddlev1.StartRolloutRequest{Id: j.id, Key: key, Spec: spec}
	s.change(j, "roll out "+program+" to", func(c *Core, u *User) (*heddlev1.Job, error) { return c.StartRollout(s.now, u, request) })
}

func (s *simulation) operate(what string, call func(*Core, *User) (*heddlev1.Node, error)) {
	s.log("%s", what)
	ask(s.user(), func(c *Core) (*heddlev1.Node, error) { return call(c, adminOf(c)) }, func(_ *heddlev1.Node, err error) { s.ok(err) })
}

func (s *simulation) resume(a *simAgent) {
	s.operate("resume "+a.name, func(c *Core, u *User) (*heddlev1.Node, error) { return c.Resume(u, a.name) })
}

// deeds is what users, admins, shims and the nodes' own load do.
func (s *simulation) deeds() []func() {
	onJob := func(kind string, do func(*simJob)) func() {
		return func() {
			if known := slices.DeleteFunc(slices.Clone(s.jobs), func(j *simJob) bool { return j.id == "" || kind != "" && j.spec.Kind != kind }); len(known) > 0 {
				do(oneOf(s, known[max(len(known)-4, 0):]...))
			}
		}
	}
	want := func() {
		if len(s.shims) > 0 {
			oneOf(s, s.shims...).want()
		}
	}
	return []func(){
		want, want, onJob("", s.cancel),
		onJob("", func(j *simJob) {
			s.change(j, "hold", func(c *Core, u *User) (*heddlev1.Job, error) { return c.Hold(s.now, u, j.id) })
			s.after(s.between(time.Millisecond, 20*time.Second), func() { s.release(j) })
		}),
		onJob("", func(j *simJob) {
			request := &heddlev1.UpdateJobRequest{Id: j.id, Priority: new(s.Int32N(3))}
			s.change(j, "update", func(c *Core, u *User) (*heddlev1.Job, error) { return c.Update(s.now, u, request) })
		}),
		onJob("service", func(j *simJob) {
			request := &heddlev1.ScaleRequest{Id: j.id, Count: 1 + s.Int32N(3)}
			s.change(j, "scale", func(c *Core, u *User) (*heddlev1.Job, error) { return c.Scale(s.now, u, request) })
		}),
		onJob("service", func(j *simJob) { s.rollOut(j, oneOf(s, "serve", "serve", "crash")) }),
		func() {
			a := oneOf(s, s.nodes...)
			request := &heddlev1.DrainNodeRequest{Name: a.name, Deadline: durationpb.New(s.between(time.Second, time.Minute))}
			s.operate("drain "+a.name, func(c *Core, u *User) (*heddlev1.Node, error) { return c.Drain(s.now, u, request) })
			s.after(s.between(time.Second, time.Minute), func() { s.resume(a) })
		},
		func() {
			file := s.drawQueues()
			s.operate("apply queues", func(c *Core, _ *User) (*heddlev1.Node, error) { return nil, c.SetQueues(file) })
		},
		func() { oneOf(s, s.nodes...).lend(s.Int64N(3)) },
		func() {
			for _, a := range s.nodes {
				if slices.ContainsFunc(a.running(), func(t *simTask) bool { return t.revocable }) {
					a.lend(0)
					s.after(s.between(time.Second, 30*time.Second), func() { a.lend(2) })
				}
			}
		},
	}
}

func (s *simulation) submitOne() {
	j := &simJob{spec: specOf(1+s.Int32N(5), nil)}
	spec, group := j.spec, j.spec.Groups[0]
	spec.Kind, spec.Queue, spec.Retries = oneOf(s, "array", "array", "gang", "gang", "master", "service"), oneOf(s, simQueues...), s.Int32N(3)
	group.Command, group.Resources = []string{oneOf(s, "work", "work", "flaky", "queue")}, map[string]float64{"cpu": 1, "gpu": oneOf(s, 0, 0, 0, 0.5)}
	if spec.Kind == "service" && len(slices.DeleteFunc(slices.Clone(s.jobs), func(j *simJob) bool { return j.spec.Kind != "service" })) == mostServices {
		spec.Kind = "array"
	}
	if spec.Queue == "capped" {
		group.Count = min(group.Count, cappedCores)
	}
	switch class := s.IntN(8); {
	case spec.Kind == "service":
		asService(spec)
		spec.Queue, spec.Retries, group.Count, group.Command, group.Resources = oneOf(s, simQueues[:2]...), 0, min(group.Count, 3), []string{"serve"}, map[string]float64{"cpu": 0.25}
	case spec.Kind == "master":
		for i := range int(group.Count) {
			j.pieces = append(j.pieces, &piece{number: i})
		}
		j.ask = &heddlev1.Ask{Name: "w", Count: 1 + s.Int32N(2), Resources: map[string]float64{"cpu": 0.5}, Gang: class < 2, Revocable: class == 7}
		spec.Retries, group.Count, group.Command, group.Resources = 100, 1, []string{"direct"}, map[string]float64{"cpu": 0.25}
	case class == 0:
		spec.Preemptible = true
	case class == 1 || class == 7:
		spec.Revocable, spec.Promote, group.Resources["gpu"] = true, s.IntN(2) == 0, 0
	case class == 2:
		spec.Time = durationpb.New(time.Hour)
	case class == 3 && len(s.jobs) > 0 && s.jobs[len(s.jobs)-1].id != "" && s.jobs[len(s.jobs)-1].spec.Kind != "service":
		spec.AfterAny = []string{s.jobs[len(s.jobs)-1].id}
	}
	if spec.Kind == "gang" && group.Command[0] == "queue" {
		group.Command[0] = "meet"
	}
	s.submitJob(j)
}

// submitFlood makes more records at once than the batches that may wait can hold.
func (s *simulation) submitFlood() {
	s.leader.stalled = s.now.Add(time.Second)
	for range 10 {
		spec := specOf(1, asArray)
		spec.Groups[0].Command, spec.Env = []string{"work"}, map[string]string{}
		for i := range 8 {
			spec.Env[fmt.Sprint("V", i)] = fmt.Sprintf("%0*d", 60_000, len(s.jobs))
		}
		s.submitJob(&simJob{spec: spec})
	}
}

func (s *simulation) submitJob(j *simJob) {
	j.spec.Name, j.spec.WaitForNodes = fmt.Sprint("j", len(s.jobs)), true
	s.jobs = append(s.jobs, j)
	s.counts["jobs"]++
	ask(s.user(), func(c *Core) (*heddlev1.Job, error) {
		return c.Submit(s.now, adminOf(c), must(Prepare(&heddlev1.SubmitJobRequest{Spec: j.spec, Key: j.spec.Name}, "")))
	}, func(view *heddlev1.Job, err error) {
		s.ok(err)
		j.id = view.Id
		s.log("job %s is acknowledged: %s of %d %q in %s", j.id, j.spec.Kind, j.spec.Groups[0].Count, j.spec.Groups[0].Command, view.Queue)
		s.watch(j)
	})
}

// watch waits for a job's end.
func (s *simulation) watch(j *simJob) {
	await(s.user(), func(c *Core) (*heddlev1.Job, Wait, error) {
		e, err := c.findJob(j.id)
		if err != nil || !e.Ended() {
			return nil, Wait{Topic: Topic{Job: j.id}}, err
		}
		return c.jobView(adminOf(c), e), Wait{}, nil
	}, func(view *heddlev1.Job, err error) {
		s.ok(err)
		s.log("job %s has %s", j.id, view.State)
		j.outcome = view.State
	})
}
