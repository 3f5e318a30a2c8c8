package doctor

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/internal/container"
	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/keeper"
)

const cgroupsCheck, containersCheck check = "cgroups", "containers"

func examineMachine() []Finding {
	findings := append([]Finding{checkCgroups(isolation.Inspect())}, checkGPUs(pciDevices)...)
	return append(findings, checkContainers(), checkTimeServer(), checkTaskPorts())
}

func checkCgroups(layout isolation.Layout, err error) Finding {
	switch {
	case errors.Is(err, isolation.ErrNotDelegated):
		return cgroupsCheck.finds(Note, "this machine has cgroups v2, but an agent that is started from this shell could not use them").
			so("the package's service can; or start it as `systemd-run [--user] --scope -p Delegate=yes heddle ...` does")
	case err != nil:
		finding := cgroupsCheck.fails(Warning, err)
		finding.Message = "tasks would have no limits: " + finding.Message
		return finding
	case !layout.WeighsCPU():
		return cgroupsCheck.finds(Warning, "memory and processes can be limited, but there is no cpu controller to share the cores").
			so("run the agent as root, or add cpu to Delegate= of the user's systemd service")
	}
	return cgroupsCheck.finds(OK, "an agent can limit CPU, memory and processes (%s)", layout.Kind())
}

func checkContainers() Finding {
	runtime, err := container.FindRuntime()
	if err != nil {
		finding := containersCheck.fails(Note, err)
		finding.Message = "jobs with --image would not run here: " + finding.Message
		return finding
	}
	return containersCheck.finds(OK, "images run with %s", runtime.Runc)
}

func checkTimeServer() Finding {
	// With no modes set, this only reads.
	if state, err := unix.Adjtimex(&unix.Timex{}); err == nil && state != unix.TIME_ERROR {
		return clockCheck.finds(OK, "it follows a time server")
	}
	return clockCheck.finds(Note, "the kernel does not know it to follow a time server").so(setClock)
}

func checkTaskPorts() Finding {
	if !keeper.HasOwnPorts() {
		return portsCheck.finds(Warning, "outgoing connections can take the ports that tasks are given, before the tasks bind them").
			so("keep net.ipv4.ip_local_port_range to Linux's default, 32768 60999")
	}
	return portsCheck.finds(OK, "tasks get theirs from outside the range of outgoing connections")
}
