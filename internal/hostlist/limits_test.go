package hostlist

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheLongestList(t *testing.T) {
	if names, err := Expand("r[1-256]n[1-256]"); len(names) != 65_536 {
		t.Errorf("at the limit: %d names, %v", len(names), err)
	}
	if _, err := Expand("r[1-256]n[1-256],a"); !strings.Contains(fmt.Sprint(err), "limit of 65536 names") {
		t.Errorf("past the limit: %v", err)
	}
}
