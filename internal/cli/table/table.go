package table

import (
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/format"
)

const (
	// Blank is a cell that continues the one above it.
	Blank = " "
	// none stands for an empty cell, so that columns can be counted.
	none = "-"
	gap  = "  "
)

// Table holds rows until Flush. Those after a Header fit the screen. Named fields are left for the terminal to wrap, so that they can be copied.
type Table struct {
	// Minor names the columns that a narrow screen loses first.
	Minor []string
	// OneLine cuts what would otherwise go on in another line.
	OneLine bool

	out    io.Writer
	screen output.Screen
	header []string
	// headed says that the first of rows is the header.
	headed bool
	rows   [][]string
	hidden []string
	err    error
}

// New returns a table for an output that leads to that screen.
func New(out io.Writer, screen output.Screen) *Table { return &Table{out: out, screen: screen} }

// Header begins columns with these names, after a blank line if fields came before.
func (t *Table) Header(names ...string) {
	if len(t.rows) > 0 {
		t.err = t.Flush()
		t.write("\n")
	}
	t.header, t.headed, t.rows = names, true, [][]string{names}
}

// Row takes any text, and shows it as text.
func (t *Table) Row(cells ...string) {
	shown := make([]string, len(cells))
	for i, cell := range cells {
		shown[i] = cmp.Or(format.Printable(cell), none)
	}
	t.rows = append(t.rows, shown)
}

// Field adds a row with a name, unless the value is empty.
func (t *Table) Field(name, value string) {
	if value != "" {
		t.Row(name+":", value)
	}
}

// Fields adds a row for each value, with the name on the first.
func (t *Table) Fields(name string, values []string) {
	name += ":"
	for _, value := range values {
		t.Row(name, value)
		name = Blank
	}
}

// Hidden names the columns that had something to show, and no room.
func (t *Table) Hidden() []string { return t.hidden }

// Flush writes the rows so far. Later ones are aligned among themselves.
func (t *Table) Flush() error {
	l := t.measure()
	if t.header != nil && t.screen.Width > 0 {
		for _, name := range l.fit(t.screen.Width, t.Minor, t.OneLine) {
			if !slices.Contains(t.hidden, name) {
				t.hidden = append(t.hidden, name)
			}
		}
	}
	for i, cells := range t.rows {
		t.writeRow(l, cells, t.headed && i == 0)
	}
	t.rows, t.headed = nil, false
	return t.err
}

func (t *Table) measure() *layout {
	l := &layout{below: -1}
	for r, cells := range t.rows {
		for i, cell := range cells {
			if i == len(l.columns) {
				l.columns = append(l.columns, column{index: i, empty: true})
			}
			c := &l.columns[i]
			c.width = max(c.width, uniseg.StringWidth(cell))
			c.empty = c.empty && (cell == none || cell == Blank || t.headed && r == 0)
		}
	}
	for i := range min(len(t.header), len(l.columns)) {
		l.columns[i].name = t.header[i]
	}
	return l
}

func (t *Table) writeRow(l *layout, cells []string, header bool) {
	parts, height := make([][]string, len(l.columns)), 1
	for i, c := range l.columns {
		if parts[i] = []string{output.Cut(cells[c.index], c.width)}; !t.OneLine && i > 0 && (c.prose() || strings.Contains(cells[c.index], ", ")) {
			parts[i] = wrap(cells[c.index], c.width)
		}
		height = max(height, len(parts[i]))
	}
	for line := range height {
		var text strings.Builder
		for i, c := range l.columns {
			part := ""
			if line < len(parts[i]) {
				part = parts[i][line]
			}
			text.WriteString(t.screen.Paint(colourOf(c, cells, header), part))
			if i < len(l.columns)-1 {
				text.WriteString(strings.Repeat(" ", max(c.width-uniseg.StringWidth(part), 0)) + gap)
			}
		}
		t.write(strings.TrimRight(text.String(), " ") + "\n")
	}
	if l.below >= 0 && !header && cells[l.below] != none && cells[l.below] != Blank {
		for _, line := range wrap(cells[l.below], max(t.screen.Width-len(gap), 2)) {
			t.write(gap + t.screen.Paint(output.Faint, line) + "\n")
		}
	}
}

func (t *Table) write(text string) {
	if t.err == nil {
		_, t.err = io.WriteString(t.out, text)
	}
}

func colourOf(c column, cells []string, header bool) output.Colour {
	switch {
	case header:
		return output.Bold
	case c.name == "STATE" || c.name == "" && c.index == 1 && cells[0] == "state:":
		return map[format.Tone]output.Colour{
			format.Good: output.Green, format.Busy: output.Cyan, format.Waiting: output.Yellow, format.Bad: output.Red,
		}[format.ToneOf(cells[c.index])]
	}
	return ""
}

// wrap breaks a text at spaces, or where a word is wider than a line, within that.
func wrap(text string, width int) (lines []string) {
	for {
		head, rest := output.Split(text, max(width, 2))
		if head == "" {
			// A character that is wider than the line must go somewhere.
			head, rest, _, _ = uniseg.FirstGraphemeClusterInString(text, -1)
		}
		if rest == "" {
			return append(lines, head)
		}
		if space := strings.LastIndexByte(head, ' '); space > 0 && rest[0] != ' ' {
			head, rest = head[:space], text[space:]
		}
		lines, text = append(lines, head), strings.TrimLeft(rest, " ")
	}
}
