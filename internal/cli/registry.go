package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
)

func (a *app) announceCommand() *cobra.Command {
	var withdraw bool
	cmd := &cobra.Command{
		Use:   "announce NAME {[HOST]:PORT | --withdraw}",
		Short: "Tell the job's other tasks where this one listens",
		Long: `Tell the job's other tasks where this one listens. With no host, it is the node's address.
The entry lasts until the task ends.`,
		Example: "  heddle announce db :5432",
		Args: func(cmd *cobra.Command, args []string) error {
			if withdraw {
				return exactly(aName)(cmd, args)
			}
			return exactly(aName, "an address")(cmd, args)
		},
		RunE: a.inTask(func(ctx context.Context, c *client.Coordinator, args []string) error {
			if withdraw {
				return c.Announce(ctx, args[0], "")
			}
			if args[1] == "" {
				return errors.New("the address is empty; give HOST:PORT, or --withdraw")
			}
			return c.Announce(ctx, args[0], args[1])
		}),
	}
	cmd.Flags().BoolVar(&withdraw, "withdraw", false, "remove this task's entry")
	return cmd
}

func (a *app) discoverCommand() *cobra.Command {
	var w waitFlags
	var count *int32
	cmd := &cobra.Command{
		Use:   "discover NAME",
		Short: "Print the addresses that tasks have announced, by rank",
		Example: `  heddle discover db --wait
  heddle discover worker --count 8 --timeout 5m`,
		Args: exactly(aName),
	}
	w.add(cmd, "there is an address")
	numberFlag(cmd, &count, 1, "count", "wait until there are at least `N` addresses")
	return a.reading(cmd, func(ctx context.Context, c *client.Coordinator, args []string) error {
		least, missed := 1, fmt.Sprintf("no task announced %q", args[0])
		if count != nil {
			w.wait, least, missed = true, int(*count), fmt.Sprintf("fewer than %d tasks announced %q", *count, args[0])
		}
		type entries = []*heddlev1.Announcement
		return subject[entries]{
			get: c.Discover, watch: c.WatchAnnouncements, missed: missed,
			awaited: func(e entries) bool { return len(e) >= least },
			line:    func(e entries) string { return joinAddresses(e, " ") },
			value:   func(e entries) any { return wires(e) },
			print: func(e entries) error {
				switch {
				case a.json:
					return a.printJSON(wires(e))
				case len(e) == 0:
					a.note("no task has announced %q; to wait for one, give --wait", args[0])
					return nil
				}
				return a.println(joinAddresses(e, "\n"))
			},
		}.show(ctx, a, args[0], w)
	})
}

func joinAddresses(entries []*heddlev1.Announcement, separator string) string {
	addresses := make([]string, len(entries))
	for i, entry := range entries {
		addresses[i] = format.Printable(entry.Address)
	}
	return strings.Join(addresses, separator)
}
