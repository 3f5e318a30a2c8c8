package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/format"
)

func (a *app) topCommand() *cobra.Command {
	var once bool
	interval := durationpb.New(2 * time.Second)
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show what is reserved, used and lent",
		Long: `Show what is reserved, used and lent in the cluster and on each node, and what each running job uses of what it holds.
The busiest come first. On a terminal it refreshes until Ctrl-C; anywhere else it prints once.

USED is by the tasks that hold the reservations. LENT is what revocable tasks hold of what is lendable,
and REVOCABLE what they use of all that they hold, lent or unreserved.`,
		Example: "  heddle top\n  heddle top --json",
		Args:    exactly(),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			if interval.AsDuration() < time.Second {
				return fmt.Errorf("--interval is %s; it must be 1s or more", format.Duration(interval))
			}
			o, err := readOverview(ctx, c)
			switch {
			case err != nil:
				return err
			case a.json:
				defer a.noteGaps(&o.missing)
				return a.printJSON(map[string]any{"totals": o.totals(), "nodes": wires(o.nodes), "jobs": wires(o.jobs)})
			case once || !output.ScreenOf(a.stdout).Redraws:
				defer a.noteGaps(&o.missing)
				return a.println(strings.Join(o.lines(output.ScreenOf(a.stdout), 0), "\n"))
			}
			return refresh(ctx, c, a.stdout, o, interval.AsDuration())
		}),
	}
	cmd.Flags().BoolVar(&once, "once", false, "print once, also on a terminal")
	timeFlag(cmd, &interval, "interval", "the `TIME` between refreshes (default 2s)")
	return a.withJSON(cmd)
}

// refresh draws until the context ends. While the manager is away, the last figures stay, under the error.
func refresh(ctx context.Context, c *client.Client, out io.Writer, o *overview, interval time.Duration) error {
	for status := "Ctrl-C ends"; ctx.Err() == nil; {
		screen := output.ScreenOf(out)
		// Writing the last column would make some terminals wrap.
		screen.Width = max(screen.Width-1, 1)
		// One line is for the status, and one for the cursor, which would otherwise scroll the screen.
		heading := o.taken.Format(time.TimeOnly) + "  " + format.Printable(strings.Join(append([]string{status}, o.missing...), "; "))
		lines := append([]string{output.Cut(heading, screen.Width)}, o.lines(screen, max(screen.Height-2, 1))...)
		if _, err := io.WriteString(out, frame(lines)); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(interval):
			if next, err := readOverview(ctx, c); err != nil {
				status = "not refreshed since: " + format.Printable(err.Error())
			} else {
				o, status = next, "Ctrl-C ends"
			}
		}
	}
	return nil
}

// frame overwrites the screen from its top, which does not flicker as clearing it first would.
func frame(lines []string) string {
	return "\x1b[H" + strings.Join(lines, "\x1b[K\n") + "\x1b[K\n\x1b[J"
}
