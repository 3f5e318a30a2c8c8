package cli

import (
	"slices"
	"testing"

	v1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/gang"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
)

func inherited(environ ...string) map[string]string {
	spec := &v1.JobSpec{}
	inheritEnvironment(spec, environ)
	return spec.Env
}

// This fails when package gang gains a variable that the lists here lack.
func TestNothingThatAGangSetsIsInherited(t *testing.T) {
	nodes := []*agentv1.GangNode{{Name: "n1", Address: "127.0.0.1", Tasks: 1}, {Name: "n2", Address: "127.0.0.1", Tasks: 1}}
	for _, once := range []bool{false, true} {
		node := gang.New(gang.Config{Size: 2, NodeRank: 1, NodeCount: 2, LocalSize: 1, Layout: &agentv1.Gang{Once: once, Nodes: nodes}})
		set := node.Env(gang.Task{GPUs: 1}, "/d", func(string) string { return "" })
		task := []string{"HEDDLE_JOB=7", "HEDDLE_NODE_COUNT=2", "HEDDLE_RESTART_CODE=222", "HEDDLE_JOB_VERSION=2", "HEDDLE_PORT_WEB=80"}
		if env := inherited(slices.Concat(set, task)...); len(env) > 0 {
			t.Errorf("a task passes on %v", env)
		}
		if env := inherited(set...); len(env) != len(set) {
			t.Errorf("outside a task, %q gives only %v", set, env)
		}
	}
}

func TestAGangsTaskPassesOnTheUsersOwnSettings(t *testing.T) {
	env := inherited("HEDDLE_JOB=7", "HEDDLE_LOCAL_RANK=0", "HEDDLE_NODE_COUNT=1", "OMPI_MCA_plm_rsh_agent=heddle rsh", "OMPI_MCA_btl=self,vader", "GLOO_SOCKET_IFNAME=ib0")
	if got := format.Pairs(env); got != "GLOO_SOCKET_IFNAME=ib0,OMPI_MCA_btl=self,vader" {
		t.Errorf("got %s", got)
	}
}
