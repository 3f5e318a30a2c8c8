package yamlfile

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzRead(f *testing.F) {
	placed := regexp.MustCompile(`^f(:[1-9]\d*(:[1-9]\d*)?)?(:| is) \S`)
	for _, text := range []string{"a: &a {x: [1, ~]}\nb: {<<: [*a], y: \"\\xff\"}", "a: &a {<<: *a}", "a: !b c\n---\nd", "a:\u00a01\n\tb", "? [a]\n: b"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		flat, err := flatten(text)
		if err != nil && (!placed.MatchString(err.Error()) || strings.Count(err.Error(), "\n") > maxFaultsShown) {
			t.Fatalf("the error has no place, or too many lines: %v", err)
		}
		if err == nil && !utf8.ValidString(flat) {
			t.Fatalf("%q is not UTF-8", flat)
		}
	})
}
