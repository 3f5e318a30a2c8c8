package cli

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v4"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/yamlfile"
)

const aPeerName = "a peer's name"

func (a *app) peersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "peers",
		Short: "List the other clusters that this one trusts, or change one",
		Example: `  heddle peers card > east.yaml     # in each cluster; give it to the other's admin
  heddle peers add west.yaml
  heddle peers map west ada         # west's ada may work here
  heddle peers`,
		Args: exactly(),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			peers, err := c.Peers(ctx)
			if err != nil {
				return err
			}
			return listing[*heddlev1.Peer]{
				header: []string{"NAME", "STATE", "CPU", "GPU", "ITS-USERS-HERE", "OURS-THERE", "REASON"},
				row:    peerRow,
				empty:  `there are no peers; "heddle peers --help" says how to add one`,
			}.print(a, itemsOf(peers))
		}),
	}
	cmd.AddCommand(a.cardCommand(), a.addPeerCommand(), a.removePeerCommand(), a.mapUserCommand(), a.unmapUserCommand())
	return a.withJSON(cmd)
}

func peerRow(p *heddlev1.Peer) []string {
	var mapped []string
	for _, theirs := range slices.Sorted(maps.Keys(p.Users)) {
		if ours := p.Users[theirs]; ours != theirs {
			theirs += "=" + ours
		}
		mapped = append(mapped, theirs)
	}
	return []string{
		p.Name, p.State, format.Part(resource.CPU, p.Allocated, p.Capacity), format.Part(resource.GPU, p.Allocated, p.Capacity), firstFew(mapped), firstFew(p.Admits), p.Reason,
	}
}

func firstFew(names []string) string {
	const shown = 4
	if len(names) > shown {
		names = append(names[:shown:shown], fmt.Sprintf("+%d", len(names)-shown))
	}
	return strings.Join(names, ",")
}

func (a *app) cardCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "card",
		Short:   "Print this cluster's card, which has no secret",
		Example: "  heddle peers card > east.yaml",
		Args:    exactly(),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			card, err := c.Card(ctx)
			if err != nil {
				return err
			} else if a.json {
				return a.printJSON(wire{card})
			}
			data, err := yaml.Dump(struct {
				Cluster  string
				Managers []string
				CA       string
			}{card.Cluster, card.Managers, card.Ca})
			if err == nil {
				_, err = a.stdout.Write(data)
			}
			return err
		}),
	})
}

// parseCard refuses a client's configuration, so that nobody learns to pass secrets around.
func parseCard(name string, content []byte) (*heddlev1.Card, error) {
	card := &heddlev1.Card{}
	into := func(field *string) func(yamlfile.Value) { return func(v yamlfile.Value) { *field, _ = v.Text() } }
	secret := func(v yamlfile.Value) {
		v.Errorf(`this is a client's configuration, which is secret; "heddle peers card" prints a cluster's card`)
	}
	return card, yamlfile.Read(name, bytes.NewReader(content), func(root yamlfile.Value) {
		root.Fields(map[string]func(yamlfile.Value){
			"cluster": into(&card.Cluster), "ca": into(&card.Ca), "user": func(yamlfile.Value) {}, "token": secret,
			"managers": func(v yamlfile.Value) {
				for _, item := range v.OneOrList() {
					address, _ := item.Text()
					card.Managers = append(card.Managers, address)
				}
			},
		})
	})
}

func (a *app) addPeerCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "add FILE",
		Short:   "Trust the cluster of a card, or take its new addresses",
		Example: "  heddle peers add west.yaml",
		Args:    exactly("the other cluster's card"),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			file, err := a.readFile(ctx, "card", args[0])
			if err != nil {
				return err
			}
			card, err := parseCard(file.name, file.content)
			if err != nil {
				return err
			}
			peer, err := c.AddPeer(ctx, card)
			if err != nil {
				return err
			}
			return a.printResult(peer, fmt.Sprintf(`cluster %s is a peer; it must add this cluster's card too, and "heddle peers map %[1]s USER" lets its users in`, peer.Name))
		}),
	})
}

func (a *app) removePeerCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "remove NAME",
		Short:   "End the trust in a cluster, and the tasks that each runs for the other's masters",
		Example: "  heddle peers remove west",
		Args:    exactly(aPeerName),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.RemovePeer(ctx, args[0]); err != nil {
				return err
			}
			return a.printResult(&heddlev1.RemovePeerResponse{}, fmt.Sprintf("cluster %s is no longer a peer", args[0]))
		}),
	})
}

func (a *app) mapUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "map PEER USER",
		Short: "Let one of a peer's users work here, as one of this cluster's",
		Example: `  heddle peers map west ada
  heddle peers map west bob --as guest`,
		Args: exactly(aPeerName, "the name of one of its users"),
	}
	as := cmd.Flags().String("as", "", "this cluster's `USER` (default: the one of the same name)")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		request := &heddlev1.MapUserRequest{Peer: args[0], TheirUser: args[1], User: *as}
		if request.User == "" {
			request.User = request.TheirUser
		}
		peer, err := c.MapUser(ctx, request)
		if err != nil {
			return err
		}
		return a.printResult(peer, fmt.Sprintf("user %s of cluster %s works here as %s, without an admin's rights", request.TheirUser, peer.Name, request.User))
	})
	return a.withJSON(cmd)
}

func (a *app) unmapUserCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "unmap PEER USER",
		Short:   "Shut one of a peer's users out, and end their masters' tasks here",
		Example: "  heddle peers unmap west ada",
		Args:    exactly(aPeerName, "the name of one of its users"),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			peer, err := c.MapUser(ctx, &heddlev1.MapUserRequest{Peer: args[0], TheirUser: args[1]})
			if err != nil {
				return err
			}
			return a.printResult(peer, fmt.Sprintf("user %s of cluster %s may not work here", args[1], peer.Name))
		}),
	})
}
