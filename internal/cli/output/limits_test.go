package output

import (
	"bytes"
	"strings"
	"testing"

	v1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

func TestLimitsOnUnfinishedLines(t *testing.T) {
	for what, c := range map[string]struct{ others, limit int }{"one line": {0, 1 << 20}, "all lines": {64<<20 - 10, 10}} {
		var out bytes.Buffer
		m := NewMerger(&out, &out, false)
		m.held.Store(int64(c.others))
		stream := m.Stream(&v1.Attempt{}, false)
		if err := stream.Write(part(strings.Repeat("x", c.limit))); err != nil || out.Len() != 0 {
			t.Errorf("%s, at the limit: %d bytes were written, %v", what, out.Len(), err)
		}
		if err := stream.Write(part("x")); err != nil || out.Len() != c.limit+1 {
			t.Errorf("%s, past the limit: %d bytes were written, %v", what, out.Len(), err)
		}
	}
}
