//go:build linux && !race

package main

import (
	"debug/elf"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// systemctl stands in for the one thing that an agent asks of systemd. packaging/try-in-vm has the real one.
const systemctl = `#!/bin/bash
unit=${@: -1} && instance=${unit#heddle-keeper@} && instance=${instance%.service}
folder=/$(printf %b "${instance//-//}")
setting() { sed -n "s|^$1=||p" "$HOME/root/lib/systemd/system/heddle-keeper@.service"; }
start=$(setting ExecStart)
env "$(setting Environment)" setsid -f $HOME/root${start/\%f/$folder} < /dev/null &> /dev/null
until [[ -S $folder/socket ]]; do sleep 0.05; done
`

func TestThePackagesServicesRunAGangAndKeepItThroughARestart(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"nfpm", "dpkg-deb"} {
		_, err := exec.LookPath(tool)
		require(t, err == nil, tool)
	}
	c := newFolder(t)
	build := exec.Command("sh", "-c", `../../packaging/build linux/$1 && dpkg-deb -x "$OUT/heddle_1.2.3_$1.deb" "$OUT/root"`, "sh", runtime.GOARCH)
	build.Env = append(os.Environ(), "OUT="+c.dir, "VERSION=1.2.3")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	c.program = c.path("root/usr/bin/heddle")
	binary := must(elf.Open(c.program))
	defer binary.Close()
	if version := c.heddle("version"); version != "heddle v1.2.3" || slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Errorf("the program is %s, or is not static", version)
	}
	writeProgram(c.path("systemctl"), []byte(systemctl))
	c.env = append(c.env, "PATH="+c.dir+":"+os.Getenv("PATH"), "HEDDLE_CONFIG="+c.path("root/var/lib/heddle/manager/admin.yaml"))
	service := func(name, flags string) *daemonProcess {
		start := regexp.MustCompile(`(?m)^ExecStart=/usr/bin/heddle(.*)\$\w+$`).FindSubmatch(must(os.ReadFile(c.path("root/lib/systemd/system/heddle-" + name + ".service"))))
		return c.daemon(name, strings.Fields(strings.ReplaceAll(string(start[1]), " /", " "+c.path("root")+"/")+flags)...)
	}
	service("manager", "--listen 127.0.0.1:0")
	c.until("the manager serves", func() bool { return c.try("nodes").code == 0 })
	c.write("root/etc/heddle/join-token", c.heddle("nodes", "token"))
	agent := service("agent", "--name n1 --isolation none")
	c.untilNode("n1", "ready")
	id := c.submit("-n 4 --cpu 0.1", "echo $HEDDLE_RANK >> starts; "+hold)
	c.untilLines("starts", 4)
	if keepers := c.keepers("root"); len(keepers) != 1 || must(keepers[0].Stat()).PPID == agent.cmd.Process.Pid {
		t.Errorf("want one keeper, which the agent has not started itself, and got %d", len(keepers))
	}
	agent.stop(syscall.SIGTERM)
	agent.start()
	c.release()
	if c.heddle("wait", id); !slices.Equal(c.lines("starts"), []string{"0", "1", "2", "3"}) {
		t.Errorf("the ranks that started are %q", c.lines("starts"))
	}
}
