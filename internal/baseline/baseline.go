package baseline

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Renewing reports whether compat/renew runs this test.
func Renewing() bool { return os.Getenv("HEDDLE_TEST_RENEW") != "" }

// Keep fails a test for each line of a file that is not among the present ones, or the first words of one.
// If there is none such, a renewal makes the present lines the file's.
func Keep(t *testing.T, path string, present []string) {
	t.Helper()
	released, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	present = slices.Compact(slices.Sorted(slices.Values(present)))
	for line := range strings.Lines(string(released)) {
		line = strings.TrimSpace(line)
		if !slices.ContainsFunc(present, func(p string) bool { return p == line || strings.HasPrefix(p, line+" ") }) {
			t.Errorf("this was released, and is gone or has changed (see docs/compatibility.md): %s", line)
		}
	}
	if Renewing() && !t.Failed() {
		if err := os.WriteFile(path, []byte(strings.Join(present, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
