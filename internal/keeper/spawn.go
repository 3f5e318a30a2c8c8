package keeper

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/process"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/version"
)

// Spawner starts keepers of one kind.
type Spawner struct {
	root    string
	command []string
	config  *keeperv1.Config
}

// Options says what kind of keeper an agent wants.
type Options struct {
	// Root holds the keepers' folders, and Logs the attempts' logs. Both are absolute.
	Root, Logs string
	// Command runs Main on the folder that is appended to it.
	Command []string
	// Unit, if set, is a systemd template whose instances do that instead, each for the folder that it is named after.
	Unit    string
	Cgroups isolation.Layout
	// Ephemeral keepers kill their tasks when the agent goes away.
	Ephemeral bool
	Caches    *keeperv1.Caches
}

// NewSpawner checks the command, and notes which build it is.
func NewSpawner(options Options) (*Spawner, error) {
	if len(options.Command) == 0 {
		return nil, errors.New("the keeper's command is empty")
	}
	program, err := exec.LookPath(options.Command[0])
	if err == nil {
		program, err = filepath.Abs(program)
	}
	var info os.FileInfo
	if err == nil {
		info, err = os.Stat(program)
	}
	if err != nil {
		return nil, fmt.Errorf("finding the keeper's program: %w", err)
	}
	s := &Spawner{root: options.Root, command: append([]string{program}, options.Command[1:]...)}
	// Builds from source may share a version, and hashing the program would slow every start.
	build := fmt.Sprintf("%s %q %d %d uid %d", version.String(), s.command, info.Size(), info.ModTime().UnixNano(), os.Getuid())
	s.config = &keeperv1.Config{
		Protocol: protocol, Build: build, Boot: process.Boot(), Ephemeral: options.Ephemeral, Logs: options.Logs, Caches: options.Caches,
		Cgroups: hierarchiesOf(options.Cgroups), Unit: options.Unit,
	}
	return s, nil
}

// Matches reports whether a keeper is as good as a new one. One that is not must get no more starts.
func (s *Spawner) Matches(h *Handle) bool {
	return proto.Equal(kindOf(h.config), kindOf(s.config))
}

// kindOf leaves out of a configuration what is one keeper's own.
func kindOf(config *keeperv1.Config) *keeperv1.Config {
	kind := proto.CloneOf(config)
	if kind.PublicBin, kind.PublicTokens = "", ""; kind.Unit != "" {
		for _, h := range kind.Cgroups {
			h.Base, h.Home = "", ""
		}
	}
	return kind
}

// Spawn starts a keeper, and returns once it answers.
func (s *Spawner) Spawn() (*Handle, error) {
	h := &Handle{dir: folder(filepath.Join(s.root, strings.ToLower(rand.Text()[:13]))), config: proto.CloneOf(s.config)}
	h.config.PublicBin, h.config.PublicTokens = choosePublicBin(), choosePublicTokens()
	if err := s.start(h); err != nil {
		h.Close()
		remains := h.Remains()
		if words := remains.LastWords(); words != "" {
			err = errors.New(words)
		}
		remains.Sweep()
		return nil, errors.Join(fmt.Errorf("cannot start a keeper: %w", err), remains.Remove())
	}
	return h, nil
}

func (s *Spawner) start(h *Handle) error {
	if err := os.Mkdir(string(h.dir), 0o700); err != nil {
		return err
	}
	if err := h.dir.writeConfig(h.config); err != nil {
		return err
	}
	if h.config.Unit != "" {
		return startUnit(h)
	}
	err := s.startChild(h)
	if err == nil {
		if _, err = h.greet(); err != nil {
			_ = h.process.Kill()
			<-h.exited
		}
	}
	return err
}

func (s *Spawner) startChild(h *Handle) error {
	stderr, err := h.dir.openStderr()
	if err != nil {
		return err
	}
	defer stderr.Close()
	socket, err := listen(h.dir)
	if err != nil {
		return err
	}
	defer socket.Close()
	// Connecting first means that the keeper sees its agent leave, however early that is.
	if err := h.dial(); err != nil {
		return err
	}
	command := &exec.Cmd{
		Path: s.command[0], Args: append(slices.Clone(s.command), string(h.dir)), Dir: "/",
		Env: append(os.Environ(), keeperVariable+"=1"), Stderr: stderr, ExtraFiles: []*os.File{socket},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := command.Start(); err != nil {
		return err
	}
	h.process, h.exited = command.Process, make(chan struct{})
	go func() {
		_ = command.Wait()
		close(h.exited)
	}()
	return nil
}

func listen(dir folder) (socket *os.File, err error) {
	err = dir.withSocket(func(path string) error {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		if err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		defer listener.Close()
		if socket, err = listener.File(); err != nil {
			return err
		}
		// The folders above may have been made by hand, and open to others.
		return os.Chmod(path, 0o600)
	})
	return socket, err
}
