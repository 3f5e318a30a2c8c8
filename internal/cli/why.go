package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/cli/table"
	"github.com/heddle-scheduler/heddle/internal/format"
)

func (a *app) whyCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "why ID",
		Short:   "Say why a job waits, when it may start and what would help",
		Example: "  heddle why 12",
		Args:    exactly(aJobID),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			explanation, err := c.Explain(ctx, args[0])
			if err != nil {
				return err
			}
			return a.printExplanation(explanation)
		}),
	})
}

// dryRun says what would become of a job, and submits nothing.
func (a *app) dryRun(ctx context.Context, c *client.Client, spec *heddlev1.JobSpec) error {
	explanation, err := c.ExplainSpec(ctx, spec)
	if err != nil {
		return err
	}
	return a.printExplanation(explanation)
}

func (a *app) printExplanation(e *heddlev1.Explanation) error {
	if a.json {
		return a.printJSON(wire{e})
	}
	if err := a.println(formatVerdict(e)); err != nil {
		return err
	}
	t := table.New(a.stdout, output.ScreenOf(a.stdout))
	t.Field("queue", e.Queue)
	var nodes, ahead []string
	for _, n := range e.Nodes {
		nodes = append(nodes, format.Int(n.Count)+" "+cmp.Or(n.Message, n.Test))
	}
	t.Fields("nodes", nodes)
	for _, rival := range e.Ahead {
		ahead = append(ahead, fmt.Sprintf("job %s of %s in %s, priority %d", rival.Id, rival.User, rival.Queue, rival.Priority))
	}
	switch more := int(e.AheadCount) - len(ahead); {
	case more > 0 && ahead == nil:
		ahead = []string{format.Count(more, "job")}
	case more > 0:
		ahead = append(ahead, fmt.Sprintf("and %d more", more))
	}
	t.Fields("ahead", ahead)
	if e.EstimatedStart != nil {
		t.Field("estimated start", format.Time(e.EstimatedStart)+", "+format.FromNow(time.Until(e.EstimatedStart.AsTime())))
	}
	t.Fields("what would help", e.Advice)
	return t.Flush()
}

func formatVerdict(e *heddlev1.Explanation) string {
	switch {
	case e.Id != "":
		return format.Outcome(&heddlev1.Job{Id: e.Id, State: e.State, Reason: e.Reason})
	case e.ReasonCode == client.ReasonStarting:
		return "the job would start at once"
	}
	return format.Printable("the job would wait: " + e.Reason)
}
