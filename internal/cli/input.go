package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

const (
	// maxReplay is how much of standard input is kept for a later attempt.
	maxReplay = 64 << 20
	// foregroundPoll is how often a command in the background tries its terminal. No signal tells of "fg" for sure.
	foregroundPoll = 200 * time.Millisecond
)

func isDevNull(file *os.File) bool {
	info, err := file.Stat()
	if err != nil {
		return true
	}
	null, err := os.Stat(os.DevNull)
	return err == nil && os.SameFile(info, null)
}

// feeder gives each attempt of a job's lowest rank the whole of standard input.
type feeder struct {
	client *client.Client
	job    string
	stdin  *os.File
	limit  int
	// live is for typing, which a later attempt must not get again.
	live bool
	// fail is told why an attempt cannot get its whole input.
	fail func(error)

	attempt int32
	// endFeed stops the attempt's goroutine and waits for it. Until then, the fields below are that goroutine's.
	endFeed  func()
	reads    chan inputRead
	kept     []byte
	overflow bool
	end      error
}

type inputRead struct {
	data []byte
	err  error
}

// feed turns to an attempt, unless that is 0 or is being fed. The context must be the same in every call.
func (f *feeder) feed(ctx context.Context, attempt int32) {
	if attempt <= f.attempt {
		return
	}
	f.stop()
	f.attempt = attempt
	if f.live {
		f.kept, f.overflow = nil, false
	}
	if f.overflow {
		f.fail(fmt.Errorf("attempt %d needs standard input from its start, but more than the %s kept for that was read; have the task read a file instead",
			attempt, resource.Format(resource.Mem, int64(f.limit))))
		return
	}
	if f.reads == nil {
		f.reads = make(chan inputRead)
		go pump(ctx, f.stdin, f.reads)
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	f.endFeed = func() { cancel(); <-done }
	go func() {
		defer close(done)
		err := f.client.Feed(ctx, f.job, attempt, &replay{feeder: f, ctx: ctx, unread: f.kept})
		if err := feedFailure(ctx, err); err != nil {
			f.fail(err)
		}
	}()
}

// feedFailure passes over the two codes which mean that the attempt or the guest is over, since its end will tell that.
func feedFailure(ctx context.Context, err error) error {
	if code := connect.CodeOf(err); err != nil && ctx.Err() == nil && code != connect.CodeFailedPrecondition && code != connect.CodeNotFound {
		return fmt.Errorf("passing on standard input: %w", err)
	}
	return nil
}

func (f *feeder) stop() {
	if f.endFeed != nil {
		f.endFeed()
	}
}

// replay reads what earlier attempts were given, and then goes on with standard input.
type replay struct {
	*feeder
	ctx    context.Context
	unread []byte
}

func (r *replay) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.end != nil {
			return 0, r.end
		}
		select {
		case read := <-r.reads:
			r.unread, r.end = read.data, read.err
			if r.overflow = r.overflow || len(r.kept)+len(read.data) > r.limit; r.overflow {
				r.kept = nil
			} else {
				r.kept = append(r.kept, read.data...)
			}
		case <-r.ctx.Done():
			return 0, r.ctx.Err()
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// pump does the reads that nothing can interrupt, so that nothing has to wait for them.
func pump(ctx context.Context, stdin *os.File, reads chan<- inputRead) {
	terminal := output.IsTerminal(stdin)
	if terminal {
		// A read from the background then fails with EIO, where it would stop the process.
		signal.Ignore(syscall.SIGTTIN)
	}
	buffer := make([]byte, heddlev1.MaxInputBytes)
	for ctx.Err() == nil {
		n, err := stdin.Read(buffer)
		if terminal && errors.Is(err, syscall.EIO) {
			if output.IsTerminal(stdin) {
				time.Sleep(foregroundPoll)
				continue
			}
			// The terminal has hung up.
			err = io.EOF
		}
		select {
		case reads <- inputRead{bytes.Clone(buffer[:n]), err}:
		case <-ctx.Done():
		}
		if err != nil {
			return
		}
	}
}
