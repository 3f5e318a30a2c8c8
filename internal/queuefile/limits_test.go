package queuefile

import (
	"fmt"
	"strings"
	"testing"
)

func TestLimitsOnLists(t *testing.T) {
	list := func(n int, format string) string {
		items := make([]string, n)
		for i := range items {
			items[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(items, ",")
	}
	for limit, file := range map[int]func(n int) string{
		32: func(n int) string { return queues("name: a, max: {" + list(n, "r%d: 1") + "}") },
		8:  func(n int) string { return queues("name: a") + "topology: [" + list(n, "l%d") + "]" },
		1_000_000: func(n int) string {
			return "queues: [" + list(n/1000, "{name: q%d, submit: '@all'}") + strings.Repeat(",{name: last, submit: '@one'}", n%1000) +
				"]\ngroups: {one: [ada], all: [" + list(1000, "u%d") + "]}"
		},
	} {
		if _, err := Parse("q.yaml", []byte(file(limit))); err != nil {
			t.Errorf("at %d: %v", limit, err)
		}
		if _, err := Parse("q.yaml", []byte(file(limit+1))); !strings.Contains(fmt.Sprint(err), fmt.Sprint("limit of ", limit)) {
			t.Errorf("past %d: %v", limit, err)
		}
	}
}
