package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/internal/container"
	"github.com/heddle-scheduler/heddle/internal/gang"
	"github.com/heddle-scheduler/heddle/internal/image"
	"github.com/heddle-scheduler/heddle/internal/process"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/slurm"
)

// fetchedImage is for a fetch that is done, or nil.
func (f *fetch) fetchedImage() *keeperv1.FetchedImage {
	if f == nil {
		return nil
	}
	return f.image
}

// contain finishes a draft that has an image.
func (k *keeper) contain(p *plan, program *keeperv1.Program, spec *keeperv1.Task, fetched *keeperv1.FetchedImage) error {
	who, wanted, set := p.account, program.Container, string(fetched.Folder)
	bin, err := k.bin.dirFor(who)
	if err != nil {
		return fmt.Errorf("the account %s cannot run heddle, to start a container: %w", who.Name, err)
	}
	p.env.set("PATH", cmp.Or(p.env.get("PATH"), defaultPath)+":"+container.BinFolder)
	p.env.set("HOME", cmp.Or(p.env.get("HOME"), who.Home))
	p.env.set("USER", who.Name)
	p.env.set("LOGNAME", who.Name)
	c := &container.Plan{
		Runtime: container.Runtime{Runc: wanted.Runc, Nsenter: wanted.Nsenter}, Program: filepath.Join(bin, binName), Words: os.Args[1 : len(os.Args)-1],
		Root: image.Root(set), Scratch: image.Scratch(set), CDIDirs: wanted.CdiDirs,
		User: who.Name, Home: p.env.get("HOME"), UID: int(who.UID), GID: int(who.GID), Dir: p.dir,
	}
	if program.Slurm {
		c.Aliases = slurm.Commands
	}
	for _, device := range spec.CdiDevices {
		c.Devices = append(c.Devices, device.Names)
	}
	if artifacts := p.env.get(artifactsVariable); len(program.Artifacts.Items) > 0 {
		// A set has only links, to the items.
		for _, dir := range []string{artifacts, filepath.Join(artifacts, "../../items")} {
			c.Mounts = append(c.Mounts, container.Mount{Source: dir, Target: dir, ReadOnly: true})
		}
	}
	if p.container = c; spec.Host == "" && !spec.Idle {
		if err := p.followImage(fetched, !wanted.Image.NoEntrypoint); err != nil {
			return err
		}
	}
	p.env.set("PWD", c.Dir)
	return nil
}

// followImage makes the command that `docker run` would. The image's own also starts in the image's folder, where its relative paths lead.
func (p *plan) followImage(fetched *keeperv1.FetchedImage, withEntrypoint bool) error {
	workdir := filepath.Join("/", fetched.Workdir)
	if len(p.args) == 0 {
		if p.args = slices.Clone(fetched.Cmd); fetched.Workdir != "" {
			p.container.Dir = workdir
		}
	}
	if withEntrypoint && len(fetched.Entrypoint) > 0 && fetched.Entrypoint[0] != "" {
		if p.args = slices.Concat(fetched.Entrypoint, p.args); strings.Contains(p.args[0], "/") {
			p.args[0] = within(workdir, p.args[0])
		}
	}
	if len(p.args) == 0 {
		return errors.New(`the job has no command, and the image has no CMD or ENTRYPOINT to stand in; put one after "--"`)
	}
	return nil
}

// mountFolders adds the working folder, and what the job asks for. It runs as the account.
func (p *plan) mountFolders(program *keeperv1.Program) error {
	dir := cmp.Or(program.Chdir, p.account.Home)
	if err := checkFolder(dir); err != nil {
		return fmt.Errorf("cannot enter the folder %q as %s: %w; choose another with --chdir", brief(dir), p.account.Name, err)
	} else if filepath.Clean(dir) == "/" {
		return errors.New("the working folder is /, which would hide the image; choose another with --chdir")
	}
	c := p.container
	c.Mounts = append(c.Mounts, container.Mount{Source: dir, Target: dir})
	for _, m := range program.Container.Image.Mounts {
		c.Mounts = append(c.Mounts, container.Mount{Source: m.Source, Target: filepath.Clean(m.Target), ReadOnly: m.ReadOnly})
	}
	// A folder must not cover what is mounted within it.
	slices.SortStableFunc(c.Mounts, func(a, b container.Mount) int { return strings.Count(a.Target, "/") - strings.Count(b.Target, "/") })
	return nil
}

// planContainer finishes makePlan for a task that has an image. Its program is found later, in the container.
func (t *task) planContainer(p *plan) error {
	owner := cmp.Or(t.host, t)
	if t.host != nil {
		p.container.Join = t.host.hosting.pid
	} else if !t.idles {
		if err := checkLauncher(t.program, p.args); err != nil {
			return err
		}
	}
	// The folder, since a token is replaced by a rename. It also has the authority and the gang's host files, and the
	// batch folders of the task and of guests to come, in which srun writes.
	if tokens := t.k.tokens.folderFor(p.account).path; isOwnFolder(tokens) {
		p.container.Mounts = append(p.container.Mounts, container.Mount{Source: tokens, Target: tokens, ReadOnly: !t.program.Slurm})
	}
	return p.account.Do(func() (err error) {
		if err = p.mountFolders(owner.program); err == nil && !t.idles {
			p.copies, err = openCopies(p.dir, t.spec, t.program.Truncate)
		}
		return err
	})
}

// checkLauncher refuses an mpirun on every rank. It goes by the program's name, as the file is in the image.
func checkLauncher(program *keeperv1.Program, args []string) error {
	if program.Gang == nil {
		return nil
	}
	node := gang.New(gangConfig(program))
	defer node.Close()
	return node.CheckProgram(filepath.Join(os.DevNull, filepath.Base(args[0])), args)
}

// rehearseContainer is the rest of rehearse. Once the image is there, it makes a container and looks for the program in it.
func (k *keeper) rehearseContainer(p *plan, program *keeperv1.Program, spec *keeperv1.Task) error {
	err := p.account.Do(func() error {
		if p.container != nil {
			return p.mountFolders(program)
		} else if err := p.enter(); err != nil || spec.Idle {
			return err
		}
		return p.checkOutput(spec)
	})
	if err != nil || p.container == nil {
		return err
	}
	// srun is on the PATH only from the start.
	if spec.Idle || program.Slurm && slices.Contains(slurm.Commands, p.args[0]) {
		p.args = []string{filepath.Join(container.BinFolder, binName)}
	} else if err := checkLauncher(program, p.args); err != nil {
		return err
	}
	command := &process.Command{Args: p.args, Victim: process.Unclaimed}
	command.Attr.Env = p.env.entries
	group, err := k.acquireGroup(program, spec)
	if err != nil {
		return err
	} else if group != nil {
		defer k.releaseGroup(group)
		command.Enter = group.Enter
	}
	ctx, cancel := context.WithTimeout(k.caches.life, cmp.Or(program.LaunchTimeout.AsDuration(), expiryInterval))
	defer cancel()
	p.container.Rehearsal = true
	if _, err = k.startContained(command, p.account, *p.container, group, ctx.Done()); errors.Is(err, errStopped) {
		return transientError{errors.New("the container did not start within the launch timeout")}
	}
	return err
}
