package pmi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	ownLauncher = "heddle run --once -n N -- mpiexec PROGRAM"
	// blameDelay lets the manager stop the ranks that wait for a failed one, so that its failure is the job's.
	blameDelay = 2 * time.Second
	// restartPatience tells apart two things that send the same: MPICH 5 as it opens a second MPI session,
	// which all ranks do, and a script that goes on after its program has crashed, while the other ranks wait in theirs.
	restartPatience = time.Minute
	// lastWords bounds the reading of what a task wrote before its end: MPICH 5 exits right after it has sent an abort.
	// The connection ends sooner unless a process that the task left behind still holds it.
	lastWords = time.Second
)

// Abort says that a task has failed.
type Abort struct {
	Code    int
	Message string
	// IfSucceeded is set for a task that has already ended. If it failed by itself, its own outcome stands.
	IfSucceeded bool
}

func fail(format string, args ...any) *Abort {
	return &Abort{Code: 1, Message: fmt.Sprintf(format, args...)}
}

// session is one task's connection, which its programs use one after another.
type session struct {
	server *Server
	rank   int
	token  func() string
	// program counts the inits, and active holds from each until its finalize.
	program int
	active  atomic.Bool
	// unfinished holds from an init that followed no finalize until the next barrier has filled.
	unfinished bool
}

// Serve answers one rank, and closes conn by the task's end, with which ctx must end.
func (s *Server) Serve(ctx context.Context, rank int, conn io.ReadWriteCloser, token func() string) *Abort {
	defer s.leave(rank)
	c := &session{server: s, rank: rank, token: token}
	stop := context.AfterFunc(ctx, func() {
		if c.active.Load() {
			time.AfterFunc(lastWords, func() { conn.Close() })
		} else {
			conn.Close()
		}
	})
	abort := c.converse(ctx, conn)
	if stop(); abort != nil {
		// The task is about to be killed. A closed connection would first make MPICH print errors that are beside the point.
		context.AfterFunc(ctx, func() { conn.Close() })
		return abort
	}
	if conn.Close(); !c.active.Load() {
		return nil
	}
	// Only the task's end tells a crash from an exit that would leave the other ranks waiting.
	<-ctx.Done()
	return &Abort{Code: 1, Message: "exited after MPI_Init without calling MPI_Finalize", IfSucceeded: true}
}

func (c *session) converse(ctx context.Context, conn io.ReadWriter) *Abort {
	lines := bufio.NewScanner(conn)
	lines.Buffer(make([]byte, 128), maxLine)
	for lines.Scan() {
		answer, abort := c.answer(ctx, lines.Text())
		if abort != nil || ctx.Err() != nil {
			return abort
		}
		if _, err := io.WriteString(conn, answer+"\n"); err != nil {
			break
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fail("wrote a line of more than %d bytes to descriptor 3, which is for PMI; use another descriptor", maxLine)
	}
	return nil
}

func (c *session) answer(ctx context.Context, line string) (string, *Abort) {
	r := parse(line)
	switch command := r["cmd"]; {
	case r["mcmd"] == "spawn":
		return "", fail("called MPI_Comm_spawn, which needs MPI's own launcher: %s", ownLauncher)
	case command == "":
		return "", fail("wrote %.60q to descriptor 3, which is for PMI; use another descriptor", line)
	case command == "abort":
		return "", aborted(r["exitcode"])
	case command == "init":
		return c.begin(r["pmi_version"])
	case !c.active.Load():
		return "", fail("sent the PMI command %.40q before init", command)
	}
	config := &c.server.config
	switch r["cmd"] {
	case "get_maxes":
		return fmt.Sprintf("cmd=maxes rc=0 kvsname_max=%d keylen_max=%d vallen_max=%d", maxName, maxKey, maxValue), nil
	case "get_appnum":
		return "cmd=appnum rc=0 appnum=0", nil
	case "get_universe_size":
		return fmt.Sprintf("cmd=universe_size rc=0 size=%d", config.Size), nil
	case "get_my_kvsname":
		return "cmd=my_kvsname rc=0 kvsname=" + c.space(), nil
	case "put":
		return c.put(r)
	case "get":
		if value := c.server.get(slot{c.program, r["key"]}); value != "" && c.owns(r) {
			return "cmd=get_result rc=0 value=" + value, nil
		}
		return "cmd=get_result rc=-1 msg=key_not_found", nil
	case "barrier_in":
		return "cmd=barrier_out rc=0", c.barrier(ctx)
	case "finalize":
		c.active.Store(false)
		return "cmd=finalize_ack rc=0", nil
	case "publish_name", "unpublish_name", "lookup_name":
		return "cmd=" + strings.TrimSuffix(r["cmd"], "name") + "result rc=1 msg=Heddle_has_no_MPI_name_service", nil
	}
	return "", fail("sent the PMI command %.40q, which PMI-1.1 does not have; start this program with: %s", r["cmd"], ownLauncher)
}

func (c *session) begin(version string) (string, *Abort) {
	if version != "1" {
		return "", fail("asked for version %.10q of PMI, and Heddle serves version 1; start this program with: %s", version, ownLauncher)
	}
	c.program++
	c.unfinished = c.active.Swap(true)
	return "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1", nil
}

func (c *session) space() string { return c.server.config.Name + "_" + strconv.Itoa(c.program) }

func (c *session) owns(r request) bool { return r["kvsname"] == "" || r["kvsname"] == c.space() }

func (c *session) put(r request) (string, *Abort) {
	switch key, value := r["key"], r["value"]; {
	case !c.owns(r):
		return "cmd=put_result rc=-1 msg=unknown_kvsname", nil
	case key == "" || len(key) >= maxKey:
		return "cmd=put_result rc=-1 msg=key_is_empty_or_too_long", nil
	case value == "" || len(value) >= maxValue:
		return "cmd=put_result rc=-1 msg=value_is_empty_or_too_long", nil
	default:
		if err := c.server.put(slot{c.program, key}, value); err != nil {
			return "", fail("%v", err)
		}
		return "cmd=put_result rc=0", nil
	}
}

func (c *session) barrier(ctx context.Context) *Abort {
	r := c.server.arrive(c)
	var overdue <-chan time.Time
	if c.unfinished {
		overdue, c.unfinished = time.After(restartPatience), false
	}
	select {
	case <-r.done:
	case <-overdue:
		return fail("started MPI again after a program that did not call MPI_Finalize, and the other ranks did not follow within %v", restartPatience)
	case <-ctx.Done():
		return nil
	}
	if r.err == nil {
		return nil
	}
	select {
	case <-time.After(blameDelay):
		return fail("MPI waited in vain for the other ranks: %v", r.err)
	case <-ctx.Done():
		return nil
	}
}

// aborted never gives the code 0, with which the other ranks would go on waiting.
func aborted(text string) *Abort {
	code, err := strconv.Atoi(text)
	if err != nil {
		return fail("called MPI_Abort")
	}
	return &Abort{Code: max(code&0xff, 1), Message: fmt.Sprintf("called MPI_Abort, or met a fatal MPI error, with code %d", code)}
}
