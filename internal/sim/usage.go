package sim

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

var usageColumns = []string{"node", "time_s", "cpu_reserved", "cpu_used"}

// interval is one row of a usage trace. Its amounts are in thousandths of a core.
type interval struct {
	node, timeText string
	line           int
	time           float64
	reserved, used int64
	lent           int64
}

// usage is a trace of CPU use against reservation.
type usage struct {
	// rows is in the file's order. nodes is in the order of their first rows, each by time.
	rows  []*interval
	nodes [][]*interval
}

func readUsage(r io.Reader) (*usage, error) {
	u := &usage{}
	if err := readTable(r, usageColumns, 0, u.add); err != nil {
		return nil, err
	}
	return u, u.group()
}

func (u *usage) add(line int, cells []string) error {
	row := &interval{line: line, node: cells[0], timeText: cells[1]}
	if row.node == "" {
		return errors.New("the node has no name")
	}
	var err error
	if row.time, err = strconv.ParseFloat(row.timeText, 64); err != nil || math.IsNaN(row.time) || math.IsInf(row.time, 0) {
		return fmt.Errorf("time_s is %.40q; it must be a number of seconds, such as 300", row.timeText)
	}
	var cores [2]float64
	for i := range cores {
		text := cells[2+i]
		if cores[i], err = strconv.ParseFloat(text, 64); err != nil || !(cores[i] >= 0 && cores[i] <= resource.MaxCount) {
			return fmt.Errorf("%s is %.40q; it must be a number of cores from 0 to %d, such as 1.5", usageColumns[2+i], text, resource.MaxCount)
		}
	}
	// Finer amounts are rounded so that the slack never seems larger than it was.
	const noise = 1e-6
	row.reserved, row.used = int64(cores[0]*resource.Unit+noise), int64(math.Ceil(cores[1]*resource.Unit-noise))
	u.rows = append(u.rows, row)
	return nil
}

func (u *usage) group() error {
	if len(u.rows) == 0 {
		return fmt.Errorf("it has no intervals; it needs the header %s, and then a row for each", strings.Join(usageColumns, ","))
	}
	places := map[string]int{}
	for _, row := range u.rows {
		if _, known := places[row.node]; !known {
			places[row.node], u.nodes = len(u.nodes), append(u.nodes, nil)
		}
		u.nodes[places[row.node]] = append(u.nodes[places[row.node]], row)
	}
	for _, rows := range u.nodes {
		slices.SortStableFunc(rows, func(a, b *interval) int { return cmp.Compare(a.time, b.time) })
		for i, row := range rows[1:] {
			if row.time == rows[i].time {
				return fmt.Errorf("line %d: node %q already has the time %s, on line %d; give each interval one row", row.line, row.node, row.timeText, rows[i].line)
			}
		}
	}
	return nil
}
