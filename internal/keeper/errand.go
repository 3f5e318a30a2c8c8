package keeper

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/heddle-scheduler/heddle/internal/account"
	"github.com/heddle-scheduler/heddle/internal/artifact"
	"github.com/heddle-scheduler/heddle/internal/image"
	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/process"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

// errandWord stands where a keeper's command has its folder, and makes the process run one errand.
const errandWord = "artifacts"

// errandLimits has none on memory, against which the files of a cache on tmpfs would count. The kernel kills an errand first.
var errandLimits = isolation.Limits{CPU: 1000, Processes: 1024}

// runErrand has a child do it as the account, and returns what was fetched, if any.
func (k *keeper) runErrand(ctx context.Context, who *account.Account, env []string, errand *keeperv1.Errand) (*keeperv1.ErrandResult, error) {
	command, err := k.errandCommand(who, env)
	if err != nil {
		return nil, err
	}
	if k.tree != nil {
		group, err := k.tree.Acquire(errandLimits, nil)
		if err != nil {
			return nil, fmt.Errorf("cannot make a cgroup for fetching artifacts: %w", err)
		}
		defer func() {
			group.Kill()
			k.releaseGroup(group)
		}()
		command.Enter = group.Enter
	}
	child, err := k.startHelper(command)
	if err != nil {
		return nil, fmt.Errorf("cannot start a process to fetch artifacts: %w", err)
	}
	conn := child.conn
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	result := &keeperv1.ErrandResult{}
	if _, err = protodelim.MarshalTo(conn, errand); err == nil {
		err = protodelim.UnmarshalFrom(bufio.NewReader(conn), result)
	}
	child.kill()
	<-child.Ended
	switch {
	case err != nil:
		return nil, transientError{fmt.Errorf("the process that fetches artifacts ended without an answer: %w", err)}
	case result.Transient:
		return nil, transientError{errors.New(result.Failure)}
	case result.Failure != "":
		return nil, errors.New(result.Failure)
	}
	return result, nil
}

func (k *keeper) errandCommand(who *account.Account, env []string) (*process.Command, error) {
	// This is the keeper's own build, even after an upgrade, and needs no right to the folders above it.
	path := "/proc/self/exe"
	if info, err := os.Stat(path); !who.IsSelf() && (err != nil || info.Mode()&0o001 == 0) {
		dir, err := k.bin.dirFor(who)
		if err != nil {
			return nil, fmt.Errorf("the account %s cannot run heddle, to fetch artifacts: %w", who.Name, err)
		}
		path = filepath.Join(dir, binName)
	}
	return &process.Command{
		Path: path, Args: slices.Concat(os.Args[:len(os.Args)-1], []string{errandWord}), Victim: process.Unclaimed,
		Attr: syscall.ProcAttr{Dir: "/", Env: env, Sys: &syscall.SysProcAttr{Credential: who.Credential(), Pdeathsig: unix.SIGKILL}},
	}, nil
}

// serveErrand is the child's side.
func serveErrand() error {
	// Its account's other processes must not borrow it to get out of their own cgroups.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	errand := &keeperv1.Errand{}
	if err := (protodelim.UnmarshalOptions{MaxSize: -1}).UnmarshalFrom(bufio.NewReader(os.Stdin), errand); err != nil {
		return fmt.Errorf("reading the keeper's errand: %w", err)
	}
	result := &keeperv1.ErrandResult{}
	var err error
	if errand.Fetch != nil {
		err = fetchAll(context.Background(), errand.Cache, errand.Fetch, result)
	} else {
		err = artifact.Expire(errand.Cache, setsInUse(errand.Cache), errand.Retention.AsDuration(), errand.Limit)
	}
	if err != nil {
		result.Failure, result.Transient = shorten(err.Error(), 4*maxMessage), artifact.Transient(err)
	}
	_, err = protodelim.MarshalTo(os.Stdout, result)
	return err
}

func fetchAll(ctx context.Context, cache string, wanted *keeperv1.Artifacts, result *keeperv1.ErrandResult) error {
	if wanted.Image != "" {
		dir, config, err := image.Fetch(ctx, cache, wanted.Image, wanted.Scope)
		if err != nil {
			return err
		}
		// The keeper pins it only once the artifacts are there too.
		if fd, err := lockFolder(dir, unix.LOCK_SH); err == nil {
			defer unix.Close(fd)
		}
		result.Image = &keeperv1.FetchedImage{Folder: []byte(dir), Env: config.Env, Entrypoint: config.Entrypoint, Cmd: config.Cmd, Workdir: config.WorkingDir}
	}
	if len(wanted.Items) == 0 {
		return nil
	}
	dir, err := artifact.Fetch(ctx, artifact.Request{Cache: cache, Artifacts: wanted.Items, For: wanted.Scope})
	result.Folder = []byte(dir)
	return err
}

// setsInUse goes by the lock that a keeper holds on each, because several keepers may share a cache.
func setsInUse(cache string) (dirs []string) {
	sets := filepath.Join(cache, "sets")
	entries, _ := os.ReadDir(sets)
	for _, entry := range entries {
		dir := filepath.Join(sets, entry.Name())
		if fd, err := lockFolder(dir, unix.LOCK_EX); err == nil {
			unix.Close(fd)
		} else if errors.Is(err, unix.EWOULDBLOCK) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// lockFolder returns a descriptor that holds the lock. It does not wait.
func lockFolder(dir string, how int) (int, error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: dir, Err: err}
	}
	if err := unix.Flock(fd, how|unix.LOCK_NB); err != nil {
		unix.Close(fd)
		return -1, &os.PathError{Op: "lock", Path: dir, Err: err}
	}
	return fd, nil
}
