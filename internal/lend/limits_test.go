package lend

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
)

func TestTheLongestLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := func(size int) (string, error) {
			for line, err := range newestLines(t.Context(), strings.NewReader(strings.Repeat("x", size)+"\n")) {
				return string(line), err
			}
			return "", nil
		}
		if line, err := first(4095); len(line) != 4095 {
			t.Errorf("at the limit: %d bytes, %v", len(line), err)
		}
		if _, err := first(4096); !strings.Contains(fmt.Sprint(err), "more than 4095 bytes") {
			t.Errorf("past the limit: %v", err)
		}
	})
}
