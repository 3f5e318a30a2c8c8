package slurm

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/heddle-scheduler/heddle/internal/seeded"
)

var threeNodes = []string{"SLURM_JOB_ID=7", "SLURM_JOB_NODELIST=n[1-3]", "SLURM_JOB_CPUS_PER_NODE=4(x2),2", gpusVariable + "=0(x2),2"}

func TestStepsAreLaidOut(t *testing.T) {
	for flags, want := range map[string]string{
		"":                          "n1[0] n2[1] n3[2]",
		"-n 10":                     "n1[0 1 2 3] n2[4 5 6 7] n3[8 9]",
		"-n4 -N2 -m cyclic":         "n1[0 2] n2[1 3]",
		"-c 2":                      "n1[0 1] n2[2 3] n3[4]",
		"-lN1 -w n2":                "n2[0]",
		"-n2 -x n1":                 "n2[0] n3[1]",
		"-N1 -r2 -O -n3":            "n3[0 1 2]",
		"-N1 -G2 --gpus-per-task=1": "n3[0 1]",
		"-N1 --gres=gpu:2":          "n3[0]",
		"--ntasks-per-node=2 -N2":   "n1[0 1] n2[2 3]",
	} {
		s, err := NewStep(strings.Fields(flags+" p -n 9"), threeNodes)
		if err != nil {
			t.Errorf("%s: %v", flags, err)
			continue
		}
		var got []string
		for _, sh := range s.Place(s.Nodes) {
			got = append(got, fmt.Sprint(s.Nodes[sh.Node].Name, sh.Ranks))
		}
		if strings.Join(got, " ") != want || len(s.Command) != 3 {
			t.Errorf("%s: %q runs on %s, want %s", flags, s.Command, got, want)
		}
	}
}

func TestStepsAreRefused(t *testing.T) {
	for line, want := range map[string]string{
		"-n 2": "there is no command", "-n 11 p": "ask for less", "-N 4 p": "the step needs 4", "-w n4 p": "not among the job's nodes",
		"-r 3 p": "past them", "--pty p": "--pty is not supported", "--mpi=pmix p": "use pmi2 or none", "--jobid=8 p": "--jobid",
		"p : q": "heterogeneous", "-i 3 p": "--input names task 3", "--gpus-per-node=1 p": "ask for less",
		"-o 2 p": "picks one task's stream", "-e %S p": "%S is not supported", "--async p": "--async is not supported",
	} {
		if _, err := NewStep(strings.Fields(line), threeNodes); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want %q", line, err, want)
		}
	}
	if _, err := NewStep([]string{"p"}, nil); err == nil || !strings.Contains(err.Error(), "only inside a batch script") {
		t.Errorf("outside a job: %v", err)
	}
}

func TestVariablesStandForOptions(t *testing.T) {
	for _, c := range []struct{ env, flags, same string }{
		{"SLURM_LABELIO=1 SLURM_OVERCOMMIT=yes SLURM_OVERLAP=1 SLURM_EXACT=1 SLURM_KILL_BAD_EXIT=1", "", "-l -O --overlap --exact -K"},
		{"SLURM_LABELIO=0 SLURM_OVERLAP=no SLURM_KILL_BAD_EXIT=0", "", ""},
		{"SRUN_OUTPUT=o SRUN_ERROR=e SRUN_INPUT=i SLURM_OPEN_MODE=append SLURM_WORKING_DIR=d", "", "-o o -e e -i i --open-mode=append -D d"},
		{"SLURM_DISTRIBUTION=cyclic SLURM_MPI_TYPE=none SLURM_TIMELIMIT=5 SLURM_NPROCS=4", "", "-m cyclic --mpi=none -t5 -n4"},
		{"SLURM_GRES=gpu:9 SLURM_STEP_GRES=none", "", "--gres=none"},
		{"SLURM_DISTRIBUTION=cyclic SLURM_KILL_BAD_EXIT=1", "-m block -K0", ""},
		{"", "-o ALL -e - -i -", ""},
		{"", "-o NONE", "-o /dev/null"},
	} {
		got, want := newStep(t, c.flags, c.env), newStep(t, c.same, "")
		if got.Env, want.Env = nil, nil; !reflect.DeepEqual(got, want) {
			t.Errorf("%+v:\ngot  %+v\nwant %+v", c, got, want)
		}
	}
	if s := newStep(t, "", "SLURM_EXPORT_ENV=NONE SRUN_EXPORT_ENV=ALL A=1"); !slices.Contains(s.Env, "A=1") {
		t.Errorf("SRUN_EXPORT_ENV does not come first: %q", s.Env)
	}
}

func newStep(t *testing.T, flags, env string) *Step {
	t.Helper()
	s, err := NewStep(strings.Fields(flags+" p"), slices.Concat(threeNodes, strings.Fields(env)))
	if err != nil {
		t.Fatalf("%s with %s: %v", flags, env, err)
	}
	return s
}

func TestOnlyAnExactStepIsToldItsOwnCPUs(t *testing.T) {
	for flags, want := range map[string]int{"-n1": 4, "-n1 --exact": 1, "-n1 --exclusive": 1, "-n1 -c3": 3} {
		if s := newStep(t, flags, ""); s.CPUsOn(s.Place(s.Nodes)[0]) != want {
			t.Errorf("%s: %d CPUs, want %d", flags, s.CPUsOn(s.Place(s.Nodes)[0]), want)
		}
	}
}

func TestAStepCanDoWithoutGPUs(t *testing.T) {
	for flags, want := range map[string]bool{"": false, "--gres=none": true, "--gres=gpu:0": true, "-N1 --gres=none --gpus-per-task=1": false} {
		if got := newStep(t, flags, "").NoGPUs; got != want {
			t.Errorf("%s: %v", flags, got)
		}
	}
}

func TestAStepsFileNames(t *testing.T) {
	get := Lookup([]string{"SLURM_JOB_ID=128", "SLURM_STEP_ID=0", "SLURM_ARRAY_TASK_ID=47"})
	if got := FileName("%J %4J %b %2b %r", get); got != "128.0 0128.0 7 07 0" {
		t.Error(got)
	}
}

func TestAStepTakesOnlyWhatIsFree(t *testing.T) {
	seeded.Check(t, 500, func(t *rapid.T) {
		draw := func(name string, least, most int) int { return rapid.IntRange(least, most).Draw(t, name) }
		tasks, cpus := draw("tasks", 1, 6), draw("cpus", 1, 2)
		s, err := NewStep(strings.Fields(fmt.Sprintf("-n%d -c%d -N%d p", tasks, cpus, draw("nodes", 1, 3))), threeNodes)
		if err != nil {
			return
		}
		free, room := slices.Clone(s.Nodes), []int{}
		for i := range free {
			free[i].CPUs = draw("free", 0, free[i].CPUs)
			room = append(room, free[i].CPUs/cpus)
		}
		slices.Sort(room)
		room, total := room[len(room)-s.nodes:], 0
		for _, n := range room {
			total += n
		}
		shares, ranks := s.Place(free), 0
		for _, sh := range shares {
			if ranks += len(sh.Ranks); sh.CPUs != cpus*len(sh.Ranks) || sh.CPUs > free[sh.Node].CPUs {
				t.Fatalf("%+v on %+v", shares, free)
			}
		}
		if fits := room[0] > 0 && total >= tasks; fits != (ranks == tasks) {
			t.Fatalf("%+v on %+v; it fits: %v", shares, free, fits)
		}
	})
}
