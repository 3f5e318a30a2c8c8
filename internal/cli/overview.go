package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/cli/table"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// overview is the nodes and the running jobs at one moment, the busiest first.
type overview struct {
	taken   time.Time
	nodes   []*heddlev1.Node
	jobs    []*heddlev1.Job
	pending int
	missing gaps
}

func readOverview(ctx context.Context, c *client.Client) (*overview, error) {
	o := &overview{taken: time.Now()}
	for node, err := range withGaps(&o.missing, c.Nodes(ctx, nil)) {
		if err != nil {
			return nil, err
		}
		o.nodes = append(o.nodes, node)
	}
	for job, err := range withGaps(&o.missing, c.Jobs(ctx, &heddlev1.ListJobsRequest{AllUsers: true})) {
		switch {
		case err != nil:
			return nil, err
		case job.State == client.StatePending:
			o.pending++
		default:
			o.jobs = append(o.jobs, job)
		}
	}
	busy := func(n *heddlev1.Node) float64 { return n.Used[resource.CPU] + n.RevocableUsed[resource.CPU] }
	slices.SortStableFunc(o.nodes, func(a, b *heddlev1.Node) int { return cmp.Compare(busy(b), busy(a)) })
	slices.SortStableFunc(o.jobs, func(a, b *heddlev1.Job) int { return cmp.Compare(b.Used[resource.CPU], a.Used[resource.CPU]) })
	return o, nil
}

// totals has the names of a node's fields.
func (o *overview) totals() map[string]map[string]float64 {
	n := format.Totals(o.nodes)
	return map[string]map[string]float64{
		"capacity": n.Capacity, "allocated": n.Allocated, "used": n.Used, "lendable": n.Lendable,
		"lent": n.Lent, "revocable": n.Revocable, "revocable_used": n.RevocableUsed,
	}
}

// lines returns at most that many lines, or with 0 all. The nodes and the jobs share the room that the totals leave.
func (o *overview) lines(screen output.Screen, most int) []string {
	totals := tableLines(screen, o.totalRows(), 0)
	nodes, jobs := o.nodeRows(), o.jobRows()
	nodeLines, jobLines := 0, 0
	if most > 0 {
		const headingAndGaps, leastForATable = 3, 2
		room := most - len(totals) - headingAndGaps
		nodeLines = max(min(len(nodes), max(room/2, room-len(jobs))), leastForATable)
		jobLines = max(room-nodeLines, leastForATable)
	}
	heading := fmt.Sprintf("%s, %s running, %d pending", format.Count(len(o.nodes), "node"), format.Count(len(o.jobs), "job"), o.pending)
	lines := append([]string{output.Cut(heading, screen.Width)}, totals...)
	for _, part := range [][]string{tableLines(screen, nodes, nodeLines), tableLines(screen, jobs, jobLines)} {
		if len(part) > 1 {
			lines = append(append(lines, ""), part...)
		}
	}
	if most > 0 {
		return lines[:min(len(lines), most)]
	}
	return lines
}

// tableLines aligns a header and its rows in at most that many lines, or with 0 in all that they need.
func tableLines(screen output.Screen, rows [][]string, most int) []string {
	var out strings.Builder
	shown := rows
	if most > 0 && len(rows) > most {
		shown = rows[:most-1]
	}
	t := table.New(&out, screen)
	t.OneLine, t.Minor = most > 0, []string{"CLASS", "QUEUE", "REVOCABLE", "LENT"}
	t.Header(shown[0]...)
	for _, cells := range shown[1:] {
		t.Row(cells...)
	}
	_ = t.Flush()
	if hidden := len(rows) - len(shown); hidden > 0 {
		fmt.Fprintln(&out, output.Cut(fmt.Sprintf("and %d more, which --once shows", hidden), screen.Width))
	}
	return strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n")
}

func (o *overview) totalRows() [][]string {
	sums := o.totals()
	rows := [][]string{{"RESOURCE", "CAPACITY", "RESERVED", "USED", "LENT", "REVOCABLE"}}
	for _, name := range format.ResourceNames(sums["capacity"]) {
		used, revocable := format.Used(name, sums["used"], sums["allocated"]), format.Use(name, sums["revocable_used"], sums["revocable"])
		if name != resource.CPU && name != resource.Mem {
			if sums["capacity"][name] == 0 {
				continue
			}
			// Its use is not measured.
			used, revocable = "", format.Used(name, sums["revocable"], nil)
		}
		rows = append(rows, []string{
			name, format.Level(name, sums["capacity"][name]), format.Level(name, sums["allocated"][name]),
			used, format.Part(name, sums["lent"], sums["lendable"]), revocable,
		})
	}
	return rows
}

func (o *overview) nodeRows() [][]string {
	const cpu, mem = resource.CPU, resource.Mem
	rows := [][]string{{"NODE", "STATE", "CPU-RESERVED", "USED", "LENT", "REVOCABLE", "MEM-RESERVED", "USED", "LENT", "REASON"}}
	for _, n := range o.nodes {
		rows = append(rows, []string{
			n.Name, n.State,
			format.Part(cpu, n.Allocated, n.Capacity), format.Used(cpu, n.Used, n.Allocated), format.Part(cpu, n.Lent, n.Lendable),
			format.Use(cpu, n.RevocableUsed, n.Revocable),
			format.Part(mem, n.Allocated, n.Capacity), format.Used(mem, n.Used, n.Allocated), format.Part(mem, n.Lent, n.Lendable), format.NodeReason(n),
		})
	}
	return rows
}

func (o *overview) jobRows() [][]string {
	rows := [][]string{{"JOB", "NAME", "USER", "QUEUE", "CLASS", "TASKS", "CPU", "MEM"}}
	for _, j := range o.jobs {
		rows = append(rows, []string{
			j.Id, j.Name, j.User, j.Queue, format.Class(j), format.Int(j.Counts.GetRunning()),
			format.Use(resource.CPU, j.Used, j.Allocated), format.Use(resource.Mem, j.Used, j.Allocated),
		})
	}
	return rows
}
