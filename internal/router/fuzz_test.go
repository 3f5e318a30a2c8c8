package router

import (
	"strings"
	"testing"
)

func FuzzQualifyText(f *testing.F) {
	f.Add("job 1, job 2 and job 7/3 of 4; `heddle cancel 5`")
	f.Add("node a.b failed on node n1: `heddle nodes drain north/n2`")
	west := &cluster{name: "west"}
	f.Fuzz(func(t *testing.T, text string) {
		if got := west.qualifyText(text); !strings.Contains(text, "west/") && strings.ReplaceAll(got, "west/", "") != text {
			t.Fatalf("more than the names has changed: %q", got)
		}
	})
}
