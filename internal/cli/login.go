package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
)

func (a *app) loginCommand() *cobra.Command {
	var routers []string
	cmd := &cobra.Command{
		Use:     "login FILE",
		Short:   "Make a client's configuration your default",
		Example: "  heddle login ada.yaml\n  heddle login ada.yaml --router front1:7422,front2:7422",
		Args:    exactly("the configuration's file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.interrupts.unlessRepeated(func() error { return a.login(cmd.Context(), args[0], routers) })
		},
	}
	cmd.Flags().StringSliceVar(&routers, "router", nil, "reach the cluster and its peers through the routers at these `ADDRESSES`, each HOST:PORT")
	return cmd
}

func (a *app) login(ctx context.Context, file string, routers []string) error {
	if file == "" {
		return errors.New("the file's name is empty")
	}
	if _, err := os.Stat(file); err != nil {
		return fmt.Errorf("reading the configuration: %w", err)
	}
	cfg, err := client.LoadConfig(file)
	if err != nil {
		return err
	}
	for _, address := range routers {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return fmt.Errorf("--router %q is not HOST:PORT, such as front1:7422", address)
		}
	}
	if len(routers) > 0 {
		cfg.Managers = routers
	}
	if err := a.tryConfig(ctx, cfg); err != nil {
		return err
	}
	path, err := client.DefaultConfigPath()
	if err != nil {
		return err
	}
	// A token is shown only once, so the default may be its only copy.
	if old, err := client.LoadConfig(path); err == nil && old.Token != cfg.Token {
		if err := old.Save(path + ".old"); err != nil {
			return err
		}
		a.note("the earlier configuration, of user %s, is kept as %s.old", old.User, path)
	}
	if err := cfg.Save(path); err != nil {
		return err
	}
	if other := os.Getenv("HEDDLE_CONFIG"); other != "" && other != path {
		a.note("HEDDLE_CONFIG is set, so commands use %s until you unset it", other)
	}
	return a.println(format.Printable(fmt.Sprintf("logged in to cluster %s as %s; the configuration is %s", cfg.Cluster, cfg.User, path)))
}

// tryConfig refuses what the manager refuses. A manager that is out of reach says nothing against the file.
func (a *app) tryConfig(ctx context.Context, cfg client.Config) error {
	c, err := client.New(cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err = c.Cluster(ctx); connect.CodeOf(err) == connect.CodeUnavailable {
		a.note("the configuration is untried: %v", err)
		return nil
	}
	return err
}
