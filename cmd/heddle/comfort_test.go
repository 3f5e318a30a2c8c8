//go:build linux

package main

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func TestATerminalGetsColourAndALiveLineAndAPipeNeither(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "1")
	first := c.submit("", hold)
	w := c.window("run", "--array", "0-1", "--", "sh", "-c", `[ $HEDDLE_RANK = 0 ] || until [ -e end ]; do sleep 0.05; done; echo out $HEDDLE_RANK`)
	w.shows("job 2 has waited")
	c.heddle("hold", "2")
	w.shows(c.job("2").Reason[:12])
	table := c.window("jobs")
	table.shows("\x1b[33mpending")
	table.exits(0)
	if piped := c.heddle("jobs"); strings.Contains(piped, "\x1b") || !strings.Contains(piped, c.job("2").Reason) {
		t.Errorf("a pipe gets %q", piped)
	}
	c.heddle("release", "2")
	c.release()
	c.heddle("wait", first)
	w.shows("[########--------] 50%")
	c.write("end", "")
	w.shows("\r\x1b[Kout 1\r\n")
	w.exits(0)
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.write("queues.yaml", "queues: [{name: default}, {name: research, queues: [{name: vision}]}]")
	c.heddle("queues", "apply", "queues.yaml")
	c.heddle("cancel", c.submit("--wait-for-nodes --name old", "true"))
	c.submit("--wait-for-nodes --name $(new)", "true")
	completes := func(line, want string) {
		t.Helper()
		got := c.heddle(append([]string{"__complete"}, strings.Split(line, " ")...)...)
		if got = got[:strings.LastIndex(got, ":")]; got != want {
			t.Errorf("%q is completed by %q, want %q", line, got, want)
		}
	}
	completes("cancel ", "2\t__new_, pending\n")
	completes("logs ", "2\t__new_, pending\n1\told, cancelled\n")
	completes("wait 2 ", "1\told, cancelled\n")
	completes("submit --queue research.", "research.vision\t0 jobs\n")
	completes("submit --after-any 2,", "2,1\told, cancelled\n")
	completes("doc", "doctor\tCheck this machine and your cluster, and say what to do\n")
	c.manager.kill()
	completes("cancel ", "")
}

func TestDoctorSaysWhatToDo(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	type finding struct{ Check, Status, Message, Advice string }
	examine := func(code int, wanted ...finding) {
		t.Helper()
		var findings []finding
		r := c.try("doctor", "--json", "--listen", "127.0.0.1:0", "--join-file", "manager/join-token")
		check(json.Unmarshal([]byte(r.out), &findings))
		for _, w := range wanted {
			if r.code != code || !slices.ContainsFunc(findings, func(f finding) bool {
				return f.Check == w.Check && strings.HasPrefix(f.Status, w.Status) && strings.Contains(f.Advice, w.Advice)
			}) {
				t.Errorf("want code %d and %+v in %+v", code, w, r)
			}
		}
	}
	examine(0, finding{Check: "cgroups"}, finding{Check: "GPUs"}, finding{Check: "clock", Status: "ok"}, finding{Check: "certificates", Status: "ok"},
		finding{Check: "join token", Status: "ok"}, finding{Check: "nodes", Status: "warning", Advice: "heddle agent"})
	c.manager.kill()
	examine(1, finding{Check: "ports", Status: "problem", Advice: "start the manager"})
}
