//go:build linux && !race

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// otherTerminals stands in for the terminals in which a reader starts the daemons and the view.
const otherTerminals = `
set -e -o pipefail
trap 'for pid in $(jobs -p | tac); do kill $pid; wait $pid || true; done' EXIT
ip link set lo up
heddle() {
  case $1 in
    up) ready='command heddle nodes 2>&1 | grep -q ready' ;;
    agent) ready='[[ $(command heddle nodes | grep -c ready) == 2 ]]' ;;
    ui) ready="grep -q '^http' $HOME/ui.log" ;;
    *) command heddle "$@"; return ;;
  esac
  "$(type -P heddle)" "$@" &> "$HOME/$1.log" &
  until eval "$ready"; do kill -0 $! || { cat "$HOME/$1.log"; return 1; }; sleep 0.1; done
}
set -x
`

// obey runs a page's shell blocks in one shell, with a network of its own, so that the default port is free.
func (c *cluster) obey(page, dir string) string {
	_, err := exec.LookPath("ip")
	require(c.T, err == nil && os.Geteuid() == 0, "root and iproute2")
	script := otherTerminals
	for _, block := range shellBlock.FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
		if !strings.HasPrefix(block[1], "go test") {
			script += block[1]
		}
	}
	shell := exec.CommandContext(c.Context(), "timeout", "10m", "bash", "-c", script)
	shell.Dir, shell.Env, shell.SysProcAttr = dir, c.env, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	var trace strings.Builder
	shell.Stderr = &trace
	out, err := shell.Output()
	if err != nil {
		c.Fatalf("following %s: %v\n%s\n%s", page, err, out, &trace)
	}
	return string(out)
}

func (c *cluster) wantAll(out string, texts ...string) {
	c.Helper()
	for _, text := range texts {
		if !strings.Contains(out, text) {
			c.Errorf("want %q in:\n%s", text, out)
		}
	}
}

func TestTheREADMEsCommands(t *testing.T) {
	t.Parallel()
	c := newFolder(t)
	settings := []string{"GOCACHE", "GOMODCACHE", "GOFLAGS"}
	for i, value := range strings.Split(string(must(exec.Command("go", append([]string{"env"}, settings...)...).Output())), "\n")[:len(settings)] {
		c.env = append(c.env, settings[i]+"="+value)
	}
	c.env = append(c.env, "PATH="+c.path("go/bin")+":"+os.Getenv("PATH"))
	c.wantAll(c.obey("../../README.md", "../.."), "rank 3 of 4\n", "task 7\n")
}

func TestTheQuickStartsCommands(t *testing.T) {
	t.Parallel()
	c := newFolder(t)
	c.env = append(c.env, "PATH="+filepath.Dir(program)+":"+os.Getenv("PATH"))
	c.wantAll(c.obey("../../docs/quickstart.md", c.dir), "rank 3 of 4\n", "7 squared is 49\n", "past the barrier on second\n", "licence")
}
