package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
	"golang.org/x/sys/unix"
)

// inUnit is keeperVariable's value for a keeper that systemd starts. It is then not in its agent's
// cgroup, which systemd empties when the agent stops, and has its own unit's limits.
const inUnit = "unit"

// startUnit returns once the keeper has greeted. The unit is of Type=notify, so its start ends when the keeper listens.
func startUnit(h *Handle) error {
	name := strings.TrimSuffix(h.config.Unit, "@.service") + "@" + unit.UnitNamePathEscape(string(h.dir)) + ".service"
	err := systemctl("start", name)
	if err == nil {
		err = h.meet()
	}
	if err != nil {
		// It may have started after all, and would wait for an agent for ever.
		_ = systemctl("stop", name)
	}
	return err
}

// meet connects to a keeper that has written its own cgroups into its configuration.
func (h *Handle) meet() error {
	config, err := h.dir.readConfig()
	if err == nil {
		h.config = config
		_, err = h.Connect()
	}
	return err
}

func systemctl(verb, name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, "systemctl", "--no-ask-password", verb, "--", name).CombinedOutput()
	if err != nil {
		return fmt.Errorf("systemctl %s %s: %w: %s", verb, name, err, strings.Join(strings.Fields(string(output)), " "))
	}
	return nil
}

// settleInUnit does for a keeper what the agent does for its own child, and returns the socket.
func settleInUnit(dir folder) (*os.File, error) {
	stderr, err := dir.openStderr()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Dup2(int(stderr.Fd()), unix.Stderr), stderr.Close()); err != nil {
		return nil, err
	}
	config, err := dir.readConfig()
	if err != nil {
		return nil, err
	}
	// A folder serves one keeper. A second, as after `systemctl restart`, would know nothing of the first one's tasks.
	if _, err := os.Stat(dir.path(socketFile)); err == nil {
		return nil, errors.New("a keeper cannot be restarted; its agent starts a new one")
	}
	layout, err := layoutOf(config).Here()
	if err != nil {
		return nil, fmt.Errorf("using the cgroups of the unit %s, which needs Delegate=yes: %w", config.Unit, err)
	}
	config.Cgroups = hierarchiesOf(layout)
	if err := dir.writeConfig(config); err != nil {
		return nil, err
	}
	return listen(dir)
}
