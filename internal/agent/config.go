package agent

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heddle-scheduler/heddle/internal/account"
	"github.com/heddle-scheduler/heddle/internal/health"
	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/lend"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/proxy"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/suggest"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
	"github.com/heddle-scheduler/heddle/internal/version"
)

// Defaults for Config.
const (
	DefaultLogLimit     = 64 << 20
	DefaultLogRetention = 7 * 24 * time.Hour
	DefaultMaxProcesses = 16_384

	DefaultArtifactLimit     = 20 << 30
	DefaultArtifactRetention = 7 * 24 * time.Hour
)

// sharedArtifacts is for a root agent's other accounts, which cannot enter the state folder.
const sharedArtifacts = "/var/cache/heddle-artifacts"

// Config is an agent's settings.
type Config struct {
	// Dir is the state folder, which Open locks.
	Dir string
	// Name is by default the one under which the node joined, or else the host's.
	Name string
	// JoinToken is needed once. Later it only updates the managers' addresses, or undoes a removal if it is new.
	JoinToken string
	// Advertise is the host by which other nodes reach this one. By default, the address that faces the manager.
	Advertise string
	// Capacity overrides what is detected, by resource name, in the units of package resource.
	Capacity map[string]int64
	// Labels add to those that describe the GPUs, and override them.
	Labels map[string]string
	// Isolation is "auto" (the default), "cgroup" or "none".
	Isolation string
	// ShareAccount makes an agent that is not root take everyone's jobs, and run them as itself.
	ShareAccount bool
	// Ephemeral ends all tasks with the agent, however that ends.
	Ephemeral bool
	// LogLimit is how many of the newest bytes are kept of each attempt's output.
	LogLimit int64
	// LogRetention counts from an attempt's end.
	LogRetention time.Duration
	// MaxProcesses bounds each task's processes and threads, where cgroups are used.
	MaxProcesses int64
	// ArtifactDir holds a cache for each account. By default the agent's own is in Dir, and others are in /var/cache.
	ArtifactDir string
	// ArtifactLimit is in bytes, for each account. It and ArtifactRetention bear only on what no task uses.
	ArtifactLimit     int64
	ArtifactRetention time.Duration
	// CDIDirs replace the usual folders of the specifications by which containers get their GPUs.
	CDIDirs []string
	// Proxy is "on" (the default), "off", or a lone proxy's NAME@HOST:PORT.
	Proxy string
	// ProxySettings are for the proxy that the agent hosts.
	ProxySettings proxy.Settings
	// Placement is where proxies place work: "off", or HOST:PORT, of which either may be left to be chosen.
	Placement string
	// Lend chooses the estimator of what can be lent to revocable tasks.
	Lend lend.Settings
	// Health chooses the checks that drain the node. An ephemeral agent has no built-in ones.
	Health health.Settings
	// KeeperCommand runs keeper.Main on the folder that is appended to it.
	KeeperCommand []string
	// KeeperUnit, if set, is the systemd template that does so instead.
	KeeperUnit string
	Log        *slog.Logger
	// Tracer and Metrics may be nil. A hosted proxy gets them too.
	Tracer  *telemetry.Tracer
	Metrics prometheus.Registerer

	preparationLinger time.Duration
}

func (c Config) withDefaults() (Config, error) {
	if c.LogLimit < 0 || c.LogRetention < 0 || c.MaxProcesses < 0 {
		return c, fmt.Errorf("the log limit (%d), log retention (%v) and process limit (%d) cannot be negative", c.LogLimit, c.LogRetention, c.MaxProcesses)
	}
	if c.ArtifactLimit < 0 || c.ArtifactRetention < 0 {
		return c, fmt.Errorf("the limit (%d) and retention (%v) of artifacts cannot be negative", c.ArtifactLimit, c.ArtifactRetention)
	}
	c.ArtifactLimit = cmp.Or(c.ArtifactLimit, DefaultArtifactLimit)
	c.ArtifactRetention = cmp.Or(c.ArtifactRetention, DefaultArtifactRetention)
	c.preparationLinger = cmp.Or(c.preparationLinger, preparationLinger)
	c.LogLimit = cmp.Or(c.LogLimit, DefaultLogLimit)
	c.LogRetention = cmp.Or(c.LogRetention, DefaultLogRetention)
	c.MaxProcesses = cmp.Or(c.MaxProcesses, DefaultMaxProcesses)
	c.Isolation = cmp.Or(c.Isolation, "auto")
	c.Proxy = cmp.Or(c.Proxy, "on")
	c.Log = cmp.Or(c.Log, slog.Default())
	var err error
	if c.Dir, err = filepath.Abs(c.Dir); err == nil && c.ArtifactDir != "" {
		c.ArtifactDir, err = filepath.Abs(c.ArtifactDir)
	}
	return c, err
}

func (c Config) caches() *keeperv1.Caches {
	return &keeperv1.Caches{
		Own: cmp.Or(c.ArtifactDir, filepath.Join(c.Dir, "artifacts")), Others: cmp.Or(c.ArtifactDir, sharedArtifacts),
		Retention: durationpb.New(c.ArtifactRetention), Limit: c.ArtifactLimit,
	}
}

func (c Config) keepersDir() string { return filepath.Join(c.Dir, "keepers") }

func (c Config) logsDir() string { return filepath.Join(c.Dir, "logs") }

// cgroups returns where tasks are confined, which is nowhere if that is not wanted or not possible.
func (c Config) cgroups() (isolation.Layout, error) {
	switch c.Isolation {
	case "none":
		return nil, nil
	case "auto", "cgroup":
	default:
		return nil, suggest.Unknown("isolation", c.Isolation, []string{"auto", "cgroup", "none"})
	}
	layout, err := isolation.Detect()
	switch {
	case err != nil && c.Isolation == "cgroup":
		return nil, fmt.Errorf("cannot isolate tasks: %w; or do without, by --isolation none", err)
	case err != nil:
		c.Log.Warn("running without cgroups, so limits on CPU, memory and processes are not enforced", "reason", err)
	case !layout.WeighsCPU():
		c.Log.Warn("the agent's cgroup lacks the cpu controller, so CPU weights are not enforced")
	}
	return layout, nil
}

// nodeInfo describes the node, apart from an address that is left to be detected.
func (c Config) nodeInfo(layout isolation.Layout, gpus gpus) *agentv1.NodeInfo {
	capacity := &agentv1.Resources{Gpu: int64(gpus.Count()) * resource.Unit, Named: map[string]int64{}}
	capacity.Cpu, capacity.Mem = isolation.Capacity()
	for name, amount := range c.Capacity {
		switch name {
		case resource.CPU:
			capacity.Cpu = amount
		case resource.Mem:
			capacity.Mem = amount
		case resource.GPU:
			capacity.Gpu = amount
		default:
			capacity.Named[name] = amount
		}
	}
	info := &agentv1.NodeInfo{
		Version: version.String(), Address: c.Advertise, Capacity: capacity,
		Labels: gpus.Labels(), Isolation: layout.Kind(), GpuLinks: gpus.Links(),
	}
	maps.Copy(info.Labels, c.Labels)
	if os.Geteuid() != 0 && !c.ShareAccount {
		info.Account = account.OwnName()
	}
	return info
}
