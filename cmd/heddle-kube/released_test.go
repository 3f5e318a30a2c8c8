package main

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/spf13/pflag"

	"github.com/heddle-scheduler/heddle/internal/baseline"
)

func TestReleasedFlagsAreKept(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "help"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	stdout := os.Stdout
	os.Stdout = file
	_, _ = parseOptions([]string{"--help"})
	os.Stdout = stdout
	help, err := os.ReadFile(file.Name())
	if err != nil {
		t.Fatal(err)
	}
	var present []string
	for _, match := range regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[\w-]+)`).FindAllStringSubmatch(string(help), -1) {
		kind := "bool"
		_, err := parseOptions(match[1:])
		if lacking, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
			kind = lacking.GetFlag().Value.Type()
		}
		present = append(present, "heddle-kube "+match[1]+" "+kind)
	}
	baseline.Keep(t, "../../compat/kube-flags.txt", present)
}
