package output

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

const (
	// maxLine and maxHeld bound the unfinished lines that are held back: each, and all together.
	// Past either a line is written as it comes, and is broken only if another task has something to say.
	maxLine = 1 << 20
	maxHeld = 64 << 20
	// maxWarnings keeps a large job's troubles from drowning its output.
	maxWarnings = 10
)

// Merger writes tasks' output, and Heddle's notes, so that no line has two authors.
// It is safe for concurrent use.
type Merger struct {
	sinks    [2]sink // standard output, then standard error
	tag      bool
	held     atomic.Int64
	warnings atomic.Int32
}

type sink struct {
	writer io.Writer
	*cursor
}

// cursor knows who left a line unfinished. Two streams that lead to one file share one.
type cursor struct {
	sync.Mutex
	author *lane
	// status is the line that stays beneath all others on a terminal, and drawn says that it is there now.
	status string
	drawn  bool
}

// NewMerger returns a merger. With tag, each line starts with its task's rank.
func NewMerger(stdout, stderr io.Writer, tag bool) *Merger {
	m := &Merger{tag: tag, sinks: [2]sink{{stdout, &cursor{}}, {stderr, &cursor{}}}}
	if sameFile(stdout, stderr) {
		m.sinks[1].cursor = m.sinks[0].cursor
	}
	return m
}

func sameFile(a, b io.Writer) bool {
	var infos [2]os.FileInfo
	for i, writer := range []io.Writer{a, b} {
		file, ok := writer.(*os.File)
		if !ok {
			return a == b
		}
		infos[i], _ = file.Stat()
	}
	return os.SameFile(infos[0], infos[1])
}

// Note writes a line of Heddle's own to standard error.
func (m *Merger) Note(format string, args ...any) {
	// There is nowhere to report that standard error is broken.
	_ = (&lane{sink: m.sinks[1]}).emit(fmt.Appendf(nil, "heddle: "+format+"\n", args...))
}

// Warn is Note for what can happen to each of many tasks. It falls silent after a few.
func (m *Merger) Warn(format string, args ...any) {
	switch count := m.warnings.Add(1); {
	case count <= maxWarnings:
		m.Note(format, args...)
	case count == maxWarnings+1:
		m.Note("more output is missing or late; no more warnings follow")
	}
}

// Stream is the output of one attempt. It is not safe for concurrent use.
type Stream struct {
	merger    *Merger
	attempt   *heddlev1.Attempt
	lanes     [2]lane
	truncated bool
}

// lane is one attempt's standard output or standard error.
type lane struct {
	sink
	tag []byte
	// direct passes bytes straight through.
	direct bool
	held   []byte
}

// Stream starts an attempt's output. If its task is alone in its job and no tag
// is wanted, its bytes pass straight through, so prompts and binary data work.
func (m *Merger) Stream(attempt *heddlev1.Attempt, alone bool) *Stream {
	var tag []byte
	if m.tag {
		tag = append(strconv.AppendInt(nil, int64(attempt.Rank), 10), ": "...)
	}
	s := &Stream{merger: m, attempt: attempt}
	for i := range s.lanes {
		s.lanes[i] = lane{sink: m.sinks[i], tag: tag, direct: alone && !m.tag}
	}
	return s
}

// Write writes the next part of the attempt's log.
func (s *Stream) Write(part *heddlev1.ReadLogResponse) error {
	if part.Truncated {
		if err := s.markGap(); err != nil {
			return err
		}
	}
	for _, chunk := range part.Chunks {
		l := &s.lanes[0]
		if chunk.Stderr {
			l = &s.lanes[1]
		}
		if err := l.write(chunk.Data, &s.merger.held); err != nil {
			return err
		}
	}
	return nil
}

// markGap keeps the start of one line from being joined to the end of a later one.
func (s *Stream) markGap() error {
	for i := range s.lanes {
		if l := &s.lanes[i]; len(l.held) > 0 {
			if err := l.write([]byte("\n"), &s.merger.held); err != nil {
				return err
			}
		}
	}
	if !s.truncated {
		s.truncated = true
		s.merger.Warn("the output of rank %d is truncated, because its log reached its cap or its node's disk was full; --output keeps a whole copy", s.attempt.Rank)
	}
	return nil
}

// Close writes the attempt's unfinished last lines.
func (s *Stream) Close() error {
	for i := range s.lanes {
		if err := s.lanes[i].flush(nil, &s.merger.held); err != nil {
			return err
		}
	}
	return nil
}

func (l *lane) write(data []byte, total *atomic.Int64) error {
	if l.direct {
		return l.emit(data)
	}
	if end := bytes.LastIndexByte(data, '\n') + 1; end > 0 {
		if err := l.flush(data[:end], total); err != nil {
			return err
		}
		data = data[end:]
	}
	if len(l.held)+len(data) > maxLine || total.Load()+int64(len(data)) > maxHeld {
		return l.flush(data, total)
	}
	l.held = append(l.held, data...)
	total.Add(int64(len(data)))
	return nil
}

// flush writes what is held, and then more.
func (l *lane) flush(more []byte, total *atomic.Int64) error {
	if len(l.held) > 0 {
		total.Add(-int64(len(l.held)))
		more, l.held = append(l.held, more...), nil
	}
	return l.emit(more)
}

// emit writes data in one piece, on a new line if the last one is another's and unfinished.
func (l *lane) emit(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	l.Lock()
	defer l.Unlock()
	continues := l.author == l || l.author != nil && l.author.direct && l.direct
	var out []byte
	if l.drawn {
		out, l.drawn = []byte(eraseLine), false
	} else if l.author != nil && !continues {
		out = []byte("\n")
	}
	switch {
	case l.tag != nil:
		for line := range bytes.Lines(data) {
			if !continues {
				out = append(out, l.tag...)
			}
			out, continues = append(out, line...), false
		}
	case out != nil:
		out = append(out, data...)
	default:
		out = data
	}
	if l.author = l; data[len(data)-1] == '\n' {
		l.author = nil
		if l.drawn = l.status != ""; l.drawn {
			out = append(slices.Clip(out), l.status...)
		}
	}
	if _, err := l.writer.Write(out); err != nil {
		return fmt.Errorf("writing the job's output: %w", err)
	}
	return nil
}
