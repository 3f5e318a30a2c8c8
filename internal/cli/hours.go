package cli

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/suggest"
)

const (
	byUser  = "user"
	byQueue = "queue"
)

func (a *app) usageCommand() *cobra.Command {
	var by string
	request := &heddlev1.ListUsageRequest{}
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Report resource-hours by user and queue",
		Long: `Report what each user has held in each queue since the cluster began, in resource-hours.
RECENT-SHARE is their share of the cluster, averaged with decay, which fairness between users weighs.`,
		Example: "  heddle usage --queue research --by user",
		Args:    exactly(),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			missing := &gaps{}
			defer a.noteGaps(missing)
			usage := withGaps(missing, c.Usage(ctx, request))
			columns := func(queue, user string, rest ...string) []string { return append([]string{queue, user}, rest...) }
			switch by {
			case byUser:
				columns = func(_, user string, rest ...string) []string { return append([]string{user}, rest...) }
			case byQueue:
				columns = func(queue, _ string, rest ...string) []string { return append([]string{queue}, rest...) }
			}
			if by != "" {
				usage = sumUsage(usage, by)
			}
			empty := "nothing has run yet"
			if request.User != "" || request.Queue != "" {
				empty = `nothing that matches has run; "heddle usage" lists every user and queue`
			}
			return listing[*heddlev1.Usage]{
				header: columns("QUEUE", "USER", "CPU-HOURS", "MEM-GIB-HOURS", "GPU-HOURS", "OTHER-HOURS", "RECENT-SHARE"),
				row:    func(u *heddlev1.Usage) []string { return columns(u.Queue, u.User, usageCells(u)...) },
				empty:  empty,
			}.print(a, usage)
		}),
	}
	cmd.Flags().StringVar(&request.User, "user", "", "report only this `USER`")
	cmd.Flags().StringVar(&request.Queue, "queue", "", "report only this `QUEUE` and those beneath it")
	cmd.Flags().Func("by", "add up to one line for each `KIND`: user or queue", func(text string) error {
		if by = text; by != byUser && by != byQueue {
			return suggest.Unknown("kind", text, []string{byUser, byQueue})
		}
		return nil
	})
	return a.withJSON(cmd)
}

// sumUsage yields one total for each user, or each queue, by name.
func sumUsage(usage iter.Seq2[*heddlev1.Usage, error], by string) iter.Seq2[*heddlev1.Usage, error] {
	return func(yield func(*heddlev1.Usage, error) bool) {
		totals := map[string]*heddlev1.Usage{}
		for u, err := range usage {
			if err != nil {
				yield(nil, err)
				return
			}
			key, total := u.User, &heddlev1.Usage{User: u.User}
			if by == byQueue {
				key, total = u.Queue, &heddlev1.Usage{Queue: u.Queue}
			}
			if totals[key] == nil {
				totals[key], total.Hours = total, map[string]float64{}
			}
			totals[key].RecentShare += u.RecentShare
			for name, hours := range u.Hours {
				totals[key].Hours[name] += hours
			}
		}
		for _, key := range slices.Sorted(maps.Keys(totals)) {
			if !yield(totals[key], nil) {
				return
			}
		}
	}
}

func usageCells(u *heddlev1.Usage) []string {
	var other []string
	for _, name := range format.ResourceNames(u.Hours) {
		if !slices.Contains(format.ResourceNames(), name) {
			other = append(other, name+"="+formatHours(u.Hours[name]))
		}
	}
	return []string{
		formatHours(u.Hours[resource.CPU]), formatHours(u.Hours[resource.Mem] / (1 << 30)), formatHours(u.Hours[resource.GPU]),
		strings.Join(other, ","), format.Share(u.RecentShare),
	}
}

// formatHours never shows some use as none.
func formatHours(hours float64) string {
	if hours > 0 && hours < 0.01 {
		return "<0.01"
	}
	return strconv.FormatFloat(hours, 'f', 2, 64)
}
