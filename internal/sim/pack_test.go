package sim

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	nodeHeader = "sn,cpu_milli,memory_mib,gpu,model\n"
	taskHeader = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
)

func runPack(t *testing.T, nodes, tasks string, flags ...string) (summary packSummary, placed string, err error) {
	t.Helper()
	dir := t.TempDir()
	args := []string{"pack", "--json", "--out", filepath.Join(dir, "out")}
	for name, content := range map[string]string{"nodes": nodes, "tasks": tasks} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		args = append(args, "--"+name, filepath.Join(dir, name))
	}
	var printed bytes.Buffer
	cmd := Command()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetOut(&printed)
	cmd.SetArgs(append(args, flags...))
	if err := cmd.Execute(); err != nil {
		return summary, "", err
	}
	out, _ := os.ReadFile(filepath.Join(dir, "out"))
	return summary, string(out), json.Unmarshal(printed.Bytes(), &summary)
}

func TestPackingHeedsModelsAndPassesOverOnlyWhatCannotFit(t *testing.T) {
	summary, placed, err := runPack(t, nodeHeader+"a,8000,1024,2,T4\nb,8000,1024,2,V100\n",
		taskHeader+"two,1000,1,2,1000,V100|A100\nmore,1000,1,1,1000,V100\nhalf,1000,1,1,500,\nquarter,1000,1,1,250,T4\nwide,1000,1,2,1000,\n")
	want := "name,node,gpus\ntwo,b,0|1\nmore,,\nhalf,a,0\nquarter,a,0\nwide,,\n"
	if err != nil || placed != want || summary.GPU != 2.75/4 || summary.Placed != 3 {
		t.Errorf("got %q, %+v and %v; want %q", placed, summary, err, want)
	}
}

// The tightest device would be the one with 0.5 free, which that would leave too small for the common size.
func TestAnOptionalColumnIsFoundHoweverItsWordsAreJoined(t *testing.T) {
	for _, column := range []string{"gpu-spec", "GPU Spec"} {
		_, placed, err := runPack(t, nodeHeader+"a,8000,1024,2,V100\n", strings.Replace(taskHeader, "gpu_spec", column, 1)+"x,1,1,1,1000,A100\n")
		if err != nil || placed != "name,node,gpus\nx,,\n" {
			t.Errorf("with %q: %q, %v", column, placed, err)
		}
	}
}

func TestTasksThatAllowNoModelOfTheNodesAreCounted(t *testing.T) {
	tasks := []packTask{{name: "any"}, {name: "one", models: "A100|T4"}, {name: "misspelt", models: "t4"}, {name: "absent", models: "A100"}}
	if count, first := withoutModel([]packNode{{model: "T4"}, {}}, tasks); count != 2 || first.name != "misspelt" {
		t.Errorf("got %d, and first %+v", count, first)
	}
}

func TestAFractionGoesWhereItLeavesRoomForTheCommonSizes(t *testing.T) {
	tasks := taskHeader + "first,1,1,1,500,\nsecond,1,1,1,400,B\n" + strings.Repeat("common,1,1,1,500,none\n", 20) + "odd,1,1,1,100,\n"
	_, placed, err := runPack(t, nodeHeader+"a,8000,1024,1,A\nb,8000,1024,1,B\n", strings.Replace(tasks, "500,\n", "500,A\n", 1))
	if err != nil || !strings.HasSuffix(placed, "odd,b,0\n") {
		t.Errorf("got %q, %v", placed, err)
	}
}

func TestADrawnListIsPackedWithinEveryLimit(t *testing.T) {
	random, nodes, tasks := rand.New(rand.NewPCG(1, 0)), nodeHeader, taskHeader
	free, sizes := map[string][]int{}, map[string][3]int{} // CPU and each device; CPU, devices and the part of each
	for i := range 30 {
		name, gpus := fmt.Sprint("n", i), 1<<random.IntN(4)
		free[name] = []int{8000 * gpus, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000}[:1+gpus]
		nodes += fmt.Sprintf("%s,%d,1000000,%d,\n", name, free[name][0], gpus)
	}
	for i := range 60 {
		name, size := fmt.Sprint("t", i), [3]int{1000 * (1 + random.IntN(12)), random.IntN(3), 1000}
		if size[1] == 1 {
			size[2] = 100 * (1 + random.IntN(10))
		}
		sizes[name] = size
		tasks += fmt.Sprintf("%s,%d,1,%d,%d,\n", name, size[0], size[1], size[2])
	}
	summary, placed, err := runPack(t, nodes, tasks, "--demand", "1.3", "--seed", "7")
	if _, again, _ := runPack(t, nodes, tasks, "--demand", "1.3", "--seed", "7"); err != nil || again != placed || summary.GPUDemand < 1.3 || summary.GPUDemand > 1.33 {
		t.Fatalf("got %+v and %v, or two runs differ", summary, err)
	}
	rows, _ := csv.NewReader(strings.NewReader(placed)).ReadAll()
	held := 0
	for _, row := range rows[1:] {
		size := sizes[row[0]]
		for name, left := range free {
			devices := 0
			for _, part := range left[1:] {
				if part >= size[2] {
					devices++
				}
			}
			if fits := left[0] >= size[0] && devices >= size[1]; fits && row[1] == "" || !fits && row[1] == name {
				t.Fatalf("%v of size %v, where %s has %v", row, size, name, left)
			}
		}
		if left := free[row[1]]; left != nil {
			left[0] -= size[0]
			for device := range strings.FieldsFuncSeq(row[2], func(r rune) bool { return r == '|' }) {
				if left[1+device[0]-'0'] -= size[2]; left[1+device[0]-'0'] < 0 {
					t.Fatalf("%v overfills a device", row)
				}
				held += size[2]
			}
		}
	}
	if want := float64(held) / float64(1000*summary.GPUs); summary.GPU != want || len(rows) != summary.Tasks+1 {
		t.Errorf("the summary is %+v, and the %d rows give %v", summary, len(rows), want)
	}
}

func TestPackingNamesWhatIsWrongWithItsFiles(t *testing.T) {
	const node, task = nodeHeader + "a,1,1,1,\n", taskHeader + "t,1,1,1,1000,\n"
	for want, files := range map[string][2]string{
		`line 3: node "a" is also on line 2`: {node + "a,1,1,1,\n", task},
		`has no column "sn"`:                 {task, node},
		`line 3: cpu_milli is "1.5"`:         {node, task + "u,1.5,1,0,0,\n"},
		"a part of one GPU, or whole ones":   {node, task + "u,1,1,2,500,\n"},
		"gpu_milli is 0":                     {node, task + "u,1,1,1,0,\n"},
		"it has no rows":                     {node, taskHeader},
	} {
		if _, _, err := runPack(t, files[0], files[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}
