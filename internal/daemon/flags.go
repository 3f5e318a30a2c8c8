//go:build linux

package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/heddle-scheduler/heddle/internal/agent"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	"github.com/heddle-scheduler/heddle/internal/lend"
	"github.com/heddle-scheduler/heddle/internal/manager"
	"github.com/heddle-scheduler/heddle/internal/manager/core"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/store"
	"github.com/heddle-scheduler/heddle/internal/suggest"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
)

const maxGrantLimit = 100_000

// stateDir returns the folder that was given, or the account's own for that daemon.
func stateDir(given, daemon string) (string, error) {
	if given != "" {
		return filepath.Abs(given)
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "heddle", daemon), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; give a folder with --dir", err)
	}
	return filepath.Join(home, ".local", "state", "heddle", daemon), nil
}

func timeFlag(flags *pflag.FlagSet, field *time.Duration, name, usage string) {
	flags.Func(name, usage, func(text string) (err error) {
		if *field, err = resource.ParseDuration(text); err == nil && *field < time.Second {
			return fmt.Errorf("%q is less than the least, 1s", text)
		}
		return err
	})
}

type managerFlags struct {
	manager.Config
	queues     string
	monitoring *telemetry.Flags
}

func defaultManager() manager.Config {
	return manager.Config{Core: core.Config{NodeTimeout: manager.DefaultNodeTimeout, Retention: manager.DefaultRetention}}
}

func addManagerFlags(flags *pflag.FlagSet) *managerFlags {
	f := &managerFlags{Config: defaultManager()}
	flags.SortFlags = false
	flags.StringVar(&f.Dir, "dir", "", "the `FOLDER` for the cluster's state (default ~/.local/state/heddle/manager)")
	flags.StringVar(&f.Listen, "listen", manager.DefaultListen, "the `ADDRESS` to serve on; 0.0.0.0:7420 lets other machines in")
	flags.StringVar(&f.Advertise, "advertise", "", "the `HOST` by which agents and clients reach the manager (default: detected)")
	flags.Func("cluster", "the cluster's `NAME`, which it gets at its first start and keeps (default: a random one)", func(text string) error {
		f.Cluster = text
		return core.CheckName("cluster's name", text)
	})
	flags.StringVar(&f.queues, "queues", "", "a queue `FILE`, applied at each start (default: the one applied last)")
	timeFlag(flags, &f.Core.NodeTimeout, "node-timeout", "the `TIME` that a node may be silent before its tasks count as lost (default 60s)")
	timeFlag(flags, &f.Core.Retention, "retention", "the `TIME` for which an ended job is kept (default 7d)")
	flags.Func("store-quota", "the `SIZE` to which the embedded etcd's file may grow, or this cluster's part of an external one; jobs' records may take half (default 8Gi, or that etcd's quota)", func(text string) (err error) {
		if f.Core.StoreBytes, err = resource.Parse(resource.Mem, text); err == nil && (f.Core.StoreBytes < store.LeastQuota || f.Core.StoreBytes > store.MostQuota) {
			return fmt.Errorf("%q is not from %s to %s", text, resource.Format(resource.Mem, store.LeastQuota), resource.Format(resource.Mem, store.MostQuota))
		}
		return err
	})
	timeFlag(flags, &f.CertificateLife, "certificate-life", "the `TIME` for which a node's, proxy's or manager's certificate is good; each renews itself (default 90d)")
	flags.Func("memory-target", "the `SIZE` up to which the manager spends memory on speed; it takes more if its state needs it (default 700Mi)", func(text string) (err error) {
		f.MemoryTarget, err = resource.Parse(resource.Mem, text)
		return err
	})
	timeFlag(flags, &f.Core.TokenLife, "task-token-life", "the `TIME` for which the manager's token for a task is good (default 1h)")
	timeFlag(flags, &f.Core.GrantLife, "grant-life", "the `TIME` for which a proxy may place a job's revocable tasks without asking the manager again (default 1h)")
	flags.Func("grant-limit", "the `NUMBER` of allocations that a proxy may place for one job on each node (default 64)", func(text string) (err error) {
		if f.Core.GrantLimit, err = strconv.Atoi(text); err != nil || f.Core.GrantLimit < 1 || f.Core.GrantLimit > maxGrantLimit {
			return fmt.Errorf("%q is not a whole number from 1 to %d", text, maxGrantLimit)
		}
		return nil
	})
	f.monitoring = telemetry.AddFlags(flags)
	return f
}

func (f *managerFlags) config() (config manager.Config, err error) {
	config = f.Config
	switch external := len(f.Etcd.Endpoints) > 0; {
	case f.Lease != 0 && !external:
		return config, errors.New("--lease needs --etcd; a manager with an embedded store has no rival")
	case f.Lease%time.Second != 0 || f.Lease > time.Hour:
		return config, fmt.Errorf("--lease is %v; give whole seconds, up to 1h", f.Lease)
	}
	if f.queues != "" {
		content, err := os.ReadFile(f.queues)
		if err != nil {
			return config, fmt.Errorf("--queues: %w", err)
		}
		if config.Queues, err = queuefile.Parse(f.queues, content); err != nil {
			return config, err
		}
	}
	config.Dir, err = stateDir(f.Dir, "manager")
	return config, err
}

type nodeFlags struct{ agent.Config }

func addNodeFlags(flags *pflag.FlagSet) *nodeFlags {
	f := &nodeFlags{agent.Config{Capacity: map[string]int64{}, Labels: map[string]string{}}}
	flags.SortFlags = false
	flags.StringVar(&f.Name, "name", "", "the node's `NAME` (default: the host's)")
	amount := func(name, usage string) {
		flags.Func(name, usage, func(text string) error { return f.setAmount(name, text) })
	}
	amount(resource.CPU, "the `CORES` to offer (default: detected)")
	amount(resource.Mem, "the memory to offer, a `SIZE` such as 32Gi (default: detected)")
	amount(resource.GPU, "the number of `DEVICES` to offer (default: detected)")
	pairFlag(flags, "resource", "NAME=N", "a named resource to offer", f.setAmount)
	pairFlag(flags, "label", "KEY=VALUE", "a label that jobs can require", func(key, value string) error {
		f.Labels[key] = value
		return jobspec.CheckLabels(f.Labels)
	})
	flags.StringVar(&f.Isolation, "isolation", "auto", "the `MODE`: cgroup, none, or auto for cgroups where they can be written")
	flags.BoolVar(&f.ShareAccount, "share-account", false, "without root, run every user's tasks, as this account")
	flags.Int64Var(&f.MaxProcesses, "max-processes", agent.DefaultMaxProcesses, "the most processes and threads that one task may have")
	sizeFlag(flags, &f.LogLimit, "log-limit", "the `SIZE` of the newest output kept of each attempt (default 64Mi)")
	timeFlag(flags, &f.LogRetention, "log-retention", "the `TIME` for which an ended attempt's log is kept (default 7d)")
	flags.StringVar(&f.ArtifactDir, "artifact-dir", "", "the `FOLDER` for each account's cache of artifacts (default: the state folder, and for other accounts /var/cache/heddle-artifacts)")
	sizeFlag(flags, &f.ArtifactLimit, "artifact-limit", "the `SIZE` of one account's cache, past which artifacts that are not in use are removed (default 20Gi)")
	timeFlag(flags, &f.ArtifactRetention, "artifact-retention", "the `TIME` for which an artifact is kept after its last use (default 7d)")
	flags.Func("cdi-dir", "a `FOLDER` of CDI specifications, by which containers get their GPUs (repeatable; default /etc/cdi and /var/run/cdi)", func(text string) error {
		dir, err := filepath.Abs(text)
		f.CDIDirs = append(f.CDIDirs, dir)
		return err
	})
	flags.StringVar(&f.Proxy, "proxy", "on", "the `MODE` in which tasks reach the cluster: on, off, or a lone proxy's NAME@HOST:PORT")
	flags.StringVar(&f.Placement, "placement", "", "the `ADDRESS` on which proxies place revocable tasks here, or off (default: a free port, on loopback if the manager is there)")
	addHealthFlags(flags, &f.Health)
	addProxyFlags(flags, &f.ProxySettings)
	f.Lend.AddFlags(flags)
	return f
}

// sizeFlag refuses 0, which a configuration would take for its default.
func sizeFlag(flags *pflag.FlagSet, size *int64, name, usage string) {
	flags.Func(name, usage, func(text string) (err error) {
		if *size, err = resource.Parse(resource.Mem, text); err == nil && *size == 0 {
			return errors.New("it must be more than 0")
		}
		return err
	})
}

func pairFlag(flags *pflag.FlagSet, name, form, usage string, set func(key, value string) error) {
	flags.Func(name, usage+", as `"+form+"` (repeatable)", func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		if !ok {
			return fmt.Errorf("%q is not of the form %s", text, form)
		}
		return set(key, value)
	})
}

func (f *nodeFlags) setAmount(name, text string) (err error) {
	f.Capacity[name], err = resource.Parse(name, text)
	var capacity resource.Vector
	for name, amount := range f.Capacity {
		capacity = capacity.With(name, amount)
	}
	return cmp.Or(resource.CheckName(name), err, core.CheckCapacity(capacity))
}

func (f *nodeFlags) check() error {
	if modes := []string{"auto", "cgroup", "none"}; !slices.Contains(modes, f.Isolation) {
		return fmt.Errorf("--isolation: %w", suggest.Unknown("mode", f.Isolation, modes))
	}
	if f.MaxProcesses < 1 {
		return fmt.Errorf("--max-processes is %d; it must be 1 or more", f.MaxProcesses)
	}
	if err := cmp.Or(agent.CheckProxy(f.Proxy), agent.CheckPlacement(f.Placement), f.ProxySettings.Check(), f.Health.Check()); err != nil {
		return err
	}
	if _, err := lend.New(f.Lend); err != nil {
		return err
	}
	if f.Name != "" {
		return core.CheckName("node name", f.Name)
	}
	return nil
}
