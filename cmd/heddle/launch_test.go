//go:build linux

package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// outcomes returns each task's latest attempt as NUMBER:CAUSE, by rank.
func (c *cluster) outcomes(id string) string {
	var all []string
	for _, task := range c.tasks(id) {
		all = append(all, fmt.Sprint(task.Attempt, ":", task.Cause))
	}
	return strings.Join(all, " ")
}

func TestAGangThatLosesANodeIsReleasedWhole(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "2")
	lost := c.agent("n2", "--cpu", "2")
	const script = `echo $HEDDLE_JOB.$HEDDLE_ATTEMPT.$RANK >> ran; [ $HEDDLE_ATTEMPT = 2 ] || exec sleep 600`
	patient, final := c.submit("-n 2 --nodes 2", script), c.submit("-n 2 --nodes 2 --no-requeue", script)
	c.untilLines("ran", 4)
	// The machine dies, and the manager hears of it once it is given up.
	lost.kill()
	check(syscall.Kill(c.keepers("n2")[0].PID, syscall.SIGTERM))
	c.manager.args = append(c.manager.args, "--node-timeout", "3s")
	c.manager.crash()
	c.untilNode("n2", "lost")

	c.fails(125, "n2", "wait", final)
	c.until("the survivors hold nothing", func() bool {
		return c.job(patient).State == "pending" && c.node("n1").Allocated["cpu"] == 0 && len(c.taskProcesses()) == 0
	})
	c.agent("n3", "--cpu", "2")
	c.heddle("wait", patient)
	if want := []string{"1.1.0", "1.1.1", "1.2.0", "1.2.1", "2.1.0", "2.1.1"}; !slices.Equal(c.lines("ran"), want) {
		t.Errorf("the tasks wrote %v, want %v", c.lines("ran"), want)
	}
}

func TestAGangsNextAttemptWaitsForItsSlowestTask(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	agent := c.agent("n1", "--cpu", "4")
	c.agent("n2", "--cpu", "4")
	id := c.submit("-n 2 --nodes 2 --retries 1 --grace 10m", `case $HEDDLE_ATTEMPT.$RANK in
		1.0) until [ -e up ]; do sleep 0.05; done; exit 3;;
		1.1) trap 'echo term >> warned' TERM; touch up; `+hold+`; touch gone;;
		*) [ -e gone ] && echo $RANK after >> ran || echo $RANK beside >> ran;;
		esac`)
	c.untilLines("warned", 1)
	for _, restart := range []func(){func() {}, agent.crash, c.manager.crash} {
		restart()
		c.untilNode("n1", "ready")
		// A later gang of the same shape gets its turn, so this one has had its chance.
		if c.heddle("run", "-n", "2", "--nodes", "2", "--", "true"); len(c.lines("ran")) > 0 {
			t.Fatalf("while a task of the first attempt lived, the second wrote %v", c.lines("ran"))
		}
	}
	c.release()
	if c.heddle("wait", id); !slices.Equal(c.lines("ran"), []string{"0 after", "1 after"}) || c.outcomes(id) != "2:exited 2:exited" {
		t.Errorf("the second attempt wrote %v, and ended as %s", c.lines("ran"), c.outcomes(id))
	}
}

// PyTorch 111646. Every timeout is longer than the test's patience.
func TestAGangsSurvivorsAreToldOfADeath(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "--node-timeout", "10m")
	c.agent("n1", "--cpu", "2")
	c.agent("n2", "--cpu", "2")
	id := c.submit("-n 4 --grace 10m", `trap 'echo $RANK >> told; exit 0' TERM; echo $RANK $$ >> up; `+hold)
	c.untilLines("up", 4)
	check(syscall.Kill(must(strconv.Atoi(strings.Fields(c.lines("up")[2])[1])), syscall.SIGKILL))
	c.fails(137, "rank 2", "wait", id)
	if got := c.outcomes(id); got != "1:peer_failed 1:peer_failed 1:signalled 1:peer_failed" || !slices.Equal(c.lines("told"), []string{"0", "1", "3"}) {
		t.Errorf("the tasks ended as %s, and these got TERM: %v", got, c.lines("told"))
	}
}

func TestAGangLeavesANodeThatCannotPrepareInTime(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "1")
	c.agent("slow", "--cpu", "1")
	// Its agent goes on answering, as when a file server hangs.
	keeper := c.keepers("slow")[0].PID
	check(syscall.Kill(keeper, syscall.SIGSTOP))
	defer func() { check(syscall.Kill(keeper, syscall.SIGCONT)) }()
	id := c.submit("-n 2 --launch-timeout 1s --no-requeue", `echo $HEDDLE_NODE $HEDDLE_ATTEMPT >> ran`)
	c.until("the gang has been set back", func() bool { return strings.Contains(c.job(id).Reason, "launch timeout") })
	if len(c.lines("ran")) > 0 {
		t.Fatalf("before all nodes were ready, tasks wrote %v", c.lines("ran"))
	}
	c.agent("n3", "--cpu", "1")
	if c.heddle("wait", id); !slices.Equal(c.lines("ran"), []string{"n1 1", "n3 1"}) {
		t.Errorf("the tasks wrote %v", c.lines("ran"))
	}
}

func TestAGangEndsWithItsDecidingGroup(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "2")
	c.agent("n2", "--cpu", "1")
	c.write("job.yaml", `
ends_with: worker
groups:
  - name: server
    command: [sh, -c, 'echo $RANK $WORLD_SIZE $MASTER_ADDR:$MASTER_PORT >> ran; touch up; exec sleep 600']
  - name: worker
    count: 2
    command: [sh, -c, 'echo $RANK $WORLD_SIZE $MASTER_ADDR:$MASTER_PORT >> ran; until [ -e up ]; do sleep 0.05; done']
`)
	id := c.heddle("submit", "-f", "job.yaml")
	c.heddle("wait", id)
	if job := c.job(id); job.State != "succeeded" || job.Counts["succeeded"] != 2 || c.tasks(id)[0].State != "cancelled" {
		t.Errorf("the job is %+v, and its tasks ended as %s", job, c.outcomes(id))
	}
	master := strings.Fields(c.lines("ran")[0])[2]
	if !slices.Equal(c.lines("ran"), numbers(3, "%d 3 "+master)) || !strings.HasPrefix(master, "127.0.0.1:2") {
		t.Errorf("the tasks wrote %v", c.lines("ran"))
	}
}

func TestArtifactsAreCheckedAndFetchedOnceOnEachNode(t *testing.T) {
	t.Parallel()
	const script = "#!/bin/sh\necho hello $HEDDLE_RANK\n"
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	check(w.WriteHeader(&tar.Header{Name: "bin/greet", Mode: 0o755, Size: int64(len(script))}))
	must(w.Write([]byte(script)))
	check(w.Close())
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = w.Write(archive.Bytes())
	}))
	defer server.Close()
	url := func(content []byte) string {
		return fmt.Sprintf("%s/tools.tar#sha256=%x", server.URL, sha256.Sum256(content))
	}

	c := newCluster(t)
	c.agent("n1", "--cpu", "2")
	c.agent("n2", "--cpu", "2")
	for _, words := range []string{"-n 4 -- tools/bin/greet", "--array 0-3 -- tools/bin/greet", "-n 4 -- sh -c $HEDDLE_ARTIFACTS/tools/bin/greet"} {
		out := c.heddle(append([]string{"run", "--artifact", url(archive.Bytes())}, strings.Fields(words)...)...)
		if !slices.Equal(sortedLines(out), numbers(4, "hello %d")) || requests.Load() != 2 {
			t.Errorf("with %s the tasks printed %q, after %d requests in all", words, out, requests.Load())
		}
	}
	for _, shape := range []string{"-n=4", "--array=0-0"} {
		c.fails(125, fmt.Sprintf("%x", sha256.Sum256(archive.Bytes())), "run", shape, "--artifact", url(nil), "--", "sh", "-c", "echo ran >> ran")
	}
	if len(c.lines("ran")) > 0 {
		t.Error("tasks ran with an artifact of the wrong digest")
	}
}

func TestEveryKindOfJobOutlastsAServersPassingFault(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1)%2 == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, "content")
	}))
	defer server.Close()
	c := newCluster(t)
	c.agent("n1", "--cpu", "2")
	for _, shape := range []string{"-n=1", "--array=0-0", "--kind=master"} {
		if out := c.heddle("run", shape, "--artifact", server.URL+"/a", "--", "sh", "-c", "cat $HEDDLE_ARTIFACTS/a"); out != "content" {
			t.Errorf("with %s the task printed %q", shape, out)
		}
	}
}

func TestTheAgentsOfUpHaveTheManagersAddress(t *testing.T) {
	t.Parallel()
	c := newFolder(t)
	c.env = append(c.env, "HEDDLE_CONFIG="+c.path("up/admin.yaml"))
	// A connection to this address comes from 127.0.0.1.
	c.daemon("up", "up", "--dir", "up", "--name", "n1", "--listen", "127.0.0.2:0")
	c.untilNode("n1", "ready")
	if got := c.heddle("run", "--", "sh", "-c", "echo $MASTER_ADDR $(cat $HEDDLE_HOSTFILE)"); got != "127.0.0.2 127.0.0.2" {
		t.Errorf("the task got the addresses %q", got)
	}
}
