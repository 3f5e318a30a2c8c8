package yamlfile

import (
	"fmt"
	"strings"
	"testing"
)

func TestLimits(t *testing.T) {
	for want, c := range map[string]struct {
		limit int
		file  func(n int) string
	}{
		"limit of 1 MiB":     {1 << 20, func(n int) string { return "a\n" + strings.Repeat("#", n-2) }},
		"limit of 64 levels": {64, func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }},
		"limit of 32 MiB": {32 << 20, func(n int) string {
			// The list, 127 uses of one text, and a last text that makes up the rest.
			const each = 256 << 10
			return "[&a " + strings.Repeat("x", each) + strings.Repeat(",*a", 126) + "," + strings.Repeat("x", n-127*each-129*nodeBytes) + "]"
		}},
	} {
		if _, err := flatten(c.file(c.limit)); err != nil {
			t.Errorf("at the %s: %.200v", want, err)
		}
		if _, err := flatten(c.file(c.limit + 1)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("past the %s: %.200v", want, err)
		}
	}
}
