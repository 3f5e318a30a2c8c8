package keeper

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/isolation"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

// protocol is the version of the socket's messages and of the folder's files.
// Raise it when a keeper of the present version could not carry out a start.
const protocol = 1

// The files in a keeper's folder.
const (
	configFile   = "config"
	socketFile   = "socket"
	ledgerFile   = "ledger"
	stderrFile   = "stderr"
	binFolder    = "bin"
	tokensFolder = "tokens"
)

// folder is the path of a keeper's folder.
type folder string

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

func (f folder) name() string { return filepath.Base(string(f)) }

func (f folder) readConfig() (*keeperv1.Config, error) {
	config := &keeperv1.Config{}
	data, err := os.ReadFile(f.path(configFile))
	if err == nil {
		err = proto.Unmarshal(data, config)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", f.path(configFile), err)
	}
	return config, nil
}

func (f folder) writeConfig(config *keeperv1.Config) error {
	data, err := proto.Marshal(config)
	if err != nil {
		return err
	}
	return renameio.WriteFile(f.path(configFile), data, 0o600, renameio.WithTempDir(string(f)))
}

func (f folder) openStderr() (*os.File, error) {
	return os.OpenFile(f.path(stderrFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// withSocket calls use with a path to the socket that fits in a socket address, however deep the folder is.
func (f folder) withSocket(use func(path string) error) error {
	fd, err := unix.Open(string(f), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: string(f), Err: err}
	}
	defer unix.Close(fd)
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", fd, socketFile))
}

// holdForLife locks the configuration until this process ends, so that one that is not its parent can wait for that.
func (f folder) holdForLife() error {
	fd, err := unix.Open(f.path(configFile), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	}
	if err != nil {
		return fmt.Errorf("locking %s: %w", f.path(configFile), err)
	}
	return nil
}

// tree returns the keeper's cgroups, or nil if it uses none.
func (f folder) tree(config *keeperv1.Config) *isolation.Tree {
	if len(config.GetCgroups()) == 0 {
		return nil
	}
	return layoutOf(config).Tree("heddle-" + f.name())
}

func layoutOf(config *keeperv1.Config) (layout isolation.Layout) {
	for _, h := range config.Cgroups {
		layout = append(layout, isolation.Hierarchy{Base: h.Base, Home: h.Home, Unified: h.Unified, Controllers: h.Controllers})
	}
	return layout
}

func hierarchiesOf(layout isolation.Layout) (all []*keeperv1.Hierarchy) {
	for _, h := range layout {
		all = append(all, &keeperv1.Hierarchy{Base: h.Base, Home: h.Home, Unified: h.Unified, Controllers: h.Controllers})
	}
	return all
}

// markVariable is in the environment of each task. Without cgroups it is
// what ties a process that left its session and its parent to its attempt.
const markVariable = "HEDDLE_MARK"

func (f folder) mark(attempt string) string { return f.name() + ":" + attempt }
