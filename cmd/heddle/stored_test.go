//go:build linux

package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/record"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// The stored clusters' agents, clients and peers remember these addresses.
const storedEast, storedWest = "127.74.20.1:17420", "127.74.20.2:17420"

// stored is a copy of what compat/make-state has kept.
type stored struct {
	*cluster
	// ids has each job's id by its name.
	ids map[string]string
	// expired has the ids of the jobs that ended longer ago than the longest retention, which is ten years.
	expired []string
}

func TestReleasedFormatsOpen(t *testing.T) {
	t.Parallel()
	// A node's format can change while the records' stays.
	last := max(record.Format, len(must(filepath.Glob(compatFolder+"format*"))))
	for format := 1; format <= last; format++ {
		archive := fmt.Sprintf("%sformat%d/state.tar.gz", compatFolder, format)
		t.Run(fmt.Sprint(format, "/folders"), func(t *testing.T) { openStored(t, archive).checkFolders() })
		t.Run(fmt.Sprint(format, "/backup"), func(t *testing.T) { openStored(t, archive).checkBackup() })
	}
}

func (s *stored) checkFolders() {
	s.startManager("manager", storedEast)
	s.compareWithSeen("")
	s.checkIdentities()

	s.startAgents()
	s.fails(7, "", "wait", s.ids["unreported"])
	if task := s.tasks(s.ids["unreported"])[0]; task.Attempt != 1 || task.Cause != "exited" {
		s.Errorf("the task that had ended unreported is %+v", task)
	}
	s.checkLogs()
	s.checkWaitingWorkRuns()

	// What ran when the power went starts again, and the rollout goes on from its canary.
	s.heddle("rollout", s.ids["service"], "--promote")
	s.logged("version 3", "service", "--rank", "1")
	s.heddle("kv", "get", "kept2", "--wait", "--job", s.ids["sharing"])
	s.heddle("kv", "get", "kept1", "--job", s.ids["sharing"])
	s.until("the master runs again", func() bool {
		master := s.tasks(s.ids["master"])[0]
		return master.State == "running" && master.Attempt == 2
	})
	if next := s.submit("", "true"); must(strconv.Atoi(next)) != len(s.ids)+1 {
		s.Errorf("the next job is %s", next)
	}

	check(os.Remove(s.path("lone/address")))
	s.daemon("lone", "proxy", "--dir", "lone")
	s.untilLines("lone/address", 1)
	s.agent("n3", "--cpu", "1", "--label", "new=yes", "--isolation", "none", "--share-account", "--proxy", s.lines("lone/address")[0])
	s.heddle("run", "--require", "new=yes", "--", "heddle", "kv", "set", "through", "the lone proxy")
}

func (s *stored) checkBackup() {
	check(os.RemoveAll(s.path("manager")))
	s.heddle("restore", "backup", "--dir", "manager")
	s.startManager("manager", storedEast)
	s.compareWithSeen("held restored reason_code pending.cpu")
	s.checkIdentities()

	s.startAgents()
	s.checkLogs()
	s.heddle("release", "--restored")
	s.checkWaitingWorkRuns()
}

func openStored(t *testing.T, archive string) *stored {
	// Another run of this test may have the addresses.
	var turn net.Listener
	t.Cleanup(func() {
		if turn != nil {
			turn.Close()
		}
	})
	s := &stored{cluster: newFolder(t), ids: map[string]string{}}
	s.until("no other test has the addresses", func() bool {
		turn, _ = net.Listen("unix", "@heddle-test-"+storedEast)
		return turn != nil
	})
	// The stored jobs' tasks never end, and a keeper that gets TERM kills them.
	t.Cleanup(func() {
		for _, d := range slices.Backward(s.daemons) {
			d.stop(syscall.SIGTERM)
		}
		for _, keeper := range s.keepers("") {
			_ = syscall.Kill(keeper.PID, syscall.SIGTERM)
		}
	})
	s.unpack(archive)
	var jobs []struct {
		ID, Name   string
		FinishedAt time.Time `json:"finished_at"`
	}
	check(json.Unmarshal([]byte(s.read("seen/jobs --finished --all-users")), &jobs))
	for _, job := range jobs {
		s.ids[job.Name] = job.ID
		if !job.FinishedAt.IsZero() && time.Since(job.FinishedAt) > resource.MaxDuration-time.Hour {
			s.expired = append(s.expired, job.ID)
		}
	}
	s.env = append(s.env, "HEDDLE_CONFIG="+s.path("manager/admin.yaml"))
	s.startManager("west", storedWest)
	return s
}

// unpack gives the files the present time, so that no log has expired.
func (s *stored) unpack(archive string) {
	file, err := os.Open(archive)
	if err != nil {
		s.Fatalf("%v; a new format needs its own state, from compat/make-state", err)
	}
	defer file.Close()
	root := must(os.OpenRoot(s.dir))
	defer root.Close()
	for entries := tar.NewReader(must(gzip.NewReader(file))); ; {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		switch mode := entry.FileInfo().Mode(); {
		case mode.IsDir():
			check(root.Mkdir(entry.Name, mode.Perm()))
		case entry.Typeflag == tar.TypeSymlink:
			check(root.Symlink(entry.Linkname, entry.Name))
		default:
			out := must(root.OpenFile(entry.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode.Perm()))
			// etcd's files are 80 MB, nearly all of it room that is not yet used.
			for block := make([]byte, 1<<20); ; {
				n, _ := io.ReadFull(entries, block)
				if n == 0 {
					break
				}
				if bytes.Count(block[:n], []byte{0}) < n {
					must(out.Write(block[:n]))
				} else {
					must(out.Seek(int64(n), io.SeekCurrent))
				}
			}
			check(out.Truncate(entry.Size))
			check(out.Close())
		}
	}
}

func (s *stored) startManager(dir, address string) {
	s.daemon(dir, "manager", "--dir", dir, "--listen", address, "--retention", resource.FormatDuration(resource.MaxDuration), "--node-timeout", "1h")
	s.until(dir+" serves", func() bool {
		if log := s.read(dir + ".log"); strings.Contains(log, "heddle: ") {
			s.Fatalf("the manager did not start: %s", log)
		}
		return s.try("nodes", "--config", dir+"/admin.yaml").code == 0
	})
}

// startAgents gives them no join token and no name. Without root they run the stored jobs, which are root's, as themselves.
func (s *stored) startAgents() {
	const common = " --cpu 8 --mem 8Gi --isolation none --placement off --health-skip disk,gpus --share-account"
	s.daemon("n1", strings.Fields("agent --dir n1 --gpu 2 --resource licence=4 --label rack=a"+common)...)
	s.daemon("n2", strings.Fields("agent --dir n2 --gpu 0 --label rack=c"+common)...)
	s.untilNode("n1", "ready")
	s.untilNode("n2", "drained")
	if reason := s.node("n2").Reason; !strings.Contains(reason, "new fan") {
		s.Errorf("n2 is drained for %q", reason)
	}
}

// compareWithSeen repeats each command whose output was kept, and wants all of that output again, apart from these keys.
func (s *stored) compareWithSeen(changed string) {
	for _, path := range must(filepath.Glob(s.path("seen/*"))) {
		command := filepath.Base(path)
		words := strings.Fields(command)
		if len(s.expired) > 0 && (words[0] == "jobs" || len(words) > 1 && slices.Contains(s.expired, words[1])) {
			continue
		}
		ignored := strings.Fields(changed + " " + passing[""] + " " + passing[words[0]])
		var then any
		check(json.Unmarshal(must(os.ReadFile(path)), &then))
		for _, difference := range lostFrom(then, decode[any](s.cluster, words...), "", ignored) {
			s.Errorf("heddle %s: %s", command, difference)
		}
	}
}

// passing has, for all commands and for single ones, the keys that are not stored: they are worked out for people, or tell of a connection.
var passing = map[string]string{
	"":      "used reason timeline rollout.message",
	"nodes": "state lending_reason",
	"peers": "state admits capacity allocated",
	"usage": "recent_share",
}

// lostFrom returns what one JSON value had and another has not. Objects may have gained keys.
func lostFrom(then, now any, path string, ignored []string) (lost []string) {
	switch then := then.(type) {
	case map[string]any:
		if now, ok := now.(map[string]any); ok {
			for key, value := range then {
				inner := path + "." + key
				// A running job's reason is that its nodes are not back yet.
				skip := key == "reason_code" && then["state"] == "running"
				if !skip && !slices.ContainsFunc(ignored, func(end string) bool { return strings.HasSuffix(inner, "."+end) }) {
					lost = append(lost, lostFrom(value, now[key], inner, ignored)...)
				}
			}
			return lost
		}
	case []any:
		// A job's story goes on.
		if now, ok := now.([]any); ok && (len(now) == len(then) || len(now) > len(then) && path == ".events") {
			for i, value := range then {
				lost = append(lost, lostFrom(value, now[i], fmt.Sprintf("%s[%d]", path, i), ignored)...)
			}
			return lost
		}
	case float64:
		// What is held goes on being counted.
		if now, ok := now.(float64); ok && (now == then || now > then && strings.Contains(path, ".hours.")) {
			return nil
		}
	default:
		if then == now {
			return nil
		}
	}
	return []string{fmt.Sprintf("%s was %v, and is %v", path, then, now)}
}

func (s *stored) checkIdentities() {
	if jobs := decode[[]view](s.cluster, "jobs", "--config", "ada.yaml"); len(jobs) != 1 || jobs[0].Name != "held" {
		s.Errorf("with her old token, ada has the jobs %+v", jobs)
	}
	s.fails(1, "token", "jobs", "--config", "bob.yaml")
	if len(s.expired) == 0 {
		s.fails(1, "job "+s.ids["gang"], "submit", "--key", "first", "--", "another command")
	}
	s.until("the peer answers", func() bool { return decode[[]view](s.cluster, "peers")[0].State == "ready" })

	shim := must(client.New(must(client.LoadConfig(s.path("shim.yaml")))))
	defer shim.Close()
	for event, err := range shim.NewShim(client.ShimOptions{}).Events(s.Context()) {
		if event.GetSynced() == nil {
			s.Errorf("with its old token, the shim got %v, %v", event, err)
		}
		break
	}
	s.daemon("router", "router", "--config", "router.yaml", "--dir", "router", "--listen", "127.0.0.1:0")
	s.until("the router's old token is taken", func() bool { return strings.Contains(s.heddle("routers", "--json"), "127.0.0.1:") })
}

func (s *stored) logged(want, job string, flags ...string) {
	s.Helper()
	if slices.Contains(s.expired, s.ids[job]) {
		return
	}
	if got := s.heddle(append([]string{"logs", s.ids[job]}, flags...)...); got != want {
		s.Errorf("the log of %s %v is %q, not %q", job, flags, got, want)
	}
}

func (s *stored) checkLogs() {
	for rank := range 4 {
		s.logged(fmt.Sprintf("rank %d of 4", rank), "gang", "--rank", fmt.Sprint(rank))
	}
	if r := s.try("logs", s.ids["failed"], "--attempt", "1"); len(s.expired) == 0 && (r.out != "out 1\n" || r.err != "err\n") {
		s.Errorf("a first attempt's log is %+v", r)
	}
	s.logged("task 69", "array", "--rank", "69")
	s.logged("script argument", "script")
	s.logged("a piece", "master", "--rank", "1")
	s.logged("before\nafter", "unreported")
}

func (s *stored) checkWaitingWorkRuns() {
	s.heddle("release", s.ids["held"])
	s.heddle("nodes", "resume", "n2")
	s.heddle("wait", s.ids["held"], s.ids["dependent"], s.ids["pending"])
	s.logged("hello from 1", "held", "--rank", "1")
	s.logged("no longer pending", "pending")
	if len(s.expired) == 0 {
		s.ids["rerun"] = s.heddle("rerun", s.ids["script"])
		s.heddle("wait", s.ids["rerun"])
		s.logged("script argument", "rerun")
	}
}
