//go:build linux

package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// restartBy has an attempt of the journal restart itself, and returns once the next has started.
func (j *journalled) restartBy(attempt int, s syscall.Signal) {
	j.Helper()
	j.untilNoted(attempt, "snapshot", "")
	check(syscall.Kill(j.pid(attempt), s))
	j.pid(attempt + 1)
}

func TestAMasterRestartsFiveTimesWithNoRetries(t *testing.T) {
	t.Parallel()
	const restarts, resized = 5, 3
	c := newCluster(t)
	c.agent("n1", "--cpu", "2", "--mem", "1Gi")
	j := c.submitJournalled(restarts+2, "--retries", "0", "--no-requeue", "--mem", "64Mi")
	for attempt := 1; attempt <= restarts; attempt++ {
		next, how := attempt+1, syscall.SIGUSR1
		if attempt == resized {
			how = syscall.SIGUSR2
		}
		before := c.node("n1").Allocated["mem"]
		j.holdAt(fmt.Sprint(next, ".register"))
		j.restartBy(attempt, how)
		if grown := c.node("n1").Allocated["mem"] - before; (grown == 64<<20) != (attempt == resized) {
			t.Errorf("restart %d took %v more bytes", attempt, grown)
		}
		name := j.endWorker(syscall.SIGTERM)
		c.until(name+" has ended", func() bool {
			return slices.ContainsFunc(c.tasks(j.id), func(task view) bool { return task.Name == name && task.State == "failed" })
		})
		j.letGo(fmt.Sprint(next, ".register"))
		end, snapshot := j.untilNoted(next, "new", name), j.untilNoted(next, "snapshot", "")
		if running := slices.Sorted(strings.FieldsSeq(snapshot.Text)); !slices.Equal(running, slices.Sorted(maps.Keys(j.workers))) || end.Number <= snapshot.Number {
			t.Errorf("with %v running, the snapshot was %+v, and the end of %s came as %+v", j.workers, snapshot, name, end)
		}
	}
	var ends []string
	for _, line := range j.noted(0, "new") {
		if line.Text != "" {
			ends = append(ends, line.Text)
		}
	}
	if !slices.Equal(ends, j.ended) {
		t.Errorf("%v ended, and the masters were told of %v", j.ended, ends)
	}
	j.wantWorkersUntouched()
	if master := c.tasks(j.id)[0]; master.State != "running" || master.Attempt != restarts+1 {
		t.Errorf("the master is %+v", master)
	}
}

func TestAPlannedRestartHasFreshTokensAndArtifacts(t *testing.T) {
	t.Parallel()
	for name, how := range map[string]syscall.Signal{"by exit code": syscall.SIGUSR1, "through the SDK": syscall.SIGUSR2} {
		for _, proxy := range []string{"on", "off"} {
			t.Run(name+" with the proxy "+proxy, func(t *testing.T) {
				t.Parallel()
				c := newCluster(t)
				c.agent("n1", "--cpu", "2", "--proxy", proxy)
				c.write("data", "first")
				j := c.submitJournalled(1, "--artifact", "data", "--mem", "64Mi")
				c.write("data", "the second")
				j.restartBy(1, how)
				if old, fresh := j.untilNoted(1, "artifact", "").Text, j.untilNoted(2, "artifact", "").Text; old != "first" || fresh != "the second" {
					t.Errorf("the artifact was %q, and then %q", old, fresh)
				}

				j.untilNoted(2, "snapshot", "")
				k := caller{c: c}
				for variable := range strings.SplitSeq(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/environ", j.pid(2))))), "\x00") {
					if name, value, _ := strings.Cut(variable, "="); name == "HEDDLE_ENDPOINT" {
						k.endpoint = value
					} else if name == "HEDDLE_CA_FILE" {
						k.caFile = value
					}
				}
				report := func(attempt int) answer {
					return k.post(j.untilNoted(attempt, "token", "").Text, "ReportProgress", fmt.Sprintf(`{"session": {"job": %q, "number": 2}}`, j.id))
				}
				if old, fresh := report(1), report(2); old.Code != "aborted" || fresh.Code != "" {
					t.Errorf("the old token got %+v, and the new one %+v", old, fresh)
				}
				j.wantWorkersUntouched()
			})
		}
	}
}

func TestALoopOfPlannedRestartsIsSlowedAndShown(t *testing.T) {
	t.Parallel()
	const free, slowed = 10, 3
	c := newCluster(t)
	c.agent("n1", "--cpu", "1")
	j := c.submitLasting("--kind", "master", "--retries", "0", "--", "sh", "-c", `echo $HEDDLE_ATTEMPT >> starts; exit $HEDDLE_RESTART_CODE`)
	c.untilLines("starts", 1+free+slowed)
	c.until("the job shows the loop", func() bool {
		return c.job(j.id).ReasonCode == "restart_loop" && strings.Contains(c.heddle("job", j.id), "rank 0 keeps asking to restart")
	})
	attempts := decode[[]serviceTask](c, "tasks", j.id)[0].Attempts
	// A slow machine only makes the waits longer.
	if took := attempts[free+slowed].StartedAt.Sub(attempts[free].StartedAt); took < (250+500+1000)*time.Millisecond {
		t.Errorf("%d slowed restarts took only %v", slowed, took)
	}
	if held := c.node("n1").Allocated["cpu"]; held != 0.1 {
		t.Errorf("between its attempts the job holds %v cores", held)
	}
}
