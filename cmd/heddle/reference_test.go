//go:build linux

package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heddle-scheduler/heddle/internal/cli"
)

var update = flag.Bool("update", false, "rewrite the files that are generated from the commands")

// shownCommands returns every command that a --help lists.
func shownCommands(parent *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{parent}
	for _, cmd := range parent.Commands() {
		if !cmd.Hidden {
			all = append(all, shownCommands(cmd)...)
		}
	}
	return all
}

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	var page strings.Builder
	page.WriteString("# Commands\n\nThis is each command's `--help`. `go test ./cmd/heddle -run CommandReference -update` writes it.\n\n")
	root := cli.Root(options())
	link := func(cmd *cobra.Command) string { return fmt.Sprintf("[%s](#heddle-%[1]s)", cmd.Name()) }
	for _, group := range root.Groups() {
		var links []string
		for _, cmd := range root.Commands() {
			if cmd.GroupID == group.ID && !cmd.Hidden {
				links = append(links, link(cmd))
			}
		}
		fmt.Fprintf(&page, "- %s %s\n", group.Title, strings.Join(links, ", "))
	}
	for _, cmd := range shownCommands(root) {
		if cmd.HasParent() && cmd.Parent().Name() == "completion" {
			continue
		}
		var flags strings.Builder
		cmd.NonInheritedFlags().VisitAll(func(f *pflag.Flag) {
			if !f.Hidden {
				flags.WriteString(flagRow(f))
			}
		})
		fmt.Fprintf(&page, "\n## %s\n\n```text\n%s\n\n%s\n\n%s\n```\n", cmd.CommandPath(), cmd.UseLine(), strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short)), cmd.Example)
		if flags.Len() > 0 {
			page.WriteString("\n| flag | meaning |\n|---|---|\n" + flags.String())
		}
	}
	const path = "../../docs/commands.md"
	if *update {
		check(os.WriteFile(path, []byte(page.String()), 0o644))
	}
	if string(must(os.ReadFile(path))) != page.String() {
		t.Errorf("%s is out of date; run this test with -update", path)
	}
}

func flagRow(f *pflag.Flag) string {
	value, meaning := pflag.UnquoteUsage(f)
	name := strings.TrimSpace("--" + f.Name + " " + value)
	if f.Shorthand != "" {
		name = "-" + f.Shorthand + ", " + name
	}
	if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, f.DefValue) {
		meaning += " (default " + f.DefValue + ")"
	}
	return fmt.Sprintf("| `%s` | %s |\n", strings.ReplaceAll(name, "|", `\|`), strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`, "\n", " ").Replace(meaning))
}

var (
	shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")
	invocation = regexp.MustCompile(`(?m)(?:^|[ (])heddle ((?:'[^']*'|"[^"]*"|\\\n|[^|&;<>#)\n])*)`)
	shellWord  = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|[^\s\\])+`)
)

// checkInvocations holds each heddle command of some shell against the commands and flags that exist.
func checkInvocations(t *testing.T, where, shell string) {
	for _, match := range invocation.FindAllStringSubmatch(regexp.MustCompile(`(?m)(^|\s)# .*`).ReplaceAllString(shell, ""), -1) {
		words := shellWord.FindAllString(match[1], -1)
		for i, word := range words {
			words[i] = strings.Trim(word, `'"`)
		}
		cmd, args, err := cli.Root(options()).Find(words)
		if err == nil && !cmd.DisableFlagParsing {
			cmd.InitDefaultHelpFlag()
			if err = cmd.Flags().ParseAll(args, func(f *pflag.Flag, value string) error {
				// A value can be a variable, or name a file that is not here.
				_ = cmd.Flags().Set(f.Name, value)
				return nil
			}); err == nil {
				err = cmd.ValidateArgs(cmd.Flags().Args())
			}
		}
		if err != nil {
			t.Errorf("%s has `heddle %s`: %v", where, match[1], err)
		}
	}
}

func TestEveryCommandHasAnExampleAndEveryExampleParses(t *testing.T) {
	for _, cmd := range shownCommands(cli.Root(options())) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
		checkInvocations(t, cmd.CommandPath()+" --help", cmd.Example)
	}
	for _, path := range must(filepath.Glob("../../docs/*.md")) {
		for _, block := range shellBlock.FindAllStringSubmatch(string(must(os.ReadFile(path))), -1) {
			checkInvocations(t, path, block[1])
		}
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	for _, path := range append(must(filepath.Glob("../../docs/*.md")), "../../README.md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(string(must(os.ReadFile(path))), -1) {
			target := filepath.Join(filepath.Dir(path), cmp.Or(link[1], filepath.Base(path)))
			_, err := os.Stat(target)
			text, _ := os.ReadFile(target)
			if err != nil || link[2] != "" && !slices.ContainsFunc(regexp.MustCompile(`(?m)^#+ (.*)`).FindAllSubmatch(text, -1), func(heading [][]byte) bool {
				return link[2] == strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(string(heading[1])), ""), " ", "-")
			}) {
				t.Errorf("%s links to %s#%s, which is not there", path, link[1], link[2])
			}
		}
	}
}
