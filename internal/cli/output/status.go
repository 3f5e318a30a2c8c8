package output

import "io"

const eraseLine = "\r\x1b[K"

// HasStatus reports whether standard error is a terminal on which a status can be drawn now.
func (m *Merger) HasStatus() bool {
	return ScreenOf(m.sinks[1].writer).Redraws && inForeground(m.sinks[1].writer)
}

// Status replaces the line that stays beneath all output, and "" removes it. It never interrupts a task's unfinished line.
func (m *Merger) Status(text string) {
	s := m.sinks[1]
	if text != "" {
		// A line that wrapped could not be erased. Two columns are left for the echo of Ctrl-C.
		screen := ScreenOf(s.writer)
		text = screen.Paint(Faint, Cut(text, max(screen.Width-3, 1)))
	}
	s.Lock()
	defer s.Unlock()
	if text == s.status {
		return
	}
	if s.status = text; s.author == nil && (s.drawn || text != "") {
		s.drawn = text != ""
		_, _ = io.WriteString(s.writer, eraseLine+text)
	}
}
