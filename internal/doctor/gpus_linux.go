package doctor

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/gpu"
)

const (
	gpusCheck check = "GPUs"

	pciDevices = "/sys/bus/pci/devices"
	// NVIDIA's PCI vendor, and the base class of display controllers.
	nvidia, display = "0x10de", "0x03"
)

// checkGPUs holds what an agent would find against what is on the bus.
func checkGPUs(bus string) []Finding {
	var warnings warningLog
	set := gpu.Discover(gpu.Detect, slog.New(&warnings))
	findings := warnings.findings
	switch installed := countInstalled(bus); {
	case len(findings) > 0:
	case !set.HasHardware() && installed > 0:
		findings = append(findings, gpusCheck.finds(Problem, "the machine has %s of NVIDIA's, but nvidia-smi is not on the PATH", format.Count(installed, "GPU")).
			so("install NVIDIA's driver and its tools, and restart the agent"))
	case !set.HasHardware():
		findings = append(findings, gpusCheck.finds(OK, "the machine has none of NVIDIA's"))
	default:
		findings = append(findings, gpusCheck.finds(OK, "an agent would offer %d, with the labels %s", set.Count(), format.Pairs(set.Labels())))
	}
	if !set.HasHardware() {
		return findings
	}
	if _, err := set.Minors(); err != nil {
		findings = append(findings, gpusCheck.finds(Warning, "other jobs' GPUs cannot be closed to a task: %v", err).so("only CUDA_VISIBLE_DEVICES will keep tasks apart"))
	} else if os.Geteuid() != 0 {
		findings = append(findings, gpusCheck.finds(Note, "only a root agent can close other jobs' GPUs to a task").so("the package's service runs as root"))
	}
	var locked unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &locked) == nil && locked.Cur != unix.RLIM_INFINITY {
		findings = append(findings, gpusCheck.finds(Note, "tasks of an agent from this shell could lock only %s of memory, and RDMA needs more", format.Amount("mem", float64(locked.Cur))).
			so("the package's service has no limit; or run `ulimit -l unlimited` before the agent"))
	}
	return findings
}

func countInstalled(bus string) (count int) {
	devices, _ := os.ReadDir(bus)
	for _, device := range devices {
		vendor, _ := os.ReadFile(filepath.Join(bus, device.Name(), "vendor"))
		class, _ := os.ReadFile(filepath.Join(bus, device.Name(), "class"))
		if strings.HasPrefix(string(vendor), nvidia) && strings.HasPrefix(string(class), display) {
			count++
		}
	}
	return count
}

// warningLog makes a finding of each line that an agent would log.
type warningLog struct{ findings []Finding }

func (l *warningLog) Enabled(context.Context, slog.Level) bool { return true }
func (l *warningLog) WithAttrs([]slog.Attr) slog.Handler       { return l }
func (l *warningLog) WithGroup(string) slog.Handler            { return l }

func (l *warningLog) Handle(_ context.Context, record slog.Record) error {
	finding := gpusCheck.fails(Warning, errors.New(record.Message))
	for attribute := range record.Attrs {
		finding.Message += " (" + attribute.Key + ": " + attribute.Value.String() + ")"
	}
	l.findings = append(l.findings, finding)
	return nil
}
