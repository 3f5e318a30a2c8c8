package keeper

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/process"
)

// helper is a child that runs the keeper's own program: an errand, or a container's launcher.
type helper struct {
	*process.Child
	// id is zero if the child had been reaped before it could be found.
	id process.ID
	// conn leads to its standard input and output.
	conn *os.File
}

// startHelper gives the child the command's files from descriptor 3 on. The caller closes conn.
func (k *keeper) startHelper(command *process.Command) (*helper, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	// The keeper's own standard input is /dev/null.
	command.Attr.Files = append([]uintptr{uintptr(ends[1]), uintptr(ends[1]), 0}, command.Attr.Files...)
	child, err := k.reaper.Start(command)
	if unix.Close(ends[1]); err != nil {
		unix.Close(ends[0])
		return nil, err
	}
	_ = unix.SetNonblock(ends[0], true)
	h := &helper{Child: child, conn: os.NewFile(uintptr(ends[0]), "helper")}
	if info, err := process.Find(child.Pid); err == nil && info.Start <= child.By {
		h.id = info.ID
	}
	return h, nil
}

func (h *helper) kill() {
	if h.id.Pid != 0 {
		h.id.Signal(unix.SIGKILL)
	}
}
