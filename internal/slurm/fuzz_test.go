package slurm

import (
	"slices"
	"strings"
	"testing"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/pattern"
)

func FuzzValues(f *testing.F) {
	for _, text := range []string{"1-12:30", "90:30", "UNLIMITED", "16GB", "999999999999T", "2-8", "gpu:a100:2", "4(x2),1", "out-%4j_%a%%.%"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := parseTime(text); err == nil && (d < 0 || d%time.Minute != 0) {
			t.Errorf("the time is %v", d)
		}
		if size, err := parseMegabytes(text); err == nil && (size < 0 || size == 0 && strings.ContainsAny(text, "123456789")) {
			t.Errorf("the size is %d", size)
		}
		if least, most, err := parseNodes(text); err == nil && (least < 1 || most < least || most > maxCount) {
			t.Errorf("the nodes are %d to %d", least, most)
		}
		if g, err := parseGres(text); err == nil && (g.count < 0 || g.count > maxCount) {
			t.Errorf("the resource is %+v", g)
		}
		if counts := parseCounts(text, 5); len(counts) != 5 || !slices.Equal(parseCounts(formatCounts(counts), 5), counts) {
			t.Errorf("the counts %v are written as %s", counts, formatCounts(counts))
		}
		for _, array := range []bool{false, true} {
			if name := batchPattern(text, array); pattern.Unknown(name, "jxrtNu") != "" {
				t.Errorf("a manager would refuse the file name %q", name)
			}
		}
	})
}

func FuzzSbatch(f *testing.F) {
	f.Add("-N 2-4 -n8 -c 2 --mem=4G --gres=gpu:a100:2 -t 1:00:00 --signal=B:USR1@60 -o %x-%j.out")
	f.Add("--array=1-9:2%3 --mem-per-cpu 100 -d afterok:1:2 -C a&b=c --export=ALL,A='b,c' -x n[1-3]")
	f.Add("--ntasks-per-node=4 --gpus-per-task=1 --cpus-per-gpu 2 --mem-per-gpu=1T -G 8 --exclusive -vQ")
	f.Fuzz(func(t *testing.T, line string) {
		var o Options
		spec := &heddlev1.JobSpec{Groups: []*heddlev1.Group{{Command: []string{"true"}}}}
		err := o.Add("job.sh:2", strings.Split(line, " "))
		if err == nil {
			_, err = o.Apply(spec, func(string) bool { return false }, []string{"A=1"})
		}
		if err != nil {
			if !strings.HasPrefix(err.Error(), "job.sh:2: ") && !strings.HasPrefix(err.Error(), "--") {
				t.Fatalf("the error names no line or option: %v", err)
			}
			return
		}
		g := spec.Groups[0]
		if g.Count < 0 || spec.Nodes < 0 || spec.Time.AsDuration() < 0 {
			t.Fatalf("a number has overflowed in %v", spec)
		}
		for _, amounts := range []map[string]float64{g.Resources, spec.NodeResources} {
			for name, amount := range amounts {
				if !(amount >= 0) {
					t.Fatalf("it asks for %s %v", name, amount)
				}
			}
		}
	})
}

func FuzzStep(f *testing.F) {
	f.Add("-N2 -n 5 -m cyclic -w n3 true", "SLURM_NTASKS=4")
	f.Add("-r1 -c2 --gpus-per-task=1 -x n2 -i 0 true", "SRUN_CPUS_PER_TASK=2")
	f.Add("-O --ntasks-per-node=9 --gres=gpu:1 true", "SLURM_CPUS_PER_TASK=3")
	f.Fuzz(func(t *testing.T, line, variables string) {
		environ := append(strings.Fields(variables), "SLURM_JOB_NODELIST=n[1-3]", "SLURM_JOB_CPUS_PER_NODE=4(x2),2", gpusVariable+"=2(x3)")
		s, err := NewStep(strings.Split(line, " "), environ)
		if err != nil {
			return
		}
		var ranks []int
		for _, share := range s.Place(s.Nodes) {
			if node := s.Nodes[share.Node]; share.CPUs < 1 || share.CPUs > node.CPUs || share.GPUs < 0 || share.GPUs > node.GPUs {
				t.Fatalf("%+v has the share %+v", node, share)
			}
			ranks = append(ranks, share.Ranks...)
		}
		if slices.Sort(ranks); len(ranks) != s.Tasks || len(slices.Compact(ranks)) != s.Tasks || s.Tasks < 1 {
			t.Fatalf("%d tasks have %d ranks, or some twice", s.Tasks, len(ranks))
		}
	})
}
