package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
)

const aRouterName = "a router's name"

func (a *app) routersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "routers",
		Short:   "List the routers that may act for this cluster's users, or change one",
		Example: "  heddle routers",
		Args:    exactly(),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			routers, err := c.Routers(ctx)
			if err != nil {
				return err
			}
			return listing[*heddlev1.Router]{
				header: []string{"NAME", "ADDRESS", "VERSION", "SEEN"},
				row: func(r *heddlev1.Router) []string {
					return []string{r.Name, r.Address, r.Version, format.Time(r.SeenAt)}
				},
				empty: `there are no routers; "heddle routers add NAME" makes one`,
			}.print(a, itemsOf(routers))
		}),
	}
	cmd.AddCommand(a.addRouterCommand(), a.renewRouterCommand(), a.removeRouterCommand())
	return a.withJSON(cmd)
}

func (a *app) printRouterCredentials(credentials *heddlev1.Credentials) error {
	return a.printConfig(credentials, "routers", `start the router with "heddle router --config FILE"`)
}

func (a *app) addRouterCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "add NAME",
		Short:   "Add a router and print its configuration",
		Example: "  heddle routers add front > router.yaml",
		Args:    exactly(aRouterName),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			response, err := c.AddRouter(ctx, &heddlev1.AddRouterRequest{Name: args[0]})
			if err != nil {
				return err
			}
			return a.printRouterCredentials(response.Credentials)
		}),
	})
}

func (a *app) renewRouterCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "renew NAME",
		Short:   "Replace a router's token and print its new configuration",
		Example: "  heddle routers renew front > router.yaml",
		Args:    exactly(aRouterName),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			response, err := c.RenewRouter(ctx, args[0])
			if err != nil {
				return err
			}
			return a.printRouterCredentials(response.Credentials)
		}),
	})
}

func (a *app) removeRouterCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "remove NAME",
		Short:   "Revoke a router; the jobs that it has submitted go on",
		Example: "  heddle routers remove front",
		Args:    exactly(aRouterName),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.RemoveRouter(ctx, args[0]); err != nil {
				return err
			}
			return a.printResult(&heddlev1.RemoveRouterResponse{}, fmt.Sprintf("router %s is removed", args[0]))
		}),
	})
}
