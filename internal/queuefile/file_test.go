package queuefile

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

func parse(t *testing.T, text string) *File {
	t.Helper()
	f, err := Parse("q.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestDefaultIsTheSchedulersOwn(t *testing.T) {
	if got := Default().Sched(); !reflect.DeepEqual(got, sched.DefaultConfig()) {
		t.Errorf("got %+v", got)
	}
	uncommented := regexp.MustCompile(`(?m)^( +)# `).ReplaceAllString(string(Default().Content()), "$1")
	if f := parse(t, uncommented); f.Queue("default").MaxTime == 0 || f.Queue("urgent").MaySubmit("bob") {
		t.Errorf("the commented lines have no effect in:\n%s", uncommented)
	}
}

const tree = `
queues:
  - name: research
    queues:
      - {name: vision, guaranteed: {gpu: 4, cpu: 8}, max_time: 1h, admins: [vi], placement: pack, weight: 0.5}
      - {name: speech, guaranteed: {gpu: 25%}, default_time: 10m, submit: "*", user_max_jobs: none, default_mem: none}
      - name: misc
    guaranteed: {cpu: 16}
    max: {fpga: 0%}
    user_max: {mem: 1Ti}
    weight: 2
    policy: easy
    placement: spread
    preempt_after: never
    preempt_by_priority: yes
    submit: ["@lab"]
    admins: pi
  - {name: ops, preempt_after: 0, submit: [], queues: [{name: misc}]}
rules:
  - {users: [ada], queue: research.vision}
  - {users: ["@lab"], queue: research.speech}
groups:
  lab: [ada, "@students"]
  students: [bob]
max_time: 2d
default_time: 4h
default_mem: 2Gi
user_max_jobs: 100
priority_across_users: true
admins: [root]
topology: [rack, row]
half_life: 1d
`

func TestInheritance(t *testing.T) {
	f := parse(t, tree)
	cpu := func(n int64) sched.Amount { return sched.Amount{Name: "cpu", Value: n * resource.Unit} }
	four, quarter := sched.Amount{Name: "gpu", Value: 4 * resource.Unit}, sched.Amount{Name: "gpu", Percent: 25}
	research := func(q sched.QueueConfig) sched.QueueConfig {
		q.Policy, q.PreemptAfter, q.PreemptByPriority, q.PriorityAcrossUsers = sched.Easy, sched.Never, true, true
		return q
	}
	want := sched.Config{Topology: []string{"rack", "row"}, HalfLife: 24 * time.Hour, Queues: []sched.QueueConfig{
		research(sched.QueueConfig{
			Name: "research", Weight: 2, Spread: true, Guaranteed: []sched.Amount{cpu(16), four, quarter},
			Max: []sched.Amount{{Name: "fpga"}}, UserMax: []sched.Amount{{Name: "mem", Value: 1 << 40}},
			Queues: []sched.QueueConfig{
				research(sched.QueueConfig{Name: "vision", Weight: 0.5, Guaranteed: []sched.Amount{four, cpu(8)}}),
				research(sched.QueueConfig{Name: "speech", Weight: 1, Spread: true, Guaranteed: []sched.Amount{quarter}}),
				research(sched.QueueConfig{Name: "misc", Weight: 1, Spread: true}),
			},
		}),
		{Name: "ops", Weight: 1, Policy: sched.Fair, PriorityAcrossUsers: true, Queues: []sched.QueueConfig{
			{Name: "misc", Weight: 1, Policy: sched.Fair, PriorityAcrossUsers: true},
		}},
	}}
	if got := f.Sched(); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	for path, want := range map[string]string{
		"research.vision": "1h0m0s 1h0m0s 2 100",
		"research.speech": "10m0s 48h0m0s 0 0",
		"ops.misc":        "4h0m0s 48h0m0s 2 100",
	} {
		q := f.Queue(path)
		if got := fmt.Sprint(q.DefaultTime, q.MaxTime, q.DefaultMem>>30, q.UserMaxJobs); got != want {
			t.Errorf("%s has %s, want %s", path, got, want)
		}
	}
	if got := parse(t, "queues: [{name: a, max_time: 1h}]").Queue("a").DefaultTime; got != time.Hour {
		t.Errorf("with only a max_time, the default is %v", got)
	}
	if f.Queue("vision") != nil || f.Queue("") != nil || string(f.Content()) != tree {
		t.Error("Queue takes what is no path, or Content is not what was given")
	}
}

func TestWhoMay(t *testing.T) {
	f := parse(t, tree)
	for path, want := range map[string]string{
		"research.vision": "ada bob vi! pi! root!",
		"research.speech": "ada bob eve vi pi! root!",
		"research.misc":   "ada bob pi! root!",
		"ops.misc":        "root!",
	} {
		var got []string
		for _, user := range strings.Fields("ada bob eve vi pi root") {
			switch q := f.Queue(path); {
			case q.MaySubmit(user) && q.MayAdminister(user):
				got = append(got, user+"!")
			case q.MaySubmit(user):
				got = append(got, user)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s lets in %v, want %s", path, got, want)
		}
	}
}

func TestRoute(t *testing.T) {
	for _, c := range []struct{ file, user, asked, want string }{
		{tree, "ada", "", "research.vision"},
		{tree, "bob", "", "research.speech"},
		{tree, "ada", "ops.misc", "ops.misc"},
		{tree, "eve", "vision", "research.vision"},
		{tree, "ada", "misc", "2 queues are named misc; choose research.misc or ops.misc"},
		{tree, "ada", "vison", `unknown queue "vison"; did you mean "research.vision"?`},
		{tree, "ada", "ops", "queue ops takes no jobs, because it has queues beneath it; choose ops.misc"},
		{tree, "vi", "", "there is no default queue for user vi; give --queue with research.vision or research.speech"},
		{"queues: [{name: a}, {name: default}]", "ada", "", "default"},
		{"queues: [{name: a}, {name: default}]", "ada", "zzz", `unknown queue "zzz"; choose a or default`},
		{"queues: [{name: default, queues: [{name: b}]}]", "ada", "", "default.b"},
		{"{queues: [{name: a}, {name: default}], rules: [{users: '*', queue: a}]}", "ada", "", "a"},
		{"{submit: [], queues: [{name: a}, {name: b}]}", "ada", "", `there is no default queue, and none lists user ada under "submit"; ask an admin, or if you are one, give --queue`},
	} {
		q, err := parse(t, c.file).Route(c.user, c.asked)
		if err == nil && q.Path != c.want || err != nil && (err.Error() != c.want || q != nil) {
			t.Errorf("%s asking for %q got %+v, %v; want %s", c.user, c.asked, q, err, c.want)
		}
	}
}

func TestTheExampleFitsALab(t *testing.T) {
	content, err := os.ReadFile("../../examples/queues/gpu-lab.yaml")
	if err != nil {
		t.Fatal(err)
	}
	f := parse(t, string(content))
	if q, err := f.Route("ada", ""); err != nil || q.Path != "default" {
		t.Errorf("a bare job goes to %+v, %v", q, err)
	}
	machine := resource.Vector{CPU: 64 * resource.Unit, Mem: 512 << 30, GPU: 8 * resource.Unit}
	for _, machines := range []int{1, 4, 50} {
		if warnings := f.Warnings(machine.Times(machines)); warnings != nil {
			t.Errorf("on %d machines: %q", machines, warnings)
		}
	}
	windows := "\ufeff" + strings.ReplaceAll(string(content), "\n", "\r\n")
	if got := parse(t, windows).Sched(); !reflect.DeepEqual(got, f.Sched()) {
		t.Errorf("saved on Windows, it reads as %+v", got)
	}
}

func TestMaxGraceIsInherited(t *testing.T) {
	f := parse(t, "queues: [{name: a}, {name: b, max_grace: 0, queues: [{name: c}]}]\nmax_grace: 1h")
	if a, c := f.Queue("a").MaxGrace, f.Queue("b.c").MaxGrace; a != time.Hour || c != 0 {
		t.Errorf("got %v and %v", a, c)
	}
}

func TestAListCanNameAnyUser(t *testing.T) {
	q := parse(t, "queues:\n  - name: ops\n    submit: [_backup]\n").Queue("ops")
	if !q.MaySubmit("_backup") || q.MaySubmit("ada") {
		t.Error("the queue does not let in _backup alone")
	}
}
