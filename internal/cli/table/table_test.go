package table

import (
	"slices"
	"strings"
	"testing"

	"github.com/rivo/uniseg"
	"pgregory.net/rapid"

	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/seeded"
)

func draw(screen output.Screen, rows ...[]string) (text string, hidden []string) {
	var out strings.Builder
	t := New(&out, screen)
	t.Minor = []string{"USER"}
	t.Header("ID", "NAME", "USER", "STATE", "REASON")
	for _, row := range rows {
		t.Row(row...)
	}
	_ = t.Flush()
	return out.String(), t.Hidden()
}

func TestATableGivesUpWhatMattersLeast(t *testing.T) {
	rows := [][]string{{"7", "訓練", "ada", "running", ""}, {"12", "sweep", "grace", "pending", "it needs 8 GPUs, and 3 are free"}}
	for _, c := range []struct {
		width  int
		want   string
		hidden []string
	}{
		{0, "ID  NAME   USER   STATE    REASON\n7   訓練   ada    running  -\n12  sweep  grace  pending  it needs 8 GPUs, and 3 are free\n", nil},
		{40, "ID  NAME   USER   STATE\n7   訓練   ada    running\n12  sweep  grace  pending\n  it needs 8 GPUs, and 3 are free\n", nil},
		{20, "ID  NAME   STATE\n7   訓練   running\n12  sweep  pending\n  it needs 8 GPUs,\n  and 3 are free\n", []string{"USER"}},
	} {
		if got, hidden := draw(output.Screen{Width: c.width}, rows...); got != c.want || !slices.Equal(hidden, c.hidden) {
			t.Errorf("in %d columns, hiding %q:\n%swant:\n%s", c.width, hidden, got, c.want)
		}
	}
	if got, _ := draw(output.Screen{Width: 80, Colour: true}, rows...); !strings.Contains(got, "\x1b[33mpending\x1b[0m") {
		t.Errorf("with colour: %q", got)
	}
}

func TestAnyTextFitsAnyWindowAndMovesNoCursor(t *testing.T) {
	seeded.Check(t, 300, func(t *rapid.T) {
		cell := rapid.StringOfN(rapid.SampledFrom([]rune("ab, 訓é\n\x1b\t\u202e")), 0, 60, -1)
		width := rapid.IntRange(12, 140).Draw(t, "width")
		text, _ := draw(output.Screen{Width: width}, rapid.SliceOfN(rapid.SliceOfN(cell, 5, 5), 0, 4).Draw(t, "rows")...)
		for line := range strings.SplitSeq(text, "\n") {
			if uniseg.StringWidth(line) > width || strings.ContainsAny(line, "\x1b\t\u202e") {
				t.Fatalf("in %d columns: %q", width, line)
			}
		}
	})
}
