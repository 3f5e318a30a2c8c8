package cli

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
)

const (
	// A shell stands still while it completes, so the cluster gets little time, and a flood of names helps nobody.
	completionTime  = 2 * time.Second
	mostCompletions = 200
)

// source yields words, each with a description.
type source func(ctx context.Context, c *client.Client) iter.Seq2[string, string]

func sourceOf[Item any](items func(context.Context, *client.Client) iter.Seq2[Item, error], describe func(Item) (word, about string)) source {
	return func(ctx context.Context, c *client.Client) iter.Seq2[string, string] {
		return func(yield func(string, string) bool) {
			for item, err := range items(ctx, c) {
				if err != nil || !yield(describe(item)) {
					return
				}
			}
		}
	}
}

// listed adapts one of the client's lists whose request may be nil.
func listed[Request, Item any](list func(*client.Client, context.Context, *Request) iter.Seq2[Item, error]) func(context.Context, *client.Client) iter.Seq2[Item, error] {
	return func(ctx context.Context, c *client.Client) iter.Seq2[Item, error] { return list(c, ctx, nil) }
}

func ownJobs(finished bool) source {
	return sourceOf(func(ctx context.Context, c *client.Client) iter.Seq2[*heddlev1.Job, error] {
		return c.Jobs(ctx, &heddlev1.ListJobsRequest{Finished: finished, NewestFirst: true, PageSize: mostCompletions})
	}, func(j *heddlev1.Job) (string, string) { return j.Id, j.Name + ", " + j.State })
}

func (a *app) completeFrom(words source) cobra.CompletionFunc {
	return func(cmd *cobra.Command, given []string, typed string) (found []cobra.Completion, _ cobra.ShellCompDirective) {
		const directive = cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
		c, err := a.connect(client.Patience(0))
		if err != nil {
			return nil, directive
		}
		defer c.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
		defer cancel()
		for word, about := range words(ctx, c) {
			if strings.HasPrefix(word, typed) && !slices.Contains(given, word) {
				if found = append(found, cobra.CompletionWithDesc(format.Printable(word), inert(about))); len(found) == mostCompletions {
					break
				}
			}
		}
		return found, directive
	}
}

// inert leaves out what a shell could expand, since descriptions hold users' text and pass through scripts that are not Heddle's.
func inert(text string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("$`\\\"'!*?[]{}()<>|&;~", r) {
			return '_'
		}
		return r
	}, format.Printable(text))
}

// addCompletion goes by the words of each command's usage, so that a new command which follows them needs no line here.
func (a *app) addCompletion(root *cobra.Command) {
	nodes := a.completeFrom(sourceOf(listed((*client.Client).Nodes), func(n *heddlev1.Node) (string, string) { return n.Name, n.State }))
	users := a.completeFrom(sourceOf(listed((*client.Client).Users), func(u *heddlev1.User) (string, string) { return u.Name, "" }))
	shims := a.completeFrom(sourceOf(listed((*client.Client).Shims), func(s *heddlev1.Shim) (string, string) { return s.Name, s.State }))
	queues := a.completeFrom(sourceOf(listed((*client.Client).Queues), func(q *heddlev1.Queue) (string, string) { return q.Name, format.Count(int(q.Jobs), "job") }))
	unfinished, all := a.completeFrom(ownJobs(false)), a.completeFrom(ownJobs(true))
	oneOf := func(words ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	}
	names := map[string]cobra.CompletionFunc{"nodes": nodes, "users": users, "shims": shims}
	flags := map[string]cobra.CompletionFunc{
		"queue": queues, "after-ok": inList(all), "after-any": inList(all), "node": nodes, "only-nodes": inList(nodes), "exclude-nodes": inList(nodes), "user": users,
		"state": oneOf(format.States...), "kind": oneOf(client.KindGang, client.KindArray, client.KindService, client.KindMaster),
		"isolation": oneOf("auto", "cgroup", "none"), "gpu-bind": oneOf("node", "task"), "open-mode": oneOf("append", "truncate"),
	}
	for cmd := range commandsOf(root) {
		switch _, operands, _ := strings.Cut(cmd.Use, " "); {
		case operands == "" && !cmd.HasSubCommands():
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		case strings.HasPrefix(strings.TrimPrefix(operands, "["), "ID"):
			ids := unfinished
			if slices.Contains([]string{"job", "tasks", "logs", "wait", "rerun"}, cmd.Name()) {
				ids = all
			}
			cmd.ValidArgsFunction = onlyFirst(ids, operands == "ID...")
		case operands == "NAME" && cmd.Name() != "add" && names[cmd.Parent().Name()] != nil:
			cmd.ValidArgsFunction = onlyFirst(names[cmd.Parent().Name()], false)
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if complete := flags[flag.Name]; complete != nil {
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete)
			}
		})
	}
}

func onlyFirst(complete cobra.CompletionFunc, repeats bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, given []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		switch {
		case len(given) > 0 && strings.Contains(cmd.Use, "COMMAND"):
			return nil, cobra.ShellCompDirectiveDefault
		case len(given) > 0 && !repeats:
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, given, typed)
	}
}

// inList completes the last of several words that commas join.
func inList(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		before := typed[:strings.LastIndexByte(typed, ',')+1]
		found, directive := complete(cmd, strings.Split(before, ","), typed[len(before):])
		for i := range found {
			found[i] = before + found[i]
		}
		return found, directive
	}
}

// commandsOf yields a command and all beneath it.
func commandsOf(root *cobra.Command) iter.Seq[*cobra.Command] {
	return func(yield func(*cobra.Command) bool) {
		for left := []*cobra.Command{root}; len(left) > 0 && yield(left[0]); {
			left = slices.Concat(left[0].Commands(), left[1:])
		}
	}
}

// addOwnCommands gives examples to the commands that cobra makes.
func addOwnCommands(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	examples := map[string]string{
		"heddle help":                  "heddle help nodes drain",
		"heddle completion":            "source <(heddle completion bash)",
		"heddle completion bash":       "source <(heddle completion bash)",
		"heddle completion zsh":        "source <(heddle completion zsh)",
		"heddle completion fish":       "heddle completion fish | source",
		"heddle completion powershell": "heddle completion powershell | Out-String | Invoke-Expression",
	}
	for cmd := range commandsOf(root) {
		if example := examples[cmd.CommandPath()]; example != "" {
			cmd.Example = "  " + example
		}
	}
}
