package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/term"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
)

const ptyUsage = "give the command a terminal, joined to this one; type ~. at the start of a line to hang up"

// console joins the user's terminal to a task's. That is raw only while a task takes what is typed, so that
// Ctrl-C works as usual before and after. A nil console, for a command without --pty, does nothing.
type console struct {
	keyboard *os.File
	// fd is the keyboard's, or -1 if that is no terminal.
	fd         int
	notes      io.Writer
	interrupts *interrupts
	// typed is a pipe to the command's new standard input. It holds what a task is slow to take, so that ~. is still seen.
	typed   *os.File
	reading sync.Once

	mu sync.Mutex
	// cooked is the state to go back to, while the terminal is raw.
	cooked *term.State
	// attempt is the one that is attached, and leave ends what follows the window for it.
	attempt int32
	leave   context.CancelFunc
	closed  bool
}

// openConsole takes over the command's standard input and error. The caller must close the console.
// The end of ctx does that too, so that a second Ctrl-C can be typed while the task stops.
func (a *app) openConsole(ctx context.Context) (*console, error) {
	c := &console{keyboard: a.stdin, fd: -1, notes: a.stderr, interrupts: a.interrupts}
	if !output.IsTerminal(a.stdin) {
		return c, nil
	}
	raw, err := a.stdin.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { c.fd = int(fd) })
	}
	if err == nil {
		a.stdin, c.typed, err = os.Pipe()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the terminal for --pty: %w", err)
	}
	a.stderr = c
	context.AfterFunc(ctx, c.close)
	if a.interrupts.listening {
		// Its default would end the program with the terminal raw.
		signal.Notify(a.interrupts.signals, syscall.SIGQUIT)
	}
	return c, nil
}

// size gives 24 by 80 where there is no window to ask.
func (c *console) size() *heddlev1.Terminal {
	columns, rows, _ := term.GetSize(c.fd)
	return &heddlev1.Terminal{Rows: int32(cmp.Or(max(rows, 0), 24)), Columns: int32(cmp.Or(max(columns, 0), 80))}
}

// Write is for Heddle's own notes. A raw terminal does not return to the margin by itself.
func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	text := p
	if c.cooked != nil {
		text = bytes.ReplaceAll(p, []byte("\n"), []byte("\r\n"))
	}
	c.mu.Unlock()
	_, err := c.notes.Write(text)
	return len(p), err
}

// attach turns to an attempt, or with 0 to none, and keeps its terminal the size of the window.
func (c *console) attach(ctx context.Context, attempt int32, resize func(context.Context, *heddlev1.Terminal) error) {
	if c == nil || c.fd < 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || attempt == c.attempt {
		return
	}
	if c.detach(); attempt == 0 {
		return
	}
	// This fails only on a terminal that has hung up, of which the next read tells.
	c.cooked, _ = term.MakeRaw(c.fd)
	c.attempt = attempt
	ctx, c.leave = context.WithCancel(ctx)
	go c.followWindow(ctx, resize)
	c.reading.Do(func() { go c.readKeys() })
}

// detach needs the lock.
func (c *console) detach() {
	if c.leave != nil {
		c.leave()
	}
	if c.cooked != nil {
		_ = term.Restore(c.fd, c.cooked)
	}
	c.cooked, c.attempt, c.leave = nil, 0, nil
}

// close gives the terminal back for good. It may be repeated.
func (c *console) close() {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.detach()
	c.closed = true
}

// followWindow sends the size at once, since the window may have changed while the job waited.
func (c *console) followWindow(ctx context.Context, resize func(context.Context, *heddlev1.Terminal) error) {
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, syscall.SIGWINCH, syscall.SIGCONT)
	defer signal.Stop(changed)
	for {
		// A refusal means that the attempt is over, which its end will tell.
		_ = resize(ctx, c.size())
		select {
		case <-ctx.Done():
			return
		case received := <-changed:
			c.mu.Lock()
			if received == syscall.SIGCONT && c.cooked != nil {
				// The shell has set its own modes while this program was stopped.
				_, _ = term.MakeRaw(c.fd)
			}
			c.mu.Unlock()
		}
	}
}

// readKeys leaves the task's input open after ~. or a closed window. At its end a shell would exit with 0, ahead of the cancellation.
func (c *console) readKeys() {
	var escape escape
	buffer := make([]byte, 4<<10)
	for {
		n, readErr := c.keyboard.Read(buffer)
		keys, hangUp := escape.filter(buffer[:n])
		if hangUp {
			select {
			case c.interrupts.signals <- syscall.SIGHUP:
			default:
			}
			return
		}
		if _, err := c.typed.Write(keys); err != nil || readErr != nil {
			if errors.Is(readErr, io.EOF) && term.IsTerminal(c.fd) {
				c.typed.Close()
			}
			return
		}
	}
}

// escape finds "~." at the start of a line, as ssh does. There "~~" stands for one "~".
type escape struct{ midLine, tilde bool }

func (e *escape) filter(typed []byte) (keys []byte, hangUp bool) {
	for _, key := range typed {
		switch {
		case e.tilde && key == '.':
			return keys, true
		case e.tilde && key != '~':
			keys = append(keys, '~')
		case !e.tilde && !e.midLine && key == '~':
			e.tilde = true
			continue
		}
		keys = append(keys, key)
		e.tilde, e.midLine = false, key != '\r' && key != '\n'
	}
	return keys, false
}
