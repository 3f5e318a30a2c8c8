package job

import (
	"fmt"
	"testing"
)

func TestLimitsOnAGangsTries(t *testing.T) {
	for limit, lasting := range map[int]bool{10: false, 3: true} {
		j := newJob(Gang, 2, nil)
		for try := 1; try <= limit; try++ {
			u := Unprepared{Nodes: []string{fmt.Sprint("n", try)}, Lasting: lasting}
			if again := j.SetBack(now, u, func([]string) bool { return true }); again != (try < limit) {
				t.Errorf("after try %d of %d, trying again is %v", try, limit, again)
			}
		}
	}
}
