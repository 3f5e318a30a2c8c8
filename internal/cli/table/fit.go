package table

import "slices"

const (
	// leastProse is the narrowest column in which sentences still read well.
	leastProse = 28
	// A long cell is cut to roomy before any column is hidden, and to cramped before a column that is not minor is.
	roomy, cramped = 16, 10
)

type column struct {
	index, width int
	name         string
	empty        bool
}

func (c column) prose() bool { return c.name == "REASON" || c.name == "MESSAGE" }

// layout is the columns that are shown.
type layout struct {
	columns []column
	// below is the index of the cell that goes beneath its row, or -1.
	below int
}

func (l *layout) width() (sum int) {
	for _, c := range l.columns {
		sum += c.width + len(gap)
	}
	return sum - len(gap)
}

// fit gives up what matters least until the columns fit, and returns the names of those with contents that it has hidden.
func (l *layout) fit(width int, minor []string, oneLine bool) (hidden []string) {
	if l.width() <= width {
		return nil
	}
	l.columns = slices.DeleteFunc(l.columns, func(c column) bool { return c.empty && c.index > 0 })
	last := l.columns[len(l.columns)-1]
	if last.prose() {
		l.columns = l.columns[:len(l.columns)-1]
	}
	hide := func(which func(column) bool) {
		for i := len(l.columns) - 1; i > 0; i-- {
			if c := l.columns[i]; which(c) {
				hidden, l.columns = append(hidden, c.name), slices.Delete(l.columns, i, i+1)
			}
		}
	}
	natural := slices.Clone(l.columns)
	for _, name := range minor {
		if !l.shrink(natural, width, roomy) {
			hide(func(c column) bool { return c.name == name })
		}
	}
	for !l.shrink(natural, width, cramped) && len(l.columns) > 1 {
		rightmost := l.columns[len(l.columns)-1]
		hide(func(c column) bool { return c == rightmost })
	}
	l.columns[0].width = min(l.columns[0].width, width)
	if room := width - l.width() - len(gap); last.prose() && (room >= min(last.width, leastProse) || oneLine && room >= cramped) {
		last.width = min(last.width, room)
		l.columns = append(l.columns, last)
	} else if last.prose() && !oneLine {
		l.below = last.index
	}
	return hidden
}

// shrink narrows the widest columns from their natural widths, but not past least, and reports whether they then fit.
// The first names its row, and is what users type, so it keeps half of the screen.
func (l *layout) shrink(natural []column, width, least int) bool {
	floor := func(c column) int {
		if c.index == 0 {
			return max(least, width/2)
		}
		return max(least, len(c.name))
	}
	for i, c := range l.columns {
		l.columns[i].width = min(natural[slices.IndexFunc(natural, func(n column) bool { return n.index == c.index })].width, width)
	}
	for l.width() > width {
		widest := -1
		for i, c := range l.columns {
			if c.width > floor(c) && (widest < 0 || c.width > l.columns[widest].width) {
				widest = i
			}
		}
		if widest < 0 {
			return false
		}
		l.columns[widest].width--
	}
	return true
}
