package keeper

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/heddle-scheduler/heddle/internal/account"
	"github.com/heddle-scheduler/heddle/internal/container"
	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/slurm"
)

const scriptFile = "script"

// batchFolder holds a task's script, and what srun needs. The folder is the keeper's, so the task can replace nothing in it.
type batchFolder struct {
	mu      sync.Mutex
	path    string
	removed bool
}

// equipBatch gives a task its script, and Slurm's variables and commands, if it has asked for those.
func (t *task) equipBatch(p *plan) error {
	program := t.program
	if t.idles || len(program.Script) == 0 && !program.Slurm {
		return nil
	}
	files, links := map[string][]byte{}, map[string]string{}
	if len(program.Script) > 0 {
		files[scriptFile] = program.Script
	}
	if program.Slurm {
		bin, err := t.k.bin.dirFor(p.account)
		if err != nil {
			return fmt.Errorf("cannot put srun on the PATH: %w", err)
		}
		files[slurm.StepsFile] = nil
		for _, name := range slurm.Commands {
			if links[name] = filepath.Join(bin, binName); p.container != nil {
				links[name] = filepath.Join(container.BinFolder, name)
			}
		}
	}
	parent := t.k.tokens.folderFor(p.account)
	if _, err := parent.prepare(program.Ca); err != nil {
		return fmt.Errorf("cannot make a folder for the script: %w", err)
	}
	dir := filepath.Join(parent.path, "batch-"+rand.Text())
	if err := t.batch.make(dir, p.account, files, links); err != nil {
		return fmt.Errorf("cannot make a folder for the script: %w", err)
	}
	if len(program.Script) > 0 {
		// The interpreter is started directly, since the folder may be mounted noexec. An image's ENTRYPOINT may stand before it.
		p.args[len(p.args)-len(program.Command)] = filepath.Join(dir, scriptFile)
	}
	if program.Slurm {
		place := slurm.Place{Dir: dir, User: p.account.Name, UID: int(p.account.UID), GID: int(p.account.GID), CPU: program.Cpu, Gang: program.Gang.GetLayout()}
		for _, entry := range place.Env(p.env.get) {
			p.env.put(entry)
		}
	}
	return nil
}

func (b *batchFolder) make(dir string, owner *account.Account, files map[string][]byte, links map[string]string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.removed {
		return errStopped
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	b.path = dir
	var err error
	for name, content := range files {
		path := filepath.Join(dir, name)
		// A child that was forked meanwhile would hold the file open, and a script that runs itself would find it busy.
		syscall.ForkLock.RLock()
		err = errors.Join(err, os.WriteFile(path, content, 0o700))
		syscall.ForkLock.RUnlock()
		if !owner.IsSelf() {
			err = errors.Join(err, os.Chown(path, int(owner.UID), int(owner.GID)))
		}
	}
	for name, target := range links {
		err = errors.Join(err, os.Symlink(target, filepath.Join(dir, name)))
	}
	return errors.Join(err, os.Chmod(dir, 0o711))
}

func (b *batchFolder) remove() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.removed = true; b.path != "" {
		_ = os.RemoveAll(b.path)
	}
}

// warn has the signal sent that comes before the time limit. The caller holds the keeper's mu.
func (t *task) warn() {
	if !t.program.WarnGuests {
		sleep.Wake(t.warning)
		return
	}
	for guest := range t.hosting.guests {
		sleep.Wake(guest.warning)
	}
}
