//go:build linux

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestAManagerOnAFullDiskSaysSoAndLosesNothing(t *testing.T) {
	t.Parallel()
	privateMounts(t)
	c := newFolder(t)
	c.mountDisk("manager", "192m")
	c.env = append(c.env, "HEDDLE_CONFIG="+c.path("manager/admin.yaml"))
	c.manager = c.daemon("manager", "manager", "--dir", "manager", "--listen", "127.0.0.1:0")
	serves := func() bool { return c.try("nodes").code == 0 }
	c.until("the manager serves", serves)
	ids := []string{c.submit("--wait-for-nodes", "true")}

	free := c.fillDisk("manager", true)
	c.until("the manager has ended", func() bool {
		if r := c.try("submit", "--wait-for-nodes", "--", "echo", strings.Repeat("x", 100_000)); r.code == 0 {
			ids = append(ids, strings.TrimSpace(r.out))
		}
		return c.manager.ended()
	})
	c.manager.kill()
	want := fmt.Sprintf("the disk of %s is full", c.path("manager"))
	if log := string(must(os.ReadFile(c.manager.log))); !strings.Contains(log, want) {
		t.Errorf("it said:\n%s", log)
	}
	c.fails(1, want, c.manager.args...)

	free()
	c.manager.start()
	c.until("the manager serves again", serves)
	for _, id := range ids {
		if job := c.job(id); job.State != "pending" {
			t.Errorf("job %s is %+v", id, job)
		}
	}
}

func TestHeddleIsOnThePathAgainOnceTheDiskHasRoom(t *testing.T) {
	t.Parallel()
	privateMounts(t)
	c := newCluster(t)
	c.mountDisk("n1", "16m")
	c.agent("n1", "--health-skip", "disk")
	// The keeper makes the folder for its first task. Only inodes run out, so that the start can be recorded.
	free := c.fillDisk("n1", true)
	check(os.Truncate(c.path("n1/ballast/blocks"), 0))
	const script = `case $PATH in */n1/keepers/*) exit 0;; esac; exit 3`
	c.fails(3, "", "run", "--", "sh", "-c", script)
	free()
	c.heddle("run", "--", "sh", "-c", script)
}
