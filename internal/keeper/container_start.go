package keeper

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/account"
	"github.com/heddle-scheduler/heddle/internal/container"
	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/process"
)

// startContained is the reaper's Start for a command in a container. A launcher starts it, as the account and in the
// command's cgroup, and the keeper then adopts it. After a failure, a stop or a rehearsal, no process is left.
func (k *keeper) startContained(command *process.Command, who *account.Account, c container.Plan, group *isolation.Group, stop <-chan struct{}) (*process.Child, error) {
	c.Args, c.Env, c.Files = command.Args, command.Attr.Env, len(command.Attr.Files)
	c.Terminal = command.Attr.Sys != nil && command.Attr.Sys.Setctty
	launcher, err := k.startLauncher(command, who)
	if err != nil {
		return nil, fmt.Errorf("cannot start a process for the container: %w", err)
	}
	defer launcher.conn.Close()
	var pid int
	answered := make(chan error, 1)
	go func() {
		var err error
		pid, err = c.Ask(launcher.conn)
		answered <- err
	}()
	select {
	case err = <-answered:
	case <-stop:
		err = errStopped
	}
	ended := launcher.Ended
	dismiss := func() {
		launcher.kill()
		<-ended
		ended = nil
	}
	if err == nil && !c.Rehearsal {
		var child *process.Child
		if child, err = k.reaper.Adopt(pid, launcher.Child, dismiss); err == nil {
			return child, nil
		}
	}
	if group != nil {
		k.killAll(cgroupMembers{group}, ended)
	} else if ended != nil {
		k.killDescendants(launcher.id)
		dismiss()
	}
	return nil, err
}

// startLauncher gives it none of the job's variables, which could change how it and runc behave, but those that mark it as the task's.
func (k *keeper) startLauncher(command *process.Command, who *account.Account) (*helper, error) {
	env := slices.DeleteFunc(slices.Clone(command.Attr.Env), func(entry string) bool {
		return !strings.HasPrefix(entry, markVariable+"=") && !strings.HasPrefix(entry, checkVariable+"=")
	})
	launcher, err := k.errandCommand(who, append(env, "PATH="+defaultPath))
	if err != nil {
		return nil, err
	}
	launcher.Args[len(launcher.Args)-1], launcher.Victim, launcher.Enter = container.LaunchWord, command.Victim, command.Enter
	launcher.Attr.Sys.Setsid = true
	launcher.Attr.Files = command.Attr.Files
	return k.startHelper(launcher)
}

// killDescendants is for a launcher without a cgroup. It is a subreaper, so while it lives, none leaves its family.
func (k *keeper) killDescendants(launcher process.ID) {
	if launcher.Pid == 0 {
		return
	}
	launcher.Signal(unix.SIGSTOP)
	// Each of its stages may fork once more before it is killed.
	for range 4 {
		table, _ := k.scanner.Scan()
		family := slices.DeleteFunc(table.Family(func(p process.Info) bool { return p.ID == launcher }), func(p process.Info) bool { return p.ID == launcher || p.Dead })
		if len(family) == 0 {
			return
		}
		for _, p := range family {
			p.Signal(unix.SIGKILL)
		}
	}
}
