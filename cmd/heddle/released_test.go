//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/heddle-scheduler/heddle/internal/baseline"
	"github.com/heddle-scheduler/heddle/internal/cli"
)

const compatFolder = "../../compat/"

func TestReleasedCommandsAndFlagsAreKept(t *testing.T) {
	var present []string
	for _, cmd := range shownCommands(cli.Root(options())) {
		path := cmd.CommandPath()
		present = append(present, path)
		for _, alias := range cmd.Aliases {
			present = append(present, cmd.Parent().CommandPath()+" "+alias)
		}
		cmd.NonInheritedFlags().VisitAll(func(f *pflag.Flag) {
			if f.Hidden && f.Deprecated == "" {
				return
			}
			kind := strings.Replace(f.Value.Type(), "boolfunc", "bool", 1)
			if kind == "func" {
				// Only its help says what such a flag takes.
				kind, _ = pflag.UnquoteUsage(f)
			}
			present = append(present, fmt.Sprintf("%s --%s %s", path, f.Name, kind))
			if f.Shorthand != "" {
				present = append(present, fmt.Sprintf("%s -%s is --%s", path, f.Shorthand, f.Name))
			}
		})
	}
	baseline.Keep(t, compatFolder+"commands.txt", present)
}

func (c *cluster) read(name string) string { return string(must(os.ReadFile(c.path(name)))) }

// jsonKeys returns a line for each key in a value, with its type unless it is null.
func jsonKeys(path string, value any) (lines []string) {
	kind := ""
	switch value := value.(type) {
	case map[string]any:
		kind = "object"
		for key, inner := range value {
			// The keys of these are resources or variables that come and go.
			if slices.Contains([]string{"env", "allocated", "used", "lendable", "lent", "revocable", "revocable_used", "pending"}, key) {
				if _, ok := inner.(map[string]any); ok {
					inner = map[string]any{}
				}
			}
			lines = append(lines, jsonKeys(path+"."+key, inner)...)
		}
	case []any:
		kind = "array"
		for _, item := range value {
			lines = append(lines, jsonKeys(path+"[]", item)...)
		}
	case string:
		kind = "string"
	case float64:
		kind = "number"
	case bool:
		kind = "bool"
	}
	return append(lines, strings.TrimSpace(path+" "+kind))
}

func TestReleasedJSONKeysAreKept(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "4", "--mem", "4Gi", "--gpu", "1")
	id := c.submit("--port web", `heddle kv set text x --json > set; printf '\377' | heddle kv set bytes -f -
		heddle elect first me -- sh -c '`+hold+`'`)
	c.untilLines("set", 1)
	c.heddle("leader", "first", "--wait", "--job", id)
	c.write("queues.yaml", "queues: [{name: default}]")
	c.write("yunikorn.yaml", "partitions: [{name: default, queues: [{name: root, queues: [{name: a, maxapplications: 1, childtemplate: {maxapplications: 1}}]}]}]")
	c.write("log.swf", "1 0 0 10 1 -1 -1 1 10 -1 1 1 1 1 1 1 -1 -1\n2 0 0 -1 -1 -1 -1 -1 10 -1 1 1 1 1 1 1 -1 -1\n")
	c.write("nodes.csv", "sn,cpu_milli,memory_mib,gpu\nn,1000,1000,1\n")
	c.write("tasks.csv", "name,cpu_milli,memory_mib,num_gpu,gpu_milli\nt,100,100,1,500\n")
	c.write("usage.csv", "node,time_s,cpu_reserved,cpu_used\nn,0,4,1\nn,1,4,1\n")
	forward := c.daemon("forward", "forward", id, "0:web", "--json")
	c.untilLines("forward.log", 7)
	forward.kill()

	outputs := map[string]string{"kv set": c.read("set"), "forward": c.read("forward.log")}
	for name, args := range map[string]string{
		"version": "", "doctor": "--listen 127.0.0.1:0", "top": "", "job": id + " --events", "jobs": "", "tasks": id, "nodes": "", "why": id,
		"queues": "", "queues show": "", "queues check": "queues.yaml", "queues import": "yunikorn.yaml", "usage": "", "users": "",
		"kv get": "text --job " + id, "kv list": "--job " + id, "leader": "first --job " + id, "discover": "web --wait --job " + id,
		"sim replay": "log.swf --cpus 1", "sim pack": "--nodes nodes.csv --tasks tasks.csv", "sim lend": "usage.csv",
		"bench core": "--nodes 2 --jobs 2 --tasks 2 --time 1ms",
	} {
		// The doctor may find fault with the machine, and still prints.
		r := c.try(strings.Fields(name + " " + args + " --json")...)
		outputs[name] = r.out
		if r.code != 0 && name != "doctor" {
			t.Errorf("heddle %s: %+v", name, r)
		}
	}
	c.release()
	outputs["wait"] = c.heddle("wait", id, "--json")
	keepKeys(t, "json.txt", outputs)
}

// No job here has a node to run on, so what is printed does not depend on the moment.
func TestReleasedJSONKeysOfChangesAreKept(t *testing.T) {
	t.Parallel()
	c, other := newCluster(t), newCluster(t, "--cluster", "other")
	c.agent("n1", "--cpu", "1")
	c.write("card.yaml", other.heddle("peers", "card"))
	c.write("queues.yaml", "queues: [{name: default}]")
	outputs := map[string]string{}
	for _, step := range []string{
		"submit: --wait-for-nodes --cpu 64 -- true", "hold: 1", "update: 1 --priority 1", "release: 1", "cancel: 1", "rerun: 1",
		"submit: --wait-for-nodes --cpu 64 --kind service -- true", "scale: 3 2", "rollout: 3 --env V=2",
		"nodes drain: n1", "nodes resume: n1", "nodes token:", "queues apply: queues.yaml",
		"users add: ada", "users set: ada --admin", "users renew: ada",
		"shims add: kube", "shims:", "shims renew: kube", "shims remove: kube",
		"routers add: front", "routers:", "routers renew: front", "routers remove: front",
		"peers card:", "peers add: card.yaml", "peers map: other ada", "peers:", "peers unmap: other ada", "peers remove: other", "users revoke: ada",
		"bench cluster: --nodes 2 --jobs 2 --tasks 2 --time 1ms", "bench barrier: --parties 2",
	} {
		name, args, _ := strings.Cut(step, ":")
		outputs[name] = c.heddle(strings.Fields(name + " --json" + args)...)
	}
	keepKeys(t, "json-changes.txt", outputs)
}

// keepKeys holds what each command has printed against a file in compat.
func keepKeys(t *testing.T, file string, outputs map[string]string) {
	var present []string
	for name, output := range outputs {
		var value any
		if err := json.NewDecoder(strings.NewReader(output)).Decode(&value); err != nil {
			t.Errorf("heddle %s printed %q: %v", name, output, err)
		}
		for _, line := range jsonKeys("$", value) {
			present = append(present, name+": "+line)
		}
	}
	baseline.Keep(t, compatFolder+file, present)
}

func TestReleasedTaskVariablesAreKept(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.agent("n1", "--cpu", "4", "--mem", "4Gi", "--gpu", "2")
	c.write("artifact", "")
	var present []string
	for kind, flags := range map[string]string{
		"gang":    "-n 2 --gpu 1 --port web --artifact file://" + c.path("artifact"),
		"once":    "-n 2 --once",
		"array":   "--array 0-0",
		"service": "--kind service",
		"master":  "--kind master",
		"slurm":   "--slurm -n 2 --mem 64Mi",
	} {
		id := c.submit("--cpu 0.1 "+flags, fmt.Sprintf(`[ $HEDDLE_RANK != 0 ] || { heddle lock l -- env > %s.part; mv %[1]s.part %[1]s; }; %s`, kind, hold))
		c.untilLines(kind, 1)
		c.heddle("cancel", id)
		c.try("wait", id)
		for _, entry := range c.lines(kind) {
			name, _, _ := strings.Cut(entry, "=")
			// These come from the test, the shell, or a machine with real GPUs.
			if !slices.Contains([]string{"GORACE", "TMPDIR", "HEDDLE_CONFIG", "_", "SHLVL", "OLDPWD", "CUDA_DEVICE_ORDER"}, name) {
				present = append(present, kind+": "+name)
			}
		}
	}
	baseline.Keep(t, compatFolder+"variables.txt", present)
}
