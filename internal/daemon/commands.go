//go:build linux

package daemon

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/internal/agent"
	"github.com/heddle-scheduler/heddle/internal/keeper"
	"github.com/heddle-scheduler/heddle/internal/member"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
)

const maxLocalAgents = 256

// Commands returns the daemons' commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{upCommand(), managerCommand(), agentCommand(), proxyCommand(), routerCommand(), restoreCommand(), keeperCommand()}
}

// forPeople returns where a daemon's greeting goes: beside its log, unless that is for a program to read.
func forPeople(cmd *cobra.Command, monitoring *telemetry.Flags) io.Writer {
	if monitoring.JSON() {
		return cmd.OutOrStdout()
	}
	return cmd.ErrOrStderr()
}

func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q; `heddle %s` takes only flags", args[0], cmd.Name())
	}
	return nil
}

func upCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run a manager and agents on this machine",
		Example: `  heddle up
  heddle up --listen 0.0.0.0:7420     # so that other machines can join
  heddle up --dir /tmp/trial --agents 3 --cpu 4`,
		Args: noArguments,
	}
	server, node := addManagerFlags(cmd.Flags()), addNodeFlags(cmd.Flags())
	agents := cmd.Flags().Int("agents", 1, "how many agents to run here; each offers the whole machine unless --cpu and --mem say less")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *agents < 0 || *agents > maxLocalAgents {
			return fmt.Errorf("--agents is %d; it must be from 0 to %d", *agents, maxLocalAgents)
		}
		if err := node.check(); err != nil {
			return err
		}
		return serve(cmd, server, node.Config, *agents)
	}
	return cmd
}

func managerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "manager",
		Short: "Run the cluster's manager",
		Example: `  heddle manager --dir /var/lib/heddle/manager --listen 0.0.0.0:7420
  heddle manager --listen 0.0.0.0:7420 --etcd https://e1:2379,https://e2:2379,https://e3:2379 \
    --etcd-ca ca.pem --etcd-cert heddle.pem --etcd-key heddle-key.pem     # on each of several machines`,
		Args: noArguments,
	}
	server := addManagerFlags(cmd.Flags())
	addEtcdFlags(cmd.Flags(), &server.Etcd)
	timeFlag(cmd.Flags(), &server.Lease, "lease", "with --etcd, the `TIME` for which the others wait for a leader that is silent, in whole seconds (default 3s)")
	cmd.Flags().BoolVar(&server.ResetAdmin, "reset-admin", false, "give the first admin a new token, in the folder's admin.yaml, when this manager first leads")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return serve(cmd, server, agent.Config{}, 0) }
	return cmd
}

func serve(cmd *cobra.Command, server *managerFlags, node agent.Config, agents int) error {
	config, err := server.config()
	if err != nil {
		return err
	}
	d, err := server.monitoring.Start("heddle-manager")
	if err != nil {
		return err
	}
	defer d.Close()
	config.Log, config.Tracer, config.Metrics = d.Log, d.Tracer, d.Metrics
	c, err := startCluster(cmd.Context(), config, node, agents)
	if err != nil {
		return err
	}
	defer c.close()
	d.Check("/leader", c.manager.Leads)
	if len(config.Etcd.Endpoints) > 0 && (!c.manager.Leads() || c.manager.Admin().Token == "") {
		greetPeer(forPeople(cmd, server.monitoring), c.manager, config)
	} else {
		greet(forPeople(cmd, server.monitoring), c.manager, agents, server.Dir == "", len(config.Etcd.Endpoints) > 0)
	}
	tellSystemd()
	return c.manager.Wait(cmd.Context())
}

// tellSystemd ends the start of a service of Type=notify. Where that fails, systemd's own timeout says so.
func tellSystemd() { _, _ = systemd.SdNotify(true, systemd.SdNotifyReady) }

func agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run tasks on this machine for a cluster",
		Example: `  heddle agent --join-file join-token     # the first time
  heddle agent --label rack=r1 --resource licence=2`,
		Args: noArguments,
	}
	flags := cmd.Flags()
	node := addNodeFlags(flags)
	flags.StringVar(&node.Dir, "dir", "", "the `FOLDER` for this node's state and logs (default ~/.local/state/heddle/agent)")
	flags.StringVar(&node.Advertise, "advertise", "", "the `HOST` by which other nodes reach this one (default: detected)")
	joinFile := flags.String("join-file", "", "the `FILE` with a join token, needed until this node has joined")
	flags.StringVar(&node.KeeperUnit, "keeper-unit", "", "start each keeper as an instance of the systemd template `NAME`@.service, as the package does")
	monitoring := telemetry.AddFlags(flags)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := node.check(); err != nil {
			return err
		}
		if node.Dir, err = stateDir(node.Dir, "agent"); err != nil {
			return err
		}
		d, err := monitoring.Start("heddle-agent")
		if err != nil {
			return err
		}
		defer d.Close()
		node.Log, node.Tracer, node.Metrics = d.Log, d.Tracer, d.Metrics
		a, err := withJoinFile(node.Dir, *joinFile, func(token string) (*agent.Agent, error) {
			node.JoinToken = token
			return openAgent(node.Config)
		})
		if err != nil {
			return err
		}
		tellSystemd()
		return errors.Join(a.Run(cmd.Context()), a.Close())
	}
	return cmd
}

// withJoinFile opens a daemon with the token in a file. One that has joined can keep its command line after the file is deleted.
func withJoinFile[T any](dir, path string, open func(token string) (*T, error)) (*T, error) {
	if path == "" {
		return open("")
	}
	token, unread := os.ReadFile(path)
	if unread == nil {
		return open(string(token))
	}
	if kept, _ := os.ReadDir(dir); errors.Is(unread, fs.ErrNotExist) && len(kept) > 0 {
		if daemon, err := open(""); !errors.Is(err, member.ErrNotJoined) {
			return daemon, err
		}
	}
	return nil, fmt.Errorf("--join-file: %w; copy the file join-token from the manager's folder", unread)
}

func keeperCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "keeper FOLDER",
		Short:  "Hold an agent's tasks; the agent starts it",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE:   func(_ *cobra.Command, args []string) error { return keeper.Main(args[0]) },
	}
}
