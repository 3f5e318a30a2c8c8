//go:build linux

package main

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
)

// servePortArgument makes the test's copy of the program a task's server.
const servePortArgument = "test-serve-port"

func init() {
	if len(os.Args) != 2 || os.Args[1] != servePortArgument {
		return
	}
	http.HandleFunc("/rank", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "rank ", os.Getenv("HEDDLE_RANK")) })
	http.HandleFunc("/endless", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.Copy(w, rand.Reader)
		check(os.WriteFile("hung-up", []byte("yes\n"), 0o644))
	})
	// After an upgrade, as to a WebSocket, it echoes until the caller's side is closed, and then has the last word.
	http.HandleFunc("/echo", func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		check(err)
		defer conn.Close()
		fmt.Fprint(conn, switched)
		_, _ = io.Copy(conn, buffered.Reader)
		fmt.Fprint(conn, "bye")
	})
	check(http.ListenAndServe("127.0.0.1:"+os.Getenv("HEDDLE_PORT_WEB"), nil))
}

const switched = "HTTP/1.1 101 Switching Protocols\r\n\r\n"

// forward returns the local address, and a function that waits for the command's exit code.
func (c *cluster) forward(args ...string) (address string, wait func() int) {
	cmd := c.command(c.Context(), append([]string{"forward"}, args...)...)
	out := must(cmd.StdoutPipe())
	check(cmd.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	if address, _, _ = strings.Cut(line, " "); err != nil || !strings.HasPrefix(address, "127.0.0.1:") {
		c.Fatalf("forward %q printed %q: %v", args, line, err)
	}
	return address, func() int { _ = cmd.Wait(); return cmd.ProcessState.ExitCode() }
}

func (c *cluster) request(address, path string) *net.TCPConn {
	conn := must(net.Dial("tcp", address)).(*net.TCPConn)
	c.Cleanup(func() { conn.Close() })
	check(conn.SetDeadline(time.Now().Add(patience)))
	must(fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", path))
	return conn
}

func (c *cluster) answers(conn net.Conn, ending string) {
	c.Helper()
	defer conn.Close()
	if got, err := io.ReadAll(conn); err != nil || !strings.HasSuffix(string(got), ending) {
		c.Errorf("got %d bytes, %.200q, and %v; want %d that end them, %.200q", len(got), got, err, len(ending), ending)
	}
}

func TestForwardReachesATasksServer(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	agent := c.agent("n1")
	id := c.submit("-n 2 --cpu 0.1 --port web --port silent", hold+"; exec heddle "+servePortArgument)
	first, waitFirst := c.forward(id, "0:web")
	second, waitSecond := c.forward(id, "0:web", "--rank", "1")
	silent, waitSilent := c.forward(id, "0:silent", "--timeout", "100ms")
	early := c.request(first, "/rank")
	if _, err := io.ReadAll(c.request(silent, "/")); !errors.Is(err, syscall.ECONNRESET) {
		c.Errorf("a port on which nothing listens gave %v", err)
	}
	c.release()
	c.answers(early, "rank 0")
	c.answers(c.request(second, "/rank"), "rank 1")

	// Nobody reads this one, and all that follows goes past it.
	stalled := c.request(first, "/endless")
	var many sync.WaitGroup
	for range 40 {
		many.Go(func() { c.answers(c.request(first, "/rank"), "rank 0") })
	}
	many.Wait()

	echo, data := c.request(first, "/echo"), make([]byte, 6<<20)
	must(rand.Read(data))
	must(io.ReadFull(echo, make([]byte, len(switched))))
	many.Go(func() {
		if _, err := echo.Write(data); err != nil || echo.CloseWrite() != nil {
			c.Errorf("sending: %v", err)
		}
	})
	start := make([]byte, 1<<20)
	if must(io.ReadFull(echo, start)); !bytes.Equal(start, data[:len(start)]) {
		c.Error("the echo differs")
	}
	c.manager.crash()
	if rest, err := io.ReadAll(echo); err != nil || string(rest) != string(data[len(start):])+"bye" {
		c.Errorf("across the manager's restart, %d bytes came back, and %v", len(rest), err)
	}
	many.Wait()
	stalled.Close()
	c.untilLines("hung-up", 1)

	// A connection that its agent has lost must not look complete.
	cut := c.request(first, "/echo")
	must(io.ReadFull(cut, make([]byte, len(switched))))
	agent.crash()
	if _, err := io.ReadAll(cut); !errors.Is(err, syscall.ECONNRESET) {
		c.Errorf("after the agent's restart: %v", err)
	}
	c.answers(c.request(first, "/rank"), "rank 0")

	c.guardsPorts(id)
	c.heddle("cancel", id)
	if a, b, s := waitFirst(), waitSecond(), waitSilent(); a != 0 || b != 0 || s != 0 {
		c.Errorf("at the job's end, forward exits with %d, %d and %d", a, b, s)
	}
	c.fails(1, "has ended", "forward", id, "0:web")
}

// guardsPorts checks that only the job's own ports are reached, only by its user, and only up to the limit.
func (c *cluster) guardsPorts(id string) {
	c.write("bo.yaml", c.heddle("users", "add", "bo", "--account", "nobody"))
	c.fails(1, "may reach its ports", "--config", "bo.yaml", "forward", id, "0:web")
	c.fails(1, "are named silent, web", "forward", id, "0:8080")
	c.fails(1, "no rank 2", "forward", id, "0:web", "--rank", "2")
	c.fails(1, "LOCAL_PORT:NAME", "forward", id, "web")

	owner := must(client.New(must(client.LoadConfig(c.path("manager/admin.yaml")))))
	other := must(client.New(must(client.LoadConfig(c.path("bo.yaml")))))
	defer owner.Close()
	defer other.Close()
	target := &heddlev1.OpenConnectionRequest{Job: id, Port: "web"}
	if _, err := other.DialPort(c.Context(), target); connect.CodeOf(err) != connect.CodePermissionDenied {
		c.Errorf("another user's call gave %v", err)
	}
	for open := 0; ; open++ {
		conn, err := owner.DialPort(c.Context(), target)
		if connect.CodeOf(err) == connect.CodeResourceExhausted && open > 200 {
			return
		} else if err != nil || open == 256 {
			c.Fatalf("with %d connections open, the next gave %v", open, err)
		}
		defer conn.Close()
	}
}
