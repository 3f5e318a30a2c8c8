//go:build linux

package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// oldText is in the file sub/old.txt before each script runs.
const oldText = "from before, and longer than what any script here writes over it, by a good many bytes\n"

// TestBatchScripts has the nodes of the Slurm cluster on which the files in testdata/slurm were recorded.
func TestBatchScripts(t *testing.T) {
	t.Parallel()
	queues := filepath.Join(t.TempDir(), "queues.yaml")
	check(os.WriteFile(queues, []byte("queues:\n  - name: batch\n"), 0o644))
	c := newCluster(t, "--queues", queues)
	c.env = append(c.env, "KEPT=kept", "DROPPED=dropped")
	c.agent("n1", "--cpu", "4", "--mem", "4Gi", "--gpu", "0")
	c.agent("n2", "--cpu", "4", "--mem", "4Gi", "--gpu", "0", "--label", "fast=true")
	c.agent("n3", "--cpu", "4", "--mem", "4Gi", "--gpu", "2")
	t.Run("as on Slurm", func(t *testing.T) { compareWithSlurm(c.within(t, "recorded")) })
	for name, test := range map[string]func(*cluster){
		"own lines": ownLines, "whole nodes": wholeNodes, "amounts for each node": amountsForEachNode, "signals": stepSignals, "submitting": submitFromScript,
		"a step's part": aStepsPart,
	} {
		t.Run(name, func(t *testing.T) { test(c.within(t, name)) })
	}
}

// within returns the same cluster for a subtest, with a folder of its own.
func (c *cluster) within(t *testing.T, folder string) *cluster {
	sub := *c
	sub.T, sub.dir = t, c.path(folder)
	check(os.MkdirAll(sub.dir, 0o755))
	return &sub
}

func compareWithSlurm(c *cluster) {
	first := c.submit("", "true")
	scripts, ids := must(filepath.Glob("testdata/slurm/*.sh")), map[string]string{}
	if len(scripts) < 20 {
		c.Fatalf("there are only %d scripts", len(scripts))
	}
	for _, path := range scripts {
		name := filepath.Base(path)
		own := c.within(c.T, name)
		check(os.Mkdir(own.path("sub"), 0o755))
		own.write("sub/old.txt", oldText)
		own.write(name, strings.ReplaceAll(string(must(os.ReadFile(path))), "FIRST", first))
		ids[name] = own.heddle("submit", name, "one", "two  words", "--three")
		// The job has its own copy.
		check(os.Remove(own.path(name)))
	}
	for _, path := range scripts {
		name := filepath.Base(path)
		got := fmt.Sprintf("exit %d\n", c.try("wait", ids[name]).code) + listFiles(c.path(name))
		want := strings.ReplaceAll(string(must(os.ReadFile(strings.TrimSuffix(path, ".sh")+".want"))), "<id>", ids[name])
		if got != want {
			c.Errorf("%s gave:\n%s\nand on Slurm:\n%s", name, got, want)
		}
	}
}

func listFiles(dir string) (list string) {
	var names []string
	check(fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	slices.Sort(names)
	for _, name := range names {
		if text := string(must(os.ReadFile(filepath.Join(dir, name)))); text != oldText {
			list += "-- " + name + " --\n" + text
		}
	}
	return list
}

// script submits a script for sh, after flags given as one string.
func (c *cluster) script(flags, text string) string {
	c.Helper()
	c.write("job.sh", "#!/bin/sh\n"+text)
	return c.heddle(slices.Concat([]string{"submit"}, strings.Fields(flags), []string{"job.sh"})...)
}

func (c *cluster) wantFile(name string, want ...string) {
	c.Helper()
	if got := c.lines(name); !slices.Equal(got, want) {
		c.Errorf("%s has %q; want %q", name, got, want)
	}
}

// noStandIns is shell that prints nothing unless something of Slurm's is left.
const noStandIns = `env | grep -E '^(SLURM|HEDDLE_SLURM)|^PATH=.*/batch-|^BASH_FUNC'; true`

func ownLines(c *cluster) {
	c.write("n2-002.out", "old\n")
	id := c.script("-n 2", "#HEDDLE -n 3 --only-nodes n2 # two are enough\r\n#HEDDLE --output=%N-002.out --error %3r.err --open-mode truncate\r\n"+
		"echo $HEDDLE_RANK of $HEDDLE_SIZE\r\necho aside >&2\r\n"+noStandIns)
	c.heddle("wait", id)
	c.wantFile("n2-002.out", "0 of 2")
	c.wantFile("000.err", "aside")
	c.fails(1, "none of 3 nodes has the name n4", "submit", "--only-nodes", "n4", "--", "true")
	c.fails(1, "rules out all of 3 nodes", "submit", "--exclude-nodes", "n[1-3]", "--", "true")
	if out := c.heddle("run", "--slurm", "-n", "2", "--", "srun", "printenv", "SLURM_NTASKS"); out != "2\n2" {
		c.Errorf("run --slurm printed %q", out)
	}
}

func aStepsPart(c *cluster) {
	c.heddle("wait", c.script("", `#SBATCH -n2 --gres=gpu:2 -o none
srun -n1 --exact --gres=none sh -c 'echo "$SLURM_CPUS_ON_NODE [$CUDA_VISIBLE_DEVICES] ${SLURM_GPUS_ON_NODE-unset}"' > seen
srun -n1 -o none echo lost >> seen
test ! -e none`))
	c.wantFile("seen", "1 [] unset")
}

func wholeNodes(c *cluster) {
	id := c.script("", "#SBATCH --exclusive -N2 -n3 -w n[1-2]\necho $SLURM_TASKS_PER_NODE $SLURM_JOB_CPUS_PER_NODE $OMP_NUM_THREADS > began\n"+hold)
	c.untilLines("began", 1)
	if began := c.lines("began")[0]; began != "2,1 4(x2) 1" && began != "1,2 4(x2) 1" {
		c.Errorf("the script saw %q", began)
	}
	small := c.submit("--cpu 0.01 --exclude-nodes n3", "true")
	if job := c.job(small); job.State != "pending" {
		c.Errorf("beside an exclusive job, another is %s", job.State)
	}
	c.release()
	c.heddle("wait", id, small)
	c.heddle("wait", c.heddle("rerun", id))
}

func amountsForEachNode(c *cluster) {
	// No node holds six tasks, so this takes two.
	id := c.submit("-n 6 --mem-per-node 3Gi", "echo $HEDDLE_NODE >> nodes; "+hold)
	c.untilLines("nodes", 6)
	names := slices.Compact(c.lines("nodes"))
	for _, name := range names {
		if mem := c.node(name).Allocated["mem"]; len(names) != 2 || mem != 3<<30 {
			c.Errorf("on %q, %s has %v bytes allocated", names, name, mem)
		}
	}
	c.release()
	c.heddle("wait", id)
	c.fails(1, "each node's share needs mem 5Gi", "submit", "-n", "2", "--mem-per-node", "5Gi", "--", "true")
	c.fails(1, "cannot have equal shares", "submit", "-n", "3", "--gpu-per-node", "2", "--", "true")
}

func stepSignals(c *cluster) {
	id := c.script("", `#SBATCH -N2 --time=60 --signal=USR1@600
srun sh -c 'trap "echo warned >> got" USR1; trap "echo relayed >> got" USR2; trap "echo stopped >> got; exit" TERM; echo up >> up; while :; do sleep 0.05; done' &
until [ -e release ]; do sleep 0.05; done
kill -USR2 $!
wait`)
	c.untilLines("up", 2)
	c.heddle("update", id, "--time", "601s")
	c.untilLines("got", 2)
	c.release()
	c.untilLines("got", 4)
	c.heddle("cancel", id)
	c.fails(125, "cancelled", "wait", id)
	c.wantFile("got", "relayed", "relayed", "stopped", "stopped", "warned", "warned")
}

func submitFromScript(c *cluster) {
	c.write("inner.sh", "#!/bin/sh\n#HEDDLE --output inner.out\necho inner\n"+noStandIns)
	id := c.script("", "#SBATCH -N2 -o outer.out\nsrun scontrol show hostlist a1,a2\nheddle submit inner.sh > inner.id")
	c.heddle("wait", id)
	c.heddle("wait", c.lines("inner.id")[0])
	c.wantFile("outer.out", "a[1-2]", "a[1-2]")
	c.wantFile("inner.out", "inner")
}
