package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/ui"
)

func (a *app) uiCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Show the cluster in your browser",
		Long: `Serve a web view of the cluster on this machine, with your own rights, until Ctrl-C.
It prints a link that works once, and another each time that one is used.`,
		Example: `  heddle ui
  ssh -t -L 8420:127.0.0.1:8420 login1 heddle ui --listen 127.0.0.1:8420     # from another machine`,
		Args: exactly(),
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:0", "the loopback `ADDRESS` to serve on; port 0 is any that is free")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// A page asks again by itself, and should say at once that the manager is away.
		c, err := a.connect(client.Patience(0))
		if err != nil {
			return err
		}
		defer c.Close()
		return a.interrupts.unlessRepeated(func() error { return a.serveUI(cmd.Context(), c, *listen) })
	}
	return cmd
}

func (a *app) serveUI(ctx context.Context, c *client.Client, listen string) error {
	server, err := ui.Listen(c, listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer server.Close()
	if _, err := c.Cluster(ctx); err != nil {
		a.report(err)
	}
	a.note("open this link, which works once; Ctrl-C ends the view")
	for link, err := range server.Serve(ctx) {
		if err == nil {
			err = a.println(link)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
