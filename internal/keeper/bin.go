package keeper

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/account"
)

const binName = "heddle"

// bin makes, at first need, a folder for tasks' PATH that holds only this program, under the name heddle.
type bin struct {
	private, public string
	warned          sync.Once

	mu                      sync.Mutex
	madePrivate, madePublic bool
}

// dirFor tries again for each task, since a disk that was full may have room by then.
func (b *bin) dirFor(who *account.Account) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	dir, made, create := b.public, &b.madePublic, makePublicBin
	if who.IsSelf() && !strings.Contains(b.private, ":") {
		dir, made, create = b.private, &b.madePrivate, makePrivateBin
	}
	if !*made {
		if err := create(dir); err != nil {
			removeBin(dir)
			return "", err
		}
		*made = true
	}
	return dir, nil
}

func makePrivateBin(dir string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return os.Symlink(program, filepath.Join(dir, binName))
}

// choosePublicBin returns a name that nobody can guess, in a temporary folder from which anyone can run programs.
func choosePublicBin() string {
	for _, dir := range []string{os.TempDir(), "/tmp", "/var/tmp", "/run"} {
		var mount unix.Statfs_t
		if filepath.IsAbs(dir) && !strings.Contains(dir, ":") && openToAll(dir) && unix.Access(dir, unix.W_OK) == nil &&
			unix.Statfs(dir, &mount) == nil && mount.Flags&unix.ST_NOEXEC == 0 {
			return filepath.Join(dir, "heddle-bin-"+rand.Text())
		}
	}
	return ""
}

func makePublicBin(dir string) error {
	if dir == "" {
		return errors.New("no temporary folder lets other accounts run programs")
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	spareFromCleaning(dir)
	target := filepath.Join(dir, binName)
	if openToAll(program) {
		err = os.Symlink(program, target)
	} else {
		err = copySelf(target)
	}
	return errors.Join(err, os.Chmod(dir, 0o755))
}

// spareFromCleaning locks a folder until the keeper's end, which makes systemd-tmpfiles pass over it.
func spareFromCleaning(dir string) {
	if fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB)
	}
}

func openToAll(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o001 != 0 && (path == "/" || openToAll(filepath.Dir(path)))
}

func copySelf(target string) error {
	source, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return errors.Join(err, file.Chmod(0o755), file.Close())
}

// isOwnFolder comes before a removal, because after a reboot anyone may have taken a public name.
func isOwnFolder(dir string) bool {
	info, err := os.Lstat(dir)
	return err == nil && info.IsDir() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Getuid()
}

func removeBin(dir string) {
	if isOwnFolder(dir) {
		_ = os.Remove(filepath.Join(dir, binName))
		_ = os.Remove(dir)
	}
}
