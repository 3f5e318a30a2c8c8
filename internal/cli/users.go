package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
)

const aUserName = "a user's name"

func (a *app) usersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "users",
		Short:   "List the users, or change one",
		Example: "  heddle users",
		Args:    exactly(),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			return listing[*heddlev1.User]{
				header: []string{"NAME", "ACCOUNT", "ROLE", "STATE", "CREATED"},
				row:    userRow,
				empty:  "there are no users",
			}.print(a, c.Users(ctx, nil))
		}),
	}
	cmd.AddCommand(a.addUserCommand(), a.setUserCommand(), a.renewUserCommand(), a.revokeUserCommand())
	return a.withJSON(cmd)
}

func roleOf(u *heddlev1.User) string {
	if u.Admin {
		return "admin"
	}
	return "user"
}

func userRow(u *heddlev1.User) []string {
	state := "active"
	if u.Revoked {
		state = "revoked"
	}
	return []string{u.Name, u.Account, roleOf(u), state, format.Time(u.CreatedAt)}
}

func (a *app) addUserCommand() *cobra.Command {
	request := &heddlev1.AddUserRequest{}
	cmd := &cobra.Command{
		Use:     "add NAME",
		Short:   "Add a user and print their configuration",
		Example: "  heddle users add ada --account alovelace > ada.yaml",
		Args:    exactly(aUserName),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			request.Name = args[0]
			response, err := c.AddUser(ctx, request)
			if err != nil {
				return err
			}
			return a.printCredentials(response.Credentials)
		}),
	}
	cmd.Flags().StringVar(&request.Account, "account", "", "the `UNIX_USER` under which their tasks run (default: their name)")
	cmd.Flags().BoolVar(&request.Admin, "admin", false, "let them manage nodes, users and everyone's jobs")
	return a.withJSON(cmd)
}

const accountScope = "a new account applies to jobs that are submitted or rerun from now on; earlier ones keep theirs, even if they have not started"

func (a *app) setUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Change a user's account or role",
		Long:  "Change a user's account or role. A new role applies at once, and\n" + accountScope + ".",
		Example: `  heddle users set ada --account alovelace
  heddle users set ada --admin=false`,
		Args: exactly(aUserName),
	}
	account := cmd.Flags().String("account", "", "the `UNIX_USER` under which their tasks run")
	admin := cmd.Flags().Bool("admin", false, "make them an admin or, with --admin=false, an ordinary user")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		request := &heddlev1.UpdateUserRequest{Name: args[0]}
		if cmd.Flags().Changed("account") {
			request.Account = account
		}
		if cmd.Flags().Changed("admin") {
			request.Admin = admin
		}
		if request.Account == nil && request.Admin == nil {
			return errors.New("there is nothing to change; give --account, --admin or --admin=false")
		}
		user, err := c.UpdateUser(ctx, request)
		if err != nil {
			return err
		}
		if request.Account != nil {
			a.note(accountScope)
		}
		return a.printResult(user, fmt.Sprintf("user %s has the account %s and the role %s", user.Name, user.Account, roleOf(user)))
	})
	return a.withJSON(cmd)
}

func (a *app) renewUserCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "renew NAME",
		Short:   "Replace a user's token and print their new configuration",
		Example: "  heddle users renew ada > ada.yaml",
		Args:    exactly(aUserName),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			response, err := c.RenewUser(ctx, args[0])
			if err != nil {
				return err
			}
			return a.printCredentials(response.Credentials)
		}),
	})
}

func (a *app) printCredentials(credentials *heddlev1.Credentials) error {
	return a.printConfig(credentials, "users", credentials.GetUser()+` makes it their default with "heddle login FILE"`)
}

func (a *app) revokeUserCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "revoke NAME",
		Short:   "Revoke a user's token; their jobs go on",
		Example: "  heddle users revoke ada",
		Args:    exactly(aUserName),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			user, err := c.RevokeUser(ctx, args[0])
			if err != nil {
				return err
			}
			return a.printResult(user, fmt.Sprintf("the token of user %s is revoked", user.Name))
		}),
	})
}
