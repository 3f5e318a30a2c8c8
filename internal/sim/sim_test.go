package sim

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

func row(id, submit, run, cpus, limit, user int) string {
	return fmt.Sprintf("%d %d -1 %d %d -1 -1 -1 %d -1 1 %d 1 -1 -1 -1 -1 -1\n", id, submit, run, cpus, limit, user)
}

// small has a wide job that waits for the first, one that can backfill, one that cannot, and one that overruns.
var small = "; MaxProcs: 4\n" + row(1, 0, 100, 3, 100, 1) + row(2, 1, 50, 4, 100, 2) + row(3, 2, 10, 1, 200, 3) + row(4, 3, 500, 1, 20, 4)

func replay(t *testing.T, name string, content []byte, flags ...string) (Summary, string, error) {
	t.Helper()
	dir := t.TempDir()
	path, out := filepath.Join(dir, name), filepath.Join(dir, "out.csv")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	var printed bytes.Buffer
	cmd := Command()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetOut(&printed)
	cmd.SetArgs(append([]string{"replay", path, "--json", "--out", out}, flags...))
	var summary Summary
	if err := cmd.Execute(); err != nil {
		return summary, "", err
	}
	starts, _ := os.ReadFile(out)
	return summary, string(starts), json.Unmarshal(printed.Bytes(), &summary)
}

func TestPolicies(t *testing.T) {
	for policy, want := range map[string]string{"easy": "1,0\n2,100\n3,150\n4,3\n", "fifo": "1,0\n2,100\n3,150\n4,150\n"} {
		summary, starts, err := replay(t, "t.swf", []byte(small), "--policy", policy)
		if err != nil || starts != "job,start_s\n"+want {
			t.Errorf("%s: %q, %v", policy, starts, err)
		}
		if slowdown := (1 + 149.0/50 + 158.0/10 + 1) / 4; policy == "easy" && (summary.BoundedSlowdown != slowdown || summary.LongestWait != 148) {
			t.Errorf("the summary is %+v; want a slowdown of %v", summary, slowdown)
		}
	}
}

func TestFilesAsTheyComeReadAlike(t *testing.T) {
	_, want, _ := replay(t, "t.swf", []byte(small))
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	if _, err := w.Write([]byte(small)); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	lines := strings.SplitAfter(small, "\n")
	slices.Reverse(lines)
	for name, content := range map[string]string{
		"t.swf.gz": zipped.String(), "windows.swf": "\ufeff" + strings.ReplaceAll(small, "\n", "\r\n"),
		"tabs.swf": "\n" + strings.ReplaceAll(small, " ", "\t"), "reversed.swf": strings.Join(lines, ""),
	} {
		if _, got, err := replay(t, name, []byte(content)); got != want || err != nil {
			t.Errorf("%s: %q, %v; want %q", name, got, err, want)
		}
	}
	if _, _, err := replay(t, "cut.swf.gz", zipped.Bytes()[:zipped.Len()-12]); err == nil {
		t.Error("a file that is cut short was replayed")
	}
}

func TestRowsThatCannotBeUsedAreCounted(t *testing.T) {
	bad := "5 6 7\n" + row(6, 9, -1, 1, 5, 1) + row(7, 9, -1, 1, 5, 1) + row(8, 9, 5, 0, 5, 1) + row(9, 9, 5, 5, 5, 1) + strings.Replace(row(10, 9, 5, 1, 5, 1), " 9 ", " x ", 1)
	summary, _, err := replay(t, "t.swf", []byte(small+bad+row(11, 9, 0, 1, -1, 1)))
	var got []string
	for _, s := range summary.Skipped {
		got = append(got, fmt.Sprint(s.Rows, "@", s.FirstLine))
	}
	if want := []string{"1@6", "2@7", "1@9", "1@11", "1@10"}; err != nil || summary.Jobs != 5 || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", summary, err)
	}
	for content, want := range map[string]string{"a,b\n": "no job that can be replayed", row(1, 0, 1, 1, 1, 1): "--cpus"} {
		if _, _, err := replay(t, "t.swf", []byte(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", content, err)
		}
	}
}

func TestQueueFileRoutesAndPreempts(t *testing.T) {
	queues := filepath.Join(t.TempDir(), "q.yaml")
	if err := os.WriteFile(queues, []byte("rules: [{users: [2], queue: vip}]\nqueues: [{name: default}, {name: vip, guaranteed: {cpu: 4}}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	summary, starts, err := replay(t, "t.swf", []byte("; MaxProcs: 4\n"+row(1, 0, 100, 3, 100, 1)+row(2, 1, 50, 4, 100, 2)), "--queues", queues)
	if err != nil || summary.Preemptions != 1 || starts != "job,start_s\n1,81\n2,31\n" {
		t.Errorf("got %+v, %q, %v", summary, starts, err)
	}
}

// textbookEasy is EASY backfilling as Mu'alem and Feitelson describe it, with no index and no state between events.
func textbookEasy(jobs []Job, cpus int64) []time.Duration {
	starts := make([]time.Duration, len(jobs))
	var waiting, running []int
	for next, now := 0, time.Duration(0); next < len(jobs) || len(waiting) > 0; now += time.Second {
		running = slices.DeleteFunc(running, func(i int) bool { return starts[i]+jobs[i].Run <= now })
		for ; next < len(jobs) && jobs[next].Submit <= now; next++ {
			waiting = append(waiting, next)
		}
		free, shadow, extra := cpus, time.Duration(-1), int64(0)
		for _, i := range running {
			free -= jobs[i].CPUs
		}
		waiting = slices.DeleteFunc(waiting, func(i int) bool {
			job := jobs[i]
			if outlasts := shadow >= 0 && now+job.Limit > shadow; job.CPUs <= free && (!outlasts || job.CPUs <= extra) {
				if starts[i], running, free = now, append(running, i), free-job.CPUs; outlasts {
					extra -= job.CPUs
				}
				return true
			}
			if shadow < 0 {
				slices.SortFunc(running, func(a, b int) int { return int(starts[a] + jobs[a].Limit - starts[b] - jobs[b].Limit) })
				extra = free - job.CPUs
				for _, r := range running {
					if end := starts[r] + jobs[r].Limit; extra < 0 || end == shadow {
						shadow, extra = end, extra+jobs[r].CPUs
					}
				}
			}
			return false
		})
	}
	return starts
}

func TestEasyIsTheTextbooks(t *testing.T) {
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 0))
		jobs, at := make([]Job, 300), time.Duration(0)
		for i := range jobs {
			run := time.Duration(1+r.IntN(60)) * time.Second
			at += time.Duration(r.IntN(25)) * time.Second
			jobs[i] = Job{User: fmt.Sprint(r.IntN(4)), Submit: at, Run: run, Limit: (run/(20*time.Second) + 1 + time.Duration(r.IntN(2))) * 20 * time.Second, CPUs: 1 << r.IntN(5)}
		}
		outcome, err := Replay{Jobs: jobs, CPUs: 16, Queues: queuefile.Default(), Policy: sched.Easy}.Run(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for i, want := range textbookEasy(jobs, 16) {
			if outcome.Starts[i] != want {
				t.Fatalf("seed %d: job %d starts at %v; want %v", seed, i, outcome.Starts[i], want)
			}
		}
	}
}

func TestOutNeverOverwritesAnInput(t *testing.T) {
	t.Chdir(t.TempDir())
	inputs := map[string]string{"t.swf": small, "q.yaml": "queues: [{name: a}]"}
	for name, content := range inputs {
		if err := errors.Join(os.WriteFile(name, []byte(content), 0o600), os.Symlink(name, name+".link")); err != nil {
			t.Fatal(err)
		}
	}
	for name, content := range inputs {
		for _, out := range []string{name, name + ".link"} {
			cmd := Command()
			cmd.SilenceErrors, cmd.SilenceUsage = true, true
			cmd.SetArgs([]string{"replay", "t.swf", "--queues", "q.yaml", "--out", out})
			err := cmd.Execute()
			if left, _ := os.ReadFile(name); string(left) != content || !strings.Contains(fmt.Sprint(err), "would overwrite the input "+name) {
				t.Errorf("--out %s: %v, and it holds %q", out, err, left)
			}
		}
	}
}

func TestARefusedTraceIsToldItsTrueCause(t *testing.T) {
	const open, job = "queues: [{name: a}]", "; MaxProcs: 4\n1 0 -1 5 1 -1 -1 -1 5 -1 1 7\n"
	for _, c := range []struct{ trace, queues, want string }{
		{"\x1f\x8b\x08\x00", open, "it is gzipped, but its name does not end in .gz"},
		{strings.ReplaceAll(small, "\n", "\r"), open, "its lines end in CR alone"},
		{strings.Repeat("1 0 -1 x 1 -1 -1 -1 5 -1 1 7\n", 2), open, "skipped 2 rows with something other than a number up to 2000000000 in column 4, the first on line 1"},
		{strings.Replace(job, "MaxProcs: 4", "MaxProcs: 9000000000", 1), open, "has 9000000000 CPUs in its header"},
		{job, "queues: [{name: a, submit: []}]", "skipped 1 row with a user whom the queue file's submit lists refuse, on line 2"},
		{job, "submit: []\nqueues: [{name: a}, {name: b}]", "submit lists refuse"},
		{job, "queues: [{name: a}, {name: b}]", "a user for whom no rule or default chooses a queue"},
	} {
		queues := filepath.Join(t.TempDir(), "q.yaml")
		if err := os.WriteFile(queues, []byte(c.queues), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, _, err := replay(t, "t.swf", []byte(c.trace), "--queues", queues); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v; want %q", err, c.want)
		}
	}
}

func TestShortWaitsAreNotRoundedAway(t *testing.T) {
	if got := (Summary{MeanWait: 148, LongestWait: 90.5 * 3600}).String(); !strings.Contains(got, "mean wait:         2m28s\nlongest wait:      90.5 h\n") {
		t.Errorf("got:\n%s", got)
	}
}
