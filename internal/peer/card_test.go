package peer

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestTheMostManagersOnACard(t *testing.T) {
	addresses := slices.Repeat([]string{"a:1"}, 17)
	if err := CheckManagers(addresses[:16]); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if err := CheckManagers(addresses); !strings.Contains(fmt.Sprint(err), "1 to 16") {
		t.Errorf("past the limit: %v", err)
	}
}
