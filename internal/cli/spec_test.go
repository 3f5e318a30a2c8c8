package cli

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	v1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	rpc "github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/internal/cli/managertest"
	"github.com/heddle-scheduler/heddle/internal/format"
)

func TestFlagsMakeTheSpec(t *testing.T) {
	m := managertest.Start(t)
	specs := make(chan *v1.JobSpec, 1)
	managertest.Unary(m, rpc.JobServiceSubmitJobProcedure, func(r *v1.SubmitJobRequest) (*v1.SubmitJobResponse, error) {
		specs <- r.Spec
		return &v1.SubmitJobResponse{Job: &v1.Job{Id: "7"}}, nil
	})
	t.Setenv("A", "inherited")
	t.Setenv("HOME", "/home/ada")
	here, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	const file = "name: a\nretries: 2\nno_requeue: true\nafter_ok: [1]\nenv: {A: file}\ngroups: [{count: 3, command: [p], env: {A: group}, resources: {gpu: 1}}]"
	const gpu = `resources {key: "gpu" value: 1}`
	for line, want := range map[string]string{
		"-- p -n 2":           `env {key: "A" value: "inherited"} chdir: "HERE" groups {command: ["p", "-n", "2"]}`,
		"--chdir=~/x -- \xff": `env {key: "A" value: "inherited"} chdir: "/home/ada/x" groups {command_bytes: "\xff"}`,
		"-n 4 --nodes 2 --mem 1k --resource fpga=2 --time 2d --require a=b=c --wait-for-nodes --env A=x,y --chdir sub -- p": `
			nodes: 2 time {seconds: 172800} require {key: "a" value: "b=c"} wait_for_nodes: true env {key: "A" value: "x,y"} chdir: "HERE/sub"
			groups {count: 4 command: "p" resources [{key: "mem" value: 1024}, {key: "fpga" value: 2}]}`,
		"--once --launch-timeout 1m --artifact bin/p --artifact d=~/d.tgz -- p": `env {key: "A" value: "inherited"} chdir: "HERE" once: true
			launch_timeout {seconds: 60} artifacts [{url: "file://HERE/bin/p"}, {name: "d" url: "file:///home/ada/d.tgz"}] groups {command: "p"}`,
		"--kind service --port a --port b --ready-http b/up --ready-after 1s --linger 2s -- p": `env {key: "A" value: "inherited"} chdir: "HERE"
			kind: "service" ports: ["a", "b"] readiness {port: "b" path: "/up" after {seconds: 1}} linger {seconds: 2} groups {command: "p"}`,
		"-f -": `name: "a" retries: 2 no_requeue: true after_ok: "1" env {key: "A" value: "file"} chdir: "HERE"
			groups {count: 3 command: "p" env {key: "A" value: "group"} ` + gpu + `}`,
		"--retries 0 -f - --no-requeue=false --after-ok 2,3 --env A=flag --array 0-9 -- q": `name: "a" kind: "array" array: "0-9"
			after_ok: ["2", "3"] env {key: "A" value: "flag"} chdir: "HERE" groups {command: "q" ` + gpu + `}`,
	} {
		prepare(t, m, file).start(strings.Fields("submit " + line)...).wantExit(0).wantOutput("7\n")
		if t.Failed() {
			return
		}
		got, wanted := <-specs, &v1.JobSpec{}
		maps.DeleteFunc(got.Env, func(name, _ string) bool { return name != "A" })
		if err := prototext.Unmarshal([]byte(strings.ReplaceAll(want, "HERE", here)), wanted); err != nil {
			t.Fatal(err)
		}
		if !proto.Equal(got, wanted) {
			t.Errorf("%s:\ngot  %v\nwant %v", line, got, wanted)
		}
	}
}

func TestMistakesNameThePlaceAndTheWord(t *testing.T) {
	m := managertest.Start(t)
	two := writeFile(t, "groups: [{name: a, command: [p]}, {name: b, command: [p]}]")
	for line, want := range map[string]string{
		"sumbit -n 4 -- p":       `unknown command "sumbit"; did you mean "heddle submit"?`,
		"nodes drian n1":         `did you mean "heddle nodes drain"?`,
		"submit --gpus 1 -- p":   "unknown flag --gpus; did you mean --gpu?",
		"submit -mem 1G -- p":    "unknown flag -mem; did you mean --mem?",
		"submit job.sh x":        "heddle submit [flags] -- job.sh x",
		"submit -d 1 job.sh":     "use --after-ok or --after-any",
		"submit job.yaml":        "heddle submit -f job.yaml",
		"submit --env A -- p":    `--env: "A" is not of the form NAME=VALUE`,
		"submit -n 2 -f " + two:  "which of the job's 2 groups",
		"tasks 7 --state faild":  `--state: unknown state "faild"; did you mean "failed"?`,
		"logs 7 --attempt 0":     "--attempt: ",
		"job 1 2":                `unexpected argument "2"`,
		"run --mem 4Gig p":       `--mem: "4Gig" has the unknown unit "Gig"; did you mean 4Gi?`,
		"run -n 0 p":             "-n (--count): 0 is too small",
		"run -n 2 --array 0-1 p": "give only one",
		"run --time":             "--time needs a value",
		"run":                    "there is no command",
		"submit --kind service --ready-tcp 80 --ready-command x -- p": "only one of --ready-command and --ready-tcp",
		"submit --port 80 -- p":          "--port: a port takes a name",
		"rollout":                        "a job's id is missing",
		"rollout 7 ./v2":                 `put "--" before the command`,
		"rollout 7 --promote --cpu 2":    "leave out --cpu",
		"rollout 7 --canary-time 1m":     "needs --canaries",
		"rollback 7 --max-unavailable 0": "of 1 or more",
		"scale 7 many":                   "not a number of tasks",
		"resize 7":                       "nothing to change",
		"restart --rank 1":               "needs a job's id",
		"restart 7 --move":               "give --cpu",
		"wait":                           "a job's id is missing",
	} {
		code := 1
		if strings.HasPrefix(line, "run") || strings.HasPrefix(line, "wait") {
			code = exitHeddle
		}
		heddle(t, m, line).wantExit(code, want).wantOutput("")
	}
}

func TestInheritedEnvironment(t *testing.T) {
	environ := []string{"A=1", "SET=no", "BAD=\xff", "PWD=/old", "HEDDLE_CONFIG=c", "PMI_FD=3", "CUDA_VISIBLE_DEVICES=0", "PET_NNODES=2"}
	for extra, want := range map[string]string{
		"B=":                               "A=1,B=,CUDA_VISIBLE_DEVICES=0,HEDDLE_CONFIG=c,PET_NNODES=2,PMI_FD=3,PWD=/new,SET=yes",
		"HEDDLE_JOB=7":                     "A=1,HEDDLE_CONFIG=c,PET_NNODES=2,PWD=/new,SET=yes",
		"HEDDLE_JOB=7 HEDDLE_LOCAL_RANK=0": "A=1,HEDDLE_CONFIG=c,PWD=/new,SET=yes",
	} {
		spec := &v1.JobSpec{Chdir: "/new", Env: map[string]string{"SET": "yes"}}
		skipped := inheritEnvironment(spec, append(slices.Clone(environ), strings.Fields(extra)...))
		if got := format.Pairs(spec.Env); got != want || !slices.Equal(skipped, []string{"BAD"}) {
			t.Errorf("with %s: got %s and skipped %q, want %s", extra, got, skipped, want)
		}
	}
}
