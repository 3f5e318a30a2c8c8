package output

import (
	"cmp"
	"io"
	"os"

	"github.com/rivo/uniseg"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// Screen is what an output can show. The zero value is a file or a pipe.
type Screen struct {
	Width, Height int
	// Redraws says that it obeys the codes that move the cursor.
	Redraws, Colour bool
}

// ScreenOf looks at an output as it is now, since a window can change its size.
func ScreenOf(out io.Writer) (s Screen) {
	file, _ := out.(*os.File)
	if !IsTerminal(file) {
		return s
	}
	withDescriptor(file, func(fd int) { s.Width, s.Height, _ = term.GetSize(fd) })
	s.Width, s.Height = cmp.Or(max(s.Width, 0), 80), cmp.Or(max(s.Height, 0), 24)
	s.Redraws = os.Getenv("TERM") != "dumb"
	s.Colour = s.Redraws && os.Getenv("NO_COLOR") == ""
	return s
}

// IsTerminal takes nil for no file.
func IsTerminal(file *os.File) (terminal bool) {
	withDescriptor(file, func(fd int) { terminal = term.IsTerminal(fd) })
	return terminal
}

// inForeground reports whether the shell has left a terminal to this process.
func inForeground(out io.Writer) (foreground bool) {
	file, _ := out.(*os.File)
	withDescriptor(file, func(fd int) {
		group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
		foreground = err == nil && group == unix.Getpgrp()
	})
	return foreground
}

// withDescriptor avoids File.Fd, which can change the mode of a descriptor that other processes share.
func withDescriptor(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// Colour is the parameter of a terminal's code for one, or "" for none.
type Colour string

// These are from the terminal's own palette, so they suit a light one and a dark one.
const (
	Bold   Colour = "1"
	Faint  Colour = "2"
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
	Cyan   Colour = "36"
)

// Paint returns text in a colour, if the screen has any.
func (s Screen) Paint(colour Colour, text string) string {
	if !s.Colour || colour == "" || text == "" {
		return text
	}
	return "\x1b[" + string(colour) + "m" + text + "\x1b[0m"
}

// Cut ends a text with an ellipsis where it would take more than that many columns. 0 is no limit.
func Cut(text string, width int) string {
	if width == 0 || uniseg.StringWidth(text) <= width {
		return text
	}
	head, _ := Split(text, width-1)
	return head + "…"
}

// Split returns as much of a text as fits in that many columns, and the rest.
func Split(text string, width int) (head, rest string) {
	rest = text
	for state := -1; rest != ""; {
		_, after, columns, next := uniseg.FirstGraphemeClusterInString(rest, state)
		if width -= columns; width < 0 {
			break
		}
		rest, state = after, next
	}
	return text[:len(text)-len(rest)], rest
}
