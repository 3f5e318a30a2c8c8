package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/table"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/queueimport"
)

const aQueueFile = "a queue file"

func (a *app) queuesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "queues",
		Short: "List the queues, or change them",
		Long: `List the tree of queues, with a line for each resource. A queue's figures cover the queues beneath it.
SHARE is the largest part that it holds of any of the cluster's resources.`,
		Example: "  heddle queues",
		Args:    exactly(),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			return listing[*heddlev1.Queue]{
				header: []string{"QUEUE", "STATE", "SHARE", "JOBS", "RESOURCE", "USED", "GUARANTEED", "MAX", "USER-MAX", "PENDING", "PREEMPTIBLE", "REVOCABLE"},
				minor:  []string{"STATE", "USER-MAX", "REVOCABLE", "PREEMPTIBLE"},
				rows:   queueRows,
				empty:  "there are no queues",
			}.print(a, c.Queues(ctx, nil))
		}),
	}
	cmd.AddCommand(a.showQueuesCommand(), a.applyQueuesCommand(), a.checkQueuesCommand(), a.importQueuesCommand())
	return a.withJSON(cmd)
}

func queueRows(q *heddlev1.Queue) [][]string {
	// The whole path is shown, so that it can be copied to --queue.
	first := []string{strings.Repeat("  ", strings.Count(q.Name, ".")) + q.Name, q.State, format.Share(q.Share), format.Int(q.Jobs)}
	var rows [][]string
	for _, name := range format.ResourceNames(q.Allocated, q.Guaranteed, q.Max, q.UserMax, q.Pending, q.Preemptible, q.Revocable) {
		// A limit of 0 is a limit, and one that is left out is none.
		setting := func(amounts map[string]float64) string {
			if value, set := amounts[name]; set {
				return format.Amount(name, value)
			}
			return ""
		}
		guaranteed, limit, userLimit := setting(q.Guaranteed), setting(q.Max), setting(q.UserMax)
		if guaranteed+limit+userLimit == "" && q.Allocated[name]+q.Pending[name]+q.Preemptible[name]+q.Revocable[name] == 0 {
			continue
		}
		rows = append(rows, append(first, name, format.Amount(name, q.Allocated[name]), guaranteed, limit, userLimit,
			format.Amount(name, q.Pending[name]), format.Amount(name, q.Preemptible[name]), format.Amount(name, q.Revocable[name])))
		first = []string{table.Blank, table.Blank, table.Blank, table.Blank}
	}
	if rows == nil {
		return [][]string{append(first, "", "", "", "", "", "", "", "")}
	}
	return rows
}

func (a *app) showQueuesCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "show",
		Short:   "Print the queue file in force",
		Example: "  heddle queues show > queues.yaml",
		Args:    exactly(),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			content, err := c.QueueFile(ctx)
			switch {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(wire{&heddlev1.GetQueueFileResponse{Content: content}})
			}
			_, err = a.stdout.Write(content)
			return err
		}),
	})
}

func (a *app) applyQueuesCommand() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Put a queue file in force, whole or not at all",
		Long: `Put a queue file in force, whole or not at all. With - it is read from standard input.
A queue that the file no longer has takes no new jobs, and goes when its last has ended.`,
		Example: "  heddle queues apply queues.yaml",
		Args:    exactly(aQueueFile),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			file, err := a.readFile(ctx, "queue file", args[0])
			if err != nil {
				return err
			}
			// The manager is the judge: a newer one may know keys that this program does not.
			response, err := c.ApplyQueueFile(ctx, &heddlev1.ApplyQueueFileRequest{Name: file.name, Content: file.content, DryRun: dryRun})
			if err != nil {
				return err
			}
			for _, warning := range response.Warnings {
				a.note("warning: %s", warning)
			}
			if dryRun {
				return a.printResult(response, file.name+" can be applied; nothing was changed")
			}
			return a.printResult(response, file.name+" is in force")
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check the file against the cluster, and change nothing")
	return a.withJSON(cmd)
}

func (a *app) checkQueuesCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "check FILE",
		Short: "Check a queue file, with no cluster",
		Long: `Check a queue file, with no cluster. With - it is read from standard input.
To hold it against a cluster's nodes as well, use "heddle queues apply --dry-run".`,
		Example: "  heddle queues check queues.yaml",
		Args:    exactly(aQueueFile),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := a.readFile(cmd.Context(), "queue file", args[0])
			if err != nil {
				return err
			}
			parsed, err := queuefile.Parse(file.name, file.content)
			switch {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(map[string][]string{"queues": parsed.Paths()})
			}
			return a.println(format.Printable(fmt.Sprintf("%s is valid, with %s", file.name, format.Count(len(parsed.Paths()), "queue"))))
		},
	})
}

func (a *app) importQueuesCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "import FILE",
		Short: "Turn YuniKorn's or Hadoop's queues into a queue file",
		Long: `Print a queue file made from YuniKorn's queues.yaml, bare or in a ConfigMap or Helm values, or from Hadoop's
capacity-scheduler.xml. With - it is read from standard input. It needs no cluster, and changes none.
Each setting that was left out or changed is listed on standard error.`,
		Example: "  heddle queues import capacity-scheduler.xml > queues.yaml\n  heddle queues apply queues.yaml",
		Args:    exactly("a file of YuniKorn's or Hadoop's"),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := a.readFile(cmd.Context(), "file to import", args[0])
			if err != nil {
				return err
			}
			result, err := queueimport.Convert(file.name, file.content)
			switch {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(result)
			}
			for _, n := range result.Notes {
				a.note("%s:%d: %s: %s", result.Source, n.Line, n.Setting, n.Reason)
			}
			_, err = fmt.Fprint(a.stdout, result.Content)
			return err
		},
	})
}
