package keeper

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

// copies is the user's files for standard output and standard error. Either may be nil, and they may be the same.
type copies [2]*os.File

// openCopies runs as the account.
func openCopies(dir string, spec *keeperv1.Task, truncate bool) (c copies, err error) {
	if spec.Output != "" {
		if c[0], err = openCopy(within(dir, spec.Output), truncate); err != nil {
			return copies{}, err
		}
	}
	if c[1] = c[0]; spec.ErrorOutput != "" && spec.ErrorOutput != spec.Output {
		if c[1], err = openCopy(within(dir, spec.ErrorOutput), truncate); err != nil {
			return copies{}, errors.Join(err, c.close())
		}
	}
	return c, nil
}

func (c copies) of(s *stream) *os.File {
	if s.stderr {
		return c[1]
	}
	return c[0]
}

func (c copies) close() (err error) {
	if c[0] != nil {
		err = c[0].Close()
	}
	if c[1] != nil && c[1] != c[0] {
		err = errors.Join(err, c[1].Close())
	}
	return err
}

func openCopy(path string, truncate bool) (*os.File, error) {
	// O_NONBLOCK refuses a named pipe that nobody reads, which would otherwise hang.
	flags := unix.O_WRONLY | unix.O_CREAT | unix.O_APPEND | unix.O_CLOEXEC | unix.O_NOCTTY | unix.O_NONBLOCK
	if truncate {
		flags |= unix.O_TRUNC
	}
	// Through /proc/self/fd, as by /dev/stdout, the path would lead to the keeper's own files.
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: uint64(flags), Mode: 0o666, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		fd, err = unix.Open(path, flags, 0o666)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the output file %q: %w", brief(path), err)
	}
	return os.NewFile(uintptr(fd), path), nil
}
