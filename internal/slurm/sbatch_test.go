package slurm

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

func translate(line string) (spec *heddlev1.JobSpec, warnings []string, err error) {
	o, spec := &Options{}, &heddlev1.JobSpec{Groups: []*heddlev1.Group{{}}}
	if err = o.Add("job:2", strings.Fields(line)); err == nil {
		_, err = o.Apply(spec, func(string) bool { return false }, nil)
	}
	return spec, o.Warnings, err
}

func TestOptionsMakeTheJob(t *testing.T) {
	const (
		one  = ` once: true groups {count: 1}`
		gib  = `{key: "mem" value: 1073741824}`
		gpus = `{key: "gpu" value: 2}`
	)
	for line, want := range map[string]string{
		"":                                    one,
		"-J a -p q -D /d -t 90 --no-requeue":  `name: "a" queue: "q" chdir: "/d" time {seconds: 5400} no_requeue: true` + one,
		"--job-name a --part=q -t5 -t 0":      `name: "a" queue: "q"` + one,
		"--no-requeue --requeue":              one,
		"-o %j.out -e %j.err":                 `output: "%j.out" error_output: "%j.err"` + one,
		"-d afterok:1:2,afterany:3,4":         `after_ok: ["1", "2"] after_any: ["3", "4"]` + one,
		"-C a&b=c":                            `require [{key: "a" value: "true"}, {key: "b" value: "c"}]` + one,
		"-t 10 --signal=B:SIGUSR1@90":         `time {seconds: 600} signal {name: "USR1" before {seconds: 90}}` + one,
		"-t 10 --signal 12":                   `time {seconds: 600} signal {name: "USR2" before {seconds: 60} guests: true}` + one,
		"--exclusive -x n[1-2]":               `exclusive: true exclude_nodes: ["n1", "n2"]` + one,
		"-w a,b":                              `only_nodes: ["a", "b"] nodes: 2 once: true groups {count: 2}`,
		"-N 3":                                `nodes: 3 once: true groups {count: 3}`,
		"-n 8":                                `once: true groups {count: 8}`,
		"-N2 --ntasks-per-node=4":             `nodes: 2 once: true groups {count: 8}`,
		"-n 7 --tasks-per-node 3":             `nodes: 3 once: true groups {count: 7}`,
		"-N2 -n4 --mem 1024":                  `nodes: 2 once: true node_resources ` + gib + ` groups {count: 4}`,
		"-c 2 --mem-per-cpu=512M":             `once: true groups {count: 1 resources [{key: "cpu" value: 2}, ` + gib + `]}`,
		"--gres=gpu:a100:2,fpga":              `require {key: "gpu-model" value: "a100"} node_resources [` + gpus + `, {key: "fpga" value: 1}]` + one,
		"--gpus-per-node=2 --gres=gpu:2":      `node_resources ` + gpus + one,
		"-N2 -G4":                             `nodes: 2 once: true node_resources ` + gpus + ` groups {count: 2}`,
		"-n2 --gpus=4":                        `once: true groups {count: 2 resources ` + gpus + `}`,
		"--gpus=4 --gpus-per-node=2":          `nodes: 2 once: true node_resources ` + gpus + ` groups {count: 2}`,
		"--gpus-per-task=2 --mem-per-gpu=512": `once: true groups {count: 1 resources [` + gpus + `, ` + gib + `]}`,
		"--gpus=4 --gpus-per-task=2":          `once: true groups {count: 2 resources ` + gpus + `}`,
		"-N 1k --gres=link:2K":                `nodes: 1024 once: true node_resources {key: "link" value: 2048} groups {count: 1024}`,
		"-w a,b,a":                            `only_nodes: ["a", "b"] nodes: 2 once: true groups {count: 2}`,
		"-o None -e none":                     `output: "/dev/null" error_output: "/dev/null"` + one,
		"-a 4%2":                              `kind: "array" array: "4-4%2" groups {resources {key: "cpu" value: 1}}`,
		"-a 0-9 -n2 -c3 --mem=1G":             `kind: "array" array: "0-9" groups {resources [{key: "cpu" value: 6}, ` + gib + `]}`,
	} {
		wanted := &heddlev1.JobSpec{}
		if err := prototext.Unmarshal([]byte(`open_mode: "truncate" `+want), wanted); err != nil {
			t.Fatal(err)
		}
		got, warnings, err := translate(line)
		if got.Array != "" {
			// The kind follows from the array, later.
			got.Kind = "array"
		}
		if err != nil || len(warnings) > 0 || !proto.Equal(got, wanted) {
			t.Errorf("%s: %q, %v\ngot  %v\nwant %v", line, warnings, err, got, wanted)
		}
	}
}

func TestWhatChangesNothingGetsAWarning(t *testing.T) {
	for line, want := range map[string]string{
		"--mail-type=END": "--mail-type is ignored", "-A lab": "--account is ignored", "--qos high": "--qos is ignored",
		"-p a,b": "--partition has several", "-N 2-4": "--nodes has a range", "-N4 -n2": "--nodes is lowered",
		"--mem=0": "--mem of 0", "--signal=USR1": "--signal is ignored", "--extra=x": "--extra is ignored", "--resv-ports": "--resv-ports is ignored",
	} {
		if _, warnings, err := translate(line); err != nil || len(warnings) != 1 || !strings.HasPrefix(warnings[0], "job:2: "+want) {
			t.Errorf("%s: %q, %v; want %q", line, warnings, err, want)
		}
	}
}

func TestWhatWouldChangeTheResultIsRefusedByName(t *testing.T) {
	for line, want := range map[string]string{
		"--begin=now+1hour":              "--begin is not supported",
		"-H":                             "--hold is not supported",
		"hetjob":                         "hetjob is not supported",
		"--nodse=2":                      "unknown option --nodse; did you mean --nodes?",
		"--no=2":                         "--no could be",
		"--time":                         "--time needs a value",
		"--no-requeue=1":                 "--no-requeue takes no value",
		"--requeue=expedite":             `--requeue: "expedite" is not supported`,
		"--tres-per-task=cpu=2":          "--tres-per-task is not supported",
		"-N 1-15:4":                      `--nodes: "1-15:4" is a list of sizes`,
		"-o %j-%r.out":                   "--output: the symbol %r is not supported",
		"-a 0-99 -e %b/%a":               "--error: the symbol %b is not supported",
		"--export=NIL,A":                 "--export: NONE and NIL",
		"--mem 4 G":                      `"G" is not an option`,
		"-n 0":                           "--ntasks: ",
		"--exclusive=user":               "--exclusive: ",
		"--open-mode=keep":               "--open-mode: ",
		"-d singleton":                   "--dependency: singleton is not supported",
		"-d afterok:1?afterok:2":         "--dependency: ",
		"-d afterok:1_2":                 "--dependency: ",
		"-C a|b":                         "--constraint: ",
		"-w ./hosts":                     "--nodelist: ",
		"-N3 -w a":                       "--nodelist: ",
		"-N1 -n4 --ntasks-per-node=2":    "--ntasks-per-node: 4 tasks need 2 nodes",
		"-N2 -a 0-3":                     "--array: each task of an array runs on one node",
		"-N2 -G3":                        "--gpus: 3 cannot be spread evenly",
		"--gres=gpu:1 --gpus-per-node=2": "--gres: it disagrees",
		"--mem=1G --mem-per-cpu=1G":      "--mem-per-cpu: it cannot stand with --mem",
		"--export=NONE,A":                "--export: ",
		"-t 9 --signal=X:USR1":           "--signal: ",
	} {
		if _, _, err := translate(line); err == nil || !strings.HasPrefix(err.Error(), "job:2: "+want) {
			t.Errorf("%s: %v; want %q", line, err, want)
		}
	}
}
