package sim

import (
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

func FuzzReadSWF(f *testing.F) {
	f.Add("; MaxProcs: 8\n2 10 0 5 2 -1 -1 4 60 -1 1 7\n1 0.5 0 0 1 -1 -1 -1 -1 -1 1 3 ; note\n3 NaN\n")
	f.Add("1 2e9 0 2e9 1e9 -1 -1 -Inf 1e-9 -1 1 7\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		trace, err := ReadSWF(strings.NewReader(text))
		if err != nil {
			if !strings.Contains(err.Error(), "line") {
				t.Fatalf("the error names no line: %v", err)
			}
			return
		}
		for i, job := range trace.Jobs {
			if job.Submit < 0 || job.Run < 0 || job.Limit < max(job.Run, 1) || job.Submit+job.Limit < 0 || job.CPUs < 1 || job.CPUs > resource.MaxCount {
				t.Fatalf("got %+v", job)
			}
			if i > 0 && job.Submit < trace.Jobs[i-1].Submit {
				t.Fatalf("line %d is out of order", job.Line)
			}
		}
	})
}

func FuzzReadUsage(f *testing.F) {
	f.Add("node,time_s,cpu_reserved,cpu_used\na,300,4,1.5\nb,0,1e9,0\na,0,4,0.0001\n")
	f.Add("\ufeffCPU_used;node;x;time_s;cpu_reserved\r\n1;\"a;b\";;-5;2\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		u, err := readUsage(strings.NewReader(text))
		if err != nil {
			if !strings.Contains(err.Error(), "line") && !strings.Contains(err.Error(), "no intervals") {
				t.Fatalf("the error names no line: %v", err)
			}
			return
		}
		count := 0
		for _, rows := range u.nodes {
			for i, row := range rows {
				if min(row.reserved, row.used) < 0 || max(row.reserved, row.used) > resource.MaxCount*resource.Unit || i > 0 && (row.node != rows[0].node || row.time <= rows[i-1].time) {
					t.Fatalf("got %+v", row)
				}
			}
			count += len(rows)
		}
		if count == 0 || count != len(u.rows) {
			t.Fatalf("the nodes have %d of %d rows", count, len(u.rows))
		}
	})
}
