package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

const aShimName = "a shim's name"

func (a *app) shimsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "shims",
		Short:   "List the other systems that use the scheduler, or change one",
		Example: "  heddle shims",
		Args:    exactly(),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			return listing[*heddlev1.Shim]{
				header: []string{"NAME", "STATE", "PROGRAM", "NODES", "CPU", "MEM", "GPU", "ASKS", "REASON"},
				row:    shimRow,
				empty:  `there are no shims; "heddle shims add NAME" makes one`,
			}.print(a, c.Shims(ctx, nil))
		}),
	}
	cmd.AddCommand(a.addShimCommand(), a.renewShimCommand(), a.removeShimCommand())
	return a.withJSON(cmd)
}

func shimRow(s *heddlev1.Shim) []string {
	held := func(name string) string { return formatHeld(name, s.Allocated, s.Capacity) }
	return []string{
		s.Name, s.State, strings.TrimSpace(s.Program + " " + s.Version), format.Int(s.Nodes),
		held(resource.CPU), held(resource.Mem), held(resource.GPU), format.NonZero(s.Asks), s.Reason,
	}
}

func (a *app) addShimCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Add a shim and print its configuration",
		Example: `  heddle shims add east > east.yaml
  heddle shims add west --max-capacity cpu=4000,gpu=64 > west.yaml`,
		Args: exactly(aShimName),
	}
	most := cmd.Flags().StringToString("max-capacity", nil, "the most that its nodes may add up to, as `NAME=AMOUNT`")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		request := &heddlev1.AddShimRequest{Name: args[0], MaxCapacity: map[string]float64{}}
		for name, text := range *most {
			amount, err := resource.Parse(name, text)
			if err != nil {
				return fmt.Errorf("--max-capacity: %w", err)
			}
			request.MaxCapacity[name] = resource.ToFloat(name, amount)
		}
		response, err := c.AddShim(ctx, request)
		if err != nil {
			return err
		}
		return a.printShimCredentials(response.Credentials)
	})
	return a.withJSON(cmd)
}

func (a *app) printShimCredentials(credentials *heddlev1.Credentials) error {
	return a.printConfig(credentials, "shims", "give it to the shim with --config FILE")
}

func (a *app) renewShimCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "renew NAME",
		Short:   "Replace a shim's token and print its new configuration",
		Example: "  heddle shims renew east > east.yaml",
		Args:    exactly(aShimName),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			response, err := c.RenewShim(ctx, args[0])
			if err != nil {
				return err
			}
			return a.printShimCredentials(response.Credentials)
		}),
	})
}

func (a *app) removeShimCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "remove NAME",
		Short:   "Revoke a shim and take its use off the queues; what it runs goes on",
		Example: "  heddle shims remove east",
		Args:    exactly(aShimName),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.RemoveShim(ctx, args[0]); err != nil {
				return err
			}
			return a.printResult(&heddlev1.RemoveShimResponse{}, fmt.Sprintf("shim %s is removed", args[0]))
		}),
	})
}
