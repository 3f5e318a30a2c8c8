package script

import (
	"slices"
	"strings"
	"testing"
)

func FuzzRead(f *testing.F) {
	f.Add("#!/bin/sh\n#SBATCH -n 4 -J 'a b' # why\n#HEDDLE --name \"x\\\"y\"\n #SBATCH -c 2\ntrue\n#SBATCH -t 1\n")
	f.Add("\ufeff#!/usr/bin/env bash\r\n#SBATCH \u2013n\r\n")
	f.Add("\xff\xfe#\x00!\x00a\x00")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Read("job.sh", []byte(text))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "job.sh:") {
				t.Fatalf("the error does not name the file: %v", err)
			}
			return
		}
		if err := Check(s.Content); err != nil {
			t.Fatalf("a manager would refuse it: %v", err)
		}
		lines := strings.Split(string(s.Content), "\n")
		for _, d := range s.Directives {
			if !strings.HasPrefix(lines[d.Line-1], d.Kind) {
				t.Fatalf("line %d is %q, and gave %v", d.Line, lines[d.Line-1], d)
			}
			var quoted string
			for _, word := range d.Words {
				quoted += ` "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(word) + `"`
			}
			if words, err := split(quoted, d.Kind == Sbatch); err != nil || !slices.Equal(words, d.Words) {
				t.Fatalf("%q in quotes reads as %q, %v", d.Words, words, err)
			}
		}
	})
}
