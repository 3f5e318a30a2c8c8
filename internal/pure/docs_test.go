package pure

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// internalPackages returns their paths beneath internal. The generated ones count as one, proto.
func internalPackages(t *testing.T) []string {
	t.Helper()
	packages := []string{"proto"}
	err := fs.WalkDir(os.DirFS(".."), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name == "proto" || entry.Name() == "testdata":
			return fs.SkipDir
		case path.Ext(name) == ".go":
			packages = append(packages, path.Dir(name))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	slices.Sort(packages)
	return slices.Compact(packages)
}

func TestEachPackageSaysItsJob(t *testing.T) {
	for _, name := range internalPackages(t) {
		text, _ := os.ReadFile(path.Join("..", name, "doc.go"))
		if want := "// Package " + path.Base(name) + " "; name != "proto" && !strings.Contains(string(text), want) {
			t.Errorf("internal/%s needs a doc.go that begins %q", name, want)
		}
	}
}

func TestTheArchitecturePageListsThePackages(t *testing.T) {
	page, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| under `internal` | job |\n|---|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	var listed []string
	quoted := regexp.MustCompile("`([^`]+)`")
	for row := range strings.Lines(table) {
		for _, match := range quoted.FindAllStringSubmatch(strings.Split(row, "|")[1], -1) {
			listed = append(listed, match[1])
		}
	}
	packages := internalPackages(t)
	for _, name := range packages {
		if !slices.Contains(listed, name) {
			t.Errorf("the table in docs/architecture.md lacks internal/%s", name)
		}
	}
	for _, name := range listed {
		if !slices.Contains(packages, name) {
			t.Errorf("the table in docs/architecture.md has internal/%s, which is no package", name)
		}
	}
}
