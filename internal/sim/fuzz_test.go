package sim

import (
	"cmp"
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

func FuzzPack(f *testing.F) {
	f.Add(nodeHeader+"a,8000,1024,2,T4\nb,8000.0,1024,0,\n", taskHeader+"x,1000,1,1,500,T4| V100\ny,0,0,2,1000,\nz,1,1,0,0\n")
	f.Add("\ufeffGPU;sn;memory_mib;cpu_milli\r\n256;\"a;b\";0;1e9\r\n", "name\tgpu_milli\tnum_gpu\tcpu_milli\tmemory_mib\nx\t1\t1\t0\t0\n")
	f.Fuzz(func(t *testing.T, nodeText, taskText string) {
		nodes, nodesErr := readNodes(strings.NewReader(nodeText))
		tasks, tasksErr := readTasks(strings.NewReader(taskText))
		if err := cmp.Or(nodesErr, tasksErr); err != nil {
			if !strings.Contains(err.Error(), "line") && !strings.Contains(err.Error(), "no rows") {
				t.Fatalf("the error names no line: %v", err)
			}
			return
		}
		placed, err := pack(t.Context(), *nodes, *tasks)
		if err != nil {
			t.Fatal(err)
		}
		free := map[string]resource.Vector{}
		for _, n := range *nodes {
			free[n.name] = n.capacity
		}
		for i, a := range placed {
			if a == nil {
				continue
			}
			left := free[a.Node.Name].Sub((*tasks)[i].size)
			if free[a.Node.Name] = left; min(left.CPU, left.Mem, left.GPU) < 0 {
				t.Fatalf("%+v leaves %v on %s", (*tasks)[i], left, a.Node.Name)
			}
		}
	})
}
