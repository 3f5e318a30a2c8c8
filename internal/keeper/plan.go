package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/account"
	"github.com/heddle-scheduler/heddle/internal/container"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/script"
	"github.com/heddle-scheduler/heddle/internal/slurm"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// plan is a task with its account and paths resolved.
type plan struct {
	account   *account.Account
	dir, path string
	args      []string
	env       *environment
	copies    copies
	// container is nil without an image.
	container *container.Plan
}

// draft is the part of a plan that visits none of the user's paths. artifacts is their folder, or "",
// and image is nil until that has been fetched.
func (k *keeper) draft(program *keeperv1.Program, spec *keeperv1.Task, artifacts string, image *keeperv1.FetchedImage) (*plan, error) {
	if len(program.Command) == 0 && !spec.Idle && program.Container == nil {
		return nil, errors.New("the command is empty")
	}
	who, err := k.accounts.Lookup(program.Account)
	if err != nil {
		return nil, err
	}
	p := &plan{account: who, dir: cmp.Or(program.Chdir, who.Home), env: newEnvironment(underImage(program, image), program.OwnEnv, spec.Env)}
	for _, arg := range program.Command {
		p.args = append(p.args, string(arg))
	}
	if len(program.Script) > 0 && !spec.Idle {
		// The script's own name stays in its place until there is a file to name.
		p.args = append(script.Interpreter(program.Script), p.args...)
	}
	if artifacts != "" {
		p.env.set(artifactsVariable, artifacts)
		if namesArtifact(program) && len(program.Script) == 0 {
			p.args[0] = within(artifacts, p.args[0])
		}
	}
	p.env.set(markVariable, k.dir.mark(spec.Attempt))
	if image != nil {
		return p, k.contain(p, program, spec, image)
	}
	search := cmp.Or(p.env.get("PATH"), defaultPath)
	if dir, err := k.bin.dirFor(who); err == nil && !slices.Contains(filepath.SplitList(search), dir) {
		search += ":" + dir
	} else if err != nil {
		k.bin.warned.Do(func() { k.log.Warn("cannot put heddle on the tasks' PATH", "error", err) })
	}
	p.env.set("PATH", search)
	return p, nil
}

// makePlan does all that can take long before a fork. A fork holds up the whole
// keeper until its exec, so every path that it needs is visited here first.
func (t *task) makePlan(artifacts string) (*plan, error) {
	k, program, spec := t.k, t.program, t.spec
	p, err := k.draft(program, spec, artifacts, t.fetch.fetchedImage())
	if err != nil {
		return nil, err
	}
	if err := k.tokens.equip(p.env, p.account, program.Ca, t.token); err != nil {
		k.tokens.warned.Do(func() { k.log.Warn("tasks start without their token files", "error", err) })
	}
	for i, name := range program.Ports {
		p.env.set(portVariable(name), strconv.Itoa(t.named[i].number))
	}
	if t.gang != nil {
		if err := t.gang.open(program, p.account); err != nil {
			return nil, err
		}
		for _, entry := range t.gang.node.Env(gangTask(spec), t.gang.dir, p.env.get) {
			if !program.Slurm || !slurm.Misleads(entry) {
				p.env.put(entry)
			}
		}
	}
	if err := t.equipBatch(p); err != nil {
		return nil, err
	}
	if p.container != nil {
		return p, t.planContainer(p)
	}
	return p, p.account.Do(func() (err error) {
		if err := p.enter(); err != nil || t.idles {
			return err
		}
		if err := p.locate(); err != nil {
			return err
		}
		if t.gang != nil && t.host == nil {
			if err := t.gang.node.CheckProgram(within(p.dir, p.path), p.args); err != nil {
				return err
			}
		}
		p.copies, err = openCopies(p.dir, spec, program.Truncate)
		return err
	})
}

// enter checks the working folder. It runs as the account.
func (p *plan) enter() error {
	if err := checkFolder(p.dir); err != nil {
		return fmt.Errorf("cannot enter the folder %q as %s: %w; choose another with --chdir", brief(p.dir), p.account.Name, err)
	}
	p.env.fitTo(p.account, p.dir)
	return nil
}

// locate finds the program. It runs as the account.
func (p *plan) locate() (err error) {
	if p.path, err = findProgram(p.args[0], p.env.get("PATH"), p.dir); err != nil {
		return adviseShell(err, p.args)
	}
	return nil
}

// brief shortens a name so that its message keeps room for the advice.
func brief(name string) string { return shorten(name, 100) }

// within does not clean the path, since ".." after a link is not the link's folder.
func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return strings.TrimSuffix(dir, "/") + "/" + path
}

func access(path string, mode uint32) error {
	return unix.Faccessat(unix.AT_FDCWD, path, mode, unix.AT_EACCESS)
}

func checkFolder(dir string) error { return access(dir+"/.", unix.X_OK) }

// findProgram searches as a shell in dir would.
func findProgram(name, search, dir string) (string, error) {
	if strings.Contains(name, "/") {
		if err := checkProgram(within(dir, name)); err != nil {
			return "", fmt.Errorf("cannot run the program %q: %w", brief(within(dir, name)), err)
		}
		return name, nil
	}
	failure := fmt.Errorf("the program %q is not on the PATH; install it there, or give its full path", brief(name))
	for entry := range strings.SplitSeq(search, ":") {
		path := within(dir, cmp.Or(entry, ".")+"/"+name)
		if err := checkProgram(path); err == nil {
			return path, nil
		} else if errors.Is(err, errNotExecutable) {
			failure = fmt.Errorf("cannot run the program %q: %w", brief(path), err)
		}
	}
	return "", failure
}

// adviseShell explains the failure to find a program whose name looks like a whole command line.
func adviseShell(err error, args []string) error {
	if len(args) > 1 || !strings.ContainsAny(args[0], " \t\n") || errors.Is(err, errNotExecutable) {
		return err
	}
	return fmt.Errorf("there is no program %q; no shell splits a command, so give its words apart, or put sh -c before it", brief(args[0]))
}

var errNotExecutable = errors.New("the account may not execute it")

func checkProgram(path string) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return errors.New("it is not a file")
	}
	if access(path, unix.X_OK) != nil {
		return errNotExecutable
	}
	// A stat can be answered from a cache while the server hangs. The exec will need the file's start.
	if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0); err == nil {
		_, _ = unix.Read(fd, make([]byte, 1))
		unix.Close(fd)
	}
	return nil
}
