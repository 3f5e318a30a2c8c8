package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

const aNodeName = "a node's name"

func (a *app) nodesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "nodes",
		Short: "List the nodes, or change one",
		Long: `List the nodes, with each resource as reserved/capacity. USED is what the tasks that hold those
reservations use, and LENT is what revocable tasks hold of the rest, out of what the node offers to lend.`,
		Example: "  heddle nodes",
		Args:    exactly(),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			return listing[*heddlev1.Node]{
				header: []string{"NAME", "STATE", "TASKS", "CPU-RESERVED", "USED", "LENT", "MEM-RESERVED", "USED", "LENT", "GPU", "OTHER", "LABELS", "REASON"},
				minor:  []string{"LABELS", "LENT", "OTHER", "USED"},
				row:    nodeRow,
				empty:  `there are no nodes; "heddle nodes token" makes a token with which an agent can join`,
			}.print(a, c.Nodes(ctx, nil))
		}),
	}
	cmd.AddCommand(a.drainCommand(), a.resumeCommand(), a.removeCommand(), a.tokenCommand())
	return a.withJSON(cmd)
}

// formatHeld is format.Part for amounts that were not measured, and so are not rounded.
func formatHeld(name string, held, capacity map[string]float64) string {
	if held[name] == 0 && capacity[name] == 0 {
		return ""
	}
	return format.Amount(name, held[name]) + "/" + format.Amount(name, capacity[name])
}

func nodeRow(n *heddlev1.Node) []string {
	use := func(name string) string { return formatHeld(name, n.Allocated, n.Capacity) }
	var other []string
	for _, name := range slices.Sorted(maps.Keys(n.Capacity)) {
		if name != resource.CPU && name != resource.Mem && name != resource.GPU {
			other = append(other, name+"="+use(name))
		}
	}
	return []string{
		n.Name, n.State, format.Int(n.Running),
		use(resource.CPU), format.Used(resource.CPU, n.Used, n.Allocated), format.Part(resource.CPU, n.Lent, n.Lendable),
		use(resource.Mem), format.Used(resource.Mem, n.Used, n.Allocated), format.Part(resource.Mem, n.Lent, n.Lendable),
		use(resource.GPU), strings.Join(other, ","), format.Pairs(n.Labels), format.NodeReason(n),
	}
}

func (a *app) printNode(node *heddlev1.Node) error {
	return a.printResult(node, fmt.Sprintf("node %s is %s", node.GetName(), node.GetState()))
}

func (a *app) drainCommand() *cobra.Command {
	var wait bool
	request := &heddlev1.DrainNodeRequest{}
	cmd := &cobra.Command{
		Use:     "drain NAME",
		Short:   "Stop placing tasks on a node",
		Example: `  heddle nodes drain n1 --reason "new disk" --deadline 2h --wait`,
		Args:    exactly(aNodeName),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			request.Name = args[0]
			node, err := c.DrainNode(ctx, request)
			if err == nil && wait && node.State != client.NodeDrained {
				a.note("waiting for the tasks on node %s, which runs %d", node.Name, node.Running)
				node, err = awaitDrained(ctx, c, node.Name)
			}
			if err != nil {
				return err
			}
			return a.printNode(node)
		}),
	}
	cmd.Flags().StringVar(&request.Reason, "reason", "", "`TEXT` that tells others why")
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until the node runs nothing")
	timeFlag(cmd, &request.Deadline, "deadline", "after this `TIME`, stop and requeue what still runs")
	return a.withJSON(cmd)
}

func awaitDrained(ctx context.Context, c *client.Client, name string) (*heddlev1.Node, error) {
	for node, err := range c.WatchNode(ctx, name) {
		switch {
		case err != nil:
			return nil, err
		case node.State == client.NodeReady:
			return nil, fmt.Errorf("node %s was resumed before it had drained", name)
		case node.State == client.NodeDrained || node.State == client.NodeLost ||
			node.State == client.NodeUnreachable && node.Running == 0:
			return node, nil
		}
	}
	return nil, errors.New("the watch of the node ended early")
}

func (a *app) resumeCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "resume NAME",
		Short: "End a node's drain",
		Long: `End a node's drain, and start its health checks afresh. They accept the GPUs that the agent
found at its start, and drain the node again for any problem that is still there.`,
		Example: "  heddle nodes resume n1",
		Args:    exactly(aNodeName),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			node, err := c.ResumeNode(ctx, args[0])
			if err != nil {
				return err
			}
			return a.printNode(node)
		}),
	})
}

func (a *app) removeCommand() *cobra.Command {
	request := &heddlev1.RemoveNodeRequest{}
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Shut a node out and free its name",
		Long: `Shut a node out and free its name. What it runs counts as lost, and its agent
kills that once it is told. Every join token made so far is revoked, since the
node may have a copy; the manager writes a new one into its folder.`,
		Example: "  heddle nodes drain n1 --wait && heddle nodes remove n1",
		Args:    exactly(aNodeName),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			request.Name = args[0]
			if err := c.RemoveNode(ctx, request); err != nil {
				return err
			}
			a.note(`all earlier join tokens are revoked; "heddle nodes token" makes a new one`)
			return a.println(format.Printable(fmt.Sprintf("node %s is removed", args[0])))
		}),
	}
	cmd.Flags().BoolVar(&request.Force, "force", false, "remove it even if it is connected and runs tasks, which are killed")
	return cmd
}

func (a *app) tokenCommand() *cobra.Command {
	request := &heddlev1.CreateJoinTokenRequest{}
	cmd := &cobra.Command{
		Use:     "token",
		Short:   "Print a token with which agents can join",
		Example: "  heddle nodes token --ttl 1h > join-token",
		Args:    exactly(),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			response, err := c.CreateJoinToken(ctx, request)
			if err != nil {
				return err
			}
			if !a.json {
				a.note(`the token is good until %s; use it with "heddle agent --join-file FILE"`, format.Time(response.ExpiresAt))
			}
			a.makeOutputPrivate()
			return a.printResult(response, response.Token)
		}),
	}
	timeFlag(cmd, &request.Ttl, "ttl", "the `TIME` for which the token is good (default 1d)")
	cmd.Flags().BoolVar(&request.RevokeAll, "revoke-all", false, "first revoke every earlier join token; nodes that have joined stay")
	return a.withJSON(cmd)
}
