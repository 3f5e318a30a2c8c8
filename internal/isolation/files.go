package isolation

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Control files are used several times for each task, and os.File would
// double the system calls by offering each one to the network poller.

func open(path string, flags int) (int, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
		if err == nil {
			return fd, nil
		} else if !errors.Is(err, unix.EINTR) {
			return -1, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

func write(dir, name, value string) error {
	path := dir + "/" + name
	fd, err := open(path, unix.O_WRONLY|unix.O_TRUNC)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for {
		// Setting a memory limit gives up at any pending signal, and the Go runtime sends many.
		if _, err := unix.Write(fd, []byte(value)); err == nil {
			return nil
		} else if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "write " + value + " to", Path: path, Err: err}
		}
	}
}

// readWords returns the words of a short file, or none if it cannot be read.
func readWords(dir, name string) []string {
	fd, err := open(dir+"/"+name, unix.O_RDONLY)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var buffer [4096]byte
	n, _ := unix.Read(fd, buffer[:])
	return strings.Fields(string(buffer[:max(n, 0)]))
}

// readNumber returns the number after key, or the file's first word if key is empty.
// It is -1 if there is none, as for "max".
func readNumber(dir, name, key string) int64 {
	words := readWords(dir, name)
	at := slices.Index(words, key) + 1
	if at >= len(words) || at == 0 && key != "" {
		return -1
	}
	number, err := strconv.ParseInt(words[at], 10, 64)
	if err != nil {
		return -1
	}
	return number
}

// subtree returns a cgroup and those beneath it, deepest first. A task may have made some of its own.
func subtree(dir string) []string {
	var dirs []string
	for _, name := range childNames(dir) {
		dirs = append(dirs, subtree(filepath.Join(dir, name))...)
	}
	return append(dirs, dir)
}

func childNames(dir string) []string {
	var names []string
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

// otherPids returns the processes in one cgroup, without this one. One of another pid namespace shows as 0.
func otherPids(dir string) []int {
	var pids []int
	text, _ := os.ReadFile(dir + "/cgroup.procs")
	for word := range strings.FieldsSeq(string(text)) {
		if pid, err := strconv.Atoi(word); err == nil && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids
}

// remove removes a cgroup and those beneath it. The kernel refuses while any process in them is alive.
func remove(dir string) error {
	err := unix.Rmdir(dir)
	if errors.Is(err, unix.EBUSY) {
		for _, below := range subtree(dir) {
			err = unix.Rmdir(below)
		}
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "remove", Path: dir, Err: err}
	}
	return nil
}
