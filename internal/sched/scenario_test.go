package sched_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

// TestScenarios runs the files in testdata, whose language testdata/README.md describes.
func TestScenarios(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("there are no scenarios")
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			s := &script{T: t, path: path}
			s.world = newWorld(s, sched.DefaultConfig())
			lines := strings.Split(string(must(os.ReadFile(path))), "\n")
			for s.line = 0; s.line < len(lines); s.line++ {
				words, block := strings.Fields(lines[s.line]), ""
				for next := s.line + 1; next < len(lines) && strings.HasPrefix(lines[next], "  "); next++ {
					block += lines[next] + "\n"
				}
				if len(words) > 0 && words[0] != "#" && !strings.HasPrefix(lines[s.line], " ") {
					s.run(words[0], words[1:], block)
				}
			}
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type script struct {
	T *testing.T
	*world
	path string
	line int
}

func (s *script) Helper() {}

func (s *script) Fatalf(format string, args ...any) {
	s.T.Fatalf("%s:%d: %s", s.path, s.line+1, fmt.Sprintf(format, args...))
}

func (s *script) run(verb string, args []string, block string) {
	switch verb {
	case "reset":
		s.world = newWorld(s, sched.DefaultConfig())
	case "queues":
		if len(args) > 0 {
			block = string(must(os.ReadFile(args[0])))
		}
		s.Configure(must(queuefile.Parse("queues", []byte(block))).Sched())
	case "nodes":
		o := options(args[1:])
		for range must(strconv.Atoi(args[0])) {
			s.addNode(sched.NodeSpec{Capacity: o.size(0), Labels: o.labels(), Links: o.numbers("links")})
		}
	case "submit":
		for range options(args[1:]).number("copies", 1) {
			s.submitLine(args)
		}
	case "flow":
		s.flows = append(s.flows, &flow{options(args[1:]).time("every"), s.now, func() { s.submitLine(args) }})
	case "cancel":
		for _, j := range s.named(args[0]) {
			s.cancel(j)
		}
	case "drain", "resume":
		s.SetOpen(s.nodes[must(strconv.Atoi(args[0][1:]))-1], verb == "resume")
	case "lend":
		s.Lend(s.nodes[must(strconv.Atoi(args[0][1:]))-1], options(args[1:]).size(0), slices.Contains(args, "pressed"))
	case "demote":
		for _, t := range s.named(args[0])[0].tasks {
			s.SetClass(s.now, t.Allocation, sched.Revocable, false)
		}
	case "update":
		j, o := s.named(args[0])[0], options(args[1:])
		s.Amend(j.ask.App, o.number("priority", j.ask.App.Priority), []*sched.Ask{j.ask}, cmp.Or(o.time("time"), j.ask.Limit))
	case "dry-run":
		app, ask := specsOf(args)
		s.WhyIf(s.now, app, ask)
	case "wait":
		s.advance(must(resource.ParseDuration(args[0])))
	case "expect":
		s.expect(args[0], args[1:])
		return
	default:
		s.Fatalf("unknown verb %q", verb)
	}
	s.advance(0)
}

// options is the KEY=VALUE words of a line.
type options []string

func (o options) get(key string) string {
	for _, word := range o {
		if value, ok := strings.CutPrefix(word, key+"="); ok {
			return value
		}
	}
	return ""
}

func (o options) number(key string, otherwise int) int {
	return must(strconv.Atoi(cmp.Or(o.get(key), strconv.Itoa(otherwise))))
}

func (o options) numbers(key string) (all []int) {
	for word := range strings.FieldsFuncSeq(o.get(key), func(r rune) bool { return r == ',' }) {
		all = append(all, must(strconv.Atoi(word)))
	}
	return all
}

func (o options) time(key string) time.Duration {
	return must(resource.ParseDuration(cmp.Or(o.get(key), "0")))
}

func (o options) size(cpu int) (v resource.Vector) {
	v.CPU = int64(cpu) * resource.Unit
	for _, name := range []string{resource.CPU, resource.Mem, resource.GPU, "licence"} {
		if text := o.get(name); text != "" {
			v = v.With(name, must(resource.Parse(name, text)))
		}
	}
	return v
}

func (o options) labels() map[string]string {
	labels := map[string]string{}
	for _, word := range o {
		if key, value, ok := strings.Cut(word, ":"); ok {
			labels[key] = value
		}
	}
	return labels
}

func (s *script) submitLine(args []string) {
	app, ask := specsOf(args)
	s.submit(app, ask, cmp.Or(options(args).time("run"), ask.Limit), options(args).time("grace"))
}

func specsOf(args []string) (sched.AppSpec, sched.AskSpec) {
	o := options(args[1:])
	app := sched.AppSpec{
		ID: args[0], User: cmp.Or(o.get("user"), "ada"), Queue: cmp.Or(o.get("queue"), sched.DefaultQueue),
		Priority: o.number("priority", 0), Promote: slices.Contains(o, "promote"), Fragile: slices.Contains(o, "no-requeue"),
		Lasting: slices.Contains(o, "lasting"),
	}
	if slices.Contains(o, "preemptible") {
		app.Class = sched.Preemptible
	} else if slices.Contains(o, "revocable") {
		app.Class = sched.Revocable
	}
	ask := sched.AskSpec{
		Parts: []sched.Part{{Size: o.size(1), Count: o.number("array", o.number("n", 1))}}, Gang: o.get("array") == "",
		Nodes: o.number("nodes", 0), Same: o.get("same"), Require: o.labels(), Limit: o.time("time"),
	}
	names := func(key string) []string { return strings.Fields(strings.ReplaceAll(o.get(key), ",", " ")) }
	ask.Confine = sched.Confinement{Only: names("only"), Exclude: names("exclude"), MaxCPU: int64(o.number("max-cpu", 0)) * resource.Unit}
	return app, ask
}

func (s *script) named(name string) []*testJob {
	jobs := slices.DeleteFunc(slices.Clone(s.jobs), func(j *testJob) bool { return j.name != name })
	if len(jobs) == 0 {
		s.Fatalf("there is no job %q", name)
	}
	return jobs
}

func (s *script) expect(what string, args []string) {
	switch what {
	case "running", "revocable", "preempted", "done":
		for _, arg := range args {
			name, want, _ := strings.Cut(arg, "=")
			low, high, _ := strings.Cut(want, "-")
			got := 0
			for _, j := range s.named(name) {
				revocable := slices.DeleteFunc(slices.Clone(j.tasks), func(t *task) bool { return t.Class != sched.Revocable })
				got += map[string]int{"running": len(j.tasks), "revocable": len(revocable), "preempted": j.preempted, "done": map[bool]int{true: 1}[j.done()]}[what]
			}
			if got < must(strconv.Atoi(low)) || got > must(strconv.Atoi(cmp.Or(high, low))) {
				s.Fatalf("%s: %s has %d, not %s", what, name, got, want)
			}
		}
	default:
		got, want := s.describe(what, s.named(args[0])[0]), strings.Join(args[1:], " ")
		if exact := what != "reason" && what != "advice" && what != "nodes"; exact && got != want || !strings.Contains(got, want) {
			s.Fatalf("%s of %s: got %q, want %q", what, args[0], got, want)
		}
	}
}

func (s *script) describe(what string, j *testJob) string {
	var parts []string
	switch what {
	case "start":
		if j.started.IsZero() {
			return "never"
		}
		return resource.FormatDuration(j.started.Sub(start))
	case "on":
		for _, t := range j.tasks {
			parts = append(parts, t.Node.Name+strings.ReplaceAll(strings.TrimSuffix(fmt.Sprint(t.Devices), "[]"), " ", ","))
		}
		slices.Sort(parts)
		return strings.Join(parts, " ")
	}
	if j.waiting == 0 {
		s.Fatalf("%s does not wait", j.name)
	}
	switch e := s.Why(s.now, j.ask); what {
	case "reason":
		return e.Code + ": " + e.Text
	case "advice":
		return strings.Join(e.Advice, "; ")
	case "estimate":
		if e.Start.IsZero() {
			return "none"
		}
		return resource.FormatDuration(e.Start.Sub(start))
	case "ahead":
		for _, app := range e.Ahead {
			parts = append(parts, app.ID)
		}
	case "nodes":
		for _, n := range e.Nodes {
			parts = append(parts, fmt.Sprintf("%d %s;", n.Count, n.Message))
		}
	default:
		s.Fatalf("unknown expectation %q", what)
	}
	return strings.Join(parts, " ")
}
