package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/format"
)

const (
	// maxForwarded is the most connections that one command carries, which is also the most that one node takes.
	maxForwarded = 1024
	// drainTime is how long connections go on after their job has ended, to deliver what it sent last.
	drainTime = 10 * time.Second
	// acceptPause follows a failure to take a connection, as for lack of descriptors.
	acceptPause = 100 * time.Millisecond
	// repeatAfter is how long the same trouble goes unmentioned. A browser opens many connections at once.
	repeatAfter = 10 * time.Second
)

func (a *app) forwardCommand() *cobra.Command {
	var rank *int32
	wait := durationpb.New(time.Minute)
	cmd := &cobra.Command{
		Use:   "forward ID LOCAL_PORT:NAME...",
		Short: "Reach a task's port from this machine",
		Long: `Listen on 127.0.0.1, and carry each connection through the manager to the port that --port NAME gave a task.
With 0 as LOCAL_PORT, a free one is chosen. It prints each address, and runs until Ctrl-C or the job's end.
Anyone on this machine can connect to that address, so keep the server's own password or token.`,
		Example: `  id=$(heddle submit --port web -- sh -c 'jupyter lab --no-browser --port $HEDDLE_PORT_WEB')
  heddle forward $id 8888:web`,
		Args: func(cmd *cobra.Command, args []string) error {
			return exactly(aJobID, "LOCAL_PORT:NAME")(cmd, args[:min(len(args), 2)])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			f := &forwarder{app: a, job: args[0], out: output.NewMerger(a.stdout, a.stderr, false), room: make(chan struct{}, maxForwarded)}
			for _, text := range args[1:] {
				local, name, err := parseForward(text)
				if err != nil {
					return err
				}
				f.ports = append(f.ports, &forwardedPort{local: local, target: &heddlev1.OpenConnectionRequest{Job: f.job, Port: name, Rank: rank}})
			}
			var err error
			if f.client, err = a.connect(rideThrough(f.out), client.Patience(wait.AsDuration())); err != nil {
				return err
			}
			defer f.client.Close()
			return a.interrupts.unlessRepeated(func() error { return f.run(cmd.Context()) })
		},
	}
	numberFlag(cmd, &rank, 0, "rank", "reach the task with this `RANK` (default: the lowest that has the port, and is ready if any is)")
	timeFlag(cmd, &wait, "timeout", "the `TIME` for which a connection waits for the task to run and listen (default 1m)")
	return a.withJSON(cmd)
}

func parseForward(text string) (local, name string, err error) {
	local, name, _ = strings.Cut(text, ":")
	if _, err := strconv.ParseUint(local, 10, 16); err != nil || name == "" || strings.Contains(name, ":") {
		return "", "", fmt.Errorf("%q is not of the form LOCAL_PORT:NAME, with a number up to 65535 and a name from --port, such as 8888:web", text)
	}
	return local, name, nil
}

// forwarder carries local connections to one job.
type forwarder struct {
	*app
	client *client.Client
	out    *output.Merger
	job    string
	ports  []*forwardedPort
	// room has an item for each connection, and work a goroutine for each of those and each listener.
	room chan struct{}
	work sync.WaitGroup

	mu        sync.Mutex
	trouble   string
	troubleAt time.Time
}

type forwardedPort struct {
	local    string
	target   *heddlev1.OpenConnectionRequest
	listener net.Listener
}

func (f *forwarder) run(ctx context.Context) error {
	carrying, cut := context.WithCancel(ctx)
	defer f.work.Wait()
	defer cut()
	for _, p := range f.ports {
		err := f.client.CheckPort(ctx, p.target)
		if err != nil {
			return err
		}
		if p.listener, err = net.Listen("tcp", net.JoinHostPort("127.0.0.1", p.local)); err != nil {
			return fmt.Errorf("cannot listen on the local port %s: %w; choose another, or 0 for any that is free", p.local, err)
		}
		defer p.listener.Close()
	}
	if err := f.announce(); err != nil {
		return err
	}
	for _, p := range f.ports {
		f.work.Go(func() { f.accept(carrying, p) })
	}
	job, err := f.client.Wait(ctx, f.job)
	if err != nil {
		return err
	}
	for _, p := range f.ports {
		p.listener.Close()
	}
	defer time.AfterFunc(drainTime, cut).Stop()
	f.work.Wait()
	f.out.Note("%s", format.Outcome(job))
	return nil
}

func (f *forwarder) announce() error {
	var items []map[string]string
	var lines []string
	for _, p := range f.ports {
		items = append(items, map[string]string{"address": p.listener.Addr().String(), "job": f.job, "port": p.target.Port})
		lines = append(lines, fmt.Sprintf("%s leads to the port %s of job %s", p.listener.Addr(), p.target.Port, format.Printable(f.job)))
	}
	if f.json {
		return f.printJSON(items)
	}
	return f.println(strings.Join(lines, "\n"))
}

func (f *forwarder) accept(ctx context.Context, p *forwardedPort) {
	for {
		accepted, err := p.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			f.complain(p, err)
			time.Sleep(acceptPause)
			continue
		}
		local := accepted.(*net.TCPConn)
		select {
		case f.room <- struct{}{}:
			f.work.Go(func() {
				defer func() { <-f.room }()
				if err := f.carry(ctx, local, p.target); err != nil && ctx.Err() == nil {
					f.complain(p, err)
				}
			})
		default:
			reset(local)
			f.complain(p, fmt.Errorf("%d are open, which is the limit; close some", maxForwarded))
		}
	}
}

// reset closes a connection so that its peer cannot take what it has received for whole.
func reset(local *net.TCPConn) {
	_ = local.SetLinger(0)
	local.Close()
}

// carry copies both ways until both have ended. It returns no error for what the local peer did.
func (f *forwarder) carry(ctx context.Context, local *net.TCPConn, target *heddlev1.OpenConnectionRequest) error {
	remote, err := f.client.DialPort(ctx, target)
	if err != nil {
		reset(local)
		return err
	}
	closeRemote := sync.OnceValue(remote.Close)
	abort := func() {
		reset(local)
		_ = closeRemote()
	}
	defer context.AfterFunc(ctx, abort)()
	var upload sync.WaitGroup
	var localFault bool
	upload.Go(func() {
		// If only the task has stopped reading, its answer is still to be delivered.
		if readErr, _ := pour(remote, local); readErr != nil && !errors.Is(readErr, net.ErrClosed) {
			localFault = true
			abort()
		}
	})
	readErr, writeErr := pour(local, remote)
	if readErr != nil || writeErr != nil {
		abort()
	}
	upload.Wait()
	local.Close()
	if _ = closeRemote(); localFault {
		return nil
	}
	return readErr
}

type halfCloser interface {
	io.Writer
	CloseWrite() error
}

// pour copies one direction and passes its end on. Unlike io.Copy, it tells which side failed.
func pour(to halfCloser, from io.Reader) (readErr, writeErr error) {
	buffer := make([]byte, heddlev1.MaxConnectionBytes)
	for readErr == nil {
		var n int
		n, readErr = from.Read(buffer)
		if _, err := to.Write(buffer[:n]); err != nil {
			return nil, err
		}
	}
	if errors.Is(readErr, io.EOF) {
		return nil, to.CloseWrite()
	}
	return readErr, nil
}

func (f *forwarder) complain(p *forwardedPort, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if text := format.Printable(err.Error()); text != f.trouble || time.Since(f.troubleAt) > repeatAfter {
		f.trouble, f.troubleAt = text, time.Now()
		f.out.Note("a connection to %s failed: %s", p.listener.Addr(), text)
	}
}
