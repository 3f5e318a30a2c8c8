package hostlist

import (
	"slices"
	"strings"
	"testing"
)

func FuzzExpand(f *testing.F) {
	for _, list := range []string{"n[1-4,07-11],login", "r[1-2]n[08-10] a", "n9,n10,n010", "n[1-", "n[9223372036854775807]"} {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		names, err := Expand(list)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "the list of nodes ") {
				t.Fatalf("the error does not name the list: %v", err)
			}
			return
		}
		if len(names) > Max || slices.ContainsFunc(names, func(name string) bool { return name == "" || len(name) > maxName || strings.ContainsAny(name, "[], ") }) {
			t.Fatalf("got %d names: %.300q", len(names), strings.Join(names, " "))
		}
		if again, err := Expand(Compress(names)); err != nil || !slices.Equal(again, names) {
			t.Fatalf("%.300q stands for other names, or: %v", Compress(names), err)
		}
	})
}
