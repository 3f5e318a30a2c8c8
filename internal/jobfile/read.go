package jobfile

import (
	"io"
	"strconv"
	"strings"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/yamlfile"
)

type readers = map[string]func(yamlfile.Value)

// Read reads a job file. The error has a line for each fault, with its place.
func Read(name string, r io.Reader) (*heddlev1.JobSpec, error) {
	s := &heddlev1.JobSpec{}
	if err := yamlfile.Read(name, r, func(root yamlfile.Value) { readJob(root, s) }); err != nil {
		return nil, err
	}
	return s, nil
}

func readJob(root yamlfile.Value, s *spec) {
	hasGroups := false
	var commandless []yamlfile.Value
	fields := readers{
		"require":   func(v yamlfile.Value) { readPairs(v, &s.Require) },
		"env":       func(v yamlfile.Value) { readPairs(v, &s.Env) },
		"after_ok":  eachText(&s.AfterOk, AddJobs),
		"after_any": eachText(&s.AfterAny, AddJobs),
		"artifacts": eachText(s, AddArtifact),
		"ports":     eachText(s, AddPort),
		"mounts":    eachText(s, AddMount),
		"groups":    func(v yamlfile.Value) { hasGroups = true; commandless = readGroups(v, s) },
	}
	for key := range settings {
		fields[key] = yamlfile.Scalar(func(text string) error { return Set(s, key, text) })
	}
	addChecks(fields, s)
	// To YAML a bare "~" is null, but as a folder it can only mean home.
	fields["chdir"] = func(v yamlfile.Value) {
		if text, ok := v.Text(); ok && (text == "~" || !v.IsNull()) {
			v.Check(Set(s, "chdir", text))
		}
	}
	for _, key := range []string{"command", "count", "resources"} {
		fields[key] = yamlfile.Misplaced(`an item of "groups"`)
	}
	isMapping := root.Fields(fields)
	// An external master or an image needs no command, and the key that says so can come last.
	switch {
	case (s.External || s.Image != nil) && !hasGroups:
		s.Groups = []*heddlev1.Group{{}}
	case isMapping && !hasGroups:
		root.Errorf(`the job has no "groups"; it needs one, with a command`)
	case !s.External && s.Image == nil:
		for _, item := range commandless {
			item.Errorf(`this group has no "command"`)
		}
	}
}

func readGroups(list yamlfile.Value, s *spec) (commandless []yamlfile.Value) {
	items := list.List()
	if len(items) == 0 && list.IsEmpty() {
		list.Errorf("the job needs a group, with a command")
	}
	names := map[string]bool{}
	for _, item := range items {
		g, lacksCommand := readGroup(item)
		if lacksCommand {
			commandless = append(commandless, item)
		}
		if g.Name != "" && names[g.Name] {
			item.Errorf("two groups have the name %q; give each its own", g.Name)
		}
		names[g.Name] = true
		s.Groups = append(s.Groups, g)
	}
	return commandless
}

func readGroup(item yamlfile.Value) (g *heddlev1.Group, lacksCommand bool) {
	g, hasCommand := &heddlev1.Group{}, false
	fields := readers{
		"name":      yamlfile.Scalar(func(text string) error { g.Name = text; return checkText(text) }),
		"count":     yamlfile.Scalar(func(text string) error { return SetCount(g, text) }),
		"command":   func(v yamlfile.Value) { hasCommand = true; readCommand(v, g) },
		"env":       func(v yamlfile.Value) { readPairs(v, &g.Env) },
		"resources": func(v yamlfile.Value) { readResources(v, g) },
	}
	for _, key := range []string{resource.CPU, resource.Mem, resource.GPU} {
		fields[key] = yamlfile.Misplaced(`the group's "resources"`)
	}
	isGroup := item.Fields(fields) || item.IsNull()
	return g, isGroup && !hasCommand
}

func readCommand(v yamlfile.Value, g *heddlev1.Group) {
	var words []string
	if v.IsText() && !v.IsNull() {
		text, _ := v.Text()
		if words = strings.Fields(text); len(words) > 1 {
			v.Errorf("no shell splits a command into words; write %s, or [sh, -c, ...] for a shell", asList(words))
			return
		}
		v.Check(SetCommand(g, words))
		return
	}
	items := v.List()
	for _, item := range items {
		if word, ok := item.Text(); ok {
			words = append(words, word)
		}
	}
	if len(words) == len(items) && (len(words) > 0 || v.IsEmpty()) {
		v.Check(SetCommand(g, words))
	}
}

// asList spells words as a YAML list that reads back as the same words.
func asList(words []string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._/=+-"
	spelt := make([]string, len(words))
	for i, word := range words {
		if spelt[i] = word; word == "-" || strings.Trim(word, plain) != "" {
			spelt[i] = strconv.Quote(word)
		}
	}
	return "[" + strings.Join(spelt, ", ") + "]"
}

func readResources(v yamlfile.Value, g *heddlev1.Group) {
	for _, entry := range v.Entries() {
		yamlfile.Scalar(func(text string) error { return SetResource(g, entry.Name, text) })(entry.Value)
	}
}

func readPairs(v yamlfile.Value, pairs *map[string]string) {
	for _, entry := range v.Entries() {
		if text, ok := entry.Value.Text(); ok {
			entry.Key.Check(SetPair(pairs, entry.Name, text))
		}
	}
}

// eachText returns the reader of a key that takes one value or a list, and adds each to a field.
func eachText[Field any](field *Field, add func(*Field, string) error) func(yamlfile.Value) {
	return func(v yamlfile.Value) {
		for _, item := range v.OneOrList() {
			if text, ok := item.Text(); ok {
				item.Check(add(field, text))
			}
		}
	}
}
