package progress

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"
)

const interval = 100 * time.Millisecond

// Line is the line. One goroutine uses it at a time.
type Line struct {
	terminal io.Writer // nil if there is none
	shown    time.Time
}

// On returns a line on w.
func On(w io.Writer) *Line {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return &Line{terminal: w}
	}
	return &Line{}
}

// Show replaces the line's text, unless it has only just done so.
func (l *Line) Show(format string, args ...any) {
	if l.terminal != nil && time.Since(l.shown) >= interval {
		l.shown = time.Now()
		fmt.Fprintf(l.terminal, "\r\x1b[K"+format, args...)
	}
}

// Clear removes the line.
func (l *Line) Clear() {
	if !l.shown.IsZero() {
		l.shown = time.Time{}
		fmt.Fprint(l.terminal, "\r\x1b[K")
	}
}
