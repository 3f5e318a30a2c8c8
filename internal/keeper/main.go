package keeper

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/account"
	"github.com/heddle-scheduler/heddle/internal/container"
	"github.com/heddle-scheduler/heddle/internal/process"
)

const (
	// keeperVariable tells a new process that it is to be a keeper.
	keeperVariable = "HEDDLE_KEEPER"
	// listenerFD is where a keeper finds its socket. The agent makes it, so the
	// socket takes connections from before the keeper's start until its death.
	listenerFD = 3
)

// The reaper needs the main thread, which a goroutine can only claim during initialisation.
func init() {
	if os.Getenv(keeperVariable) != "" {
		runtime.LockOSThread()
	}
}

// Main runs the keeper whose folder Spawn made, until it has no agent and no task.
// It must be called on the main goroutine, and takes over the whole process.
// The keeper starts its own command again, with a word for the folder, to tend artifacts and to start containers.
func Main(dir string) error {
	if dir == errandWord {
		return serveErrand()
	} else if stage := container.Stage(dir); stage != nil {
		return stage()
	}
	if os.Getenv(keeperVariable) == "" {
		return errors.New("a keeper is started by its agent; run `heddle agent` instead")
	}
	closeInherited()
	var file *os.File
	var err error
	if os.Getenv(keeperVariable) != inUnit {
		file = os.NewFile(listenerFD, socketFile)
	} else if file, err = settleInUnit(folder(dir)); err != nil {
		return err
	}
	listener, err := net.FileListener(file)
	if err != nil {
		return fmt.Errorf("taking over the keeper's socket: %w", err)
	}
	file.Close()
	defer listener.Close()
	// Each collection must wait for the forks in progress.
	debug.SetGCPercent(200)
	terminated := catchSignals()

	k, err := newKeeper(folder(dir))
	if err != nil {
		return err
	}
	if k.config.Unit != "" {
		if _, err := daemon.SdNotify(true, daemon.SdNotifyReady); err != nil {
			return fmt.Errorf("telling systemd of the start: %w", err)
		}
	}
	go k.takeReadings()
	go k.accept(listener.(*net.UnixListener))
	go func() {
		k.awaitEnd(terminated)
		k.cleanUp()
		k.reaper.Stop()
	}()
	k.reaper.Run()
	return nil
}

func newKeeper(dir folder) (*keeper, error) {
	config, err := dir.readConfig()
	if err != nil {
		return nil, err
	}
	if err := dir.holdForLife(); err != nil {
		return nil, err
	}
	k := &keeper{
		dir: dir, config: config, tree: dir.tree(config), log: slog.New(slog.NewTextHandler(os.Stderr, nil)),
		tasks: map[string]*task{}, changed: map[*task]struct{}{}, leaders: map[int]*task{},
		gangs: map[string]*localGang{}, preparations: map[string]*preparation{}, ports: &ports{held: map[int]*port{}},
		news: make(chan struct{}, 1), quiet: make(chan struct{}, 1), measure: make(chan struct{}, 1),
	}
	k.bin = &bin{private: dir.path(binFolder), public: config.PublicBin}
	k.tokens = newTokenFolders(dir, config.PublicTokens)
	if k.tree != nil {
		if err := k.tree.Occupy(); err != nil {
			return nil, fmt.Errorf("making the keeper's cgroups: %w", err)
		}
	}
	if k.ledger, err = createLedger(dir.path(ledgerFile)); err != nil {
		return nil, err
	}
	if k.pipes, err = newPipeWatcher(); err != nil {
		return nil, err
	}
	if k.reaper, err = process.NewReaper(); err != nil {
		return nil, err
	}
	k.accounts = account.NewResolver(k.reaper.Output)
	k.caches = newCaches(k)
	return k, nil
}

// closeInherited closes what the agent was started with and passed on unawares, which
// tasks would inherit in turn. All that Go opens is marked close-on-exec.
func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > listenerFD {
			if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
				unix.Close(fd)
			}
		}
	}
}

// catchSignals returns a channel for TERM. It also catches the signals that Go leaves ignored
// if they were at start, as under nohup: a child inherits ignoring a signal, but not catching it.
func catchSignals() <-chan os.Signal {
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT)
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, unix.SIGTERM)
	return terminated
}
