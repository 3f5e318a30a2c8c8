package sim

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/internal/lend"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

type lendFlags struct {
	settings lend.Settings
	out      string
	json     bool
}

func lendCommand() *cobra.Command {
	var f lendFlags
	cmd := &cobra.Command{
		Use:   "lend USAGE",
		Short: "Run the measuring estimator over a trace of CPU use",
		Long: `Run the measuring estimator over a CSV file with the columns node, time_s, cpu_reserved and cpu_used, in cores.
Each row is one sample, and what is lent for it is decided before its use is seen. It is an overrun if
more was lent than was left. What was lent in the other intervals, over all the slack, is the share reclaimed.`,
		Example: `  heddle sim lend usage.csv.gz
  heddle sim lend usage.csv --lend-overruns 0.1% --out lent.csv`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give one trace, such as usage.csv or usage.csv.gz")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	f.settings.AddOverrunsFlag(flags)
	flags.StringVar(&f.out, "out", "", "write what was lent for each interval to this CSV `FILE`")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *lendFlags) run(cmd *cobra.Command, path string) error {
	if err := checkOut(f.out, path); err != nil {
		return err
	}
	trace, err := readInput(path, readUsage)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, rows := range trace.nodes {
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		if len(rows) == 1 {
			cmd.PrintErrf("heddle: %s: line %d is the only one for node %q; remove it if it is a total or a slip\n", path, rows[0].line, rows[0].node)
		}
		decide(lend.NewPolicy(f.settings), rows)
	}
	if err := writeTable(f.out, []string{"node", "time_s", "cpu_lent"}, len(trace.rows), func(i int) []string {
		row := trace.rows[i]
		return []string{row.node, row.timeText, strconv.FormatFloat(resource.ToFloat(resource.CPU, row.lent), 'f', -1, 64)}
	}); err != nil {
		return err
	}
	return printSummary(cmd, summarizeLending(trace), f.json)
}

// decide shows the policy what an agent would know as each interval begins: what is reserved now, and the use of the one before.
func decide(policy *lend.Policy, rows []*interval) {
	var used int64
	for _, row := range rows {
		row.lent = policy.Next(lend.Sample{Reserved: lend.Amount{CPU: row.reserved}, Used: lend.Amount{CPU: used}}).Lendable.CPU
		used = row.used
	}
}

// lending is the figures of some intervals, with shares from 0 to 1. All of them follow from the trace and what was lent.
type lending struct {
	Intervals    int     `json:"intervals"`
	Reclaimed    float64 `json:"reclaimed_share"`
	Overruns     int     `json:"overruns"`
	OverrunShare float64 `json:"overrun_share"`
}

type nodeLending struct {
	Node string `json:"node"`
	lending
}

type lendSummary struct {
	lending
	WorstNode         string        `json:"worst_node"`
	WorstOverrunShare float64       `json:"worst_overrun_share"`
	Nodes             []nodeLending `json:"nodes"`
}

func score(rows []*interval) lending {
	l := lending{Intervals: len(rows)}
	var reclaimed, slack float64
	for _, row := range rows {
		left := max(0, row.reserved-row.used)
		if slack += float64(left); row.lent > left {
			l.Overruns++
		} else {
			reclaimed += float64(row.lent)
		}
	}
	l.Reclaimed, l.OverrunShare = reclaimed/max(slack, 1), float64(l.Overruns)/float64(l.Intervals)
	return l
}

func summarizeLending(trace *usage) lendSummary {
	s := lendSummary{lending: score(trace.rows)}
	for i, rows := range trace.nodes {
		node := nodeLending{rows[0].node, score(rows)}
		if s.Nodes = append(s.Nodes, node); i == 0 || node.OverrunShare > s.WorstOverrunShare {
			s.WorstNode, s.WorstOverrunShare = node.Node, node.OverrunShare
		}
	}
	return s
}

func (s lendSummary) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "nodes:       %d\nintervals:   %d\nreclaimed:   %.2f%% of the slack\noverruns:    %.2f%% of the intervals\n",
		len(s.Nodes), s.Intervals, 100*s.Reclaimed, 100*s.OverrunShare)
	if s.Overruns > 0 {
		fmt.Fprintf(&text, "worst node:  %.2f%%, on %q\n", 100*s.WorstOverrunShare, s.WorstNode)
	}
	return text.String()
}
