package pattern

import (
	"strings"
	"testing"
)

func FuzzExpand(f *testing.F) {
	f.Add("out/%x-%4j.%%", "../etc")
	f.Add("%99999999999999999999j/%x", "7")
	f.Add("%x%x/%", ".")
	f.Fuzz(func(t *testing.T, text, value string) {
		if symbol := Unknown(text, "jx"); symbol != "" {
			if !strings.Contains(text, symbol) {
				t.Fatalf("%q is not in the pattern", symbol)
			}
			return
		}
		name := Expand(text, map[byte]string{'j': value, 'x': value})
		if len(name) > len(text)*max(len(value), maxWidth) {
			t.Fatalf("the name has %d bytes", len(name))
		}
		parts, filled := strings.Split(text, "/"), strings.Split(name, "/")
		if len(parts) != len(filled) {
			t.Fatalf("%q is in another folder", name)
		}
		for i, part := range filled {
			if (part == "" || part == "." || part == "..") && part != parts[i] {
				t.Fatalf("%q is in another folder", name)
			}
		}
	})
}
